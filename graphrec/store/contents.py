"""All that a run stores besides its weights."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.ledger import Ledger
from graphrec.store.inputs import Fingerprint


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
    ledger: Ledger | None = None  # the whole log with its returns, if it has quantities
    absorbed: dict[str, int] = field(default_factory=dict)  # by event store, the last row learned
    measured_on: tuple[Events, Events, Events] | None = None  # if refitted: train, valid, test
    per_user: pd.DataFrame | None = None  # the figures of each user, who is its index

    @cached_property
    def learned(self) -> Events:
        return self.seen.select(self.trained)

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
