"""The commands that use a saved run: `recommend`, `similar`, `explain`, `predict` and `export`."""

import os
import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import graphrec
from graphrec.settings.data import DataOptions
from graphrec_cli import options as o
from graphrec_cli.terminal import keeping_quiet, note, print_json, print_table, say, warn

if TYPE_CHECKING:
    import pandas as pd

Length = Annotated[int, typer.Option("--k", min=1, metavar="N", help="Length of a list.")]
Item = Annotated[str, typer.Option(metavar="ID", help="An item, in your own ids.")]
Titles = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A table of items and titles to show.")
]
Encoding = Annotated[str, typer.Option(metavar="E", help="Encoding of the files read here.")]
Out = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="A .csv, .parquet, .jsonl or .xlsx file.", rich_help_panel=o.RUN
    ),
]
Allow = Annotated[Path | None, typer.Option(metavar="FILE", help="Only the items in this file.")]
Block = Annotated[Path | None, typer.Option(metavar="FILE", help="Never the items in this file.")]
Where = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN=VALUE", help="Only items that meet this; also != < <= > >=."),
]
MaxPer = Annotated[
    list[str] | None,
    typer.Option(metavar="COLUMN=N", help="At most N items that share a value of this column."),
]

_ROWS_IN_A_TABLE = 2000
_SHOWN = 20


def recommend(
    run: o.RunFolder,
    user: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="A user; repeat it for several.")
    ] = None,
    all_users: Annotated[bool, typer.Option("--all-users", help="Every user of the run.")] = False,
    history: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ITEM", help="An item just had, by one --user or by someone new; repeatable."
        ),
    ] = None,
    k: Length = 20,
    allow: Allow = None,
    block: Block = None,
    items: o.ItemTable = None,
    where: Where = None,
    max_per: MaxPer = None,
    include_seen: Annotated[
        bool | None,
        typer.Option(
            "--include-seen/--no-include-seen",
            help="Also items that the user already has. By default, only after --repeats.",
        ),
    ] = None,
    max_seen: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="At most N of those in a list.")
    ] = None,
    reasons: Annotated[bool, typer.Option("--reasons", help="Say why each is listed.")] = False,
    titles: Titles = None,
    encoding: Encoding = DataOptions.encoding,
    device: o.Device = "cpu",
    out: Out = None,
    model: o.OwnModel = None,
    as_json: o.Json = False,
) -> None:
    """Recommend items for some users, for all, or for someone new."""
    if all_users == bool(user or history):
        raise graphrec.UsageError("Give --user, --history or both, or else --all-users.")
    others = history, allow, block, items, where, max_per, include_seen, reasons, titles, out, model
    usual = (device, encoding, max_seen) == ("cpu", DataOptions.encoding, None) and not any(others)
    if usual and user and len(user) == 1:
        from graphrec.serving.quick import quick_list

        if (found := quick_list(run, user[0], k)) is not None:
            _deliver([found], as_json, many=k > _ROWS_IN_A_TABLE)
            return
    options: dict[str, Any] = {"history": history or None, "allow": allow, "block": block}
    options |= {"items": items, "where": where or None, "max_per": max_per or None}
    options |= {"include_seen": include_seen, "max_seen": max_seen, "reasons": reasons}
    options |= {"titles": titles, "encoding": encoding}
    if all_users and out and os.environ.get("WORLD_SIZE", "1") != "1":
        from graphrec.ops.team import joining_team
        from graphrec.runs.parts_of_lists import write_parts

        with joining_team() as team, nullcontext() if team.first else keeping_quiet():
            rows = write_parts(
                graphrec.load(run, device=device, model=model), out, team, k, **options
            )
        if team.first:
            _tell_of_file(out, rows, as_json)
        return
    with _guarding(out, run, [allow, block, items, titles], ["rank", "score", "fallback"]):
        opened = graphrec.load(run, device=device, model=model)
        blocks = opened.iter_recommendations(user or None, k, **options)
        _deliver(blocks, as_json, out, many=all_users or len(user or "1") * k > _ROWS_IN_A_TABLE)


