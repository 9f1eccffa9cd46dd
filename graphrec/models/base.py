"""What every model offers to the evaluator and to a run."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from graphrec.errors import GraphrecError


class Scorer(ABC):
    """A fitted model, frozen for ranking. Whatever it had to propagate, it did once."""

    @abstractmethod
    def scores(self, users: Tensor) -> Tensor:
        """A new float32 tensor with each user's score for every item."""

    @abstractmethod
    def history_scores(self, items: Tensor) -> Tensor:
        """The score of every item, as a new tensor, for someone new who has these items."""

    def vectors(self) -> tuple[Tensor, Tensor]:
        """User and item vectors whose inner product is the score."""
        raise GraphrecError("This model has no vectors. Train lightgcn, ngcf or mf instead.")

    def contributions(self, user: int, history: Tensor, item: int) -> tuple[Tensor, bool]:
        """What each item of the user's history adds to a score, and whether that is exact."""
        raise GraphrecError(
            "This model passes no messages from a user's items, so its score cannot be traced to "
            "them. Train lightgcn or ngcf with at least one hop instead."
        )


class Model(torch.nn.Module, ABC):
    """Built from its settings and the training graph. Its `state_dict` is what a run stores."""

    @abstractmethod
    def scorer(self) -> Scorer:
        """Freeze the present weights for ranking."""
