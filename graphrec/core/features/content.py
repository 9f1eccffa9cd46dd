"""Content-based prediction for the items that nobody has had, from their features."""

from collections.abc import Callable
from functools import cached_property

import scipy.sparse
import torch
from scipy.linalg.blas import strsv
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.features.terms import Vocabulary
from graphrec.ops.sparse import pointers, spmm

_PENALTY = 2.5


class Content(torch.nn.Module):
    """A ridge regression from the items' terms to any values that the items with events have.

    With T the terms of all items and W those of the items with events, values y become
    T (WᵀW + λI)⁻¹ Wᵀ y. The terms are stored, so a run does not depend on how text is split.
    """

    places: Tensor  # (item, term), by item
    weights: Tensor
    cold: Tensor  # which items have no events

    def __init__(self, events: Events) -> None:
        super().__init__()
        self.register_buffer("cold", events.graph().item_degrees() == 0, persistent=False)
        self.register_buffer("places", torch.zeros(2, 0, dtype=torch.int32))
        self.register_buffer("weights", torch.zeros(0))

    def fit(self, events: Events) -> None:
        """Find the items' terms."""
        self.take(Vocabulary(events.items, events.categorical).vectors)

    def take(self, vectors: scipy.sparse.csr_array) -> None:
        """Use these terms, with a row for each item."""
        terms = vectors.tocoo()
        places = torch.stack([torch.tensor(terms.row), torch.tensor(terms.col)]).int()
        self.places = places.to(self.cold.device)
        self.weights = torch.tensor(terms.data, device=self.cold.device)

    @property
    def places_cold_items(self) -> bool:
        """Whether it is fitted, and there are any items for it to place."""
        return bool(len(self.weights) and self.cold.any())

    def regress(self, values: Tensor) -> Tensor:
        """Predict each column of `values`, of shape (items, n), from its rows for warm items."""
        if not len(self.weights):
            return torch.zeros_like(values)
        return spmm(*self._by_item, self.solve(self.by_term(values)))

    def solve(self, sums: Tensor) -> Tensor:
        """Multiply columns of terms by (WᵀW + λI)⁻¹."""
        if sums.size(1) == 1 and sums.is_cpu:  # torch lacks BLAS's quicker routine for one column
            factor = self._factor.numpy()
            column = strsv(factor, strsv(factor, sums[:, 0].numpy(), lower=1), lower=1, trans=1)
            return torch.from_numpy(column).unsqueeze(1)
        halfway = torch.linalg.solve_triangular(self._factor, sums, upper=False)
        return torch.linalg.solve_triangular(self._factor.T, halfway, upper=True)

    def by_term(self, values: Tensor) -> Tensor:
        """Sum the warm items' `values` for each term: Wᵀ y."""
        return spmm(*self._warm_by_term, values)

    def shares(self, items: Tensor) -> Tensor:
        """Return the weight of each item's value in predicting those of k `items`: (items, k)."""
        terms = torch.cat([self._terms_of(item) for item in items.tolist()], 1)
        return spmm(*self._by_item, self.solve(terms)) * ~self.cold.unsqueeze(1)

    def similarities(self, item: int, of_warm: Callable[[int], Tensor]) -> Tensor:
        """Compare two items by `of_warm`, or by the cosine of their terms if one is cold."""
        cosines = spmm(*self._by_item, self._terms_of(item))[:, 0]
        if self.cold[item]:
            return cosines
        similarities = of_warm(item)
        others = ~self.cold
        others[item] = False
        # On the model's scale, the same text is as good as the nearest item that has events.
        scale = similarities[others].max().clamp_min(1e-6) if others.any() else 1.0
        return torch.where(self.cold, cosines * scale, similarities)

    def _terms_of(self, item: int) -> Tensor:
        """Give an item's row of T, as a dense column."""
        rowptr, term, weights = self._by_item
        own = slice(*rowptr[item : item + 2].tolist())
        column = weights.new_zeros(self._size, 1)
        column[term[own], 0] = weights[own]
        return column

    @cached_property
    def _size(self) -> int:
        """The number of terms."""
        return int(self.places[1].max()) + 1 if len(self.weights) else 1

    @cached_property
    def _by_item(self) -> tuple[Tensor, Tensor, Tensor]:
        """T, in CSR form."""
        item, term = self.places.long()
        return pointers(item, len(self.cold)), term, self.weights

    @cached_property
    def _warm_by_term(self) -> tuple[Tensor, Tensor, Tensor]:
        """Wᵀ, in CSR form."""
        warm = ~self.cold[self.places[0].long()]
        item, term = self.places[:, warm].long()
        order = term.argsort(stable=True)
        return pointers(term, self._size), item[order], self.weights[warm][order]

    @cached_property
    def inverse(self) -> Tensor:
        """(WᵀW + λI)⁻¹, for a caller that needs only a few of its rows again and again."""
        return torch.cholesky_inverse(self._factor).mT.contiguous()

    @cached_property
    def _factor(self) -> Tensor:
        """The Cholesky factor of WᵀW + λI, which is computed on first use."""
        rowptr, item, weights = (part.cpu().numpy() for part in self._warm_by_term)
        terms = scipy.sparse.csr_array((weights, item, rowptr), (self._size, len(self.cold)))
        gram = torch.from_numpy((terms @ terms.T).toarray()).to(self.cold.device)
        gram.diagonal().add_(_PENALTY)
        return torch.linalg.cholesky(gram.T)  # LAPACK goes by columns
