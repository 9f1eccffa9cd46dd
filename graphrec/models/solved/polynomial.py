"""A polynomial in P = NᵀN, applied to many histories with no pass over a table but the hops."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.polynomial import Chebyshev, Polynomial
from torch import Tensor

from graphrec.ops.nearby import Renumbered, scaled_rows
from graphrec.ops.sparse import spmm

_MOST_CANCELLING = 5000  # the sum of the powers' weights; above it, float32 loses too many digits


def in_powers(coefficients: Sequence[float]) -> list[float] | None:
    """Rewrite Σ c_k T_k(1 - 2p) in powers of p. Return None if that would round badly."""
    powers = Chebyshev(coefficients, domain=[1, 0]).convert(kind=Polynomial).coef
    return [*map(float, powers)] if np.abs(powers).sum() < _MOST_CANCELLING else None


class PowerSeries:
    """Σ a_k P^k by Horner's rule. A history is sparse, so adding it at each step is free."""

    def __init__(self, graph: Renumbered, users: int, powers: list[float]) -> None:
        self.powers, (self.to_users, self.to_items) = powers, graph.sides(users)
        self.place = graph.place[users:] - users

    def __call__(
        self, items: Tensor, owners: Tensor, weights: Tensor, histories: int, scale: Tensor
    ) -> Tensor:
        """Return items × histories, with each item's row multiplied by its `scale`."""
        at, total = (self.place[items].long(), owners), torch.zeros(len(self.place), histories)
        for done, power in enumerate(reversed(self.powers)):
            if done:
                total = spmm(*self.to_items, spmm(*self.to_users, total))
            total.index_put_(at, power * weights, accumulate=True)
        return scaled_rows(total, self.place, scale)
