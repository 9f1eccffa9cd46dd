"""Popularity: the baseline of every result, and the fallback for unknown users."""

import torch
from torch import Tensor

from graphrec import Events, FitContext, Model, Scorer, SharedScorer, SolvedSettings

RECENT_SHARE = 0.1


class Popularity(Model):
    """The most popular items, for everyone.

    An item scores its number of users.
    """

    Settings, role = SolvedSettings, "baseline"
    accepts = frozenset({"features", "text"})
    counts: Tensor

    def __init__(self, settings: SolvedSettings, events: Events) -> None:
        super().__init__(settings, events)
        self.register_buffer("counts", torch.zeros(len(events.items), dtype=torch.long))

    def fit(self, events: Events, context: FitContext) -> None:
        self.counts.copy_(events.graph().item_degrees())

    def scorer(self) -> Scorer:
        return SharedScorer(self.counts)


def popularity(events: Events, recent: bool = False) -> Tensor:
    """Count each item's users, or if `recent` only those in the latest tenth of the pairs."""
    graph = events.graph()
    counts, times = graph.item_degrees().float(), graph.time
    if not recent or times is None or not len(times):
        return counts
    start = times.kthvalue(int(len(times) * (1 - RECENT_SHARE)) + 1).values
    tie_break = counts / (counts.max() + 1)
    return graph.item[times >= start].bincount(minlength=len(counts)) + tie_break
