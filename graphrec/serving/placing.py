"""Filling the places of one list under caps, pins and reserved places."""

import copy
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

Best = Callable[[np.ndarray, int], np.ndarray]  # from all items' priorities to the best so many


class Cap(NamedTuple):
    """A group of items, of which a list may have only so many."""

    key: object
    members: np.ndarray
    most: int


class Quota(NamedTuple):
    """A number of places on each page that are kept for some items."""

    matching: np.ndarray  # a mask of all items
    places: int

    def lacking(self, items: list[int]) -> int:
        return self.places - int(self.matching[items].sum())


class Candidates:
    """The items that a list may still take. Any other has the priority -inf."""

    def __init__(
        self, priorities: np.ndarray, caps_of: Callable[[int], Iterable[Cap]], best: Best
    ) -> None:
        self._priorities, self._caps_of, self._best = priorities, caps_of, best
        self._left = priorities.copy()
        self._counts = Counter[object]()

    def copy(self) -> Self:
        other = copy.copy(self)
        other._left, other._counts = self._left.copy(), self._counts.copy()
        return other

    def take(self, item: int) -> bool:
        """Take an item if it is left. If that fills a cap, the cap's other members go too."""
        if self._left[item] == -np.inf:
            return False
        self._left[item] = -np.inf
        for cap in self._caps_of(item):
            self._counts[cap.key] += 1
            if self._counts[cap.key] == cap.most:
                self._left[cap.members] = -np.inf
        return True

    def take_best(self, count: int, among: np.ndarray | None = None) -> list[int]:
        """Walk down the ranking, of all items or of those that a mask marks."""
        taken: list[int] = []
        while len(taken) < count:
            left = self._left if among is None else np.where(among, self._left, -np.inf)
            best = self._best(left, count - len(taken))
            if not len(best):
                break
            taken += filter(self.take, best.tolist())
        return taken

    def in_order(self, items: list[int]) -> list[int]:
        only_these = np.full_like(self._priorities, -np.inf)
        only_these[items] = self._priorities[items]
        return self._best(only_these, len(items)).tolist() if items else []


def place(
    candidates: Candidates, page_ends: Sequence[int], pins: dict[int, int], quotas: list[Quota]
) -> list[int]:
    """Fill a list page by page, so that no page depends on how many follow it.

    `page_ends` has the last rank of each page, and `pins` the item that is wanted at a rank.
    """
    waiting = {rank: item for rank, item in sorted(pins.items()) if candidates.take(item)}
    listed: list[int] = []
    for end in page_ends:
        pinned = {rank: waiting.pop(rank) for rank in list(waiting) if rank <= end}
        free_places = end - len(listed) - len(pinned)
        candidates, items = _fill_page(candidates, free_places, list(pinned.values()), quotas)
        listed += items
        for rank, item in pinned.items():
            listed.insert(rank - 1, item)
        if len(listed) < end:  # no item is left, so the later pins move up
            listed += waiting.values()
            break
    return listed[: page_ends[-1]]


def _fill_page(
    candidates: Candidates, count: int, pinned: list[int], quotas: list[Quota]
) -> tuple[Candidates, list[int]]:
    """Choose the items for a page's free places. Return the candidates that are then left too."""
    left = candidates.copy() if quotas else candidates
    items = left.take_best(count)
    if all(quota.lacking(pinned + items) <= 0 for quota in quotas):
        return left, items

    items = []
    for quota in quotas:
        wanted = min(quota.lacking(pinned + items), count - len(items))
        items += candidates.take_best(wanted, among=quota.matching)
    items += candidates.take_best(count - len(items))
    return candidates, candidates.in_order(items)
