"""EASE (Steck, 2019)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from graphrec.core.context import FitContext
from graphrec.core.events import Events
from graphrec.errors import GraphrecError, option
from graphrec.models.embedding.recipes import power_of_two
from graphrec.models.solved.item_weights import ItemWeightModel
from graphrec.ops.machine import require_memory
from graphrec.ops.sparse import pointers, spmm
from graphrec.settings.base import Shape, TimeSettings
from graphrec.settings.fields import Around, setting


class EASE(ItemWeightModel):
    """Solved: a linear item-to-item model.

    With C = (RᵀR + λI)⁻¹, the weights are W_ij = -C_ij / C_jj, with a zero diagonal.
    """

    @dataclass(frozen=True, kw_only=True)
    class Settings(TimeSettings):
        l2: float = setting(500.0, "Penalty on the weights, λ.", least=1e-6, search=Around(10))

    weights: Tensor

    def __init__(self, settings: Settings, events: Events) -> None:
        super().__init__(settings, events)
        self.register_buffer("weights", torch.empty(self.shape[1], self.shape[1]))

    @classmethod
    def defaults(cls, shape: Shape, given: Mapping[str, Any]) -> dict[str, Any]:
        return {"l2": float(power_of_two(4 * shape.rows / shape.items, 16, 4096))}

    @classmethod
    def require_room(cls, settings: Any, shape: Shape, device: torch.device) -> None:
        cause = f"EASE grows with the square of the {shape.items:,} items"
        cure = f"{cause}. Raise {option('min_count')}, or use als."
        require_memory(3 * 4 * shape.items**2, device, cure)

    def fit(self, events: Events, context: FitContext) -> None:
        for rows, shared in self.co_occurrence(context.progress):
            self.weights[rows] = shared
        self.weights.diagonal().add_(self.settings.l2)
        factor, failed = torch.linalg.cholesky_ex(self.weights)
        if failed:
            raise GraphrecError(f"EASE's matrix is singular in float32. Raise {option('l2')}.")
        inverse = torch.cholesky_inverse(factor)
        torch.div(inverse, -inverse.diagonal(), out=self.weights).fill_diagonal_(0)

    def weigh(
        self, owners: Tensor, items: Tensor, rows: int, weights: Tensor | None = None
    ) -> Tensor:
        return spmm(pointers(owners, rows), items, weights, self.weights)
