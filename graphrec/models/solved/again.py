"""A user's own items first: the list to beat where people buy the same things again."""

import torch
from torch import Tensor

from graphrec import Query, Scorer
from graphrec.core.scorer import among
from graphrec.models.solved.trending import Trending
from graphrec.ops.sparse import pointers


class Again(Trending):
    """What each user has had most often, filled up with what is trending.

    An item scores the user's number of events with it. The later last event breaks a tie.
    """

    needs = frozenset()
    accepts = Trending.accepts | {"time"}

    def scorer(self) -> Scorer:
        return AgainScorer(self.heat)


class AgainScorer(Scorer):
    """A user's own item scores its count, plus up to ½ for recency. Others score up to ½."""

    def __init__(self, heat: Tensor) -> None:
        self.filling = heat / heat.max().clamp_min(1e-30) / 2

    def scores(self, query: Query, items: Tensor | None = None) -> Tensor:
        history = query.history
        row, starts = history.rows, pointers(history.rows, len(query))
        recency = (torch.arange(len(row), device=row.device) - starts[row]) / starts.diff()[row]
        counts = history.by_pair(history.is_target.float())
        scores = self.filling.repeat(len(query), 1)
        own = counts + history.by_pair(recency * history.is_target, "amax") / 2
        scores[history.pairs] = own.where(counts > 0, scores[history.pairs])
        return among(scores, items)
