"""Item-to-item retrievers: linear models that score items, given users' weighted histories."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import torch
from scipy.sparse import csr_array
from torch import Tensor

from graphrec.core.features.content import Content
from graphrec.core.graph import Graph
from graphrec.ops.pairs import expand_ranges
from graphrec.ops.sparse import normalized_weights, pointers, spmm

_WALK_WEIGHT = 4.0  # in a text's match, as a multiple of the history's own weight
_NOISE = 1e-6  # in a text's match, likewise
_FEW_HISTORIES = 4
_PUSH_COST = 10  # of following an edge from its source, against its share of a whole product


class Entries(NamedTuple):
    """w sparse matrices of `size` rows by items, with one pattern. Equal cells add up.

    They hold histories in w weightings, or the scores that a retriever gives for those.
    """

    row: Tensor
    item: Tensor
    values: Tensor  # of shape (w, entries)
    size: int

    @classmethod
    def of_single(cls, items: Tensor) -> Self:
        """Make a history of each item alone, at weight 1."""
        row = torch.arange(len(items), device=items.device)
        return cls(row, items, torch.ones(1, len(items), device=items.device), len(items))

    def to(self, device: torch.device) -> "Entries":
        return Entries(self.row.to(device), self.item.to(device), self.values.to(device), self.size)

    def dense(self, items: int) -> Tensor:
        """Give the matrices in full: (w, size, items)."""
        full = self.values.new_zeros(len(self.values), self.size * items)
        full.index_add_(1, self.row * items + self.item, self.values)
        return full.view(-1, self.size, items)


class Retriever(torch.nn.Module, ABC):
    @abstractmethod
    def between(self, sources: Tensor, targets: Tensor) -> Tensor:
        """Return what each of m `sources`, at weight 1, adds to each of k `targets`: (k, m)."""


class NeighborLists(Retriever):
    """Each item's strongest neighbours, as a CSR matrix. Its cost follows the history alone."""

    rowptr: Tensor
    col: Tensor
    value: Tensor

    def __init__(self, items: int) -> None:
        super().__init__()
        self.register_buffer("rowptr", torch.zeros(items + 1, dtype=torch.long))
        self.register_buffer("col", torch.zeros(0, dtype=torch.int32))
        self.register_buffer("value", torch.zeros(0))

    def take(self, relation: csr_array) -> None:
        self.rowptr = torch.from_numpy(relation.indptr).to(self.rowptr)
        self.col = torch.from_numpy(relation.indices).to(self.col)
        self.value = torch.from_numpy(relation.data).to(self.value)

    def forward(self, histories: Entries) -> Entries:
        starts = self.rowptr[histories.item]
        source, places = expand_ranges(starts, self.rowptr[histories.item + 1] - starts)
        weights = histories.values.gather(1, source.expand(len(histories.values), -1))
        scores = weights.mul_(self.value.index_select(0, places))
        row, item = histories.row.index_select(0, source), self.col.index_select(0, places)
        return Entries(row, item, scores, histories.size)

    def between(self, sources: Tensor, targets: Tensor) -> Tensor:
        source, item, scores, _ = self(Entries.of_single(sources))
        target, entry = (item == targets.unsqueeze(1)).nonzero().T
        links = scores.new_zeros(len(targets), len(sources))
        return links.index_put_((target, source[entry]), scores[0, entry])


class Likeness(Retriever):
    """The mean cosine of an item's vector with those of a history. It only describes candidates."""

    vectors: Tensor

    def __init__(self, items: int) -> None:
        super().__init__()
        self.register_buffer("vectors", torch.zeros(items, 1))

    def forward(self, histories: Entries, items: Tensor) -> Tensor:
        """Score c items for each of b histories in w weightings: (b, c, w)."""
        rowptr, item = pointers(histories.row, histories.size), histories.item
        sums = [spmm(rowptr, item, weights, self.vectors) for weights in histories.values]
        tastes = torch.stack(sums, 2)
        totals = tastes.new_zeros(len(histories.values), histories.size)
        totals.index_add_(1, histories.row, histories.values)
        return self.vectors[items] @ (tastes / totals.T.clamp_min(1e-9).unsqueeze(1))

    def between(self, sources: Tensor, targets: Tensor) -> Tensor:
        return self.vectors[targets] @ self.vectors[sources].T


