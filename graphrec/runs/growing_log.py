"""A run's whole log while an update changes it: rows are added once, and users are erased."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.ids import FORGOTTEN, Ids
from graphrec.core.ledger import Ledger
from graphrec.data.logs.exclusion import excluded
from graphrec.data.logs.log import Log
from graphrec.errors import GraphrecError, option
from graphrec.settings.data import DataOptions
from graphrec.store.contents import Contents
from graphrec.store.posted import PostedEvent, overlaid, weights_of

logger = logging.getLogger(__name__)

_COLUMNS = {"time": "times", "weight": "weights", "label": "labels"}


class GrowingLog:
    """Known ids keep their numbers throughout.

    Attributes:
        ledger: All purchases and returns. A log without quantities has one unit in each row.
        counts: The rows that were `added`, and those left out as `known` or as `dropped`.
    """

    def __init__(self, contents: Contents, options: DataOptions) -> None:
        self.options, self.counts = options, Counter[str]()
        self._erasing: Collection[str] = ()
        self.has_quantities = contents.ledger is not None
        ledger = contents.ledger or _in_single_units(_all_rows(contents))
        rows = replace(
            ledger.rows.numbered_like(contents.seen),
            categorical=contents.seen.categorical,
            relations=contents.seen.relations,
        )
        self.ledger = Ledger(rows, ledger.units)

    @property
    def rows(self) -> Events:
        return self.ledger.rows

    def add_log(self, log: Log) -> None:
        """Add an export, which may overlap what is here."""
        ledger = log.ledger or _in_single_units(log.rows)
        for column, what in _COLUMNS.items():
            if column in self.rows.columns and column not in ledger.rows.columns:
                raise GraphrecError(
                    f"The run was trained with {what}, and {log.name} gives none. If it has them, "
                    f"name them with {option(f'{column}_col')}."
                )
        self.has_quantities |= log.ledger is not None
        self._add(ledger, self.options.min_count)

    def add_posted(self, events: Sequence[PostedEvent]) -> None:
        weights = weights_of(events, self.options)
        kept = [e._replace(weight=w) for e, w in zip(events, weights, strict=True) if w is not None]
        self.counts["dropped"] += len(events) - len(kept)
        if not kept:
            return
        users, items, times, _, weights, _ = map(list, zip(*kept, strict=True))
        blank = {
            name: pa.array([""] * len(kept)).dictionary_encode() for name in self.rows.context_names
        }
        rows = Events.from_ids(
            users,
            items,
            time=torch.tensor(times),
            weight=torch.tensor(weights),
            label=torch.ones(len(kept), dtype=torch.bool),
            context=pa.table(blank) if blank else None,
        )
        # The store's numbers tell its rows apart, so only a time can show that one is known.
        self._add(_in_single_units(rows), may_overlap=self.rows.time is not None)

    def describe(self, side: str, table: pd.DataFrame, adds_items: bool) -> None:
        """Lay a table of features over the `users` or the `items`."""
        ids: Ids = getattr(self.rows, side)
        table = table.set_axis(Ids(table.index.astype(str)).spelled_like(ids).text)
        of_items = side == "items"
        out = (
            excluded(table.index, self.options.exclude)
            if of_items
            else table.index.isin(self._erasing)
        )
        table = table[~out]
        ids = replace(ids, features=overlaid(ids.features, table))
        if of_items and adds_items:
            ids = ids.append(Ids.number(pd.Series(table.index))[0])
        rows = replace(self.rows, items=ids) if of_items else replace(self.rows, users=ids)
        self.ledger = replace(self.ledger, rows=rows)

    def forget(self, users: Collection[str]) -> set[str]:
        """Erase the users' rows, ids and features. Return those of them who were here.

        Whatever is added afterwards leaves them out too.
        """
        self._erasing, ids = users, self.rows.users
        gone, features = ids.text.isin(users), ids.features
        found = set(ids.text[gone])
        if features is not None:
            found |= set(features.index[features.index.isin(users)])
            features = features[~features.index.isin(users)]
        text = ids.text.where(~gone, FORGOTTEN + pd.RangeIndex(len(ids)).astype(str))
        ledger = self.ledger.select(~_of_users(self.rows, users))
        if relations := self.rows.relations:
            erased = relations.users.isin(users)
            found |= set(relations.users[erased])
            relations = relations.among(relations.users[~erased], relations.items)
        rows = replace(ledger.rows, users=Ids(text, features), relations=relations)
        self.ledger = replace(ledger, rows=rows)
        return found

    def _add(self, new: Ledger, min_count: int = 1, may_overlap: bool = True) -> None:
        unused: dict[str, Any] = dict.fromkeys(_COLUMNS.keys() - self.rows.columns.keys())
        rows = replace(new.rows, **unused).spelled_like(self.rows)
        new = Ledger(rows.numbered_like(self.rows), new.units)
        unknown = (
            ~_among(new, self.ledger) if may_overlap else torch.ones(len(rows), dtype=torch.bool)
        )
        kept = unknown & _with_enough_partners(new.rows, self.rows, min_count)
        kept &= ~_of_users(rows, self._erasing)
        self.counts["known"] += int((~unknown).sum())
        self.counts["dropped"] += int((unknown & ~kept).sum())
        self.counts["added"] += int(kept.sum())
        _warn_of_a_gap(self.rows, rows := rows.select(kept).compact())
        self.ledger = Ledger(
            self.rows.append(rows), torch.cat([self.ledger.units, new.units[kept]])
        )


def _all_rows(contents: Contents) -> Events:
    """A run that was not refitted holds a part of the user's own log apart."""
    seen, held, report = contents.seen, contents.held_out, contents.report
    own = "reading" in report["dataset"] and report["protocol"]["split"] != "given test file"
    if held is None or not own or report["protocol"]["part"] != "test":
        return seen
    return seen.append(held)


