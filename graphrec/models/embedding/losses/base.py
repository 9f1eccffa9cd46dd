"""What a built-in loss is, and what those on cosines share."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from torch import Tensor

from graphrec.ops.dense import unit_rows
from graphrec.ops.machine import computing_in
from graphrec.training.batch import Batch, Encoded, rows_of

if TYPE_CHECKING:
    from graphrec.models.embedding.model import EmbeddingModel


class Loss(ABC):
    """Compares a batch's positives with its candidates, under a model's head.

    What it must remember is a buffer of the model, so that a checkpoint has it.
    """

    by_columns = True  # whether it does with the batch's rows, under any numbering

    def __init__(self, model: "EmbeddingModel") -> None:
        self.model, self.settings = model, model.settings.ranking
        self.head: Any = model.head

    @abstractmethod
    def __call__(self, batch: Batch, encoded: Encoded) -> Tensor: ...

    def buffers(self) -> dict[str, Tensor]:
        """Return what it remembers, as that stands before training."""
        return {}

    def buffers_after(self, epoch: int) -> dict[str, Tensor]:
        """Return those buffers that change at the end of this epoch."""
        return {}


class CosineLoss(Loss):
    """A loss on cosines. It needs a head whose score is an inner product."""

    def directions(self, table: Tensor, nodes: list[Tensor]) -> list[Tensor]:
        """Return unit vectors for some users, and then for each further tensor of items."""
        users, *items = rows_of(table, nodes)
        with computing_in(table.dtype, table.device):
            mapped = [self.head.map_users(users), *map(self.head.map_items, items)]
        return [unit_rows(rows) for rows in mapped]
