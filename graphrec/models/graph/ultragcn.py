"""UltraGCN (Mao et al., 2021; arXiv:2110.15114). A copy of this file works as your own model."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch.nn.functional import softplus

from graphrec import (
    Around,
    EmbeddingModel,
    EmbeddingSettings,
    Events,
    FitContext,
    Graph,
    History,
    RankingSettings,
    Shape,
    redefault,
    setting,
)
from graphrec.training import Batch, Encoded

_ITEMS_IN_A_BLOCK, _SCORES_IN_A_BLOCK = 512, 1 << 19


class UltraGCN(EmbeddingModel):
    """MF, with weights that stand for endless hops.

    With the degrees d, a pair weighs ω_ui = w + √(d_u + 1) / (d_u √(d_i + 1)). With the scores s,
    a positive i costs -ω_ui log σ(s_ui) - W · mean_j ω_uj log σ(-s_uj) - λ Σ_k ω'_ik log σ(s_uk),
    over its negatives j and the items k that most often occur with it.
    """

    @dataclass(frozen=True, kw_only=True)
    class Settings(EmbeddingSettings):
        hops: int = redefault(EmbeddingSettings, "hops", 0)
        negatives: int = setting(256, "Negatives that each positive meets.", least=1)
        shared_by: int = setting(256, "Positives that share one set of negatives.", least=1)
        negative_weight: float = setting(300.0, "Weight of their mean, W.", search=Around(10))
        base_weight: float = setting(1e-6, "Added to the weight of every pair, w.")
        neighbors: int = setting(10, "An item's neighbours that its users are drawn to.", least=1)
        neighbor_weight: float = setting(5e-4, "Weight of that term, λ.", search=Around(30))
        weight_decay: float = setting(
            2e-7, "Penalty on all embeddings: the paper's γ over its batch size.", search=Around(10)
        )
        init_offset: float = setting(0.0, "All scores start this far below 0, where most must end.")

        @property
        def ranking(self) -> RankingSettings:
            drawn = {name: getattr(self, name) for name in ("batch_size", "negatives", "shared_by")}
            return RankingSettings(draw="edges", mask_seen=False, **drawn)

    settings: Settings
    near: Tensor  # (items, neighbors): each item's k
    nearness: Tensor  # and their ω'

    def __init__(self, settings: Settings, events: Events) -> None:
        super().__init__(settings, events)
        self.weight_decay = settings.weight_decay
        users, items = self.embedding.data.tensor_split([self.num_users])
        users[:, 0] += settings.init_offset**0.5
        items[:, 0] -= settings.init_offset**0.5

    @classmethod
    def recipe(cls, settings: Any, shape: Shape) -> dict[str, Any]:
        # Negatives must outweigh a positive more, the further unseen items outnumber seen ones.
        unseen_for_each = shape.users * shape.items / shape.rows
        return {
            "lr": 0.1,
            "l2": 0.0,
            "negatives": 128,
            "negative_weight": float(f"{min(5 * math.sqrt(unseen_for_each), 300):.1g}"),
            "neighbor_weight": 0.1,
            "init_offset": float(f"{math.log1p(unseen_for_each):.1g}"),
            "weight_decay": float(f"{min(0.1 / shape.rows, 1e-4):.1g}"),
        }

    def fit(self, events: Events, context: FitContext) -> History:
        found = _neighbors(self.edges, self.settings.neighbors)
        for name, tensor in zip(("near", "nearness"), found, strict=True):
            self.register_buffer(name, tensor.to(context.device), persistent=False)
        return super().fit(events, context)

    def loss(self, batch: Batch, encoded: Encoded) -> Tensor:
        settings, users = self.settings, encoded.users(batch.users)  # (groups, group size, dim)
        user_degrees, item_degrees = self.graph.strength.tensor_split([self.num_users])
        of_user, of_items = _as_source(user_degrees[batch.users]), _as_target(item_degrees)

        own = settings.base_weight + of_user * of_items[batch.positives]
        others = settings.neighbor_weight * self.nearness[batch.positives]
        liked = torch.cat([batch.positives.unsqueeze(2), self.near[batch.positives]], 2)
        scores = (encoded.items(liked) * users.unsqueeze(2)).sum(3)
        pull = (torch.cat([own.unsqueeze(2), others], 2) * softplus(-scores)).sum(2)

        # Each negative's ω is a sum of two terms, so a product with two columns applies it.
        of_item = of_items[batch.candidates]
        factors = torch.stack([torch.ones_like(of_item), of_item], 2)
        parts = (
            x.to(encoded.table.dtype) for x in (users, encoded.items(batch.candidates), factors)
        )
        plain, weighed = _summed_costs(*parts).float().unbind(2)
        push = (settings.base_weight * plain + of_user * weighed) / of_item.size(1)
        return (pull + settings.negative_weight * push).mean()


def _summed_costs(users: Tensor, items: Tensor, factors: Tensor) -> Tensor:
    """Compute `softplus(users @ items.mT) @ factors`, in blocks that stay in the cache."""
    step = max(1, _SCORES_IN_A_BLOCK // (users.size(1) * items.size(1)))
    step = step if users.is_cpu else len(users)  # a GPU would only pay for more launches
    blocks = zip(users.split(step), items.split(step), factors.split(step), strict=True)
    return torch.cat([softplus(left @ right.mT) @ weights for left, right, weights in blocks])


def _as_source(degrees: Tensor) -> Tensor:
    return (degrees + 1).sqrt() / degrees.where(degrees > 0, 1)


def _as_target(degrees: Tensor) -> Tensor:
    return (degrees + 1).rsqrt()


def _neighbors(graph: Graph, count: int) -> tuple[Tensor, Tensor]:
    """Find each item's largest entries of RᵀR, scaled as ω is by that matrix's own degrees."""
    weights = np.ones(len(graph), np.float32) if graph.weight is None else graph.weight.numpy()
    shape = len(graph.users), len(graph.items)
    by_user = scipy.sparse.csr_matrix((weights, tuple(graph.pairs.numpy())), shape)
    by_item = by_user.T.tocsr()
    degrees = torch.from_numpy(by_item @ (by_user @ np.ones(shape[1], np.float32)))
    scaled = by_user @ scipy.sparse.diags(_as_target(degrees).numpy())

    near, nearness = np.zeros((shape[1], count), np.int64), np.zeros((shape[1], count), np.float32)
    for first in range(0, shape[1], _ITEMS_IN_A_BLOCK):
        block = by_item[first : first + _ITEMS_IN_A_BLOCK] @ scaled
        for row in range(block.shape[0]):
            span = slice(*block.indptr[row : row + 2])
            items, values = block.indices[span], block.data[span]
            best = np.argpartition(-values, count)[:count] if len(values) > count else slice(None)
            near[first + row, : len(values)] = items[best]
            nearness[first + row, : len(values)] = values[best]
    return torch.from_numpy(near), torch.from_numpy(nearness) * _as_source(degrees).unsqueeze(1)
