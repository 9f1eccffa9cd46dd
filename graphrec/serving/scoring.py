"""One person's scores: a known user's, a newcomer's, or a known user's who has had more since."""

from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from graphrec.core.query import Fresh, HistoryIndex, Query
from graphrec.core.scorer import Reasons, Scorer
from graphrec.errors import GraphrecError
from graphrec.evaluation.ranking import scores_of
from graphrec.models.terms.term import TermScorer
from graphrec.models.terms.trend import TrendScorer
from graphrec.serving.new_items import NewItemScorer
from graphrec.serving.notes import warn


class Asker(NamedTuple):
    """Someone who wants a list.

    Attributes:
        name: Their id, as the list will show it.
        number: The model's number for them, or -1.
        seen: All items that they have had.
        fresh: Their events that the run has not learned, or None.
        recent: The items of those events, and of any on items that came after the run.
        rejected: The items that they are never offered.
    """

    name: str
    number: int
    seen: np.ndarray
    fresh: Fresh | None = None
    recent: tuple[int, ...] = ()
    rejected: np.ndarray = np.zeros(0, np.int64)


class Scoring:
    """Lets any model answer for fresh events, with no training.

    A model that reads a known user's history gets the longer history. Any other gives a blend of
    the user's scores and those of someone new who has only the fresh events.
    """

    def __init__(self, scorer: Scorer, past: HistoryIndex, width: int) -> None:
        self.scorer, self.past, self.width = scorer, past, width

    @cached_property
    def reads_history(self) -> bool:
        query = self.past.query(self.past.events.graph().first_user())
        self._ask(query)
        return query.history.was_read

    @cached_property
    def bare(self) -> Scorer:
        """The model's own scorer, without the trend and the scores that come from text."""
        scorer = self.scorer
        while isinstance(scorer, TermScorer | NewItemScorer):
            scorer = scorer.inner
        return scorer

    @cached_property
    def trend(self) -> np.ndarray | None:
        """How far the model's trend term lifts each item, or None if it has no such term."""
        scorer = self.scorer.inner if isinstance(self.scorer, NewItemScorer) else self.scorer
        if not isinstance(scorer, TrendScorer):
            return None
        lift = scorer.term.clamp_min(0).cpu().numpy()
        return np.pad(lift, (0, self.width - len(lift)))

    def history(self, asker: Asker) -> np.ndarray:
        """List the distinct items that the asker's scores rest on, learned or not."""
        recent = np.array(asker.recent, np.int64)
        if asker.number < 0:
            return np.unique(recent)
        return np.union1d(self.past.pairs.row(asker.number).cpu().numpy(), recent)

    def is_silent(self, query: Query) -> np.ndarray:
        """Mark the rows for which the model scores every item outside the history 0."""
        scores = scores_of(self.bare, query, len(self.past.events.items))
        speaks, lacks = scores != 0, torch.ones_like(scores, dtype=torch.bool)
        lacks[query.history.pairs] = False
        return (lacks.any(1) & ~(speaks & lacks).any(1)).cpu().numpy()

    def query(self, asker: Asker) -> Query:
        if asker.fresh is None:
            return self.past.query(torch.tensor([asker.number]))
        return self.past.continued(asker.number, asker.fresh)

    def scores(self, asker: Asker) -> Tensor | None:
        """Score every item. Return None if the model has nothing to go on."""
        if asker.number < 0:
            return None if asker.fresh is None else self._of_newcomer(asker.fresh)
        if asker.fresh is None or self.reads_history:
            return self._ask(self.query(asker))
        known, new = self._ask(self.query(_before(asker))), self._of_newcomer(asker.fresh)
        return known if new is None else known.lerp_(new, self._fresh_share(asker))

    def of_known(self, users: Tensor) -> Tensor:
        """Score every item for several known users who have no fresh events."""
        return scores_of(self.scorer, self.past.query(users), self.width)

    @torch.no_grad()
    def reasons(self, asker: Asker, item: int) -> Reasons:
        """Split a score among the items of `query(asker).history.of(0)`."""
        if asker.fresh is None or self.reads_history:
            return self.scorer.reasons(self.query(asker), item)
        history, share = self.query(asker).history.of(0), self._fresh_share(asker)
        parts = torch.zeros(self.width, device=history.device)
        if asker.number >= 0:
            before = self.query(_before(asker))
            parts[before.history.of(0)] = (1 - share) * self.scorer.reasons(before, item).items
        if (new := self._of_newcomer(asker.fresh)) is not None:
            fresh = asker.fresh.items.unique().to(history.device)
            likeness = self.scorer.similarities(item)[fresh].clamp_min(0)
            parts[fresh] += share * new[item] * likeness / likeness.sum().clamp_min(1e-30)
        return Reasons(parts[history], False, {})

    @torch.no_grad()
    def support(self, asker: Asker, items: Tensor) -> tuple[Tensor, Tensor]:
        """Return the asker's items, and how much each speaks for each of `items`: (k, m).

        Where a score cannot be traced, their likeness stands in.
        """
        query = self.query(asker)
        history = query.history.of(0)
        if len(history) and (asker.fresh is None or self.reads_history):
            with suppress(GraphrecError):
                return history, self.scorer.support(query, items)
        found = torch.zeros(len(items), len(history), device=history.device)
        with suppress(GraphrecError):
            for row, item in enumerate(items.tolist()):
                found[row] = self.scorer.similarities(item)[history]
        return history, found

    def _fresh_share(self, asker: Asker) -> float:
        """Roots, as in a normalised graph, so that one event still shows in a long history."""
        assert asker.fresh
        fresh, earlier = len(asker.fresh.items), int(self.past.pairs.degree[asker.number])
        return fresh**0.5 / (fresh**0.5 + earlier**0.5)

    def _of_newcomer(self, fresh: Fresh) -> Tensor | None:
        scores = self._ask(query := self.past.continued(-1, fresh))
        if query.history.was_read or all(torch.equal(scores, each) for each in self._at_the_ends):
            return scores
        warn("This model does not read histories, so someone new gets popular items.")
        return None

    @cached_property
    def _at_the_ends(self) -> list[Tensor]:
        """A scorer that only looks its users up would take -1 for the first or the last one."""
        ends = torch.tensor([[0], [len(self.past.events.users) - 1]])
        return [self._ask(self.past.query(users)) for users in ends]

    def _ask(self, query: Query) -> Tensor:
        return scores_of(self.scorer, query, self.width)[0]


def _before(asker: Asker) -> Asker:
    return asker._replace(fresh=None)
