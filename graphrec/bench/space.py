"""A user's own search space: for each setting, a range or a list of values."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from graphrec.errors import UsageError, option
from graphrec.settings.fields import Range, parse
from graphrec.settings.resolve import read_config

Space = dict[str, Range | list[Any]]


def read_space(
    source: str | Path | Mapping[str, Any], kind: type, model: str, fixed: Collection[str]
) -> Space:
    """Check a TOML file or a mapping against a model's settings, and type its values."""

    def typed(key: str, value: Any) -> Any:
        (parsed,) = parse(kind, {key: value}, model).values()
        return parsed

    space: Space = {}
    for key, values in (source if isinstance(source, Mapping) else read_config(source)).items():
        if (name := key.replace("-", "_")) in fixed:
            raise UsageError(f"{name} is both fixed and in {option('space')}. Give it once.")
        if isinstance(values, Mapping) and {"low", "high"} <= values.keys() <= {*Range._fields}:
            values = Range(**values)
        if isinstance(values, Range):
            span = Range(typed(key, values.low), typed(key, values.high), values.log)
            space[name] = _checked(name, span)
        elif isinstance(values, list) and values:
            space[name] = list(dict.fromkeys(typed(key, value) for value in values))
        else:
            raise UsageError(
                f"In {option('space')}, give {name} a list of values, such as [1, 2, 3], or a "
                "range, such as { low = 0.001, high = 0.1, log = true }."
            )
    return space


def _checked(name: str, span: Range) -> Range:
    if type(span.low) not in (int, float):
        raise UsageError(f"{name} is no number, so give it a list of values and no range.")
    if not (span.low < span.high and isinstance(span.log, bool)) or (span.log and span.low <= 0):
        raise UsageError(
            f"The range of {name} needs low below high, log true or false, and with log a low "
            "above 0."
        )
    return span
