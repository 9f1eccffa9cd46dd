"""The commands that use a saved run: `recommend`, `similar`, `explain`, `predict` and `export`."""

import inspect
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import graphrec
from graphrec.serving.request import OPTIONS, ListRequest, options_of
from graphrec_cli import options as o
from graphrec_cli.terminal import keeping_quiet, note, print_json, print_table, say, warn

if TYPE_CHECKING:
    import pandas as pd

Command = Callable[..., None]
Out = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="A .csv, .parquet, .jsonl or .xlsx file.", rich_help_panel=o.RUN
    ),
]

_ROWS_IN_A_TABLE = 2000
_SHOWN = 20


def _with_list_flags(names: Iterable[str]) -> Callable[[Command], Command]:
    """Give a command flags for some fields of `ListRequest`, which it gets as `**options`."""

    def decorate(command: Command) -> Command:
        own = list(inspect.signature(command).parameters.values())[:-1]
        first = [each for each in own if each.kind != each.KEYWORD_ONLY]
        signature = inspect.Signature([*first, *map(_list_flag, names), *own[len(first) :]])
        setattr(command, "__signature__", signature)  # noqa: B010
        return command

    return decorate


def _list_flag(name: str) -> inspect.Parameter:
    option, default = OPTIONS[name], ListRequest.model_fields[name].default
    flag = name.replace("_", "-")
    has_three_states = option.cli is bool and default is None
    spelling = f"--{flag}/--no-{flag}" if has_three_states else f"--{flag}"
    info = typer.Option(spelling, help=option.help, metavar=option.metavar)
    annotation: Any = Annotated[option.cli | None, info]
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, kind, default=default, annotation=annotation)


@_with_list_flags(options_of(for_users=True))
def recommend(
    run: o.RunFolder,
    user: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="A user; repeat it for several.")
    ] = None,
    all_users: Annotated[bool, typer.Option("--all-users", help="Every user of the run.")] = False,
    *,
    device: o.Device = "cpu",
    out: Out = None,
    model: o.OwnModel = None,
    as_json: o.Json = False,
    **options: Any,
) -> None:
    """Recommend items for some users, for all, or for someone new."""
    request = ListRequest.checked(options)
    if all_users == bool(user or request.history):
        raise graphrec.UsageError("Give --user, --history or both, or else --all-users.")
    many = all_users or len(user or "1") * request.k > _ROWS_IN_A_TABLE

    def load() -> "graphrec.Run":
        return graphrec.load(run, device=device, model=model)

    is_plain = request.uses_only(["k"]) and device == "cpu" and not (out or model)
    if is_plain and user and len(user) == 1:
        from graphrec.serving.quick import quick_list

        if (rows := quick_list(run, user[0], request.k)) is not None:
            _deliver([rows], as_json, many=many)
            return
    if all_users and out and os.environ.get("WORLD_SIZE", "1") != "1":
        _write_parts(load, out, options, as_json)
        return
    with _guarding(out, run, options.values(), ["rank", "score", "fallback"]):
        _deliver(load().iter_recommendations(user or None, **options), as_json, out, many)


def _write_parts(
    load: Callable[[], "graphrec.Run"], out: Path, options: dict[str, Any], as_json: bool
) -> None:
    """Under torchrun, each process writes the lists of its share of the users."""
    from graphrec.ops.team import joining_team
    from graphrec.runs.parts_of_lists import write_parts

    with joining_team() as team, nullcontext() if team.first else keeping_quiet():
        rows = write_parts(load(), out, team, **options)
    if team.first:
        _tell_of_file(out, rows, as_json)


def _tell_of_file(out: Path, rows: int, as_json: bool) -> None:
    note(f"Wrote {rows:,} rows to {out}.")
    if as_json:
        print_json({"out": str(out), "rows": rows})


def _guarding(
    out: Path | None, run: Path, values: Iterable[Any], marks: list[str]
) -> AbstractContextManager[None]:
    """Keep `out` from replacing the run's inputs, or any file among the `values` of the flags."""
    from graphrec.serving.guard import guarding_rows

    inputs = [value for value in values if isinstance(value, Path)]
    return nullcontext() if out is None else guarding_rows(out, run, inputs, marks)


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


@_with_list_flags(options_of(for_users=False))
def similar(
    run: o.RunFolder,
    item: Annotated[
        str | None, typer.Option(metavar="ID", help="An item, in your own ids.")
    ] = None,
    all_items: Annotated[bool, typer.Option("--all-items", help="Every item of the run.")] = False,
    *,
    out: Out = None,
    model: o.OwnModel = None,
    as_json: o.Json = False,
    **options: Any,
) -> None:
    """List the items that are most like one, or like each."""
    with _guarding(out, run, options.values(), ["rank", "item", "score"]):
        blocks = graphrec.load(run, model=model).iter_similar(item, all_items=all_items, **options)
        _deliver(blocks, as_json, out, many=all_items)


@_with_list_flags(["titles", "title_col", "encoding"])
def explain(
    run: o.RunFolder,
    user: Annotated[str, typer.Option(metavar="ID", help="A user, in your own ids.")],
    item: Annotated[str, typer.Option(metavar="ID", help="An item, in your own ids.")],
    k: Annotated[
        int, typer.Option("--k", min=1, metavar="N", help="Items to show; --json has them all.")
    ] = _SHOWN,
    *,
    model: o.OwnModel = None,
    as_json: o.Json = False,
    **options: Any,
) -> None:
    """Show which of a user's items earned an item its score, with any titles that the run has."""
    found = graphrec.load(run, model=model).explain(user, item, **options)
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


@o.with_data_flags
def predict(
    context: typer.Context,
    run: o.RunFolder,
    file: Annotated[str, typer.Argument(metavar="FILE", help="Rows with the training columns.")],
    out: Out = None,
    model: o.OwnModel = None,
    as_json: o.Json = False,
) -> None:
    """Score given pairs of a user and an item. A click model gives the probability of a 1."""
    with _guarding(out, run, [Path(file)], ["score"]):
        rows = graphrec.load(run, model=model).predict(file, **o.data_flags(context))
        _deliver([rows], as_json, out, many=True)


def export(
    run: o.RunFolder,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an export.")] = False,
    no_index: Annotated[bool, typer.Option("--no-index", help="Write no Faiss index.")] = False,
    model: o.OwnModel = None,
    as_json: o.Json = False,
) -> None:
    """Write the final vectors with their ids, for an inner-product index."""
    summary = graphrec.load(run, model=model).export(out, overwrite=overwrite, index=not no_index)
    if as_json:
        print_json(summary)
        return
    users, items, dim, index = (summary[key] for key in ("users", "items", "dim", "index"))
    say(f"Wrote {users:,} user and {items:,} item vectors of {dim} dimensions to {out}.")
    if index:
        recall = f"recall {index['recall']:.3f} against exact search's top {index['k']}"
        say(f"{index['file']} ({index['kind']}) has {recall}.")
    elif not no_index:
        note("For a Faiss index too, install the 'ann' extra.")
