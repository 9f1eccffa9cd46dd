"""The signals that follow what all users have done since the fit."""

import torch
from torch import Tensor

from graphrec.core.clock import Clock, decay
from graphrec.core.events import Events
from graphrec.core.query import Query
from graphrec.core.stream import Moment, Stream
from graphrec.models.auto.item_features import log_share
from graphrec.models.auto.retrievers import Entries

# Half-lives, in periods of the log's clock.
_OF_COUNTS = {"1/256": 1 / 256, "1/64": 1 / 64, "1/16": 1 / 16, "1/4": 1 / 4}
_OF_FOLLOWERS = {"1/64": 1 / 64, "1/4": 1 / 4}
_LATEST_EVENTS, _LATEST_FOLLOWERS, _STEPS_BACK = 500, 200, 3


class LiveCounts:
    """Goes on counting from the end of a log. Without new events, it gives that end's counts."""

    names = (*(f"live trending, {name}" for name in _OF_COUNTS), "item's age, live")

    def __init__(self, events: Events, clock: Clock) -> None:
        """Count the target events. The log ends, as for a `Stream`, with its last of any kind."""
        self.period, self.items = clock.period, len(events.items)
        self.start, targets = int(events.columns["time"].max()), events.targets()
        times, item = targets.columns["time"], targets.item.long()
        ages = (self.start - times).double() / self.period
        # The last entry of each is for any item that came after the fit.
        self.counts = [item.bincount(decay(ages, h), self.items + 1) for h in _OF_COUNTS.values()]
        never = torch.full((self.items + 1,), torch.iinfo(torch.long).max)
        self.first_times = never.scatter_reduce_(0, item, times, "amin")

    def moment(self, query: Query) -> Moment:
        """Give a query's moment, or that of the fit if it has none."""
        none = torch.zeros(0, dtype=torch.long)
        at_the_fit = Stream(none, none, none, none.float(), self.items, self.start)
        return query.live or Moment(at_the_fit, torch.zeros(len(query), dtype=torch.long))

    def retrieve(self, query: Query) -> dict[tuple[str, ...], Entries]:
        """Count the latest events, and the latest that followed each user's last few items."""
        (stream, positions), history = self.moment(query), query.history
        row, item = stream.latest(positions, _LATEST_EVENTS)
        latest = Entries(row, item, torch.ones(1, len(row)), len(query))

        steps = history.steps_back()
        is_recent = steps < _STEPS_BACK
        row, item, steps = (each[is_recent].cpu() for each in (history.rows, history.items, steps))
        source, events = stream.followers(positions[row], item, _LATEST_FOLLOWERS)
        row, steps = row[source], steps[source]
        ages = ((stream.now(positions)[row] - stream.time[events]) / self.period).float()
        fades = [decay(ages, half_life) for half_life in _OF_FOLLOWERS.values()]
        values = [weight * fade for weight in (steps == 0, 0.5**steps) for fade in fades]
        followers = Entries(row, stream.item[events], torch.stack(values), len(query))
        variants = [f"{of} {name}" for of in ("last", "last few") for name in _OF_FOLLOWERS]
        names = tuple(f"live follows, {variant}" for variant in variants)
        return {("live trending, latest",): latest, names: followers}

    def features(self, moment: Moment, items: Tensor) -> Tensor:
        """Describe c items of each of b rows, by the signals in `names`: (b, c, n)."""
        stream, positions = moment.stream, moment.positions.unsqueeze(1)
        now, known = stream.now(positions), items.clamp_max(self.items)
        columns = []
        for at_the_fit, periods in zip(self.counts, _OF_COUNTS.values(), strict=True):
            half_life = periods * self.period
            fade = decay((now - self.start).double(), half_life)
            counts = fade * at_the_fit[known] + stream.counts(positions, items, half_life)
            total = fade * at_the_fit.sum() + stream.total(positions, half_life)
            columns.append(log_share(counts, total))

        first_live = stream.now(stream.first_positions[items].minimum(positions))
        age = (now - self.first_times[known].minimum(first_live)).clamp_min(0) / self.period
        return torch.stack([*columns, (100 * age).log1p().float()], 2)
