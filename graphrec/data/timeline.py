"""What was known at an instant. A fit at a cut in time gets its data from here."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.ids import is_among
from graphrec.core.ledger import POSTED, Ledger
from graphrec.data import outliers
from graphrec.data.intake import IntakePolicy
from graphrec.data.side_data import SideData
from graphrec.settings.data import DataOptions

ROBOT, BURST, THINNED = "user with far too many rows", "burst of repeats", "below --min-count"


class Settled(NamedTuple):
    """A ledger's rows as a model learns them."""

    events: Events  # without side data
    set_aside: dict[str, Tensor]  # by cause, a mask of the ledger's rows that it does not learn
    wild_weights: Tensor  # the places in the ledger of the rows whose weight was lowered
    stray_times: Tensor  # those of the rows that were moved back from long after the log's end


@dataclass(frozen=True)
class Timeline:
    """A log with its side data, which can be rewound to any instant."""

    ledger: Ledger
    policy: IntakePolicy
    side: SideData
    established: Events | None = None  # a run's events, whose ids stay whatever `min_count` says

    @classmethod
    def of(cls, events: Events, options: DataOptions, adds_items: bool = False) -> Self:
        """Make the timeline of rows that have been filtered and weighed already."""
        return cls(Ledger.of(events), IntakePolicy(), SideData.of(events, options, adds_items))

    def at(self, cut: int | None = None) -> Events:
        """Give all that a fit may see at a cut in time, or without one at the log's end.

        The events, the returns that cancel them, the counts behind `min_count`, the user and item
        tables, and any further edges are all cut together.
        """
        return self.described(self.rewound(cut).settle().events, cut)

    def described(self, events: Events, cut: int | None) -> Events:
        """Attach to some events the side data that was known at a cut."""
        side = self.side
        if cut is not None and not side.is_empty:
            side = side.before(cut, self.ledger.before(cut).rows.compact())
        return side.describe(events)

    def rewound(self, cut: int | None) -> Self:
        return self if cut is None else replace(self, ledger=self.ledger.before(cut))

    def settle(self) -> Settled:
        """Apply the returns, the bounds on any one user or row, and `min_count`."""
        events, kept = self.ledger.standing()
        set_aside: dict[str, Tensor] = {}

        def leave_out(cause: str, unwanted: Tensor) -> None:
            nonlocal events, kept
            if unwanted.any():
                set_aside[cause] = torch.zeros_like(kept).masked_scatter_(kept, unwanted)
                events, kept = events.select(~unwanted), kept & ~set_aside[cause]

        if events.label is None:
            # An update may have set the weight of a kind to 0, after its rows were admitted.
            leave_out("event weight 0", events.of_kinds(self.policy.options.weightless_kinds))
            leave_out(ROBOT, outliers.of_robots(events))
            leave_out(BURST, outliers.in_bursts(events))
            if self.policy.options.min_count > 1:
                leave_out(THINNED, self._outside_the_core(events, kept))
        events, weights = outliers.with_sane_weights(events)
        events, times = outliers.with_sane_times(events)
        events = self.policy.targeted(self.policy.weighed(events).compact())
        places = kept.nonzero().flatten() if len(weights) or len(times) else weights
        return Settled(events, set_aside, places[weights], places[times])

    def robots(self, settled: Settled) -> Events | None:
        """Give the rows of the users that no model learns from, whose own lists still need them."""
        if ROBOT not in settled.set_aside:
            return None
        rows = self.ledger.rows.select(settled.set_aside[ROBOT])
        return Events(rows.users, rows.items, rows.user, rows.item).compact()

    def unthinned(self) -> Self:
        """The same log without `min_count`, whose counts must not decide where it is cut."""
        options = replace(self.policy.options, min_count=1)
        return replace(self, policy=replace(self.policy, options=options))

    def _outside_the_core(self, events: Events, kept: Tensor) -> Tensor:
        """Drop users and items with too few partners, again and again until none is left."""
        least, graph = self.policy.options.min_count, events.graph()
        posted = events.select(self.ledger.origin[kept] == POSTED)  # a post is always learned
        exempt = [posted.compact(), *([self.established] if self.established else [])]
        users = torch.zeros(len(events.users), dtype=torch.bool)
        items = torch.zeros(len(events.items), dtype=torch.bool)
        for rows in exempt:
            users |= torch.tensor(is_among(events.users.text, rows.users.text))
            items |= torch.tensor(is_among(events.items.text, rows.items.text))
        user, item, pairs = graph.pair_users(), graph.item, torch.arange(len(graph))
        while len(pairs):
            enough = users[user] | (user.bincount()[user] >= least)
            enough &= items[item] | (item.bincount()[item] >= least)
            if enough.all():
                break
            user, item, pairs = user[enough], item[enough], pairs[enough]
        return events.rows_of(torch.ones(len(graph), dtype=torch.bool).index_fill_(0, pairs, False))
