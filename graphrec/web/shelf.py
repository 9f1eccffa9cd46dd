"""One opened run together with its item table and the items that were posted."""

import copy
from contextlib import suppress
from functools import cached_property
from itertools import product
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from graphrec.core.ids import own_spelling
from graphrec.errors import GraphrecError
from graphrec.runs.run import Run
from graphrec.serving.item_table import ItemTable
from graphrec.serving.notes import collecting
from graphrec.serving.recommender import Event
from graphrec.serving.rules import Rules
from graphrec.settings.data import DataOptions
from graphrec.store.posted import PostedItems, newer_cells, overlaid, standing_values


class ItemFile(NamedTuple):
    """An item table as a file gave it, and when that was written, in nanoseconds since 1970."""

    table: pd.DataFrame | None
    written: int


class Shelf:
    """All that answers depend on, but for events. It never changes: `with_items` makes another.

    Attributes:
        stamp: Tells this run from the others that its folder has held.
        table: What the rules look at.
        posted: The values that were posted for items, under the run's spelling of their ids.
    """

    def __init__(self, run: Run, stamp: str, file: ItemFile | None) -> None:
        self.run, self.stamp, self.contents = run, stamp, run._contents
        self.recommender, self.posted = run._recommender, PostedItems()
        self._trained = ItemFile(self.contents.side_data.items, self.contents.item_table_time)
        self._file, catalogue = file or self._trained, self.recommender.catalogue
        self.table = None if self._file.table is None else ItemTable(self._file.table, catalogue)
        self._post(self.contents.absorbed.items)

    def warm_up(self) -> None:
        """Do the work that the first requests would, and fail here if the run cannot answer."""
        with collecting():
            recommender = self.recommender
            known = recommender.catalogue.users[int(self.contents.learned.graph().first_user())]
            for user, events in product((known, ""), ((), [Event(0)])):
                recommender.list_for(recommender.asker(user, events), 1, Rules())
            recommender.text.likeness(recommender.scoring.scorer, np.array([0]))
            _ = self.contents.end_of_exports, recommender.catalogue.exact_users

    def with_items(self, changes: PostedItems) -> Self:
        """Take on further posted values. Only the items that they name are worked on."""
        if not changes:
            return self
        shelf = copy.copy(self)
        vars(shelf).pop("titles", None)
        shelf._post(changes)
        return shelf

    @cached_property
    def titles(self) -> dict[str, str]:
        """The titles in the item table, or else in the run's item features. It may be empty."""
        catalogue, features = self.recommender.catalogue, self.contents.seen.items.features
        listed = None if self.table is None else self.table.frame.set_axis(catalogue.items)
        titles: dict[str, str] = {}
        for table in (each for each in (features, listed) if each is not None):
            with suppress(GraphrecError):
                named = (
                    table.drop(columns="item", errors="ignore").rename_axis("item").reset_index()
                )
                found = catalogue.titles(named, DataOptions.encoding)
                titles = found | titles if len(titles) > len(found) else titles | found
        return titles

    def _post(self, changes: PostedItems) -> None:
        changed, own = PostedItems(), self.run._recommender.catalogue
        for item, cells in changes.items():
            item = own_spelling(item, own.exact_items)
            changed[item] = newer_cells(changed.get(item) or self.posted.get(item, {}), cells)
        if not changed:
            return
        self.posted = self.posted | changed

        if self._trained.table is not None:
            new = standing_values(changed, *self._trained)
            is_new = np.array([item not in own.exact_items for item in new.index], bool)
            new = new[is_new & ~self.contents.policy.excludes(new.index)]
            if len(new):
                self.recommender = self.recommender.with_items(new)
        values, table = standing_values(changed, *self._file), self._file.table
        if table is not None:
            table = table.loc[[item for item in changed if item in table.index]]
        rows, catalogue = overlaid(table, values), self.recommender.catalogue
        self.table = (self.table or ItemTable(None, catalogue)).with_rows(rows, changed, catalogue)
