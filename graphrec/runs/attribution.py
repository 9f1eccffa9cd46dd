"""Joining an event store's served lists with the events that followed them."""

import json
from array import array
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from graphrec.core.ids import short_spelling, spellings
from graphrec.store.event_store import EventStore
from graphrec.store.posted import PostedEvent
from graphrec.store.served_lists import ServedLists

_SECOND = 10**9
_CLOCK_SKEW = 300 * _SECOND  # between the servers that share a store


class Setup(NamedTuple):
    """What lists were served under. Outside a split test, both are None."""

    against: str | None = None
    share: float | None = None


class Attributed(NamedTuple):
    """Lists and events, with users as numbers. A visitor with no id is -1."""

    lists: pd.DataFrame  # in the order of time: time, worker, user, test, is_b, surface and is_hit
    events: pd.DataFrame  # time, user, item, value, and whether it rejects
    tests: list[Setup]  # by the number in `lists`
    surfaces: list[str | None]


class _Numbers(dict[Any, int]):
    """Numbers values as they come."""

    def __missing__(self, value: Any) -> int:
        self[value] = len(self)
        return self[value]


def attribute(store: EventStore | None, since: int, window: int) -> Attributed:
    """Mark each list from `since` on of which an item got an event of its user within `window`.

    Lists are read a block at a time, and only a few numbers are kept of each.
    """
    users, items, tests, surfaces = _Numbers(), _Numbers(), _Numbers(), _Numbers()
    blocks = ServedLists(store).blocks(since) if store else iter(())
    first = next(blocks, None)
    # An event's number is about the time of its arrival, in microseconds.
    after = first and (first[0].time - _CLOCK_SKEW) // 1000
    posted = store.events(after, store.state().last) if store and after else ()
    events = _as_frame(posted, users, items)
    finder = _HitFinder(events[~events["rejects"]], items, window)

    def attributed(rows: Sequence[Any]) -> pd.DataFrame:
        times, workers, ids, listed, labels, arms, *test = (
            zip(*rows, strict=True) if rows else [()] * 8
        )
        time = np.array(times, np.int64)
        user = np.array([-1 if i is None else users[short_spelling(i)] for i in ids], np.int32)
        columns = {
            "time": time,
            "worker": np.array(workers, np.int32),
            "user": user,
            "test": np.array([tests[each] for each in zip(*test, strict=True)], np.int32),
            "is_b": np.array([arm == "b" for arm in arms], bool),
            "surface": np.array([surfaces[label] for label in labels], np.int32),
            "is_hit": finder.hits(time, user, listed),
        }
        return pd.DataFrame(columns)

    lists = pd.concat(map(attributed, chain([first or []], blocks)), ignore_index=True)
    return Attributed(lists, events, [Setup(*each) for each in tests], list(surfaces))


def _as_frame(
    posted: Iterable[tuple[int, PostedEvent]], users: _Numbers, items: _Numbers
) -> pd.DataFrame:
    time, user, item, value, rejects = array("q"), array("i"), array("i"), array("d"), array("b")
    for number, event in posted:
        # A time in whole seconds may have been cut short, to before the list that it answers.
        latest = min(event.time + _SECOND - 1, number * 1000) if event.time % _SECOND == 0 else 0
        time.append(max(event.time, latest))
        user.append(users[short_spelling(event.user)])
        item.append(items[short_spelling(event.item)])
        value.append(event.value or 0.0)
        rejects.append(event.rejects)
    columns = {"time": time, "user": user, "item": item, "value": value, "rejects": rejects}
    frame = pd.DataFrame({name: np.asarray(cells) for name, cells in columns.items()})
    return frame.astype({"rejects": bool})


class _TimesByKey:
    """Tells for many keys at once whether each has a time in its own range."""

    def __init__(self, keys: np.ndarray, times: np.ndarray) -> None:
        # Ranks stand in for keys and times, so that one sorted integer can hold both.
        self._keys, key_ranks = np.unique(keys, return_inverse=True)
        self._times, time_ranks = np.unique(times, return_inverse=True)
        self._packed = np.sort(key_ranks * len(self._times) + time_ranks)

    def any_between(self, keys: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        if not len(self._keys):
            return np.zeros(len(keys), bool)
        ranks = self._keys.searchsorted(keys)
        found = self._keys.take(ranks, mode="clip") == keys
        base = ranks[found] * len(self._times)
        first = self._packed.searchsorted(base + self._times.searchsorted(starts[found]))
        last = self._packed.searchsorted(base + self._times.searchsorted(ends[found], "right"))
        found[found] = first < last
        return found


class _HitFinder:
    def __init__(self, events: pd.DataFrame, items: _Numbers, window: int) -> None:
        self._items = {each: items[item] for item in items for each in spellings(item)}
        self._width, self._window = len(items), window
        time, user = events["time"].to_numpy(), events["user"].to_numpy(np.int64)
        self._of_users = _TimesByKey(user, time)
        self._of_pairs = _TimesByKey(user * self._width + events["item"].to_numpy(), time)

    def hits(self, time: np.ndarray, user: np.ndarray, listed: Sequence[str]) -> np.ndarray:
        """Mark the lists that were hit. Only those whose user had any event are unpacked."""
        active = np.flatnonzero(self._of_users.any_between(user, time, time + self._window))
        rows, items = array("q"), array("q")
        for place in active.tolist():
            known = [n for n in map(self._items.get, json.loads(listed[place])) if n is not None]
            items.extend(known)
            rows.extend([place] * len(known))
        row, item = np.asarray(rows), np.asarray(items)
        pairs = user[row].astype(np.int64) * self._width + item
        is_hit = np.zeros(len(time), bool)
        is_hit[row[self._of_pairs.any_between(pairs, time[row], time[row] + self._window)]] = True
        return is_hit
