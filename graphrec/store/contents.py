"""All that a run stores besides its weights."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pandas as pd
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.ledger import Ledger
from graphrec.core.report import Report
from graphrec.data.erasures import Erasures
from graphrec.data.intake import IntakePolicy
from graphrec.data.overlap import end_of_exports
from graphrec.data.side_data import SideData
from graphrec.store.inputs import Provenance
from graphrec.store.posted import Absorbed
from graphrec.store.run_record import RunRecord


@dataclass(frozen=True)
class Contents:
    """A run's record, its rows, and what it needs in order to answer and to be updated.

    Attributes:
        curve: A row of figures for each epoch.
        seen: All that the model's users are known to have done.
        trained: Marks those of the rows that the model learned from.
        fallback: Each item's score for an unknown user.
        trending_half_life: In days, if `fallback` is the trending list.
        has_segments: Whether an unknown user with features gets the list of their segment.
        arguments: The keywords of the model's constructor.
        fitted: False in a previous run whose weights were deleted with an erased user.

        held_out: The rows that the figures were measured on, unless the model then learned them.
        negatives: Those of sampled ranking.
        measured_on: The training, validation and test rows, where the other fields do not tell.
        per_user: The figures of each user, indexed by id.

        ledger: The whole log, unless `seen` is just that.
        given: The tables and relations as they were given, unless `seen` has them so.
        rejected: The pairs that are never offered.
        robots: The rows of the users that the model does not learn from.
        unkept_hashes: The hashes of labelled rows that the model learned, and the run did not keep.
        kinds: The kinds of event in the log, or None if the run did not keep them.
        absorbed: What the run has read of its event stores.
    """

    record: RunRecord
    curve: list[dict[str, Any]]
    seen: Events
    trained: Tensor
    fallback: Tensor
    trending_half_life: float | None = None
    has_segments: bool = True
    arguments: dict[str, Any] = field(default_factory=dict)
    fitted: bool = True

    held_out: Events | None = None
    negatives: Events | None = None
    measured_on: tuple[Events, Events, Events] | None = None
    per_user: pd.DataFrame | None = None

    ledger: Ledger | None = None
    given: SideData | None = None
    rejected: Events | None = None
    robots: Events | None = None
    unkept_hashes: Tensor | None = None
    kinds: frozenset[str] | None = None
    erasures: Erasures = field(default_factory=Erasures)
    absorbed: Absorbed = field(default_factory=Absorbed)
    provenance: Provenance = field(default_factory=Provenance)

    @cached_property
    def report(self) -> Report:
        """The record as users get it."""
        return self.record.to_report()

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
    def end_of_exports(self) -> int:
        return end_of_exports(self.log)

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
    """Take the tables and the relations off some events."""
    users, items = (replace(ids, features=None) for ids in (events.users, events.items))
    return replace(events, users=users, items=items, relations=None)
