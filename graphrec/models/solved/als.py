"""ALS and eALS: matrix factorisation under a squared loss over all pairs, solved side by side.

Both minimise, over user vectors p and item vectors q with scores s = p · q,

    Σ_seen e (w_i s² - 2s)  +  Σ_all c_i s²  +  Σ λ_u ‖p‖²  +  Σ λ_i ‖q‖²

where e is the weight of a pair, by default 1. They differ in the other weights.
iALS (Rendle et al., 2021) has w = 1 and one c, and λ grows with a row's total weight.
eALS (He et al., 2016) has c following popularity, and w = 1 - c.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from graphrec.core.context import FitContext
from graphrec.core.events import Events
from graphrec.core.query import Query
from graphrec.core.scorer import Scorer, among, cosines
from graphrec.errors import option
from graphrec.models.embedding.normalized_graph import NormalizedGraph
from graphrec.models.ranking_model import RankingModel
from graphrec.ops.dense import inner_products
from graphrec.ops.machine import require_memory, reusing_memory
from graphrec.ops.nearby import Matrix
from graphrec.ops.sparse import sampled_products, spmm
from graphrec.progress import Progress
from graphrec.settings.base import EmbeddingSettings, Shape, TimeSettings
from graphrec.settings.fields import Around, Range, redefault, setting

_STEPS = 2  # of conjugate gradients; each sweep starts from the one before
_FINAL_STEPS = 8
_VALUES_IN_A_BLOCK = 1 << 19  # so that the steps on some rows find them in the cache


class LeastSquares(RankingModel):
    """What ALS and eALS share. Unless they say otherwise, w = 1, and c and λ are one number."""

    @dataclass(frozen=True, kw_only=True)
    class Settings(TimeSettings):
        dim: int = redefault(EmbeddingSettings, "dim", 64)
        epochs: int = setting(10, "Sweeps over the items and the users.", least=1)
        l2: float = setting(0.005, "Penalty on the embeddings.", least=1e-9, search=Around(10))
        missing_weight: float = setting(
            0.1, "Mean weight that pulls every score towards 0.", least=1e-9, search=Around(5)
        )

    users: Tensor
    items: Tensor
    missing: Tensor  # c, for each item
    seen: Tensor  # w, for each item

    def __init__(self, settings: Settings, events: Events) -> None:
        super().__init__(settings, events)
        for name, ids in (("users", events.users), ("items", events.items)):
            self.register_buffer(name, torch.rand(len(ids), settings.dim) * 0.01)
        missing = torch.full((len(self.items),), settings.missing_weight)
        self.register_buffer("missing", missing, persistent=False)
        self.register_buffer("seen", torch.ones_like(missing), persistent=False)

    @classmethod
    def defaults(cls, shape: Shape, given: Mapping[str, Any]) -> dict[str, Any]:
        # The penalty is set to silence factors no stronger than those of a random graph.
        noise = math.sqrt(shape.rows / shape.users) + math.sqrt(shape.rows / shape.items)
        weight = min(0.5, 1.2 * math.sqrt(shape.rows / (shape.users * shape.items)))
        l2 = 1.3 * noise * cls.penalty_unit(shape, weight)
        return {"missing_weight": float(f"{weight:.2g}"), "l2": float(f"{l2:.2g}")}

    @staticmethod
    def penalty_unit(shape: Shape, missing_weight: float) -> float:
        """Return the default `l2` for each unit of noise in the graph."""
        return missing_weight

    @classmethod
    def require_room(cls, settings: Any, shape: Shape, device: torch.device) -> None:
        values = settings.dim * (5 * (shape.users + shape.items) + settings.dim)
        require_memory(4 * values, device, f"Lower {option('dim')}.")

    def penalty(self, degree: Tensor, others: int) -> Tensor:
        """Compute λ for rows with these degrees, when the other table has `others` rows."""
        return self.settings.l2 * torch.ones(degree.shape, device=degree.device)

    def fit(self, events: Events, context: FitContext) -> None:
        # The solver works in an order that keeps linked rows near each other in memory.
        count, sweeps = len(self.users), self.settings.epochs
        nearby = NormalizedGraph(self.edges).to(context.device).renumbered(normalized=False)
        by_user, by_item = nearby.sides(count)
        user_order, item_order = nearby.order[:count], nearby.order[count:] - count
        users, items = self.users[user_order], self.items[item_order]
        missing, seen = self.missing[item_order].unsqueeze(1), self.seen[item_order]
        of_users = _Rows(
            by_user,
            by_user.value * seen[by_user.col],
            torch.ones_like(users[:, :1]),
            self.penalty(by_user.rowptr.diff(), len(items)),
        )
        of_items = _Rows(
            by_item,
            by_item.value * seen.repeat_interleave(by_item.rowptr.diff()),
            missing,
            self.penalty(by_item.rowptr.diff(), len(users)),
        )
        with reusing_memory():
            users, items = _improve(users, items, of_users, items.T @ (missing * items), _STEPS)
            for sweep in range(1, sweeps + 1):
                items, users = _improve(items, users, of_items, users.T @ users, _STEPS)
                steps = _FINAL_STEPS if sweep == sweeps else _STEPS
                users, items = _improve(users, items, of_users, items.T @ (missing * items), steps)
                context.progress(Progress("Solving", sweep, sweeps))
                context.tell_epoch({"epoch": sweep})
        self.users, self.items = users[nearby.place[:count]], items[nearby.place[count:] - count]

    def scorer(self) -> Scorer:
        return _FactorScorer(self)


class ALS(LeastSquares):
    """Solved: implicit alternating least squares."""

    @dataclass(frozen=True, kw_only=True)
    class Settings(LeastSquares.Settings):
        l2_power: float = setting(1.0, "l2 is scaled by a row's weight to this power.", most=1)

    @staticmethod
    def penalty_unit(shape: Shape, missing_weight: float) -> float:
        return 1 / math.sqrt(shape.users * shape.items)

    def penalty(self, degree: Tensor, others: int) -> Tensor:
        settings = self.settings
        return settings.l2 * (degree + settings.missing_weight * others) ** settings.l2_power


class EALS(LeastSquares):
    """Solved: ALS weighted by popularity."""

    @dataclass(frozen=True, kw_only=True)
    class Settings(LeastSquares.Settings):
        popularity_power: float = setting(
            0.25, "missing_weight follows popularity to this power.", most=1, search=Range(0, 0.75)
        )

    def __init__(self, settings: Settings, events: Events) -> None:
        super().__init__(settings, events)
        share = events.graph().item_degrees() ** settings.popularity_power
        self.missing = self.missing * share / share.mean()
        self.seen = 1 - self.missing


class _FactorScorer(Scorer):
    def __init__(self, model: LeastSquares) -> None:
        self.model = model
        self.gram = model.items.T @ (model.missing.unsqueeze(1) * model.items)

    def scores(self, query: Query, items: Tensor | None = None) -> Tensor:
        users = self.model.users[query.users]
        new_rows = query.new_rows
        weights = self.model.history_weights(query) if new_rows else None
        for row in new_rows:
            rows, had = query.history.pairs
            history = had[rows == row]
            theirs = users.new_ones(len(history)) if weights is None else weights[rows == row]
            users[row] = self._fold_in(history, theirs).sum(1)
        return among(inner_products(users, self.model.items), items)

    def vectors(self) -> tuple[Tensor, Tensor]:
        return self.model.users, self.model.items

    def similarities(self, item: int) -> Tensor:
        return cosines(self.model.items, item)

    def contributions(self, user: int, history: Tensor, item: int) -> tuple[Tensor, bool]:
        terms = self._fold_in(history, self.model.weights_of(user, history))
        return self.model.items[item] @ terms, True

    def _fold_in(self, history: Tensor, weights: Tensor) -> Tensor:
        """Solve for a user's exact vector, A⁻¹ Σ e q, with a column for each item's term."""
        model, rows = self.model, self.model.items[history]
        system = self.gram + rows.T @ ((weights * model.seen[history]).unsqueeze(1) * rows)
        system.diagonal().add_(model.penalty(torch.tensor(len(history)), len(model.items)))
        return torch.linalg.solve(system, rows.T) * weights


class _Rows(NamedTuple):
    """Row r solves (Σ w q qᵀ + c_r · gram + λ_r) x = Σ e q, over the rows q that it links to."""

    links: Matrix  # its values are e
    weights: Tensor  # w
    gram_weights: Tensor  # c, as a column
    penalties: Tensor  # λ


def _improve(
    x: Tensor, other: Tensor, rows: _Rows, gram: Tensor, steps: int
) -> tuple[Tensor, Tensor]:
    """Take steps of conjugate gradients on `x`, with `other` held fixed. Return both tables.

    Both are first rotated, which changes no score, so that `gram` is diagonal. Then no step needs a
    dense product, and each system's diagonal is a good preconditioner.
    """
    # With fewer rows than factors most eigenvalues are 0, and float32 then fails or gives NaN.
    spectrum, basis = (part.float() for part in torch.linalg.eigh(gram.double()))
    x, other = x @ basis, other @ basis
    squares = other.square()
    rowptr, col, targets = rows.links
    size = max(1, _VALUES_IN_A_BLOCK // x.size(1)) if x.is_cpu else len(x)
    for start in range(0, len(x), size):
        block, bounds = slice(start, start + size), rowptr[start : start + size + 1]
        edges = slice(*bounds[[0, -1]].tolist())
        links = Matrix(bounds - bounds[0], col[edges], rows.weights[edges])
        own = torch.addcmul(rows.penalties[block, None], rows.gram_weights[block], spectrum.relu())
        preconditioner = spmm(*links, squares).add_(own).reciprocal_()
        _descend(x[block], other, _Systems(links, targets[edges], own, preconditioner), steps)
    return x, other


class _Systems(NamedTuple):
    """The equations of a block of rows, after the rotation."""

    links: Matrix  # its values are w
    targets: Tensor  # e
    own: Tensor  # c · gram + λ, which is now diagonal
    preconditioner: Tensor  # 1 / each system's whole diagonal


def _descend(x: Tensor, other: Tensor, systems: _Systems, steps: int) -> None:
    """Take steps of preconditioned conjugate gradients, in place."""
    (rowptr, col, weights), targets, own, preconditioner = systems

    def weighted_scores(v: Tensor) -> Tensor:
        return sampled_products(rowptr, col, v, other).mul_(weights)

    residual = spmm(rowptr, col, targets - weighted_scores(x), other).addcmul_(own, x, value=-1)
    direction = residual * preconditioner
    error = _row_products(residual, direction)
    for steps_left in reversed(range(steps)):
        image = spmm(rowptr, col, weighted_scores(direction), other).addcmul_(own, direction)
        length = error / _row_products(direction, image).clamp_min(1e-30)
        x.addcmul_(length, direction)
        if steps_left:
            residual.addcmul_(length, image, value=-1)
            scaled = torch.mul(residual, preconditioner, out=image)
            error, last_error = _row_products(residual, scaled), error
            direction = scaled.addcmul_(error / last_error.clamp_min(1e-30), direction)


def _row_products(x: Tensor, y: Tensor) -> Tensor:
    return (x * y).sum(1, keepdim=True)
