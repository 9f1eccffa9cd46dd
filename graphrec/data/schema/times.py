"""Reading a column of times, in any usual form, as nanoseconds since 1970."""

import logging
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from graphrec.core.features.values import NO_VALUE, plain, texts
from graphrec.data.read.table import Table
from graphrec.data.schema.date_text import MONTHS, WEEKDAY, Ambiguous, Unreadable, parse_dates
from graphrec.errors import GraphrecError, option

logger = logging.getLogger(__name__)

MISSING = np.iinfo(np.int64).min
DAY = 86_400 * 10**9

_COMPACT_DATES = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_LARGEST = 9e18
_SERIAL_DAYS, _SERIAL_1970 = (30_000, 60_000), 25_569  # spreadsheets count days from 1900
_EARLY = 10**17  # March 1973: where counts land if they are taken as seconds
_MODERN = pd.Timestamp("1980").value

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
_PLACEHOLDER_DAYS = [pd.Timestamp(day).value // DAY for day in PLACEHOLDER_DATES]

_MONTH, _DAY = rf"({MONTHS})[a-z]*\.?", r"\d\d?(st|nd|rd|th)?"
_DAYS = (
    r"\d{4}[-./年]\d\d?[-./月]\d\d?日?|\d{8}(?=T)",
    r"\d\d?[-./] ?\d\d?[-./] ?\d{4}|\d\d?/\d\d?/\d\d|\d\d[-.]\d\d[-.]\d\d",
    rf"{_DAY}[-./ ]+{_MONTH}[-/, ]+\d\d(\d\d)?|\d\d{_MONTH}\d{{4}}|\d{{4}}[-/ ]{_MONTH}[-/ ]{_DAY}",
    rf"{_MONTH}[- ]+{_DAY}([-, ]+\d{{4}}|(?= \d\d:))",
)
_CLOCK = r"([ T,:]+|,? at )\d\d?(:\d\d| ?[AP]M).*|T\d\d.*"
_DATE = re.compile(rf"(?i)({WEEKDAY})?({'|'.join(_DAYS)})({_CLOCK})?")
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d{4}|\d{6})?(\.0)?")
_EPOCH = re.compile(r"([3-9]\d{8}|[12]\d{9})(\d{3}){0,3}(\.\d*)?")
_SERIAL_DAY = re.compile(r"[345]\d{4}([.,]\d+)?")


class AmbiguousTimes(GraphrecError):
    """A column's dates fit each of several `spellings`."""

    spellings: Sequence[str] = ()


def are_dates(cells: list[str], named_so: bool, spelling: str = "") -> bool:
    """Tell whether a sample of a column's cells holds dates.

    Seconds since 1970 and a spreadsheet's day numbers look like any id or amount, so they count
    only if the column is `named_so`.
    """
    cells = [cell for cell in cells if not _is_no_time(cell)]
    shapes = (_DATE, _COMPACT_DATE, *((_EPOCH, _SERIAL_DAY) if named_so else ()))
    dated = [cell for cell in cells if any(shape.fullmatch(cell) for shape in shapes)]
    if not spelling and len(dated) < 0.9 * len(cells):
        return False
    try:
        sample = pd.Index(cells if spelling else dated, dtype=str)
        return not sample.empty and len(_from_text(sample, spelling, quietly=True)) > 0
    except (Unreadable, ValueError, re.error) as reason:
        return isinstance(reason, Ambiguous) or bool(spelling and are_dates(cells, named_so))


def _is_no_time(cell: str) -> bool:
    return cell.lower() in (*NO_VALUE, "0", "-1") or bool(re.fullmatch(_PLACEHOLDER_TEXT, cell))


def event_times(table: Table, place: int, spelling: str, needed: bool) -> np.ndarray | None:
    """Read the times in one column of a table. Return None if it has none.

    If the split has not `needed` them, times must cost no row and no error. A column that is
    partly blank or cannot be read then gives a warning, and None.
    """
    name = table.names[place]
    try:
        times = read_times(table, place, spelling)
        blank = int((times == MISSING).sum())
        if not needed and 0 < blank < len(times):
            raise GraphrecError(f"{blank:,} rows have no time in column {name!r}.")
    except GraphrecError as error:
        if needed:
            raise
        logger.warning("%s Going on without times.", error)
        return None
    if blank == len(times):
        return None
    warn_of_1970(times[times != MISSING] if blank else times, name)
    return times


def warn_of_1970(times: np.ndarray, name: str) -> None:
    """Warn if times are just after 1970, as counts, years and steps are when read as seconds."""
    if not len(times) or times.min() >= min(_EARLY, times.max()):
        return
    if early := int((np.abs(times) < _EARLY).sum()):
        logger.warning(
            "%s times in column %r land around 1970, as small numbers do when they count as "
            "seconds. Their order is used all the same. If they are dates, give their %s; if they "
            "are no times, pass %s.",
            *(f"{early:,}", name, option("time_format"), option("time_col", "none")),
        )


