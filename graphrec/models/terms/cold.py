"""Scores for items that nobody has had, from those of the items that are described alike."""

import torch
from torch import Tensor

from graphrec.core.features.content import Content
from graphrec.core.query import Query
from graphrec.core.scorer import Reasons, Scorer, among
from graphrec.models.terms.term import TermScorer


class ColdScorer(TermScorer):
    """Regresses a user's scores on the items' terms. Being linear, it holds for vectors too."""

    def __init__(self, inner: Scorer, content: Content) -> None:
        super().__init__(inner)
        self.content = content

    def scores(self, query: Query, items: Tensor | None = None) -> Tensor:
        return among(self._filled(self.inner.scores(query).float().T).T.contiguous(), items)

    def vectors(self) -> tuple[Tensor, Tensor]:
        users, items = self.inner.vectors()
        return users, self._filled(items)

    def similarities(self, item: int) -> Tensor:
        return self.content.similarities(item, self.inner.similarities)

    def reasons(self, query: Query, item: int) -> Reasons:
        """A cold item's score is a weighted sum of other items', the user's own among them."""
        if not self.content.cold[item]:
            return self.inner.reasons(query, item)
        scores = self.inner.scores(query)[0]
        shares = self.content.shares(query.users.new_tensor([item]))[:, 0]
        terms = shares * (scores - scores[~self.content.cold].mean())
        return Reasons(terms[query.history.of(0)], True, {})

    def _filled(self, values: Tensor) -> Tensor:
        cold = self.content.cold
        mean = (~cold).float() @ values / (~cold).sum()
        return torch.where(cold.unsqueeze(1), mean + self.content.regress(values - mean), values)
