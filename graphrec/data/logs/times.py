"""Times in any usual spelling, as nanoseconds since 1970. Doubt is an error."""

import logging
import re
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.tseries.api import guess_datetime_format

from graphrec.core.features.values import NO_VALUE, plain, texts
from graphrec.data.files.table import Table
from graphrec.errors import GraphrecError, option

logger = logging.getLogger(__name__)

MISSING = np.iinfo(np.int64).min

_NUMERIC_DATE = r"^(\d{1,2})([./-]) ?(\d{1,2})[./-] ?(\d{4}|\d{2})\b"
_MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_COMPACT_DATES = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_LARGEST, _DAY = 9e18, 86_400 * 10**9
_SERIAL_DAYS, _SERIAL_1970 = (30_000, 60_000), 25_569  # spreadsheets count days from 1900


class _Unreadable(Exception):
    """The reason why a column is not times."""


def event_times(table: Table, place: int, spelling: str, needed: bool) -> np.ndarray | None:
    """The times in a column, or None if it has none.

    Unless the split has `needed` them, times must cost no row and no error, so in doubt they go.
    """
    try:
        times = read_times(table, place, spelling)
        blank = int((times == MISSING).sum())
        if not needed and 0 < blank < len(times):
            raise GraphrecError(f"{blank:,} rows have no time in column {table.names[place]!r}.")
    except GraphrecError as error:
        if needed:
            raise
        logger.warning("%s Going on without times.", error)
        return None
    return times if blank < len(times) else None


def read_times(table: Table, place: int, spelling: str) -> np.ndarray:
    """The times in a table's column, with those of the day if a column `time` holds them apart."""
    times = parse_times(table.frame[place], table.names[place], spelling)
    clocks = [n for n in table.frame if n != place and plain(table.names[n]) == "time"]
    if not clocks or (times[times != MISSING] % _DAY).any():
        return times
    cells = texts(table.frame[clocks[0]])
    clock = cells.cat.categories
    if not clock.str.fullmatch(r"(?i)(\d\d?:\d\d(:[\d.]+)?( ?[AP]M)?)?").all():
        return times
    of_day = parse_times(pd.Series("1970-01-01 " + clock), table.names[clocks[0]])
    return np.where(times == MISSING, MISSING, times + of_day[cells.cat.codes])


def parse_times(column: pd.Series, name: str, spelling: str = "") -> np.ndarray:
    """One time for each cell, and `MISSING` for a blank. Times without a zone count as UTC."""
    try:
        if pd.api.types.is_datetime64_any_dtype(column):
            return _nanoseconds(pd.DatetimeIndex(column))
        if not spelling and (whole := _as_integers(column)) is not None:
            return _from_numbers(whole)
        cells = texts(column)
        filled = ~cells.cat.categories.str.lower().isin(NO_VALUE)
        times = np.full(len(filled), MISSING)
        if filled.any():
            times[filled] = _from_text(cells.cat.categories[filled], spelling)
        return times[cells.cat.codes]
    except (_Unreadable, ValueError, re.error) as reason:
        raise GraphrecError(
            f"Cannot read the times in column {name!r}: {reason}. Give their "
            f"{option('time_format')}, such as '%d/%m/%Y %H:%M', or ignore them with "
            f"{option('time_col', 'none')}."
        ) from None


def _as_integers(column: pd.Series) -> np.ndarray | None:
    """The quick way, for the common column of whole numbers with no blanks."""
    try:
        values = pa.array(column).cast(pa.int64())
    except (pa.ArrowException, OverflowError):
        return None
    return None if values.null_count or not len(values) else values.to_numpy()


def _from_numbers(values: np.ndarray) -> np.ndarray:
    """Dates such as 20110403, a spreadsheet's days, or seconds to nanoseconds, by their size."""
    low, high = values.min(), values.max()
    spelling = _COMPACT_DATES.get(len(str(high)))
    if spelling and "19" <= str(low)[:2] <= str(high)[:2] <= "20":
        codes, distinct = pd.factorize(values)
        dates = pd.to_datetime(distinct.astype(str), format=spelling, errors="coerce")
        if not dates.hasnans:
            return _nanoseconds(dates)[codes]
    if 1e6 < low <= high < 4e7 and ((values % 10_000 - 1990) % 10_000 < 60).all():
        raise _Unreadable(f"{low} looks like a day, a month and a year run together")
    if _SERIAL_DAYS[0] < low <= high < _SERIAL_DAYS[1]:
        return np.round((values - _SERIAL_1970) * 86_400_000).astype(np.int64) * 10**6
    scale = next((s for s in (10**9, 10**6, 10**3, 1) if max(high, -low) < _LARGEST / s), None)
    if scale is None:
        raise _Unreadable(f"{high} is too large for a time")
    if high > 1e11 and ((values > 1e8) & (values < high / 100)).any():
        raise _Unreadable(f"they mix units, from {values[values > 1e8].min()} to {high}")
    return (values * scale).astype(np.int64)


