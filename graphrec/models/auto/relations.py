"""Ways from a user's items to other items. Each is linear in the user's row."""

from abc import ABC, abstractmethod
from functools import cached_property

import scipy.sparse
import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.features.content import Content
from graphrec.core.graph import Graph
from graphrec.core.query import user_time_order
from graphrec.ops.pairs import expand_ranges
from graphrec.ops.sparse import normalized_weights, pointers, spmm

_NEIGHBORS = 512
_STEPS_AHEAD = 10
_PENALTY = 5.0  # of EASE, as a multiple of an item's mean number of users
_WIDENING = 4.0  # the weight of the walk in a text's match, as a multiple of the history's
_PARTS = ("rowptr", "col", "value")
_FEW_ROWS = 4
_PUSH_COST = 10  # of following an edge from its source, against its share of a whole product


class Relation(torch.nn.Module, ABC):
    """Spreads weighted histories over the items.

    Attributes:
        reach: The items that it scores, or None for all.
    """

    reach: Tensor | None

    @abstractmethod
    def forward(self, row: Tensor, item: Tensor, weight: Tensor, rows: int) -> Tensor:
        """Score the items in reach for `rows` histories, given as pairs that are sorted by row."""

    @abstractmethod
    def between(self, sources: Tensor, targets: Tensor) -> Tensor:
        """Return what each of m `sources`, at weight 1, gives each of k `targets`: (k, m)."""


class Walk(Relation):
    """Two steps on the normalised graph, from items to their users and on to those users' items."""

    def __init__(self, graph: Graph, rounds: int = 1) -> None:
        super().__init__()
        self.reach, self.rounds = None, rounds
        self.sizes = (len(graph.users), len(graph.items))
        user, item = graph.pairs
        weight = torch.ones(len(graph)) if graph.weight is None else graph.weight
        value, order = normalized_weights(user, item, weight, self.sizes), item.argsort(stable=True)
        steps = {
            "inward": (pointers(user, self.sizes[0]).int(), item.int(), value),
            "outward": (pointers(item, self.sizes[1]).int(), user[order].int(), value[order]),
        }
        for step, parts in steps.items():
            for name, part in zip(_PARTS, parts, strict=True):
                self.register_buffer(f"{step}_{name}", part, persistent=False)

    def forward(self, row: Tensor, item: Tensor, weight: Tensor, rows: int) -> Tensor:
        columns = weight.new_zeros(self.sizes[1], rows).index_put_((item, row), weight)
        for _ in range(self.rounds):
            columns = self._step(self._step(columns, "inward", "outward"), "outward", "inward")
        return columns.T.contiguous()

    def between(self, sources: Tensor, targets: Tensor) -> Tensor:
        rows = torch.arange(len(targets), device=targets.device)  # a walk is the same both ways
        return self(rows, targets, torch.ones_like(rows).float(), len(rows))[:, sources]

    def shared_users(self, item: int) -> Tensor:
        """Count, for every item, the users who have had both it and `item`."""
        users = self._neighbors(torch.tensor([item]), "outward")
        return self._neighbors(users, "inward").bincount(minlength=self.sizes[1])

    def _neighbors(self, nodes: Tensor, step: str) -> Tensor:
        """List the far end of every edge of `nodes`."""
        rowptr, col = getattr(self, f"{step}_rowptr"), getattr(self, f"{step}_col")
        starts, ends = rowptr[nodes].long(), rowptr[nodes + 1].long()
        edges = expand_ranges(starts, ends - starts)[1]
        return col[edges].long()

    def _step(self, x: Tensor, by_target: str, by_source: str) -> Tensor:
        """Multiply by one side of the graph. If few nodes are reached, read only their edges."""
        rowptr, col, value = (getattr(self, f"{by_source}_{part}") for part in _PARTS)
        whole = [getattr(self, f"{by_target}_{part}") for part in _PARTS]
        if x.size(1) > _FEW_ROWS:
            return spmm(whole[0], whole[1], whole[2], x)
        reached = x.any(1).nonzero().flatten()
        starts, lengths = rowptr[reached].long(), (rowptr[reached + 1] - rowptr[reached]).long()
        if _PUSH_COST * lengths.sum() > len(col):
            return spmm(whole[0], whole[1], whole[2], x)
        source, edges = expand_ranges(starts, lengths)
        messages = x[reached].index_select(0, source) * value.index_select(0, edges).unsqueeze(1)
        targets = col.index_select(0, edges).long().unsqueeze(1).expand_as(messages)
        return x.new_zeros(len(whole[0]) - 1, x.size(1)).scatter_add_(0, targets, messages)


