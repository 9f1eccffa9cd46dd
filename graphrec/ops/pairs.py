"""A set of (row, column) pairs, with the look-ups that sampling and ranking need."""

from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from graphrec.ops.sorting import distinct
from graphrec.ops.sparse import pointers


def expand_ranges(starts: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Every position in the given ranges, as (which range, position)."""
    owner = torch.repeat_interleave(lengths)
    shift = starts - (lengths.cumsum(0) - lengths)
    return owner, shift.index_select(0, owner).add_(torch.arange(len(owner), device=owner.device))


class PairSet:
    """Distinct pairs in CSR order. Memory grows with the pairs, never with rows × columns."""

    def __init__(self, rowptr: Tensor, col: Tensor, columns: int) -> None:
        """`rowptr` is int64. `col` is int32, and rises within each row."""
        self.rowptr, self.col, self.degree = rowptr, col, rowptr.diff()
        self.rows, self.columns = len(self.degree), columns

    @classmethod
    def of(cls, pairs: Tensor, rows: int, columns: int) -> Self:
        """From pairs in any order, with any repeats."""
        keys = distinct(pairs[0] * columns + pairs[1])
        return cls(pointers(keys // columns, rows), (keys % columns).int(), columns)

    def resized(self, rows: int, columns: int | None = None) -> Self:
        """The same pairs, with empty rows and columns added."""
        rowptr = torch.cat([self.rowptr, self.rowptr[-1:].expand(rows - self.rows)])
        return type(self)(rowptr, self.col, columns or self.columns)

    @cached_property
    def keys(self) -> Tensor:
        """One rising number for each pair."""
        return torch.repeat_interleave(self.degree).mul_(self.columns).add_(self.col)

    def row(self, row: int) -> Tensor:
        """The columns of one row."""
        start, end = self.rowptr[row : row + 2].tolist()
        return self.col[start:end].long()

    def select(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """All pairs of these rows, as (position in `rows`, column)."""
        owner, positions = expand_ranges(self.rowptr[rows], self.degree[rows])
        return owner, self.col.index_select(0, positions).long()

    def contains(self, rows: Tensor, columns: Tensor) -> Tensor:
        """Whether each pair is in the set. The two tensors broadcast."""
        keys = rows * self.columns + columns
        if not len(self.keys):
            return torch.zeros_like(keys, dtype=torch.bool)
        found = self.keys[torch.searchsorted(self.keys, keys).clamp_max_(len(self.keys) - 1)]
        return (found == keys) & (columns >= 0)


def by_column(rowptr: Tensor, col: Tensor, columns: int) -> tuple[Tensor, Tensor, Tensor]:
    """Transpose a CSR pattern. Return the new pointers, rows and places, all as int32.

    SciPy counts where torch would sort, and needs no more memory than the result.
    """
    arrays = np.arange(len(col), dtype=np.int32), *(x.int().cpu().numpy() for x in (col, rowptr))
    turned = scipy.sparse.csr_array(arrays, (len(rowptr) - 1, columns)).tocsc()
    parts = turned.indptr, turned.indices, turned.data
    colptr, rows, places = (torch.from_numpy(part).to(col.device, torch.int32) for part in parts)
    return colptr, rows, places
