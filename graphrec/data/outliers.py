"""Bounds on what one user or one row can do to everyone's lists.

Each bound is a multiple of what the log's other heavy users or rows do, so it suits any log and
leaves an ordinary one as it is. docs/reading.md states them.
"""

import time
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.ledger import UNDATED

DAY = 86_400 * 10**9

_TIMES_A_HEAVY_USER = 10
_ROBOT_ROWS, _ROBOT_SHARE = 1000, 0.025
_BURST_REPEATS = 50
_TIMES_A_HEAVY_WEIGHT = 100
_FEWEST_WEIGHTS = 20  # below this, there is no telling what is usual
_SAMPLED_TIMES = 100_000
_NONE = torch.zeros(0, dtype=torch.long)


def of_robots(events: Events) -> Tensor:
    """Mark all rows of the users who have far more than any person of this log."""
    counts = events.user.bincount(minlength=len(events.users))
    heavy = _heavy(counts[counts > 0], one_in=100)
    most = max(_ROBOT_ROWS, _ROBOT_SHARE * len(events), _TIMES_A_HEAVY_USER * heavy)
    robots = counts > most
    return robots[events.user] if robots.any() else torch.zeros(len(events), dtype=torch.bool)


def in_bursts(events: Events) -> Tensor:
    """Mark a user's repeats on a day with far more of them than anyone else's busiest day."""
    marked = torch.zeros(len(events), dtype=torch.bool)
    degrees = events.graph().user_degrees()
    repeats = events.user.bincount(minlength=len(degrees)) - degrees
    if not (repeats > _BURST_REPEATS).any():
        return marked
    # Users with fewer repeats can neither pass the limit nor raise it.
    places = (repeats * _TIMES_A_HEAVY_USER > _BURST_REPEATS)[events.user].nonzero().flatten()
    rows = pd.DataFrame({side: events.columns[side][places].numpy() for side in ("user", "item")})
    rows["day"] = 0 if events.time is None else (events.time[places] // DAY).numpy()
    again = rows[rows.duplicated()]
    on_its_day = again.groupby(["user", "day"])["item"].transform("size")
    busiest = np.zeros(len(degrees), np.int64)
    np.maximum.at(busiest, again["user"].to_numpy(), on_its_day.to_numpy())
    heavy = _heavy(torch.from_numpy(busiest)[degrees > 0], one_in=100)
    burst = on_its_day > max(_BURST_REPEATS, _TIMES_A_HEAVY_USER * heavy)
    marked[places[again.index[burst].to_numpy(copy=True)]] = True
    return marked


def with_sane_weights(events: Events) -> tuple[Events, Tensor]:
    """Let a weight far beyond the heavy ones, such as a barcode, count as one of those.

    Also return the places of such rows.
    """
    weights = events.weight
    if weights is None or len(weights) < _FEWEST_WEIGHTS:
        return events, _NONE
    heavy = _heavy(weights, one_in=1000)
    wild = weights > _TIMES_A_HEAVY_WEIGHT * heavy
    if not heavy or not wild.any():
        return events, _NONE
    return replace(events, weight=weights.masked_fill(wild, heavy)), wild.nonzero().flatten()


def with_sane_times(events: Events) -> tuple[Events, Tensor]:
    """Give undated rows the log's first time, and move strays from long after its end into it.

    Also return the strays' places. They land a tenth of the span before the end, where they
    are recent for their own user and start no trend.
    """
    times = events.time
    if times is None or not len(times):
        return events, _NONE
    dated = events.select(times != UNDATED)
    if not len(dated):
        return replace(events, time=torch.zeros_like(times)), _NONE
    first, last = int(dated.columns["time"].min()), _true_end(dated)
    strays = times > last
    if dated is events and not strays.any():
        return events, _NONE
    start = int(dated.columns["time"].kthvalue(1 + len(dated) // 100).values)
    times = times.clamp_min(first).masked_fill_(strays, last - (last - start) // 10)
    return replace(events, time=times), strays.nonzero().flatten()


def _true_end(events: Events) -> int:
    """Find the last time before a long silence that only a few rows or users come after."""
    times, count = events.columns["time"].numpy(), len(events)
    bulk_end = int(np.quantile(times[:: 1 + count // _SAMPLED_TIMES], 0.9, method="lower"))
    sample = np.unique(times[:: 1 + count // _SAMPLED_TIMES]).astype(float)
    sample = sample[sample <= bulk_end]
    if len(sample) < 3:
        return int(times.max())
    span = sample[-1] - np.quantile(sample, 0.01)
    silence = max(span / 100, 5 * np.quantile(np.diff(sample), 0.99))

    late = np.flatnonzero(times >= bulk_end)
    late = late[times[late].argsort()]
    few_rows = max(min(20, count // 50), count // 2000)
    for place in np.flatnonzero(np.diff(times[late].astype(float)) > silence):
        after = late[place + 1 :]
        users = events.user.numpy()
        few_users = len(np.unique(users[after])) <= min(3, len(np.unique(users)) // 20)
        ahead = times[after[0]] > time.time_ns() + DAY > times[late[place]]
        if len(after) <= few_rows or few_users or ahead:
            return int(times[late[place]])
    return int(times[late[-1]])


def _heavy(amounts: Tensor, one_in: int) -> float:
    """Find the amount that one in so many reach, and at least three, so that none sets its own."""
    rank = min(len(amounts), max(3, len(amounts) // one_in))
    return amounts.kthvalue(len(amounts) - rank + 1).values.item() if rank else 0
