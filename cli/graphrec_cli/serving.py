"""The commands that answer from a saved run, from `recommend` to `serve` and its `outcomes`."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import graphrec
from graphrec.files import require_apart, sole_writer
from graphrec.serving.request import OPTIONS, ListRequest
from graphrec.settings.data import DataOptions
from graphrec_cli import options as o
from graphrec_cli.options import argument, flag, with_flags
from graphrec_cli.reports import print_outcomes
from graphrec_cli.terminal import keeping_quiet, note, print_json, print_table, say, warn

if TYPE_CHECKING:
    import pandas as pd

_ROWS_IN_A_TABLE = 2000
_SHOWN = 20

_OUT = flag("--out FILE", Path, "A .csv, .parquet, .jsonl or .xlsx file.", o.RESULT)
_ITEM = flag("--item ID", str, "An item, in your own ids.")
_DEVICE = o.DEVICE.replace(default="cpu")


@with_flags(
    o.RUN,
    flag("--user ID", list[str], "A user; repeat it for several."),
    flag("--all-users", bool, "Every user of the run."),
    [*o.list_flags("recommend"), _DEVICE, _OUT, o.OWN_MODEL],
)
def recommend(run: Path, device: str, as_json: bool, **options: Any) -> None:
    """Recommend items for some users, for all, or for someone new."""
    users, all_users = options.pop("user", None), options.pop("all_users", False)
    out, model = options.pop("out", None), options.pop("model", None)
    request = ListRequest.checked(options, "recommend")
    if all_users + request.anonymous + bool(users or request.history) != 1:
        raise graphrec.UsageError(
            "Give --user, --history or both; or else --all-users, or --anonymous."
        )
    many = all_users or len(users or [None]) * request.k > _ROWS_IN_A_TABLE

    is_plain = request.uses_only(["k"]) and device == "cpu" and not (out or model)
    if is_plain and users and len(users) == 1:
        from graphrec.serving.quick import quick_list

        if (rows := quick_list(run, users[0], request.k)) is not None:
            _deliver([rows], as_json, many=many)
            return
    if all_users and out and os.environ.get("WORLD_SIZE", "1") != "1":
        _write_parts(partial(graphrec.load, run, device=device, model=model), out, options, as_json)
        return
    with _opened(run, out, options, ["rank", "score", "fallback"], model, device) as opened:
        _deliver(opened.iter_recommendations(users, **options), as_json, out, many)


def _write_parts(
    load: Callable[[], Any], out: Path, options: dict[str, Any], as_json: bool
) -> None:
    """Under torchrun, each process writes the lists of its share of the users."""
    from graphrec.ops.team import joining_team
    from graphrec.runs.parts_of_lists import write_parts

    with joining_team() as team, nullcontext() if team.first else keeping_quiet():
        rows = write_parts(load(), out, team, **options)
    if team.first:
        _tell_of_file(out, rows, as_json)


@contextmanager
def _opened(
    run: Path,
    out: Path | None,
    options: dict[str, Any],
    marks: list[str],
    model: str | None,
    device: str = "cpu",
) -> Iterator["graphrec.Run"]:
    """Open a run, as the only writer of any `out`, which may replace no input.

    `marks` are the columns that tell an earlier output from a log.
    """
    from graphrec.serving.output import require_format
    from graphrec.store.record import FILES

    if out is None:
        yield graphrec.load(run, device=device, model=model)
        return
    files = [value for value in options.values() if isinstance(value, Path)]
    require_apart([out], files + [run / name for name in FILES])
    require_format(out)
    with sole_writer(out):
        opened = graphrec.load(run, device=device, model=model)
        opened._require_no_input_among([out], marks)
        yield opened


def _deliver(
    blocks: Iterable["pd.DataFrame"], as_json: bool, out: Path | None = None, many: bool = False
) -> None:
    """Write rows to a file, or print them: as JSON, as CSV if `many` go to a pipe, or a table."""
    from graphrec.serving.output import write_csv, write_json, write_rows

    if out is not None:
        _tell_of_file(out, write_rows(blocks, out), as_json)
    elif as_json:
        write_json(blocks, sys.stdout)
    elif many and not sys.stdout.isatty():
        write_csv(blocks, sys.stdout)
    else:
        for block in blocks:
            print_table(block.columns, block.itertuples(index=False))


def _tell_of_file(out: Path, rows: int, as_json: bool) -> None:
    note(f"Wrote {rows:,} rows to {out}.")
    if as_json:
        print_json({"out": str(out), "rows": rows})


@with_flags(
    [o.RUN, _ITEM],
    flag("--all-items", bool, "Every item of the run."),
    [*o.list_flags("similar"), _OUT, o.OWN_MODEL],
)
def similar(run: Path, as_json: bool, out: Any = None, model: Any = None, **options: Any) -> None:
    """List the items that are most like one, or like each."""
    with _opened(run, out, options, ["rank", "item", "score"], model) as opened:
        _deliver(opened.iter_similar(**options), as_json, out, many="all_items" in options)


@with_flags(
    o.RUN,
    flag("--user ID", str, "A user, in your own ids.", default=o.REQUIRED),
    _ITEM.replace(default=o.REQUIRED),
    flag("--k N", int, "Items to show; --json has them all.", default=_SHOWN, min=1),
    [*o.list_flags("explain"), o.OWN_MODEL],
)
def explain(run: Path, k: int, as_json: bool, model: Any = None, **options: Any) -> None:
    """Show which of a user's items earned an item its score, with any titles that the run has."""
    found = graphrec.load(run, model=model).explain(**options)
    if as_json:
        if k != _SHOWN:
            warn("--k does nothing with --json, which has every item.")
        print_json(found.to_dict())
        return
    kind = "exact" if found.exact else "approximate, by integrated gradients"
    named = f"{found.item} ({found.title})" if found.title else found.item
    say(f"Score of item {named} for user {found.user}: {found.score:.4f} ({kind})")
    print()
    rows = [(each["item"], each["value"], each.get("title")) for each in found.contributions]
    if len(rows) > k:
        rows[k:] = [(f"({len(rows) - k:,} other items)", sum(row[1] for row in rows[k:]), "")]
    rows.append(("(remainder)", found.remainder, ""))
    header = ["item", "contribution"] + ([] if found.title is None else ["title"])
    print_table(header, (row[: len(header)] for row in rows))
    if found.signals:
        print()
        print_table(["signal", "contribution"], sorted(found.signals.items(), key=lambda s: -s[1]))


