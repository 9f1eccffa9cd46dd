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
from graphrec.settings.data import DataOptions, Usage, options_taken_by
from graphrec.settings.fields import specs
from graphrec.settings.resolve import read_config
from graphrec_cli.terminal import warn

_FIELDS = specs(DataOptions) | specs(RankingSettings)

MODEL, RUN, FILE, CLICKS = "Model and training", "Result", "Your own file", "Features and clicks"
_PANELS = {"monitor": MODEL} | dict.fromkeys(
    ("label_col", "positive_from", "listed_col", "ignore_cols", "categorical_cols"), CLICKS
)


def option(about: str, panel: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=about, metavar=metavar, rich_help_panel=panel)


def flag(name: str, panel: str, metavar: str | None, *names: str) -> Any:
    about, choices = _FIELDS[name].about, _FIELDS[name].choices
    listed = f" One of {', '.join(choices)}." if choices else ""
    return option(about + listed, panel, metavar, *names)


def given(context: typer.Context, kind: type) -> dict[str, Any]:
    """Collect the flags on the command line that are settings of `kind`."""
    names = {spec.name for spec in fields(kind)}
    return {key: value for key, value in context.params.items() if key in names and _is_set(value)}


def _is_set(value: Any) -> bool:
    return value is not None and value is not False and value not in ([], ())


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
OwnLoss = Annotated[
    str | None,
    typer.Option("--loss", metavar="FILE.py:CLASS", help="The class, for a run of your own loss."),
]
Loss = Annotated[str | None, flag("loss", MODEL, "L")]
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
UserFeatures = Annotated[Path | None, option("A row for each user.", CLICKS, "FILE")]
ItemFeatures = Annotated[Path | None, option("A row for each item.", CLICKS, "FILE")]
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
    """Merge the settings. Their own `flags` beat --set, which beats --config."""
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


def source(given: list[str] | None) -> Any:
    """Turn the values of --dataset into what the library takes: one source, or a list."""
    if not given:
        return None
    return given if len(given) > 1 else given[0]


def with_data_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command a flag for each data option that it takes. It reads them with `data_flags`."""
    taken = options_taken_by(command.__name__)

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        command(**{name: value for name, value in arguments.items() if name not in taken})

    own = inspect.signature(command)
    added = [_data_flag(name, usage) for name, usage in taken.items()]
    run.__signature__ = own.replace(parameters=[*own.parameters.values(), *added])  # type: ignore[attr-defined]
    return run


def data_flags(context: typer.Context) -> dict[str, Any]:
    """Collect the data options that are on the command line."""
    return given(context, DataOptions)


def _data_flag(name: str, usage: Usage) -> inspect.Parameter:
    default = getattr(DataOptions, name)
    kind: Any = type(default)
    if kind is tuple:  # such a flag is repeated, unless its values are separated by commas
        kind = str if "," in str(usage.metavar) else list[str]
    spelled = "--" + name.replace("_", "-")
    declared = flag(name, _PANELS.get(name, FILE), usage.metavar, spelled)
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=False if kind is bool else None,
        annotation=Annotated[kind | None, declared],
    )
