"""Contrastive losses: within a batch, and against all nodes."""

import math

import torch
from torch import Tensor

from graphrec.errors import UsageError
from graphrec.ops.dense import unit_rows
from graphrec.ops.softmax import log_partition
from graphrec.ops.sparse import gather_rows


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
