"""A set of (row, column) pairs, with the look-ups that sampling and ranking need."""

import torch
from torch import Tensor

from graphrec.ops.sparse import pointers


def expand_ranges(starts: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Every position in the given ranges, as (which range, position)."""
    owner = torch.repeat_interleave(lengths)
    shift = starts - (lengths.cumsum(0) - lengths)
    return owner, shift.index_select(0, owner).add_(torch.arange(len(owner), device=owner.device))


class PairSet:
    """Distinct pairs in CSR order. Memory grows with the pairs, never with rows × columns."""

    def __init__(self, pairs: Tensor, rows: int, columns: int) -> None:
        self.rows, self.columns = rows, columns
        self.keys = (pairs[0] * columns + pairs[1]).unique()
        self.col = self.keys % columns
        self.rowptr = pointers(self.keys // columns, rows)
        self.degree = self.rowptr.diff()

    def row(self, row: int) -> Tensor:
        """The columns of one row."""
        start, end = self.rowptr[row : row + 2].tolist()
        return self.col[start:end]

    def select(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """All pairs of these rows, as (position in `rows`, column)."""
        owner, positions = expand_ranges(self.rowptr[rows], self.degree[rows])
        return owner, self.col.index_select(0, positions)

    def contains(self, rows: Tensor, columns: Tensor) -> Tensor:
        """Whether each pair is in the set. The two tensors broadcast."""
        keys = rows * self.columns + columns
        if not len(self.keys):
            return torch.zeros_like(keys, dtype=torch.bool)
        found = self.keys[torch.searchsorted(self.keys, keys).clamp_max_(len(self.keys) - 1)]
        return (found == keys) & (columns >= 0)
