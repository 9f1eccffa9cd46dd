"""All that `auto` computes from a log before it knows who is asking.

A signal is a feature of the ranker. Its name is its family, and after any comma its variant.
"""

from dataclasses import replace
from typing import cast

import torch
from torch import Tensor

from graphrec.core.clock import Clock, decay
from graphrec.core.events import Events, damped
from graphrec.core.features.content import Content
from graphrec.core.graph import Graph
from graphrec.models.auto.retrievers import NeighborTable, RandomWalk, Retriever, TextMatch
from graphrec.ops.topk import top_k

TRENDING = "trending, 1/2"  # the variant that stands for all
LEAST_FADE = 1e-6

# Half-lives, in periods of the log's clock.
_OF_EVENTS = {"1/128": 1 / 128, "1/32": 1 / 32, "1/8": 1 / 8, "1/2": 1 / 2, "2": 2.0}
_OF_NEW_BUYERS = {"1/16": 1 / 16, "1/2": 1 / 2}

_WEIGHTINGS_WITH_TIMES = {
    "ease": ("whole", "faded", "latest"),
    "recent ease": ("whole", "faded"),
    "walk": ("whole", "latest"),
    "recent walk": ("whole", "faded"),
    "follows": ("whole", "faded", "latest"),
}


class Signals(torch.nn.Module):
    """The retrievers that a log allows, and the features of its items."""

    weightings: dict[str, tuple[str, ...]]  # by retriever, those of the histories that it runs on
    item_features: Tensor  # (items, n), in the order of `item_feature_names`
    cold: Tensor  # which items nobody has had

    def __init__(self, events: Events, table_items: int) -> None:
        super().__init__()
        self.clock, self.items = Clock.of(events), len(events.items)
        features = _item_features(events, self.clock)
        cold = events.graph().item_degrees() == 0
        self.item_feature_names = list(features)
        table = torch.stack([*features.values()], 1)
        self.register_buffer("item_features", table, persistent=False)
        self.register_buffer("cold", cold, persistent=False)

        demand = features["popularity"].exp() + features.get(TRENDING, cold * 0.0).exp()
        commonest = top_k(demand[None], min(table_items, int((~cold).sum())))[1][0]
        graph = self._weighted_graph(events)
        walk = RandomWalk(graph)
        retrievers = {"ease": NeighborTable(commonest, self.items), "walk": walk}
        if self.clock:
            retrievers["recent ease"] = NeighborTable(commonest, self.items)
            retrievers["recent walk"] = RandomWalk(self._weighted_graph(events, faded=True))
            retrievers["follows"] = NeighborTable(commonest, self.items)
        else:
            retrievers["long walk"] = RandomWalk(graph, rounds=2)
        self.content = None if events.items.features is None else Content(events)
        if self.content:
            retrievers["text"] = TextMatch(self.content, walk)
        self.relations = torch.nn.ModuleDict(retrievers)  # stored runs have them under this name

        weightings = _WEIGHTINGS_WITH_TIMES if self.clock else {}
        self.weightings = {name: weightings.get(name, ("whole",)) for name in retrievers}

    def fit(self, events: Events) -> None:
        """Fit the retrievers that have weights of their own."""
        self.table("ease").fit_ease(self._weighted_graph(events))
        if self.clock:
            self.table("recent ease").fit_ease(self._weighted_graph(events, faded=True))
            self.table("follows").fit_transitions(events)
        if self.content:
            self.content.fit(events)

    def retriever(self, name: str) -> Retriever:
        return cast(Retriever, self.relations[name])

    def table(self, name: str = "ease") -> NeighborTable:
        """Return one of the tables. All have the same `reach`."""
        return cast(NeighborTable, self.relations[name])

    def _weighted_graph(self, events: Events, faded: bool = False) -> Graph:
        weight = events.weight
        if faded and self.clock:
            fade = decay(self.clock.ages(events.columns["time"]), 1).clamp_min(LEAST_FADE)
            weight = fade if weight is None else fade * weight
        graph = events.graph(weight)
        return graph if graph.weight is None else replace(graph, weight=damped(graph.weight))


def family(signal: str) -> str:
    return signal.partition(",")[0]


def _item_features(events: Events, clock: Clock | None) -> dict[str, Tensor]:
    graph, item, size = events.graph(), events.item.long(), len(events.items)

    def log_share(counts: Tensor) -> Tensor:
        return (counts / counts.sum().clamp_min(1e-300) * 1e5 + 0.1).log().float()

    def trend(items: Tensor, ages: Tensor, half_life: float) -> Tensor:
        return log_share(items.bincount(decay(ages.double(), half_life), size))

    buyers = graph.item_degrees().float()
    purchases = item.bincount(minlength=size).float()
    features = {
        "popularity": log_share(buyers),
        "repeat rate": ((purchases + 2) / (buyers + 2)).log(),
    }
    if clock is None or graph.time is None:
        return features

    ages, pair_ages = clock.ages(events.columns["time"]), clock.ages(graph.time)
    for name, half_life in _OF_EVENTS.items():
        features[f"trending, {name}"] = trend(item, ages, half_life)
    for name, half_life in _OF_NEW_BUYERS.items():
        features[f"trending, new buyers {name}"] = trend(graph.pairs[1], pair_ages, half_life)
    for name, reduce in (("first event", "amax"), ("last event", "amin")):
        age = torch.zeros(size).scatter_reduce_(0, item, ages, reduce, include_self=False)
        features[f"item's age, {name}"] = (100 * age).log1p()
    return features
