"""What the terms that are added to a model's scores share."""

from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.query import Query
from graphrec.core.scorer import Scorer


class TermScorer(Scorer):
    """Changes the scores of an `inner` scorer, and leaves the other questions to it."""

    def __init__(self, inner: Scorer) -> None:
        self.inner, self.costly = inner, inner.costly

    def similarities(self, item: int) -> Tensor:
        return self.inner.similarities(item)

    def support(self, query: Query, items: Tensor) -> Tensor:
        return self.inner.support(query, items)

    def logits(self, rows: Events) -> Tensor:
        return self.inner.logits(rows)

    def unknown_values(self, rows: Events) -> dict[str, dict[str, int]]:
        return self.inner.unknown_values(rows)
