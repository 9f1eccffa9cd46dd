"""The loss of SimpleX (Mao et al., 2021; arXiv:2109.12613). A copy works as your own loss."""

import math
from typing import Any

import torch
from torch import Tensor

from graphrec import Loss, RankingSettings, Shape
from graphrec.nn import table_dropout
from graphrec.training import Batch, Encoded


class CosineContrastiveLoss(Loss):
    """max(0, 1 - c_ui) + W · mean_j max(0, c_uj - m), for a positive i and negatives j.

    c is the cosine, after any dropout on the user's unit vector, which can take it above 1.
    A masked negative costs nothing, and still counts in the mean.
    """

    reads = ("negative_weight", "ccl_margin", "ccl_dropout")
    cosines = reads_batch_only = True

    def __call__(self, batch: Batch, encoded: Encoded) -> Tensor:
        settings = self.settings
        # The cosines that matter lie close to 1, where bfloat16 has too few steps.
        users, positives, candidates = self.directions(encoded.table.float(), encoded.nodes(batch))
        if self.model.training and settings.ccl_dropout:
            users = table_dropout(users.flatten(0, 1), settings.ccl_dropout).view_as(users)
        excess = torch.baddbmm(users.new_tensor(-settings.ccl_margin), users, candidates.mT)
        batch.rule_out_(excess.data)  # outside autograd, as relu has no gradient there
        pull = (1 - (users * positives).sum(2)).relu().mean()
        return pull + settings.negative_weight * excess.relu_().mean()

    @classmethod
    def recipe(cls, settings: RankingSettings, shape: Shape) -> dict[str, Any]:
        # Negatives must outweigh a positive more, the further unseen items outnumber seen ones.
        unseen_for_each = shape.users * shape.items / shape.rows
        return {
            "negatives": 256,
            "negative_weight": float(f"{min(3.5 * math.sqrt(unseen_for_each), 150):.2g}"),
            "mask_seen": False,
            "ccl_margin": 0.85,
            "ccl_dropout": 0.15,
            "lr": 0.05,
            "l2": 0.0,
        }
