"""Half a sweep of ALS: conjugate gradients on the normal equations of every row of one table."""

from typing import NamedTuple

import torch
from torch import Tensor

from graphrec.ops.nearby import Matrix
from graphrec.ops.sparse import sampled_products, spmm

_VALUES_IN_A_BLOCK = 1 << 19  # so that the steps on some rows find them in the cache


class Rows(NamedTuple):
    """Row r solves (Σ w q qᵀ + c_r · gram + λ_r) x = Σ e q, over the rows q that it links to."""

    links: Matrix  # its values are e
    weights: Tensor  # w
    gram_weights: Tensor  # c, as a column
    penalties: Tensor  # λ


def improved(
    x: Tensor, other: Tensor, rows: Rows, gram: Tensor, steps: int
) -> tuple[Tensor, Tensor]:
    """Return both tables, with `x` after some steps.

    Both are first turned, which changes no score, so that `gram` is diagonal. Then no step needs a
    dense product, and each system's diagonal is a good preconditioner.
    """
    # With fewer rows than factors most eigenvalues are 0, and float32 then fails or gives NaN.
    spectrum, basis = (part.float() for part in torch.linalg.eigh(gram.double()))
    x, other, (rowptr, col, targets) = x @ basis, other @ basis, rows.links
    squares, size = other.square(), max(1, _VALUES_IN_A_BLOCK // x.size(1)) if x.is_cpu else len(x)
    for start in range(0, len(x), size):
        block, pointers = slice(start, start + size), rowptr[start : start + size + 1]
        edges = slice(*pointers[[0, -1]].tolist())
        links = Matrix(pointers - pointers[0], col[edges], rows.weights[edges])
        own = torch.addcmul(rows.penalties[block, None], rows.gram_weights[block], spectrum.relu())
        inverse = spmm(*links, squares).add_(own).reciprocal_()
        _descend(x[block], other, links, targets[edges], own, inverse, steps)
    return x, other


def _descend(
    x: Tensor,
    other: Tensor,
    links: Matrix,
    targets: Tensor,
    own: Tensor,
    inverse: Tensor,
    steps: int,
) -> None:
    """Move `x` in place. `own` is the diagonal part of each system, and `inverse` conditions it."""
    pattern = links.rowptr, links.col

    def along(v: Tensor) -> Tensor:
        return sampled_products(*pattern, v, other).mul_(links.value)

    residual = spmm(*pattern, targets - along(x), other).addcmul_(own, x, value=-1)
    direction = residual * inverse
    size = _row_products(residual, direction)
    for left in reversed(range(steps)):
        image = spmm(*pattern, along(direction), other).addcmul_(own, direction)
        length = size / _row_products(direction, image).clamp_min(1e-30)
        x.addcmul_(length, direction)
        if left:
            scaled = torch.mul(residual.addcmul_(length, image, value=-1), inverse, out=image)
            size, before = _row_products(residual, scaled), size
            direction = scaled.addcmul_(size / before.clamp_min(1e-30), direction)


def _row_products(x: Tensor, y: Tensor) -> Tensor:
    return (x * y).sum(1, keepdim=True)
