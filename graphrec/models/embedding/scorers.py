"""Ranking with a trained model's final vectors, for known users and for new ones."""

from functools import cached_property
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from graphrec.core.query import Query
from graphrec.core.scorer import Scorer
from graphrec.errors import GraphrecError
from graphrec.models.embedding.encoder import Encoder
from graphrec.models.embedding.normalized_graph import NormalizedGraph
from graphrec.nn.heads import Head, InnerProductHead
from graphrec.ops.dense import inner_products
from graphrec.ops.sparse import inverse_root

_ATTRIBUTION_STEPS = 64
_SIMILAR_USERS = 30


class TrainedModel(Protocol):
    """What the scorers read of an `EmbeddingModel`."""

    settings: Any
    num_users: int
    graph: NormalizedGraph
    encoder: Encoder

    @property
    def head(self) -> Head: ...

    def history_weights(self, query: Query) -> Tensor | None: ...

    def weights_of(self, user: int, like: Tensor) -> Tensor: ...


class VectorScorer(Scorer):
    """Scores with the model's head on every node's final vector.

    Given the `embeddings` too, it can run one node's hops again, to explain a score or to place
    someone new.
    """

    @torch.no_grad()
    def __init__(
        self, model: TrainedModel, vectors: Tensor, embeddings: Tensor | None = None
    ) -> None:
        self.model = model
        self.head = model.head
        self.embeddings = embeddings
        self.users, self.items = vectors.tensor_split([model.num_users])
        self.costly = self.head.costly
        self.mapped: tuple[Tensor, Tensor] | None = None
        if isinstance(self.head, InnerProductHead):
            self.mapped = self.head.map_users(self.users), self.head.map_items(self.items)

    @cached_property
    @torch.no_grad()
    def layers(self) -> list[Tensor]:
        """Every node's rows in layers 0 to L. Known users' lists never need them."""
        assert self.embeddings is not None
        return self.model.encoder.layers(self.embeddings, self.model.graph)

    @property
    def _is_linear(self) -> bool:
        return self.model.encoder.can("linear") and self.head.linear

    @torch.no_grad()
    def scores(self, query: Query, items: Tensor | None = None) -> Tensor:
        new_rows = query.new_rows
        if len(new_rows) < len(query) or not new_rows:
            scores = self._of_known(query.users.clamp_min(0), items)
        else:
            width = len(self.items) if items is None else items.size(1)
            scores = self.items.new_empty(len(query), width)
        for row in new_rows:
            theirs = self._of_history(query, row)
            scores[row] = theirs if items is None else theirs[items[row]]
        return scores

    def _of_known(self, users: Tensor, items: Tensor | None) -> Tensor:
        if not self.mapped:
            if items is None:
                return self.head.all_pairs(self.users[users], self.items)
            return self.head(self.users[users].unsqueeze(1), self.items[items])
        asking, offered = self.mapped[0].index_select(0, users), self.mapped[1]
        if items is not None:
            return (asking.unsqueeze(1) * offered[items]).sum(-1)
        return (offered @ asking[0])[None] if len(users) == 1 else inner_products(asking, offered)

    def _of_history(self, query: Query, row: int) -> Tensor:
        """Score every item for the row of a query that is someone new."""
        return self._of_newcomer(self._newcomer(query.history.of(row)))

    def _of_newcomer(self, vector: Tensor) -> Tensor:
        return self.head.all_pairs(vector, self.items)[0]

    def vectors(self) -> tuple[Tensor, Tensor]:
        return self.mapped or super().vectors()

    def similarities(self, item: int) -> Tensor:
        return self._directions @ self._directions[item]

    @cached_property
    def _directions(self) -> Tensor:
        return normalize(self.items, dim=1)

    def _similar_users(self, items: Tensor) -> tuple[Tensor, Tensor]:
        """Find the n users who share most with a history, and their weights, 1 × n, of sum 1."""
        likeness = self.model.graph.reached_from(items + self.model.num_users, len(self.users))
        weights, users = likeness.topk(min(_SIMILAR_USERS, len(likeness)))
        return users, normalize(weights.square().unsqueeze(0), p=1)

    def _newcomer(self, items: Tensor) -> Tensor:
        """Compute a new user's vector, as a weighted mean of the users who are most like them.

        A linear model does better: it moves that mean's embedding towards the items, links it to
        them, and runs its hops.
        """
        users, shares = self._similar_users(items)
        if self.embeddings is None or not self._is_linear:
            return shares @ self.users[users]
        similar = self.embeddings[users]
        neighbors, weights = self._links(items, similar.new_ones(len(items)))
        step = shares @ similar.norm(dim=1) / 2
        start = shares @ similar + step * normalize(weights @ neighbors[0])
        return self.model.encoder.attach(start, neighbors, weights, len(items))

    def contributions(self, user: int, history: Tensor, item: int) -> tuple[Tensor, bool]:
        values = self._attributions(user, history, history.new_tensor([item]))
        return values[0], self._is_linear

    def support(self, query: Query, items: Tensor) -> Tensor:
        return self._attributions(int(query.users[0]), query.history.of(0), items)

    def _attributions(self, user: int, history: Tensor, items: Tensor) -> Tensor:
        """Split the scores of `items` among the user's edges, with all other nodes held fixed.

        It integrates the gradients as the edges fade in. A linear model has the same gradient all
        along the way, so one step is exact.
        """
        encoder = self.model.encoder
        if self.embeddings is None:
            raise GraphrecError(
                "A score cannot be traced through this model's encoder. Train lightgcn or auto "
                "instead. A model of your own needs an Encoder with the ability 'attach', and no "
                "`encode` of its own."
            )
        if not encoder.hops:
            Scorer.contributions(self, user, history, 0)  # which refuses
        steps = 1 if self._is_linear else _ATTRIBUTION_STEPS
        own = self.model.weights_of(user, history)
        neighbors, weights = self._links(history, own)
        share = (torch.arange(steps, device=weights.device).unsqueeze(1) + 0.5) / steps
        with torch.enable_grad():
            faded = (share * weights).repeat(len(items), 1).requires_grad_()
            start = self.embeddings[user].expand(len(faded), -1)
            vectors = encoder.attach(start, neighbors, faded, own.sum().item())
            scores = self.head(vectors, self.items[items].repeat_interleave(steps, 0))
            (gradients,) = torch.autograd.grad(scores.sum(), faded)
        return gradients.view(len(items), steps, -1).mean(1) * weights

    def _links(self, items: Tensor, own: Tensor) -> tuple[list[Tensor], Tensor]:
        """Return m items' rows in each layer, and a user's `own` weights, normalised: 1 × m."""
        nodes = items + self.model.num_users
        loops = self.model.encoder.loops
        theirs = self.model.graph.strength[nodes] + loops
        theirs = theirs.where(theirs > 0, 1)  # this user may be the item's first
        weights = own * inverse_root(theirs * (own.sum() + loops))
        return [layer[nodes] for layer in self.layers], weights.unsqueeze(0)


