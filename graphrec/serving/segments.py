"""Lists for users who have no events, but a row in the table of user features."""

from functools import lru_cache

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.features.terms import segment_values
from graphrec.models.solved.trending import faded_weights

_PRIOR_EVENTS = 20  # a segment with few events stays close to everyone's list
_REMEMBERED = 256  # segments


class Segments:
    """For each column, the users who share a value are a segment.

    An item scores the mean, over the columns, of its share of the segment's faded events.
    """

    def __init__(self, events: Events, half_life: float) -> None:
        assert events.users.features is not None
        self.events = events = events.select(events.positive)
        self.table = segment_values(events.users.features, events.categorical)
        self.of_known = self.table.reindex(events.users.text).fillna("")
        weights = faded_weights(events, half_life)
        # Scaled to as many events as they are worth, which is what the prior is counted in.
        self.weights = weights * weights.sum() / weights.square().sum().clamp_min(1e-300)
        self.everyone = self._counts(torch.ones(len(events), dtype=torch.bool))
        self.everyone /= self.everyone.sum().clamp_min(1e-300)
        self._share = lru_cache(_REMEMBERED)(self._share_in)

    def key(self, user: str) -> tuple[tuple[str, str], ...]:
        """Return a user's (column, value) pairs. They are empty if the table lacks the user."""
        if user not in self.table.index:
            return ()
        row: pd.Series = self.table.loc[user]
        return tuple((column, value) for column, value in row.items() if value)

    def scores(self, key: tuple[tuple[str, str], ...]) -> Tensor:
        return torch.stack([self._share(*segment) for segment in key]).mean(0).float()

    def _share_in(self, column: str, value: str) -> Tensor:
        members = torch.from_numpy(np.array(self.of_known[column] == value))
        counts = self._counts(members[self.events.user.long()]) + _PRIOR_EVENTS * self.everyone
        return counts / counts.sum().clamp_min(1e-300)

    def _counts(self, rows: Tensor) -> Tensor:
        counts = self.weights.new_zeros(len(self.events.items))
        return counts.index_add_(0, self.events.item[rows], self.weights[rows])
