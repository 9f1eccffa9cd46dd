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

from graphrec.core.clock import DAY
from graphrec.core.events import Events
from graphrec.core.ledger import UNDATED

_HEAVY_USER, _TIMES_A_HEAVY_USER = 20, 20  # one user in so many is heavy
_HEAVY_WEIGHT, _TIMES_A_HEAVY_WEIGHT = 100, 100
_ROBOT_ROWS, _ROBOT_SHARE = 1000, 0.025
_BURST_REPEATS = {DAY: 50, 30 * DAY: 100}  # the fewest in a window of each length
_FEWEST_WEIGHTS = 20  # below this, there is no telling what is usual
_SAMPLED_TIMES, _MOST_SUSPECTS = 100_000, 100
_NONE = torch.zeros(0, dtype=torch.long)


def of_robots(events: Events) -> Tensor:
    """Mark all rows of the users who have far more than any person of this log."""
    counts = events.user.bincount(minlength=len(events.users))
    heavy = _heavy(counts[counts > 0], _HEAVY_USER)
    most = max(_ROBOT_ROWS, _ROBOT_SHARE * len(events), _TIMES_A_HEAVY_USER * heavy)
    return (counts > most)[events.user]


def in_bursts(events: Events) -> Tensor:
    """Mark a user's repeats in a day or a month with far more of them than others ever have."""
    marked = torch.zeros(len(events), dtype=torch.bool)
    degrees, fewest = events.graph().user_degrees(), min(_BURST_REPEATS.values())
    repeats = events.user.bincount(minlength=len(degrees)) - degrees
    if not (repeats > fewest).any():
        return marked
    # Users with fewer repeats can neither pass the limit nor raise it.
    places = (repeats * _TIMES_A_HEAVY_USER > fewest)[events.user].nonzero().flatten()
    rows = pd.DataFrame({side: events.columns[side][places].numpy() for side in ("user", "item")})
    for length, least in _BURST_REPEATS.items():
        rows["window"] = 0 if events.time is None else (events.time[places] // length).numpy()
        again = rows[rows.duplicated()]
        in_its_window = again.groupby(["user", "window"])["item"].transform("size")
        busiest = np.zeros(len(degrees), np.int64)  # each user's most repeats in one window
        np.maximum.at(busiest, again["user"].to_numpy(), in_its_window.to_numpy())
        heavy = _heavy(torch.from_numpy(busiest)[degrees > 0], _HEAVY_USER)
        most = max(least, _TIMES_A_HEAVY_USER * heavy)
        marked[places[again.index[in_its_window > most].to_numpy(copy=True)]] = True
    return marked


def with_sane_weights(events: Events) -> tuple[Events, Tensor]:
    """Let a weight far beyond the heavy ones, such as a barcode, count as one of those.

    Also return the places of such rows.
    """
    weights = events.weight
    if weights is None or len(weights) < _FEWEST_WEIGHTS:
        return events, _NONE
    heavy = _heavy(weights, _HEAVY_WEIGHT)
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
    first, last = int(dated.columns["time"].min()), true_end(dated)
    strays = times > last
    if dated is events and not strays.any():
        return events, _NONE
    start = int(dated.columns["time"].kthvalue(1 + len(dated) // 100).values)
    times = times.clamp_min(first).masked_fill_(strays, last - (last - start) // 10)
    return replace(events, time=times), strays.nonzero().flatten()


def true_end(events: Events) -> int:
    """Find the last time before a long silence that only a few rows or users come after."""
    times = events.columns["time"].numpy()
    sample = np.sort(times[:: 1 + len(times) // _SAMPLED_TIMES])
    late = np.flatnonzero(times >= sample[int(0.9 * (len(sample) - 1))])
    late = late[times[late].argsort()]
    tail, start = times[late], sample[len(sample) // 100]

    for place in _suspect_gaps(events, late, start)[:_MOST_SUSPECTS]:
        overall = _gaps(sample[sample <= tail[place]])
        # A log that was partly imported at once has its usual gaps only near the end.
        lately = _gaps(tail[max(0, place - 200) : place + 1])
        if len(overall) > 1:
            long_gap = max(np.quantile(gaps, 0.99) for gaps in (overall, lately) if len(gaps))
            if float(tail[place + 1]) - float(tail[place]) > 5 * long_gap:
                return int(tail[place])
    return int(tail[-1])


def _suspect_gaps(events: Events, late: np.ndarray, start: int) -> np.ndarray:
    """Find the places among the `late` rows, which are sorted by time, that a silence follows.

    Each array here has an entry for the gap after each of those rows.
    """
    times, users = events.columns["time"].numpy()[late], events.user.numpy()[late]
    gaps = np.diff(times.astype(float))
    spans = times[:-1].astype(float) - float(start)
    rows_after = np.arange(len(late) - 1, 0, -1)
    is_users_last = ~pd.Series(users).duplicated(keep="last").to_numpy()
    users_after = is_users_last.sum() - is_users_last.cumsum()[:-1]

    all_rows, all_users = len(events), int((events.user + 1).bincount().count_nonzero())
    tomorrow = time.time_ns() + DAY
    few_follow = rows_after <= max(min(10, all_rows // 50), all_rows // 2000)
    few_follow |= users_after <= min(3, all_users // 20)
    future_follows = (times[:-1] < tomorrow) & (times[1:] > tomorrow)
    # The longer the silence, the more rows it takes to believe what follows.
    is_long = (few_follow | future_follows) & (gaps > spans / 100)
    is_very_long = (rows_after <= all_rows // 50) & (gaps > spans / 10)
    return np.flatnonzero(is_long | is_very_long)


def _gaps(times: np.ndarray) -> np.ndarray:
    return np.diff(np.unique(times).astype(float))


def _heavy(amounts: Tensor, one_in: int) -> float:
    """Find the amount that one in so many reach, and at least three, so that none sets its own."""
    rank = min(len(amounts), max(3, len(amounts) // one_in))
    return amounts.kthvalue(len(amounts) - rank + 1).values.item() if rank else 0
