"""The losses that the setting `loss` chooses from."""

from graphrec.errors import GraphrecError, option
from graphrec.models.embedding.losses.base import Loss
from graphrec.models.embedding.losses.ccl import CosineContrastiveLoss
from graphrec.models.embedding.losses.slk import SoftmaxAtKLoss
from graphrec.models.embedding.losses.standard import (
    BPRLoss,
    HingeLoss,
    LogLoss,
    SoftmaxLoss,
    SquaredLoss,
)
from graphrec.settings.base import OwnLoss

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
