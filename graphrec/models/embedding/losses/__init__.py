"""The losses that the setting `loss` chooses from. A new one is one file, and one line here."""

from graphrec.models.embedding.losses.base import Loss
from graphrec.models.embedding.losses.ccl import CosineContrastiveLoss
from graphrec.models.embedding.losses.scores import BPRLoss, HingeLoss, LogLoss, SquaredLoss
from graphrec.models.embedding.losses.slk import SoftmaxAtKLoss
from graphrec.models.embedding.losses.softmax import SoftmaxLoss

LOSSES: dict[str, type[Loss]] = {
    "bpr": BPRLoss,
    "hinge": HingeLoss,
    "log": LogLoss,
    "squared": SquaredLoss,
    "softmax": SoftmaxLoss,
    "ccl": CosineContrastiveLoss,
    "slk": SoftmaxAtKLoss,
}
