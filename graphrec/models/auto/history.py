"""The features that come from users' own events: how often and how lately they had each item."""

import torch
from torch import Tensor

from graphrec.core.clock import Clock, decay
from graphrec.core.events import damped
from graphrec.core.query import Query
from graphrec.models.auto.retrievers import WeightedHistories
from graphrec.models.auto.signals import LEAST_FADE
from graphrec.ops.sparse import occurrences, pointers

_HALF_LIVES = {"1/4": 0.25, "1": 1.0, "4": 4.0}  # in periods of the log's clock
_VISIT_DECAYS = {"last visits": 0.7, "recent visits": 0.93}  # the factor for each visit back


class UserHistoryFeatures:
    """The histories of a query, summed up for each distinct (row, item) pair and for each row.

    A visit is a user's events that share one time. The factors inside the logarithms spread the
    small values, which are the ones that differ.

    Attributes:
        row: Each pair's row of the query. The pairs are sorted.
        item: Each pair's item.
        weightings: The pairs' weights as input to a retriever. `whole` ignores time, `faded`
            halves with each period since the pair's last event, and `latest` falls with each visit.
        pair_features: By name, features that tell whether the user will have the item again.
        user_features: Features of each row, such as how active the user is.
    """

    def __init__(self, query: Query, clock: Clock | None) -> None:
        self._history, self._size = query.history, len(query)
        history = query.history
        self.row, self.item = history.pairs
        count = history.by_pair(torch.ones_like(history.rows, dtype=torch.float32))
        amount, weight = count, torch.ones_like(count)
        if history.weights is not None:
            amount = history.by_pair(history.weights)
            weight = damped(amount)

        self.weightings = {"whole": weight}
        self.pair_features = {"own count, ever": count.log1p(), "own amount": amount.log1p()}
        self.user_features = [
            occurrences(history.rows, self._size).float().log1p(),  # events
            occurrences(self.row, self._size).log1p(),  # distinct items
        ]
        if clock is not None and history.times is not None:
            visits_ago = self._visits_ago(history.times)
            self._add_time_features(count, clock.ages(history.times), visits_ago)

    def weighted(self, weightings: tuple[str, ...]) -> WeightedHistories:
        """Stack all histories once for each weighting, so that a retriever runs only once."""
        copies = len(weightings)
        row = torch.cat([self.row + copy * self._size for copy in range(copies)])
        weight = torch.cat([self.weightings[name] for name in weightings])
        return WeightedHistories(row, self.item.repeat(copies), weight, self._size * copies)

    def features_of(self, items: Tensor) -> Tensor:
        """Look up `pair_features` for m items of each row: (rows, m, n). They are 0 if not had."""
        table = torch.stack([*self.pair_features.values()], 1)
        table = torch.cat([table, table.new_zeros(1, table.size(1))])
        keys = (self.row << 32) + self.item
        asked = (torch.arange(self._size, device=items.device).unsqueeze(1) << 32) + items
        place = torch.searchsorted(keys, asked)
        found = torch.cat([keys, keys.new_tensor([-1])])[place] == asked
        return table[place.where(found, -1)]

    def _add_time_features(self, count: Tensor, age: Tensor, visits_ago: Tensor) -> None:
        """Add the features of time, from each pair's `count` and each event's two ages."""
        by_pair, whole = self._history.by_pair, self.weightings["whole"]
        last_age, last_visit = by_pair(age, "amin"), by_pair(visits_ago, "amin")
        self.weightings["faded"] = whole * decay(last_age, 1).clamp_min(LEAST_FADE)
        self.weightings["latest"] = whole / (1 + last_visit)

        visits, features = 1 + self._by_user(visits_ago, "amax"), self.pair_features
        for name, half_life in _HALF_LIVES.items():
            features[f"own count, {name}"] = (8 * by_pair(decay(age, half_life))).log1p()
        for name, rate in _VISIT_DECAYS.items():
            share = by_pair(rate**visits_ago) * (1 - rate) / (1 - rate ** visits[self.row])
            features[f"own share, {name}"] = (50 * share).log1p()
        features["own share, all visits"] = (50 * count / visits[self.row]).log1p()
        features["own timing, time since last"] = (30 * last_age).log1p()
        features["own timing, time since first"] = (30 * by_pair(age, "amax")).log1p()
        features["own timing, visits since last"] = last_visit.log1p()
        features["own timing, visits since first"] = by_pair(visits_ago, "amax").log1p()

        self.user_features += [
            visits.log(),
            self._by_user(decay(age, 1), "sum").log1p(),  # recent events
            (30 * self._by_user(age, "amin")).log1p(),  # time since the last event
            (30 * self._by_user(age, "amax")).log1p(),  # time since the first
        ]

    def _visits_ago(self, times: Tensor) -> Tensor:
        """Count, for each event, the visits that its user has made since."""
        rows = self._history.rows
        visit = (times.diff(prepend=times[:1]) != 0).cumsum(0)
        last_event = pointers(rows, self._size)[1:][rows] - 1
        return (visit[last_event] - visit).float()

    def _by_user(self, values: Tensor, reduce: str) -> Tensor:
        folded = values.new_zeros(self._size)
        return folded.scatter_reduce_(0, self._history.rows, values, reduce, include_self=False)
