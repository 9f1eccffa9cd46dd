"""NCL (Lin et al., 2022; arXiv:2202.06200). A copy of this file works as your own model."""

import warnings
from dataclasses import dataclass

import torch
from scipy.cluster.vq import kmeans2
from torch import Tensor
from torch.nn.functional import normalize

from graphrec import Around, EmbeddingModel, Events, RankingSettings, redefault, setting
from graphrec.models import LightGCNEncoder
from graphrec.nn import contrast_with_all
from graphrec.training import Batch, Encoded, rows_of


class NCL(EmbeddingModel):
    """LightGCN, contrasted with neighbours and clusters.

    Two InfoNCE terms on cosines join the ranking loss, for the batch's users and for its items.
    A node's layer 2 must pick out its own layer 0, among all nodes of its kind. Its layer 0 must
    pick out the centre of its own k-means cluster. The paper sums them over the batch and we take
    means, so a weight here is the paper's times its batch size.
    """

    @dataclass(frozen=True, kw_only=True)
    class Settings(RankingSettings):
        hops: int = redefault(RankingSettings, "hops", 3, least=1)
        contrast_weight: float = setting(2e-3, "Weight of layer 2's term, λ₁.", search=Around(10))
        item_weight: float = setting(1.5, "In it, the items' weight beside the users', α.")
        cluster_weight: float = setting(
            2e-4, "Weight of the clusters' term, λ₂.", search=Around(10)
        )
        clusters: int = setting(1000, "Clusters of users, and of items, K.", least=1)
        clusters_after: float = setting(1 / 6, "First share of the epochs, with none.", most=1)
        contrast_temperature: float = setting(
            0.05, "The contrasts' cosines are divided by this.", least=1e-3, search=Around(3)
        )
        contrast_size: int = setting(
            512, "Drawn nodes, or centres, that stand for all in a step's contrasts.", least=2
        )

    settings: Settings
    clustered: tuple[tuple[Tensor, Tensor], ...] = ()  # for each side: centres, and each node's

    def __init__(self, settings: Settings, events: Events) -> None:
        super().__init__(settings, events)
        self.two_hops = LightGCNEncoder([self.make_conv(settings.dim) for _ in range(2)])

    def prepare(self, epoch: int) -> None:
        settings = self.settings
        sides = self.embedding.detach().tensor_split([self.num_users])
        # An update counts its few epochs from 1 again, though its vectors are trained.
        is_trained = self.is_warm or epoch > settings.clusters_after * settings.epochs
        due = settings.cluster_weight and is_trained
        self.clustered = tuple(_k_means(side, settings.clusters) for side in sides) if due else ()

    def loss(self, batch: Batch, encoded: Encoded) -> Tensor:
        settings = self.settings
        total = super().loss(batch, encoded)
        layer_0, _, layer_2 = self.two_hops.layers(self.embedding, self.graph)
        first = normalize(layer_0).tensor_split([self.num_users])
        second = normalize(layer_2).tensor_split([self.num_users])

        def contrast(rows: Tensor, nodes: Tensor, keys: Tensor, own: Tensor) -> Tensor:
            (queries,) = rows_of(rows / settings.contrast_temperature, [nodes])
            return contrast_with_all(queries, keys, own, settings.contrast_size)

        for side, nodes in enumerate((batch.users, batch.positives)):
            weight = settings.contrast_weight * (settings.item_weight if side else 1)
            total = total + weight * contrast(second[side], nodes, first[side], nodes)
            if self.clustered:
                centres, cluster = self.clustered[side]
                term = contrast(first[side], nodes, centres, cluster[nodes])
                total = total + settings.cluster_weight * term
        return total


def _k_means(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the clusters' centres at unit length, and each row's cluster."""
    points = rows.cpu()
    start = points[torch.randperm(len(points))[:count]]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "One of the clusters is empty")  # it keeps its centre
        centres, cluster = kmeans2(points.numpy(), start.numpy(), iter=5, minit="matrix")
    centres, cluster = (torch.from_numpy(each).to(rows.device) for each in (centres, cluster))
    return normalize(centres), cluster.long()
