"""The rules of a list. They apply before it is cut, so it stays full while any item is left.

docs/lists.md states their order of precedence, and `ListRules.pick` follows it from top to bottom.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from graphrec.errors import GraphrecError, UsageError, option
from graphrec.evaluation.ranking import require_finite
from graphrec.ops.topk import top_k_of_row
from graphrec.serving.catalogue import NO_ITEMS
from graphrec.serving.item_table import ItemTable, read_item_table
from graphrec.serving.notes import some_of, warn, warn_of_unknown
from graphrec.serving.placing import Candidates, Cap, Quota, place
from graphrec.serving.recommender import Recommender
from graphrec.serving.request import ListRequest

_READ_THE_TABLE = ("where", "max_per", "boost", "at_least")


class ListRules:
    """A request's rules, read against a run's items.

    The constructor reads each rule once for all of the request's lists, and `pick` applies them.
    """

    def __init__(self, request: ListRequest, recommender: Recommender) -> None:
        self._request, self._catalogue = request, recommender.catalogue
        self.length = min(request.offset + request.k, len(self._catalogue.items))
        self.blocked = self._listed(request.block, "to block")  # never given as a reason either
        table = self._item_table(recommender)

        offered = self._allowed()
        offered[self.blocked] = False
        offered[self._catalogue.excluded] = False
        if request.where:
            offered &= table.meeting(request.where, "where")
        self.ruled_out = np.flatnonzero(~offered)

        include_seen = recommender.repeats if request.include_seen is None else request.include_seen
        self.max_seen = request.max_seen  # None is no limit
        if self.max_seen is None and not include_seen:
            self.max_seen = 0
        self._caps = [(table.column(name), int(most)) for name, most in request.pairs("max_per")]
        self._factors = self._boost_factors(table) if request.boost else None
        self._pins = self._pinned_items(offered) if request.pin else {}
        self._quotas = [
            Quota(table.meeting([condition], "at_least"), int(places))
            for condition, places in request.pairs("at_least")
        ]

    def pick(
        self, scores: np.ndarray, barred: np.ndarray = NO_ITEMS, seen: np.ndarray = NO_ITEMS
    ) -> np.ndarray:
        """Choose one list's items from its first rank on, those before any `offset` too.

        `scores` has every item's, and those of items that may not be listed are overwritten.
        `barred` are the items that this one list must not have, such as rejected ones, and `seen`
        those that its user already has.
        """
        require_finite(scores)
        scores[self.ruled_out] = -np.inf
        scores[barred] = -np.inf
        if self.max_seen == 0:
            scores[seen] = -np.inf
        priorities = scores if self._factors is None else self._boosted(scores, self._factors)
        if not (self._caps or self.max_seen or self._pins or self._quotas):
            return self._best(priorities, self.length)
        caps_of = partial(self._caps_of, seen, set(seen.tolist()))
        candidates = Candidates(priorities, caps_of, self._best)
        return np.array(place(candidates, self._page_ends(), self._pins, self._quotas), np.int64)

    def _best(self, priorities: np.ndarray, count: int) -> np.ndarray:
        order = self._catalogue.tie_order
        if order is None:
            return top_k_of_row(priorities, count)
        return order[top_k_of_row(priorities[order], count)]

    def _boosted(self, scores: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """Divide each item's rank by its factor. Scores may be negative, and so are not scaled."""
        ranking = self._best(scores, len(scores))
        ranks = np.arange(1, len(ranking) + 1)
        reranked = ranking[np.argsort(ranks / factors[ranking], kind="stable")]
        priorities = np.full(len(scores), -np.inf)
        priorities[reranked] = -ranks
        return priorities

    def _caps_of(self, seen: np.ndarray, is_seen: set[int], item: int) -> Iterator[Cap]:
        if self.max_seen and item in is_seen:
            yield Cap("seen", seen, self.max_seen)
        for number, (column, most) in enumerate(self._caps):
            for value in column.groups.of_item[item]:
                yield Cap((number, value), column.groups.members[value], most)

    def _page_ends(self) -> list[int]:
        """Divide the ranks into pages of `k`, the last of which is the one asked for."""
        if not self._quotas:  # which alone look at pages
            return [self.length]
        offset, k = self._request.offset, self._request.k
        return [*range(offset % k or k, self.length, k), self.length]

    def _allowed(self) -> np.ndarray:
        items, allow = self._catalogue.items, self._request.allow
        if allow is None:
            return np.ones(len(items), bool)
        allowed = np.zeros(len(items), bool)
        allowed[self._listed(allow, "to allow")] = True
        if not allowed.any():
            raise GraphrecError(f"This run knows no item to allow. Its ids look like {items[0]!r}.")
        return allowed

    def _listed(self, items: object, role: str) -> list[int]:
        return [] if items is None else self._catalogue.listed(items, role, self._request.encoding)

    def _boost_factors(self, table: ItemTable) -> np.ndarray:
        factors = np.ones(len(self._catalogue.items))
        for condition, factor in self._request.pairs("boost"):
            factors[table.meeting([condition], "boost")] *= factor
        return factors

    def _pinned_items(self, offered: np.ndarray) -> dict[int, int]:
        """Map ranks to the items that are pinned there, and warn of pins that cannot show."""
        request, numbers, ids = self._request, self._catalogue.numbers, self._catalogue.items
        given = request.pairs("pin")
        unknown = [item for item, _ in given if item not in numbers]
        warn_of_unknown("items to pin", unknown, "are ignored")
        pins = {int(rank): numbers[item] for item, rank in given if item in numbers}
        if len(set(pins.values())) < len(pins):
            raise UsageError(f"{option('pin')} gives one item two ranks.")
        if barred := [ids[item] for item in pins.values() if not offered[item]]:
            warn(f"Other rules keep these pinned items off the list: {some_of(barred)}.")
        if later := [ids[item] for rank, item in pins.items() if rank > request.offset + request.k]:
            warn(f"These pinned items are kept for a later page: {some_of(later)}.")
        return pins

    def _item_table(self, recommender: Recommender) -> ItemTable:
        """Read the table that the rules look at. It is empty if none of them does."""
        request, catalogue = self._request, self._catalogue
        needed_by = [name for name in _READ_THE_TABLE if getattr(request, name)]
        if not needed_by:
            if request.items is not None:
                rules = ", ".join(map(option, _READ_THE_TABLE))
                warn(f"{option('items')} does nothing without one of {rules}.")
            return ItemTable(catalogue)
        if request.items is None:
            return recommender.table_for(needed_by[0], "items")
        return ItemTable.of(read_item_table(request.items, catalogue, request.encoding), catalogue)
