"""Item-to-item retrievers: linear models that score items, given users' weighted histories."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.features.content import Content
from graphrec.core.graph import Graph
from graphrec.models.solved.ease import ease_weights
from graphrec.models.solved.item_weights import interaction_matrix
from graphrec.ops.pairs import expand_ranges
from graphrec.ops.sparse import normalized_weights, pointers, spmm

_NEIGHBORS = 512  # that each item of a table keeps
_EVENTS_AHEAD = 10  # that count as following an event
_PENALTY = 5.0  # of EASE, as a multiple of an item's mean number of users
_WALK_WEIGHT = 4.0  # in a text's match, as a multiple of the history's own weight
_FEW_HISTORIES = 4
_PUSH_COST = 10  # of following an edge from its source, against its share of a whole product


class WeightedHistories(NamedTuple):
    """A sparse matrix of `size` histories by items, with its entries sorted by row."""

    row: Tensor
    item: Tensor
    weight: Tensor
    size: int

    @classmethod
    def of_single(cls, items: Tensor) -> Self:
        """Make a history of each item alone, at weight 1."""
        row = torch.arange(len(items), device=items.device)
        return cls(row, items, torch.ones(len(items), device=items.device), len(items))


class Retriever(torch.nn.Module, ABC):
    @abstractmethod
    def forward(self, histories: WeightedHistories) -> Tensor:
        """Score the items for each history."""

    @abstractmethod
    def between(self, sources: Tensor, targets: Tensor) -> Tensor:
        """Return what each of m `sources`, at weight 1, adds to each of k `targets`: (k, m)."""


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
    """Rounds of two steps on the normalised graph: from items to their users, and back to items."""

    def __init__(self, graph: Graph, rounds: int = 1) -> None:
        super().__init__()
        self.items, self.rounds = len(graph.items), rounds
        user, item = graph.pairs
        weight = torch.ones(len(graph)) if graph.weight is None else graph.weight
        value = normalized_weights(user, item, weight, (len(graph.users), self.items))
        order = item.argsort(stable=True)
        self.by_user = _Edges(user, item, value, len(graph.users))
        self.by_item = _Edges(item, user[order], value[order], self.items)

    def forward(self, histories: WeightedHistories) -> Tensor:
        on_items = histories.weight.new_zeros(self.items, histories.size)
        on_items[histories.item, histories.row] = histories.weight
        for _ in range(self.rounds):
            on_users = _step(on_items, self.by_item, self.by_user)
            on_items = _step(on_users, self.by_user, self.by_item)
        return on_items.T.contiguous()

    def between(self, sources: Tensor, targets: Tensor) -> Tensor:
        return self(WeightedHistories.of_single(targets))[:, sources]  # a walk is symmetric

    def shared_users(self, item: int) -> Tensor:
        """Count, for every item, the users who have had both it and `item`."""
        users = self.by_item.neighbors(torch.tensor([item]))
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

    def __init__(self, content: Content, walk: RandomWalk) -> None:
        super().__init__()
        self._borrowed = content, walk  # in a tuple, or the `state_dict` would hold them twice

    def forward(self, histories: WeightedHistories, walked: Tensor | None = None) -> Tensor:
        """`walked` is the walk's scores for these histories, if the caller has them already."""
        content, walk = self._borrowed
        walked = walk(histories) if walked is None else walked
        row, item, weight, size = histories
        totals = weight.new_zeros(size).index_add_(0, row, weight).unsqueeze(1)
        profile = walked * (_WALK_WEIGHT * totals / walked.sum(1, keepdim=True).clamp_min(1e-9))
        profile[row, item] += weight
        warm = ~content.cold
        profile -= (profile @ warm.float()).unsqueeze(1) / warm.sum()
        return content.regress(profile.T).T.contiguous()

    def between(self, sources: Tensor, targets: Tensor) -> Tensor:
        """Return the regression's own weights, without the walk."""
        content, _ = self._borrowed
        return content.shares(targets)[sources].T


class NeighborTable(Retriever):
    """Stored weights among the commonest items, of which each item keeps its strongest."""

    reach: Tensor  # those items: `forward` has a column for each, and none for the others
    neighbors: Tensor
    weights: Tensor

    def __init__(self, reach: Tensor, items: int) -> None:
        super().__init__()
        self.items = items
        self.register_buffer("reach", reach)
        self.register_buffer("neighbors", torch.zeros(len(reach), 0, dtype=torch.int16))
        self.register_buffer("weights", torch.zeros(len(reach), 0))

    @cached_property
    def places(self) -> Tensor:
        """Each item's place in `reach`. Those outside it get the place after the last."""
        size = len(self.reach)
        places = self.reach.new_full((self.items,), size)
        return places.index_copy_(0, self.reach, torch.arange(size, device=places.device))

    def forward(self, histories: WeightedHistories) -> Tensor:
        row, item, weight, size = histories
        return spmm(pointers(row, size), self.places[item], weight, self._dense)

    def between(self, sources: Tensor, targets: Tensor) -> Tensor:
        columns, size = self.places[targets].unsqueeze(1), len(self.reach)
        return self._dense[self.places[sources], columns.clamp_max(size - 1)] * (columns < size)

    def fit_ease(self, graph: Graph) -> None:
        """Take EASE's weights, with a penalty that follows the size of the log."""
        matrix = interaction_matrix(graph).tocsc()[:, self.reach.cpu().numpy()]
        gram = torch.from_numpy((matrix.T @ matrix).toarray()).to(self.reach.device)
        l2 = _PENALTY * gram.diagonal().mean() + 1e-3 * gram.diagonal().max() + 1e-6
        self._keep_strongest(ease_weights(gram, l2.item()))

    def fit_transitions(self, events: Events) -> None:
        """Count what users have soon after each item, and at half weight soon before it."""
        order = events.order()
        user, place = events.user[order], self.places.cpu()[events.item[order].long()]
        size = len(self.reach) + 1  # the last place takes the items that are out of reach
        counts = torch.zeros(size * size)
        for gap in range(1, _EVENTS_AHEAD + 1):
            same_user = user[:-gap] == user[gap:]
            cells = (place[:-gap] * size + place[gap:])[same_user]
            counts.index_add_(0, cells, torch.full((len(cells),), gap**-0.5))
        counts = counts.view(size, size)[:-1, :-1].to(self.reach.device)
        counts = (counts + counts.T / 2).fill_diagonal_(0)

        # Smoothed totals keep rare items from getting strong weights by chance.
        totals = counts.sum(1) + counts.sum(1).mean() / 4 + 1e-6
        self._keep_strongest(counts.div_(totals.unsqueeze(1) ** 0.75).div_(totals**0.25))

    def _keep_strongest(self, weights: Tensor) -> None:
        strongest = weights.abs().topk(min(_NEIGHBORS, len(weights)), sorted=False).indices
        self.neighbors, self.weights = strongest.short(), weights.gather(1, strongest)

    @cached_property
    def _dense(self) -> Tensor:
        """The weights in full, with a last row of zeros for the items that are out of reach."""
        size = len(self.reach)
        dense = self.weights.new_zeros(size + 1, size)
        dense[:size].scatter_(1, self.neighbors.long(), self.weights)
        return dense
