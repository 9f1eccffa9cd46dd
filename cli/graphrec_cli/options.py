"""Flags that several commands share. A setting's help comes from its one definition."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

from graphrec.settings.data import DataOptions
from graphrec.settings.models import TrainedSettings

_FIELDS = {spec.name: spec for kind in (DataOptions, TrainedSettings) for spec in fields(kind)}

MODEL, RUN, FILE, CLICKS = "Model and training", "Result", "Your own file", "Features and clicks"


def flag(name: str, panel: str, metavar: str) -> Any:
    about, choices = (_FIELDS[name].metadata[key] for key in ("about", "choices"))
    listed = f" One of {', '.join(choices)}." if choices else ""
    return typer.Option(help=about + listed, metavar=metavar, rich_help_panel=panel)


def given(context: typer.Context, kind: type) -> dict[str, Any]:
    """The flags on the command line that are settings of `kind`."""
    names = {spec.name for spec in fields(kind)}
    return {
        key: value for key, value in context.params.items() if key in names and value is not None
    }


UserCol = Annotated[str | None, flag("user_col", FILE, "C")]
ItemCol = Annotated[str | None, flag("item_col", FILE, "C")]
TimeCol = Annotated[str | None, flag("time_col", FILE, "C")]
RatingCol = Annotated[str | None, flag("rating_col", FILE, "C")]
MinRating = Annotated[float | None, flag("min_rating", FILE, "X")]
MinCount = Annotated[int | None, flag("min_count", FILE, "N")]
Format = Annotated[str | None, flag("format", FILE, "F")]
Encoding = Annotated[str | None, flag("encoding", FILE, "E")]
TimeFormat = Annotated[str | None, flag("time_format", FILE, "F")]
Separator = Annotated[str | None, flag("separator", FILE, "S")]
Quotes = Annotated[str | None, flag("quotes", FILE, "Q")]
Sheet = Annotated[str | None, flag("sheet", FILE, "NAME")]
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
