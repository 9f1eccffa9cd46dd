"""Losses over raw scores.

Each takes the scores of positives, of shape (*), and of the negatives that each positive meets,
of shape (*, n), or (*) for one each. A negative of -inf is masked. A positive whose negatives are
all masked adds no loss.
"""

import torch
from torch import Tensor
from torch.nn.functional import softplus


def bpr_loss(positive: Tensor, negative: Tensor) -> Tensor:
    """Bayesian personalised ranking: the mean of -log σ(positive - negative) over the pairs."""
    negative = negative.reshape(*positive.shape, -1)
    pairs = (negative != -torch.inf).sum()
    return softplus(negative - positive.unsqueeze(-1)).sum() / pairs.clamp_min(1)


def log_loss(positive: Tensor, negative: Tensor) -> Tensor:
    """Binary cross-entropy, the mean over positives (label 1) and negatives (label 0) alike."""
    negative = negative.reshape(*positive.shape, -1)
    usable = negative != -torch.inf
    counted = usable.any(-1)
    total = (softplus(-positive) * counted).sum() + softplus(negative).sum()
    return total / (counted.sum() + usable.sum()).clamp_min(1)


LOSSES = {"bpr": bpr_loss, "log": log_loss}
