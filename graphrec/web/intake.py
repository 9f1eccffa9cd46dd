"""Which posted events count for a run that is being served, and as what."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from graphrec.core.ids import own_spelling
from graphrec.core.ledger import POSTED, UNDATED, Ledger
from graphrec.data import overlap
from graphrec.data.merges import Merge, Merges
from graphrec.serving.recommender import Recommender
from graphrec.store import posted
from graphrec.store.posted import PostedEvent


class AdmittedPost(NamedTuple):
    """A post that the run's intake has let in, with its ids as the run spells them."""

    user: str
    item: str
    time: int
    weight: float
    rejects: bool
    kind: str


class PostIntake:
    """Passes posts through a run's intake, as its next update will."""

    def __init__(self, recommender: Recommender) -> None:
        self._contents, self._users = recommender.contents, recommender.users
        self._items = recommender.catalogue.numbers.exact
        log, cut = self._contents.log, self._contents.cut
        if self._contents.is_live and cut is not None:  # only posts can tell it of the later rows
            log = log.before(cut)
        self._log = log
        self._end = self._contents.provenance.log_time  # an export has no event from after this
        self._last_beyond_end: dict[str, int] = {}
        if log.rows.time is not None:
            self._end = overlap.end_of_exports(log)
            self._last_beyond_end = _last_times_from(self._end, log)

    def admit(self, posts: Sequence[PostedEvent]) -> list[AdmittedPost]:
        """Return the posts that count, less those that an export has already brought."""
        if not posts:
            return []
        ledger = self._contents.policy.admit(posted.as_ledger(posts))[0]
        if any(map(self._may_be_exported, posts)):  # matching goes through the whole log
            ledger = ledger.select(~self._exported(ledger))
        return self._as_posts(ledger)

    def rows_of_guests(self, merges: Sequence[Merge]) -> dict[str, list[AdmittedPost]]:
        """Give all rows in the log of each guest of whose rows these merges move any."""
        users = self._users
        merges = [merge for merge in merges if users.own_spelling(merge.guest) in users.in_log]
        if not merges:
            return {}
        rows = self._log.rows
        is_moved = Merges(merges).applied(rows).user != rows.user
        theirs = self._log.select(torch.isin(rows.user, rows.user[is_moved].unique()))
        theirs = theirs.select(theirs.standing()[1] | theirs.rejects)
        found = defaultdict(list)
        for post in self._as_posts(replace(theirs, rows=theirs.rows.compact())):
            found[post.user].append(post)
        return {guest: sorted(posts, key=lambda post: post.time) for guest, posts in found.items()}

    def _as_posts(self, ledger: Ledger) -> list[AdmittedPost]:
        if self._contents.seen.weight is None:
            ledger = replace(ledger, rows=replace(ledger.rows, weight=None))

        rows = self._contents.policy.weighed(ledger.rows)
        users = [self._users.own_spelling(user) for user in rows.users]
        items = [own_spelling(item, self._items) for item in rows.items]
        weights = [1.0] * len(rows) if rows.weight is None else rows.weight.tolist()
        times = [UNDATED] * len(rows) if rows.time is None else rows.time.tolist()
        rejects = ledger.rejects.tolist()
        places = [0] * len(rows) if rows.kind is None else rows.kind.tolist()
        kinds = [(rows.kinds or [""])[place] for place in places]
        ids = rows.user.tolist(), rows.item.tolist()
        cells = zip(*ids, times, weights, rejects, kinds, strict=True)
        return [
            AdmittedPost._make((users[user], items[item], *rest)) for user, item, *rest in cells
        ]

    def _may_be_exported(self, post: PostedEvent) -> bool:
        """Tell cheaply whether the log could have a row for this post."""
        last = self._last_beyond_end.get(self._users.own_spelling(post.user), UNDATED)
        return post.time < self._end or post.time <= last + overlap.WINDOW

    def _exported(self, posts: Ledger) -> Tensor:
        """Mark the posts that the log has a row for."""
        policy, log = self._contents.policy, self._log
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