def _tell_of_file(out: Path, rows: int, as_json: bool) -> None:
    note(f"Wrote {rows:,} rows to {out}.")
    if as_json:
        print_json({"out": str(out), "rows": rows})


def _guarding(
    out: Path | None, run: Path, inputs: list[Path | None], marks: list[str]
) -> AbstractContextManager[None]:
    from graphrec.serving.guard import guarding_rows

    return nullcontext() if out is None else guarding_rows(out, run, inputs, marks)


def _deliver(
    blocks: Iterable["pd.DataFrame"], as_json: bool, out: Path | None = None, many: bool = False
) -> None:
    """Rows go to a file, or else print as JSON, as CSV if `many` go to a pipe, or as a table."""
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


def similar(
    run: o.RunFolder,
    item: Annotated[
        str | None, typer.Option(metavar="ID", help="An item, in your own ids.")
    ] = None,
    all_items: Annotated[bool, typer.Option("--all-items", help="Every item of the run.")] = False,
    k: Length = 20,
    allow: Allow = None,
    block: Block = None,
    items: o.ItemTable = None,
    where: Where = None,
    max_per: MaxPer = None,
    titles: Titles = None,
    encoding: Encoding = DataOptions.encoding,
    out: Out = None,
    model: o.OwnModel = None,
    as_json: o.Json = False,
) -> None:
    """List the items that are most like one, or like each."""
    with _guarding(out, run, [allow, block, items, titles], ["rank", "item", "score"]):
        blocks = graphrec.load(run, model=model).iter_similar(
            item,
            k,
            all_items=all_items,
            allow=allow,
            block=block,
            items=items,
            where=where or None,
            max_per=max_per or None,
            titles=titles,
            encoding=encoding,
        )
        _deliver(blocks, as_json, out, many=all_items)


def explain(
    run: o.RunFolder,
    user: Annotated[str, typer.Option(metavar="ID", help="A user, in your own ids.")],
    item: Item,
    k: Annotated[
        int, typer.Option("--k", min=1, metavar="N", help="Items to show; --json has them all.")
    ] = _SHOWN,
    model: o.OwnModel = None,
    as_json: o.Json = False,
) -> None:
    """Show which of a user's items earned an item its score."""
    found = graphrec.load(run, model=model).explain(user, item)
    if as_json:
        if k != _SHOWN:
            warn("--k does nothing with --json, which has every item.")
        print_json(found.to_dict())
        return
    kind = "exact" if found.exact else "approximate, by integrated gradients"
    say(f"Score of item {found.item} for user {found.user}: {found.score:.4f} ({kind})")
    print()
    rows = [(each["item"], each["value"]) for each in found.contributions]
    if len(rows) > k:
        rows[k:] = [(f"({len(rows) - k:,} other items)", sum(value for _, value in rows[k:]))]
    print_table(["item", "contribution"], [*rows, ("(remainder)", found.remainder)])
    if found.signals:
        print()
        print_table(["signal", "contribution"], sorted(found.signals.items(), key=lambda s: -s[1]))


def predict(
    context: typer.Context,
    run: o.RunFolder,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Rows with the training columns.")],
    out: Out = None,
    model: o.OwnModel = None,
    as_json: o.Json = False,
    user_col: o.UserCol = None,
    item_col: o.ItemCol = None,
    format: o.Format = None,
    encoding: o.Encoding = None,
    separator: o.Separator = None,
    quotes: o.Quotes = None,
    sheet: o.Sheet = None,
) -> None:
    """Score given pairs of a user and an item. A click model gives the probability of a 1."""
    with _guarding(out, run, [file], ["score"]):
        rows = graphrec.load(run, model=model).predict(file, **o.given(context, DataOptions))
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
    say(
        "Wrote {users:,} user and {items:,} item vectors of {dim} dimensions".format(**summary)
        + f" to {out}."
    )
    if index := summary["index"]:
        say(
            "{file} ({kind}) has recall {recall:.3f} against exact search's top {k}.".format(
                **index
            )
        )
    elif not no_index:
        note("For a Faiss index too, install the 'ann' extra.")
