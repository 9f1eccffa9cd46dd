"""The rules of a list. They apply before it is cut, so it stays full while any item is left."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from graphrec.errors import GraphrecError, UsageError, option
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

    Attributes:
        k: The length of a list.
        ruled_out: The items that no list has.
        blocked: Those of them that are never given as a reason either.
        caps: Columns of the item table, each with the most items that may share one of its values.
        max_seen: The most items that the user already has. None is no limit.
    """

    def __init__(self, request: ListRequest, recommender: Recommender) -> None:
        self._request, self._catalogue = request, recommender.catalogue
        self.k = min(request.k, len(self._catalogue.items))
        self.blocked = self._listed(request.block, "to block")

        offered = self._allowed()
        offered[self.blocked] = False
        offered[self._catalogue.excluded] = False
        self.caps = []
        if table := self._item_table(recommender):
            if request.where:
                offered &= table.meeting(request.where)
            self.caps = [(table.column(name), most) for name, most in request.caps]
        self.ruled_out = np.flatnonzero(~offered)

        include_seen = recommender.repeats if request.include_seen is None else request.include_seen
        self.max_seen = request.max_seen
        if self.max_seen is None and not include_seen:
            self.max_seen = 0

    def pick(
        self, scores: np.ndarray, barred: np.ndarray = NO_ITEMS, seen: np.ndarray = NO_ITEMS
    ) -> tuple[np.ndarray, np.ndarray]:
        """Choose one list's items, the best first, and return them with their scores.

        Args:
            scores: Every item's score. They are overwritten.
            barred: Items that this one list must not have, such as those that its user rejected.
            seen: The items that its user already has.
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

    def _item_table(self, recommender: Recommender) -> ItemTable | None:
        """Return the table that the rules look at, or None if no rule needs one."""
        request, catalogue = self._request, self._catalogue
        if not (request.where or request.max_per):
            if request.items is not None:
                rules = f"{option('where')} or {option('max_per')}"
                warn(f"{option('items')} does nothing without {rules}.")
            return None
        if request.items is not None:
            rows = read_item_table(request.items, catalogue, request.encoding)
            return ItemTable.of(rows, catalogue)
        if recommender.table is None:
            raise UsageError(
                f"{option('where' if request.where else 'max_per')} needs a table of the items, "
                f"and this run has none. Give one as {option('items')}."
            )
        return recommender.table
