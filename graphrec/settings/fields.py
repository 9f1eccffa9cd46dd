"""Declaring a setting once, for the constructor, the help, the search and the saved run."""

import ast
import inspect
import math
import os
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import MISSING, dataclass, field, fields, replace
from datetime import date
from numbers import Integral, Real
from typing import Any, NamedTuple, get_args, get_origin, get_type_hints

from graphrec.errors import UsageError, option, unknown_name

# What other toolkits call our settings.
OTHER_NAMES = {
    "learning_rate": "lr",
    "embedding_size": "dim",
    "factors": "dim",
    "n_layers": "hops",
    "weight_decay": "l2",
    "regularization": "l2",
}
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


class Range(NamedTuple):
    """The values that `tune` may try, from `low` to `high`. With `log`, it draws on a log scale."""

    low: Any
    high: Any
    log: bool = False


class Around(NamedTuple):
    """Lets `tune` multiply or divide a setting by up to `factor`. A setting of 0 stays 0."""

    factor: int


@dataclass(frozen=True)
class Spec:
    """All that is declared about a setting, besides its type and its default."""

    about: str = ""
    least: float = -math.inf
    most: float = math.inf
    choices: tuple[str, ...] = ()
    search: Range | Around | None = None
    before: Any = field(default_factory=lambda: MISSING)
    or_class: bool = False  # it may also name the user's code, so `parse` leaves it as it is


def setting(
    default: Any,
    about: str,
    *,
    least: float = 0,
    most: float = math.inf,
    choices: tuple[str, ...] = (),
    search: Range | Around | None = None,
    before: Any = MISSING,
) -> Any:
    """Declare a field of a `Settings` dataclass.

    Its type may be `bool`, `int`, `float` or `str`, or a tuple of one of those.

    Args:
        default: The value when neither the user, a preset nor `Model.defaults` gives one.
        about: One sentence of help.
        least: The smallest allowed number. Negative numbers are refused unless you lower it.
        most: The largest allowed number.
        choices: The allowed texts.
        search: The values that `tune` tries. Without it, `tune` leaves the setting alone.
        before: For a setting that is added after runs were saved, the value that reproduces
            their behaviour, or a function of their stored settings that returns it. A run that
            lacks the setting opens and resumes with this value, and is refused if there is none.

    Example:
        >>> @dataclass(frozen=True, kw_only=True)
        ... class Settings(graphrec.Settings):
        ...     margin: float = setting(0.5, "Gap that a positive must win by.", before=0.0)
        >>> Settings().margin
        0.5
    """
    spec = Spec(about, least, most, choices, search, before)
    return field(default=default, metadata={"spec": spec})


def redefault(settings: type, name: str, default: Any, **changes: Any) -> Any:
    """Declare an inherited setting again, with a new default.

    Args:
        settings: The class that has the setting.
        name: The setting's name.
        default: Its new default. This also beats what `Model.defaults` returns.
        **changes: Other arguments of `setting` to change.
    """
    return field(default=default, metadata={"spec": replace(specs(settings)[name], **changes)})


def specs(settings: type) -> dict[str, Spec]:
    """Return each setting's spec. One that is declared again as a plain field keeps its spec."""
    found = {each.name: Spec() for each in fields(settings)}
    for kind in reversed(settings.__mro__):
        declared = vars(kind).get("__dataclass_fields__", {}).values()
        found |= {each.name: each.metadata["spec"] for each in declared if "spec" in each.metadata}
    return found


def redeclared(settings: type) -> set[str]:
    """Name the settings that a class, or a parent of it, has inherited and declared again."""
    counts = Counter(name for kind in settings.__mro__ for name in inspect.get_annotations(kind))
    return {name for name in specs(settings) if counts[name] > 1}


def parse(settings: type, values: Mapping[str, Any], owner: str) -> dict[str, Any]:
    """Check `values`, typed or as text, against a settings class, and return them typed."""
    known, kinds = specs(settings), get_type_hints(settings)
    parsed: dict[str, Any] = {}
    for key, value in values.items():
        name = key.replace("-", "_")
        if name == "layers" and name not in known and "hops" in known:
            raise UsageError(
                f"There is no 'layers': {option('hops')} counts the graph layers, and an MLP's "
                f"tower is {option('hidden', '64,32,16')}."
            )
        if name not in known:
            raise unknown_name(f"{owner} setting", key, known, OTHER_NAMES)
        spec, kind = known[name], kinds[name]
        if spec.or_class:
            if not isinstance(value, str | type):
                raise UsageError(f"{name} must be a name or a class, not {value!r}.")
            parsed[name] = value
        elif get_origin(kind) is tuple:
            parts = _parts(value)
            if not parts and getattr(settings, name):
                raise UsageError(f"{name} cannot be empty.")
            typed = (_typed(name, get_args(kind)[0], part) for part in parts)
            parsed[name] = tuple(_checked(name, spec, part) for part in typed)
        else:
            parsed[name] = _checked(name, spec, _typed(name, kind, value))
    return parsed


def _parts(value: Any) -> list[Any]:
    """Split the value of a setting that is a tuple. A mapping becomes texts of `key=value`."""
    if isinstance(value, str):
        return list(value.split(","))
    if isinstance(value, Mapping):
        return [f"{key}={each}" for key, each in value.items()]
    return list(value) if isinstance(value, list | tuple) else [value]


def _typed(name: str, kind: Any, value: Any) -> Any:
    if kind is Any:  # an argument of the user's own layer, where text may spell any literal
        with suppress(ValueError, SyntaxError):
            return ast.literal_eval(value.title() if value in ("true", "false", "none") else value)
        return value
    if kind not in _KINDS:
        raise UsageError(f"Declare the setting {name} as bool, int, float, str or a tuple of one.")
    accepted = {int: Integral, float: Real}.get(kind, Integral | os.PathLike | date)
    with suppress(KeyError, ValueError):
        if kind is bool:
            return {"true": True, "false": False}[str(value).lower()]
        if isinstance(value, str | accepted) and not isinstance(value, bool):
            return kind(value)
    raise UsageError(f"{name} must be {_KINDS[kind]}, not {value!r}.")


def _checked(name: str, spec: Spec, value: Any) -> Any:
    least, most = spec.least, spec.most
    if spec.choices and value not in spec.choices:
        raise unknown_name(name, value, spec.choices)
    if isinstance(value, int | float) and not (least <= value <= most and value < math.inf):
        bounds = f"at least {least}" if most == math.inf else f"between {least} and {most}"
        raise UsageError(f"{name} must be {bounds}, not {value}.")
    return value
