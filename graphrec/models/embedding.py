"""The one shape of every trained model: embeddings, hops, readout, head."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad
from torch_geometric.data import HeteroData

from graphrec.models.base import Model, Scorer, cosines
from graphrec.models.encoder import Encoder, NormalizedGraph
from graphrec.nn.heads import Head, InnerProductHead
from graphrec.ops.dense import inner_products
from graphrec.settings.models import TrainedSettings

_ATTRIBUTION_STEPS = 64
_LOOKALIKES = 30


class EmbeddingModel(Model):
    """One table of embeddings: the users, the items, then the rows of any other `features`."""

    def __init__(
        self,
        settings: TrainedSettings,
        graph: HeteroData,
        encoder: Encoder,
        head: Head,
        dim: int | None = None,
        features: int = 0,
    ) -> None:
        super().__init__()
        self.num_users, self.num_nodes = graph["user"].num_nodes, graph.num_nodes
        self.settings, self.encoder, self.head = settings, encoder, head
        self.graph = NormalizedGraph(graph, encoder.loops)
        self.embedding = torch.nn.Parameter(
            torch.empty(self.num_nodes + features, dim or settings.dim)
        )
        for table in self.embedding.data.tensor_split([self.num_users, self.num_nodes]):
            if settings.init_std:
                torch.nn.init.normal_(table, std=settings.init_std)
            elif len(table):
                torch.nn.init.xavier_uniform_(table)

    @torch.no_grad()
    def smooth_start(self) -> None:
        """Turn each random row towards its neighbours', as many steps of training would.

        A lazy walk leaves little but the graph's top eigenvectors. Rows keep their lengths.
        """
        smooth = table = self.embedding[: self.num_nodes]
        for _ in range(self.settings.init_hops):
            smooth = self.graph.spread(smooth).lerp_(smooth, 0.5)
        table.copy_(normalize(smooth, eps=1e-30) * table.norm(dim=1, keepdim=True))

    def forward(self, dtype: torch.dtype = torch.float32) -> Tensor:
        """Every node's final vector, computed in `dtype`."""
        with self.computing_in(dtype):
            return self.encoder(self.embedding.to(dtype), self.graph).to(dtype)

    def views(self, dtype: torch.dtype) -> list[Tensor]:
        """For a training step: those vectors, then any two views that the encoder contrasts."""
        with self.computing_in(dtype):
            return [v.to(dtype) for v in self.encoder.views(self.embedding.to(dtype), self.graph)]

    def computing_in(self, dtype: torch.dtype) -> torch.autocast:
        """Products run in `dtype`, while the weights stay in float32."""
        return torch.autocast(self.embedding.device.type, dtype, enabled=dtype == torch.bfloat16)

    def scorer(self) -> Scorer:
        with torch.no_grad():
            layers = self.eval().encoder.layers(self.embedding.detach(), self.graph)
            kind = CosineScorer if self.settings.ranks_by_cosine else LayerScorer
            return kind(self, self.encoder.readout(layers), layers)


class VectorScorer(Scorer):
    """A head over every node's final vector."""

    @torch.no_grad()
    def __init__(self, model: EmbeddingModel, vectors: Tensor) -> None:
        self.model, self.head = model, model.head
        self.users, self.items = vectors.tensor_split([model.num_users])
        self.costly = self.head.costly
        self.mapped: tuple[Tensor, Tensor] | None = None
        if isinstance(self.head, InnerProductHead):
            self.mapped = self.head.map_users(self.users), self.head.map_items(self.items)

    @torch.no_grad()
    def scores(self, users: Tensor) -> Tensor:
        if self.mapped:
            return inner_products(self.mapped[0].index_select(0, users), self.mapped[1])
        return self.head.all_pairs(self.users[users], self.items)

    def user_scores(self, user: int) -> Tensor:
        return self.mapped[1] @ self.mapped[0][user] if self.mapped else super().user_scores(user)

    @torch.no_grad()
    def candidate_scores(self, users: Tensor, items: Tensor) -> Tensor:
        if self.mapped:
            return (self.mapped[0][users].unsqueeze(1) * self.mapped[1][items]).sum(-1)
        return self.head(self.users[users].unsqueeze(1), self.items[items])

    def vectors(self) -> tuple[Tensor, Tensor]:
        return self.mapped or super().vectors()

    def similarities(self, item: int) -> Tensor:
        return cosines(self.items, item)

    @torch.no_grad()
    def history_scores(self, items: Tensor) -> Tensor:
        return self.head.all_pairs(self._newcomer(items), self.items)[0]

    def _newcomer(self, items: Tensor) -> Tensor:
        """Under any head, someone new is a weighted mean of the users who are most like them."""
        users, shares = self._lookalikes(items)
        return shares @ self.users[users]

    def _lookalikes(self, items: Tensor) -> tuple[Tensor, Tensor]:
        """The users who share most with a history, and their shares, 1 × n, which add up to 1."""
        history = self.users.new_zeros(self.model.num_nodes, 1)
        history[items + self.model.num_users] = 1
        likeness = self.model.graph.spread(history)[: self.model.num_users, 0]
        weights, users = likeness.topk(min(_LOOKALIKES, len(likeness)))
        return users, normalize(weights.square().unsqueeze(0), p=1)


