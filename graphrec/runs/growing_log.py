"""A run's whole log while an update changes it: rows are added once, and users are erased."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from graphrec.core.events import Events
from graphrec.core.ids import FORGOTTEN, Ids, is_among, own_spellings
from graphrec.core.ledger import CONFIRMED, Ledger
from graphrec.data import overlap
from graphrec.data.erasures import Erasures
from graphrec.data.merges import Merges
from graphrec.data.schema.log import Export
from graphrec.data.timeline import Settled, Timeline
from graphrec.errors import GraphrecError, option
from graphrec.store import posted
from graphrec.store.contents import Contents
from graphrec.store.posted import PostedEvent, PostedItems

logger = logging.getLogger(__name__)

_COLUMNS = {"time": "times", "weight": "weights", "label": "labels"}


class GrowingLog:
    """All that a run's model is made from. Known users and items keep their numbers throughout.

    Make all changes first: `timeline`, `settled` and `events` are computed once.
    """

    def __init__(self, contents: Contents, adds_items: bool) -> None:
        self.contents, self.policy = contents, contents.policy
        self.known = contents.seen  # the run's events, which hold the numbering
        self.ledger = self.policy.with_rejections(contents.log)  # every admitted row
        self.side = replace(contents.side_data, options=self.policy.options, adds_items=adds_items)
        self.posted_items = dict(contents.absorbed.items)  # they are laid over the item table

        self.is_new = torch.zeros(len(self.ledger), dtype=torch.bool)  # of the ledger's rows
        self.known_rows = 0  # that arrived, and were here already
        self.replaced_posts = 0
        self.merged_rows = 0  # that were here as a guest's, and are now a customer's
        self._merges = Merges()
        self.dropped = Counter[str]()  # the rows that were not admitted, by cause

    def erase(self, erasures: Erasures) -> None:
        """Take users' rows, ids and features out. Whatever is added afterwards omits them too."""
        new = erasures - self.policy.erasures
        self.policy = replace(self.policy, erasures=self.policy.erasures | new)
        if not new:
            return
        self._keep(~new.cover(self.ledger.rows))
        self.ledger = replace(self.ledger, rows=self.ledger.rows.compact())
        self.known = self.known.select(~new.cover(self.known))
        self._drop_ids(new.among(self.known.users.text))
        users, relations = self.side.users, self.side.relations
        self.side = replace(
            self.side,
            users=None if users is None else self.policy.admit_table("user", users),
            relations=relations and self.policy.admit_relations(relations),
        )

    def merge(self, merges: Merges, new: Merges) -> None:
        """Give guests' rows to customers: those here by the `new` merges, and later by all."""
        self._merges, rows = merges, self.ledger.rows
        merged = new.applied(rows)
        if merged is not rows:
            self.merged_rows = int((merged.user != rows.user).sum())
            self.ledger = replace(self.ledger, rows=merged.compact())
            self._drop_ids(new.guests_among(self.known.users.text))

    def add_posts(self, events: Sequence[PostedEvent]) -> None:
        """Add posts, less those that the exports so far have already."""
        earlier, later = events, list[PostedEvent]()
        if self.ledger.rows.time is None:
            # Only the training's own files are then known to have been written after some posts.
            written = self.contents.provenance.log_time
            earlier = [event for event in events if event.time < written]
            later = [event for event in events if event.time >= written]
        if earlier:
            self._append(self._unless_exported(self._admitted_posts(earlier)))
        if later:
            self._append(self._admitted_posts(later))

    def add_export(self, export: Export) -> None:
        """Add the rows that are not here yet. One that was posted takes the place of its post."""
        needed = self.ledger.rows.columns.keys() - export.ledger.rows.columns.keys()
        needed -= {"weight"} if self.policy.options.weighs_kinds else set()
        if needed and len(export.ledger):
            column = min(needed)
            raise GraphrecError(
                f"The run was trained with {_COLUMNS[column]}, and {export.name} gives none. If it "
                f"has them, name them with {option(f'{column}_col')}."
            )
        self.dropped["unusable"] += export.unusable_rows
        if not len(export.ledger):
            return
        if unknown := [kind for kind in export.ledger.rows.kinds if not self.policy.knows(kind)]:
            logger.warning(
                "%s: rows of the new kinds %s are left out. Declare them with %s or %s.",
                *(export.name, unknown[:10], option("event_weight"), option("reject")),
            )
        new = self._admitted(export.ledger)
        readings = self.contents.record.dataset.reading, export.reading
        quantities = all(each.get("filled", {}).get("quantity") for each in readings)
        known = overlap.already_exported(new, self.ledger, quantities)
        new = new.select(~known)
        posts, confirmed = overlap.posted_and_exported(self.ledger, new, self.policy)
        # Such a pair is one event, which is new only if its post came with this update too.
        is_new = torch.ones(len(new), dtype=torch.bool)
        is_new[confirmed.nonzero()[int(self.is_new[posts].sum()) :, 0]] = False
        self.known_rows += int(known.sum() + confirmed.sum())
        self.replaced_posts += int(confirmed.sum())
        self._keep(~posts)
        self._append(replace(new, origin=new.origin.where(~confirmed, CONFIRMED)), is_new)

    def add_posted_items(self, items: PostedItems) -> None:
        ids = own_spellings(pd.Index(list(items), dtype=str), self._item_ids)
        for item, cells, unwanted in zip(
            ids, items.values(), self.policy.excludes(ids), strict=True
        ):
            if not unwanted:
                self.posted_items[item] = posted.newer_cells(self.posted_items.get(item, {}), cells)

    def add_table(self, side: str, table: pd.DataFrame, written: int) -> None:
        """Lay rows over the table of the side `user` or `item`."""
        known = self._item_ids if side == "item" else self.ledger.rows.users.text
        table = self.policy.admit_table(side, table)
        table = table.set_axis(own_spellings(table.index.astype(str), known))
        table = table[~table.index.duplicated(keep="last")]
        if side == "user":
            self.side = replace(self.side, users=posted.overlaid(self.side.users, table))
            return
        self.side = replace(self.side, items=posted.overlaid(self.side.items, table))
        self.posted_items = posted.overtaken(self.posted_items, table, written)

    @property
    def has_changed(self) -> bool:
        """Whether any row was added, replaced, or given to another user."""
        return bool(self.is_new.any() or self.replaced_posts or self.merged_rows)

    @cached_property
    def timeline(self) -> Timeline:
        """The log's timeline, with the posted values laid over the item table."""
        side = self.side
        if side.items is not None:
            written = self.contents.provenance.item_table_time
            values = posted.standing_values(self.posted_items, side.items, written)
            # Posted columns that the model was not trained with are only for the server's rules.
            values = values[values.columns.intersection(side.items.columns)].dropna(how="all")
            side = replace(side, items=posted.overlaid(side.items, values)) if len(values) else side
        return Timeline(self.ledger, self.policy, side, established=self.known)

    @cached_property
    def settled(self) -> Settled:
        """The rows that stand once returns, robots and `min_count` are accounted for."""
        settled = self.timeline.settle()
        if not len(settled.events):
            raise GraphrecError("No row would be left. Delete the run's folder instead.")
        return settled

    @cached_property
    def events(self) -> Events:
        """What a model learns from the log, in the run's numbering."""
        described = self.timeline.described(self.settled.events, None)
        rows = described.numbered_like(self.known)
        users = replace(rows.users, features=described.users.features)
        items = replace(rows.items, features=described.items.features)
        return replace(rows, users=users, items=items)

    def stored_in(self, contents: Contents) -> Contents:
        """Put the log into a run's contents."""
        contents = replace(
            contents,
            erasures=self.policy.erasures,
            robots=self.timeline.robots(self.settled),
            absorbed=replace(contents.absorbed, items=self.posted_items),
        )
        return contents.with_log(self.ledger, self.side)

    @property
    def _item_ids(self) -> pd.Index:
        return self.known.items.append(self.ledger.rows.items).text

    def _drop_ids(self, users: np.ndarray) -> None:
        """Let the numbers of the marked users stand for nobody, unless they still have rows."""
        ids = self.known.users.text
        gone = users & ~is_among(ids, self.ledger.rows.users.text)
        text = ids.where(~gone, FORGOTTEN + pd.RangeIndex(len(ids)).astype(str))
        self.known = replace(self.known, users=Ids(text), relations=None)

    def _admitted_posts(self, events: Sequence[PostedEvent]) -> Ledger:
        return self._admitted(self._with_own_columns(posted.as_ledger(events)))

    def _unless_exported(self, posts: Ledger) -> Ledger:
        """Drop the posts that an export has brought, and mark that export's rows as confirmed."""
        log, policy = self.ledger, self.policy
        if log.rows.time is None:
            known, confirmed = overlap.posted_and_exported(posts, log, policy)
        else:
            end = overlap.end_of_exports(log)
            known, confirmed = overlap.posted_after_their_export(posts, log, end, policy)
        self.ledger = replace(log, origin=log.origin.where(~confirmed, CONFIRMED))
        self.known_rows += int(known.sum())
        return posts.select(~known)

    def _with_own_columns(self, posts: Ledger) -> Ledger:
        """Give posts the label and the context that a click model's rows have."""
        rows, own = posts.rows, self.ledger.rows
        if own.label is None:
            return posts
        posts = self.policy.with_rejections(posts)
        blank = {name: pa.array([""] * len(rows)).dictionary_encode() for name in own.context_names}
        rows = replace(rows, label=~posts.rejects, context=pa.table(blank) if blank else None)
        return replace(posts, rows=rows)

    def _admitted(self, new: Ledger) -> Ledger:
        """Pass rows through the intake, and give them the ledger's ids and columns."""
        # Before the ids are respelled, or an erased `17` would pass as the user `17.0`.
        new, dropped = self.policy.admit(new)
        new = replace(new, rows=self._merges.applied(new.rows))
        own = self.ledger.rows
        apart = [user for user in new.rows.users if self.policy.erasures.tell_from_its_twin(user)]
        users = self.known.users.append(own.users).append(Ids(pd.Index(apart, dtype=str)))
        ids = replace(own, users=users, items=Ids(self._item_ids))
        new, respelled = self.policy.admit(replace(new, rows=new.rows.spelled_like(ids)))
        self.dropped += dropped + respelled
        unused: dict[str, Any] = dict.fromkeys(_COLUMNS.keys() - own.columns.keys())
        if self.policy.options.weighs_kinds:
            unused.pop("weight", None)
        return replace(new, rows=replace(new.rows, **unused).numbered_like(own))

    def _keep(self, rows: torch.Tensor) -> None:
        self.ledger, self.is_new = self.ledger.select(rows), self.is_new[rows]

    def _append(self, new: Ledger, is_new: torch.Tensor | None = None) -> None:
        if len(new):
            self.ledger = self.ledger.append(replace(new, rows=new.rows.compact()))
            is_new = torch.ones(len(new), dtype=torch.bool) if is_new is None else is_new
            self.is_new = torch.cat([self.is_new, is_new])