def _from_text(cells: pd.Index, spelling: str) -> np.ndarray:
    if spelling:
        times = _parse(cells, spelling)
    else:
        values = pd.to_numeric(cells.str.replace(",", "."), errors="coerce")
        if not values.hasnans:
            return _from_numbers(values.to_numpy())
        if (undated := ~cells.str.contains(r"\d{4}|\d[-./ ]+\w+[-./, ]+\d")).any():
            raise _Unreadable(f"{cells[undated][0]!r} is not a date")
        ordered = _year_first(_plainly(cells))
        # Left to guess, a parser would take day and month in whichever order suits each cell.
        if (loose := ~ordered.str.contains(f"(?i)^\\d{{4}}|{_MONTHS}")).any():
            raise _Unreadable(f"the order of day and month in {cells[loose][0]!r} is unclear")
        times = _parse(ordered, "ISO8601")
        # Reading each cell on its own is slow, so it is the last resort.
        for attempt in ("guess", "mixed"):
            if times.hasnans:
                spelling = _guess(ordered[0]) if attempt == "guess" else attempt
                times = times.where(times.notna(), _parse(ordered.where(times.isna()), spelling))
    if times.hasnans:
        raise _Unreadable(f"{cells[times.isna()][0]!r} is not a date in that spelling")
    return _nanoseconds(times)


def _plainly(cells: pd.Index) -> pd.Index:
    """Without a leading weekday, and with `GMT+2` as `+02:00`, which parsers would take as -2."""
    cells = cells.str.replace(r"(?i)^(mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]? +", "", regex=True)
    cells = cells.str.replace(r" ?(GMT|UTC) ?([+-])(\d)(:\d\d)?$", r"\2#0\3\4", regex=True)
    cells = cells.str.replace(r" ?(GMT|UTC) ?([+-])(\d\d)", r"\2\3", regex=True)
    return cells.str.replace("#", "")


def _year_first(cells: pd.Index) -> pd.Index:
    """Rewrite dates such as 03.04.2011, once the whole column shows which number is the day."""
    numeric = cells.str.match(_NUMERIC_DATE)
    if not numeric.any():
        return cells
    dates = cells[numeric].str.replace(_NUMERIC_DATE + ".*", r"\1\2\3\2\4", regex=True).unique()
    parts = dates.str.extract(_NUMERIC_DATE)
    first, second = parts[0].astype(int), parts[2].astype(int)
    short = parts[3].str.len() == 2
    # 23/12/30 may start with the year. A log has more days than years, which tells them apart.
    more_years = parts[1].eq("/").any() and first.nunique() <= parts[3].nunique()
    if short.any() and second.max() <= 12 and (parts[1].eq("-").any() or more_years):
        raise _Unreadable(f"day and year cannot be told apart, as in {dates[short][0]!r}")
    day_first, month_first = (first > 12).any(), (second > 12).any()
    if day_first and month_first:
        raise _Unreadable(f"{dates[first > 12][0]!r} and {dates[second > 12][0]!r} differ in order")
    if not (day_first or month_first or first.equals(second)):
        raise _Unreadable(
            f"day and month cannot be told apart, as in {dates[first != second][0]!r}"
        )
    for century, years in (("20", "[0-6]"), ("19", "[7-9]")) if short.any() else ():
        pattern = rf"^(\d\d?[./] ?\d\d?[./] ?)({years}\d)\b"
        cells = cells.str.replace(pattern, rf"\1#{century}\2", regex=True).str.replace("#", "")
    return cells.str.replace(_NUMERIC_DATE, r"\4-\3-\1" if day_first else r"\4-\1-\3", regex=True)


def _guess(cell: str) -> str:
    with warnings.catch_warnings(action="ignore"):
        return guess_datetime_format(cell) or "mixed"


def _parse(cells: pd.Index, spelling: str) -> pd.DatetimeIndex:
    return pd.to_datetime(cells, format=spelling, utc=True, errors="coerce").as_unit("ns")


def _nanoseconds(times: pd.DatetimeIndex) -> np.ndarray:
    return times.as_unit("ns").asi8
