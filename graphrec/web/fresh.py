"""Turning posts into the events that count for their users' next answers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from graphrec.core.ids import own_spelling
from graphrec.core.ledger import POSTED, UNDATED, Ledger
from graphrec.data import overlap
from graphrec.serving.recommender import Recommender
from graphrec.store.posted import PostedEvent, as_ledger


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
