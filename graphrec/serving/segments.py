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
_CACHED_SEGMENTS = 256

Segment = tuple[tuple[str, str], ...]  # a user's value in each column that has one


class Segments:
    """Scores the items by what is trending among the users who are like one.

    For each column, it takes an item's share of the faded events of the users who have the same
    value there. The item's score is the mean of those shares.
    """

    def __init__(self, events: Events, half_life: float) -> None:
        assert events.users.features is not None
        self.events = events = events.select(events.positive)
        self.table = segment_values(events.users.features, events.categorical)
        self.of_known = self.table.reindex(events.users.text).fillna("")
        weights = faded_weights(events, half_life)
        # The prior is a count of events, so the weights are scaled to their effective number.
        self.weights = weights * weights.sum() / weights.square().sum().clamp_min(1e-300)
        self.everyone = self._counts(torch.ones(len(events), dtype=torch.bool))
        self.everyone /= self.everyone.sum().clamp_min(1e-300)
        self._share = lru_cache(_CACHED_SEGMENTS)(self._share_in)

    def of(self, user: str) -> Segment:
        """Return a user's segment, which is empty if the table lacks the user."""
        if user not in self.table.index:
            return ()
        row: pd.Series = self.table.loc[user]
        return tuple((column, value) for column, value in row.items() if value)

    def scores(self, segment: Segment) -> Tensor:
        shares = [self._share(column, value) for column, value in segment]
        return torch.stack(shares).mean(0).float()

    def _share_in(self, column: str, value: str) -> Tensor:
        members = torch.from_numpy(np.array(self.of_known[column] == value))
        counts = self._counts(members[self.events.user.long()]) + _PRIOR_EVENTS * self.everyone
        return counts / counts.sum().clamp_min(1e-300)

    def _counts(self, rows: Tensor) -> Tensor:
        counts = self.weights.new_zeros(len(self.events.items))
        return counts.index_add_(0, self.events.item[rows], self.weights[rows])
