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
from graphrec.data.overlap import end_of_exports
from graphrec.data.side_data import SideData
from graphrec.settings.data import DataOptions
from graphrec.settings.fields import parse
from graphrec.store.inputs import Fingerprint
from graphrec.store.posted import Absorbed


@dataclass(frozen=True)
class Contents:
    report: dict[str, Any]
    curve: list[dict[str, Any]]
    seen: Events  # all that the model's users are known to have done
    trained: Tensor  # which of those rows the model learned from
    fallback: Tensor  # each item's score for an unknown user
    held_out: Events | None = None  # what the figures were measured on, unless it was then learned
    negatives: Events | None = None  # those of sampled ranking
    arguments: dict[str, Any] = field(default_factory=dict)  # of the model's constructor
    merged: bool = False  # whether `seen` has only one timeless row a pair, as format 1 kept
    row_hashes: Tensor | None = None  # if merged, those of any labelled rows that it has seen
    trending_half_life: float | None = None  # in days, if `fallback` is the trending list
    inputs: list[Fingerprint] = field(default_factory=list)  # of the files that it was made from
    measured_on: tuple[Events, Events, Events] | None = None  # train, valid and test
    per_user: pd.DataFrame | None = None  # the figures of each user, who is its index

    ledger: Ledger | None = None  # the whole log, unless `seen` is just that
    given: SideData | None = None  # the tables and relations as given, unless `seen` has them so
    log_time: int = 0  # when the training's log was written, in nanoseconds since 1970
    item_table_time: int = 0  # the same for its item table
    rejected: Events | None = None  # the pairs that are never offered
    robots: Events | None = None  # the rows of users that the model does not learn from
    kinds: frozenset[str] | None = None  # those of the log, or None if the run did not keep them
    erasures: Erasures = field(default_factory=Erasures)
    absorbed: Absorbed = field(default_factory=Absorbed)
    fitted: bool = True  # false in a previous run whose weights went with an erased user

    @cached_property
    def learned(self) -> Events:
        return self.seen.select(self.trained)

    @cached_property
    def policy(self) -> IntakePolicy:
        return IntakePolicy(options_in(self.report), self.kinds, self.erasures)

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
        protocol = self.report["protocol"]
        text = None if protocol["before_refit"] else protocol.get("cut")
        return None if text is None else pd.Timestamp(text).value

    @cached_property
    def tie_order(self) -> Tensor | None:
        """The items in the order of their ids, if an update has left their numbers out of it."""
        order = (
            self.seen.items.sort_order() if self.report.get("update", {}).get("number") else None
        )
        return None if order is None or (order.diff() == 1).all() else order

    def hashes(self) -> Tensor | None:
        """One integer for each labelled row that the run has seen."""
        return self.row_hashes if self.seen.label is None else self.seen.hashes()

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


def options_in(report: dict[str, Any]) -> DataOptions:
    return DataOptions(**parse(DataOptions, report["data_options"], "data"))


def undescribed(events: Events) -> Events:
    """Take the tables and the relations off some events."""
    users, items = (replace(ids, features=None) for ids in (events.users, events.items))
    return replace(events, users=users, items=items, relations=None)
