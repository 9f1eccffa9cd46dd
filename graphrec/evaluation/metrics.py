"""Metrics, as pure functions."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits


def user_metrics(hits: Tensor, relevant: Tensor, k: int) -> dict[str, Tensor]:
    """Compute each user's metrics at `k`, in float64.

    Args:
        hits: Users × places, true where the list holds a held-out item. It may be narrower than k.
        relevant: Each user's number of held-out items, at least 1.
    """
    hits = hits[:, :k].double()
    ranks = torch.arange(1, hits.size(1) + 1).double()
    attainable = relevant.clamp_max(k)
    gains = 1 / torch.arange(2, max(len(ranks), int(attainable.max())) + 2).double().log2()
    found = hits.sum(1)
    return {
        f"recall@{k}": found / relevant,
        f"ndcg@{k}": hits @ gains[: len(ranks)] / gains.cumsum(0)[attainable - 1],
        f"precision@{k}": found / k,
        f"hr@{k}": found.clamp_max(1),
        f"map@{k}": (hits * hits.cumsum(1) / ranks).sum(1) / attainable,
        f"mrr@{k}": (hits / ranks).amax(1),
    }


def auc(logits: Tensor, labels: Tensor) -> float:
    """Compute the chance that a positive outscores a negative, with a tie counting half."""
    return _share_below(logits[labels], logits[~labels]).mean().item()


def logloss(logits: Tensor, labels: Tensor) -> float:
    return binary_cross_entropy_with_logits(logits.double(), labels.double()).item()


def row_metrics(logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
    """Split AUC and log loss by row. The parts' mean is the metric, and their spread its error.

    AUC is no mean over rows, so a row gets its pseudo-value. Their variance is DeLong's.
    """
    whole, parts = auc(logits, labels), torch.empty(len(labels), dtype=torch.float64)
    for own, sign in ((labels, 1), (~labels, -1)):
        placement = _share_below(sign * logits[own], sign * logits[~own])
        parts[own] = whole + (placement - whole) * len(labels) / len(placement)
    costs = binary_cross_entropy_with_logits(logits.double(), labels.double(), reduction="none")
    return {"auc": parts, "logloss": costs}


def _share_below(values: Tensor, others: Tensor) -> Tensor:
    """Find for each value the share of `others` below it, with an equal one counting half."""
    ordered = others.sort().values
    below, up_to = (torch.searchsorted(ordered, values, right=right) for right in (False, True))
    return (below + up_to).double() / 2 / len(others)
