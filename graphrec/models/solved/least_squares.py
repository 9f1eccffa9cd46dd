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


def improve(
    x: Tensor, other: Tensor, rows: Rows, gram: Tensor, steps: int
) -> tuple[Tensor, Tensor]:
    """Take some steps on `x`, with the table `other` held fixed. Return both tables.

    Both are first rotated, which changes no score, so that `gram` is diagonal. Then no step needs a
    dense product, and each system's diagonal is a good preconditioner.
    """
    # With fewer rows than factors most eigenvalues are 0, and float32 then fails or gives NaN.
    spectrum, basis = (part.float() for part in torch.linalg.eigh(gram.double()))
    x, other = x @ basis, other @ basis
    squares = other.square()
    rowptr, col, targets = rows.links
    size = max(1, _VALUES_IN_A_BLOCK // x.size(1)) if x.is_cpu else len(x)
    for start in range(0, len(x), size):
        block, bounds = slice(start, start + size), rowptr[start : start + size + 1]
        edges = slice(*bounds[[0, -1]].tolist())
        links = Matrix(bounds - bounds[0], col[edges], rows.weights[edges])
        own = torch.addcmul(rows.penalties[block, None], rows.gram_weights[block], spectrum.relu())
        preconditioner = spmm(*links, squares).add_(own).reciprocal_()
        _descend(x[block], other, _Systems(links, targets[edges], own, preconditioner), steps)
    return x, other


class _Systems(NamedTuple):
    """The equations of a block of rows, after the rotation."""

    links: Matrix  # its values are w
    targets: Tensor  # e
    own: Tensor  # c · gram + λ, which is now diagonal
    preconditioner: Tensor  # 1 / each system's whole diagonal


def _descend(x: Tensor, other: Tensor, systems: _Systems, steps: int) -> None:
    """Take steps of preconditioned conjugate gradients, in place."""
    (rowptr, col, weights), targets, own, preconditioner = systems

    def weighted_scores(v: Tensor) -> Tensor:
        return sampled_products(rowptr, col, v, other).mul_(weights)

    residual = spmm(rowptr, col, targets - weighted_scores(x), other).addcmul_(own, x, value=-1)
    direction = residual * preconditioner
    error = _row_products(residual, direction)
    for steps_left in reversed(range(steps)):
        image = spmm(rowptr, col, weighted_scores(direction), other).addcmul_(own, direction)
        length = error / _row_products(direction, image).clamp_min(1e-30)
        x.addcmul_(length, direction)
        if steps_left:
            residual.addcmul_(length, image, value=-1)
            scaled = torch.mul(residual, preconditioner, out=image)
            error, last_error = _row_products(residual, scaled), error
            direction = scaled.addcmul_(error / last_error.clamp_min(1e-30), direction)


def _row_products(x: Tensor, y: Tensor) -> Tensor:
    return (x * y).sum(1, keepdim=True)
