"""Reading dates that are written as text.

Each cell is split into a day, a time of day and a zone. A log has few distinct values of each, so
pandas can parse those one by one, whatever their spelling, and a million rows are still quick.
"""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone, tzinfo
from functools import cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

logger = logging.getLogger(__name__)

_ISO = r"\d{4}-?\d\d-?\d\d($|[ T][\d:.+Z -]+$)"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]? +"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"

# The three ways to write a day.
_YEAR_FIRST = r"(?:\d{4}[-./年] ?\d\d?[-./月] ?\d\d?|\d{8})(?:T[\d.+Z-]+)?"
_DAY_AND_MONTH = r"(\d\d?)([-./]) ?(\d\d?)[-./] ?(\d{4}|\d\d)"
_NAMED_MONTH = (
    rf"\d{{1,4}}(?:st|nd|rd|th)?(?: of)?[-./ ]*{_MONTH}[a-z]*[-./, ]*\d{{1,4}}"
    rf"|{_MONTH}[a-z]*[-./ ]+\d\d?(?:st|nd|rd|th)?[-/, ]+\d{{2,4}}"
)
_DAY = re.compile(f"(?i){_YEAR_FIRST}|{_DAY_AND_MONTH}|{_NAMED_MONTH}")
_ID_OR_VERSION = re.compile(r"\d+|\d\.\d\d?\.\d\d|\d\d\.\d\.\d\d")

_HALF_DAY = r"[ \x{202f}\x{a0}]?[AaPp]\.? ?[Mm]\b\.?"
_CLOCK = rf"\d\d?(?::\d\d(?::\d\d(?:[.,]\d+)?)?(?:{_HALF_DAY})?|{_HALF_DAY})"
_OFFSET = r"(?:GMT|UTC)? ?[+-]\d\d?(?::?\d\d)?|[Zz]"
_ZONE_NAME = r"[A-Z]{3,4}|[A-Z][A-Za-z]+(?:/[A-Z][\w-]+)+"
_AFTER_OFFSET = r"\[[^]]*\]|\([^)]*\)|[A-Z]{3,4}"  # the zone's name, which adds nothing
_PARTS = (
    rf"^(?P<before>|.*?[ Tt,:_])(?P<clock>{_CLOCK}) ?"
    rf"(?:(?P<offset>{_OFFSET})(?: ?(?:{_AFTER_OFFSET}))?|\(?(?P<name>{_ZONE_NAME})\)?)?"
    r"(?P<after>|[, ].*)$"
)

# How `strptime` spells what may follow a day.
_CLOCK_CODES = (
    (r"\d\d?:\d\d", "%H:%M"),
    (r"(?<=%M:)\d\d", "%S"),
    (r"(?<=%S[.,])\d+", "%f"),
    (r"[+-]\d\d:?\d\d|Z$", "%z"),
    (r"(?i)[AP]M\b", "%p"),
    (rf"(?<= )({_ZONE_NAME})$", "%Z"),
)


class Unreadable(ValueError):
    """Why a column cannot be read as times. `spellings` are the formats that would each fit."""

    def __init__(self, reason: str, spellings: Sequence[str] = ()) -> None:
        super().__init__(reason)
        self.spellings = spellings


def parse_dates(cells: pd.Index, spelling: str = "") -> np.ndarray:
    """Turn each cell into nanoseconds since 1970, by a `strptime` spelling if there is one."""
    if not spelling and cells[:100].str.match(_ISO).all():
        times = _parse(cells, "ISO8601")
        if not times.hasnans and (cells.str.len() >= len("20000101")).all():
            return times.asi8
    if spelling and "%Z" not in spelling:
        return _required(_parse(cells, spelling), cells)
    days, clocks, zones = _split(cells)
    if spelling:  # pandas knows only some of the names that %Z may stand for
        unzoned = cells.str.replace(rf" (?:{_ZONE_NAME})( \d{{4}})?$", r"\1", regex=True)
        times = _required(_parse(unzoned, re.sub(" *%Z", "", spelling)), cells).copy()
    else:
        examples = cells[np.unique(days.codes, return_index=True)[1]]
        times = _required(_parse_days(days.categories, examples), examples)[days.codes]
        times += _required(_parse_clocks(clocks.categories)[clocks.codes], cells)
    for name in filter(None, zones.categories):
        here, zone = zones == name, _zone(name, zones.categories)
        earlier = np.ones(here.sum(), bool)  # of an hour that comes twice
        times[here] = pd.DatetimeIndex(times[here]).tz_localize(zone, earlier, "shift_forward").asi8
    return times


