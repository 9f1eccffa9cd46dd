"""The sampled softmax, and its bilateral form BSL (Wu et al., 2024)."""

from torch import Tensor

from graphrec.models.embedding.losses.base import CosineLoss
from graphrec.nn.losses import softmax_loss
from graphrec.ops.softmax import log_partition
from graphrec.training import Batch, Encoded


class SoftmaxLoss(CosineLoss):
    def __call__(self, batch: Batch, encoded: Encoded) -> Tensor:
        settings, nodes = self.settings, encoded.nodes(batch)
        users, *items = self.directions(encoded.table, nodes[:2] if settings.in_batch else nodes)
        users = users / settings.temperature
        # One negative with the log of their summed exponentials counts as all of them.
        negatives = log_partition(users, items[-1], batch.masked)
        positive = (users * items[0]).sum(2).to(negatives.dtype)
        return softmax_loss(positive, negatives, settings.second_temperature)
