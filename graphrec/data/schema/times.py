"""Reading a column of times, in any usual form, as nanoseconds since 1970."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from graphrec.core.clock import DAY
from graphrec.core.features.values import NO_VALUE, plain, texts
from graphrec.data.read.table import Table
from graphrec.data.schema.date_text import Unreadable, count_dates, in_nanoseconds, parse_dates
from graphrec.errors import GraphrecError, option
from graphrec.wording import counted

logger = logging.getLogger(__name__)

MISSING = np.iinfo(np.int64).min

_COMPACT_DATES = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_SERIAL_DAYS, _SERIAL_1970 = (30_000, 60_000), 25_569  # spreadsheets count days from 1900
_EARLY = pd.Timestamp("1973-03-03").value  # counts land before this if they are taken as seconds
_MODERN = pd.Timestamp("1980").value

_COMPACT_DATE = r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d{4}|\d{6})?(\.0)?"
_SINCE_1970 = r"([3-9]\d{8}|[12]\d{9})(\d{3}){0,3}(\.\d*)?"
_SERIAL_DAY = r"[345]\d{4}([.,]\d+)?"

# What databases and spreadsheets write where there is no time.
_NO_YEAR = "(?:0000|0001|2999|3000|4712|9999)"
_PLACEHOLDER_TEXT = (
    rf"(?i)(?:{_NO_YEAR}[-./]|00[-./]00[-./]|\d\d?[-./]\d\d?[-./]{_NO_YEAR}\b"
    r"|(?:0?1[-./]00?|00?[-./]0?1)[-./]1900|1900-01-00).*"  # a spreadsheet's day 0
    r"|\\N|-?infinity"
)
_PLACEHOLDER_NUMBERS = (0, -1, 99991231)
PLACEHOLDER_DATES = (
    "1753-01-01",
    "1899-12-30",
    "1899-12-31",
    "1900-01-01",
    "1969-12-31",
    "1970-01-01",
)


class AmbiguousTimes(GraphrecError):
    """A column's dates fit each of several `spellings`."""

    spellings: Sequence[str] = ()


def are_dates(cells: list[str], named_so: bool, spelling: str = "") -> bool:
    """Tell whether a sample of a column's cells holds dates, in a usual form or in `spelling`.

    Seconds since 1970 and a spreadsheet's day numbers look like any id or amount, so they count
    only if the column is `named_so`.
    """
    blanks = (*NO_VALUE, "0", "-1")
    cells = [c for c in cells if c.lower() not in blanks and not re.fullmatch(_PLACEHOLDER_TEXT, c)]
    with suppress(ValueError, re.error):
        if cells and spelling:
            parse_dates(pd.Index(cells, dtype=str), spelling)
            return True
    numbers = (_COMPACT_DATE, _SINCE_1970, _SERIAL_DAY) if named_so else (_COMPACT_DATE,)
    dates = sum(bool(re.fullmatch("|".join(numbers), cell)) for cell in cells) + count_dates(cells)
    return dates >= 0.9 * len(cells) > 0


