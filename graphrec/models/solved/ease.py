"""EASE (Steck, 2019)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from graphrec.core.context import FitContext
from graphrec.core.events import Events
from graphrec.errors import option
from graphrec.models.embedding.normalized_graph import NormalizedGraph
from graphrec.models.embedding.recipes import power_of_two
from graphrec.models.solved.item_weights import ItemWeightModel, interaction_matrix
from graphrec.models.solved.sparse_ease import WeightBlocks, cholesky
from graphrec.ops.machine import require_memory, reusing_memory
from graphrec.ops.nearby import nearby_order
from graphrec.ops.sparse import pointers, spmm
from graphrec.settings.base import Shape, TimeSettings
from graphrec.settings.fields import Around, setting

_MOST_FOR_EXACT = 20_000  # items
_USUAL_WEIGHTS = 210_000_000  # of the sparse one, which then take 1.3 GB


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
        self.weights = ease_weights(self.weights, self.settings.l2)

    def weigh(
        self, owners: Tensor, items: Tensor, rows: int, weights: Tensor | None = None
    ) -> Tensor:
        if self.blocks is not None:
            return self.blocks.weigh(owners, items, rows, weights)
        return spmm(pointers(owners, rows), items, weights, self.weights)


def ease_weights(gram: Tensor, l2: float) -> Tensor:
    """Turn RᵀR into W, in place."""
    inverse = torch.cholesky_inverse(cholesky(gram, l2))
    return torch.div(inverse, -inverse.diagonal(), out=gram).fill_diagonal_(0)


def _neighbors(shape: Shape) -> int:
    """Choose the sparse solution's `neighbors`. More are more accurate, but cost their cube."""
    return min(max(_USUAL_WEIGHTS // shape.items // 1024, 1), 5) * 1024
