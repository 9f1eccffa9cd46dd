"""Declaring a setting once, for the constructor, `--set`, the help and the saved run."""

import math
import os
from collections.abc import Mapping
from dataclasses import Field, field, fields
from numbers import Integral, Real
from typing import Any, get_args, get_origin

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


def redefault(settings: type, name: str, default: Any) -> Any:
    """A setting of another class, with a new default."""
    metadata = next(spec.metadata for spec in fields(settings) if spec.name == name)
    return field(default=default, metadata=metadata)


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
            raise UsageError(
                "There is no 'layers': --hops counts the graph layers, and an MLP's tower is "
                "--set hidden=64,32,16."
            )
        if name not in specs:
            raise unknown_name(f"{owner} setting", key, specs, _OTHER_NAMES)
        parsed[name] = _value(specs[name], value)
    return parsed


def _value(spec: Field, value: Any) -> Any:
    if get_origin(spec.type) is not tuple:
        return _checked(spec, _typed(spec.name, spec.type, value))
    parts = value.split(",") if isinstance(value, str) else value
    parts = parts if isinstance(parts, list | tuple) else [parts]
    kind = get_args(spec.type)[0]
    if not parts and spec.default:
        raise UsageError(f"{spec.name} cannot be empty.")
    return tuple(_checked(spec, _typed(spec.name, kind, part)) for part in parts)


def _typed(name: str, kind: Any, value: Any) -> Any:
    accepted = {int: Integral, float: Real}.get(kind, Integral | os.PathLike)
    try:
        if kind is bool:
            return {"true": True, "false": False}[str(value).lower()]
        if isinstance(value, str | accepted) and not isinstance(value, bool):
            return kind(value)
    except (KeyError, ValueError):
        pass
    raise UsageError(f"{name} must be {_KINDS[kind]}, not {value!r}.")


def _checked(spec: Field, value: Any) -> Any:
    least, most, choices = (spec.metadata[key] for key in ("least", "most", "choices"))
    if choices and value not in choices:
        raise unknown_name(spec.name, value, choices)
    if isinstance(value, int | float) and not (least <= value <= most and value < math.inf):
        bounds = f"at least {least}" if most == math.inf else f"between {least} and {most}"
        raise UsageError(f"{spec.name} must be {bounds}, not {value}.")
    return value
