"""One column of an item table, read as text, numbers or dates. A bad cell spoils no other."""

import operator
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from graphrec.core.features import values
from graphrec.data.schema.times import MISSING, AmbiguousTimes, are_dates, parse_times
from graphrec.errors import GraphrecError, UsageError
from graphrec.serving.notes import some_of, warn

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_THOUSAND_OR_FRACTION = r"-?[1-9]\d{0,2},\d{3}"
_SEPARATOR = re.compile(r"[;,]")
_SEPARATOR_OUTSIDE_NUMBERS = re.compile(r";|(?<!\d),|,(?!\d)")
_LIST_OF_NUMBERS = r"\d,\d{1,2},\d|\d,\d{4}"  # such as 38,39,40, which is no single number
_DAY_AND_MONTH = r"^(\d\d?)[./-] ?(\d\d?)[./-]"
_SAMPLES_OF_A_SHAPE = 5


class ValueGroups(NamedTuple):
    of_item: list[list[str]]  # the values in each item's cell
    members: dict[str, np.ndarray]  # the items that have each value


class ParsedCells(NamedTuple):
    values: np.ndarray  # numbers or times, which mean something only where they are valid
    valid: np.ndarray
    faulty: np.ndarray  # the cells that are neither valid nor blank


class ItemColumn:
    """One cell for each item of the catalogue. Each way of reading them is done once.

    A `|` always separates a cell's values. A comma or a semicolon may, as in `Tea, Sale`, or may be
    a part of one value, as in `Smith, Inc`.
    """

    def __init__(self, cells: pd.Series, ids: np.ndarray) -> None:
        self.name, self.cells, self._ids = str(cells.name), values.texts(cells), ids

    @cached_property
    def groups(self) -> ValueGroups:
        """The groups that a cap counts. Commas separate values only in a column of lists."""
        split = [self._pieces(value) for value in self._grouped(_alternatives).members]
        # In lists, a value also occurs alone or in another place. The end of a name does not.
        alone = {pieces[0] for pieces in split if len(pieces) == 1}
        first = {pieces[0] for pieces in split if len(pieces) > 1}
        later = {piece for pieces in split for piece in pieces[1:]}
        has_lists = alone & (first | later) or first & later
        return self._grouped(self._pieces if has_lists else _alternatives)

    def equals(self, text: str) -> np.ndarray:
        """Mark the cells that hold any of the values in `a|b`. No value stands for a blank."""
        found = np.zeros(len(self.cells), bool) if text else np.array(self.cells == "")
        for value in _alternatives(text):
            found[self._matches.members.get(value, [])] = True
            if _NUMBER.fullmatch(value):
                found |= self._numbers.valid & (self._numbers.values == float(value))
        return found

    def compare(self, sign: str, text: str) -> np.ndarray:
        """Mark the cells that are in that order to a number or a date. No other cell is."""
        if _NUMBER.fullmatch(text):
            parsed, bound, wanted = self._numbers, float(text), "a plain number such as 1234.5"
        elif re.match(r"\d{4}-", text) and are_dates([text], named_so=False):
            parsed, wanted = self._times, "a clear date such as 2024-03-01"
            bound = parse_times(pd.Series([text]), self.name)[0]
        else:
            raise UsageError(f"{sign} needs a number or a date such as 2024-03-01, not {text!r}.")
        self._report_faults(parsed, wanted)
        return _ORDERS[sign](parsed.values, bound) & parsed.valid

    @cached_property
    def _matches(self) -> ValueGroups:
        """What `=` finds a cell by: each of its values whole, and each piece of one."""
        return self._grouped(lambda text: _distinct([*_alternatives(text), *self._pieces(text)]))

    @cached_property
    def _numbers(self) -> ParsedCells:
        numbers = values.numbers(self.cells, "", strict=False)
        valid = ~np.isnan(numbers)
        try:
            values.numbers(self.cells[valid], "", strict=True)
        except GraphrecError:
            valid &= ~self.cells.str.fullmatch(_THOUSAND_OR_FRACTION).to_numpy(bool)
        return ParsedCells(numbers, valid, ~valid & ~_blank(self.cells))

    @cached_property
    def _times(self) -> ParsedCells:
        return _as_times(self.cells)

    @cached_property
    def _separator(self) -> re.Pattern[str]:
        lists_numbers = self.cells.cat.categories.str.contains(_LIST_OF_NUMBERS).any()
        return _SEPARATOR if lists_numbers else _SEPARATOR_OUTSIDE_NUMBERS

    def _pieces(self, text: str) -> list[str]:
        """Split a cell at every separator. A list may be written as `["a", "b"]` or `{a,b}`."""
        pieces = (piece for value in _alternatives(text) for piece in self._separator.split(value))
        return _distinct(piece.strip(" []{}'\"") for piece in pieces)

    def _grouped(self, split: Callable[[str], list[str]]) -> ValueGroups:
        of_text = [split(text) for text in self.cells.cat.categories]
        of_item = [of_text[code] for code in self.cells.cat.codes]
        members = defaultdict(list)
        for item, its_values in enumerate(of_item):
            for value in its_values:
                members[value].append(item)
        return ValueGroups(of_item, {value: np.array(items) for value, items in members.items()})

    def _report_faults(self, parsed: ParsedCells, wanted: str) -> None:
        faulty = np.flatnonzero(parsed.faulty)
        if not len(faulty):
            return
        fault = f"{self.cells.iloc[faulty[0]][:80]!r} in column {self.name!r} is not {wanted}"
        # In a column of various texts alone, it is the condition that is wrong.
        if not parsed.valid.any() and self.cells.iloc[faulty].nunique() > 1:
            raise GraphrecError(f"{fault}, and nor is any other cell. Choose another column.")
        items = some_of(self._ids[faulty].tolist())
        warn(f"{fault}. Items with such a cell fail the condition: {items}.")


