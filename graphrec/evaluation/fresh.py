"""How any scorer answers for events that it has not learned, in evaluation and in serving alike.

A scorer that reads a known user's history gets the longer history. Any other gives a blend of the
user's scores and those of someone new who has only the fresh events.
"""

from functools import cached_property
from typing import TypeVar

import torch
from torch import Tensor

from graphrec.core.query import Fresh, HistoryIndex, Query
from graphrec.core.scorer import Scorer
from graphrec.evaluation.ranking import scores_of

Count = TypeVar("Count", float, Tensor)


def fresh_share(fresh: Count, learned: Count) -> Count:
    """Weight of the fresh events in the blend: √fresh / (√fresh + √learned)."""
    return fresh**0.5 / (fresh**0.5 + learned**0.5)


class FreshEvents:
    """Finds out, by asking it, what a scorer does with a history. It scores `width` items."""

    def __init__(self, scorer: Scorer, past: HistoryIndex, width: int | None = None) -> None:
        self.scorer, self.past, self.width = scorer, past, width or len(past.events.items)

    @cached_property
    def reads_history(self) -> bool:
        """Whether a known user's scores rest on the query's history."""
        return self._reads(self.past.query(self.past.events.graph().first_user()))

    @cached_property
    def is_shared(self) -> bool:
        """Whether it reads no history, and gives everyone the same scores."""
        if self.reads_history or self._reads(self._newcomer()):
            return False
        ends = torch.tensor([[0], [len(self.past.events.users) - 1]])
        first, last = (scores_of(self.scorer, self.past.query(each), self.width) for each in ends)
        return torch.equal(first, last)

    @cached_property
    def scores_newcomers(self) -> bool:
        """Whether its answer for the user -1 is right, and not that of its first or last user."""
        return self.is_shared or self._reads(self._newcomer())

    def _newcomer(self) -> Query:
        item = int(self.past.events.graph().item[0])
        return self.past.continued(-1, Fresh.of([item], [None], [1.0]))

    def _reads(self, query: Query) -> bool:
        scores_of(self.scorer, query, self.width)
        return query.history.was_read