def read_times(table: Table, place: int, spelling: str) -> np.ndarray:
    """Read a column of times. To bare dates, add the time of day from a column called `time`."""
    times = parse_times(table.frame[place], table.names[place], spelling)
    if len(times) and times.min() < _EARLY < _MODERN < times.max():
        times = np.where(np.isin(times // DAY, _PLACEHOLDER_DAYS), MISSING, times)
    clocks = [n for n in table.frame if n != place and plain(table.names[n]) == "time"]
    if not clocks or (times[times != MISSING] % DAY).any():
        return times
    cells = texts(table.frame[clocks[0]])
    clock = cells.cat.categories
    if not clock.str.fullmatch(r"(?i)(\d\d?:\d\d(:[\d.]+)?( ?[AP]M)?)?").all():
        return times
    of_day = parse_times(pd.Series("1970-01-01 " + clock), table.names[clocks[0]])
    return np.where(times == MISSING, MISSING, times + of_day[cells.cat.codes])


def parse_times(column: pd.Series, name: str, spelling: str = "") -> np.ndarray:
    """Read one time from each cell, or `MISSING` from a blank. Without a zone, a time is in UTC.

    Raises:
        GraphrecError: If a cell is no time, or the column could be read in two ways.
    """
    try:
        if pd.api.types.is_datetime64_any_dtype(column):
            return _from_datetimes(pd.DatetimeIndex(column))
        if not spelling and (whole := _as_integers(column)) is not None:
            return _from_numbers(whole)
        cells = texts(column)
        distinct = cells.cat.categories
        filled = ~(distinct.str.lower().isin(NO_VALUE) | distinct.str.fullmatch(_PLACEHOLDER_TEXT))
        times = np.full(len(filled), MISSING)
        if filled.any():
            times[filled] = _from_text(distinct[filled], spelling)
        return times[cells.cat.codes]
    except (Unreadable, ValueError, re.error) as reason:
        cure = f"Give their {option('time_format')}, such as '%d/%m/%Y %H:%M'"
        cure += ", empty any cell that is no time"
        if isinstance(reason, Ambiguous):
            cure = "Give " + " or ".join(option("time_format", each) for each in reason.spellings)
        error = (AmbiguousTimes if isinstance(reason, Ambiguous) else GraphrecError)(
            f"Cannot read the times in column {name!r}: {reason}. {cure}, or ignore them with "
            f"{option('time_col', 'none')}."
        )
        if isinstance(reason, Ambiguous) and isinstance(error, AmbiguousTimes):
            error.spellings = reason.spellings
        raise error from None


def dates_start_with(column: pd.Series) -> str | None:
    """Tell from a sample of dates such as 23/04/2011 whether the `day` or the `month` is first."""
    rows = range(0, len(column), max(1, len(column) // 1000))
    cells = pd.Series([str(column.iat[row]) for row in rows], dtype=str)  # a slice copies it all
    numbers = cells.str.extract(r"^(\d\d?)[./-] ?(\d\d?)(?:[./-] ?\d{4}|/\d\d)").astype(float).max()
    return None if (numbers > 12).sum() != 1 else "day" if numbers[0] > 12 else "month"


def _as_integers(column: pd.Series) -> np.ndarray | None:
    """Convert the common column of whole numbers with no blanks quickly. Else return None."""
    try:
        pa.array(column.iloc[:100]).cast(pa.int64())  # a failing cast reads to the end
        values = pa.array(column).cast(pa.int64())
    except (pa.ArrowException, OverflowError):
        return None
    return None if values.null_count or not len(values) else values.to_numpy()


def _from_datetimes(times: pd.DatetimeIndex) -> np.ndarray:
    try:
        return times.as_unit("ns").asi8
    except ValueError:  # beyond the years that nanoseconds reach
        return times.where((times.year > 1) & (times.year < 9999)).as_unit("ns").asi8


def _from_text(cells: pd.Index, spelling: str, quietly: bool = False) -> np.ndarray:
    starts_with_numbers = not spelling and not _as_numbers(cells[:100]).hasnans
    if starts_with_numbers and not (numbers := _as_numbers(cells)).hasnans:
        return _from_numbers(numbers.to_numpy())
    times, dated = np.full(len(cells), MISSING), ~cells.isin(["0", "-1"])
    times[dated] = parse_dates(cells[dated], spelling, quietly)
    return times


def _as_numbers(cells: pd.Index) -> pd.Index:
    return pd.to_numeric(cells.str.replace(",", "."), errors="coerce")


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
            return _from_datetimes(dates)[codes]
    if 1e6 < low <= high < 4e7 and ((values % 10_000 - 1990) % 10_000 < 60).all():
        raise Unreadable(f"{low} looks like a day, a month and a year run together")
    if _SERIAL_DAYS[0] < low <= high < _SERIAL_DAYS[1]:
        return np.round((values - _SERIAL_1970) * 86_400_000).astype(np.int64) * 10**6
    scale = next((s for s in (10**9, 10**6, 10**3, 1) if max(high, -low) < _LARGEST / s), None)
    if scale is None:
        raise Unreadable(f"{high} is too large for a time")
    if high > 1e11 and ((values > 1e8) & (values < high / 100)).any():
        raise Unreadable(f"they mix units, from {values[values > 1e8].min()} to {high}")
    return (values * scale).astype(np.int64)
