"""The items that a run answers for, found by the caller's own ids."""

import copy
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from graphrec.core.features.values import id_text
from graphrec.core.ids import IdLookup, own_spelling
from graphrec.data.schema.item_files import listed_items, read_titles
from graphrec.errors import GraphrecError, UsageError, option
from graphrec.serving.notes import warn, warn_of_unknown
from graphrec.store.contents import Contents

Id = str | int
IdsLike = Id | Path | Iterable[Id]

NO_ITEMS = np.zeros(0, np.int64)


class UnknownId(GraphrecError):
    """The run has no such user or item."""

    @classmethod
    def of(cls, side: str, text: str, example: str) -> Self:
        return cls(
            f"This run has no {side} {text!r}: that {side} has no interactions in it. Its ids "
            f"look like {example!r}."
        )


class Catalogue:
    """Turns the ids of items into the model's numbers, in which `7` also finds `7.0`."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self.items = contents.seen.items.text.to_numpy(object)  # the id of each number
        self.numbers = IdLookup({item: number for number, item in enumerate(self.items)})
        self.tie_order = None if contents.tie_order is None else contents.tie_order.numpy()
        self.log_columns = contents.record.dataset.columns

    def with_items(self, ids: list[str]) -> Self:
        """Add items after the run's own. They lose all ties."""
        numbers = len(self.items) + np.arange(len(ids))
        added = dict(zip(ids, numbers.tolist(), strict=True))
        longer = copy.copy(self)
        longer.items = np.append(self.items, np.array(ids, object))
        longer.numbers = IdLookup(self.numbers.exact | added)
        if self.tie_order is not None:
            longer.tie_order = np.append(self.tie_order, numbers)
        return longer

    @property
    def missing(self) -> tuple[str, ...]:
        """The spellings that stand for a missing id."""
        return self._contents.policy.options.missing

    @cached_property
    def excluded(self) -> np.ndarray:
        """The items that the model knows although the run's `exclude` names them."""
        return np.flatnonzero(self._contents.policy.excludes(self._contents.seen.items.text))

    def find(self, item: Id) -> int:
        """Return the number of an item that must be known."""
        if (text := id_text(item)) not in self.numbers:
            raise UnknownId.of("item", text, self.items[0])
        return self.numbers[text]

    def known_items(self, given: IdsLike, role: str) -> list[int]:
        """Return the numbers of the items that are known, and warn of the others."""
        exact = self.numbers.exact
        ids = [own_spelling(item, exact) for item in id_texts(given)]
        warn_of_unknown(f"items {role}", [item for item in ids if item not in exact], "are ignored")
        return [exact[item] for item in ids if item in exact]

    def listed(self, given: Any, role: str, encoding: str) -> list[int]:
        """As `known_items`, for ids that may also be in a file."""
        ids = listed_items(given, self.numbers, encoding, self.log_columns.get("item", ""))
        return self.known_items(ids, role)

    def read_titles(self, given: Any, encoding: str, title_col: str = "") -> dict[str, str]:
        """Read a mapping, a table or a file of titles, and key them by the run's own ids."""
        if not isinstance(given, Mapping | pd.Series):
            item_col, user_col = (self.log_columns.get(role, "") for role in ("item", "user"))
            given = read_titles(given, encoding, item_col, self.numbers, user_col, title_col)
        elif title_col:
            warn(f"These titles are no table, so {option('title_col')} does nothing.")
        titles = {
            self.items[number]: str(title)
            for item, title in given.items()
            if (number := self.numbers.get(id_text(item))) is not None and pd.notna(title)
        }
        if not titles:
            raise GraphrecError(
                f"The titles are of none of this run's items, whose ids look like "
                f"{self.items[0]!r}. Call their column of ids 'id'."
            )
        return titles


def id_texts(ids: Any) -> list[str]:
    """Spell one id, or several, as a list of texts."""
    if isinstance(ids, pd.DataFrame):
        raise UsageError("Give one column of the DataFrame as the ids, such as frame['item'].")
    several = isinstance(ids, Iterable) and not isinstance(ids, str)
    return [id_text(each) for each in (ids if several else [ids])]
