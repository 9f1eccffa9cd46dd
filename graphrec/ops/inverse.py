"""The inverse of a large symmetric positive definite matrix."""

import torch
from torch import Tensor
from torch.nn.functional import linear

_SMALL, _LARGE = 512, 5000  # rows. A larger one is seldom so well conditioned, and needs the room


def well_conditioned_inverse(matrix: Tensor) -> Tensor:
    """Invert a matrix on the CPU by halves, through the Schur complement.

    Nearly all of the work is then in oneDNN's products, which takes half of LAPACK's time. It is
    less stable than Cholesky's method, so the condition number should be at most about 1,000.
    """
    if not _SMALL < len(matrix) <= _LARGE or not torch.backends.mkldnn.is_available():
        return torch.cholesky_inverse(torch.linalg.cholesky(matrix)).mT
    half = len(matrix) // 2
    first, below = well_conditioned_inverse(matrix[:half, :half]), matrix[half:, :half]
    solved = _product(below, first)
    second = well_conditioned_inverse(matrix[half:, half:] - _product(solved, below))
    solved = solved.T.contiguous()
    corner = _product(solved, second)

    inverse = matrix.new_empty(matrix.shape)
    inverse[:half, :half] = first + _product(corner, solved)
    inverse[:half, half:] = corner.neg_()
    inverse[half:, :half] = corner.T
    inverse[half:, half:] = second
    return inverse


def _product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right.T`"""
    return linear(left.contiguous().to_mkldnn(), right.contiguous().to_mkldnn()).to_dense()
