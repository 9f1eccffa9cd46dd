"""Losses over the raw scores of positives and of the negatives that each positive meets."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import softplus

from graphrec.errors import UsageError


def bpr_loss(positive: Tensor, negative: Tensor) -> Tensor:
    """Compute the Bayesian personalised ranking loss (Rendle et al., 2009).

    Args:
        positive: Raw scores of the positives, of shape (*).
        negative: Those of their negatives, (*) or (*, n). A score of -inf is left out.

    Returns:
        The mean of -log σ(positive - negative) over the remaining pairs, or 0 if there are none.

    Raises:
        UsageError: If the shape of `negative` does not start with that of `positive`.

    Example:
        >>> bpr_loss(torch.tensor([2.0]), torch.tensor([0.0]))
        tensor(0.1269)
    """
    return _pairwise(softplus, positive, negative)


def hinge_loss(positive: Tensor, negative: Tensor) -> Tensor:
    """Compute the hinge loss, which asks each positive to beat its negatives by 1.

    Args:
        positive: Raw scores of the positives, of shape (*).
        negative: Those of their negatives, (*) or (*, n). A score of -inf is left out.

    Returns:
        The mean of max(0, 1 - positive + negative) over the remaining pairs, or 0 if there are
        none.

    Raises:
        UsageError: If the shape of `negative` does not start with that of `positive`.

    Example:
        >>> hinge_loss(torch.tensor([2.0]), torch.tensor([[0.0, 1.5]]))
        tensor(0.2500)
    """
    return _pairwise(lambda gap: (1 + gap).relu(), positive, negative)


def log_loss(positive: Tensor, negative: Tensor, negative_weight: float = 1.0) -> Tensor:
    """Compute the binary cross-entropy, with label 1 for positives and 0 for negatives.

    Args:
        positive: Raw scores of the positives, of shape (*).
        negative: Those of their negatives, (*) or (*, n). A score of -inf is left out.
        negative_weight: How much a negative counts, where a positive counts 1.

    Returns:
        The weighted mean of -log σ(positive) and -log σ(-negative) over all scores. A positive
        with no negative left is left out too, and if nothing remains the loss is 0.

    Raises:
        UsageError: If the shape of `negative` does not start with that of `positive`.

    Example:
        >>> log_loss(torch.tensor([0.0]), torch.tensor([[0.0, 0.0]]))
        tensor(0.6931)
    """
    return _pointwise(softplus(-positive), softplus, negative, negative_weight)


def squared_loss(positive: Tensor, negative: Tensor, negative_weight: float = 1.0) -> Tensor:
    """Compute the squared error, with target 1 for positives and 0 for negatives.

    Args:
        positive: Raw scores of the positives, of shape (*).
        negative: Those of their negatives, (*) or (*, n). A score of -inf is left out.
        negative_weight: How much a negative counts, where a positive counts 1.

    Returns:
        The weighted mean of (1 - positive)² and negative² over all scores. A positive
        with no negative left is left out too, and if nothing remains the loss is 0.

    Raises:
        UsageError: If the shape of `negative` does not start with that of `positive`.

    Example:
        >>> squared_loss(torch.tensor([1.0]), torch.tensor([0.5]))
        tensor(0.1250)
    """
    return _pointwise(
        (1 - positive).square(),
        lambda scores: scores.masked_fill(scores == -torch.inf, 0).square(),
        negative,
        negative_weight,
    )


def softmax_loss(positive: Tensor, negative: Tensor, second_temperature: float = 1.0) -> Tensor:
    """Compute the cross-entropy of picking each positive from among its negatives.

    The scores are usually cosines divided by a temperature.

    Args:
        positive: Raw scores of the positives, of shape (*).
        negative: Those of their negatives, (*) or (*, n). A score of -inf is left out.
        second_temperature: t below. Any value other than 1 gives BSL (Wu et al., 2024).

    Returns:
        The mean of -positive + t · log(exp(positive) + Σ exp(negative)) over the positives that
        have a negative left, or 0 if there are none.

    Raises:
        UsageError: If the shape of `negative` does not start with that of `positive`.

    Example:
        >>> softmax_loss(torch.tensor([0.0]), torch.tensor([[0.0, 0.0, 0.0]]))
        tensor(1.3863)
    """
    negative = _by_positive(negative, positive.shape)
    counted = (negative != -torch.inf).any(-1)
    partition = torch.cat([positive.unsqueeze(-1), negative], -1).logsumexp(-1)
    costs = (second_temperature * partition - positive) * counted
    return costs.sum() / counted.sum().clamp_min(1)


def _by_positive(negative: Tensor, shape: torch.Size) -> Tensor:
    """Return the negatives as (*, n), for positives of the shape (*).

    Dimensions of size 1 are ignored, as they cannot change which positive a negative meets.
    """
    leading, given = ([size for size in each if size != 1] for each in (shape, negative.shape))
    if len(leading) == len(given) == 1 and leading[0] and given[0] % leading[0] == 0:
        given = [leading[0], given[0] // leading[0]]  # a flat list, with n for each in turn
    if given[: len(leading)] != leading:
        raise UsageError(
            f"The shape of 'negative', {tuple(negative.shape)}, must start with that of "
            f"'positive', {tuple(shape)}. Put each positive's negatives in the last dimension"
        )
    return negative.reshape(*shape, math.prod(given[len(leading) :]))


def _pairwise(cost: Callable[[Tensor], Tensor], positive: Tensor, negative: Tensor) -> Tensor:
    negative = _by_positive(negative, positive.shape)
    pairs = (negative != -torch.inf).sum()
    return cost(negative - positive.unsqueeze(-1)).sum() / pairs.clamp_min(1)


def _pointwise(
    positive_costs: Tensor, cost: Callable[[Tensor], Tensor], negative: Tensor, weight: float
) -> Tensor:
    negative = _by_positive(negative, positive_costs.shape)
    usable = (negative != -torch.inf).sum(-1).to(negative.dtype)
    counted = usable.sign()
    total = (positive_costs * counted).sum() + weight * cost(negative).sum()
    return total / (counted.sum() + weight * usable.sum()).clamp_min(1)
