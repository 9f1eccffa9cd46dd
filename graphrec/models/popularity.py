"""Popularity: the baseline of every result, and the fallback for unknown users."""

from torch import Tensor
from torch_geometric.data import HeteroData

from graphrec.core.graph import INTERACTS, Interactions
from graphrec.models.base import Model, Scorer
from graphrec.settings.models import Settings

RECENT_SHARE = 0.1


class CountScorer(Scorer):
    """The same scores for everyone."""

    def __init__(self, counts: Tensor) -> None:
        self.counts = counts.float()

    def scores(self, users: Tensor) -> Tensor:
        return self.counts.repeat(len(users), 1)

    def candidate_scores(self, users: Tensor, items: Tensor) -> Tensor:
        return self.counts[items]

    def history_scores(self, items: Tensor) -> Tensor:
        return self.counts.clone()


class Popularity(Model):
    """Scores an item by its number of users."""

    counts: Tensor

    def __init__(self, settings: Settings, graph: HeteroData) -> None:
        super().__init__()
        items = graph[INTERACTS].edge_index[1]
        self.register_buffer("counts", items.bincount(minlength=graph["item"].num_nodes))

    def scorer(self) -> Scorer:
        return CountScorer(self.counts)


def popularity(interactions: Interactions, recent: bool = False) -> Tensor:
    """Each item's number of users, or if `recent` that number in the latest tenth of the pairs."""
    counts, times = interactions.item_degrees().float(), interactions.times
    if not recent or times is None or not len(times):
        return counts
    start = times.kthvalue(int(len(times) * (1 - RECENT_SHARE)) + 1).values
    tie_break = counts / (counts.max() + 1)
    return interactions.select(times >= start).item_degrees() + tie_break
