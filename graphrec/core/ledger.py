"""A run's whole log: interactions, returns and rejections, in the order in which they arrived."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.features import values

UNDATED = int(np.iinfo(np.int64).min)  # the time of a row that has none

# Where a row came from. A confirmed row is an exported one that was posted too.
EXPORTED, POSTED, CONFIRMED = range(3)

_ROUNDING = 1e-9  # of quantities that are fractions
_USUAL = {
    "units": torch.tensor(1.0, dtype=torch.float64),
    "rejects": torch.tensor(False),
    "origin": torch.tensor(EXPORTED, dtype=torch.int8),
}


@dataclass(frozen=True)
class Ledger:
    """Every row that a run's intake has admitted. Models learn from a `Timeline` of it."""

    rows: Events  # a weight is the row's own, without its kind's, and a time may be `UNDATED`
    units: Tensor  # each row's quantity, which is below 0 for a return
    rejects: Tensor  # which rows say "not this item", as a dislike or a low rating does
    origin: Tensor  # `EXPORTED`, `POSTED` or `CONFIRMED`

    @classmethod
    def of(cls, rows: Events, **marks: Tensor) -> Self:
        """Make a ledger of exported interactions of one unit, unless `marks` say otherwise."""
        usual = {name: value.expand(len(rows)) for name, value in _USUAL.items()}
        return cls(rows, **(usual | marks))

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def marks(self) -> dict[str, Tensor]:
        """Those of `units`, `rejects` and `origin` that are not the usual in every row."""
        columns = {name: getattr(self, name) for name in _USUAL}
        return {name: cells for name, cells in columns.items() if (cells != _USUAL[name]).any()}

    def select(self, keep: Tensor) -> Self:
        if keep.all():
            return self
        marks = {name: cells[keep] for name, cells in self.marks.items()}
        return self.of(self.rows.select(keep), **marks)

    def append(self, new: "Ledger") -> Self:
        """Add rows at the end. If only one of the two has weights, the other's rows weigh 1."""
        parts = [self.rows, new.rows]
        if any(part.weight is not None for part in parts):
            parts = [with_weights(part) for part in parts]
        names = self.marks.keys() | new.marks.keys()
        marks = {name: torch.cat([getattr(self, name), getattr(new, name)]) for name in names}
        return self.of(parts[0].append(parts[1]), **marks)

    def before(self, instant: int) -> Self:
        """Take the rows that are known to be earlier. An undated one might not be."""
        times = self.rows.columns["time"]
        return self.select((times < instant) & (times != UNDATED))

    def standing(self) -> tuple[Events, Tensor]:
        """Give the interactions that no return has cancelled, and their mask among the rows.

        A purchase that is partly returned stays, and any weight shrinks in proportion. A labelled
        rejection stays too, as an example of the label 0.
        """
        rows = self.rows
        stands = ~self.rejects if rows.label is None else torch.ones_like(rows.label)
        if (self.units < 0).any():
            stands = stands & (self._units_left > 0)
            if rows.weight is not None:
                rows = replace(rows, weight=rows.weight * (self._units_left / self.units).float())
        return rows.select(stands), stands

    def rejected(self) -> Events:
        """Give a row for each pair whose user has last rejected the item, or sent it all back."""
        rows, returns = self.rows, self.units < 0
        chosen = torch.zeros(len(rows), dtype=torch.bool)
        against = (returns | self.rejects) & (rows.user >= 0) & (rows.item >= 0)
        if against.any():
            timed_rejections = self.rejects & (rows.time is not None)
            order = self._rows_by_pair(against, last_at_a_tie=timed_rejections)
            # A return that cancels something speaks through the purchase that it cancels.
            cancels = returns & (self._units_left > self.units)
            speaks = (self.rejects | returns | rows.positive) & ~cancels
            order = order[speaks[order]]
            pairs = self._pair_keys[order]
            is_last = pairs.diff(append=pairs.new_tensor([-1])) != 0
            chosen[order[is_last]] = True
            chosen &= self.rejects | (self._units_left <= 0)
        time = None if rows.time is None else rows.time[chosen]
        return Events(rows.users, rows.items, rows.user[chosen], rows.item[chosen], time).compact()

    @cached_property
    def _pair_keys(self) -> Tensor:
        """For each row, one number that stands for its user and item."""
        return self.rows.user.long() * (len(self.rows.items) + 1) + self.rows.item

    def _rows_by_pair(self, marked: Tensor, last_at_a_tie: Tensor) -> Tensor:
        """List all rows of the pairs that have a `marked` row, by pair and then by time."""
        keys, times = self._pair_keys, self.rows.time
        order = torch.isin(keys, keys[marked]).nonzero().flatten()
        order = order[last_at_a_tie[order].argsort(stable=True)]
        if times is not None:  # an undated purchase comes first, and an undated return last
            times = times.masked_fill(marked & (times == UNDATED), -(UNDATED + 1))
            order = order[times[order].argsort(stable=True)]
        return order[keys[order].argsort(stable=True)]

    @cached_property
    def _units_left(self) -> Tensor:
        """Each row's units once returns cancel the latest purchases. Any excess stays below 0."""
        returns = self.units < 0
        order = self._rows_by_pair(returns, last_at_a_tie=returns)
        order = order[(returns | ~self.rejects)[order]]
        pairs, units = self._pair_keys[order].tolist(), self.units[order].tolist()
        purchases: list[int] = []  # the places of this pair's purchases that have units left
        for place, pair in enumerate(pairs):
            if place and pair != pairs[place - 1]:
                purchases = []
            if units[place] > 0:
                purchases.append(place)
            while units[place] < -_ROUNDING and purchases:
                latest = purchases[-1]
                rest = units[latest] + units[place]
                units[latest], units[place] = max(rest, 0), min(rest, 0)
                if units[latest] < _ROUNDING:
                    units[purchases.pop()] = 0
        return self.units.clone().index_put_((order,), self.units.new_tensor(units))


def with_weights(rows: Events) -> Events:
    """Let each row weigh 1, unless the rows have weights."""
    return replace(rows, weight=torch.ones(len(rows))) if rows.weight is None else rows


def signed_units(quantities: pd.Series) -> Tensor:
    """Read quantities, however their sign is written. One that is no number counts as 1."""
    cells = values.texts(quantities)
    distinct = pd.Series(cells.cat.categories)
    sizes = values.numbers(distinct.str.strip("-−()"), "", strict=False)
    sizes = np.where(np.isfinite(sizes) & (sizes > 0), sizes, 1)
    return torch.from_numpy(np.where(values.is_negative(distinct), -sizes, sizes)[cells.cat.codes])
