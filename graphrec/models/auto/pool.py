"""The items that any signal has proposed for each user, so that no work follows the catalogue."""

import numpy as np
import torch
from torch import Tensor

from graphrec.models.auto.retrievers import Entries
from graphrec.ops.sparse import pointers


class Pool:
    """Gives each of b rows its own p columns, one for each of its items in rising order.

    Attributes:
        items: Of shape (b, p). -1 fills a row, and each row ends with at least one.
    """

    def __init__(self, proposed: list[Entries], is_shared: Tensor) -> None:
        """`is_shared` marks, among all items, those that every row has."""
        rows, self._width = proposed[0].size, len(is_shared)
        is_in = is_shared.repeat(rows)
        for entries in proposed:
            is_in.index_fill_(0, self._keys(entries), True)
        keys = is_in.nonzero().flatten() if is_in.is_cuda else _true_places(is_in)
        row = keys // self._width
        starts = pointers(row, rows)
        columns = int(starts.diff().max()) + 1
        slots = row * columns + torch.arange(len(keys), device=keys.device) - starts[row]

        self._slots = torch.empty_like(is_in, dtype=torch.int32).index_copy_(0, keys, slots.int())
        items = keys.new_full((rows * columns,), -1).index_copy_(0, slots, keys % self._width)
        self.items = items.view(rows, columns)
        self._is_in = is_in

    def scores(self, entries: Entries) -> Tensor:
        """Sum some of the proposed entries into their columns: (w, b, p)."""
        slots = self._slots.index_select(0, self._keys(entries)).long()
        sums = entries.values.new_zeros(len(entries.values), self.items.numel())
        sums.scatter_add_(1, slots.expand(len(sums), -1), entries.values)
        return sums.view(-1, *self.items.shape)

    def columns_of(self, items: Tensor) -> Tensor:
        """Find c items of each row: (b, c). One that the row lacks gets its last, empty column."""
        rows, columns = self.items.shape
        row = torch.arange(rows, device=items.device).unsqueeze(1)
        keys = row * self._width + items.clamp_min(0)
        found = self._slots[keys].long() - row * columns
        return found.where(self._is_in[keys] & (items >= 0), columns - 1)

    def _keys(self, entries: Entries) -> Tensor:
        return torch.add(entries.item, entries.row, alpha=self._width)


def _true_places(marks: Tensor) -> Tensor:
    """NumPy skips a long run of False many times faster than torch."""
    return torch.from_numpy(np.flatnonzero(marks.numpy()))
