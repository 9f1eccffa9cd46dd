"""One opened run, with the server's item table, the posted items and the intake for posts."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from graphrec.core.ids import own_spelling
from graphrec.core.ledger import POSTED, UNDATED, Ledger
from graphrec.data import overlap
from graphrec.runs.run import Run
from graphrec.serving.builder import ListBuilder
from graphrec.serving.item_table import ItemTable
from graphrec.serving.notes import collecting
from graphrec.serving.recommender import Recommender
from graphrec.serving.request import ListRequest
from graphrec.serving.users import RecentEvent
from graphrec.store.posted import (
    PostedEvent,
    PostedItems,
    as_ledger,
    newer_cells,
    overlaid,
    standing_values,
)


class ItemFile(NamedTuple):
    """An item table as a file gave it, and when that was written, in nanoseconds since 1970."""

    table: pd.DataFrame | None
    written: int


class AdmittedPost(NamedTuple):
    """A post that the run's intake has let in, with its ids as the run spells them."""

    user: str
    item: str
    time: int
    weight: float
    rejects: bool


class PostIntake:
    """Passes posts through a run's intake, as its next update will."""

    def __init__(self, recommender: Recommender) -> None:
        self._contents, self._users = recommender.contents, recommender.users
        self._items = recommender.catalogue.numbers.exact
        self._end = self._contents.end_of_exports
        self._last_beyond_end = _last_times_from(self._end, self._contents.log)

    def admit(self, posts: Sequence[PostedEvent]) -> list[AdmittedPost]:
        """Return the posts that count, less those that an export has already brought."""
        if not posts:
            return []
        policy, log = self._contents.policy, self._contents.log
        ledger = policy.admit(as_ledger(posts))[0]
        if any(map(self._may_be_exported, posts)):  # matching goes through the whole log
            rows = ledger.rows.spelled_like(log.rows).numbered_like(log.rows)
            numbered = replace(ledger, rows=rows)
            exported, _ = overlap.posted_after_their_export(numbered, log, self._end, policy)
            ledger = ledger.select(~exported)
        if self._contents.seen.weight is None:
            ledger = replace(ledger, rows=replace(ledger.rows, weight=None))

        rows = policy.weighed(ledger.rows)
        users = [self._users.own_spelling(user) for user in rows.users]
        items = [own_spelling(item, self._items) for item in rows.items]
        weights = [1.0] * len(rows) if rows.weight is None else rows.weight.tolist()
        times, rejects = rows.columns["time"].tolist(), ledger.rejects.tolist()
        cells = zip(rows.user.tolist(), rows.item.tolist(), times, weights, rejects, strict=True)
        return [
            AdmittedPost._make((users[user], items[item], *rest)) for user, item, *rest in cells
        ]

    def _may_be_exported(self, post: PostedEvent) -> bool:
        """Tell cheaply whether the log could have a row for this post."""
        last = self._last_beyond_end.get(self._users.own_spelling(post.user), UNDATED)
        return post.time < self._end or post.time <= last + overlap.WINDOW


def _last_times_from(end: int, log: Ledger) -> dict[str, int]:
    """Find each user's last exported row beyond the exports' end, as after a long pause."""
    if log.rows.time is None:
        return {}
    late = log.rows.select((log.rows.time >= end) & (log.origin != POSTED) & (log.rows.user >= 0))
    users, times = late.users.text[late.user.numpy()], late.columns["time"].tolist()
    return {user: time for time, user in sorted(zip(times, users, strict=True))}


class Snapshot:
    """All that answers depend on, but for events. It never changes: `with_items` makes another.

    Attributes:
        stamp: Tells this run from the others that its folder has held.
        recommender: The run's, with the posted items and the table that the rules look at.
    """

    def __init__(self, run: Run, stamp: str, file: ItemFile | None) -> None:
        self.run, self.stamp, self.contents = run, stamp, run._contents
        self.intake = PostIntake(run._recommender)
        written = self.contents.provenance.item_table_time
        self._trained = ItemFile(self.contents.side_data.items, written)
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
