"""A model as the trainer sees it: batches, and a loss to minimise on each."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor

from graphrec.core.graph import Graph
from graphrec.core.model import Model
from graphrec.errors import UsageError
from graphrec.nn.heads import Head
from graphrec.ops.sparse import occurrences
from graphrec.settings.base import EmbeddingSettings
from graphrec.training.batch import Batch, Encoded


class Trainable(Model):
    """All that the trainer needs of a model."""

    settings: EmbeddingSettings
    embedding: torch.nn.Parameter
    weight_decay = 0.0  # a penalty on every embedding, in the batch or not

    @property
    @abstractmethod
    def degrees(self) -> Tensor:
        """The number of edges of each node that has a row in `embedding`."""

    def prepare(self, epoch: int) -> None:
        """Do any work that comes once an epoch, before its first batch.

        Epochs count from 1, and the epoch's seed is set. What must outlast the epoch belongs in a
        buffer, so that a resumed training has it too.
        """

    @abstractmethod
    def loss_and_uses(self, batch: Any, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """Return the loss, and each embedding's uses in an example, which weigh its L2 penalty."""


class TrainableOnPairs(Trainable):
    """All that a `Loss` needs of a model of users and items. `EmbeddingModel` supplies it."""

    head: Head
    edges: Graph
    num_users: int

    @property
    def by_columns(self) -> bool:
        """Whether processes may each train some columns of the table. It is off unless claimed."""
        return False

    @abstractmethod
    def encoded(self, dtype: torch.dtype) -> Encoded:
        """Compute every node's final vector, in `dtype`."""

    @abstractmethod
    def loss(self, batch: Batch, encoded: Encoded) -> Tensor:
        """Compute the loss of a batch."""

    def loss_and_uses(self, batch: Any, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        if not isinstance(batch, Batch):
            raise UsageError(
                "A sampler must yield graphrec.training.Batch, or a subclass with more fields, "
                f"not {type(batch).__name__}."
            )
        encoded = self.encoded(dtype)
        return self.loss(batch, encoded), uses_in(batch, encoded, len(self.embedding))


def uses_in(batch: Batch, encoded: Encoded, rows: int) -> Tensor:
    """Count each row's uses for each example of the batch. All its negatives count as one use."""
    users, positives, candidates = encoded.nodes(batch)
    negatives = candidates if encoded.negatives is None else encoded.negatives + encoded.first_item
    parts = (part for part in (users, positives, negatives) if part.numel())
    uses = torch.zeros(rows, device=users.device)
    for part in parts:
        uses += occurrences(part.flatten(), rows) / part.numel()
    return uses
