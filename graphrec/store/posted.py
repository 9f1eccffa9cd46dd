"""What can be posted to a server, and what a run has absorbed of it."""

import hashlib
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from graphrec.core.events import Events
from graphrec.core.features.values import plain
from graphrec.core.ledger import POSTED, Ledger
from graphrec.data.schema.rows import kind_columns


class PostedEvent(NamedTuple):
    """An event as it was acknowledged.

    Attributes:
        time: Nanoseconds since 1970.
        event: Its kind.
        id: The client's name for it.
        rejects: Whether its kind meant a rejection when it was posted.
        key: A number that no other event has, in any store. `keyed` gives it one.
    """

    user: str
    item: str
    time: int
    event: str | None = None
    weight: float | None = None
    id: str | None = None
    rejects: bool = False
    key: int | None = None

    def key_from_id(self) -> int | None:
        """Derive a key from the `id`, so that an event which is sent again gets the same key."""
        return None if self.id is None else key_of(self.id, self.user, self.item)

    def keyed(self) -> "PostedEvent":
        return self._replace(key=self.key or self.key_from_id() or secrets.randbits(62) + 1)


class Cell(NamedTuple):
    """A value that was posted for an item, and when. With no `text`, it clears an earlier one."""

    text: str | None
    time: int


PostedItems = dict[str, dict[str, Cell]]  # by item, and then by column


@dataclass(frozen=True)
class Absorbed:
    """What a run has taken from its event stores.

    Attributes:
        marks: By a store's identity, its last number when the run read it.
        keys: The sorted keys of all events that the run has read. None if the run did not keep
            them, and then the marks tell what it has read.
        items: The values that were posted for items.
    """

    marks: dict[str, int] = field(default_factory=dict)
    keys: np.ndarray | None = None
    items: PostedItems = field(default_factory=dict)

    def has(self, key: int | None) -> bool:
        if key is None or not len(self._keys):
            return False
        return bool(self._keys.take(self._keys.searchsorted(key), mode="clip") == key)

    @cached_property
    def _keys(self) -> np.ndarray:
        return np.zeros(0, np.int64) if self.keys is None else self.keys


def key_of(*parts: object) -> int:
    digest = hashlib.blake2b("\0".join(map(str, parts)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def as_ledger(events: Sequence[PostedEvent]) -> Ledger:
    """Turn posts into the rows that an intake takes, with times and weights."""
    kinds = pd.Series([event.event or "" for event in events], dtype=object)
    rows = Events.from_ids(
        [event.user for event in events],
        [event.item for event in events],
        time=torch.tensor([event.time for event in events]),
        weight=torch.tensor([1.0 if e.weight is None else e.weight for e in events]),
        **(kind_columns(kinds) if any(kinds) else {}),
    )
    rejects = torch.tensor([event.rejects for event in events])
    return Ledger.of(
        rows, rejects=rejects, origin=torch.full_like(rejects, POSTED, dtype=torch.int8)
    )


def newer_cells(cells: Mapping[str, Cell], others: Mapping[str, Cell]) -> dict[str, Cell]:
    """Keep each column's latest cell, however its name is spelled. `others` win a tie."""
    latest: dict[str, tuple[str, Cell]] = {}
    for name, cell in sorted([*cells.items(), *others.items()], key=lambda pair: pair[1].time):
        latest[plain(name)] = name, cell
    return dict(latest.values())


def newer_items(items: PostedItems, others: PostedItems) -> PostedItems:
    return items | {item: newer_cells(items.get(item, {}), of) for item, of in others.items()}


def standing_values(items: PostedItems, table: pd.DataFrame | None, written: int) -> pd.DataFrame:
    """Arrange the posted values that hold against a table: the newer source of a cell wins.

    Args:
        items: What was posted, under the table's spelling of each id.
        table: The item table, whose spelling of the columns the result has.
        written: When the table was written, in nanoseconds since 1970.
    """
    spelling = {plain(name): name for name in (() if table is None else table)}
    in_table = set(spelling)
    rows: dict[str, dict[str, str]] = {}
    for item, cells in items.items():
        listed = table is not None and item in table.index
        values = {
            spelling.setdefault(plain(name), name): cell.text
            for name, cell in cells.items()
            if cell.text is not None
            if not (listed and plain(name) in in_table and cell.time < written)
        }
        rows |= {item: values} if values else {}
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), dtype=object), dtype=object)


def overtaken(items: PostedItems, table: pd.DataFrame, written: int) -> PostedItems:
    """Clear the posted values for which a newer table has values of its own."""
    columns = set(map(plain, table.columns))
    cleared = {
        item: {name: Cell(None, written) for name in cells if plain(name) in columns}
        for item, cells in items.items()
        if item in table.index
    }
    return newer_items(items, cleared)


def overlaid(table: pd.DataFrame | None, newer: pd.DataFrame) -> pd.DataFrame:
    """Lay the cells of `newer` over a table. Its other rows and columns come last."""
    table = newer.iloc[:0, :0] if table is None else table
    spelling = {plain(name): name for name in table}
    newer = newer.rename(
        columns=lambda name: name if name in table else spelling.get(plain(name), name)
    )
    index = table.index.astype(object).append(newer.index.difference(table.index, sort=False))
    columns = table.columns.append(newer.columns.difference(table.columns, sort=False))
    below, above = (each.astype(object).reindex(index, columns=columns) for each in (table, newer))
    cells = above.where(above.notna(), below)
    return cells.where(cells.notna(), "").astype(str).set_axis(index.astype(str))
