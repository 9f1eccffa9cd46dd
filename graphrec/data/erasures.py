"""The users who asked to be forgotten, known only by salted hashes of their ids."""

import hashlib
import secrets
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.ids import twin_of
from graphrec.core.ledger import UNDATED


class Erasure(NamedTuple):
    """It bars one id's undated rows, and those up to an `instant` in nanoseconds since 1970."""

    salt: str
    digest: str
    instant: int


@dataclass(frozen=True)
class Erasures:
    entries: frozenset[Erasure] = frozenset()

    @classmethod
    def of(cls, entries: Iterable[Iterable]) -> Self:
        return cls(frozenset(Erasure(*entry) for entry in entries))

    def __bool__(self) -> bool:
        return bool(self.entries)

    def __or__(self, other: "Erasures") -> "Erasures":
        return Erasures(self.entries | other.entries)

    def __sub__(self, other: "Erasures") -> "Erasures":
        return Erasures(self.entries - other.entries)

    def __contains__(self, user: str) -> bool:
        return self.instant(user) != UNDATED

    def with_users(self, users: Iterable[str], instant: int) -> "Erasures":
        # One salt for all, so that checking a log hashes each id once.
        salt = min(self._by_salt, default=secrets.token_hex(16))
        return self | Erasures.of((salt, _digest(salt, user), instant) for user in users)

    def instant(self, user: str) -> int:
        """Tell when a user was last erased, or `UNDATED` if never."""
        found = (
            instants.get(_digest(salt, user), UNDATED) for salt, instants in self._by_salt.items()
        )
        return max(found, default=UNDATED)

    def tell_from_its_twin(self, user: str) -> bool:
        """Tell whether `17` was erased and `17.0` was not, so that they are two people."""
        return user in self and twin_of(user) not in self

    def among(self, users: Collection[str]) -> np.ndarray:
        """Mark the ids that were ever erased."""
        return self._instants(users) != UNDATED

    def cover(self, rows: Events) -> Tensor:
        """Mark the rows that must stay out."""
        if not self:
            return torch.zeros(len(rows), dtype=torch.bool)
        of_users = np.append(self._instants(rows.users.text), UNDATED)  # a row may have no user
        instants = torch.from_numpy(of_users)[rows.user]
        erased = instants != UNDATED
        return erased if rows.time is None else erased & (rows.time <= instants)

    def _instants(self, users: Collection[str]) -> np.ndarray:
        if not self:
            return np.full(len(users), UNDATED)
        return np.fromiter(map(self.instant, users), np.int64, len(users))

    @cached_property
    def _by_salt(self) -> dict[str, dict[str, int]]:
        """For each salt, the latest instant of each digest."""
        found: dict[str, dict[str, int]] = {}
        for salt, digest, instant in sorted(self.entries):  # the latest instant comes last
            found.setdefault(salt, {})[digest] = instant
        return found


def _digest(salt: str, user: str) -> str:
    return hashlib.sha256(f"{salt}{user}".encode(errors="backslashreplace")).hexdigest()
