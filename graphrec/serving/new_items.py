"""Scores for items that came after the run, from their features."""

import copy
from functools import cached_property
from typing import Self

import numpy as np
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

    def __init__(self, inner: Scorer, describer: Describer) -> None:
        self.inner, self.content, self.costly = inner, describer.content, inner.costly
        self.size, self.warm = len(self.content.cold), ~self.content.cold
        self._vocabulary = describer.vocabulary
        self._new_terms = describer.vocabulary.vectors[:0]

    def with_rows(self, items: np.ndarray, features: pd.DataFrame) -> Self:
        """Describe some `items`, which are new ones so far or follow those. Others cost nothing."""
        other, count = copy.copy(self), self._new_terms.shape[0]
        for name in ("terms", "_used"):
            vars(other).pop(name, None)
        rows = np.arange(max(count, items.max() + 1 - self.size))
        rows[items - self.size] = count + np.arange(len(items))
        described = self._vocabulary.describe(features)
        stacked = scipy.sparse.vstack([self._new_terms, described], format="csr")
        other._new_terms = scipy.sparse.csr_array(stacked)[rows]
        return other

    @cached_property
    def terms(self) -> scipy.sparse.csr_array:
        """The terms of all items, the model's own first."""
        parts = [self._vocabulary.vectors, self._new_terms]
        return scipy.sparse.csr_array(scipy.sparse.vstack(parts, format="csr"))

    @cached_property
    def _used(self) -> tuple[scipy.sparse.csr_array, Tensor]:
        """The new items' terms, and the regression's rows for them. A few items need few rows."""
        terms, inverse = self._new_terms, self.content.inverse[: self._new_terms.shape[1]]
        used = np.flatnonzero(np.bincount(terms.indices))
        if 4 * len(used) > len(inverse):
            return terms, inverse
        return terms[:, used], inverse[torch.from_numpy(used).to(inverse.device)]

    def scores(self, query: Query, items: Tensor | None = None) -> Tensor:
        scores, (terms, inverse) = self.inner.scores(query).float(), self._used
        mean = scores[:, self.warm].mean(1, keepdim=True)
        by_term = inverse @ self.content.by_term((scores - mean).T)
        added = mean + torch.from_numpy(terms @ by_term.cpu().numpy()).to(scores.device).T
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
        own, inverse = self._used
        solved = torch.from_numpy(own[[item - self.size]].toarray()[0]).to(inverse.device) @ inverse
        shares = pad(terms, (0, len(solved) - terms.size(1))) @ solved * self.warm[history]
        return Reasons(shares * (scores[history] - scores[self.warm].mean()), True, {})

    def support(self, query: Query, items: Tensor) -> Tensor:
        return self.inner.support(query, items)
