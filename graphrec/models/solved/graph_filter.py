"""GF-CF (Shen et al., 2021) and ChebyCF (Kim et al., 2025): filters on a user's row r.

With N = Du^-½ R Di^-½, P = NᵀN and V holding N's top right singular vectors, both score

    r Di^-β Σ c_k T_k(I - 2P) Di^β  +  α r Di^-γ V Vᵀ Di^γ

GF-CF's polynomial is P itself, with β = 0 and γ = ½. ChebyCF fits one, and has γ = β. P is only
ever applied, as two sparse products.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.polynomial import Chebyshev, Polynomial, chebyshev
from torch import Tensor

from graphrec import Around, Events, FitContext, Range, Shape, TimeSettings, setting
from graphrec.errors import option
from graphrec.models import NormalizedGraph
from graphrec.models.embedding.recipes import power_of_two
from graphrec.models.solved.item_weights import ItemWeightModel
from graphrec.ops.dense import inner_products
from graphrec.ops.machine import block_size, require_memory, reusing_memory
from graphrec.ops.nearby import Renumbered, scaled_rows
from graphrec.ops.sparse import pointers, spmm
from graphrec.ops.spectrum import COLUMNS_IN_A_BLOCK, chebyshev_series, top_eigenvectors

_MOST_CANCELLING = 5000  # the sum of the powers' weights; above it, float32 loses too many digits


class GFCF(ItemWeightModel):
    """Solved: a linear graph filter and a low-rank one."""

    @dataclass(frozen=True, kw_only=True)
    class Settings(TimeSettings):
        rank: int = setting(
            256, "Singular vectors in the low-rank term; 0 leaves it out.", search=Around(4)
        )
        alpha: float = setting(0.3, "Weight of the low-rank term.", search=Range(0, 1))

    basis: Tensor  # V
    col: Tensor  # the graph's columns, with the items numbered from 0

    def __init__(self, settings: Settings, events: Events) -> None:
        super().__init__(settings, events)
        self.coefficients, self.beta, self.gamma = [0.5, -0.5], 0.0, 0.5
        self.graph = NormalizedGraph(self.edges)
        users, items = self.shape
        rank = min(settings.rank, users, items) if settings.alpha else 0
        self.register_buffer("basis", torch.zeros(items, rank))
        col = self.graph.col
        self.register_buffer("col", torch.where(col >= users, col - users, col), persistent=False)

    @classmethod
    def defaults(cls, shape: Shape, given: Mapping[str, Any]) -> dict[str, Any]:
        # Singular vectors beyond what the data can carry only give a user's own items back.
        return {"rank": power_of_two(min(shape.users, shape.items) / 100, 8, 512)}

    @classmethod
    def require_room(cls, settings: Any, shape: Shape, device: torch.device) -> None:
        rank = min(settings.rank, shape.users, shape.items) if settings.alpha else 0
        require_memory(4 * 5 * shape.items * rank, device, f"Lower {option('rank')}.")

    def through_users(self, x: Tensor) -> Tensor:
        """Multiply `x`, which has a row for each item, by P."""
        rowptr, value = self.graph.rowptr, self.graph.value
        users, edges = self.shape[0], len(value) // 2
        by_user = spmm(rowptr[: users + 1], self.col[:edges], value[:edges], x)
        return spmm(rowptr[users:] - edges, self.col[edges:], value[edges:], by_user)

    def fit(self, events: Events, context: FitContext) -> None:
        (items, rank), device = self.basis.shape, self.basis.device
        if rank:
            with reusing_memory():
                found = top_eigenvectors(self.through_users, items, rank, device, context.progress)
            self.basis.copy_(found)

    def _degrees_to(self, power: float) -> Tensor:
        degree = self.graph.strength[self.shape[0] :]
        return torch.where(degree > 0, degree**power, 0)

    def weigh(
        self, owners: Tensor, items: Tensor, rows: int, weights: Tensor | None = None
    ) -> Tensor:
        rowptr = pointers(owners, rows)
        weights = self.basis.new_ones(len(items)) if weights is None else weights

        # The low-rank term.
        scores = self.basis.new_zeros(rows, self.shape[1])
        if self.basis.size(1):
            scaled = self.settings.alpha * self._degrees_to(-self.gamma)[items] * weights
            scores = inner_products(spmm(rowptr, items, scaled, self.basis), self.basis)
            scores *= self._degrees_to(self.gamma)

        # The polynomial, for a block of histories at a time.
        scaled, outward = self._degrees_to(-self.beta)[items] * weights, self._degrees_to(self.beta)
        is_large = rows >= COLUMNS_IN_A_BLOCK and self.graph.outgrows_the_cache
        series = (is_large and self._power_series) or self._chebyshev_series
        step = block_size(COLUMNS_IN_A_BLOCK, items.device)
        for start in range(0, rows, step):
            end = min(rows, start + step)
            part = slice(*rowptr[[start, end]].tolist())
            filtered = series(items[part], owners[part] - start, scaled[part], end - start, outward)
            scores[start:end] += filtered.T.contiguous()
        return scores

    def _chebyshev_series(
        self, items: Tensor, owners: Tensor, weights: Tensor, histories: int, scale: Tensor
    ) -> Tensor:
        x = weights.new_zeros(self.shape[1], histories).index_put_((items, owners), weights)
        return chebyshev_series(self.through_users, self.coefficients, x).mul_(scale.unsqueeze(1))

    @cached_property
    def _power_series(self) -> "_PowerSeries | None":
        """The faster form of `_chebyshev_series`, unless it would round badly."""
        if (powers := in_powers(self.coefficients)) is None:
            return None
        return _PowerSeries(self.graph.renumbered(normalized=True), self.shape[0], powers)


class ChebyCF(GFCF):
    """Solved: a Chebyshev graph filter."""

    @dataclass(frozen=True, kw_only=True)
    class Settings(GFCF.Settings):
        order: int = setting(8, "Order of the Chebyshev polynomial.", least=1, most=64)
        flatness: float = setting(
            1.5, "How flat the filter is in its middle, φ.", least=0.01, most=50, search=Around(3)
        )
        beta: float = setting(
            0.4, "The power of an item's degree that scales it.", most=1, search=Range(0, 0.6)
        )

    def __init__(self, settings: Settings, events: Events) -> None:
        super().__init__(settings, events)
        self.coefficients = plateau_coefficients(settings.order, settings.flatness)
        self.beta = self.gamma = settings.beta


def plateau_coefficients(order: int, flatness: float) -> list[float]:
    """Fit a Chebyshev series to ½ - ½ sign(z) |z|^flatness.

    The curve is sampled at the polynomial's extrema and fitted as if at its zeros. That gives the
    coefficients of ChebyCF's authors, so their settings mean the same here.
    """
    z = chebyshev.chebpts2(order + 1)
    gains = 0.5 - 0.5 * np.sign(z) * np.abs(z) ** flatness
    series = chebyshev.chebfit(chebyshev.chebpts1(order + 1), gains, order)
    return np.trim_zeros(series.round(9), "b").tolist()  # even terms vanish, which saves a hop


def in_powers(coefficients: Sequence[float]) -> list[float] | None:
    """Rewrite Σ c_k T_k(1 - 2p) in powers of p. Return None if that would round badly."""
    powers = Chebyshev(coefficients, domain=[1, 0]).convert(kind=Polynomial).coef
    return [*map(float, powers)] if np.abs(powers).sum() < _MOST_CANCELLING else None


class _PowerSeries:
    """Applies Σ a_k P^k by Horner's rule. A history is sparse, so adding it costs nothing."""

    def __init__(self, graph: Renumbered, users: int, powers: list[float]) -> None:
        self.to_users, self.to_items = graph.sides(users)
        self.powers, self.place = powers, graph.place[users:] - users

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
