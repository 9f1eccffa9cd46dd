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


def with_blank_rows(terms: csr_array, rows: int) -> csr_array:
    """Lengthen a matrix to so many rows."""
    if rows == terms.shape[0]:
        return terms
    starts = np.pad(terms.indptr, (0, rows - terms.shape[0]), "edge")
    return csr_array((terms.data, terms.indices, starts), (rows, terms.shape[1]))


class NewItemScorer(TermScorer):
    """Also scores items that the model lacks, by a regression of its scores on the items' terms.

    The new items are numbered after the model's own, and `new_terms` has a row for each. Those
    that are not `described` came only with events, and their rows are blank. In a live query, an
    item that has had an event keeps the model's own score.
    """

    def __init__(
        self, inner: Scorer, text: ItemText, new_terms: csr_array, described: np.ndarray
    ) -> None:
        super().__init__(inner)
        self.live, self.described = inner.live, described
        self._text, self._new_terms = text, new_terms
        self._size, self._warm = text.terms.shape[0], ~text.regression.cold
        self.width = self._size + new_terms.shape[0]

    def with_rows(self, items: np.ndarray, features: pd.DataFrame) -> Self:
        """Describe some new items, for the first time or again. The others are not worked on."""
        count = max(self.width, items.max() + 1) - self._size
        described = self._text.vocabulary.describe(features)
        stacked = vstack([with_blank_rows(self._new_terms, count), described], format="csr")
        rows = np.arange(count)
        rows[items - self._size] = count + np.arange(len(items))
        terms = csr_array(stacked)[rows]
        return type(self)(self.inner, self._text, terms, np.union1d(self.described, items))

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
        by_model = self.inner.scores(query).float()
        scores = by_model[:, : self._size]
        mean = scores[:, self._warm].mean(1, keepdim=True)
        by_term = inverse @ self._text.regression.by_term((scores - mean).T)
        added = mean + self._tensor(terms @ by_term.cpu().numpy()).T
        scores = torch.cat([scores, added, by_model[:, self.width :]], 1)
        heard = self._heard_of(query)
        scores[:, heard] = by_model[:, heard]
        return among(scores, items)

    def similarities(self, item: int) -> Tensor:
        by_text = self._tensor(self.terms @ self.terms[[item]].toarray()[0])
        if item >= self._size or not self._warm[item]:
            return by_text
        by_model = self.inner.similarities(item)
        # On the model's scale, the same text is as good as the nearest other item.
        others = by_model.index_fill(0, torch.tensor(item, device=by_model.device), 0)
        return torch.cat([by_model, by_text[self._size :] * others.max().clamp_min(1e-6)])

    def reasons(self, query: Query, item: int) -> Reasons:
        if item < self._size or item in self._heard_of(query):
            return self.inner.reasons(query, item)
        new_terms, inverse = self._regression
        scores, whole = self.inner.scores(query)[0, : self._size], query.history.of(0)
        history = whole[whole < self._size]  # the others come last, and add nothing
        by_term = self._tensor(new_terms[[item - self._size]].toarray()[0]) @ inverse
        terms = self._tensor(self.terms[history.cpu().numpy()].toarray())
        shares = pad(terms, (0, len(by_term) - terms.size(1))) @ by_term * self._warm[history]
        parts = shares * (scores[history] - scores[self._warm].mean())
        return Reasons(pad(parts, (0, len(whole) - len(history))), True, {})

    def _heard_of(self, query: Query) -> Tensor:
        """List the new items that have an event in a query's stream."""
        if query.live is None:
            return query.users[:0]
        stream = query.live.stream
        has_event = stream.first_positions[self._size :] <= len(stream)
        return self._size + has_event.nonzero().flatten().to(query.users.device)

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(self._warm.device)
