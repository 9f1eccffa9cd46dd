"""A table about the items, and the conditions on it. A condition is parsed, never evaluated."""

import copy
import operator
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from graphrec.core.features import values
from graphrec.data.schema.feature_files import read_features
from graphrec.data.schema.times import are_dates, parse_times
from graphrec.errors import GraphrecError, UsageError, option, unknown_name
from graphrec.serving.catalogue import Catalogue
from graphrec.serving.cells import Parsed, as_numbers, as_times
from graphrec.serving.notes import some_of, warn

_CONDITION = re.compile(r"([^<>=!]+)(<=|>=|!=|==|=|<|>)(?![<>=!])(.*)", re.S)
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


class Groups(NamedTuple):
    """The items that share each value of a column. A cell such as `a|b` is in two groups."""

    of_item: Sequence[Sequence[str]]
    members: dict[str, np.ndarray]


class Column:
    """One cell for each item of the catalogue. Each way of reading them is done once."""

    def __init__(self, cells: pd.Series, items: np.ndarray) -> None:
        self.name, self.cells, self.items = str(cells.name), values.texts(cells), items

    @cached_property
    def groups(self) -> Groups:
        split = [_parts(text) for text in self.cells.cat.categories]
        of_item = [split[code] for code in self.cells.cat.codes]
        members: dict[str, list[int]] = {}
        for item, parts in enumerate(of_item):
            for part in parts:
                members.setdefault(part, []).append(item)
        return Groups(of_item, {part: np.array(items) for part, items in members.items()})

    @cached_property
    def numbers(self) -> Parsed:
        return as_numbers(self.cells)

    @cached_property
    def times(self) -> Parsed:
        return as_times(self.cells)

    def equals(self, text: str) -> np.ndarray:
        """Mark the cells that hold any of the values in `a|b`. No value stands for a blank."""
        found = np.array(self.cells == "") if not text else np.zeros(len(self.cells), bool)
        for part in _parts(text):
            found[self.groups.members.get(part, [])] = True
            if _NUMBER.fullmatch(part):
                found |= self.numbers.valid & (self.numbers.values == float(part))
        return found

    def compare(self, sign: str, text: str) -> np.ndarray:
        """Mark the cells that are in that order to a number or a date. No other cell is."""
        if _NUMBER.fullmatch(text):
            self._report_faults(self.numbers, "a plain number such as 1234.5")
            return _ORDERS[sign](self.numbers.values, float(text)) & self.numbers.valid
        if not are_dates([text], named_so=False) or not re.match(r"\d{4}-", text):
            raise UsageError(f"{sign} needs a number or a date such as 2024-03-01, not {text!r}.")
        moment = parse_times(pd.Series([text]), self.name)[0]
        self._report_faults(self.times, "a clear date such as 2024-03-01")
        return _ORDERS[sign](self.times.values, moment) & self.times.valid

    def _report_faults(self, parsed: Parsed, wanted: str) -> None:
        faulty = parsed.faulty.nonzero()[0]
        if not len(faulty):
            return
        fault = f"{self.cells.iloc[faulty[0]][:80]!r} in column {self.name!r} is not {wanted}"
        # In a column of various texts alone, it is the condition that is wrong.
        if not parsed.valid.any() and self.cells.iloc[faulty].nunique() > 1:
            raise GraphrecError(f"{fault}, and nor is any other cell. Choose another column.")
        items = some_of(self.items[faulty].tolist())
        warn(f"{fault}. Items with such a cell fail the condition: {items}.")


class ItemTable:
    """Text cells, indexed by id, arranged by the numbers of a catalogue's items."""

    def __init__(self, frame: pd.DataFrame | None, catalogue: Catalogue) -> None:
        self.present, self._items = np.zeros(len(catalogue.items), bool), catalogue.items
        self._cells, self._columns = dict[str, np.ndarray](), dict[str, Column]()
        if frame is not None:
            self._put(frame, catalogue)
            if not self.present.any():
                raise GraphrecError(
                    f"The item table has none of this run's items. Its ids look like "
                    f"{frame.index[:3].tolist()}, and the run's like {self._items[:3].tolist()}."
                )

    def with_rows(self, rows: pd.DataFrame, changed: Iterable[str], catalogue: Catalogue) -> Self:
        """Give the `changed` items these rows, or none, in a catalogue that may have grown."""
        other, added = copy.copy(self), len(catalogue.items) - len(self._items)
        numbers = [catalogue.item_numbers[i] for i in changed if i in catalogue.item_numbers]
        other.present, other._items = np.pad(self.present, (0, added)), catalogue.items
        other.present[numbers] = False
        other._cells = {
            name: np.append(cells, np.full(added, None)) for name, cells in self._cells.items()
        }
        for cells in other._cells.values():
            cells[numbers] = None
        other._put(rows, catalogue)
        other._columns = {
            name: column
            for name, column in self._columns.items()
            if not added and (other._cells[name][numbers] == self._cells[name][numbers]).all()
        }
        return other

    @property
    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self._cells, pd.RangeIndex(len(self._items)))

    def _put(self, rows: pd.DataFrame, catalogue: Catalogue) -> None:
        numbers = np.array([catalogue.item_numbers.get(item, -1) for item in rows.index], int)
        known, spelling = numbers >= 0, {values.plain(name): name for name in self._cells}
        self.present[numbers[known]] = True
        for name in rows:
            own = name if name in self._cells else spelling.get(values.plain(name), name)
            cells = self._cells.setdefault(own, np.full(len(self._items), None))
            cells[numbers[known]] = rows[name].to_numpy(object)[known]

    @classmethod
    def read(cls, source: Any, catalogue: Catalogue, encoding: str) -> Self:
        return cls(read_item_table(source, catalogue, encoding), catalogue)

    def column(self, name: str) -> Column:
        """Find a column, whatever its letter case and punctuation."""
        names = list(self._cells)
        alike = [each for each in names if values.plain(each) == values.plain(name)]
        if name not in names and len(alike) != 1:
            raise unknown_name("column of the item table", name, names)
        name = name if name in names else alike[0]
        if name not in self._columns:
            self._columns[name] = Column(pd.Series(self._cells[name], name=name), self._items)
        return self._columns[name]

    def meeting(self, conditions: Sequence[str]) -> np.ndarray:
        """Mark the items that meet all conditions. One that the table lacks meets none."""
        found = self.present.copy()
        for condition in conditions:
            if not (parsed := _CONDITION.fullmatch(condition)):
                raise UsageError(
                    f"{option('where')} takes a column, one of = != < <= > >=, and a value, such "
                    f"as 'stock>0', and not {condition!r}."
                )
            name, sign, text = (part.strip() for part in parsed.groups())
            column, text = self.column(name), re.sub(r"""^(['"])(.*)\1$""", r"\2", text)
            if sign in _ORDERS:
                found &= column.compare(sign, text)
                continue
            if not (equal := column.equals(text)).any():
                warn(f"No item has {text!r} in column {column.name!r}.")
            found &= ~equal if sign == "!=" else equal
        if missing := int((~self.present).sum()):
            warn(f"{missing:,} items are not in the item table, so they meet no condition.")
        if not found.any():
            warn("No item meets all the conditions. For either of two values, write COLUMN=a|b.")
        return found


def read_item_table(source: Any, catalogue: Catalogue, encoding: str) -> pd.DataFrame:
    in_log, known = catalogue.column("item"), catalogue.item_numbers
    return read_features(source, "item", encoding, in_log, known=known, text=True)


def _parts(text: str) -> list[str]:
    parts = (part.strip().casefold() for part in text.split("|"))
    return list(dict.fromkeys(filter(None, parts)))