def read_times(table: Table, place: int, spelling: str) -> np.ndarray:
    """Read a log's column of times. To bare dates, add the time of day from a column `time`."""
    times = parse_times(table.frame[place], table.names[place], spelling)
    if len(times) and times.min() < _EARLY < _MODERN < times.max():
        placeholders = [pd.Timestamp(day).value // DAY for day in PLACEHOLDER_DATES]
        times = np.where(np.isin(times // DAY, placeholders), MISSING, times)
    clocks = [n for n in table.frame if n != place and plain(table.names[n]) == "time"]
    if not clocks or (times[times != MISSING] % DAY).any():
        return times
    cells = texts(table.frame[clocks[0]])
    clock = cells.cat.categories
    if not clock.str.fullmatch(r"(?i)(\d\d?:\d\d(:[\d.]+)?( ?[AP]M)?)?").all():
        return times
    of_day = parse_times(pd.Series("1970-01-01 " + clock), table.names[clocks[0]])
    return np.where(times == MISSING, MISSING, times + of_day[cells.cat.codes])


def vary(times: np.ndarray) -> bool:
    """Tell whether there are at least two different times. Otherwise they count as none."""
    last = times.max(initial=MISSING)
    return bool(((times != last) & (times != MISSING)).any())


def warn_of_1970(times: np.ndarray, name: str) -> None:
    """Warn if times are just after 1970, as counts, years and steps are when read as seconds."""
    early = int(((times > -_EARLY) & (times < _EARLY)).sum())
    if early and vary(times):
        logger.warning(
            "In column %r, %s would land around 1970, as small numbers do when they count as "
            "seconds. Their order is used all the same. If they are dates, give their %s; if they "
            "are no times, pass %s.",
            *(name, counted(early, "time"), option("time_format"), option("time_col", "none")),
        )


def parse_times(column: pd.Series, name: str, spelling: str = "") -> np.ndarray:
    """Read a time from each cell, or `MISSING` from a blank. Without a zone, a time is in UTC."""
    try:
        if pd.api.types.is_datetime64_any_dtype(column):
            return in_nanoseconds(pd.DatetimeIndex(column)).asi8
        if not spelling and (whole := _as_integers(column)) is not None:
            return _from_numbers(whole)
        cells = texts(column)
        return _from_text(cells.cat.categories, spelling)[cells.cat.codes]
    except (ValueError, re.error) as reason:
        fault = f"Cannot read the times in column {name!r}: {reason}."
        spellings = reason.spellings if isinstance(reason, Unreadable) else ()
    last_resort = f"or ignore them with {option('time_col', 'none')}."
    if spellings:
        choices = " or ".join(option("time_format", each) for each in spellings)
        error = AmbiguousTimes(f"{fault} Give {choices}, {last_resort}")
        error.spellings = spellings
        raise error
    raise GraphrecError(
        f"{fault} Give their {option('time_format')}, such as '%d/%m/%Y %H:%M', empty any cell "
        f"that is no time, {last_resort}"
    )


def _as_integers(column: pd.Series) -> np.ndarray | None:
    """Convert the common column of whole numbers with no blanks quickly. Else return None."""
    try:
        pa.array(column.iloc[:100]).cast(pa.int64())  # a failing cast reads to the end
        values = pc.cast(pa.array(column), pa.int64(), memory_pool=pa.system_memory_pool())
    except (pa.ArrowException, OverflowError):
        return None
    return None if values.null_count or not len(values) else values.to_numpy()


def _from_text(cells: pd.Index, spelling: str) -> np.ndarray:
    times = np.full(len(cells), MISSING)
    filled = ~(cells.str.lower().isin(NO_VALUE) | cells.str.fullmatch(_PLACEHOLDER_TEXT))
    if filled.any() and not spelling and (numbers := _as_numbers(cells[filled])) is not None:
        times[filled] = _from_numbers(numbers)
    elif (dated := filled & ~cells.isin(["0", "-1"])).any():
        times[dated] = parse_dates(cells[dated], spelling)
    return times


def _as_numbers(cells: pd.Index) -> np.ndarray | None:
    for part in (cells[:100], cells):  # the first few spare converting a long column of dates
        numbers = pd.to_numeric(part.str.replace(",", "."), errors="coerce")
        if numbers.hasnans:
            return None
    return numbers.to_numpy()


def _from_numbers(values: np.ndarray) -> np.ndarray:
    """Tell by their size whether numbers are dates such as 20110403, days, seconds or finer."""
    low, high = values.min(), values.max()
    if low <= 0 or high in _PLACEHOLDER_NUMBERS:
        real = ~np.isin(values, _PLACEHOLDER_NUMBERS)
        if real.any() and values[real].min() > _SERIAL_DAYS[0]:
            times = np.full(len(values), MISSING)
            times[real] = _from_numbers(values[real])
            return times
    if not np.isfinite(float(high) - float(low)):
        raise Unreadable("they are not finite")
    spelling = _COMPACT_DATES.get(len(str(int(high))))
    if spelling and "19" <= str(low)[:2] <= str(high)[:2] <= "20":
        codes, distinct = pd.factorize(values)
        digits = distinct.astype(np.int64).astype(str)
        dates = pd.to_datetime(digits, format=spelling, errors="coerce")
        if not dates.hasnans:
            return in_nanoseconds(dates).asi8[codes]
    if 1e6 < low <= high < 4e7 and ((values % 10_000 - 1990) % 10_000 < 60).all():
        raise Unreadable(f"{low} looks like a day, a month and a year run together")
    if _SERIAL_DAYS[0] < low <= high < _SERIAL_DAYS[1]:
        return np.round((values - _SERIAL_1970) * 86_400_000).astype(np.int64) * 10**6
    if high > 1e11 and ((values > 1e8) & (values < high / 100)).any():
        raise Unreadable(f"they mix units, from {values[values > 1e8].min()} to {high}")
    for nanoseconds in (10**9, 10**6, 10**3, 1):  # the largest unit that 64 bits can hold
        if max(high, -low) < 9e18 / nanoseconds:
            return (values * nanoseconds).astype(np.int64)
    raise Unreadable(f"{high} is too large for a time")
