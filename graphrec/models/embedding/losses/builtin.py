"""The losses that the setting `loss` chooses from. `ccl` and `slk` have files of their own."""

from typing import Any

from torch import Tensor

from graphrec.errors import GraphrecError, option
from graphrec.models.embedding.losses.base import Loss
from graphrec.models.embedding.losses.ccl import CosineContrastiveLoss
from graphrec.models.embedding.losses.slk import SoftmaxAtKLoss
from graphrec.nn import bpr_loss, hinge_loss, log_loss, softmax_loss, squared_loss
from graphrec.ops.softmax import log_partition
from graphrec.settings.base import OwnLoss, RankingSettings, Shape
from graphrec.training import Batch, Encoded


class BPRLoss(Loss):
    reads_batch_only = True

    def __call__(self, batch: Batch, encoded: Encoded) -> Tensor:
        return bpr_loss(*self.scores(batch, encoded))


class HingeLoss(BPRLoss):
    def __call__(self, batch: Batch, encoded: Encoded) -> Tensor:
        return hinge_loss(*self.scores(batch, encoded))


class LogLoss(Loss):
    reads = ("negative_weight",)
    reads_batch_only = True

    def __call__(self, batch: Batch, encoded: Encoded) -> Tensor:
        return log_loss(*self.scores(batch, encoded), self.settings.negative_weight)

    @classmethod
    def recipe(cls, settings: RankingSettings, shape: Shape) -> dict[str, Any]:
        # Faster layers would let GMF's h grow while its embeddings shrink.
        rates = {"lr": 0.02, "l2": 7e-3, "layer_lr": 0.02}
        return rates | {"negatives": 32, "negative_weight": 0.125}


class SquaredLoss(LogLoss):
    def __call__(self, batch: Batch, encoded: Encoded) -> Tensor:
        return squared_loss(*self.scores(batch, encoded), self.settings.negative_weight)


class SoftmaxLoss(Loss):
    """The sampled softmax, and its bilateral form BSL (Wu et al., 2024)."""

    reads = ("temperature", "second_temperature", "in_batch", "popularity_weight")
    cosines = reads_batch_only = True

    def __call__(self, batch: Batch, encoded: Encoded) -> Tensor:
        settings, nodes = self.settings, encoded.nodes(batch)
        users, *items = self.directions(encoded.table, nodes[:2] if settings.in_batch else nodes)
        users = users / settings.temperature
        # One negative with the log of their summed exponentials counts as all of them.
        negatives = log_partition(users, items[-1], batch.masked)
        positive = (users * items[0]).sum(2).to(negatives.dtype)
        return softmax_loss(positive, negatives, settings.second_temperature)

    @classmethod
    def recipe(cls, settings: RankingSettings, shape: Shape) -> dict[str, Any]:
        # With no hops, nothing but drawn negatives would ever place the rare items.
        return super().recipe(settings, shape) | {"in_batch": settings.hops > 0, "shared_by": 1024}


LOSSES: dict[str, type[Loss]] = {
    "bpr": BPRLoss,
    "log": LogLoss,
    "hinge": HingeLoss,
    "squared": SquaredLoss,
    "softmax": SoftmaxLoss,
    "ccl": CosineContrastiveLoss,
    "slk": SoftmaxAtKLoss,
}


def is_at_hand(loss: str) -> bool:
    """Tell whether a loss's class is known. An opened run has only the name of a user's loss."""
    return isinstance(loss, OwnLoss) or loss in LOSSES


def loss_class(loss: str) -> type[Loss]:
    """Return the class for the value of the setting `loss`. It never imports anything."""
    if not is_at_hand(loss):
        raise GraphrecError(
            f"This model trains with the loss {loss}. A run holds no code, so give that class as "
            f"{option('loss', f'file.py:{loss}')}."
        )
    return loss.kind if isinstance(loss, OwnLoss) else LOSSES[loss]
