"""A table about the items, and the conditions on it. A condition is parsed, never evaluated."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from graphrec.core.features.values import plain
from graphrec.data.read.columns import ColumnSpec
from graphrec.data.schema.feature_files import read_features
from graphrec.errors import GraphrecError, UsageError, option, unknown_name
from graphrec.serving.catalogue import Catalogue
from graphrec.serving.item_columns import ItemColumn
from graphrec.serving.notes import warn

_CONDITION = re.compile(r"([^<>=!]+)(<=|>=|!=|==|=|<|>)(?![<>=!])(.*)", re.S)


class ItemTable:
    """Text cells, with a row for each item of a catalogue. A new table has no cells."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._ids = catalogue.items
        self._present = np.zeros(len(self._ids), bool)  # whether the table has a row for each item
        self._cells: dict[str, np.ndarray] = {}
        self._parsed: dict[str, ItemColumn] = {}

    @classmethod
    def of(cls, rows: pd.DataFrame, catalogue: Catalogue) -> Self:
        """Arrange rows that are indexed by id. They must have some item of the catalogue."""
        table = cls(catalogue).with_rows(rows, (), catalogue)
        if not table._present.any():
            raise GraphrecError(
                f"The item table has none of this run's items. Its ids look like "
                f"{rows.index[:3].tolist()}, and the run's like {catalogue.items[:3].tolist()}."
            )
        return table

    def with_rows(self, rows: pd.DataFrame, changed: Iterable[str], catalogue: Catalogue) -> Self:
        """Give the `changed` items these rows, or none, in a catalogue that may have grown."""
        numbers = [catalogue.numbers[item] for item in changed if item in catalogue.numbers]
        added = len(catalogue.items) - len(self._ids)
        other = type(self)(catalogue)
        other._present[: len(self._ids)] = self._present
        other._present[numbers] = False
        for name, cells in self._cells.items():
            other._cells[name] = np.append(cells, np.full(added, None))
            other._cells[name][numbers] = None
        other._put(rows, catalogue)
        # Parsing is slow, so a column that has not changed is kept.
        for name, column in list(self._parsed.items()):
            if not added and (other._cells[name][numbers] == self._cells[name][numbers]).all():
                other._parsed[name] = column
        return other

    def row(self, item: int) -> dict[str, str]:
        return {name: cells[item] for name, cells in self._cells.items() if pd.notna(cells[item])}

    def column(self, name: str) -> ItemColumn:
        """Find a column, whatever its letter case and punctuation."""
        if name not in self._cells:
            alike = [each for each in self._cells if plain(each) == plain(name)]
            if len(alike) != 1:
                raise unknown_name("column of the item table", name, self._cells)
            name = alike[0]
        if name not in self._parsed:
            self._parsed[name] = ItemColumn(pd.Series(self._cells[name], name=name), self._ids)
        return self._parsed[name]

    def filled_cells(self, name: str) -> dict[str, str]:
        """Give a column's cells that are not blank, by the ids of their items."""
        cells = self.column(name).cells.tolist()
        return {item: cell for item, cell in zip(self._ids, cells, strict=True) if cell}

    def named_titles(self) -> dict[str, str]:
        """Give the titles in a column that is named like one, if there is such a column."""
        names = list(self._cells)
        places = ColumnSpec().matches("title", names)
        return self.filled_cells(names[places[0]]) if places else {}

    def meeting(self, conditions: Sequence[str], rule: str) -> np.ndarray:
        """Mark the items that meet all of a rule's conditions. One without a row meets none."""
        found = self._present.copy()
        for condition in conditions:
            found &= self._meeting(condition, rule)
        if missing := int((~self._present).sum()):
            warn(f"{missing:,} items are not in the item table, so they meet no condition.")
        if not found.any():
            several = " For either of two values, write COLUMN=a|b." * (len(conditions) > 1)
            warn(f"No item meets all the conditions of {option(rule)}.{several}")
        return found

    def _meeting(self, condition: str, rule: str) -> np.ndarray:
        if not (parsed := _CONDITION.fullmatch(condition)):
            raise UsageError(
                f"A condition of {option(rule)} is a column, one of = != < <= > >=, and a value, "
                f"such as 'stock>0', and not {condition!r}."
            )
        name, sign, value = (part.strip() for part in parsed.groups())
        column = self.column(name)
        value = re.sub(r"""^(['"])(.*)\1$""", r"\2", value)  # without any quotes around it
        if sign not in ("=", "==", "!="):
            return column.compare(sign, value)
        equal = column.equals(value)
        if not equal.any():
            warn(f"No item has {value!r} in column {column.name!r}.")
        return ~equal if sign == "!=" else equal

    def _put(self, rows: pd.DataFrame, catalogue: Catalogue) -> None:
        numbers = np.array([catalogue.numbers.get(item, -1) for item in rows.index], int)
        known = numbers >= 0
        self._present[numbers[known]] = True
        spelling = {plain(name): name for name in self._cells}
        for name in rows:
            own = name if name in self._cells else spelling.get(plain(name), name)
            cells = self._cells.setdefault(own, np.full(len(self._ids), None))
            cells[numbers[known]] = rows[name].to_numpy(object)[known]


def read_item_table(source: Any, catalogue: Catalogue, encoding: str) -> pd.DataFrame:
    in_log = catalogue.log_columns.get("item", "")
    known, missing = catalogue.numbers, catalogue.missing
    return read_features(source, "item", encoding, in_log, known=known, text=True, missing=missing)