class _Edges(torch.nn.Module):
    """The graph's weighted edges, grouped by the nodes of one side: a CSR matrix."""

    rowptr: Tensor
    col: Tensor
    value: Tensor

    def __init__(self, row: Tensor, col: Tensor, value: Tensor, rows: int) -> None:
        super().__init__()
        self.register_buffer("rowptr", pointers(row, rows).int(), persistent=False)
        self.register_buffer("col", col.int(), persistent=False)
        self.register_buffer("value", value, persistent=False)

    def degrees(self, nodes: Tensor) -> Tensor:
        return (self.rowptr[nodes + 1] - self.rowptr[nodes]).long()

    def of(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """List the edges of some nodes, as (place in `nodes`, number of the edge)."""
        return expand_ranges(self.rowptr[nodes].long(), self.degrees(nodes))

    def neighbors(self, nodes: Tensor) -> Tensor:
        return self.col[self.of(nodes)[1]].long()


class RandomWalk(Retriever):
    """Exact rounds of two steps on the normalised graph: from items to their users, and back."""

    def __init__(self, graph: Graph, rounds: int = 1) -> None:
        super().__init__()
        self.items, self.rounds = len(graph.items), rounds
        user, item = graph.pairs
        weight = torch.ones(len(graph)) if graph.weight is None else graph.weight
        value = normalized_weights(user, item, weight, (len(graph.users), self.items))
        order = item.argsort(stable=True)
        self.by_user = _Edges(user, item, value, len(graph.users))
        self.by_item = _Edges(item, user[order], value[order], self.items)

    def forward(self, histories: Entries) -> Tensor:
        """Score every item: (w, size, items)."""
        on_items = histories.dense(self.items).flatten(0, 1).T.contiguous()
        for _ in range(self.rounds):
            on_users = _step(on_items, self.by_item, self.by_user)
            on_items = _step(on_users, self.by_user, self.by_item)
        return on_items.T.reshape(-1, histories.size, self.items)

    def between(self, sources: Tensor, targets: Tensor) -> Tensor:
        return self(Entries.of_single(targets))[0][:, sources]  # a walk is symmetric

    def shared_users(self, item: int) -> Tensor:
        """Count, for every item, the users who have had both it and `item`."""
        users = self.by_item.neighbors(self.by_item.col.new_tensor([item]).long())
        return self.by_user.neighbors(users).bincount(minlength=self.items)


def _step(x: Tensor, by_source: _Edges, by_target: _Edges) -> Tensor:
    """Move `x` across the graph. If it is 0 on most nodes, follow only the others' edges."""
    if x.size(1) <= _FEW_HISTORIES:
        reached = x.any(1).nonzero().flatten()
        if _PUSH_COST * by_source.degrees(reached).sum() <= len(by_source.col):
            source, edges = by_source.of(reached)
            values = by_source.value.index_select(0, edges).unsqueeze(1)
            messages = x[reached].index_select(0, source) * values
            targets = by_source.col.index_select(0, edges).long().unsqueeze(1)
            sums = x.new_zeros(len(by_target.rowptr) - 1, x.size(1))
            return sums.scatter_add_(0, targets.expand_as(messages), messages)
    return spmm(by_target.rowptr, by_target.col, by_target.value, x)


class TextMatch(Retriever):
    """Scores items by how well their text fits a history's items, and those that a walk reaches."""

    def __init__(self, content: Content) -> None:
        super().__init__()
        self._borrowed = (content,)  # in a tuple, or the `state_dict` would hold it twice
        self.tables: tuple[Tensor, Tensor, Tensor] | None = None

    def forward(self, histories: Entries, walked: Tensor) -> Tensor:
        """Score every item for histories in one weighting, given the walk's scores."""
        row, item, (weight,), size = histories
        totals = weight.new_zeros(size).index_add_(0, row, weight).unsqueeze(1)
        profile = walked * (_WALK_WEIGHT * totals / walked.sum(1, keepdim=True).clamp_min(1e-9))
        profile[row, item] += weight
        return _without_noise(self._regressed(profile), totals)

    def tabulate(self, walk: RandomWalk, at_once: int) -> None:
        """Match each item alone, and what a walk reaches from it. Both are linear in a history."""
        parts = []
        for items in torch.arange(walk.items, device=walk.by_item.col.device).split(at_once):
            alone = Entries.of_single(items)
            own, walked = alone.dense(walk.items)[0], walk(alone)[0]
            sums = walked.sum(1, keepdim=True)
            parts.append((self._regressed(own), self._regressed(walked), sums))
        of_own, of_walks, sums = map(torch.cat, zip(*parts, strict=True))
        self.tables = of_own, of_walks, sums

    def look_up(self, histories: Entries) -> Tensor:
        """Give what `forward` does, from the `tables`."""
        assert self.tables
        row, item, (weight,), size = histories
        totals = weight.new_zeros(size).index_add_(0, row, weight).unsqueeze(1)
        own, walked, sums = (spmm(pointers(row, size), item, weight, each) for each in self.tables)
        return _without_noise(own + walked * (_WALK_WEIGHT * totals / sums.clamp_min(1e-9)), totals)

    def _regressed(self, profile: Tensor) -> Tensor:
        (content,) = self._borrowed
        warm = ~content.cold
        centred = profile - (profile @ warm.float()).unsqueeze(1) / warm.sum()
        return content.regress(centred.T).T.contiguous()

    def between(self, sources: Tensor, targets: Tensor) -> Tensor:
        """Return the regression's own weights, without the walk."""
        (content,) = self._borrowed
        return content.shares(targets)[sources].T


def _without_noise(matches: Tensor, totals: Tensor) -> Tensor:
    """If the text tells no items apart, only rounding is left, which a vote would magnify."""
    return matches.masked_fill_(matches.abs().amax(1, keepdim=True) < _NOISE * totals, 0)
