"""What describes a log's users and items: their tables, and a graph's further edges."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.features.values import plain
from graphrec.core.ids import Ids, is_among
from graphrec.core.relations import Place, Relations
from graphrec.data.schema.times import MISSING, parse_times
from graphrec.errors import GraphrecError, UsageError, option, unknown_name
from graphrec.settings.data import DataOptions


@dataclass(frozen=True, eq=False)
class SideData:
    """The tables and relations that go with a log, whole or as they stood at an instant."""

    options: DataOptions
    users: pd.DataFrame | None = None  # text, indexed by id
    items: pd.DataFrame | None = None
    relations: Relations | None = None  # the rest of a given `HeteroData`
    adds_items: bool = False  # the model also ranks the items that are only in the item table

    @classmethod
    def of(cls, events: Events, options: DataOptions, adds_items: bool) -> Self:
        tables = events.users.features, events.items.features
        return cls(options, *tables, events.relations, adds_items)

    @property
    def is_empty(self) -> bool:
        return self.users is None and self.items is None and self.relations is None

    def before(self, cut: int, logged: Events) -> Self:
        """Keep what was known at a cut in time, given the rows that were `logged` by then."""
        users, items = self.users, self.items
        # A click model learns only from the features of its rows, and needs the others to score.
        if users is not None and logged.label is None:
            users = users[is_among(users.index, logged.users.text)]
        if items is not None and logged.label is None:
            items = items[is_among(items.index, logged.items.text) | (self.listing_times < cut)]
        relations = self.relations and self._relations_before(cut, logged)
        return replace(self, users=users, items=items, relations=relations)

    def describe(self, events: Events) -> Events:
        """Attach it to some events, and add the users and items that only it has."""
        further_users, further_items = list[pd.Index](), list[pd.Index]()
        if self.relations:
            further_users.append(self.relations.users)
            further_items.append(self.relations.items)
        if self.adds_items and self.items is not None:
            further_items.append(self.items.index)
        categorical = self.options.categorical_cols
        if self.is_empty and not categorical:
            return events
        users = replace(_joined(events.users, further_users), features=self.users)
        items = replace(_joined(events.items, further_items), features=self.items)
        return replace(
            events,
            users=users,
            items=items,
            user=users.translate(events.user, events.users),
            item=items.translate(events.item, events.items),
            categorical=categorical,
            relations=self.relations,
        )

    def require_listing_times(self) -> None:
        """Refuse a `listed_col` that cannot be read, before any cut needs it."""
        if self.items is None:
            raise UsageError(f"{option('listed_col')} names a column of {option('item_features')}.")
        _ = self.listing_times

    @cached_property
    def listing_times(self) -> np.ndarray:
        """When each item of the table became available. One with no date waits for an event."""
        assert self.items is not None
        never, name = np.iinfo(np.int64).max, self.options.listed_col
        if not name:
            return np.full(len(self.items), never)
        columns = [column for column in self.items if plain(column) == plain(name)]
        if not columns:
            raise unknown_name("column of the item table", name, self.items)
        try:
            times = parse_times(self.items[columns[0]], columns[0], self.options.time_format)
        except GraphrecError:  # the table need not spell its dates as the log does
            times = parse_times(self.items[columns[0]], columns[0])
        return np.where(times == MISSING, never, times)

    def _relations_before(self, cut: int, logged: Events) -> Relations:
        """Drop the later edges, and then the users and items that have no edge of any type."""
        assert self.relations
        tensors = dict(self.relations.tensors)
        linked: dict[str, list[Tensor]] = {"user": [], "item": []}
        for place in (place for place in tensors if len(place) == 3):
            if (times := self._edge_times(place)) is not None:
                earlier = (times < cut) & (times != MISSING)
                tensors[place] = {
                    name: rows[:, earlier] if name == "edge_index" else rows[earlier]
                    for name, rows in tensors[place].items()
                }
            for side, nodes in zip(place[::2], tensors[place]["edge_index"], strict=True):
                linked.get(side, []).append(nodes)

        def present(ids: pd.Index, with_events: Ids, nodes: list[Tensor]) -> pd.Index:
            kept = is_among(ids, with_events.text)
            for each in nodes:
                kept[each.numpy()] = True
            return ids[kept]

        users = present(self.relations.users, logged.users, linked["user"])
        items = present(self.relations.items, logged.items, linked["item"])
        return replace(self.relations, tensors=tensors).among(users, items)

    def _edge_times(self, place: Place) -> Tensor | None:
        """Read an edge type's times. Edges that only mirror timed ones have the times of those."""
        assert self.relations
        tensors, names = self.relations.tensors, (self.options.time_col, "time")
        flipped = tensors[place]["edge_index"].flip(0)
        mirrored = (
            named
            for other, named in tensors.items()
            if other[::2] == place[::-2] and len(other) == 3
            if torch.equal(named["edge_index"], flipped)
        )
        for named in (tensors[place], *mirrored):
            for name in (name for name in names if name in named and named[name].numel()):
                cells = named[name].double() if named[name].is_floating_point() else named[name]
                return torch.tensor(parse_times(pd.Series(cells.flatten().numpy()), name))
        return None


def _joined(ids: Ids, further: list[pd.Index]) -> Ids:
    """Add further ids, and number all in sorted order."""
    return Ids.number(pd.Series(ids.text.append(further)))[0] if further else ids
