"""The cosine contrastive loss of SimpleX (Mao et al., 2021; arXiv:2109.12613)."""

import torch
from torch import Tensor

from graphrec.models.embedding.losses.base import CosineLoss
from graphrec.ops.masks import rule_out
from graphrec.training import Batch, Encoded


class CosineContrastiveLoss(CosineLoss):
    """1 - c_ui + W · mean_j max(0, c_uj - m), for the cosines c of a positive i and negatives j.

    A masked negative costs nothing, and still counts in the mean.
    """

    def __call__(self, batch: Batch, encoded: Encoded) -> Tensor:
        # The cosines that matter lie close to 1, where bfloat16 has too few steps.
        users, positives, candidates = self.directions(encoded.table.float(), encoded.nodes(batch))
        margin = users.new_tensor(self.settings.ccl_margin)
        excess = torch.baddbmm(-margin, users, candidates.mT)
        rule_out(excess.data, batch.masked)  # outside the graph, as relu has no slope there
        pull = 1 - (users * positives).sum(2).mean()
        return pull + self.settings.negative_weight * excess.relu_().mean()
