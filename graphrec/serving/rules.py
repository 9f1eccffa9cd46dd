"""The rules of a list. They apply before it is cut, so it stays full while any item is left."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from graphrec.errors import GraphrecError, option
from graphrec.evaluation.ranking import require_finite
from graphrec.ops.topk import top_k_of_row
from graphrec.serving.catalogue import NO_ITEMS
from graphrec.serving.item_table import ItemTable, read_item_table
from graphrec.serving.notes import warn
from graphrec.serving.recommender import Recommender
from graphrec.serving.request import ListRequest


class ListRules:
    """A request's rules, read against a run's items.

    The constructor reads each rule once for all of the request's lists, and `pick` applies them.
    """

    def __init__(self, request: ListRequest, recommender: Recommender) -> None:
        self._request, self._catalogue = request, recommender.catalogue
        self.k = min(request.k, len(self._catalogue.items))
        self.blocked = self._listed(request.block, "to block")  # never given as a reason either

        offered = self._allowed()
        offered[self.blocked] = False
        offered[self._catalogue.excluded] = False
        self.caps = []  # columns, each with the most items that may share one of its values
        if request.where or request.max_per:
            table = self._item_table(recommender)
            if request.where:
                offered &= table.meeting(request.where)
            self.caps = [(table.column(name), most) for name, most in request.caps]
        elif request.items is not None:
            rules = f"{option('where')} or {option('max_per')}"
            warn(f"{option('items')} does nothing without {rules}.")
        self.ruled_out = np.flatnonzero(~offered)

        include_seen = recommender.repeats if request.include_seen is None else request.include_seen
        self.max_seen = request.max_seen  # None is no limit
        if self.max_seen is None and not include_seen:
            self.max_seen = 0

    def pick(
        self, scores: np.ndarray, barred: np.ndarray = NO_ITEMS, seen: np.ndarray = NO_ITEMS
    ) -> tuple[np.ndarray, np.ndarray]:
        """Choose one list's items, the best first, and return them with their scores.

        `scores` has every item's, and is overwritten. `barred` are the items that this one list
        must not have, such as rejected ones, and `seen` those that its user already has.
        """
        require_finite(scores)
        scores[self.ruled_out] = -np.inf
        scores[barred] = -np.inf
        if self.max_seen == 0:
            scores[seen] = -np.inf
        if self.caps or self.max_seen:
            return self._best_within_caps(scores, seen)
        best = self._best(scores, self.k)
        return best, scores[best]

    def _best(self, scores: np.ndarray, count: int) -> np.ndarray:
        order = self._catalogue.tie_order
        if order is None:
            return top_k_of_row(scores, count)
        return order[top_k_of_row(scores[order], count)]

    def _best_within_caps(
        self, scores: np.ndarray, seen: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Walk down the ranking. Once a group of items is full, its other members are ruled out."""
        picked: dict[int, float] = {}
        counts = Counter[object]()
        own = set(seen.tolist())

        def groups_of(item: int) -> Iterator[tuple[object, np.ndarray, int | None]]:
            """Give the key, the members and the cap of each group that the item is in."""
            if item in own:
                yield "seen", seen, self.max_seen
            for number, (column, most) in enumerate(self.caps):
                for value in column.groups.of_item[item]:
                    yield (number, value), column.groups.members[value], most

        while len(picked) < self.k and len(best := self._best(scores, self.k - len(picked))):
            for item in best.tolist():
                if scores[item] == -np.inf:
                    continue
                picked[item] = scores[item]
                scores[item] = -np.inf
                for key, members, most in groups_of(item):
                    counts[key] += 1
                    if counts[key] == most:
                        scores[members] = -np.inf
        return np.array([*picked], np.int64), np.array([*picked.values()], scores.dtype)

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

    def _item_table(self, recommender: Recommender) -> ItemTable:
        request, catalogue = self._request, self._catalogue
        if request.items is None:
            return recommender.table_for("where" if request.where else "max_per", "items")
        return ItemTable.of(read_item_table(request.items, catalogue, request.encoding), catalogue)