@with_flags(
    o.RUN,
    argument("file", str, "FILE", "Rows with the training columns."),
    [_OUT, o.OWN_MODEL, *o.data_flags("predict")],
)
def predict(run: Path, file: str, as_json: bool, **options: Any) -> None:
    """Score given pairs of a user and an item. A click model gives the probability of a 1."""
    out, model = options.pop("out", None), options.pop("model", None)
    with _opened(run, out, {"file": Path(file)}, ["score"], model) as opened:
        _deliver([opened.predict(file, **options)], as_json, out, many=True)


@with_flags(
    o.RUN,
    flag("--out DIR", Path, "The folder to write.", default=o.REQUIRED),
    flag("--overwrite", bool, "Replace an export."),
    flag("--no-index", bool, "Write no Faiss index."),
    o.OWN_MODEL,
)
def export(run: Path, out: Path, as_json: bool, model: Any = None, **options: Any) -> None:
    """Write the final vectors with their ids, for an inner-product index."""
    summary = graphrec.load(run, model=model).export(out, **options)
    if as_json:
        print_json(summary)
        return
    users, items, dim, index = (summary[key] for key in ("users", "items", "dim", "index"))
    say(f"Wrote {users:,} user and {items:,} item vectors of {dim} dimensions to {out}.")
    if index:
        recall = f"recall {index['recall']:.3f} against exact search's top {index['k']}"
        say(f"{index['file']} ({index['kind']}) has {recall}.")
    elif options.get("index", True):
        note("For a Faiss index too, install the 'ann' extra.")


@with_flags(
    o.RUN,
    flag("--host ADDRESS", str, "Any but loopback needs GRAPHREC_API_KEY.", default="127.0.0.1"),
    flag("--port N", int, "0 picks a free one.", default=8000, min=0, max=65535),
    flag("--workers N", int, "Processes that answer.", default=1, min=1),
    o.EVENTS,
    flag("--items FILE", Path, OPTIONS["items"].help),
    flag("--encoding E", str, "Encoding of that table.", default=DataOptions.encoding),
    flag("--where COLUMN=VALUE", list[str], "A condition for every list; repeatable."),
    flag("--log-lists", bool, "Record each list, for outcomes and skip_shown."),
    flag("--against RUN2|trending", str, "Serve this to some users, in a split test."),
    flag("--share X", float, "The share of the users who get it; by default 0.5."),
    [_DEVICE, o.OWN_MODEL],
)
def serve(run: Path, as_json: bool, **options: Any) -> None:
    """Answer HTTP requests from a run, take events, and follow its updates."""

    def announce(url: str) -> None:
        note(f"Serving {run} at {url}. Ctrl-C stops it.")
        if as_json:
            print_json({"url": url, "run": str(run)})
            sys.stdout.flush()

    with suppress(KeyboardInterrupt):
        graphrec.serve(run, ready=announce, **options)


@with_flags(
    o.RUN,
    flag("--since TIME", str, "Count only the lists from then on, such as 2024-03-01."),
    flag("--window 1d", str, "How soon an event must follow a list, for a hit.", default="1d"),
    o.EVENTS,
)
def outcomes(run: Path, as_json: bool, **options: Any) -> None:
    """Tell what followed the served lists, and which arm of a split test is ahead."""
    report = graphrec.outcomes(run, **options)
    if not (report["first_list"] or report["anonymous_lists"] or "since" in options):
        note("A server records its lists under --log-lists, or in a split test with --against.")
    (print_json if as_json else print_outcomes)(report)
