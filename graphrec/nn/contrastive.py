"""The contrastive loss of SGL, SimGCL and XSimGCL."""

from torch import Tensor

from graphrec.ops.dense import unit_rows
from graphrec.ops.softmax import log_partition


def contrastive_loss(
    first: Tensor, second: Tensor, temperature: float = 0.2, mask: Tensor | None = None
) -> Tensor:
    """InfoNCE: the mean cross-entropy of finding each node's second view among those of all.

    The logits are the cosines between the views, divided by `temperature`.

    Args:
        first: One view of N distinct nodes, of shape (N, F), or (G, N, F) for G groups that are
            each contrasted on their own.
        second: The other view of the same nodes.
        temperature: The lower it is, the more the nearest other nodes count.
        mask: Of shape (N) or (G, N), and false for rows to leave out, such as repeated nodes.
    """
    if first.shape != second.shape or first.dim() not in (2, 3):
        raise ValueError("The two views need the same shape, (N, F) or (G, N, F)")
    if first.dim() == 2:
        first, second, mask = first[None], second[None], None if mask is None else mask[None]
    first, second = unit_rows(first) / temperature, unit_rows(second)
    costs = log_partition(first, second, kept=mask) - (first * second).sum(2)
    return costs.mean() if mask is None else costs.where(mask, 0).sum() / mask.sum().clamp_min(1)
