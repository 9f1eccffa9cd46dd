"""Returns: each takes back what its user had last bought of that item."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.features import values


@dataclass(frozen=True)
class Ledger:
    """Purchases and returns together.

    Attributes:
        rows: Both kinds of row.
        units: Each row's quantity, which is below 0 for a return.
    """

    rows: Events
    units: Tensor

    def select(self, keep: Tensor) -> "Ledger":
        return Ledger(self.rows.select(keep), self.units[keep])

    def with_rows(self, rows: Events) -> "Ledger":
        """Add purchases of one unit each."""
        return Ledger(
            self.rows.append(rows), torch.cat([self.units, self.units.new_ones(len(rows))])
        )

    def among(self, known: Events) -> "Ledger":
        """Keep the rows whose user and item are both `known`."""
        user = known.users.translate(self.rows.user, self.rows.users)
        item = known.items.translate(self.rows.item, self.rows.items)
        return self.select((user >= 0) & (item >= 0))

    def settled(self, before: int | None = None) -> Events:
        """Give the purchases that stand, as far as was known `before` an instant.

        A purchase that is partly returned stays, and any weight shrinks in proportion.
        """
        known = self if before is None else self.select(self.rows.columns["time"] < before)
        return known.standing().compact()

    def standing(self) -> Events:
        """Give all purchases that stand, in the ledger's own numbering."""
        rows, units = self.rows, self.units
        if (units > 0).all():
            return rows
        left = _units_left(rows, units)
        if rows.weight is not None:
            rows = replace(rows, weight=rows.weight * (left / units).float())
        return rows.select(left > 0)


def signed_units(quantities: pd.Series) -> Tensor:
    """Read quantities, however their sign is written. One that is no number counts as 1."""
    cells = values.texts(quantities)
    distinct = pd.Series(cells.cat.categories)
    sizes = values.numbers(distinct.str.strip("-−()"), "", strict=False)
    sizes = np.where(np.isfinite(sizes) & (sizes > 0), sizes, 1)
    return torch.from_numpy(np.where(values.is_negative(distinct), -sizes, sizes)[cells.cat.codes])


def _units_left(rows: Events, units: Tensor) -> Tensor:
    pair = rows.user.long() * len(rows.items) + rows.item
    order = torch.isin(pair, pair[units < 0]).nonzero().flatten()
    # At equal times, or with none, a purchase comes before its return.
    for key in (units < 0, rows.time, pair):
        order = order if key is None else order[key[order].argsort(stable=True)]
    pairs, left, standing = pair[order].tolist(), units[order].tolist(), list[int]()
    for place, amount in enumerate(left):
        if place and pairs[place] != pairs[place - 1]:
            standing = []
        if amount > 0:
            standing.append(place)
        while amount < -1e-9 and standing:
            last = standing[-1]
            left[last], amount = max(left[last] + amount, 0), min(left[last] + amount, 0)
            if left[last] < 1e-9:
                left[standing.pop()] = 0
    return units.index_put((order,), torch.tensor(left, dtype=units.dtype))
