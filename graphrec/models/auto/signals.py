"""Every signal that a log gives at one moment.

A signal's name is its family, and after any comma its variant.
"""

from dataclasses import replace

import torch
from torch import Tensor

from graphrec.core.clock import Clock
from graphrec.core.events import Events
from graphrec.core.features.content import Content
from graphrec.core.graph import Graph
from graphrec.models.auto.relations import Relation, Table, TextMatch, Walk
from graphrec.ops.topk import top_k

_TRENDS = {"1/128": 1 / 128, "1/32": 1 / 32, "1/8": 1 / 8, "1/2": 1 / 2, "2": 2.0}  # in periods
# The weighings of a history that each relation is asked with, where the log has times.
_QUESTIONS = {
    "ease": ("whole", "faded", "latest"),
    "recent ease": ("whole", "faded"),
    "walk": ("whole", "latest"),
    "recent walk": ("whole", "faded"),
    "follows": ("whole", "faded", "latest"),
}


class Signals(torch.nn.Module):
    """Relations between items, and what is known of each item alone.

    Attributes:
        relations: EASE, walks, what follows what, and text, by name.
        questions: For each relation, the weighings of a history that it is asked with.
        of_items: Of shape (items, n), in the order of `item_names`.
        cold: Which items nobody has had.
    """

    of_items: Tensor
    cold: Tensor

    def __init__(self, events: Events, most_items: int) -> None:
        super().__init__()
        self.clock, self.size = Clock.of(events), len(events.items)
        columns, cold = _item_signals(events, self.clock), events.graph().item_degrees() == 0
        self.item_names = list(columns)
        self.register_buffer("of_items", torch.stack([*columns.values()], 1), persistent=False)
        self.register_buffer("cold", cold, persistent=False)

        heat = columns["popularity"].exp() + columns.get("trending, 1/2", cold * 0.0).exp()
        reach = top_k(heat[None], min(most_items, int((~cold).sum())))[1][0]
        walk = Walk(self._graph(events))
        relations = {"ease": Table(reach, self.size), "walk": walk}
        if self.clock:
            relations["recent ease"] = Table(reach, self.size)
            relations["recent walk"] = Walk(self._graph(events, recent=True))
            relations["follows"] = Table(reach, self.size)
        else:
            relations["long walk"] = Walk(self._graph(events), rounds=2)
        self.content = None if events.items.features is None else Content(events)
        if self.content:
            relations["text"] = TextMatch(self.content, walk)
        self.relations = torch.nn.ModuleDict(relations)
        ways = _QUESTIONS if self.clock else {}
        self.questions = {name: ways.get(name, ("whole",)) for name in relations}

    def fit(self, events: Events) -> None:
        """Solve the relations."""
        self.table("ease").solve_ease(self._graph(events))
        if self.clock:
            self.table("recent ease").solve_ease(self._graph(events, recent=True))
            self.table("follows").count_following(events)
        if self.content:
            self.content.fit(events)

    def relation(self, name: str) -> Relation:
        found = self.relations[name]
        assert isinstance(found, Relation)
        return found

    def table(self, name: str) -> Table:
        found = self.relations[name]
        assert isinstance(found, Table)
        return found

    def _graph(self, events: Events, recent: bool = False) -> Graph:
        weight = events.weight
        if recent and self.clock:
            fade = torch.exp2(-self.clock.ages(events.columns["time"])).clamp_min(1e-6)
            weight = fade if weight is None else fade * weight
        graph = events.graph(weight)
        return graph if graph.weight is None else replace(graph, weight=(1 + graph.weight).log2())


def _item_signals(events: Events, clock: Clock | None) -> dict[str, Tensor]:
    graph, item, size = events.graph(), events.item.long(), len(events.items)

    def log_share(counts: Tensor) -> Tensor:
        return (counts / counts.sum().clamp_min(1e-300) * 1e5 + 0.1).log().float()

    def faded(items: Tensor, ages: Tensor, half_life: float) -> Tensor:
        return log_share(items.bincount(torch.exp2(-ages.double() / half_life), size))

    buyers, counts = graph.item_degrees().float(), item.bincount(minlength=size).float()
    found = {"popularity": log_share(buyers), "repeat rate": ((counts + 2) / (buyers + 2)).log()}
    if clock is None or graph.time is None:
        return found
    ages, first = clock.ages(events.columns["time"]), clock.ages(graph.time)
    found |= {f"trending, {name}": faded(item, ages, each) for name, each in _TRENDS.items()}
    for name, half_life in (("1/16", 1 / 16), ("1/2", 1 / 2)):
        found[f"trending, new buyers {name}"] = faded(graph.pairs[1], first, half_life)
    for name, end in (("first event", "amax"), ("last event", "amin")):
        extreme = torch.zeros(size).scatter_reduce_(0, item, ages, end, include_self=False)
        found[f"item's age, {name}"] = (100 * extreme).log1p()
    return found
