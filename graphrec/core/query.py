"""A question to a fitted model: who is asking, when, and what they have had so far."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.ids import Ids
from graphrec.ops.pairs import PairSet, expand_ranges
from graphrec.ops.sparse import pointers


class Histories:
    """What the users of a query have had. It is gathered on first use, on the model's device.

    `rows`, `items`, `times` and `weights` have one entry for each positive event, repeats
    included. They are grouped by row of the query, and within a row the oldest comes first.
    """

    def __init__(self, past: "Past", users: Tensor) -> None:
        self._past, self._users, self._lent = past, users, False

    @cached_property
    def pairs(self) -> tuple[Tensor, Tensor]:
        """The distinct items, as (row of the query, item), sorted."""
        return self._past.pairs.select(self._users)

    @property
    def was_read(self) -> bool:
        """Whether anything has been gathered."""
        return self._lent or "pairs" in vars(self) or "_events" in vars(self)

    def select(self, rows: Tensor) -> "Histories":
        """Take the histories of some rows. They count as read."""
        self._lent = True
        return Histories(self._past, self._users[rows.to(self._users.device)])

    def of(self, row: int) -> Tensor:
        """Return the distinct items of one row of the query."""
        return self.pairs[1][self.pairs[0] == row]

    @property
    def rows(self) -> Tensor:
        """Each event's row of the query."""
        return self._events["row"]

    @property
    def items(self) -> Tensor:
        """Each event's item."""
        return self._events["item"].long()

    @property
    def times(self) -> Tensor | None:
        """Each event's time in nanoseconds since 1970, or None if the log has no times."""
        return self._events.get("time")

    @property
    def weights(self) -> Tensor | None:
        """Each event's weight. None means that each weighs 1."""
        return self._events.get("weight")

    @cached_property
    def _events(self) -> dict[str, Tensor]:
        (order, starts), users = self._past.timeline, self._users.cpu()
        row, places = expand_ranges(starts[users], starts.diff()[users])
        columns = {name: rows[order[places]] for name, rows in self._past.events.columns.items()}
        return {name: rows.to(self._past.device) for name, rows in (columns | {"row": row}).items()}


@dataclass(frozen=True)
class Query:
    """Some users to score, a row each.

    Attributes:
        users: int64, of shape (b), on the model's device. -1 is someone new, who has no row in
            any table of the model and must be scored from `history`.
        history: What each of them has had.
        time: int64, of shape (b): the moment of asking, in nanoseconds since 1970. It is the cut
            under a time split, and otherwise the last time that the model has seen. Or None.
        context: The other columns of each row, where a caller gives them.
    """

    users: Tensor
    history: Histories
    time: Tensor | None = None
    context: pa.Table | None = None

    def __len__(self) -> int:
        return len(self.users)

    def select(self, rows: Tensor) -> "Query":
        """Take some of the rows, by their numbers, to score a large query in parts."""
        time = None if self.time is None else self.time[rows]
        context = None if self.context is None else self.context.take(rows.tolist())
        return Query(self.users[rows], self.history.select(rows), time, context)

    @property
    def new_rows(self) -> list[int]:
        """The rows that are someone new."""
        return [row for row, user in enumerate(self.users.tolist()) if user < 0]


class Past:
    """The events that a model has learned from, arranged to make its queries."""

    def __init__(self, events: Events, device: torch.device, cut: int | None = None) -> None:
        self.events, self.device, self.now = events, device, cut
        if cut is None and events.time is not None and len(events):
            self.now = int(events.time.max())

    @cached_property
    def pairs(self) -> PairSet:
        graph = self.events.graph()  # -1 finds the extra row, which is empty
        return PairSet(graph.pairs.to(self.device), len(graph.users) + 1, len(graph.items))

    @cached_property
    def timeline(self) -> tuple[Tensor, Tensor]:
        """The positive rows by user and then by time, and where each user's start."""
        events, order = self.events, self.events.positive.nonzero().flatten()
        for key in (events.user,) if events.time is None else (events.time, events.user):
            order = order[key[order].argsort(stable=True)]
        return order, pointers(events.user[order].long(), len(events.users) + 1)

    def query(self, users: Tensor) -> Query:
        users = users.to(self.device)
        return Query(users, Histories(self, users), self._moment(users))

    def newcomer(self, items: Tensor) -> Query:
        """Ask for someone new, who has just had these items, in this order."""
        users, item = torch.tensor([-1], device=self.device), items.cpu()
        nobody, time = Ids(pd.Index(["new"])), self._moment(item)
        if time is not None:  # a nanosecond apart, which keeps their order
            time -= torch.arange(len(item)).flip(0)
        own = Events(nobody, self.events.items, torch.zeros_like(item).int(), item.int(), time)
        return Query(users, Histories(Past(own, self.device), users + 1), self._moment(users))

    def _moment(self, like: Tensor) -> Tensor | None:
        return None if self.now is None else torch.full_like(like, self.now)
