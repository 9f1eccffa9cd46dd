"""The stretch of a log's time that the user asks to hold out."""

import re
from typing import NamedTuple

import pandas as pd
from torch import Tensor

from graphrec.data.schema.times import MISSING, parse_times
from graphrec.errors import GraphrecError, UsageError, option
from graphrec.settings.data import DataOptions

_SECOND = 10**9
_UNITS = {"h": 3600 * _SECOND, "d": 86_400 * _SECOND, "w": 7 * 86_400 * _SECOND}
_HORIZON = re.compile(r"(?i)(\d*\.?\d+) ?(h|hours?|d|days?|w|weeks?)")
_LONGEST = 100 * 366 * _UNITS["d"]


class Window(NamedTuple):
    """A first instant and a length, in nanoseconds. Either may be left open."""

    cut: int | None
    length: int | None

    @classmethod
    def of(cls, options: DataOptions) -> "Window":
        cut = _instant(options.cut, options.time_format) if options.cut else None
        return cls(cut, duration(options.horizon) if options.horizon else None)

    def start(self, times: Tensor) -> int:
        """Return the cut. Without one, the window ends with the log's last second."""
        if self.cut is not None:
            return self.cut
        assert self.length
        return (int(times.max()) // _SECOND + 1) * _SECOND - self.length


def duration(text: str) -> int:
    match = _HORIZON.fullmatch(text.strip())
    length = int(float(match[1][:30]) * _UNITS[match[2][0].lower()]) if match else 0
    if not _SECOND <= length <= _LONGEST:
        raise UsageError(
            f"{option('horizon')} is a number of hours, days or weeks, such as 12h, 30d or 4w, "
            f"not {text!r}."
        )
    return length


def as_text(instant: int) -> str:
    return pd.Timestamp(instant).isoformat()


def _instant(text: str, log_spelling: str) -> int:
    """It may be spelled as any column of times is, or as the log's own are."""
    for spelling in dict.fromkeys([log_spelling, ""]):
        try:
            if (instant := int(parse_times(pd.Series([text]), "cut", spelling)[0])) != MISSING:
                return instant
        except GraphrecError:
            continue
    raise UsageError(f"Write {option('cut')} like 2024-03-01 or 2024-03-01T18:00, not {text!r}.")
