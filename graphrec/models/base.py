"""What every model offers to the evaluator and to a run."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn.functional import normalize

from graphrec.errors import GraphrecError
from graphrec.progress import OnProgress


class Scorer(ABC):
    """A fitted model, frozen for ranking. Whatever it had to propagate, it did once."""

    costly = False  # whether each pair runs through an MLP

    @abstractmethod
    def scores(self, users: Tensor) -> Tensor:
        """A new float32 tensor with each user's score for every item."""

    @abstractmethod
    def history_scores(self, items: Tensor) -> Tensor:
        """The score of every item, as a new tensor, for someone new who has these items."""

    def user_scores(self, user: int) -> Tensor:
        """One user's row of `scores`."""
        return self.scores(torch.tensor([user]))[0]

    def candidate_scores(self, users: Tensor, items: Tensor) -> Tensor:
        """Each user's scores for their own row of `items`."""
        return self.scores(users).gather(1, items)

    def similarities(self, item: int) -> Tensor:
        """How like this one every item is, as a new tensor."""
        raise GraphrecError("This model does not relate items. Train lightgcn or itemknn instead.")

    def vectors(self) -> tuple[Tensor, Tensor]:
        """User and item vectors whose inner product is the score."""
        raise GraphrecError(
            "This model has no vectors whose inner product is its score. Train lightgcn, ngcf, mf, "
            "gmf, two-tower or als instead."
        )

    def contributions(self, user: int, history: Tensor, item: int) -> tuple[Tensor, bool]:
        """What each item of the user's history adds to a score, and whether that is exact."""
        raise GraphrecError(
            "This model passes no messages from a user's items, so its score cannot be traced to "
            "them. Train lightgcn, ngcf, itemknn, ease or als instead."
        )


class Model(torch.nn.Module, ABC):
    """Built from its settings and the training graph. Its `state_dict` is what a run stores."""

    def solve(self, progress: OnProgress) -> None:
        """Work out the weights, for a model that needs no trainer."""

    @abstractmethod
    def scorer(self) -> Scorer:
        """Freeze the present weights for ranking."""


def cosines(vectors: Tensor, row: int) -> Tensor:
    directions = normalize(vectors, dim=1)
    return directions @ directions[row]