def _of_users(rows: Events, users: Collection[str]) -> Tensor:
    return torch.from_numpy(np.append(rows.users.text.isin(users), False))[rows.user]


def _in_single_units(rows: Events) -> Ledger:
    return Ledger(rows, torch.ones(len(rows), dtype=torch.float64))


def _among(new: Ledger, old: Ledger) -> Tensor:
    """Mark the new rows that `old` has. A row that it has twice matches two of them."""
    if old.rows.time is not None and len(new.rows):
        old = old.select(old.rows.time >= new.rows.columns["time"].min())
    keys, known = (_keys(each) for each in (new, old))
    copies = keys.map(known.value_counts()).fillna(0)
    return torch.tensor((keys.groupby(keys).cumcount() < copies).to_numpy())


def _keys(ledger: Ledger) -> pd.Series:
    rows = ledger.rows
    columns = {name: cells.numpy() for name, cells in rows.columns.items()}
    frame = pd.DataFrame(columns | {"return": (ledger.units < 0).numpy()})
    if rows.context is not None:
        frame = frame.join(rows.context.to_pandas().add_prefix("context:"))
    return pd.util.hash_pandas_object(frame, index=False)


def _with_enough_partners(new: Events, old: Events, least: int) -> Tensor:
    """Thin only the ids that are new, since a known one must keep its number."""
    kept = torch.ones(len(new), dtype=torch.bool)
    while least > 1:
        graph = new.select(kept).graph()
        users, items = graph.user_degrees() >= least, graph.item_degrees() >= least
        users[: len(old.users)] = items[: len(old.items)] = True
        if (enough := users[new.user] & items[new.item])[kept].all():
            break
        kept &= enough
    return kept


def _warn_of_a_gap(old: Events, new: Events) -> None:
    if old.time is None or new.time is None or not len(new):
        return
    (first, last), latest = map(int, old.time.aminmax()), int(new.time.max())
    if int(new.time.min()) - last > last - first:
        logger.warning(
            "The run's log ends at %s, and the new rows at %s. The old ones will count little.",
            *(pd.Timestamp(each).floor("s") for each in (last, latest)),
        )
