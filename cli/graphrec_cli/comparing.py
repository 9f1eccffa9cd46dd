"""`graphrec bench` and `graphrec tune`."""

from importlib.util import find_spec
from inspect import signature
from pathlib import Path
from typing import Any

import graphrec
from graphrec.errors import UsageError
from graphrec.files import require_apart
from graphrec.settings.data import DataOptions
from graphrec.settings.fields import specs
from graphrec_cli import options as o
from graphrec_cli import terminal
from graphrec_cli.options import RESULT, TRAINING, argument, flag, with_flags
from graphrec_cli.terminal import fail, print_json, print_table, say, showing_progress

_SUITE = "ngcf, equal-terms, graph, ncf, dot-vs-mlp, movielens, ctr, or a TOML file of your own."
_MODEL = "A model to compare, such as ngcf, 'ngcf hops=2' or file.py:Class; repeat it for several."


@with_flags(
    argument("suite", str | None, "[SUITE]", _SUITE, None),
    [o.DATASET.replace(default=None), o.TEST, *o.FURTHER_DATA, o.DEVICE],
    flag("--model M", list[str], _MODEL, TRAINING, name="models"),
    flag("--add-model M", list[str], "One more, besides the others.", TRAINING, name="add_models"),
    [o.LOSS, o.PRESET],
    flag("--set KEY=VALUE", list[str], "A setting for each model that has it.", TRAINING),
    flag("--grid KEY=A,B,C", list[str], "A row for each of these values.", TRAINING),
    flag("--tune N", int, "Trials on validation for each row, before its test.", TRAINING),
    flag("--seeds N", int, "How many seeds to train with.", TRAINING),
    flag("--baseline ROW", str, "Give each row's gain over this one, and its p.", RESULT),
    flag("--folds N", int, "Windows of --horizon, one after the other.", RESULT),
    flag("--segment-by C", str, "Figures for each value of a user's column.", RESULT),
    flag("--out DIR", Path, "For the tables and finished runs.", RESULT, Path("bench")),
    flag("--no-run", bool, "Only tabulate what has finished.", RESULT),
    [o.VALIDATE, o.CUTOFFS, *o.data_flags("bench")],
)
def bench(as_json: bool, dataset: list[str] | None = None, **options: Any) -> None:
    """Compare models on the same split, and say which differences are real."""
    settings = o.pop_settings(options)
    for name in settings.keys() & {*signature(graphrec.benchmark).parameters, *specs(DataOptions)}:
        raise UsageError(f"{name} is no setting of a model, so --set does not take it.")
    with showing_progress() as progress:
        found = graphrec.benchmark(
            dataset=o.source(dataset), progress=progress, **options, **settings
        )
    (print_json if as_json else _print_benchmark)(found.report)
    statuses = found.results["status"].tolist()
    if "failed" in statuses:
        fail(f"{statuses.count('failed')} of {len(statuses)} rows failed. Their notes say why.")
    if "ok" not in statuses and options.get("run", True):
        fail("No row could be run. Their notes say why.")


def _print_benchmark(report: dict[str, Any]) -> None:
    from graphrec.bench.layout import LEGEND, best_in_plain_words, sheets

    for sheet in sheets(report):
        say(". ".join(filter(None, [sheet.title, sheet.caption])))
        print()
        # Sources are too long for a column of a terminal.
        width = len(sheet.header) - sheet.header[-1].startswith("published, ")
        terminal.print_wide_table(sheet.header[:width], [row[:width] for row in sheet.rows])
        published = [(row[0], cell) for row in sheet.rows for cell in row[width:]]
        lines = [
            f"{name}, published: {text}" for name, cell in published for text in cell.splitlines()
        ]
        for line in (notes := [*lines, *sheet.notes]):
            say(line)
        if notes:
            print()
    say(LEGEND)
    has_plots = find_spec("matplotlib") and any(each.get("protocol") for each in report["tables"])
    plots = ", and plots" if has_plots else ""
    say(f"The tables are in {report['out']}; results.html has more of them{plots}.")
    if sentence := best_in_plain_words(report):
        print()
        say(sentence)


@with_flags(
    [o.MODEL, o.DATASET],
    flag("--test FILE", str, "As for train. It is never opened."),
    [*o.FURTHER_DATA, o.DEVICE],
    flag("--trials N", int, "Stop at this many in all; 30 with no budget.", TRAINING),
    flag("--minutes N", float, "Stop after this long.", TRAINING),
    flag("--space FILE", Path, "A TOML file of what to search.", TRAINING),
    flag("--out FILE", Path, "By default MODEL-DATA.toml.", RESULT),
    [o.LOSS, o.PRESET, o.CONFIG, o.SET, *o.data_flags("tune")],
)
def tune(model: str, dataset: list[str], as_json: bool, **options: Any) -> None:
    """Search a model's settings on validation. Those that you give stay fixed."""
    if "out" in options:
        require_apart([options["out"]], [options.get("config")])
    source, settings = o.source(dataset), o.pop_settings(options)
    with showing_progress() as progress:
        found = graphrec.tune(model, source, config=settings, progress=progress, **options)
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
    preset = "" if options["preset"] == "fast" else f"--preset {options['preset']} "
    say(f"To test them, train on the same data with {preset}--config {found['out']}")
