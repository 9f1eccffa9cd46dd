"""What the trainer minimises: the batches of an epoch, and the loss of each."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import torch
from torch import Generator, Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from graphrec.data.examples import Examples
from graphrec.data.interactions import Interactions
from graphrec.models.embedding import EmbeddingModel
from graphrec.models.field_model import FieldModel
from graphrec.nn.losses import bpr_loss, hinge_loss, log_loss, squared_loss
from graphrec.ops.dense import block_max
from graphrec.ops.sparse import gather_rows
from graphrec.settings.models import TrainedSettings
from graphrec.training.sampler import Batch, Sampler

_PAIRWISE = {"bpr": bpr_loss, "hinge": hinge_loss}
_POINTWISE = {"log": log_loss, "squared": squared_loss}


class Objective(ABC):
    model: EmbeddingModel
    steps: int  # in an epoch

    @abstractmethod
    def epoch(self, generator: Generator) -> Iterable[Any]:
        """The batches of one epoch."""

    @abstractmethod
    def loss(self, batch: Any, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """The loss, and each embedding's uses in an example, by which the L2 penalty weighs it."""


class RankingObjective(Objective):
    """Interactions against drawn negatives."""

    def __init__(
        self, model: EmbeddingModel, rows: Interactions, settings: TrainedSettings
    ) -> None:
        self.model, self.settings = model, settings
        self.sampler = Sampler(rows.by_user(model.embedding.device), settings)
        self.steps = self.sampler.steps

    def epoch(self, generator: Generator) -> Iterable[Batch]:
        return self.sampler.epoch(generator)

    def loss(self, batch: Batch, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        model, settings = self.model, self.settings
        nodes = [batch.users, batch.positives + model.num_users, batch.candidates + model.num_users]
        rows = gather_rows(model(dtype), torch.cat([part.flatten() for part in nodes]))
        users, positives, candidates = (
            part.unflatten(0, index.shape)
            for part, index in zip(rows.split([part.numel() for part in nodes]), nodes, strict=True)
        )
        with model.computing_in(dtype):
            positive = model.head(users, positives).float()
            negative = model.head.all_pairs(users, candidates)

        # Outside the graph, to spare a copy: no loss has a slope at -inf anyway.
        negative.data[batch.masked] = -torch.inf
        if settings.hardest_of > 1:
            hardest, chosen = block_max(negative.mT, settings.hardest_of)
            negative, nodes[2] = hardest.mT, nodes[2].gather(1, chosen.flatten(1))
        if settings.loss in _PAIRWISE:
            loss = _PAIRWISE[settings.loss](positive, negative.float())
        else:
            loss = _POINTWISE[settings.loss](positive, negative.float(), settings.negative_weight)

        # A positive's negatives together count as one use.
        size = len(model.embedding)
        uses = [part.flatten().bincount(minlength=size) / part.numel() for part in nodes]
        return loss, uses[0] + uses[1] + uses[2]


class LabelObjective(Objective):
    """Labelled rows under the log loss."""

    model: FieldModel

    def __init__(self, model: FieldModel, rows: Examples, settings: TrainedSettings) -> None:
        self.model, self.device = model, model.embedding.device
        self.bags = model.schema.encode(rows.frame)[0].to(self.device)
        self.labels = rows.labels.float().to(self.device)
        self.steps = math.ceil(len(rows) / settings.batch_size)

    def epoch(self, generator: Generator) -> Iterable[Tensor]:
        order = torch.randperm(len(self.labels), generator=generator, device=self.device)
        return order.tensor_split(self.steps)

    def loss(self, batch: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        model, bags = self.model, self.bags.select(batch)
        rows = model.embed(bags, model.table())
        with model.computing_in(dtype):
            logits = model.head.score(rows)
        uses = bags.features()[1].bincount(minlength=len(model.embedding)) / len(batch)
        return binary_cross_entropy_with_logits(logits.float(), self.labels[batch]), uses
