"""Heads turn a user's and an item's vector into a score."""

import torch
from torch import Tensor

from graphrec.ops.dense import inner_products


class DotHead(torch.nn.Module):
    """The inner product."""

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        """Scores of matching rows: (*, F) and (*, F) give (*)."""
        return (users * items).sum(-1)

    def all_pairs(self, users: Tensor, items: Tensor) -> Tensor:
        """Scores of every user for every item: (*, U, F) and (*, I, F) give (*, U, I)."""
        return inner_products(users, items)
