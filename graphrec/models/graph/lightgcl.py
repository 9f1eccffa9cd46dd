"""LightGCL (Cai et al., 2023; arXiv:2302.08191). A copy of this file works as your own model."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from graphrec import (
    Around,
    EmbeddingModel,
    Events,
    FitContext,
    History,
    RankingSettings,
    Shape,
    redefault,
    setting,
)
from graphrec.nn import contrast_with_all
from graphrec.training import Batch, Encoded

_CLIP = 5.0  # of a node's own logit


class LightGCL(EmbeddingModel):
    """LightGCN, contrasted with a low-rank graph.

    E is the sum of LightGCN's layers, and it ranks. G is the same sum, with each layer's last hop
    taken over the graph's truncated SVD. For the batch's users and its items, InfoNCE on raw dot
    products asks a node's G to pick out its own E, among all nodes of its kind.
    """

    @dataclass(frozen=True, kw_only=True)
    class Settings(RankingSettings):
        hops: int = redefault(RankingSettings, "hops", 2, least=1)
        rank: int = setting(5, "Singular vectors of the low-rank graph, q.", least=1)
        contrast_weight: float = setting(0.2, "Weight of the contrast, λ.", search=Around(10))
        contrast_temperature: float = setting(
            0.2, "The contrast's dot products are divided by this.", least=1e-3, search=Around(3)
        )
        contrast_size: int = setting(
            512, "Drawn nodes that stand for all in a step's contrast.", least=2
        )

    settings: Settings
    singular_vectors: Tensor  # (users + items, rank), each times the root of its singular value

    @classmethod
    def recipe(cls, settings: Any, shape: Shape) -> dict[str, Any]:
        # A sum of layers is that many times their mean, for which LightGCN's recipe was chosen.
        found, layers = super().recipe(settings, shape), settings.hops + 1
        scaled = {"lr": found["lr"] / layers, "l2": found["l2"] * layers**2}
        return found | scaled | {"init_std": 0.0, "contrast_weight": 0.02}

    def fit(self, events: Events, context: FitContext) -> History:
        self.register_buffer("singular_vectors", self._decomposed(), persistent=False)
        return super().fit(events, context)

    def encode(self, table: Tensor) -> Encoded:
        layers = self.encoder.layers(table, self.graph)
        inputs = sum(layers[1:-1], table)  # of all hops together, since a hop is linear
        views = [table + self._low_rank_hop(inputs)] if self.training else []
        return Encoded(inputs + layers[-1], self.num_users, views)

    def loss(self, batch: Batch, encoded: Encoded) -> Tensor:
        settings = self.settings
        view = Encoded(encoded.views[0] / settings.contrast_temperature, self.num_users)
        users, items = encoded.table.tensor_split([self.num_users])
        contrast = partial(contrast_with_all, samples=settings.contrast_size, clip=_CLIP)
        of_users = contrast(view.users(batch.users), users, batch.users)
        of_items = contrast(view.items(batch.positives), items, batch.positives)
        return super().loss(batch, encoded) + settings.contrast_weight * (of_users + of_items)

    def _low_rank_hop(self, x: Tensor) -> Tensor:
        users, items = x.tensor_split([self.num_users])
        left, right = self.singular_vectors.tensor_split([self.num_users])
        return torch.cat([left @ (right.T @ items), right @ (left.T @ users)])

    def _decomposed(self) -> Tensor:
        """Take a randomised SVD of the normalised users × items matrix, as the authors do."""
        graph, device, rank = self.edges, self.embedding.device, self.settings.rank
        shape = len(graph.users), len(graph.items)
        values = self.graph.value[: len(graph)]  # the users' rows come first, in the pairs' order
        matrix = torch.sparse_coo_tensor(
            graph.pairs.to(device), values, shape, check_invariants=True
        )
        left, singular, right = torch.svd_lowrank(matrix, min(rank + 16, *shape), niter=8)
        return (torch.cat([left, right]) * singular.sqrt())[:, :rank].contiguous()
