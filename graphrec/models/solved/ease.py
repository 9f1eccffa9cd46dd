"""EASE (Steck, 2019)."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from graphrec.core.context import FitContext
from graphrec.core.events import Events
from graphrec.errors import option
from graphrec.models.embedding.normalized_graph import NormalizedGraph
from graphrec.models.embedding.recipes import power_of_two
from graphrec.models.solved.item_weights import ItemWeightModel
from graphrec.models.solved.sparse_ease import cholesky, local_weights
from graphrec.ops.machine import require_memory, reusing_memory
from graphrec.ops.nearby import nearby_order
from graphrec.ops.pairs import by_column, expand_ranges
from graphrec.ops.sparse import pointers, spmm
from graphrec.progress import Progress
from graphrec.settings.base import Shape, TimeSettings
from graphrec.settings.fields import Around, setting

_MOST_FOR_EXACT = 20_000  # items
_NEIGHBORS = 600


class EASE(ItemWeightModel):
    """Solved: a linear item-to-item model.

    With C = (RᵀR + λI)⁻¹, the weights are W_ij = -C_ij / C_jj, with a zero diagonal.
    """

    @dataclass(frozen=True, kw_only=True)
    class Settings(TimeSettings):
        l2: float = setting(500.0, "Penalty on the weights, λ.", least=1e-6, search=Around(10))
        neighbors: int = setting(
            0, "Weights kept for each item, in a sparse solution; 0 is the exact one.", before=0
        )

    weights: Tensor  # W, or the kept entries of its columns
    sources: Tensor  # the rows of those entries

    def __init__(self, settings: Settings, events: Events) -> None:
        super().__init__(settings, events)
        size = self.shape[1], min(settings.neighbors or self.shape[1], self.shape[1])
        self.register_buffer("weights", (torch.zeros if settings.neighbors else torch.empty)(size))
        if settings.neighbors:
            self.register_buffer("sources", torch.zeros(size, dtype=torch.int32))

    @classmethod
    def defaults(cls, shape: Shape, given: Mapping[str, Any]) -> dict[str, Any]:
        l2 = float(power_of_two(4 * shape.rows / shape.items, 16, 4096))
        return {"l2": l2, "neighbors": _NEIGHBORS if shape.items > _MOST_FOR_EXACT else 0}

    @classmethod
    def require_room(cls, settings: Any, shape: Shape, device: torch.device) -> None:
        if kept := min(settings.neighbors, shape.items):
            needed = 24 * shape.items * kept + 12 * kept**2
            return require_memory(needed, device, f"Lower {option('neighbors')}.")
        cause = f"The exact EASE grows with the square of the {shape.items:,} items"
        cure = f"{cause}. Raise {option('min_count')}, or give {option('neighbors', _NEIGHBORS)}."
        return require_memory(3 * 4 * shape.items**2, device, cure)

    def fit(self, events: Events, context: FitContext) -> None:
        if self.settings.neighbors:
            self._solve_by_groups(context)
            return
        for rows, shared in self.co_occurrence(context.progress):
            self.weights[rows] = shared
        inverse = torch.cholesky_inverse(cholesky(self.weights, self.settings.l2))
        torch.div(inverse, -inverse.diagonal(), out=self.weights).fill_diagonal_(0)

    def _solve_by_groups(self, context: FitContext) -> None:
        (items, kept), done = self.weights.shape, 0
        graph, users = NormalizedGraph(self.edges), self.shape[0]
        order = nearby_order(graph.rowptr, graph.col, graph.value, users)[users:].long() - users
        found = local_weights(
            self.as_matrix(), order.numpy(), self.settings.l2, kept, context.device
        )
        with reusing_memory():
            for group, sources, weights in found:
                places = group, slice(weights.size(1))
                self.sources[places], self.weights[places] = sources.int(), weights
                context.progress(Progress("Solving", done := done + len(group), items))

    def weigh(
        self, owners: Tensor, items: Tensor, rows: int, weights: Tensor | None = None
    ) -> Tensor:
        if not self.settings.neighbors:
            return spmm(pointers(owners, rows), items, weights, self.weights)
        starts, targets, values = self._by_source
        pair, places = expand_ranges(starts[items], starts[items + 1] - starts[items])
        terms = values.index_select(0, places)
        terms = terms if weights is None else terms.mul_(weights[pair])
        cells = (owners * self.shape[1]).index_select(0, pair).add_(targets.index_select(0, places))
        return terms.new_zeros(rows * self.shape[1]).index_add_(0, cells, terms).view(rows, -1)

    @cached_property
    def _by_source(self) -> tuple[Tensor, Tensor, Tensor]:
        """W in CSR form, so that a history reads only its own rows."""
        items, kept = self.weights.shape
        rowptr = torch.arange(items + 1, device=self.weights.device) * kept
        starts, targets, places = by_column(rowptr, self.sources.flatten(), items)
        return starts.long(), targets, self.weights.flatten().index_select(0, places)
