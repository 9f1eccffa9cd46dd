"""Asking the model for one user's scores, with the events that it has not learned."""

import copy
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from graphrec.core.query import Fresh, HistoryIndex, Query
from graphrec.core.scorer import Reasons, Scorer
from graphrec.core.stream import Moment, Stream
from graphrec.errors import GraphrecError
from graphrec.evaluation.fresh import FreshEvents, fresh_share
from graphrec.evaluation.ranking import scores_of
from graphrec.models.terms import TermScorer, TrendScorer
from graphrec.serving.catalogue import NO_ITEMS
from graphrec.serving.item_text import NewItemScorer
from graphrec.serving.notes import warn
from graphrec.serving.users import UserProfile

SCORES_IN_A_BLOCK = 4_000_000


def bare(scorer: Scorer) -> Scorer:
    """Find the model's own scorer, without the trend and the scores that come from text."""
    while isinstance(scorer, TermScorer):
        scorer = scorer.inner
    return scorer


class Scoring:
    """Lets any model answer for fresh events, with no training, as `evaluation.fresh` describes.

    Attributes:
        width: The number of items in the catalogue, which every row of scores has.
        stream: What all users have posted, if the run counts that and there is any.
    """

    def __init__(self, scorer: Scorer, past: HistoryIndex) -> None:
        self.scorer, self.past, self.bare = scorer, past, bare(scorer)
        self.width = self._own_items = len(past.events.items)
        self.stream: Stream | None = None
        self._fresh = FreshEvents(scorer, past)

    def widened(self, scorer: Scorer, width: int) -> Self:
        """Answer for a longer catalogue, with a scorer that may describe some of its new items."""
        other = copy.copy(self)
        other.scorer, other.width = scorer, width
        vars(other).pop("trend", None)
        return other

    def with_stream(self, stream: Stream | None) -> Self:
        other = copy.copy(self)
        other.stream = stream
        return other

    @property
    def users_in_a_block(self) -> int:
        return max(1, SCORES_IN_A_BLOCK // self.width)

    @property
    def is_live(self) -> bool:
        """Whether the model's queries have the stream."""
        return self.stream is not None and self.scorer.live and self._takes_whole_history

    @property
    def readable_items(self) -> int:
        """The number of the first items, which the model can meet in a history."""
        return self.stream.items if self.stream and self.is_live else self._own_items

    def unscored(self, live: bool) -> np.ndarray:
        """List the new items that have no text to score them by, nor if `live` any event."""
        if self.width == self._own_items:
            return NO_ITEMS
        is_scored = np.arange(self.width) < self._own_items
        if isinstance(self.scorer, NewItemScorer):
            is_scored[self.scorer.described] = True
        if live and self.stream:
            has_event = self.stream.first_positions <= len(self.stream)
            is_scored[: self.stream.items] |= has_event.numpy()
        return np.flatnonzero(~is_scored)

    @cached_property
    def trend(self) -> np.ndarray | None:
        """How far the model's trend term lifts each item, or None if it has no such term."""
        scorer = self.scorer.inner if isinstance(self.scorer, NewItemScorer) else self.scorer
        if not isinstance(scorer, TrendScorer):
            return None
        lift = scorer.term.clamp_min(0).cpu().numpy()
        return np.pad(lift, (0, self.width - len(lift)))

    def learned_items(self, user: UserProfile) -> np.ndarray:
        """List the user's items that the model has learned from."""
        if user.number < 0:
            return NO_ITEMS
        return self.past.pairs.row(user.number).cpu().numpy()

    def history(self, user: UserProfile) -> np.ndarray:
        """List the distinct items that the user's scores rest on, learned or recent."""
        return np.union1d(self.learned_items(user), np.array(user.recent, np.int64))

    def query(self, user: UserProfile) -> Query:
        if user.fresh is None:
            return self._of_known(torch.tensor([user.number]))
        if self.stream is None or not self.is_live:
            return self.past.continued(user.number, user.fresh)
        fresh = _dated(user.fresh, int(self.stream.now(torch.tensor(len(self.stream)))))
        return at_the_end(self.stream, self.past.continued(user.number, fresh))

    def is_silent(self, query: Query) -> np.ndarray:
        """Mark the rows for which the model scores every item outside the history 0."""
        scores = scores_of(self.bare, query, len(self.past.events.items))
        outside = torch.ones_like(scores, dtype=torch.bool)
        outside[query.history.pairs] = False
        return (outside.any(1) & ~(outside & (scores != 0)).any(1)).cpu().numpy()

    def scores(self, user: UserProfile) -> Tensor | None:
        """Score every item. Return None if the model has nothing to go on."""
        if user.fresh is None:
            return None if user.number < 0 else self._ask(self.query(user))[0]
        if user.number < 0:
            return self._of_newcomer(user)
        if self._takes_whole_history:
            return self._ask(self.query(user))[0]
        learned, new = self.of_known(torch.tensor([user.number]))[0], self._of_newcomer(user)
        return learned if new is None else learned.lerp_(new, self._fresh_share(user))

    def of_known(self, users: Tensor) -> Tensor:
        """Score every item for several known users who have no fresh events."""
        return self._ask(self._of_known(users))

    def similarities(self, item: int) -> Tensor:
        """Give every item's likeness to one. An item that came only with events is like none."""
        if item >= self._described_items:
            return torch.zeros(self.width, device=self.past.device)
        return self._padded(self.scorer.similarities(item))

    @torch.no_grad()
    def reasons(self, user: UserProfile, item: int) -> Reasons:
        """Split a score among the items of `query(user).history.of(0)`."""
        if user.fresh is None or self._fresh.reads_history or self.is_live:
            return self.scorer.reasons(self.query(user), item)
        history, share = self.query(user).history.of(0), self._fresh_share(user)
        parts = torch.zeros(self.width, device=history.device)
        if user.number >= 0:
            before = self._of_known(torch.tensor([user.number]))
            parts[before.history.of(0)] = (1 - share) * self.scorer.reasons(before, item).items
        if (new := self._of_newcomer(user)) is not None:
            fresh = user.fresh.items.unique().to(history.device)
            likeness = self.similarities(item)[fresh].clamp_min(0)
            parts[fresh] += share * new[item] * likeness / likeness.sum().clamp_min(1e-30)
        return Reasons(parts[history], False, {})

    @torch.no_grad()
    def support(self, user: UserProfile, items: Tensor) -> tuple[Tensor, Tensor]:
        """Return the user's m items, and how much each adds to each of k `items`: (k, m).

        Where a score cannot be traced, their likeness stands in.
        """
        query = self.query(user)
        history = query.history.of(0)
        if len(history) and (user.fresh is None or self._fresh.reads_history):
            with suppress(GraphrecError):
                return history, self.scorer.support(query, items)
        found = torch.zeros(len(items), len(history), device=history.device)
        with suppress(GraphrecError):
            for row, item in enumerate(items.tolist()):
                found[row] = self.similarities(item)[history]
        return history, found

    @property
    def _takes_whole_history(self) -> bool:
        return self._fresh.reads_history or self._fresh.is_shared

    @property
    def _described_items(self) -> int:
        """The number of items that the scorer scores without a stream."""
        return self.scorer.width if isinstance(self.scorer, NewItemScorer) else self._own_items

    def _of_known(self, users: Tensor) -> Query:
        query = self.past.query(users)
        return at_the_end(self.stream, query) if self.stream and self.is_live else query

    def _fresh_share(self, user: UserProfile) -> float:
        assert user.fresh
        return fresh_share(float(len(user.fresh.items)), float(self.past.pairs.degree[user.number]))

    def _of_newcomer(self, user: UserProfile) -> Tensor | None:
        """Score for someone new who has only the user's fresh events."""
        if self._fresh.scores_newcomers:
            return self._ask(self.query(user._replace(number=-1)))[0]
        warn("This model does not read histories, so someone new gets popular items.")
        return None

    def _ask(self, query: Query) -> Tensor:
        width = max(self._described_items, self.readable_items)
        return self._padded(scores_of(self.scorer, query, width))

    def _padded(self, scores: Tensor) -> Tensor:
        lacking = self.width - scores.size(-1)
        return pad(scores, (0, lacking)) if lacking else scores


def at_the_end(stream: Stream, query: Query) -> Query:
    """Ask a query after all of a stream's events."""
    positions = torch.full((len(query),), len(stream))
    now = stream.now(positions).to(query.users.device)
    return replace(query, time=now, live=Moment(stream, positions))


def _dated(fresh: Fresh, now: int) -> Fresh:
    """Let the undated events, such as a basket's, happen `now` and after the user's others."""
    latest = max([now, *(time for time in fresh.times if time is not None)])
    return fresh._replace(times=[latest if time is None else time for time in fresh.times])
