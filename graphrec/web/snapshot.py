"""One opened run, with the server's item table, the posted items and the intake for posts."""

import copy
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from graphrec.core.ids import own_spelling
from graphrec.core.stream import Stream
from graphrec.runs.run import Run
from graphrec.serving.builder import ListBuilder
from graphrec.serving.item_table import ItemTable
from graphrec.serving.notes import collecting
from graphrec.serving.recommender import Recommender
from graphrec.serving.request import ListRequest
from graphrec.serving.users import RecentEvent
from graphrec.store import posted
from graphrec.store.posted import PostedItems
from graphrec.web.intake import AdmittedPost, PostIntake
from graphrec.web.stream import LogEnd, PostedStream


class ItemFile(NamedTuple):
    table: pd.DataFrame | None
    written: int  # in nanoseconds since 1970
    posted: PostedItems | None = None  # the values that another run's updates have laid over it


class Snapshot:
    """All that answers depend on, but for a user's own posts. Its methods make another."""

    def __init__(self, run: Run, stamp: str) -> None:
        """Open a run with its own item table, and fail here if it cannot answer."""
        self.run, self.contents = run, run._contents
        self.stamp = stamp  # tells this run from the others that its folder has held
        self.intake = PostIntake(run._recommender)
        self._log_end = LogEnd(self.contents) if self.contents.is_live else None
        written = self.contents.provenance.item_table_time
        self._trained = ItemFile(self.contents.side_data.items, written)
        self._start_from(self._trained)
        self.warm_up()

    @property
    def item_file(self) -> ItemFile:
        """The table that the rules look at, for another run's rules to look at too."""
        return self._file._replace(posted=self.contents.absorbed.items)

    def with_file(self, file: ItemFile) -> Self:
        """Let the rules look at another item table. The store's items must then be added again."""
        snapshot = copy.copy(self)
        snapshot._start_from(file)
        return snapshot

    def with_items(self, changes: PostedItems) -> Self:
        """Take on further posted values. Only the items that they name are worked on."""
        snapshot = copy.copy(self)
        snapshot._add_items(changes)
        return snapshot

    def with_items_of(self, posts: Sequence[AdmittedPost]) -> Self:
        """Add to a live run's catalogue the items that it lacks, with any rows of theirs."""
        known = self.recommender.catalogue.numbers
        new = [post.item for post in posts if not post.rejects and post.item not in known]
        if not (new and self.contents.is_live):
            return self
        changed = {item: self._posted.get(item, {}) for item in new}
        recommender, table = self.recommender.with_ids(list(changed)), self.recommender.table
        snapshot = copy.copy(self)
        snapshot.recommender = recommender.with_table(table and self._table(changed, recommender))
        return snapshot

    def new_stream(self) -> PostedStream | None:
        """Start gathering posts for all users, if the run counts them."""
        return None if self._log_end is None else PostedStream(self._log_end)

    def with_stream(self, stream: Stream | None) -> Self:
        if stream is self.recommender.scoring.stream:
            return self
        snapshot = copy.copy(self)
        snapshot.recommender = self.recommender.with_stream(stream)
        return snapshot

    def _start_from(self, file: ItemFile) -> None:
        own = self.run._recommender
        table = None if file.table is None else ItemTable.of(file.table, own.catalogue)
        self.recommender, self._file, self._posted = own.with_table(table), file, PostedItems()
        self._add_items(posted.newer_items(self.contents.absorbed.items, file.posted or {}))

    def warm_up(self) -> None:
        """Do the work that the first requests would."""
        recommender = self.recommender
        recommender.scoring.bare.warm_up()
        known = recommender.users.ids[int(self.contents.learned.graph().first_user())]
        with collecting():
            builder = ListBuilder(recommender, ListRequest(k=1))
            for user, events in product((known, ""), ((), [RecentEvent(0)])):
                builder.recommend(recommender.profile(user, events))
        _ = recommender.terms, recommender.users.in_log

    def _add_items(self, changes: PostedItems) -> None:
        own_items, changed = self.run._recommender.catalogue.numbers.exact, PostedItems()
        for item, cells in changes.items():
            item = own_spelling(item, own_items)
            earlier = changed.get(item) or self._posted.get(item, {})
            changed[item] = posted.newer_cells(earlier, cells)
        if not changed:
            return
        self._posted = self._posted | changed
        recommender = self.recommender

        # A model that was trained with an item table can score new items by their features.
        if self._trained.table is not None:
            features = posted.standing_values(changed, self._trained.table, self._trained.written)
            is_new = np.array([item not in own_items for item in features.index], bool)
            features = features[is_new & ~self.contents.policy.excludes(features.index)]
            if len(features):
                recommender = recommender.with_items(features)
        self.recommender = recommender.with_table(self._table(changed, recommender))

    def _table(self, changed: PostedItems, recommender: Recommender) -> ItemTable:
        """Give the present table the rows of some items, for a catalogue that may have grown."""
        in_file = self._file.table
        if in_file is not None:
            in_file = in_file.loc[[item for item in changed if item in in_file.index]]
        standing = posted.standing_values(changed, self._file.table, self._file.written)
        rows = posted.overlaid(in_file, standing)
        table = self.recommender.table or ItemTable(recommender.catalogue)
        return table.with_rows(rows, changed, recommender.catalogue)
