"""All that a run stores besides its weights."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pandas as pd
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.ledger import Ledger
from graphrec.data.erasures import Erasures
from graphrec.data.intake import IntakePolicy
from graphrec.data.side_data import SideData
from graphrec.store.inputs import Provenance
from graphrec.store.posted import Absorbed
from graphrec.store.run_record import RunRecord


@dataclass(frozen=True)
class Contents:
    """A run's record, its rows, and what it needs in order to answer and to be updated."""

    record: RunRecord
    curve: list[dict[str, Any]]  # a row of figures for each epoch
    seen: Events  # all that the model's users are known to have done
    trained: Tensor  # marks those of the rows that the model learned from
    fallback: Tensor  # each item's score for an unknown user
    trending_half_life: float | None = None  # in days, if `fallback` is the trending list
    has_segments: bool = True  # whether an unknown user with features gets their segment's list
    arguments: dict[str, Any] = field(default_factory=dict)  # of the model's constructor
    fitted: bool = True  # false in a previous run whose weights went with an erased user

    held_out: Events | None = None  # the rows behind the figures, unless they were then learned
    negatives: Events | None = None  # those of sampled ranking
    measured_on: tuple[Events, Events, Events] | None = None  # the split, if nothing else tells it
    per_user: pd.DataFrame | None = None  # the figures of each user, indexed by id

    ledger: Ledger | None = None  # the whole log, unless `seen` is just that
    given: SideData | None = None  # the whole tables and relations, unless `seen` has them
    rejected: Events | None = None  # the pairs that are never offered
    robots: Events | None = None  # the rows of the users that the model does not learn from
    unkept_hashes: Tensor | None = None  # of labelled rows that were learned, and not kept
    kinds: frozenset[str] | None = None  # of the log's events; None if the run did not keep them
    erasures: Erasures = field(default_factory=Erasures)
    absorbed: Absorbed = field(default_factory=Absorbed)
    provenance: Provenance = field(default_factory=Provenance)

    @cached_property
    def learned(self) -> Events:
        return self.seen.select(self.trained)

    @cached_property
    def policy(self) -> IntakePolicy:
        return IntakePolicy(self.record.options, self.kinds, self.erasures)

    @cached_property
    def log(self) -> Ledger:
        """Every row that the run has admitted."""
        return Ledger.of(undescribed(self.seen)) if self.ledger is None else self.ledger

    @cached_property
    def side_data(self) -> SideData:
        """The whole tables and relations, of which the model may know only a part."""
        return self.given or SideData.of(self.seen, self.policy.options, adds_items=False)

    @property
    def cut(self) -> int | None:
        """The instant from which rows were held out by time, unless the model then learned them."""
        protocol = self.record.protocol
        if protocol.cut is None or protocol.before_refit:
            return None
        return pd.Timestamp(protocol.cut).value

    @property
    def is_live(self) -> bool:
        """Whether a server counts each posted event for all users, before any update."""
        return self.record.protocol.next and self.seen.time is not None

    @cached_property
    def tie_order(self) -> Tensor | None:
        """The items in the order of their ids, if an update has left their numbers out of it."""
        if not self.record.update.number:
            return None
        order = self.seen.items.sort_order()
        return None if (order.diff() == 1).all() else order

    def hashes(self) -> Tensor | None:
        """Compute one integer for each labelled row that the run has seen."""
        return self.unkept_hashes if self.seen.label is None else self.seen.hashes()

    def with_log(self, ledger: Ledger, side: SideData) -> "Contents":
        """Take on the log that `seen` was made of, without keeping anything twice."""
        seen, rows = self.seen, ledger.rows
        own = seen.users.features, seen.items.features, seen.relations
        given = side.users, side.items, side.relations
        same_side = all(one is other for one, other in zip(own, given, strict=True))
        same_rows = not ledger.marks and rows.checksums() == seen.checksums()
        same_rows = same_rows and rows.users.text.equals(seen.users.text)
        same_rows = same_rows and rows.items.text.equals(seen.items.text)
        rejected = (ledger if self.cut is None else ledger.before(self.cut)).rejected()
        return replace(
            self,
            ledger=None if same_rows else ledger,
            given=None if same_side else side,
            rejected=rejected if len(rejected) else None,
        )


def undescribed(events: Events) -> Events:
    """Take the tables, the relations and the target off some events."""
    users, items = (replace(ids, features=None) for ids in (events.users, events.items))
    return replace(events, users=users, items=items, relations=None, target=())
