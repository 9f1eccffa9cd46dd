"""Ways from a user's items to other items. Each is linear in the user's row."""

from abc import ABC, abstractmethod

import scipy.sparse
import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.features.content import Content
from graphrec.core.graph import Graph
from graphrec.core.query import Past
from graphrec.ops.sparse import normalized_weights, pointers, spmm

_NEIGHBORS = 512
_STEPS_AHEAD = 10
_PENALTY = 5.0  # of EASE, as a multiple of an item's mean number of users
_WIDENING = 1.5  # the weight of that walk, as a multiple of the history's own
_PARTS = ("rowptr", "col", "value")


class Relation(torch.nn.Module, ABC):
    """Spreads weighted histories over the items.

    Attributes:
        reach: The items that it scores, or None for all.
    """

    reach: Tensor | None

    @abstractmethod
    def forward(self, row: Tensor, item: Tensor, weight: Tensor, rows: int) -> Tensor:
        """Score the items in reach for `rows` histories, given as pairs that are sorted by row."""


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
        for step in ("inward", "outward") * self.rounds:
            rowptr, col, value = (self.get_buffer(f"{step}_{part}") for part in _PARTS)
            columns = spmm(rowptr, col, value, columns)
        return columns.T.contiguous()


class TextMatch(Relation):
    """A regression on the items' terms, of the history and of the items that a walk adds to it."""

    root_degree: Tensor

    def __init__(self, content: Content, walk: Walk, degree: Tensor) -> None:
        super().__init__()
        self.reach, self.parts = None, (content, walk)  # a tuple, since `Signals` owns them
        self.register_buffer("root_degree", degree.sqrt(), persistent=False)

    def forward(self, row: Tensor, item: Tensor, weight: Tensor, rows: int) -> Tensor:
        content, walk = self.parts
        wider = walk(row, item, weight, rows) * self.root_degree
        totals = weight.new_zeros(rows).index_add_(0, row, weight).unsqueeze(1)
        wider *= _WIDENING * totals / wider.sum(1, keepdim=True).clamp_min(1e-9)
        wider[row, item] += weight
        return content.regress(wider.T).T.contiguous()


class Table(Relation):
    """Weights between the commonest items, of which each item keeps its strongest."""

    reach: Tensor
    neighbors: Tensor
    weights: Tensor

    def __init__(self, reach: Tensor, items: int) -> None:
        super().__init__()
        self.items = items
        self._dense: Tensor | None = None
        self.register_buffer("reach", reach)
        self.register_buffer("neighbors", torch.zeros(len(reach), 0, dtype=torch.int16))
        self.register_buffer("weights", torch.zeros(len(reach), 0))

    def keep(self, weights: Tensor) -> None:
        strongest = weights.abs().topk(min(_NEIGHBORS, len(weights)), sorted=False).indices
        self.neighbors, self.weights = strongest.short(), weights.gather(1, strongest)

    def places(self) -> Tensor:
        """Give each item its place in `reach`. Those outside it get the place after the last."""
        size = len(self.reach)
        places = self.reach.new_full((self.items,), size)
        return places.index_copy_(0, self.reach, torch.arange(size, device=places.device))

    def forward(self, row: Tensor, item: Tensor, weight: Tensor, rows: int) -> Tensor:
        if self._dense is None:
            size = len(self.reach)
            self._dense = self.weights.new_zeros(size + 1, size)
            self._dense[:size].scatter_(1, self.neighbors.long(), self.weights)
        return spmm(pointers(row, rows), self.places()[item], weight, self._dense)

    def solve_ease(self, graph: Graph) -> None:
        """Regress each item on the others, as EASE does (Steck, 2019)."""
        size, (user, item) = len(self.reach), graph.pairs
        weight = torch.ones(len(graph)) if graph.weight is None else graph.weight
        entries = weight.numpy(), (user.numpy(), self.places().cpu()[item].numpy())
        matrix = scipy.sparse.csc_array(entries, (len(graph.users), size + 1))[:, :size]
        gram = torch.from_numpy((matrix.T @ matrix).toarray()).to(self.reach.device)
        diagonal = gram.diagonal()
        diagonal += _PENALTY * diagonal.mean() + 1e-3 * diagonal.max() + 1e-6
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram))
        self.keep(inverse.div_(-inverse.diagonal().clone()).fill_diagonal_(0))

    def count_following(self, events: Events) -> None:
        """Count what comes soon after each item, and half as much what comes soon before."""
        size, order = len(self.reach) + 1, Past(events, torch.device("cpu")).timeline[0]
        user, place = events.user[order], self.places().cpu()[events.item[order].long()]
        counts = torch.zeros(size * size)
        for gap in range(1, _STEPS_AHEAD + 1):
            keys = (place[:-gap] * size + place[gap:])[user[:-gap] == user[gap:]]
            counts.index_add_(0, keys, torch.full((len(keys),), gap**-0.5))
        counts = counts.view(size, size)[:-1, :-1].to(self.reach.device)
        counts = (counts + counts.T / 2).fill_diagonal_(0)
        totals = counts.sum(1) + counts.sum(1).mean() / 4 + 1e-6
        self.keep(counts.div_(totals.unsqueeze(1) ** 0.75).div_(totals**0.25))
