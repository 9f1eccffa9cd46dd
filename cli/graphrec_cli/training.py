"""`graphrec train` and `graphrec evaluate`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

import graphrec
from graphrec.settings.base import RankingSettings
from graphrec_cli import options as o
from graphrec_cli.reports import print_report
from graphrec_cli.terminal import fail, keeping_quiet, print_json, showing_progress, warn


@o.with_data_flags
def train(
    context: typer.Context,
    model: o.Model,
    dataset: o.Dataset = o.DEMO,
    test: o.Test = None,
    valid: o.Valid = None,
    user_features: o.UserFeatures = None,
    item_features: o.ItemFeatures = None,
    device: o.Device = "auto",
    loss: o.Loss = None,
    hops: Annotated[int | None, o.flag("hops", o.MODEL, "N")] = None,
    dim: Annotated[int | None, o.flag("dim", o.MODEL, "N")] = None,
    epochs: Annotated[int | None, o.flag("epochs", o.MODEL, "N")] = None,
    lr: Annotated[float | None, o.flag("lr", o.MODEL, "X")] = None,
    batch_size: Annotated[int | None, o.flag("batch_size", o.MODEL, "N")] = None,
    seed: Annotated[int | None, o.flag("seed", o.MODEL, "N")] = None,
    preset: o.Preset = "fast",
    config: o.Config = None,
    assignments: o.Assignments = None,
    k: o.Cutoffs = None,
    validate: o.Validate = False,
    out: Annotated[
        Path | None, o.option("The run's folder; by default a new one in runs/.", o.RUN, "RUN")
    ] = None,
    overwrite: Annotated[
        bool, o.option("Replace a run in --out.", o.RUN, None, "--overwrite")
    ] = False,
    resume: Annotated[
        bool, o.option("Carry on an unfinished run.", o.RUN, None, "--resume")
    ] = False,
    no_refit: Annotated[
        bool, o.option("Do not train again on all rows.", o.RUN, None, "--no-refit")
    ] = False,
    no_trending: Annotated[
        bool, o.option("Give unknown users the most popular items.", o.RUN, None, "--no-trending")
    ] = False,
    as_json: o.Json = False,
) -> None:
    """Train a model, measure it on held-out data, and save the run."""
    from graphrec.data.read.source_kinds import source_name
    from graphrec.ops.team import joining_team
    from graphrec.store.workspace import default_folder

    name = source_name(o.source(dataset))  # never the URL itself, which may hold a password
    settings = o.configured(config, assignments, o.given(context, RankingSettings))
    if overwrite and not (out or resume):
        warn("--overwrite does nothing without --out, since the run gets a new folder.")
    place = nullcontext(out) if out else default_folder(model, name, resume)
    with (
        joining_team() as team,
        place as folder,
        showing_progress() if team.first else keeping_quiet() as progress,
    ):
        run = graphrec.train(
            model,
            o.source(dataset),
            test=test,
            valid=valid,
            user_features=user_features,
            item_features=item_features,
            preset=preset,
            config=settings,
            k=k or None,
            validate=validate,
            refit=not no_refit,
            trending=not no_trending,
            device=device,
            out=folder,
            overwrite=overwrite,
            resume=resume,
            progress=progress,
            **o.data_flags(context),
        )
    if team.first:
        (print_json if as_json else print_report)(run.report)
    if run.report["training"]["interrupted"]:
        if not team.first:
            raise typer.Exit(1)
        saved = f"; the best model so far is in {folder}" if run.report["run"] else ""
        fail(f"Interrupted{saved}. Add --resume to carry on.")


@o.with_data_flags
def evaluate(
    context: typer.Context,
    run: o.RunFolder,
    test: Annotated[
        str | None, typer.Option(metavar="FILE", help="Interactions to measure against.")
    ] = None,
    device: o.Device = "auto",
    model: o.OwnModel = None,
    k: o.Cutoffs = None,
    as_json: o.Json = False,
) -> None:
    """Measure a saved run again, on its own held-out part or on a test file."""
    report = graphrec.load(run, device=device, model=model).evaluate(
        test, k or None, **o.data_flags(context)
    )
    (print_json if as_json else print_report)(report)
