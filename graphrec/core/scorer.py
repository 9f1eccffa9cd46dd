"""What a fitted model offers to evaluation and to serving."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from graphrec.core.events import Events
from graphrec.core.query import Query
from graphrec.errors import GraphrecError


class Reasons(NamedTuple):
    """Why one user gets one item's score.

    Attributes:
        items: What each of the user's distinct items adds to the score, in their sorted order.
        exact: Whether those are terms of the sum that makes the score, and not estimates.
        signals: Another way to split the same score, by name. It may be empty.
    """

    items: Tensor
    exact: bool
    signals: dict[str, float]


class Shortlist(NamedTuple):
    """For each of b rows, c distinct items that outscore all others. -1 fills a row."""

    items: Tensor
    scores: Tensor


class Scorer(ABC):
    """A fitted model, frozen for ranking. Do any work that all users share in its constructor.

    Only `scores` is required. Each other method serves one command, and by default raises a
    `GraphrecError` that says why the model cannot.

    Attributes:
        costly: Whether each pair runs through a network, so that validation ranks fewer users.
        live: Whether it can count the events in a query's `live`. For such a query, it must score
            the stream's new items too, and may meet them in a history.
    """

    costly = False
    live = False

    @abstractmethod
    def scores(self, query: Query, items: Tensor | None = None) -> Tensor:
        """Score items for each of the b rows of a query. Higher is better.

        Args:
            query: The users, and what they have had.
            items: int64, of shape (b, m): the items to score for each row. By default all.

        Returns:
            A new tensor of finite float32 scores, of shape (b, all items) or (b, m). The caller
            writes into it, and leaves out the items that a user already has.
        """

    def shortlist(self, query: Query) -> Shortlist | None:
        """For many lists at once: give the best of `scores`, if that is quicker than giving all.

        A query with `live` is never passed. By default it returns None, and all items are scored.
        """
        return None

    def warm_up(self) -> None:  # noqa: B027
        """For `serve`: build, once, whatever only pays over many single lists."""

    def similarities(self, item: int) -> Tensor:
        """For `similar`: return a new tensor that says how like this item every item is."""
        raise GraphrecError(
            "This model does not relate items. Train lightgcn or itemknn instead. "
            "A model of your own needs Scorer.similarities."
        )

    def vectors(self) -> tuple[Tensor, Tensor]:
        """For `export`: return the user and the item vectors whose inner product is the score."""
        raise GraphrecError(
            "This model has no vectors whose inner product is its score. Train lightgcn, ngcf, "
            "mf, gmf, two-tower or als instead. A model of your own needs Scorer.vectors."
        )

    def contributions(self, user: int, history: Tensor, item: int) -> tuple[Tensor, bool]:
        """For `explain`: return what each item of `history` adds to a score, and if it is exact."""
        raise GraphrecError(
            "This model passes no messages from a user's items, so its score cannot be traced to "
            "them. Train lightgcn, ngcf, itemknn, ease or als instead. "
            "A model of your own needs Scorer.contributions."
        )

    def reasons(self, query: Query, item: int) -> Reasons:
        """For `explain`, given a query of one known user. By default it calls `contributions`."""
        return Reasons(*self.contributions(int(query.users[0]), query.history.of(0), item), {})

    def support(self, query: Query, items: Tensor) -> Tensor:
        """For a list's reasons: return the `reasons` of k items at once, of shape (k, m).

        The user's item with the largest entry is named as the reason. A row with none above 0
        means that the item is listed for its popularity. By default it asks for each in turn.
        """
        return torch.stack([self.reasons(query, item).items for item in items.tolist()])

    def logits(self, rows: Events) -> Tensor:
        """For `predict` and AUC: return each row's logit. Some of its ids may be new."""
        raise GraphrecError(
            "This model gives no logits for labelled rows, as lr, fm, wide-deep and deepfm do. "
            "A model of your own needs Scorer.logits."
        )

    def unknown_values(self, rows: Events) -> dict[str, dict[str, int]]:
        """Count, for each field of those rows, the cells that are `blank` or `unseen`."""
        return {}


class SharedScorer(Scorer):
    """Gives everyone the same scores: a tensor with one value for each item."""

    def __init__(self, values: Tensor) -> None:
        self.values = values.float()

    def scores(self, query: Query, items: Tensor | None = None) -> Tensor:
        return self.values.repeat(len(query), 1) if items is None else self.values[items]


def among(scores: Tensor, items: Tensor | None) -> Tensor:
    """Narrow the scores of all items to `items`, for a scorer that has no quicker way."""
    return scores if items is None else scores.gather(1, items)


def cosines(vectors: Tensor, row: int) -> Tensor:
    """Compute the cosine of one row with every row."""
    directions = normalize(vectors, dim=1)
    return directions @ directions[row]
