"""`graphrec update`, `graphrec rollback` and `graphrec serve`."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

import graphrec
from graphrec.settings.data import DataOptions
from graphrec_cli import options as o
from graphrec_cli.reports import print_rollback, print_update
from graphrec_cli.terminal import note, print_json, showing_progress

Events = Annotated[
    str | None,
    typer.Option(metavar="URL", help="The event store; by default the one that the run knows."),
]


@o.with_data_flags
def update(
    context: typer.Context,
    run: o.RunFolder,
    dataset: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE", help="New rows, which may overlap the old; repeat for several."
        ),
    ] = None,
    events: Events = None,
    item_features: Annotated[
        Path | None, typer.Option(metavar="FILE", help="New or changed rows of the item table.")
    ] = None,
    user_features: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The same for users.")
    ] = None,
    forget_user: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Erase a user; repeat it for several.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Read, check and measure, and change nothing.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Accept an export that the checks refuse.")
    ] = False,
    out: Annotated[
        Path | None, o.option("Write a new run, and leave this one as it is.", o.RUN, "RUN2")
    ] = None,
    overwrite: Annotated[
        bool, o.option("Replace a run in --out.", o.RUN, None, "--overwrite")
    ] = False,
    device: o.Device = "auto",
    model: o.OwnModel = None,
    loss: o.OwnLoss = None,
    as_json: o.Json = False,
) -> None:
    """Add new rows, users and items to a run, without training it from the start."""
    with showing_progress() as progress:
        updated = graphrec.update(
            run,
            o.source(dataset),
            events=events,
            item_features=item_features,
            user_features=user_features,
            forget_user=forget_user or None,
            dry_run=dry_run,
            force=force,
            out=out,
            overwrite=overwrite,
            device=device,
            model=model,
            loss=loss,
            progress=progress,
            **o.data_flags(context),
        )
    (print_json if as_json else print_update)(updated.report)


def rollback(
    run: o.RunFolder,
    device: o.Device = "auto",
    model: o.OwnModel = None,
    loss: o.OwnLoss = None,
    as_json: o.Json = False,
) -> None:
    """Go back to the run before the last update. Posted events and erasures stay."""
    with showing_progress() as progress:
        earlier = graphrec.rollback(run, device=device, model=model, loss=loss, progress=progress)
    (print_json if as_json else print_rollback)(earlier.report)


def serve(
    run: o.RunFolder,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any but loopback needs GRAPHREC_API_KEY.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="0 picks a free one.")
    ] = 8000,
    workers: Annotated[int, typer.Option(min=1, metavar="N", help="Processes that answer.")] = 1,
    events: Events = None,
    items: o.ItemTable = None,
    encoding: Annotated[
        str, typer.Option(metavar="E", help="Encoding of that table.")
    ] = DataOptions.encoding,
    device: o.Device = "cpu",
    model: o.OwnModel = None,
    as_json: o.Json = False,
) -> None:
    """Answer HTTP requests from a run, take events, and follow its updates."""

    def announce(url: str) -> None:
        note(f"Serving {run} at {url}. Ctrl-C stops it.")
        if as_json:
            print_json({"url": url, "run": str(run)})
            sys.stdout.flush()

    with suppress(KeyboardInterrupt):
        graphrec.serve(
            run,
            host=host,
            port=port,
            workers=workers,
            events=events,
            items=items,
            encoding=encoding,
            device=device,
            model=model,
            ready=announce,
        )
