"""The cosine contrastive loss of SimpleX (Mao et al., 2021; arXiv:2109.12613)."""

import torch
from torch import Tensor

from graphrec.models.embedding.losses.base import CosineLoss
from graphrec.ops.dense import dropout
from graphrec.ops.masks import rule_out
from graphrec.training import Batch, Encoded


class CosineContrastiveLoss(CosineLoss):
    """max(0, 1 - c_ui) + W · mean_j max(0, c_uj - m), for a positive i and negatives j.

    c is the cosine, after any dropout on the user's unit vector, which can take it above 1.
    A masked negative costs nothing, and still counts in the mean.
    """

    def __call__(self, batch: Batch, encoded: Encoded) -> Tensor:
        # The cosines that matter lie close to 1, where bfloat16 has too few steps.
        users, positives, candidates = self.directions(encoded.table.float(), encoded.nodes(batch))
        if self.model.training and self.settings.ccl_dropout:
            users = dropout(users.flatten(0, 1), self.settings.ccl_dropout).view_as(users)
        margin = users.new_tensor(self.settings.ccl_margin)
        excess = torch.baddbmm(-margin, users, candidates.mT)
        rule_out(excess.data, batch.masked)  # outside the graph, as relu has no slope there
        pull = (1 - (users * positives).sum(2)).relu().mean()
        return pull + self.settings.negative_weight * excess.relu_().mean()
