"""Scores for items that came after the run, from their features."""

import pandas as pd
import scipy.sparse
import torch
from torch import Tensor
from torch.nn.functional import pad

from graphrec.core.events import Events
from graphrec.core.features.content import Content
from graphrec.core.features.terms import Vocabulary
from graphrec.core.query import Query
from graphrec.core.scorer import Reasons, Scorer, among


class Describer:
    """The terms of a run's own items, and the regression on them. All new items share it."""

    def __init__(self, learned: Events, device: torch.device) -> None:
        self.vocabulary = Vocabulary(learned.items, learned.categorical)
        self.content = Content(learned).to(device)
        self.content.take(self.vocabulary.vectors)


class NewItemScorer(Scorer):
    """Adds columns after the model's own: a regression of its scores on the items' terms."""

    def __init__(self, inner: Scorer, describer: Describer, features: pd.DataFrame) -> None:
        self.inner, self.content, self.costly = inner, describer.content, inner.costly
        self.size, self.warm = len(self.content.cold), ~self.content.cold
        terms = describer.vocabulary.describe(features)
        self.terms = scipy.sparse.vstack([describer.vocabulary.vectors, terms], format="csr")
        inverse = self.content.inverse[: terms.shape[1]]
        self.solved = torch.from_numpy(terms @ inverse.cpu().numpy()).to(inverse.device)

    def scores(self, query: Query, items: Tensor | None = None) -> Tensor:
        scores = self.inner.scores(query).float()
        mean = scores[:, self.warm].mean(1, keepdim=True)
        added = mean + (self.solved @ self.content.by_term((scores - mean).T)).T
        return among(torch.cat([scores, added], 1), items)

    def similarities(self, item: int) -> Tensor:
        cosines = torch.from_numpy(self.terms @ self.terms[[item]].toarray()[0]).to(
            self.warm.device
        )
        if item >= self.size or not self.warm[item]:
            return cosines
        found = self.inner.similarities(item)
        # On the model's scale, the same text is as good as the nearest other item.
        scale = (
            found.index_fill(0, torch.tensor(item, device=found.device), 0).max().clamp_min(1e-6)
        )
        return torch.cat([found, cosines[self.size :] * scale])

    def reasons(self, query: Query, item: int) -> Reasons:
        if item < self.size:
            return self.inner.reasons(query, item)
        scores, history = self.inner.scores(query)[0], query.history.of(0)
        terms = torch.from_numpy(self.terms[history.cpu().numpy()].toarray()).to(scores.device)
        solved = self.solved[item - self.size]
        shares = pad(terms, (0, len(solved) - terms.size(1))) @ solved * self.warm[history]
        return Reasons(shares * (scores[history] - scores[self.warm].mean()), True, {})

    def support(self, query: Query, items: Tensor) -> Tensor:
        return self.inner.support(query, items)
