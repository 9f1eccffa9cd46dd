"""ItemKNN (Deshpande and Karypis, 2004)."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from graphrec import Around, Events, FitContext, Range, Shape, TimeSettings, setting
from graphrec.errors import option
from graphrec.models.solved.item_weights import ItemWeightModel
from graphrec.ops.machine import require_memory
from graphrec.ops.sparse import spmm
from graphrec.ops.topk import top_k


class ItemKNN(ItemWeightModel):
    """Solved: nearest items by cosine.

    An item scores the summed cosines of those of its nearest neighbours that the user has.
    """

    @dataclass(frozen=True, kw_only=True)
    class Settings(TimeSettings):
        neighbors: int = setting(
            200, "Similar items that count towards an item's score.", least=1, search=Around(8)
        )
        shrink: float = setting(
            10.0, "Added to the cosine's denominator, to distrust rare items.", search=Range(0, 100)
        )

    neighbors: Tensor
    cosines: Tensor

    def __init__(self, settings: Settings, events: Events) -> None:
        super().__init__(settings, events)
        size = (self.shape[1], min(settings.neighbors, self.shape[1]))
        self.register_buffer("neighbors", torch.zeros(size, dtype=torch.int32))
        self.register_buffer("cosines", torch.zeros(size))

    @classmethod
    def require_room(cls, settings: Any, shape: Shape, device: torch.device) -> None:
        values = shape.items * min(settings.neighbors, shape.items)
        require_memory(12 * values, device, f"Lower {option('neighbors')}.")

    def fit(self, events: Events, context: FitContext) -> None:
        squares = None if self.edges.weight is None else self.edges.weight.square()
        norms = self.edges.item.bincount(squares, self.shape[1]).to(context.device).sqrt()
        norms = norms.where(norms > 0, 1)
        for rows, shared in self.co_occurrence(context):
            cosines = shared / (norms[rows].unsqueeze(1) * norms + self.settings.shrink)
            cosines[:, rows].fill_diagonal_(0)
            self.cosines[rows], self.neighbors[rows] = top_k(cosines, self.cosines.size(1))

    def weigh(
        self, owners: Tensor, items: Tensor, rows: int, weights: Tensor | None = None
    ) -> Tensor:
        histories = self.cosines.new_zeros(self.shape[1], rows)
        histories[items, owners] = 1 if weights is None else weights
        rowptr = torch.arange(self.shape[1] + 1, device=items.device) * self.cosines.size(1)
        scores = spmm(rowptr.int(), self.neighbors.flatten(), self.cosines.flatten(), histories)
        return scores.T.contiguous()
