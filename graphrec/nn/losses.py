"""Losses over raw scores.

Each takes the scores of positives, of shape (*), and of the negatives that each positive meets,
of shape (*, n), or (*) for one each. A negative of -inf is masked. A positive whose negatives are
all masked adds no loss.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import softplus


def bpr_loss(positive: Tensor, negative: Tensor) -> Tensor:
    """Bayesian personalised ranking: the mean of -log σ(positive - negative) over the pairs."""
    return _pairwise(softplus, positive, negative)


def hinge_loss(positive: Tensor, negative: Tensor) -> Tensor:
    """The mean of max(0, 1 - positive + negative) over the pairs."""
    return _pairwise(lambda gap: (1 + gap).relu(), positive, negative)


def log_loss(positive: Tensor, negative: Tensor, negative_weight: float = 1.0) -> Tensor:
    """Binary cross-entropy: the weighted mean over positives (label 1) and negatives (label 0)."""
    return _pointwise(softplus(-positive), softplus, negative, negative_weight)


def squared_loss(positive: Tensor, negative: Tensor, negative_weight: float = 1.0) -> Tensor:
    """Squared error: the weighted mean over positives (target 1) and negatives (target 0)."""
    return _pointwise(
        (1 - positive).square(),
        lambda scores: scores.masked_fill(scores == -torch.inf, 0).square(),
        negative,
        negative_weight,
    )


def softmax_loss(positive: Tensor, negative: Tensor, second_temperature: float = 1.0) -> Tensor:
    """The mean of -positive + t · log(exp positive + Σ exp negative).

    Pass cosines divided by a temperature. With t = 1 this is the cross-entropy of picking the
    positive; any other `second_temperature` t gives BSL (Wu et al., 2024).
    """
    negative = negative.reshape(*positive.shape, -1)
    counted = (negative != -torch.inf).any(-1)
    partition = torch.cat([positive.unsqueeze(-1), negative], -1).logsumexp(-1)
    costs = (second_temperature * partition - positive) * counted
    return costs.sum() / counted.sum().clamp_min(1)


def _pairwise(cost: Callable[[Tensor], Tensor], positive: Tensor, negative: Tensor) -> Tensor:
    negative = negative.reshape(*positive.shape, -1)
    pairs = (negative != -torch.inf).sum()
    return cost(negative - positive.unsqueeze(-1)).sum() / pairs.clamp_min(1)


def _pointwise(
    positive_costs: Tensor, cost: Callable[[Tensor], Tensor], negative: Tensor, weight: float
) -> Tensor:
    negative = negative.reshape(*positive_costs.shape, -1)
    usable = (negative != -torch.inf).sum(-1).to(negative.dtype)
    counted = usable.sign()
    total = (positive_costs * counted).sum() + weight * cost(negative).sum()
    return total / (counted.sum() + weight * usable.sum()).clamp_min(1)
