"""A user's own items first: the list to beat where people buy the same things again."""

import torch
from torch import Tensor

from graphrec.core.query import Query
from graphrec.core.scorer import Scorer, among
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
    def __init__(self, heat: Tensor) -> None:
        self.filling = heat / heat.max().clamp_min(1e-30) / 2

    def scores(self, query: Query, items: Tensor | None = None) -> Tensor:
        row, item = query.history.rows, query.history.items
        starts, keys = pointers(row, len(query)), row * len(self.filling) + item
        lateness = (torch.arange(len(row), device=row.device) - starts[row]) / starts.diff()[row]
        scores = self.filling.repeat(len(query))
        scores.scatter_reduce_(0, keys, lateness / 2, "amax", include_self=False)
        scores.index_add_(0, keys, torch.ones_like(lateness))
        return among(scores.view(len(query), -1), items)
