"""All that `auto` computes from a log before it knows who is asking.

A signal is a feature of the ranker. Its name is its family, and after any comma its variant.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from scipy.sparse import csr_array
from torch import Tensor

from graphrec.core.clock import Clock, decay
from graphrec.core.events import Events, damped
from graphrec.core.features.content import Content
from graphrec.core.graph import Graph
from graphrec.models.auto import item_features, relations
from graphrec.models.auto.item_features import TRENDING
from graphrec.models.auto.live import LiveCounts
from graphrec.models.auto.retrievers import Likeness, NeighborLists, RandomWalk, TextMatch
from graphrec.ops.topk import top_k

LEAST_FADE = 1e-6

_MOST_KINDS = 4  # besides the target's. Rarer ones count only as evidence of no particular kind
_SIMPLE_VOTERS = ("popularity", "trending", "own count", "own share", "own visits")
_NEIGHBORS_BESIDE_EXACT_WALKS = 512

# For each retriever, the `UserHistoryFeatures.weightings` that it is run with.
_WITHOUT_TIMES = dict.fromkeys(("ease", "walk", "long walk"), ("whole",))
_WITH_TIMES = {
    "ease": ("whole", "faded", "latest"),
    "walk": ("whole", "latest"),
    "recent ease": ("whole", "faded"),
    "recent walk": ("whole", "faded"),
    "follows": ("whole", "faded", "latest"),
}
_BY_STEPS = ("whole", "last few", "last")
_IN_ORDER = dict.fromkeys(("walk", "next", "ahead", "behind", "two steps", "likeness"), _BY_STEPS)


class Signals(torch.nn.Module):
    """The retrievers that a log and its question allow, and the features of its items.

    Attributes:
        in_order: Whether the question is each user's next event.
        kinds: The commonest kinds of event that are no target, by name, with their numbers.
        weightings: For each retriever, the weightings of a history that it is run with.
        item_features: Of shape (items + 1, n), in the order of `item_feature_names`. The last row
            is for any item that came after the fit.
        cold: Which items nobody has had.
    """

    item_features: Tensor
    cold: Tensor

    def __init__(
        self,
        events: Events,
        settings: Any,
        in_order: bool = False,
        kinds: dict[str, int] | None = None,
    ) -> None:
        super().__init__()
        self.settings, self.in_order, self.items = settings, in_order, len(events.items)
        self.nodes = len(events.users) + self.items
        self.clock, self.has_target = Clock.of(events), bool(events.target)
        self.kinds, self._events = kinds or _commonest_evidence(events), events
        self._targets = targets = events.targets()
        self.register_buffer("cold", events.all_kinds.graph().item_degrees() == 0, persistent=False)

        features = item_features.of_demand(targets, self.clock, self._ages(targets))
        features |= item_features.of_order(events.all_kinds) if in_order else {}
        if events.target:
            features |= item_features.of_kinds(events, list(self.kinds), self.clock)
        table = torch.stack([*features.values()], 1)
        table = torch.cat([table, table.amin(0, keepdim=True)])
        self.item_feature_names = list(features)
        self.register_buffer("item_features", table, persistent=False)

        self.content = None if events.items.features is None else Content(events.all_kinds)
        self.live = LiveCounts(events, self.clock) if in_order and self.clock else None
        self.weightings = self._weightings()
        self.relations = torch.nn.ModuleDict()  # stored runs have the retrievers under this name
        for name in self.weightings:
            self.relations[_key(name, self.kinds)] = self._unfitted(name)

    def fit(self) -> None:
        """Fit the retrievers that have weights of their own."""
        for name, relation in self._relations():
            retriever = self.retriever(name)
            if isinstance(retriever, Likeness):
                retriever.vectors = relations.embedding(relation).to(retriever.vectors)
            else:
                retriever.take(relation)
        if self.content:
            self.content.fit(self._events.all_kinds)

    def retriever(self, name: str) -> Any:
        return self.relations[_key(name, self.kinds)]

    @cached_property
    def exact_walk(self) -> tuple[RandomWalk]:
        """The walk on the whole graph, for text and `similar`. A tuple keeps it unsaved."""
        return (RandomWalk(self._graph(self._events.all_kinds)).to(self.cold.device),)

    @cached_property
    def demand(self) -> dict[str, Tensor]:
        """By signal, the shares of demand that are a ranking by themselves: (items + 1)."""
        columns = zip(self.item_feature_names, self.item_features.T, strict=True)
        return {name: column.exp() for name, column in columns if is_simple_voter(name)}

    @cached_property
    def in_demand(self) -> Tensor:
        """The items that any user may get by those signals alone."""
        shares = torch.stack([*self.demand.values()])[:, :-1].masked_fill(self.cold, -torch.inf)
        count = self.settings.candidates
        best = top_k(shares, count // 4)[1].flatten(), top_k(shares.sum(0)[None], count)[1][0]
        items = torch.cat(best).unique()
        return items[items >= 0]

    def _weightings(self) -> dict[str, tuple[str, ...]]:
        weightings: dict[str, tuple[str, ...]] = {}
        weightings |= _IN_ORDER if self.in_order else _WITH_TIMES if self.clock else _WITHOUT_TIMES
        if self.in_order:
            weightings["recent walk"] = ("last few",)
        if self.has_target:
            of_evidence = ("evidence", "recent evidence") if self.clock else ("evidence",)
            weightings |= {f"{kind} to target": (f"kind {kind}",) for kind in self.kinds}
            weightings["walk of all kinds"] = ("whole", *of_evidence)
            weightings["ease of all kinds"] = ("whole", *of_evidence)
            weightings["likeness"] = (*weightings.get("likeness", ("whole",)), *of_evidence)
        return weightings | ({"text": ("whole",)} if self.content else {})

    def _unfitted(self, name: str) -> torch.nn.Module:
        if self.content and name == "text":
            return TextMatch(self.content)
        if self._walks_exactly and name in ("walk", "recent walk", "long walk"):
            graph = self._graph(self._learned, faded=name == "recent walk")
            return RandomWalk(graph, rounds=1 + (name == "long walk"))
        return Likeness(self.items) if name == "likeness" else NeighborLists(self.items)

    @property
    def _walks_exactly(self) -> bool:
        return not self.settings.neighbors

    @property
    def _learned(self) -> Events:
        """The rows behind the retrievers that are not about kinds. Order is that of all kinds."""
        return self._events.all_kinds if self.in_order else self._targets

    def _relations(self) -> Iterator[tuple[str, csr_array]]:
        """Compute each stored retriever's matrix, one at a time."""
        count, rows = self.settings.neighbors or _NEIGHBORS_BESIDE_EXACT_WALKS, self._learned
        graph = self._graph(rows)
        faded = self._graph(rows, faded=True) if "recent walk" in self.weightings else None
        if not self._walks_exactly:
            yield "walk", (walk := relations.walk(graph, graph, count))
            if faded is None:
                yield "long walk", relations.two_steps(walk, count)
            else:
                yield "recent walk", relations.walk(faded, faded, count)
        if self.in_order:
            yield from _of_order(rows, count)
        else:
            yield "ease", relations.ease(graph, self._commonest(graph), count)
        if "follows" in self.weightings and faded is not None:
            yield "recent ease", relations.ease(faded, self._commonest(graph), count)
            ahead = {gap: gap**-0.5 for gap in range(1, 11)}
            behind = {-gap: weight / 2 for gap, weight in ahead.items()}
            yield "follows", relations.nearby(rows, ahead | behind, (0.75, 0.25), count)
        if self.has_target:
            yield from self._of_kinds(count)

    def _of_kinds(self, count: int) -> Iterator[tuple[str, csr_array]]:
        events = self._events.all_kinds
        targets, everything = self._graph(self._targets), self._graph(events)
        for kind in self.kinds:
            graph = self._graph(events.select(events.of_kinds({kind})))
            yield f"{kind} to target", relations.walk(graph, targets, count)
        yield "ease of all kinds", relations.ease(everything, self._commonest(everything), count)
        yield "walk of all kinds", (walk := relations.walk(everything, everything, count))
        if not self.in_order:
            walk.setdiag(0)
            yield "likeness", relations.scaled(walk + walk.T, 0.5, 0.5)

    def _commonest(self, graph: Graph) -> Tensor:
        """Pick the items among which EASE is solved."""
        demand = self.demand["popularity"] + self.demand.get(TRENDING, 0)
        count = min(self.settings.table_items, int(graph.item_degrees().count_nonzero()))
        return top_k(demand[None, :-1].cpu(), count)[1][0]

    def _ages(self, events: Events) -> Tensor | None:
        """Count each event's age in periods. A log in order with no times goes by its rows."""
        if self.clock:
            return self.clock.ages(events.columns["time"])
        return torch.linspace(10, 0, len(events)) if self.in_order else None

    def _graph(self, events: Events, faded: bool = False) -> Graph:
        weight = events.weight
        if faded and (ages := self._ages(events)) is not None:
            fade = decay(ages, 1).clamp_min(LEAST_FADE)
            weight = fade if weight is None else fade * weight
        graph = events.graph(weight)
        return graph if graph.weight is None else replace(graph, weight=damped(graph.weight))


