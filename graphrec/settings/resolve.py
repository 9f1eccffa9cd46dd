"""From defaults, presets, a config file and flags to one frozen set of settings."""

import tomllib
from collections.abc import Mapping
from dataclasses import fields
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


def find_preset(
    preset: str, dataset: object, model: str, kind: type[Settings], given: Mapping[str, Any]
) -> dict[str, Any]:
    """The preset's settings for this data set, model and loss; empty if `fast` has none."""
    chosen = kind(**given)
    if preset not in PRESETS:
        raise unknown_name("preset", preset, PRESETS)
    loss = chosen.loss if isinstance(chosen, TrainedSettings) else "solved"
    if isinstance(chosen, TrainedSettings) and model in ("mf", "lightgcn"):
        model = "lightgcn" if chosen.hops else "mf"  # one model under two names
    table = tomllib.loads(files(__package__).joinpath(f"{preset}.toml").read_text("utf-8"))
    for name in (dataset if isinstance(dataset, str) else "any", "any"):
        by_loss = table.get(name, {}).get(model, {})
        if by_loss and "loss" not in given:
            loss = next(iter(by_loss))  # a model's first preset also chooses its loss
        if loss in by_loss:
            values = by_loss[loss] | ({} if loss == "solved" else {"loss": loss})
            own = {spec.name for spec in fields(kind)}  # lightgcn lacks some of mf's settings
            return parse(kind, {key: values[key] for key in values if key in own}, "preset")
    if preset == "paper":
        raise UsageError(
            "There is no paper preset but for ngcf, lightgcn and mf with bpr. Leave --preset out."
        )
    return {}


def resolve(
    kind: type[Settings], preset: Mapping[str, Any], given: Mapping[str, Any], shape: Shape
) -> Settings:
    """What the user gave, over the preset or, without one, over defaults that fit the data."""
    if shape.labelled:
        _refuse_for_labels(given, shape)
    return kind(**{**(preset or fitted_defaults(kind(**given), given, shape)), **given})


def _refuse_for_labels(given: Mapping[str, Any], shape: Shape) -> None:
    if given.get("loss", "log") != "log":
        raise UsageError(f"Labelled rows train with the log loss, not {given['loss']}.")
    if given.get("hops") and not shape.users:
        raise UsageError("--hops needs users and items, and this data has none.")
    for name in ("draw", "negatives", "negative_weight", "hardest_of", "shared_by", "mask_seen"):
        if name in given:
            raise UsageError(f"Labelled rows draw no negatives, so {name!r} has no effect.")
