"""The features that come from users' own events: how often and how lately they had each item."""

import torch
from torch import Tensor

from graphrec.core.clock import Clock, decay
from graphrec.core.events import damped
from graphrec.core.query import Query
from graphrec.models.auto.retrievers import Entries
from graphrec.models.auto.signals import LEAST_FADE, Signals
from graphrec.ops.sparse import occurrences, pointers

_HALF_LIVES = {"1/4": 0.25, "1": 1.0, "4": 4.0}  # in periods of the log's clock
_VISIT_DECAYS = {"last visits": 0.7, "recent visits": 0.93}  # the factor for each visit back
_RETRIEVING_EVENTS = 1000  # an item that was last had before so many others retrieves nothing
_RETRIEVING_EVENTS_IN_ORDER = 50


class UserHistoryFeatures:
    """The histories of a query, summed up for each distinct (row, item) pair and for each row.

    A visit is a user's events that share one time. The factors inside the logarithms spread the
    small values, which are the ones that differ.

    Attributes:
        row: Each pair's row of the query. The pairs are sorted.
        item: Each pair's item.
        is_target: 1 for a pair that has an event of a target kind, and else 0.
        weightings: The pairs' weights as input to a retriever. `whole` ignores time, `faded`
            halves with each period since the pair's last event, `latest` falls with each visit,
            and `last few` with each event.
        pair_features: By name, features that tell whether the user will have the item again.
    """

    def __init__(self, query: Query, signals: Signals) -> None:
        self._history = history = query.history
        self._size, self._signals = len(query), signals
        self.row, self.item = history.pairs
        self.is_target = history.by_pair(history.is_target.float(), "amax")
        self._steps_back = history.by_pair(history.steps_back().float(), "amin")
        count = history.by_pair(torch.ones_like(history.rows, dtype=torch.float32))
        amount, weight = count, torch.ones_like(count)
        if history.weights is not None:
            amount = history.by_pair(history.weights)
            weight = damped(amount)

        self.weightings = {"whole": weight}
        self.pair_features = {"own count, ever": count.log1p(), "own amount": amount.log1p()}
        self._of_users = [
            occurrences(history.rows, self._size).float().log1p(),  # events
            occurrences(self.row, self._size).log1p(),  # distinct items
        ]
        if signals.clock is not None and history.times is not None:
            ages = self._ages(query, signals.clock, history.times)
            self._add_time_features(count, ages, self._visits_ago(history.times))
        if signals.in_order:
            self._add_order_features()
        if signals.has_target:
            self._add_kind_features()

    def weighted(self, weightings: tuple[str, ...]) -> Entries:
        """Give the histories in some weightings, as the input of a retriever."""
        weights = torch.stack([self.weightings[name] for name in weightings])
        kept = weights.any(0) & (self.item < self._signals.items)
        if self._signals.in_order:
            kept &= self._steps_back < _RETRIEVING_EVENTS_IN_ORDER
        elif self._signals.settings.neighbors:
            kept &= self._steps_back < _RETRIEVING_EVENTS
        return Entries(self.row[kept], self.item[kept], weights[:, kept], self._size)

    def entries(self, values: list[Tensor]) -> Entries:
        """Pair some values of each pair with its row and its item."""
        return Entries(self.row, self.item, torch.stack(values), self._size)

    def user_features(self) -> Tensor:
        """Describe each row, as by how active the user is: (rows, g)."""
        return torch.stack(self._of_users, 1)

    def features_of(self, items: Tensor) -> Tensor:
        """Look up `pair_features` for m items of each row: (rows, m, n). They are 0 if not had."""
        table = torch.stack([*self.pair_features.values()], 1)
        table = torch.cat([table, table.new_zeros(1, table.size(1))])
        keys = (self.row << 32) + self.item
        asked = (torch.arange(self._size, device=items.device).unsqueeze(1) << 32) + items
        place = torch.searchsorted(keys, asked)
        found = torch.cat([keys, keys.new_tensor([-1])])[place] == asked
        return table[place.where(found, -1)]

    def _ages(self, query: Query, clock: Clock, times: Tensor) -> Tensor:
        """Count each event's age in periods. The present of a live query moves on."""
        if not self._signals.live:
            return clock.ages(times)
        stream, positions = self._signals.live.moment(query)
        now = stream.now(positions).to(times.device)[self._history.rows]
        return ((now - times).clamp_min(0) / clock.period).float()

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

        self._of_users += [
            visits.log(),
            self._by_user(decay(age, 1), "sum").log1p(),  # recent events
            (30 * self._by_user(age, "amin")).log1p(),  # time since the last event
            (30 * self._by_user(age, "amax")).log1p(),  # time since the first
        ]

    def _add_order_features(self) -> None:
        steps, by_pair = self._history.steps_back(), self._history.by_pair
        self.weightings["last"] = (self._steps_back == 0).float()
        self.weightings["last few"] = by_pair((-steps / 2).exp())
        self.pair_features["own timing, is last"] = self.weightings["last"]
        self.pair_features["own timing, events since last"] = 1 / (1 + self._steps_back)
        self.pair_features["own count, last few"] = self.weightings["last few"].log1p()

        # What the last item is like tells how far the usual successors can be trusted.
        last = self.row.new_full((self._size,), self._signals.items)
        is_last = self._steps_back == 0
        last[self.row[is_last]] = self.item[is_last].clamp_max(self._signals.items)
        self._of_users += self._signals.item_features[last].unbind(1)

    def _add_kind_features(self) -> None:
        """Count each kind apart. Unless order is asked for, the usual weightings keep targets."""
        history, signals = self._history, self._signals
        is_evidence = history.by_pair((~history.is_target).float(), "amax")
        self.weightings["evidence"] = is_evidence
        if "faded" in self.weightings:
            self.weightings["recent evidence"] = is_evidence * self.weightings["faded"]
        for name in ("whole", "faded", "latest"):
            if name in self.weightings and not signals.in_order:
                self.weightings[name] = self.weightings[name] * self.is_target

        conversion = signals.item_features[:, signals.item_feature_names.index("conversion")]
        rates = conversion[self.item.clamp_max(signals.items)].exp()
        self.pair_features["own visits"] = is_evidence * rates
        self.pair_features["own kinds, target"] = self.is_target
        self._of_users.append(self._by_row(self.is_target).log1p())
        for kind, number in signals.kinds.items():
            assert history.kinds is not None
            count = history.by_pair((history.kinds == number).float())
            self.weightings[f"kind {kind}"] = has_kind = count.clamp_max(1)
            self.pair_features[f"own kinds, {kind}"] = count.log1p()
            items, converted = self._by_row(has_kind), self._by_row(has_kind * self.is_target)
            self._of_users += [items.log1p(), ((converted + 0.5) / (items + 2)).log()]

    def _by_row(self, of_pairs: Tensor) -> Tensor:
        return of_pairs.new_zeros(self._size).index_add_(0, self.row, of_pairs)

    def _visits_ago(self, times: Tensor) -> Tensor:
        """Count, for each event, the visits that its user has made since."""
        rows = self._history.rows
        visit = (times.diff(prepend=times[:1]) != 0).cumsum(0)
        last_event = pointers(rows, self._size)[1:][rows] - 1
        return (visit[last_event] - visit).float()

    def _by_user(self, values: Tensor, reduce: str) -> Tensor:
        folded = values.new_zeros(self._size)
        return folded.scatter_reduce_(0, self._history.rows, values, reduce, include_self=False)
