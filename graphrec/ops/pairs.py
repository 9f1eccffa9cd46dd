"""Sets of (row, column) pairs in CSR order: making them from a log, and looking them up."""

from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch.nn.functional import pad

from graphrec.ops.sorting import distinct, firsts, stable_sort
from graphrec.ops.sparse import pointers
from graphrec.ops.team import team_in_step

Pairs = tuple[Tensor, Tensor, Tensor | None]


def expand_ranges(starts: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """List every position in the given ranges, as (which range, position)."""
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
        """Make the set from pairs in any order, with any repeats."""
        keys = distinct(pairs[0] * columns + pairs[1])
        return cls(pointers(keys // columns, rows), (keys % columns).int(), columns)

    def resized(self, rows: int, columns: int | None = None) -> Self:
        """Add empty rows and columns."""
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
        """List all pairs of these rows, as (position in `rows`, column)."""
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


def distinct_pairs(
    user: Tensor, item: Tensor, time: Tensor | None, users: int, items: int
) -> Pairs:
    """Return where each user's pairs start, each pair's item, and any first time of each.

    The processes of a team that is in step each sort the rows of their own share of the users.
    """
    if (team := team_in_step()).size == 1:
        return _sorted(user, item, time, users, items)
    digest = int(_keys(user, item, 32).square_().sum())  # the rows' order does not change it
    team.require_same_data([len(user), users, items, digest, time is None])
    share = team.part(users)
    own = (user >= share.start) & (user < share.stop)
    rows = user[own] - share.start, item[own], None if time is None else time[own]
    rowptr, item, time = _sorted(*rows, share.stop - share.start, items)
    rowptr = pad(team.stacked(rowptr.diff()), (1, 0)).cumsum_(0)
    return rowptr, team.stacked(item), None if time is None else team.stacked(time)


def places_of_pairs(user: Tensor, item: Tensor, users: int, items: int) -> Tensor:
    """Find, for each row, the place of its pair among the distinct ones."""
    bits = items.bit_length()
    keys, order = stable_sort(_keys(user, item, bits), users << bits)
    places = torch.from_numpy(firsts(keys.numpy())).cumsum(0, dtype=torch.int32).sub_(1)
    return torch.empty_like(places).scatter_(0, order, places)


def _sorted(user: Tensor, item: Tensor, time: Tensor | None, users: int, items: int) -> Pairs:
    bits = items.bit_length()
    if time is None:
        keys = distinct(_keys(user, item, bits))
    else:
        keys, order = stable_sort(_keys(user, item, bits), users << bits)
        starts = np.flatnonzero(firsts(keys.numpy()))
        time = torch.from_numpy(np.minimum.reduceat(time.numpy()[order.numpy()], starts))
        keys = torch.from_numpy(keys.numpy()[starts])
    rowptr = torch.searchsorted(keys, torch.arange(users + 1) << bits)
    return rowptr, keys.bitwise_and_((1 << bits) - 1).int(), time


def _keys(user: Tensor, item: Tensor, bits: int) -> Tensor:
    keys = np.left_shift(user.numpy(), bits, dtype=np.int64)
    return torch.from_numpy(np.add(keys, item.numpy(), out=keys))
