"""The ways to hold out rows.

All events of one pair go to the same part, except under a cut in time, with `repeats`, or where
the question is the next event.
"""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from graphrec.core.clock import DAY
from graphrec.core.events import Events
from graphrec.core.ids import Ids
from graphrec.core.split import Split, Splitter
from graphrec.data.schema.times import MISSING, parse_times
from graphrec.errors import GraphrecError, UsageError, option
from graphrec.ops.sorting import stable_sort
from graphrec.settings.data import DataOptions

TEST_SHARE = 0.2
VALIDATION_SHARE = 0.1
USUAL_NEGATIVES = 99
_LARGEST_SHARE = 1 / 3


_SECOND = 10**9
_UNITS = {"s": _SECOND, "m": 60 * _SECOND, "h": DAY // 24, "d": DAY, "w": 7 * DAY}
# A bare `m` could mean minutes or months.
_DURATION = re.compile(r"(?i)(\d*\.?\d+) ?(s|seconds?|min|minutes?|h|hours?|d|days?|w|weeks?)")
_LONGEST = 100 * 366 * DAY


class Window(NamedTuple):
    """A first instant and a length, in nanoseconds. Either may be left open."""

    cut: int | None
    length: int | None

    @classmethod
    def of(cls, options: DataOptions) -> "Window":
        cut = instant(options.cut, "cut", options.time_format) if options.cut else None
        return cls(cut, duration(options.horizon, "horizon") if options.horizon else None)

    def start(self, times: Tensor) -> int:
        """Return the cut. Without one, the window ends with the log's last second."""
        if self.cut is not None:
            return self.cut
        assert self.length
        return (int(times.max()) // _SECOND + 1) * _SECOND - self.length


def duration(text: str, name: str) -> int:
    """Read the value of the option `name` as a length of time, in nanoseconds."""
    match = _DURATION.fullmatch(str(text).strip()[:100])
    length = int(float(match[1][:30]) * _UNITS[match[2][0].lower()]) if match else 0
    if not _SECOND <= length <= _LONGEST:
        raise UsageError(
            f"{option(name)} is a number of hours, days or weeks, such as 12h, 30d or 4w, or is "
            f"like 30min or 90s, and not {text!r}."
        )
    return length


def instant(text: str, name: str, log_spelling: str = "") -> int:
    """Read an option's time. It may be spelled as any column of times is, or as the log's are."""
    for spelling in dict.fromkeys([log_spelling, ""]):
        try:
            if (found := int(parse_times(pd.Series([text]), name, spelling)[0])) != MISSING:
                return found
        except GraphrecError:
            continue
    raise UsageError(f"Write {option(name)} like 2024-03-01 or 2024-03-01T18:00, not {text!r}.")


@dataclass(frozen=True)
class ByTime:
    """Holds out every event from one instant on.

    That instant is where the latest `share` of the distinct pairs starts. Of labelled rows, or with
    `repeats`, it is that share of the rows. A `length` in nanoseconds holds out that long instead,
    but never more than a third.
    """

    share: float = TEST_SHARE
    repeats: bool = False
    length: int | None = None
    name = "time"

    def __call__(self, events: Events, seed: int) -> Split:
        cut = self.cut_of(events)
        return Split(events.columns["time"] >= cut, cut)

    def cut_of(self, events: Events) -> int:
        """Find the first instant that is held out."""
        times = events.time if self.repeats or events.label is not None else events.graph().time
        assert times is not None
        share = _LARGEST_SHARE if self.length else self.share
        kept = int(len(times) * (1 - share))
        cut = int(times.kthvalue(min(kept + 1, len(times))).values)
        if self.length:
            cut = max(cut, Window(None, self.length).start(events.columns["time"]))
        return cut


@dataclass(frozen=True)
class AtRandom:
    """Holds out a random fifth of each user's items, for `validation` a tenth, or a `share`.

    Of labelled rows, it holds out that share of the 1s and of the 0s. With `repeats`, it draws
    among each user's rows, so that an item can be in both parts.
    """

    validation: bool = False
    repeats: bool = False
    share: float | None = None
    name = "random"

    def __call__(self, events: Events, seed: int) -> Split:
        share = self.share or (VALIDATION_SHARE if self.validation else TEST_SHARE)
        if events.label is not None:
            return Split(_of_each_class(events.label, share, seed + self.validation))
        random = np.random.default_rng([seed, int(self.validation)])
        events = _row_by_row(events) if self.repeats else events
        counts = events.graph().user_degrees() * share
        if self.validation:
            counts = _rounded_at_random(counts, random)
        else:
            counts = counts.round().clamp_min(1)
        return _last_of_each_user(events, counts, random, timed=False)


@dataclass(frozen=True)
class InOrder:
    """Holds out the `share` of each user's items that the log lists last, or else their last item.

    It is the nearest thing to a cut in time for a log that has no times, but is in their order.
    Labelled rows lose the log's last rows.
    """

    share: float | None = VALIDATION_SHARE
    repeats: bool = False
    name = "order"

    def __call__(self, events: Events, seed: int) -> Split:
        places = torch.arange(len(events))
        if events.label is not None:
            return Split(places >= len(events) * (1 - (self.share or VALIDATION_SHARE)))
        events = replace(_row_by_row(events) if self.repeats else events, time=places)
        random, counts = np.random.default_rng([seed, 1]), torch.ones(len(events.users))
        if self.share:
            counts = _rounded_at_random(events.graph().user_degrees() * self.share, random)
        return _last_of_each_user(events, counts, random, timed=True)


@dataclass(frozen=True)
class LeaveOneOut:
    """Holds out each user's latest item.

    The seed picks among equal times. It picks among all items if there are no times, or `timed`
    is false.
    """

    validation: bool = False
    timed: bool = True
    name = "leave-one-out"

    def __call__(self, events: Events, seed: int) -> Split:
        random = np.random.default_rng([seed + self.validation, 0])
        return _last_of_each_user(events, torch.ones(len(events.users)), random, self.timed)


@dataclass(frozen=True)
class LastRows:
    """Holds out the last `share` of the rows, of a log that has no times but is in their order."""

    share: float = TEST_SHARE
    name = "last rows"

    def __call__(self, events: Events, seed: int) -> Split:
        return Split(torch.arange(len(events)) >= int(len(events) * (1 - self.share)))


@dataclass(frozen=True)
class LastEvent:
    """Holds out each user's last target event and any evidence after it, but never their first."""

    name = "last"

    def __call__(self, events: Events, seed: int) -> Split:
        order = events.all_kinds.order()
        user, places = events.user[order].long(), torch.arange(len(order))
        has_past = user.diff(prepend=user[:1] - 1) == 0
        asked = places[events.positive[order] & has_past]
        last = torch.full((len(events.users),), len(order))
        last.scatter_reduce_(0, user[asked], asked, "amax", include_self=False)
        held = torch.zeros(len(events), dtype=torch.bool)
        return Split(held.index_fill_(0, order[places >= last[user]], True))


def for_validation(options: DataOptions, like: str, rows: Events, sampled: int) -> Splitter:
    """Pick the way to cut validation: the user's choice, or else `like` the test part's split.

    With `sampled` negatives, each user has one held-out item.
    """
    if options.validation_split == "time" and rows.time is None:
        raise UsageError(f"{option('validation_split', 'time')} needs a log with times.")
    choice = options.validation_split or like
    share = (options.shares and options.shares[0]) or VALIDATION_SHARE
    if options.split == "last":
        return LastEvent()
    if options.next and rows.time is None:
        return LastRows(share)
    if options.next:
        return ByTime(share, repeats=True, length=Window.of(options).length)
    if choice == "order":
        return InOrder(None if sampled else share, options.repeats)
    if sampled or choice == "leave-one-out":
        return LeaveOneOut(validation=True, timed=choice in ("time", "leave-one-out"))
    if choice == "time" and rows.time is not None:
        return ByTime(share, options.repeats, Window.of(options).length)
    return AtRandom(validation=True, repeats=options.repeats, share=share)


def _row_by_row(events: Events) -> Events:
    """Give each row an item of its own, so that repeats are split like any other rows."""
    rows = Ids(pd.RangeIndex(len(events)))
    return replace(events, items=rows, item=torch.arange(len(events), dtype=torch.int32))


def _rounded_at_random(counts: Tensor, random: np.random.Generator) -> Tensor:
    """Round so that light users, on average, lose no more than their share."""
    return (counts + torch.from_numpy(random.random(len(counts)))).floor()


def _of_each_class(labels: Tensor, share: float, seed: int) -> Tensor:
    """Mark a share of the rows of each class: at least one row, but never all of them."""
    order = torch.from_numpy(np.random.default_rng([seed, 2]).permutation(len(labels)))
    held = torch.zeros_like(labels)
    for rows in (order[labels[order]], order[~labels[order]]):
        held[rows[: min(max(1, round(share * len(rows))), len(rows) - 1)]] = True
    return held


def _last_of_each_user(
    events: Events, counts: Tensor, random: np.random.Generator, timed: bool
) -> Split:
    """Hold out each user's last `counts` pairs, by time or at random. One pair always stays."""
    graph = events.graph()
    user, degrees = graph.pair_users(), graph.user_degrees()
    order = torch.from_numpy(random.permutation(len(user)))
    if timed and graph.time is not None:
        order = order[graph.time[order].argsort(stable=True)]
    order = order[stable_sort(user[order], len(degrees))[1]]
    first_held = degrees.cumsum(0) - torch.minimum(counts.long(), degrees - 1)
    held = torch.empty(len(user), dtype=torch.bool)
    held[order] = torch.arange(len(user)) >= first_held[user]
    return Split(events.rows_of(held))
