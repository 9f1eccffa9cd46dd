"""How alike the run's item table says that items are, whichever model was trained."""

from functools import cached_property

import numpy as np
import scipy.sparse

from graphrec.core.events import Events
from graphrec.core.features.terms import Vocabulary
from graphrec.core.scorer import Scorer
from graphrec.serving.new_items import NewItemScorer


class ItemText:
    """The cosines of the items' terms. Without an item table, they are all 0."""

    def __init__(self, learned: Events) -> None:
        self.learned = learned

    def likeness(self, scorer: Scorer, items: np.ndarray) -> np.ndarray:
        """Return every item's mean cosine with `items`."""
        terms = self._terms(scorer)
        return (terms @ terms[items].sum(0) / max(len(items), 1)).astype(np.float32)

    def between(self, scorer: Scorer, items: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Return the cosines of k `items` with m `others`: (k, m)."""
        terms = self._terms(scorer)
        return (terms[items] @ terms[others].T).toarray()

    def _terms(self, scorer: Scorer) -> scipy.sparse.csr_array:
        """A server's scorer also has the terms of the items that were posted."""
        return scorer.terms if isinstance(scorer, NewItemScorer) else self._own_terms

    @cached_property
    def _own_terms(self) -> scipy.sparse.csr_array:
        items = self.learned.items
        if items.features is None:
            return scipy.sparse.csr_array((len(items), 1), dtype=np.float32)
        return Vocabulary(items, self.learned.categorical).vectors