class CosineScorer(VectorScorer):
    """Scores by cosine / temperature. An in-batch softmax adds a weight times log(popularity).

    In-batch negatives are drawn by popularity, so the cosine learns taste with it divided out.
    """

    def __init__(
        self, model: TrainedModel, vectors: Tensor, embeddings: Tensor | None = None
    ) -> None:
        super().__init__(model, vectors, embeddings)
        settings = model.settings.ranking
        users, items = self.vectors()
        self.temperature = settings.ranking_temperature
        self.lengths = [side.norm(dim=1).clamp_min(1e-12) for side in (users, items)]
        weight = settings.popularity_weight if settings.contrasts_positives else 0.0
        popularity = model.graph.strength[model.num_users :]
        prior = weight * popularity.where(popularity > 0, 1).log().unsqueeze(1)
        items = torch.cat([normalize(items) / self.temperature, prior], 1)
        self.mapped = pad(normalize(users), (0, 1), value=1.0), items

    def _of_newcomer(self, vector: Tensor) -> Tensor:
        assert isinstance(self.head, InnerProductHead)
        direction = normalize(self.head.map_users(vector))
        return self.vectors()[1] @ pad(direction[0], (0, 1), value=1.0)

    def contributions(self, user: int, history: Tensor, item: int) -> tuple[Tensor, bool]:
        """Scale the terms of the inner product to those of the cosine."""
        values, exact = super().contributions(user, history, item)
        divisor = self.lengths[0][user] * self.lengths[1][item] * self.temperature
        return values / divisor, exact
