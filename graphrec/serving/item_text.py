"""What the item table's text adds to any model: the likeness of items, and scores for new ones."""

from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import torch
from scipy.sparse import csr_array, vstack
from torch import Tensor
from torch.nn.functional import pad

from graphrec.core.events import Events
from graphrec.core.features.content import Content
from graphrec.core.features.terms import Vocabulary
from graphrec.core.query import Query
from graphrec.core.scorer import Reasons, Scorer, among
from graphrec.models.terms import TermScorer


class ItemText:
    """The terms of a run's own items, and the regression on them. Each is made on first use."""

    def __init__(self, learned: Events, device: torch.device) -> None:
        self._learned, self._device = learned, device

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self._learned.items, self._learned.categorical)

    @cached_property
    def terms(self) -> csr_array:
        """A unit row for each item. Without an item table, all rows are 0."""
        if self._learned.items.features is None:
            return csr_array((len(self._learned.items), 1), dtype=np.float32)
        return self.vocabulary.vectors

    @cached_property
    def regression(self) -> Content:
        content = Content(self._learned).to(self._device)
        content.take(self.terms)
        return content


def cosines(terms: csr_array, items: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the cosines of k `items` with m `others`: (k, m)."""
    return (terms[items] @ terms[others].T).toarray()


def mean_cosines(terms: csr_array, items: np.ndarray) -> np.ndarray:
    """Return every item's mean cosine with `items`."""
    return (terms @ terms[items].sum(0) / max(len(items), 1)).astype(np.float32)


class NewItemScorer(TermScorer):
    """Also scores items that the model lacks, by a regression of its scores on the items' terms.

    The new items are numbered after the model's own, and `new_terms` has a row for each.
    """

    def __init__(self, inner: Scorer, text: ItemText, new_terms: csr_array) -> None:
        super().__init__(inner)
        self._text, self._new_terms = text, new_terms
        self._size, self._warm = text.terms.shape[0], ~text.regression.cold

    def with_rows(self, items: np.ndarray, features: pd.DataFrame) -> Self:
        """Describe some new items, for the first time or again. The others are not worked on."""
        count = self._new_terms.shape[0]
        stacked = vstack([self._new_terms, self._text.vocabulary.describe(features)], format="csr")
        rows = np.arange(max(count, items.max() + 1 - self._size))
        rows[items - self._size] = count + np.arange(len(items))
        return type(self)(self.inner, self._text, csr_array(stacked)[rows])

    @cached_property
    def terms(self) -> csr_array:
        """The terms of all items, the model's own first."""
        return csr_array(vstack([self._text.terms, self._new_terms], format="csr"))

    @cached_property
    def _regression(self) -> tuple[csr_array, Tensor]:
        """The new items' terms and the regression's rows, cut down to the terms that they use."""
        terms = self._new_terms
        inverse = self._text.regression.inverse[: terms.shape[1]]
        used = np.flatnonzero(np.bincount(terms.indices))
        if 4 * len(used) > len(inverse):  # a copy of so many rows would save little
            return terms, inverse
        return terms[:, used], inverse[torch.from_numpy(used).to(inverse.device)]

    def scores(self, query: Query, items: Tensor | None = None) -> Tensor:
        terms, inverse = self._regression
        scores = self.inner.scores(query).float()
        mean = scores[:, self._warm].mean(1, keepdim=True)
        by_term = inverse @ self._text.regression.by_term((scores - mean).T)
        added = mean + self._tensor(terms @ by_term.cpu().numpy()).T
        return among(torch.cat([scores, added], 1), items)

    def similarities(self, item: int) -> Tensor:
        by_text = self._tensor(self.terms @ self.terms[[item]].toarray()[0])
        if item >= self._size or not self._warm[item]:
            return by_text
        by_model = self.inner.similarities(item)
        # On the model's scale, the same text is as good as the nearest other item.
        others = by_model.index_fill(0, torch.tensor(item, device=by_model.device), 0)
        return torch.cat([by_model, by_text[self._size :] * others.max().clamp_min(1e-6)])

    def reasons(self, query: Query, item: int) -> Reasons:
        if item < self._size:
            return self.inner.reasons(query, item)
        new_terms, inverse = self._regression
        scores, history = self.inner.scores(query)[0], query.history.of(0)
        by_term = self._tensor(new_terms[[item - self._size]].toarray()[0]) @ inverse
        terms = self._tensor(self.terms[history.cpu().numpy()].toarray())
        shares = pad(terms, (0, len(by_term) - terms.size(1))) @ by_term * self._warm[history]
        return Reasons(shares * (scores[history] - scores[self._warm].mean()), True, {})

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self._warm.device)
