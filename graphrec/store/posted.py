"""What can be posted to a server, and what a run has absorbed of it."""

import hashlib
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from graphrec.core.events import Events
from graphrec.core.features.values import plain
from graphrec.core.ledger import POSTED, Ledger
from graphrec.data.merges import Merge
from graphrec.data.schema.rows import kind_columns


class PostedEvent(NamedTuple):
    """An event as it was acknowledged."""

    user: str
    item: str
    time: int  # nanoseconds since 1970
    event: str | None = None  # its kind
    weight: float | None = None
    id: str | None = None  # the client's name for it
    rejects: bool = False  # whether its kind meant a rejection when it was posted
    key: int | None = None  # no other event has it, in any store; `keyed` gives one
    value: float | None = None  # such as its revenue, which only `outcomes` reads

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
    """What a run has taken from its event stores. Without `keys`, only the marks tell."""

    marks: dict[str, int] = field(default_factory=dict)  # by store, the last number that was read
    keys: np.ndarray | None = None  # of all events and merges that were read, sorted
    items: PostedItems = field(default_factory=dict)

    def has(self, key: int | None) -> bool:
        if key is None or self.keys is None or not len(self.keys):
            return False
        return bool(self.keys.take(self.keys.searchsorted(key), mode="clip") == key)

    def lacking(self, merges: Iterable[Merge]) -> list[Merge]:
        """Keep the merges that the run's rows have yet to follow.

        Following one twice would take a guest's later rows too, where a run keeps no times.
        """
        return [merge for merge in merges if not self.has(key_of(*merge))]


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
    origin = torch.full_like(rejects, POSTED, dtype=torch.int8)
    return Ledger.of(rows, rejects=rejects, origin=origin)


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

    The items must be spelled as in the table. `written` is its time, in nanoseconds since 1970.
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
    new_names = newer.columns.difference(table.columns)
    newer = newer.rename(columns={name: spelling.get(plain(name), name) for name in new_names})
    index = table.index.astype(object).append(newer.index.difference(table.index, sort=False))
    columns = table.columns.append(newer.columns.difference(table.columns, sort=False))
    below, above = (each.astype(object).reindex(index, columns=columns) for each in (table, newer))
    cells = above.where(above.notna(), below)
    return cells.where(cells.notna(), "").astype(str).set_axis(index.astype(str))
