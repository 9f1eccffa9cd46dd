"""ALS and eALS: matrix factorisation under a squared loss over all pairs, solved side by side.

Both minimise, over user vectors p and item vectors q with scores s = p · q,

    Σ_seen (w_i s² - 2s)  +  Σ_all c_i s²  +  Σ λ_u ‖p‖²  +  Σ λ_i ‖q‖²

and differ in the weights. iALS (Rendle et al., 2021) has w = 1 and one c, and λ grows with a
row's total weight. eALS (He et al., 2016) has c following popularity, and w = 1 - c.
"""

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from graphrec.core.graph import INTERACTS
from graphrec.models.base import Model, Scorer, cosines
from graphrec.ops.dense import inner_products
from graphrec.ops.machine import require_memory, reusing_memory
from graphrec.ops.pairs import PairSet
from graphrec.ops.sparse import sampled_products, spmm
from graphrec.progress import OnProgress, Progress
from graphrec.settings.models import ALSSettings, EALSSettings

_STEPS_IN_A_SWEEP = 2  # of conjugate gradients; each sweep starts from the one before
_FINAL_STEPS = 8


class LeastSquares(Model):
    users: Tensor
    items: Tensor
    pairs: Tensor
    missing: Tensor  # c, for each item
    seen: Tensor  # w, for each item

    def __init__(self, settings: ALSSettings | EALSSettings, graph: HeteroData) -> None:
        super().__init__()
        self.settings, dim = settings, settings.dim
        require_memory(4 * dim * (5 * graph.num_nodes + dim), torch.device("cpu"), "Lower --dim.")
        for name in ("user", "item"):
            self.register_buffer(
                f"{name}s", torch.randn(graph[name].num_nodes, dim) * 0.1 / dim**0.5
            )
        pairs = graph[INTERACTS].edge_index
        missing = torch.full((len(self.items),), settings.missing_weight)
        seen = torch.ones_like(missing)
        if isinstance(settings, EALSSettings):
            share = pairs[1].bincount(minlength=len(missing)) ** settings.popularity_power
            missing = missing * share / share.mean()
            seen = 1 - missing
        for name, tensor in (("pairs", pairs), ("missing", missing), ("seen", seen)):
            self.register_buffer(name, tensor, persistent=False)

    def penalty(self, degree: Tensor, others: int) -> Tensor:
        """λ for rows with these degrees, which face `others` rows on the far side."""
        settings = self.settings
        power = settings.l2_power if isinstance(settings, ALSSettings) else 0.0
        return settings.l2 * (degree + settings.missing_weight * others) ** power

    def solve(self, progress: OnProgress) -> None:
        users, items, sweeps = self.users, self.items, self.settings.epochs
        by_user = PairSet(self.pairs, len(users), len(items))
        by_item = PairSet(self.pairs.flip(0), len(items), len(users))
        item_edges, user_edges = self.seen.repeat_interleave(by_item.degree), self.seen[by_user.col]
        with reusing_memory():
            for sweep in range(1, sweeps + 1):
                steps = _FINAL_STEPS if sweep == sweeps else _STEPS_IN_A_SWEEP
                gram = users.T @ users
                self._improve(items, users, by_item, item_edges, gram, self.missing.unsqueeze(1))
                self._improve(users, items, by_user, user_edges, self.item_gram(), 1.0, steps)
                progress(Progress("Solving", sweep, sweeps))

    def item_gram(self) -> Tensor:
        return self.items.T @ (self.missing.unsqueeze(1) * self.items)

    def _improve(
        self,
        x: Tensor,
        other: Tensor,
        links: PairSet,
        edge_weights: Tensor,
        gram: Tensor,
        gram_weight: Tensor | float,
        steps: int = _STEPS_IN_A_SWEEP,
    ) -> None:
        """Conjugate gradients on every row's normal equations at once, in place.

        Both tables are first turned, which changes no score, so that `gram` is diagonal. Then no
        step needs a dense product, and each system's diagonal is a good preconditioner.
        """
        spectrum, basis = torch.linalg.eigh(gram)
        for table in (x, other):
            table.copy_(table @ basis)
        penalty = self.penalty(links.degree, len(other)).unsqueeze(1)
        own = (gram_weight * spectrum.clamp_min(0)) + penalty
        pattern = links.rowptr, links.col
        inverse = spmm(*pattern, edge_weights, other.square()).add_(own).reciprocal_()

        def along(v: Tensor) -> Tensor:
            return sampled_products(*pattern, v, other).mul_(edge_weights)

        residual = spmm(*pattern, 1 - along(x), other).addcmul_(own, x, value=-1)
        direction = residual * inverse
        size = _row_products(residual, direction)
        for left in reversed(range(steps)):
            image = spmm(*pattern, along(direction), other).addcmul_(own, direction)
            length = size / _row_products(direction, image).clamp_min(1e-30)
            x.addcmul_(length, direction)
            if left:
                scaled = torch.mul(residual.addcmul_(length, image, value=-1), inverse, out=image)
                size, before = _row_products(residual, scaled), size
                direction = scaled.addcmul_(size / before.clamp_min(1e-30), direction)

    def scorer(self) -> Scorer:
        return _FactorScorer(self)


def _row_products(x: Tensor, y: Tensor) -> Tensor:
    return (x * y).sum(1, keepdim=True)


class _FactorScorer(Scorer):
    def __init__(self, model: LeastSquares) -> None:
        self.model, self.gram = model, model.item_gram()

    def scores(self, users: Tensor) -> Tensor:
        return inner_products(self.model.users[users], self.model.items)

    def vectors(self) -> tuple[Tensor, Tensor]:
        return self.model.users, self.model.items

    def similarities(self, item: int) -> Tensor:
        return cosines(self.model.items, item)

    def history_scores(self, items: Tensor) -> Tensor:
        return self.model.items @ self._shares(items).sum(1)

    def contributions(self, user: int, history: Tensor, item: int) -> tuple[Tensor, bool]:
        return self.model.items[item] @ self._shares(history), True

    def _shares(self, history: Tensor) -> Tensor:
        """A user's exact vector is A⁻¹ Σ q over their items; these are its terms, as columns."""
        model, rows = self.model, self.model.items[history]
        system = self.gram + rows.T @ (model.seen[history].unsqueeze(1) * rows)
        system.diagonal().add_(model.penalty(torch.tensor(len(history)), len(model.items)))
        return torch.linalg.solve(system, rows.T)
