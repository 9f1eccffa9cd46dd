"""Declaring a setting once, for the constructor, `--set`, the help and the saved run."""

import math
from collections.abc import Mapping
from dataclasses import Field, field, fields
from numbers import Integral, Real
from typing import Any

from graphrec.errors import UsageError, unknown_name

# What other toolkits call our settings.
_OTHER_NAMES = {
    "learning_rate": "lr",
    "embedding_size": "dim",
    "factors": "dim",
    "n_layers": "hops",
    "weight_decay": "l2",
    "regularization": "l2",
}
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def setting(
    default: Any,
    about: str,
    *,
    least: float = 0,
    most: float = math.inf,
    choices: tuple[str, ...] = (),
) -> Any:
    """A dataclass field with its help text and its allowed values."""
    return field(
        default=default,
        metadata={"about": about, "least": least, "most": most, "choices": choices},
    )


def describe(settings: type) -> dict[str, str]:
    """The help text of each setting in a class."""
    return {spec.name: spec.metadata["about"] for spec in fields(settings)}


def parse(settings: type, values: Mapping[str, Any], owner: str) -> dict[str, Any]:
    """Check `values`, typed or as text, against a settings class, and give them typed."""
    specs = {spec.name: spec for spec in fields(settings)}
    parsed = {}
    for key, value in values.items():
        name = key.replace("-", "_")
        if name == "layers" and "hops" in specs:
            raise UsageError("There is no setting 'layers': 'hops' counts the graph layers.")
        if name not in specs:
            raise unknown_name(f"{owner} setting", key, specs, _OTHER_NAMES)
        parsed[name] = _checked(specs[name], _typed(specs[name], value))
    return parsed


def _typed(spec: Field, value: Any) -> Any:
    kind: Any = spec.type
    accepted = {int: Integral, float: Real}.get(kind, kind)
    try:
        if kind is bool:
            return {"true": True, "false": False}[str(value).lower()]
        if isinstance(value, str | accepted) and not isinstance(value, bool):
            return kind(value)
    except (KeyError, ValueError):
        pass
    raise UsageError(f"{spec.name} must be {_KINDS[kind]}, not {value!r}.")


def _checked(spec: Field, value: Any) -> Any:
    least, most, choices = (spec.metadata[key] for key in ("least", "most", "choices"))
    if choices and value not in choices:
        raise unknown_name(spec.name, value, choices)
    if spec.type in (int, float) and not (least <= value <= most and value < math.inf):
        bounds = f"at least {least}" if most == math.inf else f"between {least} and {most}"
        raise UsageError(f"{spec.name} must be {bounds}, not {value}.")
    return value
