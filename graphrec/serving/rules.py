"""The rules of a list. They apply before it is cut, so it stays full while any item is left."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Self, TypeAlias

import numpy as np

from graphrec.errors import GraphrecError, UsageError, option, require_bools
from graphrec.evaluation.ranking import require_finite
from graphrec.ops.topk import top_k_of_row
from graphrec.serving.catalogue import Catalogue, Ids
from graphrec.serving.item_table import Groups, ItemTable
from graphrec.settings.data import DataOptions

Conditions: TypeAlias = str | Iterable[str] | None
Caps: TypeAlias = str | Iterable[str] | Mapping[str, int] | None


@dataclass(frozen=True)
class Rules:
    """Which items may be listed, and how many of a kind.

    Attributes:
        ruled_out: The items that are never listed, or None.
        blocked: Those of them that are never a reason either.
        caps: Groups of items, with the most that a list may have of each.
        max_seen: The most items that the user already has. None is no limit.
        tie_order: That of the catalogue.
    """

    ruled_out: np.ndarray | None = None
    blocked: frozenset[int] = frozenset()
    caps: tuple[tuple[Groups, int], ...] = ()
    max_seen: int | None = 0
    tie_order: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        catalogue: Catalogue,
        table: ItemTable | None,
        allow: Ids | None = None,
        block: Ids | None = None,
        where: Conditions = None,
        max_per: Caps = None,
        include_seen: bool = False,
        max_seen: int | None = None,
        encoding: str = DataOptions.encoding,
    ) -> Self:
        """Check and read the caller's arguments, which `Run.recommend` describes."""
        require_bools(include_seen=include_seen)
        counts = isinstance(max_seen, Integral) and not isinstance(max_seen, bool) and max_seen >= 0
        if not (max_seen is None or counts):
            raise UsageError(f"{option('max_seen')} must be a whole number, 0 or more.")
        conditions, caps = _texts(where, "where"), list(_caps(max_per))
        if (conditions or caps) and table is None:
            raise UsageError(
                f"{option('where' if conditions else 'max_per')} needs a table of the items, and "
                f"this run has none. Give one as {option('items')}."
            )
        out = np.full(len(catalogue.items), allow is not None)
        if allow is not None:
            out[catalogue.listed(allow, "to allow", encoding)] = False
            if out.all():
                raise GraphrecError(
                    f"This run knows no item to allow. Its ids look like {catalogue.items[0]!r}."
                )
        blocked = [] if block is None else catalogue.listed(block, "to block", encoding)
        out[blocked] = out[catalogue.excluded] = True
        if table and conditions:
            out |= ~table.meeting(conditions)
        return cls(
            out.nonzero()[0] if out.any() else None,
            frozenset(blocked),
            tuple((table.column(name).groups, most) for name, most in caps) if table else (),
            (None if include_seen else 0) if max_seen is None else max_seen,
            catalogue.tie_order,
        )

    def without(self, items: np.ndarray) -> Self:
        """Rule out further items, for one user's list."""
        if not len(items):
            return self
        out = items if self.ruled_out is None else np.concatenate([self.ruled_out, items])
        return replace(self, ruled_out=out)

    @property
    def counts_items(self) -> bool:
        """Whether an item's place depends on those before it."""
        return bool(self.caps or self.max_seen)

    def pick(self, row: np.ndarray, k: int, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the best items of one row of scores, which it writes into, and their scores."""
        require_finite(row)
        if self.ruled_out is not None:
            row[self.ruled_out] = -np.inf
        if self.max_seen == 0:
            row[seen] = -np.inf
        if not self.counts_items:
            best = self._best(row, k)
            return best, row[best]

        picked, taken, own = dict[int, float](), Counter[object](), set(seen.tolist())
        while len(picked) < k and len(best := self._best(row, k - len(picked))):
            for item in (each for each in best.tolist() if row[each] > -np.inf):
                picked[item], row[item] = row[item], -np.inf
                groups = [("seen", seen, self.max_seen)] if item in own else []
                for name, members, most in (*groups, *self._groups_of(item)):
                    taken[name] += 1
                    if taken[name] == most:
                        row[members] = -np.inf
        return np.array([*picked], np.int64), np.array([*picked.values()], row.dtype)

    def _groups_of(self, item: int) -> Iterator[tuple[object, np.ndarray, int]]:
        for number, (groups, most) in enumerate(self.caps):
            yield from (((number, v), groups.members[v], most) for v in groups.of_item[item])

    def _best(self, row: np.ndarray, k: int) -> np.ndarray:
        order = self.tie_order
        return top_k_of_row(row, k) if order is None else order[top_k_of_row(row[order], k)]


def _texts(given: Conditions, name: str) -> list[str]:
    several = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
    texts = [] if given is None else [*given] if several else [given]
    if not all(isinstance(text, str) for text in texts):
        raise UsageError(f"{option(name)} takes a text such as 'COLUMN=1', or a list of them.")
    return list(map(str, texts))


def _caps(given: Caps) -> Iterator[tuple[str, int]]:
    if isinstance(given, Mapping):
        given = [f"{name}={most}" for name, most in given.items()]
    for text in _texts(given, "max_per"):
        name, _, most = (part.strip() for part in text.rpartition("="))
        if not (name and re.fullmatch(r"0*[1-9][0-9]{0,8}", most)):
            raise UsageError(
                f"{option('max_per')} takes a column and a count of 1 or more, such as 'brand=2', "
                f"and not {text!r}."
            )
        yield name, int(most)
