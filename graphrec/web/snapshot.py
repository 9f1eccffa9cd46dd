"""One opened run, with the server's item table, the posted items and the intake for posts."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from torch import Tensor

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
from graphrec.store import posted
from graphrec.store.posted import PostedEvent, PostedItems


class ItemFile(NamedTuple):
    table: pd.DataFrame | None
    written: int  # in nanoseconds since 1970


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
        log = self._contents.log
        self._end = self._contents.provenance.log_time  # an export has no event from after this
        self._last_beyond_end: dict[str, int] = {}
        if log.rows.time is not None:
            self._end = overlap.end_of_exports(log)
            self._last_beyond_end = _last_times_from(self._end, log)

    def admit(self, posts: Sequence[PostedEvent]) -> list[AdmittedPost]:
        """Return the posts that count, less those that an export has already brought."""
        if not posts:
            return []
        policy = self._contents.policy
        ledger = policy.admit(posted.as_ledger(posts))[0]
        if any(map(self._may_be_exported, posts)):  # matching goes through the whole log
            ledger = ledger.select(~self._exported(ledger))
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

    def _exported(self, posts: Ledger) -> Tensor:
        """Mark the posts that the log has a row for."""
        policy, log = self._contents.policy, self._contents.log
        posts = replace(posts, rows=posts.rows.spelled_like(log.rows).numbered_like(log.rows))
        if log.rows.time is not None:
            return overlap.posted_after_their_export(posts, log, self._end, policy)[0]
        earlier = posts.rows.columns["time"] < self._end
        untimed = replace(posts, rows=replace(posts.rows, time=None)).select(earlier)
        return earlier.masked_scatter(earlier, overlap.posted_and_exported(untimed, log, policy)[0])


def _last_times_from(end: int, log: Ledger) -> dict[str, int]:
    """Find each user's last exported row beyond the exports' end, as after a long pause."""
    is_late = (log.rows.columns["time"] >= end) & (log.origin != POSTED)
    late = log.rows.select(is_late & (log.rows.user >= 0))
    users, times = late.users.text[late.user.numpy()], late.columns["time"].tolist()
    return {user: time for time, user in sorted(zip(times, users, strict=True))}


class Snapshot:
    """All that answers depend on, but for events. It never changes: its methods make another."""

    def __init__(self, run: Run, stamp: str) -> None:
        """Open a run with its own item table, and fail here if it cannot answer."""
        self.run, self.contents = run, run._contents
        self.stamp = stamp  # tells this run from the others that its folder has held
        self.intake = PostIntake(run._recommender)
        written = self.contents.provenance.item_table_time
        self._trained = ItemFile(self.contents.side_data.items, written)
        self._start_from(self._trained)
        self._warm_up()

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

    def _start_from(self, file: ItemFile) -> None:
        own = self.run._recommender
        table = None if file.table is None else ItemTable.of(file.table, own.catalogue)
        self.recommender, self._file, self._posted = own.with_table(table), file, PostedItems()
        self._add_items(self.contents.absorbed.items)

    def _warm_up(self) -> None:
        """Do the work that the first requests would."""
        recommender = self.recommender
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
        recommender, table = self.recommender, self.recommender.table

        # A model that was trained with an item table can score new items by their features.
        if self._trained.table is not None:
            features = posted.standing_values(changed, *self._trained)
            is_new = np.array([item not in own_items for item in features.index], bool)
            features = features[is_new & ~self.contents.policy.excludes(features.index)]
            if len(features):
                recommender = recommender.with_items(features)

        in_file = self._file.table
        if in_file is not None:
            in_file = in_file.loc[[item for item in changed if item in in_file.index]]
        rows = posted.overlaid(in_file, posted.standing_values(changed, *self._file))
        catalogue = recommender.catalogue
        table = (table or ItemTable(catalogue)).with_rows(rows, changed, catalogue)
        self.recommender = recommender.with_table(table)