def _alternatives(text: str) -> list[str]:
    """Split `a|b` into its values, without their letter case."""
    return _distinct(part.strip().casefold() for part in text.split("|"))


def _distinct(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, texts)))


def _as_times(cells: pd.Series) -> ParsedCells:
    """Read categorical text as nanoseconds since 1970."""
    with suppress(GraphrecError):
        times = parse_times(cells, "")
        return ParsedCells(times, times != MISSING, np.zeros(len(cells), bool))

    distinct = pd.Series(cells.cat.categories)
    times, read = np.full(len(distinct), MISSING), np.zeros(len(distinct), bool)
    for family in _families(_shaped_like_dates(distinct)):
        dates = _real_dates(family)
        with suppress(GraphrecError):  # nothing tells their day from their month
            times[dates.index] = parse_times(dates, "")
            read[dates.index] = True
    codes = cells.cat.codes.to_numpy()
    return ParsedCells(times[codes], times[codes] != MISSING, ~read[codes] & ~_blank(cells))


def _blank(cells: pd.Series) -> np.ndarray:
    return cells.str.lower().isin(values.NO_VALUE).to_numpy(bool)


def _shaped_like_dates(cells: pd.Series) -> pd.Series:
    """Drop plain text. Parsing is slow, so a few cells speak for all that have their shape."""
    shapes = cells.str.replace(r"\d", "0", regex=True)
    samples = cells.groupby(shapes).head(_SAMPLES_OF_A_SHAPE)
    dated = {shapes[place] for place, cell in samples.items() if are_dates([cell], named_so=True)}
    return cells[shapes.isin(dated)]


def _families(cells: pd.Series) -> list[pd.Series]:
    """Group the cells that are parsed together: numbers, dates such as 23/04/2024, the rest."""
    numeric = cells.str.fullmatch(r"[\d.,]+") & ~cells.str.match(r"\d+\.\d+\.")
    parts = cells.str.extract(_DAY_AND_MONTH).astype(float)
    short = parts[0].notna()
    day_first, month_first = parts[0] > 12, parts[1] > 12
    # Most cells decide whether the day comes first, and the others are dropped. A tie drops all.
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
