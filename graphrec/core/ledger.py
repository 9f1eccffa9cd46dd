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

_USUAL = {
    "units": torch.tensor(1.0, dtype=torch.float64),
    "rejects": torch.tensor(False),
    "origin": torch.tensor(EXPORTED, dtype=torch.int8),
}


@dataclass(frozen=True)
class Ledger:
    """Every row that a run's intake has admitted. Models learn from a `Timeline` of it.

    Attributes:
        rows: The rows. A weight is the row's own, without its kind's, and a time may be `UNDATED`.
        units: Each row's quantity, which is below 0 for a return.
        rejects: Which rows say "not this item", as a dislike or a low rating does.
        origin: `EXPORTED`, `POSTED` or `CONFIRMED`.
    """

    rows: Events
    units: Tensor
    rejects: Tensor
    origin: Tensor

    @classmethod
    def of(cls, rows: Events, **marks: Tensor) -> Self:
        """Rows are exported interactions of one unit, unless `marks` say otherwise."""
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
        last = torch.zeros(len(rows), dtype=torch.bool)
        against = (returns | self.rejects) & (rows.user >= 0) & (rows.item >= 0)
        if against.any():
            order = self._histories(against, last_at_a_tie=self.rejects & (rows.time is not None))
            # A return that cancels something speaks through the purchase that it cancels.
            cancels = returns & (self._units_left > self.units)
            order = order[~cancels[order] & (self.rejects | returns | rows.positive)[order]]
            pairs = self._pairs[order]
            last[order[pairs.diff(append=pairs.new_tensor([-1])) != 0]] = True
            last &= self.rejects | (self._units_left <= 0)
        time = None if rows.time is None else rows.time[last]
        return Events(rows.users, rows.items, rows.user[last], rows.item[last], time).compact()

    @cached_property
    def _pairs(self) -> Tensor:
        return self.rows.user.long() * (len(self.rows.items) + 1) + self.rows.item

    def _histories(self, among: Tensor, last_at_a_tie: Tensor) -> Tensor:
        """List all rows of the pairs of some rows, by pair and then by time."""
        order = torch.isin(self._pairs, self._pairs[among]).nonzero().flatten()
        times = self.rows.time
        if times is not None:  # an undated purchase comes first, and an undated return last
            times = times.masked_fill(among & (times == UNDATED), -(UNDATED + 1))
        for key in (last_at_a_tie, times, self._pairs):
            order = order if key is None else order[key[order].argsort(stable=True)]
        return order

    @cached_property
    def _units_left(self) -> Tensor:
        """Let each return take back its user's latest units. What it cannot stays below 0."""
        returns = self.units < 0
        order = self._histories(returns, last_at_a_tie=returns)
        order = order[(returns | ~self.rejects)[order]]
        pairs, left, standing = self._pairs[order].tolist(), self.units[order].tolist(), list[int]()
        for place in range(len(left)):
            if place and pairs[place] != pairs[place - 1]:
                standing = []
            if left[place] > 0:
                standing.append(place)
            while left[place] < -1e-9 and standing:
                last = standing[-1]
                rest = left[last] + left[place]
                left[last], left[place] = max(rest, 0), min(rest, 0)
                if left[last] < 1e-9:
                    left[standing.pop()] = 0
        return self.units.clone().index_put_((order,), self.units.new_tensor(left))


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
