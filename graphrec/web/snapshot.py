"""One opened run, with the server's item table and the items that were posted."""

import copy
from itertools import product
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from graphrec.core.ids import own_spelling
from graphrec.runs.run import Run
from graphrec.serving.builder import ListBuilder
from graphrec.serving.item_table import ItemTable
from graphrec.serving.notes import collecting
from graphrec.serving.request import ListRequest
from graphrec.serving.users import RecentEvent
from graphrec.store.posted import PostedItems, newer_cells, overlaid, standing_values
from graphrec.web.fresh import PostIntake


class ItemFile(NamedTuple):
    """An item table as a file gave it, and when that was written, in nanoseconds since 1970."""

    table: pd.DataFrame | None
    written: int


class Snapshot:
    """All that answers depend on, but for events. It never changes: `with_items` makes another.

    Attributes:
        stamp: Tells this run from the others that its folder has held.
        recommender: The run's, with the posted items and the table that the rules look at.
    """

    def __init__(self, run: Run, stamp: str, file: ItemFile | None) -> None:
        self.run, self.stamp, self.contents = run, stamp, run._contents
        self.intake = PostIntake(run._recommender)
        self._trained = ItemFile(self.contents.side_data.items, self.contents.item_table_time)
        self._file = file or self._trained
        rows, catalogue = self._file.table, run._recommender.catalogue
        table = None if rows is None else ItemTable.of(rows, catalogue)
        self.recommender = run._recommender.with_table(table)
        self._posted = PostedItems()
        self._add_items(self.contents.absorbed.items)

    def warm_up(self) -> None:
        """Do the work that the first requests would, and fail here if the run cannot answer."""
        recommender = self.recommender
        known = recommender.users.ids[int(self.contents.learned.graph().first_user())]
        with collecting():
            builder = ListBuilder(recommender, ListRequest(k=1))
            for user, events in product((known, ""), ((), [RecentEvent(0)])):
                builder.recommend(recommender.profile(user, events))
        _ = recommender.terms, recommender.users.in_log

    def with_items(self, changes: PostedItems) -> Self:
        """Take on further posted values. Only the items that they name are worked on."""
        if not changes:
            return self
        snapshot = copy.copy(self)
        snapshot._add_items(changes)
        return snapshot

    def _add_items(self, changes: PostedItems) -> None:
        own_items, changed = self.run._recommender.catalogue.numbers.exact, PostedItems()
        for item, cells in changes.items():
            item = own_spelling(item, own_items)
            changed[item] = newer_cells(changed.get(item) or self._posted.get(item, {}), cells)
        if not changed:
            return
        self._posted = self._posted | changed
        recommender, table = self.recommender, self.recommender.table

        # A model that was trained with an item table can score new items by their features.
        if self._trained.table is not None:
            features = standing_values(changed, *self._trained)
            is_new = np.array([item not in own_items for item in features.index], bool)
            features = features[is_new & ~self.contents.policy.excludes(features.index)]
            if len(features):
                recommender = recommender.with_items(features)

        in_file = self._file.table
        if in_file is not None:
            in_file = in_file.loc[[item for item in changed if item in in_file.index]]
        rows = overlaid(in_file, standing_values(changed, *self._file))
        catalogue = recommender.catalogue
        table = (table or ItemTable(catalogue)).with_rows(rows, changed, catalogue)
        self.recommender = recommender.with_table(table)
