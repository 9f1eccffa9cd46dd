"""`graphrec bench` and `graphrec tune`."""

from inspect import signature
from pathlib import Path
from typing import Annotated, Any

import typer

import graphrec
from graphrec.errors import UsageError
from graphrec.files import require_apart
from graphrec.settings.base import RankingSettings
from graphrec.settings.data import DataOptions
from graphrec.settings.fields import specs
from graphrec_cli import options as o
from graphrec_cli.terminal import (
    fail,
    print_json,
    print_table,
    print_wide_table,
    say,
    showing_progress,
)

_SUITE = "ngcf, graph, ncf, dot-vs-mlp, movielens, ctr, or a TOML file of your own."
_MODEL = "A model to compare, such as ngcf, 'ngcf hops=2' or file.py:Class; repeat it for several."


@o.with_data_flags
def bench(
    context: typer.Context,
    suite: Annotated[str | None, typer.Argument(metavar="[SUITE]", help=_SUITE)] = None,
    dataset: o.Dataset = None,
    test: o.Test = None,
    valid: o.Valid = None,
    user_features: o.UserFeatures = None,
    item_features: o.ItemFeatures = None,
    device: o.Device = "auto",
    models: Annotated[list[str] | None, o.option(_MODEL, o.MODEL, "M", "--model")] = None,
    added: Annotated[
        list[str] | None, o.option("One more, besides the others.", o.MODEL, "M", "--add-model")
    ] = None,
    loss: o.Loss = None,
    preset: o.Preset = "fast",
    assignments: Annotated[
        list[str] | None,
        o.option("A setting for each model that has it.", o.MODEL, "KEY=VALUE", "--set"),
    ] = None,
    grid: Annotated[
        list[str] | None, o.option("A row for each of these values.", o.MODEL, "KEY=A,B,C")
    ] = None,
    baseline: Annotated[
        str | None, o.option("Give each row's gain over this one, and its p.", o.RUN, "ROW")
    ] = None,
    validate: o.Validate = False,
    seeds: Annotated[int | None, o.option("How many seeds to train with.", o.MODEL, "N")] = None,
    folds: Annotated[
        int | None, o.option("Windows of --horizon, one after the other.", o.RUN, "N")
    ] = None,
    segment_by: Annotated[
        str | None, o.option("Figures for each value of a user's column.", o.RUN, "C")
    ] = None,
    k: o.Cutoffs = None,
    out: Annotated[Path, o.option("For the tables and finished runs.", o.RUN, "DIR")] = Path(
        "bench"
    ),
    no_run: Annotated[
        bool, o.option("Only tabulate what has finished.", o.RUN, None, "--no-run")
    ] = False,
    as_json: o.Json = False,
) -> None:
    """Compare models on the same split, and say which differences are real."""
    with showing_progress() as progress:
        report = graphrec.benchmark(
            suite,
            dataset=o.source(dataset),
            models=models or (),
            add_models=added or (),
            test=test,
            valid=valid,
            user_features=user_features,
            item_features=item_features,
            preset=preset,
            grid=grid or (),
            baseline=baseline,
            validate=validate,
            seeds=seeds,
            folds=folds,
            segment_by=segment_by,
            k=k or None,
            device=device,
            out=out,
            run=not no_run,
            progress=progress,
            **o.data_flags(context),
            **_for_models(o.configured(None, assignments, o.given(context, RankingSettings))),
        ).report
    (print_json if as_json else _print_benchmark)(report)
    statuses = [result["status"] for result in report["results"]]
    if "failed" in statuses:
        fail(f"{statuses.count('failed')} of {len(statuses)} rows failed. Their notes say why.")
    if "ok" not in statuses and not no_run:
        fail("No row could be run. Their notes say why.")


def _for_models(settings: dict[str, Any]) -> dict[str, Any]:
    """Refuse a setting that the library would take for an option of the benchmark."""
    for name in settings.keys() & {*signature(graphrec.benchmark).parameters, *specs(DataOptions)}:
        raise UsageError(f"{name} is no setting of a model, so --set does not take it.")
    return settings


def _print_benchmark(report: dict[str, Any]) -> None:
    from graphrec.bench.layout import LEGEND, sheets

    for sheet in sheets(report):
        say(". ".join(filter(None, [sheet.title, sheet.caption])))
        print()
        # Sources are too long for a column of a terminal.
        width = len(sheet.header) - sheet.header[-1].startswith("published, ")
        print_wide_table(sheet.header[:width], [row[:width] for row in sheet.rows])
        published = [(row[0], cell) for row in sheet.rows for cell in row[width:]]
        lines = [
            f"{name}, published: {text}" for name, cell in published for text in cell.splitlines()
        ]
        for line in (notes := [*lines, *sheet.notes]):
            say(line)
        if notes:
            print()
    say(LEGEND)
    say(f"The tables are in {report['out']}; results.html has more of them, and plots.")


@o.with_data_flags
def tune(
    context: typer.Context,
    model: o.Model,
    dataset: o.Dataset = o.DEMO,
    test: Annotated[
        str | None, typer.Option(metavar="FILE", help="As for train. It is never opened.")
    ] = None,
    valid: o.Valid = None,
    user_features: o.UserFeatures = None,
    item_features: o.ItemFeatures = None,
    device: o.Device = "auto",
    trials: Annotated[
        int | None, o.option("Stop at this many in all; 30 with no budget.", o.MODEL, "N")
    ] = None,
    minutes: Annotated[float | None, o.option("Stop after this long.", o.MODEL, "N")] = None,
    space: Annotated[
        Path | None, o.option("A TOML file of what to search.", o.MODEL, "FILE")
    ] = None,
    loss: o.Loss = None,
    config: o.Config = None,
    assignments: o.Assignments = None,
    out: Annotated[Path | None, o.option("By default MODEL-DATA.toml.", o.RUN, "FILE")] = None,
    as_json: o.Json = False,
) -> None:
    """Search a model's settings on validation. Those that you give stay fixed."""
    require_apart([out] if out else [], [config])
    with showing_progress() as progress:
        found = graphrec.tune(
            model,
            o.source(dataset),
            test=test,
            valid=valid,
            user_features=user_features,
            item_features=item_features,
            config=o.configured(config, assignments, o.given(context, RankingSettings)),
            space=space,
            trials=trials,
            minutes=minutes,
            device=device,
            out=out,
            progress=progress,
            **o.data_flags(context),
        )
    if as_json:
        print_json(found)
        return
    say("{model} on {dataset}: {trials} trials, of which {pruned} stopped early".format(**found))
    say("Validation {metric}: {value:.4f}; the defaults have {defaults:.4f}".format(**found))
    print()
    rows = (
        [key, f"{v:.3g}" if isinstance(v, float) else v] for key, v in found["settings"].items()
    )
    print_table(["setting", "value"], rows)
    print()
    say(f"To test them, train on the same data with --config {found['out']}")