def count_dates(cells: list[str]) -> int:
    """Count the cells of a sample that hold a date, even if its order or its zone is in doubt."""
    cells = [cell for cell in cells if _DAY.search(cell) and not _ID_OR_VERSION.fullmatch(cell)]
    if not cells:
        return 0
    days, _, _ = _split(pd.Index(cells, dtype=str))
    bare = [day if _DAY.fullmatch(day) else "" for day in _bare_days(days.categories)]
    return int(_parse(pd.Index(bare, dtype=str), "mixed").notna()[days.codes].sum())


def day_orders(cells: Sequence[str]) -> list[str]:
    """List the orders, such as `dmy`, that fit those of the cells that start like 23/04/2011."""
    days = [match.groups() for cell in cells if (match := re.match(_DAY_AND_MONTH, cell))]
    if not days:
        return []
    first, second, third = (np.array([int(day[part]) for day in days]) for part in (0, 2, 3))
    # A log's days vary far more than its years. With dashes, though, 23-12-30 is too common.
    day_is_first = np.ptp(first) > 10 + np.ptp(third) and third.max() > 1 and days[0][1] != "-"
    fits = {
        "ymd": second.max() <= 12 and 1 <= third.min() <= third.max() <= 31 and not day_is_first,
        "dmy": second.max() <= 12,
        "mdy": first.max() <= 12,
    }
    return [order for order in fits if fits[order]]


def _split(cells: pd.Index) -> list[pd.Categorical]:
    """Split each cell into its day, its time of day and its zone. The last two may be blank."""
    text = pa.chunked_array(pa.array(cells, pa.large_string())).cast(pa.string())
    found = pc.extract_regex(text, _PARTS)
    before, clock, offset, name, after = (pc.struct_field(found, n) for n in range(5))
    day = pc.coalesce(pc.binary_join_element_wise(before, after, ""), text)
    zone = pc.binary_join_element_wise(offset, name, "")
    return [part.fill_null("").dictionary_encode().to_pandas().array for part in (day, clock, zone)]


def _bare_days(days: pd.Index) -> pd.Index:
    """Remove the weekday, and what joined the day to the time of day."""
    days = days.str.replace(rf"(?i)^[ ,]*(?:{_WEEKDAY})?", "", regex=True)
    days = days.str.replace(r"(?i)(\d)(?: at |[-.,:_ T日])+$", r"\1", regex=True)
    return days.str.replace("[年月]", "-", regex=True)


def _parse_days(days: pd.Index, examples: pd.Index) -> pd.DatetimeIndex:
    """Parse distinct days. `examples` are whole cells that have them, to quote in an error."""
    days = _bare_days(days)
    # Left to guess, pandas would swap day and month to suit each cell. With a name it cannot.
    named = days.str.fullmatch(rf"(?i)(?:{_NAMED_MONTH}|{_MONTH}[a-z]*[-., ]+\d{{4}})")
    year_first = days.where(days.str.match(r"\d{4}"), "")  # pandas would also take `now`
    times = _parse(year_first.str.replace(r"([-./]) ", r"\1", regex=True), "ISO8601")
    times = times.where(~named, _parse(days.where(named, ""), "mixed"))
    if (numeric := days.str.fullmatch(_DAY_AND_MONTH)).any():
        slashed = days.where(numeric, "").str.replace("[-./] ?", "/", regex=True)
        order = _order_of(days[numeric], examples[numeric])
        for year in ("%Y", "%y"):
            times = times.where(times.notna(), _parse(slashed, f"%{order[0]}/%{order[1]}/{year}"))
    return times