class TextMatch(Relation):
    """A regression on the items' terms, of the history and of the items that a walk adds to it."""

    def __init__(self, content: Content, walk: Walk) -> None:
        super().__init__()
        self.reach, self.parts = None, (content, walk)  # a tuple, since `Signals` owns them

    def forward(self, row: Tensor, item: Tensor, weight: Tensor, rows: int) -> Tensor:
        return self.after(self.parts[1](row, item, weight, rows), row, item, weight, rows)

    def after(self, walked: Tensor, row: Tensor, item: Tensor, weight: Tensor, rows: int) -> Tensor:
        """Do the same, given the walk from these histories."""
        content, warm = self.parts[0], ~self.parts[0].cold
        totals = weight.new_zeros(rows).index_add_(0, row, weight).unsqueeze(1)
        wider = walked * (_WIDENING * totals / walked.sum(1, keepdim=True).clamp_min(1e-9))
        wider[row, item] += weight
        wider -= (wider @ warm.float()).unsqueeze(1) / warm.sum()
        return content.regress(wider.T).T.contiguous()

    def between(self, sources: Tensor, targets: Tensor) -> Tensor:
        """The regression's own weights, without the walk."""
        return self.parts[0].shares(targets)[sources].T


class Table(Relation):
    """Weights between the commonest items, of which each item keeps its strongest."""

    reach: Tensor
    neighbors: Tensor
    weights: Tensor

    def __init__(self, reach: Tensor, items: int) -> None:
        super().__init__()
        self.items = items
        self.register_buffer("reach", reach)
        self.register_buffer("neighbors", torch.zeros(len(reach), 0, dtype=torch.int16))
        self.register_buffer("weights", torch.zeros(len(reach), 0))

    def keep(self, weights: Tensor) -> None:
        strongest = weights.abs().topk(min(_NEIGHBORS, len(weights)), sorted=False).indices
        self.neighbors, self.weights = strongest.short(), weights.gather(1, strongest)

    @cached_property
    def places(self) -> Tensor:
        """Each item's place in `reach`. Those outside it get the place after the last."""
        size = len(self.reach)
        places = self.reach.new_full((self.items,), size)
        return places.index_copy_(0, self.reach, torch.arange(size, device=places.device))

    @cached_property
    def _dense(self) -> Tensor:
        """The weights in full, and a last row of zeros."""
        size = len(self.reach)
        dense = self.weights.new_zeros(size + 1, size)
        dense[:size].scatter_(1, self.neighbors.long(), self.weights)
        return dense

    def forward(self, row: Tensor, item: Tensor, weight: Tensor, rows: int) -> Tensor:
        return spmm(pointers(row, rows), self.places[item], weight, self._dense)

    def between(self, sources: Tensor, targets: Tensor) -> Tensor:
        columns, size = self.places[targets].unsqueeze(1), len(self.reach)
        return self._dense[self.places[sources], columns.clamp_max(size - 1)] * (columns < size)

    def solve_ease(self, graph: Graph) -> None:
        """Regress each item on the others, as EASE does (Steck, 2019)."""
        size, (user, item) = len(self.reach), graph.pairs
        weight = torch.ones(len(graph)) if graph.weight is None else graph.weight
        entries = weight.numpy(), (user.numpy(), self.places.cpu()[item].numpy())
        matrix = scipy.sparse.csc_array(entries, (len(graph.users), size + 1))[:, :size]
        gram = torch.from_numpy((matrix.T @ matrix).toarray()).to(self.reach.device)
        diagonal = gram.diagonal()
        diagonal += _PENALTY * diagonal.mean() + 1e-3 * diagonal.max() + 1e-6
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram))
        self.keep(inverse.div_(-inverse.diagonal().clone()).fill_diagonal_(0))

    def count_following(self, events: Events) -> None:
        """Count what comes soon after each item, and half as much what comes soon before."""
        size, order = len(self.reach) + 1, user_time_order(events)
        user, place = events.user[order], self.places.cpu()[events.item[order].long()]
        counts = torch.zeros(size * size)
        for gap in range(1, _STEPS_AHEAD + 1):
            keys = (place[:-gap] * size + place[gap:])[user[:-gap] == user[gap:]]
            counts.index_add_(0, keys, torch.full((len(keys),), gap**-0.5))
        counts = counts.view(size, size)[:-1, :-1].to(self.reach.device)
        counts = (counts + counts.T / 2).fill_diagonal_(0)
        totals = counts.sum(1) + counts.sum(1).mean() / 4 + 1e-6
        self.keep(counts.div_(totals.unsqueeze(1) ** 0.75).div_(totals**0.25))
