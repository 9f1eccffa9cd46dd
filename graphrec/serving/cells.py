"""Reading an item table's column as numbers or dates, where a bad cell spoils no other."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from graphrec.core.features import values
from graphrec.data.schema.times import MISSING, AmbiguousTimes, are_dates, parse_times
from graphrec.errors import GraphrecError

_THOUSAND_OR_FRACTION = r"-?[1-9]\d{0,2},\d{3}"
_DAY_AND_MONTH = r"^(\d\d?)[./-] ?(\d\d?)[./-]"
_SAMPLES_OF_A_SHAPE = 5


class Parsed(NamedTuple):
    """A value for each cell.

    Attributes:
        values: They mean something only where the cell is `valid`.
        valid: The cells that could be read.
        faulty: The cells that could not, and are not blank either.
    """

    values: np.ndarray
    valid: np.ndarray
    faulty: np.ndarray


def as_numbers(cells: pd.Series) -> Parsed:
    """Read categorical text as floats."""
    numbers = values.numbers(cells, "", strict=False)
    valid = ~np.isnan(numbers)
    try:
        values.numbers(cells[valid], "", strict=True)
    except GraphrecError:
        valid &= ~cells.str.fullmatch(_THOUSAND_OR_FRACTION).to_numpy(bool)
    return Parsed(numbers, valid, ~valid & ~_blank(cells))


def as_times(cells: pd.Series) -> Parsed:
    """Read categorical text as nanoseconds since 1970."""
    with suppress(GraphrecError):
        times = parse_times(cells, "")
        return Parsed(times, times != MISSING, np.zeros(len(cells), bool))

    distinct = pd.Series(cells.cat.categories)
    times, read = np.full(len(distinct), MISSING), np.zeros(len(distinct), bool)
    for family in _families(_shaped_like_dates(distinct)):
        dates = _real_dates(family)
        with suppress(GraphrecError):  # nothing tells their day from their month
            times[dates.index] = parse_times(dates, "")
            read[dates.index] = True
    codes = cells.cat.codes.to_numpy()
    return Parsed(times[codes], times[codes] != MISSING, ~read[codes] & ~_blank(cells))


def _blank(cells: pd.Series) -> np.ndarray:
    return cells.str.lower().isin(values.NO_VALUE).to_numpy(bool)


def _shaped_like_dates(cells: pd.Series) -> pd.Series:
    """Drop plain text. Parsing is slow, so a few cells speak for all that have their shape."""
    shapes = cells.str.replace(r"\d", "0", regex=True)
    samples = cells.groupby(shapes).head(_SAMPLES_OF_A_SHAPE)
    dated = {shapes[place] for place, cell in samples.items() if are_dates([cell], named_so=True)}
    return cells[shapes.isin(dated)]


def _families(cells: pd.Series) -> list[pd.Series]:
    """Part the spellings that are read apart: numbers, dates such as 23/04/2024, and the rest."""
    numeric = cells.str.fullmatch(r"[\d.,]+") & ~cells.str.match(r"\d+\.\d+\.")
    parts = cells.str.extract(_DAY_AND_MONTH).astype(float)
    short = parts[0].notna()
    day_first, month_first = parts[0] > 12, parts[1] > 12
    # The order of most cells is the column's. In a tie, neither order is believed.
    stray = day_first & (day_first.sum() <= month_first.sum())
    stray |= month_first & (month_first.sum() <= day_first.sum())
    families = cells[numeric], cells[short & ~stray], cells[~numeric & ~short]
    return [family for family in families if len(family)]


def _real_dates(cells: pd.Series) -> pd.Series:
    """Drop cells such as 2024-02-31, which are found by halving."""
    try:
        parse_times(cells, "")
    except AmbiguousTimes:
        return cells  # the other half may settle the order
    except GraphrecError:
        if len(cells) == 1:
            return cells.iloc[:0]
        middle = len(cells) // 2
        return pd.concat([_real_dates(cells.iloc[:middle]), _real_dates(cells.iloc[middle:])])
    return cells
