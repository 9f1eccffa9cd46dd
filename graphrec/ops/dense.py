"""Row-wise operations on whole embedding tables, where torch's own cost more than the hop."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_PATTERNS = 1024
_ROWS_FOR_CONVOLUTION = 64


def table_dropout(x: Tensor, p: float) -> Tensor:
    """Apply dropout to a large table quickly: each row takes one of 1,024 fresh masks.

    Every entry is still dropped with probability `p`, and the rest are scaled by 1 / (1 - p).
    Drawing a number for each entry would take longer than the rest of a layer.

    Args:
        x: The table, of shape (rows, width).
        p: The share of the entries to drop. Call it in training only.

    Example:
        >>> table_dropout(torch.ones(5000, 8), 0.5).unique()
        tensor([0., 2.])
    """
    if p == 0 or len(x) <= _PATTERNS:
        return functional.dropout(x, p)
    patterns = functional.dropout(x.new_ones(_PATTERNS, x.size(1)), p)
    return x * _random_rows(patterns, len(x))


def signed_noise(x: Tensor, length: float, *, shared: bool = False) -> Tensor:
    """Draw for each row a vector of this length, with the row's signs and no gradient.

    If `shared`, the rows of a large table share 1,024 fresh vectors, as in `table_dropout`.
    """
    rows = x.numel() // x.size(-1)
    drawn = min(rows, _PATTERNS) if shared else rows
    patterns = _uniform_vectors(drawn, length, x)
    noise = patterns if drawn == rows else _random_rows(patterns, rows)
    return noise.view_as(x).mul_(x.detach().sign())


def add_shared_noise(x: Tensor, rows: Tensor, length: float, size: int) -> None:
    """Add to `x`, in place, the shared `signed_noise` of these `rows` of a table of `size`."""
    patterns = _uniform_vectors(min(size, _PATTERNS), length, x)
    if size > _PATTERNS:
        rows = torch.randint(_PATTERNS, (size,), device=x.device).index_select(0, rows)
    for block, dealt in zip(x.split(_PATTERNS), rows.split(_PATTERNS), strict=True):
        block.addcmul_(patterns.index_select(0, dealt), block.sign())


def _uniform_vectors(count: int, length: float, like: Tensor) -> Tensor:
    vectors = torch.rand(count, like.size(-1), device=like.device)
    return (length * functional.normalize(vectors)).to(like.dtype)


def _random_rows(patterns: Tensor, rows: int) -> Tensor:
    return patterns.index_select(0, torch.randint(len(patterns), (rows,), device=patterns.device))


def with_gradient_of(x: Tensor, value: Tensor) -> Tensor:
    """`x + (value - x).detach()`, with no pass over either."""
    return _WithGradientOf.apply(x, value)


def unit_rows(x: Tensor) -> Tensor:
    """`x` scaled to unit length along its last dimension."""
    rows = x.flatten(0, -2)
    return _JoinNormalized.apply(rows.new_empty(len(rows), 0), rows)[0].view_as(x)


def join_normalized(first: Tensor, *rest: Tensor) -> Tensor:
    """Put tables side by side, as NGCF's readout does. All but the first get rows of unit length.

    Args:
        first: A table of shape (rows, width), which is kept as it is.
        *rest: Tables with the same rows.

    Example:
        >>> join_normalized(torch.tensor([[7.0]]), torch.tensor([[3.0, 4.0]]))
        tensor([[7.0000, 0.6000, 0.8000]])
    """
    return _JoinNormalized.apply(first, *rest)[0]


def inner_products(users: Tensor, items: Tensor) -> Tensor:
    """`users @ items.mT`, for two tables or two batches of them."""
    if users.dim() == 3:
        return _GroupProducts.apply(users, items).mT
    if users.is_cpu and len(users) >= _ROWS_FOR_CONVOLUTION:
        # A 1 × 1 convolution is the same product through oneDNN, which on AMD processors is
        # nearly three times as fast as the BLAS behind `mm`.
        image = users[None, None].permute(0, 3, 1, 2)
        return functional.conv2d(image, items[:, :, None, None])[0, :, 0].T.contiguous()
    return users @ items.T


def block_max(scores: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Find the largest of each `size` consecutive rows of each matrix, and its row.

    Pooling is vectorised across the columns, which makes it far faster than `max` or `topk`.
    """
    as_image = scores.unsqueeze(1).permute(0, 3, 1, 2)
    largest, rows = functional.max_pool2d(as_image, (1, size), return_indices=True)
    return largest.squeeze(2).mT, rows.squeeze(2).mT


class _WithGradientOf(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, value: Tensor) -> Tensor:
        return value.detach()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        return grads[0], None


# The two functions below keep their gradients contiguous, which autograd would not. Arithmetic on
# strided bfloat16 tensors is ten times slower.


class _JoinNormalized(torch.autograd.Function):
    """Returns the joined table, then each unit table, and then each one's scales.

    The backward pass reads those, and a second derivative can only flow through an output.
    """

    @staticmethod
    def forward(ctx: Any, first: Tensor, *rest: Tensor) -> tuple[Tensor, ...]:
        scales = [x.norm(dim=1, keepdim=True).clamp_min_(1e-12).reciprocal_() for x in rest]
        units = [x * scale for x, scale in zip(rest, scales, strict=True)]
        ctx.widths = [x.size(1) for x in (first, *rest)]
        ctx.save_for_backward(*units, *scales)
        ctx.set_materialize_grads(False)
        return torch.cat([first, *units], dim=1), *units, *scales

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        (joined, *of_saved), saved, count = grads, ctx.saved_tensors, len(ctx.widths) - 1
        if joined is None:
            first, rest = None, [torch.zeros_like(unit) for unit in saved[:count]]
        else:
            first, *rest = (
                part.clone(memory_format=torch.contiguous_format)
                for part in joined.split(ctx.widths, dim=1)
            )
        tables = (
            _before_scaling(rest[n], *saved[n::count], *of_saved[n::count]) for n in range(count)
        )
        return first, *tables


def _before_scaling(
    grad: Tensor, unit: Tensor, scale: Tensor, of_unit: Tensor | None, of_scale: Tensor | None
) -> Tensor:
    """Return the gradient of x, where `unit` is x · `scale`. It may overwrite `grad`."""
    if of_unit is not None:
        grad = grad + of_unit
    along = (grad * unit).sum(1, keepdim=True)
    if of_scale is not None:
        along = along + of_scale * scale
    if torch.is_grad_enabled():
        return (grad - unit * along) * scale
    return grad.addcmul_(unit, along, value=-1).mul_(scale)


class _GroupProducts(torch.autograd.Function):
    """Computes the products as groups × items × users, which `block_max` pools fastest."""

    @staticmethod
    def forward(ctx: Any, users: Tensor, items: Tensor) -> Tensor:
        ctx.save_for_backward(users, items)
        return items @ users.mT

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor]:
        users, items = ctx.saved_tensors
        return grads[0].mT @ items, grads[0] @ users
