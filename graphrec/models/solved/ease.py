"""EASE (Steck, 2019): exact, or in blocks after Steck's sparse Markov random field (2019)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from graphrec import Around, Events, FitContext, Shape, TimeSettings, setting
from graphrec.errors import GraphrecError, option
from graphrec.models import NormalizedGraph
from graphrec.models.embedding.recipes import power_of_two
from graphrec.models.solved.item_weights import ItemWeightModel, interaction_matrix
from graphrec.ops.machine import require_memory, reusing_memory
from graphrec.ops.nearby import nearby_order
from graphrec.ops.pairs import expand_ranges
from graphrec.ops.sorting import stable_sort
from graphrec.ops.sparse import pointers, spmm
from graphrec.progress import OnProgress, Progress

_MOST_FOR_EXACT = 20_000  # items
_USUAL_WEIGHTS = 210_000_000  # of the sparse one, which then take 1.3 GB
_NEIGHBORS_FOR_EACH_MEMBER = 16


class EASE(ItemWeightModel):
    """Solved: a linear item-to-item model.

    With C = (RᵀR + λI)⁻¹, the weights are W_ij = -C_ij / C_jj, with a zero diagonal.
    """

    @dataclass(frozen=True, kw_only=True)
    class Settings(TimeSettings):
        l2: float = setting(500.0, "Penalty on the weights, λ.", least=1e-6, search=Around(10))
        neighbors: int = setting(
            0, "Items that each one is solved among, sparsely; 0 is the exact solution."
        )

    weights: Tensor  # the exact W

    def __init__(self, settings: Settings, events: Events) -> None:
        super().__init__(settings, events)
        items = self.shape[1]
        self.blocks = WeightBlocks(items, settings.neighbors) if settings.neighbors else None
        if self.blocks is None:
            self.register_buffer("weights", torch.empty(items, items))

    @classmethod
    def defaults(cls, shape: Shape, given: Mapping[str, Any]) -> dict[str, Any]:
        l2 = float(power_of_two(4 * shape.rows / shape.items, 16, 4096))
        return {"l2": l2, "neighbors": _neighbors(shape) if shape.items > _MOST_FOR_EXACT else 0}

    @classmethod
    def require_room(cls, settings: Any, shape: Shape, device: torch.device) -> None:
        if kept := min(settings.neighbors, shape.items):
            needed = 6 * shape.items * kept + 12 * kept**2
            return require_memory(needed, device, f"Lower {option('neighbors')}.")
        cause = f"The exact EASE grows with the square of the {shape.items:,} items"
        sparse = option("neighbors", _neighbors(shape))
        cure = f"{cause}. Raise {option('min_count')}, or give {sparse}."
        return require_memory(3 * 4 * shape.items**2, device, cure)

    def fit(self, events: Events, context: FitContext) -> None:
        if self.blocks is not None:
            graph, users = NormalizedGraph(self.edges), self.shape[0]
            order = nearby_order(graph.rowptr, graph.col, graph.value, users)[users:] - users
            by_user = interaction_matrix(self.edges)
            with reusing_memory():
                self.blocks.solve(by_user, order, self.settings.l2, context.progress)
            return
        for rows, shared in self.co_occurrence(context):
            self.weights[rows] = shared
        inverse = torch.cholesky_inverse(_cholesky(self.weights, self.settings.l2))
        self.weights = ease_weights(inverse, out=self.weights)

    def weigh(
        self, owners: Tensor, items: Tensor, rows: int, weights: Tensor | None = None
    ) -> Tensor:
        if self.blocks is not None:
            return self.blocks.weigh(owners, items, rows, weights)
        return spmm(pointers(owners, rows), items, weights, self.weights)


def ease_weights(inverse: Tensor, out: Tensor) -> Tensor:
    """Turn C = (RᵀR + λI)⁻¹ into W, which is written into `out`."""
    return torch.div(inverse, -inverse.diagonal(), out=out).fill_diagonal_(0)


def _neighbors(shape: Shape) -> int:
    """Choose the sparse solution's `neighbors`. More are more accurate, but cost their cube."""
    return min(max(_USUAL_WEIGHTS // shape.items // 1024, 1), 5) * 1024


def _cholesky(gram: Tensor, l2: float) -> Tensor:
    """Factor `gram` + λI, writing into it."""
    gram.diagonal().add_(l2)
    factor, failed = torch.linalg.cholesky_ex(gram)
    if failed:
        raise GraphrecError(f"EASE's matrix is singular in float32. Raise {option('l2')}.")
    return factor


class WeightBlocks(torch.nn.Module):
    """EASE's weights without its matrix of all items: a block for each group of related items.

    An item's weights are a ridge regression on the other items, and those that share no users with
    it hardly matter. So a group is solved exactly among the items around it. The whole block is
    kept: its many small weights are mostly negative, and add up over a history.
    """

    weights: Tensor  # (groups, neighbors, members), in float16
    sources: Tensor  # (groups, neighbors): the item of each row, or `items` in a row left empty
    places: Tensor  # (items): each one's place among the members of all groups

    def __init__(self, items: int, neighbors: int) -> None:
        super().__init__()
        neighbors = min(neighbors, items)
        members = math.ceil(neighbors / _NEIGHBORS_FOR_EACH_MEMBER)
        shape = math.ceil(items / members), neighbors, members
        self.register_buffer("weights", torch.zeros(shape, dtype=torch.float16))
        self.register_buffer("sources", torch.full(shape[:2], items, dtype=torch.int32))
        self.register_buffer("places", torch.arange(items))

    def solve(
        self, by_user: scipy.sparse.csr_array, order: Tensor, l2: float, progress: OnProgress
    ) -> None:
        """Solve each group. `order` lists the items so that related ones follow each other."""
        groups, neighbors, members = self.weights.shape
        by_item = by_user.T.tocsr()
        norms = by_item.power(2).sum(1) + l2
        self.places.copy_(order.argsort())
        for number, group in enumerate(part.numpy() for part in order.split(members)):
            # The items around a group have the largest sum of squared cosines with its members.
            shared = (by_item[group] @ by_user).power(2)
            sums = scipy.sparse.csr_array(1 / norms[group][None]) @ shared
            outside = ~np.isin(sums.indices, group)
            others = sums.indices[outside]
            closest = np.argsort(-sums.data[outside] / norms[others])[: neighbors - len(group)]
            around = np.append(others[closest], group)

            columns = by_item[around]
            gram = torch.from_numpy((columns @ columns.T).toarray()).to(self.weights.device)
            self.weights[number, : len(around), : len(group)] = _last_columns(gram, len(group), l2)
            self.sources[number, : len(around)] = torch.from_numpy(around)
            progress(Progress("Solving", number + 1, groups))

    def weigh(self, owners: Tensor, items: Tensor, rows: int, weights: Tensor | None) -> Tensor:
        """Score all items. A history reads only the rows that its own items have in the blocks."""
        groups, neighbors, _ = self.weights.shape
        starts, rows_by_item, table = self._by_source
        pair, places = expand_ranges(starts[items], starts[items + 1] - starts[items])
        read = rows_by_item.index_select(0, places)

        # One sum of rows for each history and group gives the scores of that group's members.
        sums = (owners * groups).index_select(0, pair).add_(read // neighbors)
        order = stable_sort(sums, rows * groups)[1]
        factors = None if weights is None else weights[pair[order]]
        scores = spmm(pointers(sums, rows * groups), read[order], factors, table)
        return scores.view(rows, -1).gather(1, self.places.expand(rows, -1))

    @cached_property
    def _by_source(self) -> tuple[Tensor, Tensor, Tensor]:
        """The blocks' rows by item: where each item's start, their numbers, and their weights."""
        sources, bound = self.sources.flatten().long(), len(self.places) + 1
        table = self.weights.flatten(0, 1).float()
        return pointers(sources, bound), stable_sort(sources, bound)[1], table


def _last_columns(gram: Tensor, count: int, l2: float) -> Tensor:
    """Solve for just the last columns of W = I - C / diag C, with C = (gram + λI)⁻¹."""
    factor = _cholesky(gram, l2)
    identity = gram.new_zeros(len(gram), count)  # its last columns
    identity[-count:].fill_diagonal_(1)
    # The first of the two triangular systems has zeros above its last rows.
    halfway, corner = identity.clone(), factor[-count:, -count:]
    halfway[-count:] = torch.linalg.solve_triangular(corner, identity[-count:], upper=False)
    inverse = torch.linalg.solve_triangular(factor.T, halfway, upper=True)
    return identity - inverse / inverse[-count:].diagonal()
