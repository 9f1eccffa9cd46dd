"""Declaring a command's flags, and the flags that several commands share.

A flag is named like the library's keyword, so a command passes it on without naming it again. The
flags of data options, of settings and of lists are made from the library's own declarations.
"""

import functools
from collections.abc import Callable
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any

import typer

from graphrec.errors import UsageError
from graphrec.serving.request import OPTIONS, ListRequest, options_of
from graphrec.settings.base import RankingSettings
from graphrec.settings.data import DataOptions, options_taken_by
from graphrec.settings.fields import Spec, specs
from graphrec.settings.resolve import read_config
from graphrec_cli.terminal import warn

Function = Callable[..., None]
REQUIRED = Parameter.empty  # as a default

# The panels of `--help`.
TRAINING, RESULT = "Model and training", "Result"
READING, FEATURES = "Your own file", "Features and clicks"
_PANELS = {"monitor": TRAINING} | dict.fromkeys(
    ("label_col", "positive_from", "listed_col", "ignore_cols", "categorical_cols"), FEATURES
)


def with_flags(*groups: Parameter | list[Parameter]) -> Callable[[Function], Function]:
    """Give a command its arguments and flags, and `--json`.

    The command gets those that have a value as keywords. A switch `--no-x` arrives as `x=False`.
    """
    parameters = [each for one in groups for each in (one if isinstance(one, list) else [one])]

    def decorate(command: Function) -> Function:
        @functools.wraps(command, assigned=("__name__", "__doc__"))
        def run(**values: Any) -> None:
            given = {name: value for name, value in values.items() if value not in (None, [])}
            for name in [name for name in given if name.startswith("no_")]:
                given[name.removeprefix("no_")] = not given.pop(name)
            command(**given)

        run.__signature__ = Signature([*parameters, _JSON])  # type: ignore[attr-defined]
        return run

    return decorate


def argument(name: str, kind: Any, metavar: str, about: str, default: Any = REQUIRED) -> Parameter:
    annotation = Annotated[kind, typer.Argument(metavar=metavar, help=about)]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def flag(
    usage: str, kind: Any, about: str, panel: str | None = None, default: Any = None, **more: Any
) -> Parameter:
    """Declare a flag by its `usage`, such as `--out FILE`. If `kind` is a list, it may be repeated.

    `more` has any limits for Typer, and the keyword's `name` if that is not the flag's.
    """
    spelling, _, metavar = usage.partition(" ")
    name = more.pop("name", spelling.partition("/")[0].removeprefix("--").replace("-", "_"))
    info = typer.Option(
        spelling, help=about, metavar=metavar or None, rich_help_panel=panel, **more
    )
    annotation = Annotated[kind | None, info]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def setting_flag(name: str, kind: type, metavar: str) -> Parameter:
    return flag(_usage(name, metavar), kind, _help(specs(RankingSettings)[name]), TRAINING)


def data_flags(command: str) -> list[Parameter]:
    """Make a flag for each data option that a command takes."""
    flags, declared = [], specs(DataOptions)
    for name, usage in options_taken_by(command).items():
        kind: Any = type(getattr(DataOptions, name))
        if kind is tuple:  # such a flag is repeated, unless its values are separated by commas
            kind = str if "," in str(usage.metavar) else list[str]
        panel = _PANELS.get(name, READING)
        flags.append(flag(_usage(name, usage.metavar), kind, _help(declared[name]), panel))
    return flags


def list_flags(command: str) -> list[Parameter]:
    """Make a flag for each field of `ListRequest` that a command takes."""
    flags = []
    for name in options_of(command):
        option, default = OPTIONS[name], ListRequest.model_fields[name].default
        usage = _usage(name, option.metavar)
        if option.cli is bool and default is None:  # the run decides, unless one of two flags does
            usage += usage.replace("--", "/--no-")
        flags.append(flag(usage, option.cli, option.help, default=default))
    return flags


def _usage(name: str, metavar: str | None) -> str:
    return f"--{name.replace('_', '-')} {metavar or ''}".strip()


def _help(spec: Spec) -> str:
    return spec.about + (f" One of {', '.join(spec.choices)}." if spec.choices else "")


SOURCES = (
    "A name from 'graphrec data list', or your log: one or more files, a folder of Parquet parts, "
    "a RecBole folder, or a database URL with --query."
)
_JSON = flag("--json", bool, "Print one JSON value.", RESULT, False, name="as_json")
RUN = argument("run", Path, "RUN", "A folder that train wrote.")
MODEL = argument("model", str, "MODEL", "See: graphrec models. Your own is file.py:Class.")
DATASET = flag("--dataset NAME|FILE", list[str], SOURCES, default=["demo"])
TEST = flag("--test FILE", str, "Test interactions, instead of a split.")  # a Path spoils a URL
FURTHER_DATA = (
    flag("--valid FILE", str, "Validation interactions, never learned from."),
    flag("--user-features FILE", Path, "A row for each user.", FEATURES),
    flag("--item-features FILE", Path, "A row for each item.", FEATURES),
)
DEVICE = flag("--device D", str, "auto, cpu, cuda or cuda:N.", default="auto")
OWN_MODEL = flag("--model FILE.py:CLASS", str, "The class, for a run of your own model.")
EVENTS = flag("--events URL", str, "The event store; by default the one that the run knows.")
LOSS = setting_flag("loss", str, "L")
PRESET = flag(
    "--preset P",
    str,
    "fast; plain, with no additions; best, which is slow; or paper.",
    TRAINING,
    "fast",
)
CONFIG = flag("--config FILE", Path, "A TOML file of settings.", TRAINING)
SET = flag(
    "--set KEY=VALUE", list[str], "Any setting that 'graphrec models MODEL' lists.", TRAINING
)
CUTOFFS = flag("--k N", list[int], "Cut-off of the metrics; repeat it for several.", RESULT, min=1)
VALIDATE = flag("--validate", bool, "Report on validation, and never open the test.", RESULT)
OVERWRITE = flag("--overwrite", bool, "Replace a run in --out.", RESULT)


def pop_settings(options: dict[str, Any]) -> dict[str, Any]:
    """Take the settings out of the options. Their own flags beat --set, which beats --config."""
    assignments = [_assignment(text) for text in options.pop("set", ())]
    flags = [(name, options.pop(name)) for name in specs(RankingSettings) if name in options]
    typed: dict[str, Any] = {}
    for name, value in assignments + flags:
        if name in typed:
            warn(f"The setting {name} is given twice, so {value} is used and {typed[name]} is not.")
        typed[name] = value
    return (read_config(options.pop("config")) if "config" in options else {}) | typed


def _assignment(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise UsageError(f"--set takes KEY=VALUE, such as l2=1e-4, not {text!r}.")
    return key.strip().replace("-", "_"), value.strip()


def source(given: list[str] | None) -> Any:
    """Turn the values of --dataset into what the library takes: one source, or a list."""
    return given[0] if given and len(given) == 1 else given
