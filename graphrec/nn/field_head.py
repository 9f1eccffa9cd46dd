"""The head of LR, FM, Wide & Deep and DeepFM."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import linear

from graphrec.nn.heads import Head
from graphrec.nn.tower import Tower
from graphrec.ops.dense import inner_products


class FieldHead(Head):
    """The head of the click models, which score a row of fields such as user, item and hour.

    ```text
    logit = b + Σᵢ wᵢ + Σ(i < j) vᵢ · vⱼ + MLP([v₁; v₂; …])
    ```

    wᵢ is the weight of the row's feature i, and vᵢ its embedding. The sum over pairs is that of a
    factorisation machine (FM; Rendle, 2010). All the terms together are DeepFM (Guo et al., 2017).

    A row's vector is its fields' embeddings side by side, then one number that holds the terms
    which are sums over single features: Σ wᵢ, less Σ ‖vᵢ‖² / 2 if `pairwise`. A user's vector fills
    the user's fields and an item's the item's, so that a row's vector is the sum of the two.
    `pairwise` adds the FM term, and any `hidden` widths add the MLP.
    """

    def __init__(
        self, fields: int, dim: int, pairwise: bool, hidden: Sequence[int], dropout: float = 0.0
    ) -> None:
        super().__init__()
        self.shape, self.pairwise = (fields, dim), pairwise
        self.bias = torch.nn.Parameter(torch.zeros(()))
        self.tower = Tower(fields * dim, hidden, dropout) if hidden else None

    def score(self, rows: Tensor) -> Tensor:
        """Return the logit of each row, given the sum of its user's and its item's vector."""
        embeddings, _, logit = self._own_terms(rows)
        if self.tower is not None:
            logit = logit + self.tower.finish(self.tower.first(embeddings))
        return logit + self.bias

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        """Score matching rows of `users` and `items`, each (*, F). The result has shape (*)."""
        return self.score(users + items)

    def all_pairs(self, users: Tensor, items: Tensor) -> Tensor:
        """Score every row of `users`, (U, F), against every row of `items`, (I, F): (U, I)."""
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
        """Return the fields, their sum, and the linear and FM terms within these rows."""
        embeddings, terms = rows[..., :-1], rows[..., -1]
        total = embeddings.unflatten(-1, self.shape).sum(-2)
        return embeddings, total, terms + total.square().sum(-1) / 2 if self.pairwise else terms
