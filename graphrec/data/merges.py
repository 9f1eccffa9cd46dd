"""Guests who have logged in, so that their earlier events are a customer's."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from graphrec.core.events import Events
from graphrec.core.ids import Ids, is_among, own_spellings, short_spelling, spellings
from graphrec.core.ledger import UNDATED
from graphrec.data.erasures import Erasures


class Merge(NamedTuple):
    """It gives a customer a guest's undated rows, and those up to an `instant` in nanoseconds."""

    guest: str
    customer: str
    instant: int

    def is_erased(self, erasures: Erasures) -> bool:
        return self.instant <= max(erasures.instant(self.guest), erasures.instant(self.customer))


class Merges:
    """Tells whose a row is. Applying it twice changes nothing, as no guest becomes a customer."""

    def __init__(self, merges: Iterable[Merge] = ()) -> None:
        self._of_guest = defaultdict[str, list[Merge]](list)
        self._all = sorted(merges, key=lambda merge: merge.instant)
        for merge in self._all:
            self._of_guest[short_spelling(merge.guest)].append(merge)

    def guests_among(self, ids: pd.Index) -> np.ndarray:
        """Mark the ids that have been merged into another."""
        return is_among(ids, own_spellings(pd.Index(list(self._of_guest), dtype=str), ids))

    @property
    def users(self) -> set[str]:
        """Every guest and customer."""
        return {user for merge in self._all for user in (merge.guest, merge.customer)}

    def owner(self, user: str, time: int) -> str:
        """Follow a row from its user to its owner. A customer may later have been merged too."""
        for _ in self._of_guest:  # a bound, since two stores' merges could form a circle
            merges = self._of_guest.get(short_spelling(user), ())
            merge = next((each for each in merges if time <= each.instant), None)
            if merge is None:
                break
            user, time = merge.customer, merge.instant
        return user

    def applied(self, rows: Events) -> Events:
        """Give rows to their owners. If none changes hands, the same object is returned."""
        if not self._all:
            return rows
        ids = rows.users.text
        is_guest = torch.from_numpy(np.append(self.guests_among(ids), False))
        places = is_guest[rows.user].nonzero().flatten()
        users = ids[rows.user[places].numpy()].tolist()
        times = [UNDATED] * len(places) if rows.time is None else rows.time[places].tolist()
        owners = list(map(self.owner, users, times))
        if owners == users:
            return rows
        owner_ids, owner = Ids.number(pd.Series(own_spellings(pd.Index(owners, dtype=str), ids)))
        all_ids, user = rows.users.append(owner_ids), rows.user.clone()
        user[places] = all_ids.translate(owner, owner_ids)
        return replace(rows, users=all_ids, user=user)

    def with_guests(self, erasures: Erasures) -> Erasures:
        """Also erase the guests that an erased customer has been, up to their merges."""
        for merge in reversed(self._all if erasures else []):
            if erasures.instant(merge.guest) < merge.instant <= erasures.instant(merge.customer):
                erasures = erasures.with_users(spellings(merge.guest), merge.instant)
        return erasures
