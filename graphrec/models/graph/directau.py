"""DirectAU (Wang et al., 2022; arXiv:2206.12811). A copy of this file works as your own model."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from graphrec import EmbeddingModel, EmbeddingSettings, Events, Range, redefault, setting
from graphrec.training import Batch, Encoded, PositiveSampler


class DirectAU(EmbeddingModel):
    """Alignment and uniformity, with no negatives.

    On unit vectors, loss = mean ‖u - i‖² + γ · (U(users) + U(items)) / 2, where U is the log of
    the mean of exp(-2‖x - y‖²) over a group's pairs of rows. It ranks by the raw dot product.
    """

    @dataclass(frozen=True, kw_only=True)
    class Settings(EmbeddingSettings):
        hops: int = redefault(EmbeddingSettings, "hops", 0)
        gamma: float = setting(1.0, "Weight of uniformity, γ.", search=Range(0.2, 10.0, log=True))
        group_size: int = setting(256, "Positives that are spread apart together.", least=2)

    settings: Settings

    def sampler(self, events: Events) -> PositiveSampler:
        return PositiveSampler(events.graph(), self.settings.batch_size, self.settings.group_size)

    def loss(self, batch: Batch, encoded: Encoded) -> Tensor:
        users = normalize(encoded.users(batch.users), dim=-1)  # (groups, group size, dim)
        items = normalize(encoded.items(batch.positives), dim=-1)
        alignment = (users - items).square().sum(-1).mean()
        return alignment + self.settings.gamma * (_uniformity(users) + _uniformity(items)) / 2


def _uniformity(x: Tensor) -> Tensor:
    size = x.size(1)
    if size == 1:  # a batch of one has nothing to spread
        return x.new_zeros(())
    # For unit vectors, -2‖x - y‖² is 4 x·y - 4. Each row's pair with itself adds 1 to the sum.
    kernel = torch.baddbmm(x.new_tensor(-4.0), x, x.mT, alpha=4).exp_()
    return ((kernel.sum((1, 2)) - size) / (size * (size - 1))).log().mean()
