"""The head of LR, FM, Wide & Deep and DeepFM."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import linear

from graphrec.nn.heads import Head
from graphrec.nn.tower import Tower
from graphrec.ops.dense import inner_products


class FieldHead(Head):
    """A linear term, plus the FM term if `pairwise`, plus an MLP if there are `hidden` widths.

    A row's vector is its fields' embeddings side by side, then one number that holds the terms
    which are sums over single features. A user's vector fills the user's fields and an item's the
    item's, so that a row's vector is the sum of the two.
    """

    def __init__(
        self, fields: int, dim: int, pairwise: bool, hidden: Sequence[int], dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.shape, self.pairwise = (fields, dim), pairwise
        self.bias = torch.nn.Parameter(torch.zeros(()))
        self.tower = Tower(fields * dim, hidden, dropout) if hidden else None

    def score(self, rows: Tensor) -> Tensor:
        """The logit of each whole row."""
        embeddings, _, logit = self._own_terms(rows)
        if self.tower is not None:
            logit = logit + self.tower.finish(self.tower.first(embeddings))
        return logit + self.bias

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        return self.score(users + items)

    def all_pairs(self, users: Tensor, items: Tensor) -> Tensor:
        user_fields, user_sum, user_terms = self._own_terms(users)
        item_fields, item_sum, item_terms = self._own_terms(items)
        scores = (user_terms + self.bias).unsqueeze(-1) + item_terms.unsqueeze(-2)
        if self.pairwise:
            scores = scores + inner_products(user_sum, item_sum)
        if self.tower is not None:
            first = self.tower.first
            parts = first(user_fields), linear(item_fields, first.weight)
            scores = scores + self.tower.finish_all_pairs(*parts)
        return scores

    def _own_terms(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The fields, their sum, and the linear and FM terms within these rows."""
        embeddings, terms = rows[..., :-1], rows[..., -1]
        total = embeddings.unflatten(-1, self.shape).sum(-2)
        return embeddings, total, terms + total.square().sum(-1) / 2 if self.pairwise else terms
