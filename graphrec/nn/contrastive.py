"""The contrastive loss of SGL, SimGCL and XSimGCL."""

from torch import Tensor

from graphrec.errors import UsageError
from graphrec.ops.dense import unit_rows
from graphrec.ops.softmax import log_partition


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
