"""Reading dates that are written as text, a whole column at a time."""

import logging
import re
import warnings
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

logger = logging.getLogger(__name__)

MONTHS = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]? +"

_NUMERIC_DATE = r"^(\d{1,2})([./-]) ?(\d{1,2})[./-] ?(\d{4}|\d{2})\b"
_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?"
_HALF_DAY = r"[ \x{202f}\x{a0}]?[AaPp]\.? ?[Mm]\b\.?"
_ZONE_NAME = r"[A-Z]{3,4}|[A-Z][A-Za-z]+(?:/[A-Z][\w-]+)+"
_ODD_SPELLINGS = {
    r"^(\d{4})年(\d\d?)月(\d\d?)日": r"\1-\2-\3",
    r"^(\d\d?)/?([A-Za-z]{3})/?(\d{4}):": r"\1 \2 \3 ",
}
_HOUR = 3600 * 10**9

# Hours east of UTC. The standard library knows zones only by their cities.
_ZONES = {
    **{"UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2},
    **{"EET": 2, "EEST": 3, "MSK": 3, "WAT": 1, "SAST": 2, "EAT": 3, "IST": 5.5, "WIB": 7},
    **{"SGT": 8, "HKT": 8, "JST": 9, "KST": 9, "AWST": 8, "ACST": 9.5, "ACDT": 10.5, "AEST": 10},
    **{"AEDT": 11, "NZST": 12, "NZDT": 13, "BRT": -3, "AST": -4, "ADT": -3, "EST": -5, "EDT": -4},
    **{"CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8},
    **{"HST": -10, "TRT": 3, "CAT": 2, "PKT": 5, "ICT": 7, "MYT": 8, "PHT": 8, "ART": -3},
}
# Several countries use these names. The zone that alternates with one tells which is meant.
_SHARED_ZONES = {"CST": "CDT", "AST": "ADT", "BST": "GMT", "IST": ""}


class Unreadable(Exception):
    """The reason why a column cannot be read as times."""


class Ambiguous(Unreadable):
    """The column holds dates, but they fit each of several `spellings`."""

    def __init__(self, what: str, cell: str, *orders: str) -> None:
        super().__init__(f"{what} cannot be told apart, as in {cell!r}")
        self.spellings = [_spelling_of(cell, order) for order in orders]


def parse_dates(cells: pd.Index, spelling: str = "", quietly: bool = False) -> np.ndarray:
    """Turn each cell into nanoseconds since 1970, by a `strptime` spelling if there is one.

    A zone's name that several countries use gives a warning, unless this is to be done `quietly`.

    Raises:
        Unreadable: If a cell is no date, or the order of day, month and year is in doubt.
    """
    if not spelling and cells[:100].str.match(r"\d{4}-\d\d-\d\d($|[ T][\d:.+Z -]+$)").all():
        times = _parse(cells, "ISO8601")
        if not times.hasnans and (cells.str.len() >= len("2000-01-01")).all():
            return times.asi8
    if spelling and "%Z" not in spelling:
        return _required(_parse(cells, spelling), cells)
    local, zones = _without_zone_names(cells)
    if spelling:
        times = _required(_parse(local, re.sub(" *%Z", "", spelling)), cells)
    else:
        local, hours = _without_am_pm(_with_plain_offsets(_respelled(local)))
        times = _required(_parse_any(local, cells), cells) + hours * _HOUR
    return times if zones is None else _in_utc(times, zones, quietly)


def _required(times: pd.DatetimeIndex, cells: pd.Index) -> np.ndarray:
    if times.hasnans:
        raise Unreadable(f"{cells[times.isna()][0]!r} is not a date in that spelling")
    return times.asi8


def _parse_any(cells: pd.Index, written: pd.Index) -> pd.DatetimeIndex:
    """Parse cells of an unknown spelling. Messages quote them as they were `written`."""
    if (undated := ~cells.str.contains(r"\d{4}|\d[-./ ]+\w+[-./, ]+\d")).any():
        raise Unreadable(f"{written[undated][0]!r} is not a date")
    ordered = _year_first(_replaced(cells, f"(?i)^{WEEKDAY}", ""), written)
    # Left to guess, a parser would take day and month in whichever order suits each cell.
    if (loose := ~ordered.str.contains(f"(?i)^\\d{{4}}|{MONTHS}")).any():
        raise Unreadable(f"the order of day and month in {written[loose][0]!r} is unclear")
    times = _parse(ordered, "ISO8601")
    # A guess from `May` or from a bare date fits only some cells, so there are several. Reading
    # each cell on its own is slow, so it is the last resort.
    for attempt in ("guess", "guess", "guess", "mixed"):
        if times.hasnans:
            spelling = _guess(ordered[times.isna()][0]) if attempt == "guess" else attempt
            times = times.where(times.notna(), _parse(ordered.where(times.isna()), spelling))
    return times


def _respelled(cells: pd.Index) -> pd.Index:
    """Rewrite the dates of East Asia, and those of web servers' logs, which parsers lack."""
    for pattern, plain in _ODD_SPELLINGS.items():
        if _matches(_arrow(cells[:100]), pattern).any():
            cells = _replaced(cells, pattern, plain)
    return cells


def _without_am_pm(cells: pd.Index) -> tuple[pd.Index, np.ndarray | int]:
    """Cut AM and PM off, which the fast parser lacks, and return the hours to add instead."""
    text = _arrow(cells)
    marked = _matches(text, _HALF_DAY)
    if not marked.any() or (marked != _matches(text, _CLOCK + _HALF_DAY)).any():
        return cells, 0  # odd clocks, such as `5 PM`, are left to the slow parser
    later = _matches(text, r"(^|[^\d:])(0?\d|1[01]):\d\d[\d:.,]*" + _HALF_DAY.replace("Aa", ""))
    midnight = _matches(text, r"(^|[^\d:])12:\d\d[\d:.,]*" + _HALF_DAY.replace("Pp", ""))
    return _replaced(cells, _HALF_DAY, ""), 12 * (later.astype(np.int64) - midnight)


def _without_zone_names(cells: pd.Index) -> tuple[pd.Index, pd.Series | None]:
    """Cut names such as `EST` and `Europe/Paris` off, and return each cell's name, or a blank."""
    zone = rf"\(?(?P<zone>{_ZONE_NAME})\)?"
    pattern = rf"(?P<clock>{_CLOCK}(?: ?[AaPp][Mm])?) {zone}(?P<year> \d{{4}})?$"
    if not _matches(_arrow(cells), pattern).any():
        return cells, None
    zones = pc.struct_field(pc.extract_regex(_arrow(cells), pattern), "zone").fill_null("")
    return _replaced(cells, pattern, r"\1\3"), zones.dictionary_encode().to_pandas()


def _in_utc(local: np.ndarray, zones: pd.Series, quietly: bool) -> np.ndarray:
    times, names = local.copy(), set(zones.cat.categories)
    for zone in sorted(names - {""}):
        here = (zones == zone).to_numpy()
        if zone in _SHARED_ZONES and _SHARED_ZONES[zone] not in names and not quietly:
            logger.warning("%s names several zones. It is taken as UTC%+g.", zone, _ZONES[zone])
        if zone in _ZONES:
            times[here] -= int(_ZONES[zone] * _HOUR)
            continue
        try:
            city = ZoneInfo(zone)
        except (ZoneInfoNotFoundError, OSError):
            raise Unreadable(
                f"the zone {zone!r} is unknown. Spelled out in a format, it counts as UTC"
            ) from None
        summer = np.ones(here.sum(), bool)  # of an hour that comes twice, the first
        times[here] = pd.DatetimeIndex(local[here]).tz_localize(city, summer, "shift_forward").asi8
    return times


def _with_plain_offsets(cells: pd.Index) -> pd.Index:
    """Spell `GMT+2` as `+02`, since parsers would take it as -2. Cut a name after an offset."""
    if not _matches(_arrow(cells), r"GMT|UTC|[\])]$|\d [A-Z]{3,4}$").any():
        return cells
    cells = _replaced(cells, r"([+-]\d\d:?\d\d|Z) ?(\[[^]]*\]|\([^)]*\)|[A-Z]{3,4})$", r"\1")
    cells = _replaced(cells, r" ?(GMT|UTC) ?([+-])(\d)(:\d\d)?$", r"\20\3\4")
    return _replaced(cells, r" ?(GMT|UTC) ?([+-])(\d\d)", r"\2\3")


def _year_first(cells: pd.Index, written: pd.Index) -> pd.Index:
    """Rewrite dates such as 03.04.2011, once the whole column shows which number is the day."""
    numeric = _matches(_arrow(cells), _NUMERIC_DATE)
    if not numeric.any():
        return cells
    dates = _replaced(cells[numeric], _NUMERIC_DATE + ".*", r"\1\2\3\2\4")
    distinct = ~dates.duplicated()
    examples, parts = written[numeric][distinct], dates[distinct].str.extract(_NUMERIC_DATE)
    first, second, third = (parts[place].astype(int) for place in (0, 2, 3))
    short = parts[3].str.len() == 2
    if short.any() and _may_start_with_year(first, second, third, parts[1].eq("-").any()):
        orders = ("ymd", "dmy", "mdy") if first.max() <= 12 else ("ymd", "dmy")
        raise Ambiguous("day and year", examples[short][0], *orders)
    day_first, month_first = (first > 12).any(), (second > 12).any()
    if day_first and month_first:
        raise Unreadable(
            f"{examples[first > 12][0]!r} and {examples[second > 12][0]!r} differ in order"
        )
    if not (day_first or month_first or first.equals(second)):
        raise Ambiguous("day and month", examples[first != second][0], "dmy", "mdy")
    for century, years in (("20", "[0-6]"), ("19", "[7-9]")) if short.any() else ():
        pattern = rf"^(\d\d?[./-] ?\d\d?[./-] ?)({years}\d)\b"
        cells = _replaced(cells, pattern, rf"\1{century}\2")
    return _replaced(cells, _NUMERIC_DATE, r"\4-\3-\1" if day_first else r"\4-\1-\3")


def _may_start_with_year(
    first: pd.Series, second: pd.Series, third: pd.Series, dashed: bool
) -> bool:
    """Tell whether dates such as 23.12.30 could be year, month and day.

    A log has more days than years, so the number that varies more is the day. With dashes, both
    orders are too common to go by that. Nor can it be trusted for one day in each of some months.
    """
    if second.max() > 12 or not third.between(1, 31).all():
        return False
    more_values = first.nunique() > third.nunique() or np.ptp(first) > 10 + np.ptp(third)
    varies_more = more_values and np.ptp(first) > np.ptp(third)
    like_later_years = first.min() > third.max() and np.ptp(first) <= 5
    monthly = third.max() == 1 or (second.nunique() > 1 and like_later_years)
    return dashed or not varies_more or monthly


def _spelling_of(cell: str, order: str) -> str:
    """Write the `strptime` spelling of a numeric date whose parts come in `order`, such as dmy."""
    date = re.search(r"\d+(\D+)\d+(\D+)(\d+)", cell)
    assert date
    first, second, third = (f"%{'Y' if p == 'y' and len(date[3]) == 4 else p}" for p in order)
    rest = cell[date.end() :]
    for pattern, code in _CLOCK_CODES:
        rest = re.sub(pattern, code, rest, count=1)
    rest = rest.replace("%H", "%I") if "%p" in rest else rest
    weekday = re.sub(r"[A-Za-z]+", lambda m: "%a" if len(m[0]) == 3 else "%A", cell[: date.start()])
    return f"{weekday}{first}{date[1]}{second}{date[2]}{third}{rest}"


_CLOCK_CODES = (
    (r"\d\d?:\d\d", "%H:%M"),
    (r"(?<=%M:)\d\d", "%S"),
    (r"(?<=%S[.,])\d+", "%f"),
    (r"[+-]\d\d:?\d\d|Z$", "%z"),
    (r"(?i)[AP]M\b", "%p"),
    (rf"(?<= )({_ZONE_NAME})$", "%Z"),
)


def _arrow(cells: pd.Index) -> pa.Array:
    text = pa.array(cells, pa.large_string())
    return text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text


def _matches(text: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(text, pattern).to_numpy(zero_copy_only=False)


def _replaced(cells: pd.Index, pattern: str, replacement: str) -> pd.Index:
    """Replace by Arrow's regular expressions, in which `\\20` is group 2 and then a zero."""
    return pd.Index(pc.replace_substring_regex(_arrow(cells), pattern, replacement).to_pandas())


def _guess(cell: str) -> str:
    with warnings.catch_warnings(action="ignore"):
        spelling = guess_datetime_format(cell) or "mixed"
    return re.sub(r"^%Y(.)%d(.)%m", r"%Y\1%m\2%d", spelling)  # no year is followed by the day


def _parse(cells: pd.Index, spelling: str) -> pd.DatetimeIndex:
    return pd.to_datetime(cells, format=spelling, utc=True, errors="coerce").as_unit("ns")
