"""Flags that several commands share. A setting's help comes from its one definition."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

from graphrec.errors import UsageError
from graphrec.settings.base import RankingSettings
from graphrec.settings.data import DataOptions
from graphrec.settings.fields import specs
from graphrec.settings.resolve import read_config
from graphrec_cli.terminal import warn

_FIELDS = specs(DataOptions) | specs(RankingSettings)

MODEL, RUN, FILE, CLICKS = "Model and training", "Result", "Your own file", "Features and clicks"


def option(about: str, panel: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=about, metavar=metavar, rich_help_panel=panel)


def flag(name: str, panel: str, metavar: str | None, *names: str) -> Any:
    about, choices = _FIELDS[name].about, _FIELDS[name].choices
    listed = f" One of {', '.join(choices)}." if choices else ""
    return option(about + listed, panel, metavar, *names)


def given(context: typer.Context, kind: type) -> dict[str, Any]:
    """The flags on the command line that are settings of `kind`."""
    names = {spec.name for spec in fields(kind)}
    return {key: value for key, value in context.params.items() if key in names and _is_set(value)}


def _is_set(value: Any) -> bool:
    return value is not None and value is not False and value not in ([], ())


UserCol = Annotated[str | None, flag("user_col", FILE, "C")]
ItemCol = Annotated[str | None, flag("item_col", FILE, "C")]
TimeCol = Annotated[str | None, flag("time_col", FILE, "C")]
RatingCol = Annotated[str | None, flag("rating_col", FILE, "C")]
WeightCol = Annotated[str | None, flag("weight_col", FILE, "C")]
EventCol = Annotated[str | None, flag("event_col", FILE, "C")]
EventWeight = Annotated[list[str] | None, flag("event_weight", FILE, "NAME=X")]
Reject = Annotated[list[str] | None, flag("reject", FILE, "KIND")]
ListedCol = Annotated[str | None, flag("listed_col", CLICKS, "C")]
BasketCol = Annotated[str | None, flag("basket_col", FILE, "C")]
Exclude = Annotated[list[str] | None, flag("exclude", FILE, "PATTERN")]
KeepReturned = Annotated[bool, flag("keep_returned", FILE, None, "--keep-returned")]
MinRating = Annotated[float | None, flag("min_rating", FILE, "X")]
MinCount = Annotated[int | None, flag("min_count", FILE, "N")]
Format = Annotated[str | None, flag("format", FILE, "F")]
Encoding = Annotated[str | None, flag("encoding", FILE, "E")]
TimeFormat = Annotated[str | None, flag("time_format", FILE, "F")]
Separator = Annotated[str | None, flag("separator", FILE, "S")]
Quotes = Annotated[str | None, flag("quotes", FILE, "Q")]
Sheet = Annotated[str | None, flag("sheet", FILE, "NAME")]
Query = Annotated[str | None, flag("query", FILE, "SQL")]
LabelCol = Annotated[str | None, flag("label_col", CLICKS, "C")]
PositiveFrom = Annotated[float | None, flag("positive_from", CLICKS, "X")]

RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="A folder that train wrote.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON value.", rich_help_panel=RUN)]
Cutoffs = Annotated[
    list[int] | None,
    typer.Option(
        "--k",
        min=1,
        metavar="N",
        help="Cut-off of the metrics; repeat it for several.",
        rich_help_panel=RUN,
    ),
]
Device = Annotated[str, typer.Option(metavar="D", help="auto, cpu, cuda or cuda:N.")]
Model = Annotated[
    str, typer.Argument(metavar="MODEL", help="See: graphrec models. Your own is file.py:Class.")
]
OwnModel = Annotated[
    str | None,
    typer.Option(
        "--model", metavar="FILE.py:CLASS", help="The class, for a run of your own model."
    ),
]
ItemTable = Annotated[
    Path | None,
    typer.Option(
        "--items", metavar="FILE", help="The table for rules; by default the run's item features."
    ),
]
SOURCES = (
    "A name from 'graphrec data list', or your log: one or more files, a folder of Parquet parts, "
    "a RecBole folder, or a database URL with --query."
)
Dataset = Annotated[list[str] | None, typer.Option(metavar="NAME|FILE", help=SOURCES)]
DEMO = ["demo"]
Test = Annotated[  # text, since a Path would spoil a URL
    str | None, typer.Option(metavar="FILE", help="Test interactions, instead of a split.")
]
Valid = Annotated[
    str | None, typer.Option(metavar="FILE", help="Validation interactions, never learned from.")
]
Preset = Annotated[
    str, option("fast; best, which is slow; or paper, its authors' recipe.", MODEL, "P")
]
Validate = Annotated[
    bool, option("Report on validation, and never open the test.", RUN, None, "--validate")
]
Config = Annotated[Path | None, option("A TOML file of settings.", MODEL, "FILE")]
Assignments = Annotated[
    list[str] | None,
    option("Any setting that 'graphrec models MODEL' lists.", MODEL, "KEY=VALUE", "--set"),
]


def configured(
    config: Path | None, assignments: list[str] | None, flags: dict[str, Any] | None = None
) -> dict[str, Any]:
    """The settings of --config, under those of --set, under those that have `flags`."""
    typed: dict[str, Any] = {}
    for name, value in (*map(_assignment, assignments or []), *(flags or {}).items()):
        if name in typed:
            warn(f"The setting {name} is given twice, so {value} is used and {typed[name]} is not.")
        typed[name] = value
    return (read_config(config) if config else {}) | typed


def _assignment(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise UsageError(f"--set takes KEY=VALUE, such as l2=1e-4, not {text!r}.")
    return key.strip().replace("-", "_"), value.strip()


def _data_flags(
    *,
    user_col: UserCol = None,
    item_col: ItemCol = None,
    time_col: TimeCol = None,
    rating_col: RatingCol = None,
    weight_col: WeightCol = None,
    event_col: EventCol = None,
    event_weight: EventWeight = None,
    reject: Reject = None,
    basket_col: BasketCol = None,
    exclude: Exclude = None,
    keep_returned: KeepReturned = False,
    label_col: LabelCol = None,
    positive_from: PositiveFrom = None,
    min_rating: MinRating = None,
    min_count: MinCount = None,
    split: Annotated[str | None, flag("split", FILE, "S")] = None,
    fractions: Annotated[str | None, flag("fractions", FILE, "8:1:1")] = None,
    cut: Annotated[str | None, flag("cut", FILE, "TIME")] = None,
    horizon: Annotated[str | None, flag("horizon", FILE, "30d")] = None,
    repeats: Annotated[bool, flag("repeats", FILE, None, "--repeats")] = False,
    validation_split: Annotated[str | None, flag("validation_split", FILE, "S")] = None,
    monitor: Annotated[str | None, flag("monitor", MODEL, "METRIC")] = None,
    split_seed: Annotated[int | None, flag("split_seed", FILE, "N")] = None,
    sampled_negatives: Annotated[int | None, flag("sampled_negatives", FILE, "N")] = None,
    user_features: Annotated[Path | None, option("A row for each user.", CLICKS, "FILE")] = None,
    item_features: Annotated[Path | None, option("A row for each item.", CLICKS, "FILE")] = None,
    listed_col: ListedCol = None,
    ignore_cols: Annotated[str | None, flag("ignore_cols", CLICKS, "C,C")] = None,
    categorical_cols: Annotated[str | None, flag("categorical_cols", CLICKS, "C,C")] = None,
    format: Format = None,
    encoding: Encoding = None,
    time_format: TimeFormat = None,
    separator: Separator = None,
    quotes: Quotes = None,
    sheet: Sheet = None,
    query: Query = None,
) -> None:
    """Its parameters are the flags that say how to read and split the user's data."""


_DATA_FLAGS = inspect.signature(_data_flags).parameters


def with_data_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command those flags. It reads them with `data_flags`."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        command(**{key: value for key, value in arguments.items() if key not in _DATA_FLAGS})

    own = inspect.signature(command)
    whole = own.replace(parameters=[*own.parameters.values(), *_DATA_FLAGS.values()])
    setattr(run, "__signature__", whole)  # noqa: B010
    return run


def source(given: list[str] | None) -> Any:
    """The values of --dataset as the library takes them: one source, or a list of several."""
    return (given if len(given) > 1 else given[0]) if given else None


def data_flags(context: typer.Context) -> dict[str, Any]:
    return {key: context.params[key] for key in _DATA_FLAGS if _is_set(context.params[key])}
