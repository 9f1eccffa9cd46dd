"""Polynomials in a symmetric operator, and its top eigenvectors. Its eigenvalues lie in [0, 1]."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from graphrec.errors import GraphrecError, option
from graphrec.progress import OnProgress, Progress, silent

Operator = Callable[[Tensor], Tensor]  # its product with some columns, as a new tensor

COLUMNS_IN_A_BLOCK = 64  # so that the table that a sparse product reads from stays in the cache
_ROUNDS = 40
_TOLERANCE = 1e-3  # of ‖Pv - λv‖
_NULL = 1e-5  # smaller eigenvalues are rounding
_GROWTH = 1e6  # a filter that amplified more would drown the last vectors in float32's rounding


def chebyshev_series(
    operator: Operator, coefficients: Sequence[float], x: Tensor, edge: float = 1.0
) -> Tensor:
    """Σ c_k T_k(I - 2P / edge) x, where T_k is the k-th Chebyshev polynomial."""
    total, before, term = x * coefficients[0], x, x
    for order, coefficient in enumerate(coefficients[1:], 1):
        if order == 1:
            term = operator(x).mul_(-2 / edge).add_(x)
        else:
            before, term = term, operator(term).mul_(-4 / edge).add_(term, alpha=2).sub_(before)
        if coefficient:
            total.add_(term, alpha=coefficient)
    return total


def top_eigenvectors(
    operator: Operator, size: int, rank: int, device: torch.device, progress: OnProgress = silent
) -> Tensor:
    """The eigenvectors of the `rank` largest eigenvalues, as columns; zeros for those that are 0.

    This is subspace iteration with a Chebyshev filter (Zhou et al., 2006). Unlike Lanczos, it
    works on many columns at once, and finds a repeated eigenvalue, which a graph has for each of
    its components, as often as it occurs.
    """

    def in_blocks(function: Operator, x: Tensor) -> Tensor:
        return torch.cat(
            [function(part.contiguous()) for part in x.split(COLUMNS_IN_A_BLOCK, 1)], 1
        )

    basis = torch.randn(size, min(size, rank + max(16, rank // 4))).to(device)
    basis = in_blocks(lambda x: operator(operator(x)), basis)
    for _ in range(_ROUNDS):
        basis = torch.linalg.qr(basis).Q
        image = in_blocks(operator, basis)
        values, rotation = (
            part.flip(-1).float() for part in torch.linalg.eigh((basis.T @ image).double())
        )
        basis = basis @ rotation
        errors = (image @ rotation[:, :rank]).sub_(basis[:, :rank] * values[:rank]).norm(dim=0)
        found = int((errors < _TOLERANCE).sum())
        progress(Progress("Finding singular vectors", found, rank))
        if found == rank:
            return basis[:, :rank] * (values[:rank] > _NULL)

        # Keep all below the edge within ±1, and amplify what is above it.
        edge = max(1e-3, min(values[-1].item(), 0.9 * values[rank - 1].item()))
        order = int(math.acosh(_GROWTH) / math.acosh(2 / edge - 1))
        basis = in_blocks(partial(chebyshev_series, operator, [0] * order + [1], edge=edge), basis)
    raise GraphrecError(
        f"The SVD did not converge: {rank - found} of {rank} singular vectors are still off, by "
        f"up to {errors.max():.1e}. Lower {option('rank')}, or leave the SVD out with "
        f"{option('rank', 0)}."
    )
