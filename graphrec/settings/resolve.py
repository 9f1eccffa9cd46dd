"""Where settings come from: presets, a config file, and the record of an earlier run."""

import tomllib
from importlib.resources import files
from pathlib import Path
from typing import Any

from graphrec.errors import UsageError, option, unknown_name
from graphrec.settings.fields import parse, specs

PRESETS = ("fast", "plain", "paper", "best")


def read_config(path: str | Path) -> dict[str, Any]:
    """Read the settings in a TOML file of `key = value` lines."""
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UsageError(
            f"Cannot read {path} as TOML, with lines like lr = 0.01: {error}"
        ) from None


def find_preset(
    preset: str, dataset: object, model: str, kind: type, loss: str | None
) -> dict[str, Any]:
    """Find the preset's settings for this data set and model. `fast` may have none.

    Unless the user gave a `loss`, the model's first entry is taken, and that chooses the loss.
    """
    if preset not in PRESETS:
        raise unknown_name("preset", preset, PRESETS)
    table = tomllib.loads(files(__package__).joinpath(f"{preset}.toml").read_text("utf-8"))
    name = dataset if isinstance(dataset, str) else "any"
    general, named = (table.get(each, {}).get(model, {}) for each in ("any", name))
    if preset == "plain":  # it leaves the choice of the loss to the model
        return _own(kind, table["all"] | named.get(loss or getattr(kind, "loss", ""), {}))
    for key, values in (general | named).items():
        if loss in (None, key):
            if not values and preset == "best":
                return find_preset("fast", dataset, model, kind, key)
            return _own(kind, values | {"loss": key})
    if preset == "paper":
        offered = (
            name + (f" with {' or '.join(losses)}" if "solved" not in losses else "")
            for name, losses in table["any"].items()
        )
        raise UsageError(
            f"There is no paper preset but for {', '.join(offered)}. Leave {option('preset')} out."
        )
    if preset == "best":
        offered = (
            f"{name} with {' or '.join(losses)} on {data}"
            for data, models in table.items()
            for name, losses in models.items()
        )
        raise UsageError(
            f"There is no best preset but for {', '.join(offered)}. Leave {option('preset')} out, "
            "or search for settings with tune."
        )
    return {}


def _own(kind: type, values: dict[str, Any]) -> dict[str, Any]:
    """Models that share a preset need not have all of its settings."""
    return parse(kind, {name: values[name] for name in values if name in specs(kind)}, "preset")
