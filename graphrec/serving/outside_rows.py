"""Rows that a run keeps about its users, but its model has not learned, such as rejections."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.ledger import UNDATED
from graphrec.ops.sparse import pointers


class OutsideRows:
    """They have their own numbering, since the model may know neither their users nor items."""

    def __init__(self, rows: Events) -> None:
        self.users, self._item_ids = rows.users.text, rows.items.text.to_numpy(object)
        self._user, order = rows.user.sort(stable=True)
        self._starts = pointers(self._user.long(), len(self.users)).numpy()
        self._item = rows.item[order].numpy()
        self._time = np.full(len(rows), UNDATED) if rows.time is None else rows.time[order].numpy()
        self._numbers = {user: number for number, user in enumerate(self.users.tolist())}

    def __contains__(self, user: object) -> bool:
        return user in self._numbers

    def of(self, user: str | None, item_numbers: Mapping[str, int]) -> dict[int, int]:
        """Map each of a user's items that is in a catalogue to the time of its last row."""
        if (number := self._numbers.get(user or "")) is None:
            return {}
        own = slice(*self._starts[number : number + 2])
        rows = zip(self._item_ids[self._item[own]], self._time[own].tolist(), strict=True)
        return {item_numbers[item]: time for item, time in rows if item in item_numbers}

    def pairs_among(self, users: pd.Index, item_numbers: Mapping[str, int]) -> Tensor:
        """Give the pairs in a model's numbers, less those that it has none for: (2, n)."""
        user = users.get_indexer(self.users)[self._user.numpy()]
        item = np.array([item_numbers.get(each, -1) for each in self._item_ids])[self._item]
        pairs = torch.from_numpy(np.stack([user, item]))
        return pairs[:, (pairs >= 0).all(0)]
