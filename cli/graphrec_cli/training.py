"""`graphrec train`, `evaluate`, `update` and `rollback`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import typer

import graphrec
from graphrec_cli import options as o
from graphrec_cli.options import RESULT, flag, with_flags
from graphrec_cli.reports import print_report, print_rollback, print_update
from graphrec_cli.terminal import fail, keeping_quiet, print_json, showing_progress, warn

_OWN_LOSS = flag("--loss FILE.py:CLASS", str, "The class, for a run of your own loss.")


@with_flags(
    [o.MODEL, o.DATASET, o.TEST, *o.FURTHER_DATA, o.DEVICE, o.LOSS],
    [o.setting_flag(name, int, "N") for name in ("hops", "dim", "epochs", "batch_size", "seed")],
    o.setting_flag("lr", float, "X"),
    [o.PRESET, o.CONFIG, o.SET, o.CUTOFFS, o.VALIDATE],
    flag("--out RUN", Path, "The run's folder; by default a new one in runs/.", RESULT),
    o.OVERWRITE,
    flag("--resume", bool, "Carry on an unfinished run.", RESULT),
    flag("--no-refit", bool, "Do not train again on all rows.", RESULT),
    flag("--no-trending", bool, "Give unknown users the most popular items.", RESULT),
    o.data_flags("train"),
)
def train(model: str, dataset: list[str], as_json: bool, **options: Any) -> None:
    """Train a model, measure it on held-out data, and save the run."""
    from graphrec.data.read.source_kinds import source_name
    from graphrec.ops.team import joining_team
    from graphrec.store.workspace import default_folder

    source, settings = o.source(dataset), o.pop_settings(options)
    name = source_name(source)  # never the URL itself, which may hold a password
    out, resume = options.pop("out", None), options.get("resume", False)
    if "overwrite" in options and not (out or resume):
        warn("--overwrite does nothing without --out, since the run gets a new folder.")
    with (
        joining_team() as team,
        nullcontext(out) if out else default_folder(model, name, resume) as folder,
        showing_progress() if team.first else keeping_quiet() as progress,
    ):
        run = graphrec.train(
            model, source, config=settings, out=folder, progress=progress, **options
        )
    if team.first:
        (print_json if as_json else print_report)(run.report)
    if run._contents.record.training.interrupted:
        if not team.first:
            raise typer.Exit(1)
        saved = f"; the best model so far is in {folder}" if run._folder else ""
        fail(f"Interrupted{saved}. Add --resume to carry on.")


@with_flags(
    o.RUN,
    flag("--test FILE", str, "Interactions to measure against."),
    [o.DEVICE, o.OWN_MODEL, o.CUTOFFS, *o.data_flags("evaluate")],
)
def evaluate(run: Path, device: str, as_json: bool, model: Any = None, **options: Any) -> None:
    """Measure a saved run again, on its own held-out part or on a test file."""
    report = graphrec.load(run, device=device, model=model).evaluate(**options)
    (print_json if as_json else print_report)(report)


@with_flags(
    o.RUN,
    flag("--dataset FILE", list[str], "New rows, which may overlap the old; repeat for several."),
    o.EVENTS,
    flag("--item-features FILE", Path, "New or changed rows of the item table."),
    flag("--user-features FILE", Path, "The same for users."),
    flag("--forget-user ID", list[str], "Erase a user; repeat it for several."),
    flag("--dry-run", bool, "Read, check and measure, and change nothing."),
    flag("--force", bool, "Accept an export that the checks refuse."),
    flag("--out RUN2", Path, "Write a new run, and leave this one as it is.", RESULT),
    [o.OVERWRITE, o.DEVICE, o.OWN_MODEL, _OWN_LOSS, *o.data_flags("update")],
)
def update(run: Path, as_json: bool, dataset: list[str] | None = None, **options: Any) -> None:
    """Add new rows, users and items to a run, without training it from the start."""
    with showing_progress() as progress:
        updated = graphrec.update(run, o.source(dataset), progress=progress, **options)
    (print_json if as_json else print_update)(updated.report)


@with_flags(o.RUN, o.DEVICE, o.OWN_MODEL, _OWN_LOSS)
def rollback(run: Path, as_json: bool, **options: Any) -> None:
    """Go back to the run before the last update. Posted events and erasures stay."""
    with showing_progress() as progress:
        earlier = graphrec.rollback(run, progress=progress, **options)
    (print_json if as_json else print_rollback)(earlier.report)
