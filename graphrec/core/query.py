"""A question to a fitted model: who is asking, when, and what they have had so far."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import pyarrow as pa
import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.ops.pairs import PairSet, expand_ranges
from graphrec.ops.sparse import pointers


class Histories:
    """What the users of a query have had. It is gathered on first use, on the model's device.

    `rows`, `items`, `times` and `weights` have one entry for each positive event, repeats
    included. They are grouped by row of the query, and within a row the oldest comes first.
    """

    def __init__(self, past: "HistoryIndex | _Continued", users: Tensor) -> None:
        self._past, self._users, self._lent = past, users, False

    @cached_property
    def pairs(self) -> tuple[Tensor, Tensor]:
        """The distinct items, as (row of the query, item), sorted."""
        return self._past.pairs_of(self._users)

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
        columns = self._past.events_of(self._users.cpu())
        return {name: rows.to(self._users.device) for name, rows in columns.items()}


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


class Fresh(NamedTuple):
    """One person's events that a model has not learned from. A time of None is the latest."""

    items: Tensor
    times: Sequence[int | None]
    weights: Sequence[float]

    @classmethod
    def of(
        cls, items: Sequence[int], times: Sequence[int | None], weights: Sequence[float]
    ) -> Self:
        return cls(torch.tensor(items), times, weights)


class HistoryIndex:
    """The events that a model has learned from, arranged to make its queries.

    `tie_order` lists the items in the order that breaks ties, if that is not their own.
    """

    def __init__(
        self,
        events: Events,
        device: torch.device,
        cut: int | None = None,
        tie_order: Tensor | None = None,
    ) -> None:
        self.events, self.device, self.now, self.tie_order = events, device, cut, tie_order
        if cut is None and events.time is not None and len(events):
            self.now = int(events.time.max())

    @cached_property
    def pairs(self) -> PairSet:
        graph = self.events.graph()  # -1 finds the extra row, which is empty
        return graph.by_user(self.device).resized(len(graph.users) + 1)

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

    def continued(self, user: int, fresh: Fresh) -> Query:
        """Ask for one user who has had more since, or with -1 for someone new."""
        users = torch.tensor([user], device=self.device)
        return Query(users, Histories(_Continued(self, user, fresh), users), self._moment(users))

    def pairs_of(self, users: Tensor) -> tuple[Tensor, Tensor]:
        return self.pairs.select(users)

    def events_of(self, users: Tensor) -> dict[str, Tensor]:
        order, starts = self.timeline
        users = users % (len(starts) - 1)
        row, places = expand_ranges(starts[users], starts[users + 1] - starts[users])
        rows = order[places]
        return {name: cells[rows] for name, cells in self.events.columns.items()} | {"row": row}

    def _moment(self, like: Tensor) -> Tensor | None:
        return None if self.now is None else torch.full_like(like, self.now)


class _Continued:
    """One user's past and their fresh events. Every row of a query gets the same."""

    def __init__(self, past: HistoryIndex, user: int, fresh: Fresh) -> None:
        self.past, self.user, self.fresh = past, user, fresh

    def pairs_of(self, users: Tensor) -> tuple[Tensor, Tensor]:
        items = self.fresh.items.to(users.device)
        if self.user >= 0:
            items = torch.cat([self.past.pairs.row(self.user), items])
        items = items.unique()
        return _rows(users, len(items)), items.repeat(len(users))

    def events_of(self, users: Tensor) -> dict[str, Tensor]:
        earlier, (items, times, weights) = (
            self.past.events_of(torch.tensor([self.user])),
            self.fresh,
        )
        added = {"item": items.int(), "weight": torch.tensor(weights)}
        if (now := self.past.now) is not None:  # a nanosecond apart, which keeps their order
            latest = max([now, *(time for time in times if time is not None)])
            stamps = [latest + n if time is None else time for n, time in enumerate(times, 1)]
            added["time"] = torch.tensor(stamps)
        columns = {k: torch.cat([earlier[k], v]) for k, v in added.items() if k in earlier}
        count = len(columns["item"])
        order = columns["time"].argsort(stable=True) if "time" in columns else torch.arange(count)
        order = order.repeat(len(users))
        return {name: cells[order] for name, cells in columns.items()} | {
            "row": _rows(users, count)
        }


def _rows(users: Tensor, each: int) -> Tensor:
    return torch.arange(len(users), device=users.device).repeat_interleave(each)
