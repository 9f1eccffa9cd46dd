"""What all users have done since a model was fitted, as a live server knows it."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from graphrec.ops.pairs import expand_ranges

_FORGOTTEN = 60.0  # a count whose log is this far below another's adds nothing to it


class _Grouped:
    """A stream's positions, grouped by a key such as the item, and rising within each group."""

    def __init__(self, keys: Tensor) -> None:
        self.keys, self.positions = keys.sort(stable=True)
        self._packed = (self.keys << 32) + self.positions

    def count_before(self, keys: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Find where each key's group starts, and how many of its events precede a position."""
        start = torch.searchsorted(self._packed, keys << 32)
        return start, torch.searchsorted(self._packed, (keys << 32) + positions) - start


@dataclass(frozen=True, eq=False)
class Stream:
    """The target events that a model has not learned, in the order of their times.

    A `position` p means that the first p of them have happened. Times are in nanoseconds since
    1970, and so are half-lives.

    Attributes:
        item: int64, of shape (n). Items that the model lacks are numbered after its own.
        previous: int64, of shape (n): the item that the same user had before, or -1.
        time: int64, of shape (n).
        weight: float32, of shape (n).
        items: The number of items, the model's and the new ones.
        start: The time of the last event that the model has learned.
    """

    item: Tensor
    previous: Tensor
    time: Tensor
    weight: Tensor
    items: int
    start: int
    _log_counts: dict[float, tuple[Tensor, Tensor]] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.item)

    def now(self, positions: Tensor) -> Tensor:
        """Give the time of the latest event at each position."""
        return self._nows[positions]

    @cached_property
    def first_positions(self) -> Tensor:
        """For each item, the first position at which it has had an event."""
        never = torch.full((self.items,), len(self) + 1)
        return never.scatter_reduce_(0, self.item, torch.arange(1, len(self) + 1), "amin")

    def latest(self, positions: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """List the last `count` items before each position, as (row of `positions`, item)."""
        lengths = positions.clamp_max(count)
        rows, places = expand_ranges(positions - lengths, lengths)
        return rows, self.item[places]

    def followers(self, positions: Tensor, items: Tensor, most: int) -> tuple[Tensor, Tensor]:
        """List the last events that came right after each item, as (row of `items`, position)."""
        start, count = self._by_previous.count_before(items, positions)
        lengths = count.clamp_max(most) * (items >= 0)
        rows, places = expand_ranges(start + count - lengths, lengths)
        return rows, self._by_previous.positions[places]

    def counts(self, positions: Tensor, items: Tensor, half_life: float) -> Tensor:
        """Sum the faded weights of each item's events before each position. The two broadcast."""
        positions, items = torch.broadcast_tensors(positions, items)
        if not len(self):
            return torch.zeros(items.shape)
        start, count = self._by_item.count_before(items, positions)
        last = (start + count - 1).clamp_min(0)
        log_counts, times = self._running_log_counts(half_life)
        since = (self.now(positions) - times[last]).double()
        faded = (log_counts[last] - since * math.log(2) / half_life).exp()
        return faded.where(count > 0, 0).float()

    def total(self, positions: Tensor, half_life: float) -> Tensor:
        """Sum the `counts` of all items."""
        return self._as_one_item.counts(positions, torch.tensor(0), half_life)

    def all_counts(self, positions: Tensor, half_life: float) -> Tensor:
        """Give the `counts` of every item: (positions, items). Near positions are quickest."""
        first, last = positions.aminmax()
        at_first = self.counts(first, torch.arange(self.items), half_life)
        since = (self.now(positions) - self.now(first)).double()
        counts = torch.exp2(-since / half_life).float().unsqueeze(1) * at_first
        changed = self.item[first:last].unique()
        counts[:, changed] = self.counts(positions.unsqueeze(1), changed, half_life)
        return counts

    @cached_property
    def _as_one_item(self) -> "Stream":
        return replace(self, item=torch.zeros_like(self.item), items=1)

    @cached_property
    def _nows(self) -> Tensor:
        return torch.cat([torch.tensor([self.start]), self.time.clamp_min(self.start)])

    @cached_property
    def _by_item(self) -> _Grouped:
        return _Grouped(self.item)

    @cached_property
    def _by_previous(self) -> _Grouped:
        return _Grouped(self.previous)

    def _running_log_counts(self, half_life: float) -> tuple[Tensor, Tensor]:
        """Give, in the order of `_by_item`, the log of its item's count just after each event."""
        if half_life not in self._log_counts:
            order = self._by_item.positions
            times = self.time[order]
            # One running sum serves all items, if each item starts long after the one before.
            gaps = times.diff(prepend=times[:1]).double() * math.log(2) / half_life
            starts_item = self._by_item.keys.diff(prepend=torch.tensor([-1])) != 0
            clock = gaps.masked_fill(starts_item, _FORGOTTEN).clamp_max(_FORGOTTEN).cumsum(0)
            terms = self.weight[order].double().log() + clock
            self._log_counts[half_life] = terms.logcumsumexp(0) - clock, times
        return self._log_counts[half_life]


class Moment(NamedTuple):
    """When each row of a query is asked: after so many events of a `stream`. It is on the CPU."""

    stream: Stream
    positions: Tensor
