"""Ranking losses over raw scores, and contrastive losses over vectors."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import softplus

from graphrec.errors import UsageError
from graphrec.ops.dense import unit_rows
from graphrec.ops.softmax import log_partition
from graphrec.ops.sparse import gather_rows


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


def contrastive_loss(
    first: Tensor, second: Tensor, temperature: float = 0.2, mask: Tensor | None = None
) -> Tensor:
    """Compute InfoNCE, which pulls two views of a node together, as in SGL (Wu et al., 2021).

    A view is a node's vector from one noisy pass. Each node's first view has to pick out its own
    second view from those of all the nodes.

    ```text
    costᵢ = -log(exp(cos(firstᵢ, secondᵢ) / τ) / Σⱼ exp(cos(firstᵢ, secondⱼ) / τ))
    ```

    Args:
        first: One view of N distinct nodes, of shape (N, F), or (G, N, F) for G groups that are
            each contrasted on their own.
        second: The other view of the same nodes, of the same shape.
        temperature: τ. The lower it is, the more the nearest other nodes count.
        mask: Booleans of shape (N) or (G, N), false for rows to leave out, such as repeated nodes.

    Returns:
        The mean cross-entropy over the rows that are kept, or 0 if `mask` keeps none.

    Raises:
        UsageError: If the views differ in shape, or have neither two nor three dimensions, or
            if `mask` does not have one value for each row.

    Example:
        >>> contrastive_loss(torch.eye(2), torch.eye(2), temperature=1.0)
        tensor(0.3133)
    """
    if first.shape != second.shape or first.dim() not in (2, 3):
        raise UsageError("The two views need the same shape, (N, F) or (G, N, F)")
    if mask is not None and mask.shape != first.shape[:-1]:
        raise UsageError(
            f"'mask' needs a value for each row, in the shape {tuple(first.shape[:-1])}, and it "
            f"has the shape {tuple(mask.shape)}"
        )
    if first.dim() == 2:
        first, second, mask = first[None], second[None], None if mask is None else mask[None]
    first, second = unit_rows(first) / temperature, unit_rows(second)
    costs = log_partition(first, second, kept=mask) - (first * second).sum(2)
    return costs.mean() if mask is None else costs.where(mask, 0).sum() / mask.sum().clamp_min(1)


def contrast_with_all(
    queries: Tensor, keys: Tensor, own: Tensor, samples: int | None = None, clip: float = math.inf
) -> Tensor:
    """Compute InfoNCE against a whole table, as NCL (Lin et al., 2022) and LightGCL do.

    ```text
    costᵢ = log Σⱼ exp(queryᵢ · keyⱼ) - queryᵢ · key[ownᵢ]
    ```

    For cosines, give unit vectors, with the queries divided by the temperature.

    Args:
        queries: Of shape (N, F), or (G, N, F). A CPU is quicker on groups of a few hundred.
        keys: All that a query could pick, of shape (M, F).
        own: The row of `keys` that each query should pick, of shape (N) or (G, N).
        samples: Estimate the other keys' part of the sum from this many, drawn afresh in each
            call. By default, or with M or more, the sum is exact.
        clip: The last term is kept within ± this.

    Returns:
        The mean cost.

    Raises:
        UsageError: If the shapes do not fit together, or `samples` is below 2.

    Example:
        >>> contrast_with_all(torch.eye(2), torch.eye(2), torch.tensor([0, 1]))
        tensor(0.3133)
    """
    fitting = queries.dim() in (2, 3) and keys.shape[1:] == queries.shape[-1:]
    if not fitting or own.shape != queries.shape[:-1]:
        raise UsageError(
            "The shapes must be (N, F), (M, F) and (N), or (G, N, F), (M, F) and (G, N)"
        )
    if samples is not None and samples < 2:
        raise UsageError(f"'samples' must be at least 2, not {samples}")
    queries, own = (queries[None], own[None]) if own.dim() == 1 else (queries, own)
    drawn = torch.randperm(len(keys), device=keys.device)[:samples]
    mine, theirs = gather_rows(keys, torch.cat([own.flatten(), drawn])).split(
        [own.numel(), len(drawn)]
    )

    itself = own.unsqueeze(2) == drawn
    others = log_partition(queries, theirs.expand(len(queries), -1, -1), itself)
    share = (len(drawn) - itself.any(2).to(others.dtype)).clamp_min(1) / max(len(keys) - 1, 1)
    logits = (queries * mine.view_as(queries)).sum(2).to(others.dtype)
    return (torch.logaddexp(logits, others - share.log()) - logits.clamp(-clip, clip)).mean()