def family(signal: str) -> str:
    return signal.partition(",")[0]


def is_simple_voter(signal: str) -> bool:
    """Tell whether a signal that comes from no retriever is a ranking by itself."""
    return family(signal) in _SIMPLE_VOTERS


def _of_order(events: Events, count: int) -> Iterator[tuple[str, csr_array]]:
    ahead = {gap: 1 / gap for gap in range(1, 9)}
    behind = {-gap: weight for gap, weight in ahead.items()}
    yield "next", relations.nearby(events, {1: 1.0}, (0.5, 0.2), count)
    yield "ahead", relations.nearby(events, ahead, (0.5, 0.3), count)
    yield "behind", relations.nearby(events, behind, (0.5, 0.3), count)
    near = relations.nearby(events, ahead | behind, (0.5, 0.5), len(events.items))
    yield "two steps", relations.two_steps(near, count)
    yield "likeness", near


def _commonest_evidence(events: Events) -> dict[str, int]:
    """Pick the kinds that get signals of their own, in the order of their names."""
    if not events.target or events.kind is None:
        return {}
    kinds = {kind: n for n, kind in enumerate(events.kinds) if kind not in ("", *events.target)}
    counts = events.kind.bincount(minlength=len(events.kinds))
    return dict(sorted(sorted(kinds.items(), key=lambda each: -counts[each[1]])[:_MOST_KINDS]))


def _key(name: str, kinds: dict[str, int]) -> str:
    """Name a retriever's weights. A kind is the user's text, so its number stands for it."""
    kind = name.removesuffix(" to target")
    return f"kind {kinds[kind]} to target" if kind != name else name
