"""The items that a request keeps off the lists of particular users."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from graphrec.core.ids import own_spelling
from graphrec.data.schema.pair_files import read_pairs
from graphrec.serving.catalogue import NO_ITEMS
from graphrec.serving.recommender import Recommender


class BlockedPairs:
    """A table of users and items. Its users need not be known to the run."""

    def __init__(self, source: Any, recommender: Recommender, encoding: str) -> None:
        catalogue, self._users = recommender.catalogue, recommender.users
        known = {"user": self._users.in_log, "item": catalogue.numbers}
        pairs = read_pairs(source, encoding, catalogue.log_columns, known)
        users, items = pairs["user"].cat, pairs["item"].cat

        self._rows: dict[str, int] = {}
        spelled = map(self._users.own_spelling, users.categories)
        row = np.array([self._rows.setdefault(user, len(self._rows)) for user in spelled], int)
        number = np.array([catalogue.numbers.get(item, -1) for item in items.categories], int)
        row, number = row[users.codes], number[items.codes]
        listed = number >= 0  # an item that the run lacks is on no list anyway
        entries = np.ones(listed.sum(), bool), (row[listed], number[listed])
        self._pairs = csr_array(entries, (max(len(self._rows), 1), len(catalogue.items)))

    def of(self, user: str) -> np.ndarray:
        if user not in self._users.in_log:
            user = own_spelling(self._users.own_spelling(user), self._rows)
        if (row := self._rows.get(user)) is None:
            return NO_ITEMS
        start, end = self._pairs.indptr[row : row + 2]
        return self._pairs.indices[start:end]
