"""The one shape of every trained model: embeddings, hops, readout, head."""

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from graphrec.models.base import Model, Scorer
from graphrec.models.encoder import Encoder, NormalizedGraph
from graphrec.nn.heads import DotHead
from graphrec.settings.models import TrainedSettings

_ATTRIBUTION_STEPS = 64


class EmbeddingModel(Model):
    """Users and items share one table of embeddings, users first."""

    def __init__(self, settings: TrainedSettings, graph: HeteroData, encoder: Encoder) -> None:
        super().__init__()
        self.num_users = graph["user"].num_nodes
        self.graph = NormalizedGraph(graph)
        self.encoder = encoder
        self.head = DotHead()
        self.embedding = torch.nn.Parameter(torch.empty(graph.num_nodes, settings.dim))
        for table in self.embedding.data.tensor_split([self.num_users]):
            if settings.init_std:
                torch.nn.init.normal_(table, std=settings.init_std)
            else:
                torch.nn.init.xavier_uniform_(table)

    def forward(self, dtype: torch.dtype = torch.float32) -> Tensor:
        """Every node's final vector, computed in `dtype`."""
        with torch.autocast(self.embedding.device.type, dtype, enabled=dtype == torch.bfloat16):
            return self.encoder(self.embedding.to(dtype), self.graph).to(dtype)

    def scorer(self) -> Scorer:
        return EmbeddingScorer(self.eval())


class EmbeddingScorer(Scorer):
    @torch.no_grad()
    def __init__(self, model: EmbeddingModel) -> None:
        self.model = model
        self.layers = model.encoder.layers(model.embedding.detach(), model.graph)
        self.users, self.items = model.encoder.readout(self.layers).tensor_split([model.num_users])

    def scores(self, users: Tensor) -> Tensor:
        return self.model.head.all_pairs(self.users.index_select(0, users), self.items)

    def vectors(self) -> tuple[Tensor, Tensor]:
        return self.users, self.items

    @torch.no_grad()
    def history_scores(self, items: Tensor) -> Tensor:
        """Link a new node to the items and run its hops, starting from their weighted sum."""
        neighbors, weights = self._links(items)
        start = weights @ neighbors[0]
        return self.model.head.all_pairs(
            self.model.encoder.attach(start, neighbors, weights), self.items
        )[0]

    def contributions(self, user: int, history: Tensor, item: int) -> tuple[Tensor, bool]:
        """Integrated gradients as the user's edges fade in, with all other nodes held fixed.

        A linear encoder has the same gradient all along the way, so one step is exact.
        """
        encoder = self.model.encoder
        if not encoder.convs:
            return super().contributions(user, history, item)
        steps = 1 if encoder.linear else _ATTRIBUTION_STEPS
        neighbors, weights = self._links(history)
        strength = (torch.arange(steps, device=weights.device).unsqueeze(1) + 0.5) / steps
        with torch.enable_grad():
            faded = (strength * weights).requires_grad_()
            vectors = encoder.attach(self.layers[0][user].expand(steps, -1), neighbors, faded)
            (slopes,) = torch.autograd.grad(self.model.head(vectors, self.items[item]).sum(), faded)
        return slopes.mean(0) * weights[0], encoder.linear

    def _links(self, items: Tensor) -> tuple[list[Tensor], Tensor]:
        """The items' rows in each layer, and the weights, 1 × m, of one user's edges to them."""
        nodes = items + self.model.num_users
        weights = (self.model.graph.degree[nodes].clamp_min(1) * len(items)).rsqrt()
        return [layer[nodes] for layer in self.layers], weights.unsqueeze(0)
