"""Asking the model for one user's scores, with the events that it has not learned."""

from contextlib import suppress
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from graphrec.core.query import Fresh, HistoryIndex, Query
from graphrec.core.scorer import Reasons, Scorer
from graphrec.errors import GraphrecError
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
    """Lets any model answer for fresh events, with no training.

    A model that reads a known user's history gets the longer history. Any other gives a blend of
    the user's scores and those of someone new who has only the fresh events.
    """

    def __init__(self, scorer: Scorer, past: HistoryIndex, width: int) -> None:
        self.scorer, self.past, self.width = scorer, past, width  # the last counts the items
        self.bare = bare(scorer)
        self.users_in_a_block = max(1, SCORES_IN_A_BLOCK // width)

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
            return self._as_learned(user)
        return self.past.continued(user.number, user.fresh)

    def is_silent(self, query: Query) -> np.ndarray:
        """Mark the rows for which the model scores every item outside the history 0."""
        scores = scores_of(self.bare, query, len(self.past.events.items))
        outside = torch.ones_like(scores, dtype=torch.bool)
        outside[query.history.pairs] = False
        return (outside.any(1) & ~(outside & (scores != 0)).any(1)).cpu().numpy()

    def scores(self, user: UserProfile) -> Tensor | None:
        """Score every item. Return None if the model has nothing to go on."""
        if user.number < 0:
            return None if user.fresh is None else self._of_newcomer(user.fresh)
        if user.fresh is None or self._reads_history:
            return self._ask(self.query(user))
        learned, new = self._ask(self._as_learned(user)), self._of_newcomer(user.fresh)
        return learned if new is None else learned.lerp_(new, self._fresh_share(user))

    def of_known(self, users: Tensor) -> Tensor:
        """Score every item for several known users who have no fresh events."""
        return scores_of(self.scorer, self.past.query(users), self.width)

    @torch.no_grad()
    def reasons(self, user: UserProfile, item: int) -> Reasons:
        """Split a score among the items of `query(user).history.of(0)`."""
        if user.fresh is None or self._reads_history:
            return self.scorer.reasons(self.query(user), item)
        history, share = self.query(user).history.of(0), self._fresh_share(user)
        parts = torch.zeros(self.width, device=history.device)
        if user.number >= 0:
            before = self._as_learned(user)
            parts[before.history.of(0)] = (1 - share) * self.scorer.reasons(before, item).items
        if (new := self._of_newcomer(user.fresh)) is not None:
            fresh = user.fresh.items.unique().to(history.device)
            likeness = self.scorer.similarities(item)[fresh].clamp_min(0)
            parts[fresh] += share * new[item] * likeness / likeness.sum().clamp_min(1e-30)
        return Reasons(parts[history], False, {})

    @torch.no_grad()
    def support(self, user: UserProfile, items: Tensor) -> tuple[Tensor, Tensor]:
        """Return the user's m items, and how much each adds to each of k `items`: (k, m).

        Where a score cannot be traced, their likeness stands in.
        """
        query = self.query(user)
        history = query.history.of(0)
        if len(history) and (user.fresh is None or self._reads_history):
            with suppress(GraphrecError):
                return history, self.scorer.support(query, items)
        found = torch.zeros(len(items), len(history), device=history.device)
        with suppress(GraphrecError):
            for row, item in enumerate(items.tolist()):
                found[row] = self.scorer.similarities(item)[history]
        return history, found

    @cached_property
    def _reads_history(self) -> bool:
        query = self.past.query(self.past.events.graph().first_user())
        self._ask(query)
        return query.history.was_read

    def _as_learned(self, user: UserProfile) -> Query:
        return self.past.query(torch.tensor([user.number]))

    def _fresh_share(self, user: UserProfile) -> float:
        """Weight of the fresh events in the blend: √fresh / (√fresh + √learned)."""
        assert user.fresh
        fresh, learned = len(user.fresh.items), int(self.past.pairs.degree[user.number])
        return fresh**0.5 / (fresh**0.5 + learned**0.5)

    def _of_newcomer(self, fresh: Fresh) -> Tensor | None:
        query = self.past.continued(-1, fresh)
        scores = self._ask(query)
        if query.history.was_read:
            return scores
        # A scorer that only looks its users up takes -1 for its first or its last user. Its answer
        # is right for someone new only if it gives everyone the same scores.
        if all(torch.equal(scores, each) for each in self._of_first_and_last_user):
            return scores
        warn("This model does not read histories, so someone new gets popular items.")
        return None

    @cached_property
    def _of_first_and_last_user(self) -> list[Tensor]:
        ends = torch.tensor([[0], [len(self.past.events.users) - 1]])
        return [self._ask(self.past.query(users)) for users in ends]

    def _ask(self, query: Query) -> Tensor:
        return scores_of(self.scorer, query, self.width)[0]