class LayerScorer(VectorScorer):
    """It keeps each layer, to run the hops of one node again."""

    def __init__(self, model: EmbeddingModel, vectors: Tensor, layers: list[Tensor]) -> None:
        super().__init__(model, vectors)
        self.layers = layers

    def _newcomer(self, items: Tensor) -> Tensor:
        """In a linear model, link a new node to the items and run its hops.

        It has no embedding, so it takes that of similar users, moved towards its own items.
        """
        if not (self.head.linear and self.model.encoder.linear):
            return super()._newcomer(items)
        (users, shares), (neighbors, weights) = self._lookalikes(items), self._links(items)
        similar = self.layers[0][users]
        step = shares @ similar.norm(dim=1) / 2
        start = shares @ similar + step * normalize(weights @ neighbors[0])
        return self.model.encoder.attach(start, neighbors, weights)

    def contributions(self, user: int, history: Tensor, item: int) -> tuple[Tensor, bool]:
        """Integrated gradients as the user's edges fade in, with all other nodes held fixed.

        A linear model has the same gradient all along the way, so one step is exact.
        """
        encoder = self.model.encoder
        if not encoder.hops:
            return super().contributions(user, history, item)
        exact = encoder.linear and self.head.linear
        steps = 1 if exact else _ATTRIBUTION_STEPS
        neighbors, weights = self._links(history)
        strength = (torch.arange(steps, device=weights.device).unsqueeze(1) + 0.5) / steps
        with torch.enable_grad():
            faded = (strength * weights).requires_grad_()
            vectors = encoder.attach(self.layers[0][user].expand(steps, -1), neighbors, faded)
            (slopes,) = torch.autograd.grad(self.head(vectors, self.items[item]).sum(), faded)
        return slopes.mean(0) * weights[0], exact

    def _links(self, items: Tensor) -> tuple[list[Tensor], Tensor]:
        """The items' rows in each layer, and the weights, 1 × m, of one user's edges to them."""
        nodes = items + self.model.num_users
        loops = self.model.encoder.loops
        degrees = (self.model.graph.degree[nodes] + loops).clamp_min(1)
        weights = (degrees * (len(items) + loops)).rsqrt()
        return [layer[nodes] for layer in self.layers], weights.unsqueeze(0)


class CosineScorer(LayerScorer):
    """The logit of the softmax loss: cosine / temperature, plus a weight times log(popularity).

    In-batch negatives are drawn by popularity, so the cosine learns taste with it divided out.
    """

    def __init__(self, model: EmbeddingModel, vectors: Tensor, layers: list[Tensor]) -> None:
        super().__init__(model, vectors, layers)
        settings, (users, items) = model.settings, self.vectors()
        weight = settings.popularity_weight if settings.in_batch else 0.0
        prior = weight * model.graph.degree[model.num_users :].clamp_min(1).log().unsqueeze(1)
        self.lengths = [side.norm(dim=1).clamp_min(1e-12) for side in (users, items)]
        items = torch.cat([normalize(items) / settings.temperature, prior], 1)
        self.mapped = pad(normalize(users), (0, 1), value=1.0), items

    @torch.no_grad()
    def history_scores(self, items: Tensor) -> Tensor:
        assert isinstance(self.head, InnerProductHead)
        direction = normalize(self.head.map_users(self._newcomer(items)))
        return self.vectors()[1] @ pad(direction[0], (0, 1), value=1.0)

    def contributions(self, user: int, history: Tensor, item: int) -> tuple[Tensor, bool]:
        """Those of the inner product, divided as it is."""
        values, exact = super().contributions(user, history, item)
        divisor = self.lengths[0][user] * self.lengths[1][item] * self.model.settings.temperature
        return values / divisor, exact
