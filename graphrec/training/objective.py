"""What the trainer minimises: the batches of an epoch, and the loss of each."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import torch
from torch import Generator, Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, pad

from graphrec.core.graph import Interactions
from graphrec.data.examples import Examples
from graphrec.models.embedding import EmbeddingModel
from graphrec.models.field_model import FieldModel
from graphrec.nn.contrastive import contrastive_loss
from graphrec.nn.heads import DotHead, InnerProductHead
from graphrec.nn.losses import bpr_loss, hinge_loss, log_loss, softmax_loss, squared_loss
from graphrec.ops.dense import block_max, unit_rows
from graphrec.ops.masks import Mask, of_groups, rule_out
from graphrec.ops.softmax import log_partition
from graphrec.ops.sparse import gather_rows, known_products, occurrences
from graphrec.settings.models import ContrastiveSettings, TrainedSettings
from graphrec.training.sampler import Batch, Sampler

_PAIRWISE = {"bpr": bpr_loss, "hinge": hinge_loss}
_POINTWISE = {"log": log_loss, "squared": squared_loss}
_SPARSE_FROM = 8  # candidates for each negative, from which it pays to skip the others' gradient


class Objective(ABC):
    model: EmbeddingModel
    steps: int  # in an epoch

    @abstractmethod
    def epoch(self, generator: Generator) -> Iterable[Any]:
        """The batches of one epoch."""

    @abstractmethod
    def loss(self, batch: Any, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """The loss, and each embedding's uses in an example, by which the L2 penalty weighs it."""

    def count(self, batch: Any) -> int:
        """The pieces that a batch can be cut into."""
        return len(batch)

    def select(self, batch: Any, pieces: slice) -> Any:
        return batch[pieces]


class RankingObjective(Objective):
    """Interactions against drawn negatives."""

    def __init__(
        self, model: EmbeddingModel, rows: Interactions, settings: TrainedSettings
    ) -> None:
        self.model, self.settings = model, settings
        self.sampler = Sampler(rows.by_user(model.embedding.device), settings)
        self.steps = self.sampler.steps
        self.plain_product = type(model.head) is DotHead and model.head.bias is None
        self.sparse = self.plain_product and settings.hardest_of >= _SPARSE_FROM

    def epoch(self, generator: Generator) -> Iterable[Batch]:
        return self.sampler.epoch(generator)

    def count(self, batch: Batch) -> int:
        return len(batch.users)

    def select(self, batch: Batch, pieces: slice) -> Batch:
        users, positives, candidates = (part[pieces] for part in batch[:3])
        return Batch(users, positives, candidates, of_groups(batch.masked, pieces))

    def nodes(self, batch: Batch) -> list[Tensor]:
        """The table's rows for the batch's users, positives and candidates."""
        first_item = self.model.num_users
        return [batch.users, batch.positives + first_item, batch.candidates + first_item]

    def loss(self, batch: Batch, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        loss, uses = self.loss_over(self.model.views(dtype), self.nodes(batch), batch.masked)
        features = len(self.model.embedding) - len(uses)  # their rows follow those of the nodes
        return loss, pad(uses, (0, features))

    def loss_over(
        self, tables: list[Tensor], nodes: list[Tensor], masked: Mask
    ) -> tuple[Tensor, Tensor]:
        """`loss`, given the final vectors and any views, and the batch's rows in them."""
        settings, (vectors, *views), negatives = self.settings, tables, nodes[2]
        if settings.loss == "softmax":
            rows = _rows_of(vectors, nodes[:2] if settings.in_batch else nodes)
            loss = self._softmax(rows, masked)
        else:
            score = self._sparse_scores if self.sparse else self._scores
            positive, negative, negatives = score(vectors, nodes, masked)
            if settings.loss in _PAIRWISE:
                loss = _PAIRWISE[settings.loss](positive, negative)
            else:
                loss = _POINTWISE[settings.loss](positive, negative, settings.negative_weight)
        if isinstance(settings, ContrastiveSettings):
            loss = loss + settings.contrast_weight * _contrast(views, nodes[:2], settings)

        uses = torch.zeros(len(vectors), device=vectors.device)
        for part in (*nodes[:2], negatives):  # a positive's negatives together count as one use
            uses += occurrences(part.flatten(), len(vectors)) / part.numel()
        return loss, uses

    def _scores(
        self, vectors: Tensor, nodes: list[Tensor], masked: Mask
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Those of the positives and of their negatives, and the nodes that the negatives are."""
        model, rows, candidates = self.model, _rows_of(vectors, nodes), nodes[2]
        with model.computing_in(vectors.dtype):
            positive = model.head(rows[0], rows[1])
            negative = model.head.all_pairs(rows[0], rows[2])

        # Outside the graph, to spare a copy: no loss has a slope at -inf anyway.
        rule_out(negative.data, masked)
        if self.settings.hardest_of > 1:
            hardest, chosen = block_max(negative.mT, self.settings.hardest_of)
            negative = hardest.mT
            candidates = candidates.gather(1, chosen.flatten(1)).view(chosen.shape).mT
        return positive.float(), negative.float(), candidates

    def _sparse_scores(
        self, vectors: Tensor, nodes: list[Tensor], masked: Mask
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The same for a dot product, with a backward pass over the chosen pairs alone."""
        positive, negative, chosen = self._scores(vectors.detach(), nodes, masked)
        items = torch.cat([nodes[1].unsqueeze(2), chosen], 2)
        scores = torch.cat([positive.unsqueeze(2), negative], 2)
        scores = known_products(vectors, nodes[0].unsqueeze(2), items, scores)
        return scores[..., 0], scores[..., 1:], chosen

    def _softmax(self, rows: list[Tensor], masked: Mask) -> Tensor:
        head, settings = self.model.head, self.settings
        assert isinstance(head, InnerProductHead)
        with self.model.computing_in(rows[0].dtype):
            mapped = [head.map_users(rows[0]), *map(head.map_items, rows[1:])]
        users, *items = map(unit_rows, mapped)
        users = users / settings.temperature
        # One negative with the log of their summed exponentials counts as all of them.
        negatives = log_partition(users, items[-1], masked)
        positive = (users * items[0]).sum(2).to(negatives.dtype)
        return softmax_loss(positive, negatives, settings.second_temperature)


def _rows_of(table: Tensor, nodes: list[Tensor]) -> list[Tensor]:
    """`table[index]` for each index, with one backward pass for all."""
    rows = gather_rows(table, torch.cat([index.flatten() for index in nodes]))
    parts = rows.split([index.numel() for index in nodes])
    return [part.unflatten(0, index.shape) for part, index in zip(parts, nodes, strict=True)]


def _contrast(views: list[Tensor], sides: list[Tensor], settings: ContrastiveSettings) -> Tensor:
    """InfoNCE over the distinct users of each group of positives, plus that over its items."""
    size = min(settings.contrast_size, sides[0].numel())
    groups = [side.flatten().unfold(0, size, size).sort().values for side in sides]
    first, second = (_rows_of(view, groups) for view in views)
    users, items = (
        contrastive_loss(one, other, settings.contrast_temperature, _first_of_each(nodes))
        for one, other, nodes in zip(first, second, groups, strict=True)
    )
    return users + items


def _first_of_each(ordered: Tensor) -> Tensor:
    return ordered.diff(prepend=ordered[:, :1] - 1) != 0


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
