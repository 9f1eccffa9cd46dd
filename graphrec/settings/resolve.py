"""From defaults, presets, a config file and flags to one frozen set of settings."""

import tomllib
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

from graphrec.errors import UsageError, unknown_name
from graphrec.settings.fields import parse
from graphrec.settings.fitted import Shape, fitted_defaults
from graphrec.settings.models import Settings, TrainedSettings

PRESETS = ("fast", "paper")


def read_config(path: str | Path) -> dict[str, Any]:
    """The settings in a TOML file of `key = value` lines."""
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UsageError(
            f"Cannot read {path} as TOML, with lines like lr = 0.01: {error}"
        ) from None


def find_preset(preset: str, dataset: str | None, model: str, chosen: Settings) -> dict[str, Any]:
    """The preset's settings for this data set, model and loss; empty if `fast` has none."""
    if preset not in PRESETS:
        raise unknown_name("preset", preset, PRESETS)
    if not isinstance(chosen, TrainedSettings):
        return {}
    if model in ("mf", "lightgcn"):  # one model under two names
        model = "lightgcn" if chosen.hops else "mf"
    table = tomllib.loads(files(__package__).joinpath(f"{preset}.toml").read_text("utf-8"))
    for key in (dataset, "any"):
        if found := table.get(key or "", {}).get(model, {}).get(chosen.loss):
            return found
    if preset == "paper":
        raise UsageError(
            f"There is no paper preset for {model} with the {chosen.loss} loss. Leave --preset out."
        )
    return {}


def resolve(
    kind: type[Settings], preset: Mapping[str, Any], given: Mapping[str, Any], shape: Shape
) -> Settings:
    """What the user gave, over the preset or, without one, over defaults that fit the data."""
    base = preset or fitted_defaults(kind(**given), given, shape)
    return kind(**parse(kind, {**base, **given}, "preset"))
