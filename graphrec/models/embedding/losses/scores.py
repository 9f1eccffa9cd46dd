"""The losses on a head's raw scores: BPR, hinge, log and squared."""

from abc import abstractmethod

import torch
from torch import Tensor

from graphrec.models.embedding.losses.base import Loss
from graphrec.nn.heads import DotHead, Head
from graphrec.nn.losses import bpr_loss, hinge_loss, log_loss, squared_loss
from graphrec.ops.dense import block_max
from graphrec.ops.machine import computing_in
from graphrec.ops.masks import Mask, of_groups, rule_out
from graphrec.ops.sparse import known_products
from graphrec.training.batch import Batch, Encoded, rows_of

_SPARSE_FROM = 8  # candidates for each negative, from which it pays to skip the others' gradient
_PAIRS_IN_A_BLOCK = 4096  # so that their rows and scores stay in the cache


class ScoreLoss(Loss):
    """A loss on the head's raw scores. It picks each negative as the hardest of its candidates."""

    @abstractmethod
    def compare(self, positive: Tensor, negative: Tensor) -> Tensor:
        """Reduce scores of shapes (*) and (*, n) to a loss. A negative of -inf is left out."""

    def __call__(self, batch: Batch, encoded: Encoded) -> Tensor:
        sparse = is_plain_product(self.head) and self.settings.hardest_of >= _SPARSE_FROM
        score = self._sparse_scores if sparse else self._scores
        positive, negative, met = score(encoded.table, encoded.nodes(batch), batch.masked)
        encoded.negatives = met - encoded.first_item
        return self.compare(positive, negative)

    def _scores(
        self, vectors: Tensor, nodes: list[Tensor], masked: Mask
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The scores of the positives and of their negatives, and the rows of those negatives."""
        rows, candidates = rows_of(vectors, nodes), nodes[2]
        with computing_in(vectors.dtype, vectors.device):
            positive = self.head(rows[0], rows[1])
            negative = self.head.all_pairs(rows[0], rows[2])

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
        (groups, size), table = nodes[0].shape, vectors.detach()
        step = max(1, _PAIRS_IN_A_BLOCK // size) if table.is_cpu else groups
        blocks = (slice(start, start + step) for start in range(0, groups, step))
        found = [self._scores(table, [n[b] for n in nodes], of_groups(masked, b)) for b in blocks]
        positive, negative, chosen = map(torch.cat, zip(*found, strict=True))
        items = torch.cat([nodes[1].unsqueeze(2), chosen], 2)
        scores = torch.cat([positive.unsqueeze(2), negative], 2)
        scores = known_products(vectors, nodes[0].unsqueeze(2), items, scores)
        return scores[..., 0], scores[..., 1:], chosen


class BPRLoss(ScoreLoss):
    def compare(self, positive: Tensor, negative: Tensor) -> Tensor:
        return bpr_loss(positive, negative)


class HingeLoss(ScoreLoss):
    def compare(self, positive: Tensor, negative: Tensor) -> Tensor:
        return hinge_loss(positive, negative)


class LogLoss(ScoreLoss):
    def compare(self, positive: Tensor, negative: Tensor) -> Tensor:
        return log_loss(positive, negative, self.settings.negative_weight)


class SquaredLoss(ScoreLoss):
    def compare(self, positive: Tensor, negative: Tensor) -> Tensor:
        return squared_loss(positive, negative, self.settings.negative_weight)


def is_plain_product(head: Head) -> bool:
    return type(head) is DotHead and head.bias is None