def _order_of(days: pd.Index, examples: pd.Index) -> str:
    """Give the one order that fits all days such as 03.04.2011."""
    orders, numbers = day_orders(days), days.str.extract(_DAY_AND_MONTH)
    first, second = (numbers[part].to_numpy(int) for part in (0, 2))
    if not orders:
        one, other = examples[first > 12][0], examples[second > 12][0]
        raise Unreadable(f"{one!r} and {other!r} differ in order")
    if "ymd" in orders or (len(orders) > 1 and (first != second).any()):
        cell, rival = examples[(first != second).argmax()], "year" if "ymd" in orders else "month"
        spellings = [_spelling_of(cell, order) for order in orders]
        raise Unreadable(f"day and {rival} cannot be told apart, as in {cell!r}", spellings)
    return orders[0]


def _spelling_of(cell: str, order: str) -> str:
    """Write the `strptime` spelling of a numeric date whose parts come in `order`, such as dmy."""
    date = re.search(r"\d\d?([-./] ?)\d\d?([-./] ?)(\d{4}|\d\d)", cell)
    assert date
    first, second, third = list(order.replace("y", "Y") if len(date[3]) == 4 else order)
    spelling = cell.replace(date[0], f"%{first}{date[1]}%{second}{date[2]}%{third}")
    for pattern, code in ((r"(?i)^[a-z]{3}\b", "%a"), (r"(?i)^[a-z]+", "%A"), *_CLOCK_CODES):
        spelling = re.sub(pattern, code, spelling, count=1)
    return spelling.replace("%H", "%I") if "%p" in spelling else spelling


def _parse_clocks(clocks: pd.Index) -> pd.DatetimeIndex:
    """Read times of day as times of the first day of 1970. AM and PM are cut off, for speed."""
    digits = clocks.str.replace(r"[^\d]*$", "", regex=True).str.replace(",", ".")
    digits = digits.where(digits != "", "0")
    digits = digits.where(digits.str.contains(":"), digits + ":00")
    times = _parse("1970-01-01 " + digits, "ISO8601")
    am, pm = (np.asarray(clocks.str.contains(half, case=False), bool) for half in "ap")
    hours = 12 * (pm & (times.hour < 12)) - 12 * (am & (times.hour == 12))
    return times + pd.to_timedelta(hours, "h")


def _zone(name: str, in_column: pd.Index) -> tzinfo | None:
    """Find the zone of an offset, of a name such as `EST`, or of a city such as `Europe/Paris`."""
    if offset := re.fullmatch(r"\D*([+-])(\d\d??):?(\d\d)?", name):
        shift = timedelta(hours=int(offset[2]), minutes=int(offset[3] or 0))
        return timezone(shift if offset[1] == "+" else -shift)
    if offsets := _offsets_by_name().get("UTC" if name in ("Z", "z") else name):
        zone = timezone(offsets.most_common(1)[0][0])
        # CST beside CDT is North America's, since the other countries have no summer time.
        if len(offsets) > 1 and name.replace("ST", "DT") not in in_column:
            logger.warning("%s names several zones. It is taken as %s.", name, zone)
        return zone
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, OSError):
        raise Unreadable(
            f"the zone {name!r} is unknown. Spelled out in a format, it counts as UTC"
        ) from None


@cache
def _offsets_by_name() -> dict[str | None, Counter]:
    """For each name such as `CEST` in the IANA database, count the zones that give each offset."""
    offsets: dict[str | None, Counter] = defaultdict(Counter)
    # The database has more zones for Israel's IST than for India's, which is the usual one.
    for key in (*sorted(available_timezones()), *["Asia/Kolkata"] * 3):
        for month in (1, 7):
            moment = datetime(2022, month, 1, tzinfo=ZoneInfo(key))
            offsets[moment.tzname()][moment.utcoffset()] += 1
    return offsets


def _required(times: pd.DatetimeIndex, cells: pd.Index) -> np.ndarray:
    if times.hasnans:
        raise Unreadable(f"{cells[times.isna()][0]!r} is not a date in that spelling")
    return times.asi8


def _parse(cells: pd.Index, spelling: str) -> pd.DatetimeIndex:
    return in_nanoseconds(pd.to_datetime(cells, format=spelling, utc=True, errors="coerce"))


def in_nanoseconds(times: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """Convert times, with a blank for the years that nanoseconds cannot reach, such as 9999."""
    try:
        return times.as_unit("ns")
    except ValueError:
        in_reach = (times.year > pd.Timestamp.min.year) & (times.year < pd.Timestamp.max.year)
        return times.where(in_reach).as_unit("ns")
