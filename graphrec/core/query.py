"""A question to a fitted model: who is asking, when, and what they have had so far."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import pyarrow as pa
import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.stream import Moment
from graphrec.ops.pairs import PairSet, expand_ranges
from graphrec.ops.sparse import pointers


class HistorySource(Protocol):
    """Gathers histories by their keys, which are users or cases."""

    def pairs_of(self, keys: Tensor, /) -> tuple[Tensor, Tensor]: ...

    def events_of(self, keys: Tensor, /) -> dict[str, Tensor]: ...


class Histories:
    """What the users of a query have had. It is gathered on first use, on the model's device.

    `rows`, `items`, `times` and `weights` have one entry for each positive event, repeats
    included. They are grouped by row of the query, and within a row the oldest comes first.
    Under a target, they include the other kinds only for a model that learns from those.
    """

    def __init__(self, index: HistorySource, users: Tensor) -> None:
        self._index, self._users = index, users
        self._was_selected_from = False

    @cached_property
    def pairs(self) -> tuple[Tensor, Tensor]:
        """The distinct items, as (row of the query, item), sorted."""
        return self._index.pairs_of(self._users)

    @property
    def was_read(self) -> bool:
        """Whether anything has been gathered."""
        return self._was_selected_from or "pairs" in vars(self) or "_events" in vars(self)

    def select(self, rows: Tensor) -> "Histories":
        """Take the histories of some rows. They count as read."""
        self._was_selected_from = True
        return Histories(self._index, self._users[rows.to(self._users.device)])

    def by_pair(self, values: Tensor, reduce: str = "sum") -> Tensor:
        """Fold a value for each event into one for each of `pairs`, by `sum`, `amin` or `amax`."""
        folded = values.new_zeros(len(self.pairs[0]))
        return folded.scatter_reduce_(0, self._pair_of_event, values, reduce, include_self=False)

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

    @property
    def kinds(self) -> Tensor | None:
        """Each event's place in the `kinds` of the model's events, or -1. Or None."""
        return self._events.get("kind")

    @property
    def is_target(self) -> Tensor:
        """Which events are of a target kind. Without a target, all are."""
        return self._events.get("is_target", torch.ones_like(self.rows, dtype=torch.bool))

    def steps_back(self) -> Tensor:
        """Count, for each event, the later ones of its row. The latest has 0."""
        ends = pointers(self.rows, len(self._users))[1:]
        return ends[self.rows] - 1 - torch.arange(len(self.rows), device=self.rows.device)

    def last_targets(self) -> Tensor:
        """Give the item of each row's latest target event, or -1."""
        events = self.is_target.nonzero().flatten()
        last = torch.full_like(self._users, -1)
        last.scatter_reduce_(0, self.rows[events], events, "amax")
        return torch.cat([self.items, last.new_tensor([-1])])[last]

    @cached_property
    def _events(self) -> dict[str, Tensor]:
        columns = self._index.events_of(self._users.cpu())
        return {name: cells.to(self._users.device) for name, cells in columns.items()}

    @cached_property
    def _pair_of_event(self) -> Tensor:
        rows, items = self.pairs
        return torch.searchsorted((rows << 32) + items, (self.rows << 32) + self.items)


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
        live: What all users have done since the fit. Only a scorer that is `live` may get it.
    """

    users: Tensor
    history: Histories
    time: Tensor | None = None
    context: pa.Table | None = None
    live: Moment | None = None

    def __len__(self) -> int:
        return len(self.users)

    def select(self, rows: Tensor) -> "Query":
        """Take some of the rows, by their numbers, to score a large query in parts."""
        time = None if self.time is None else self.time[rows]
        context = None if self.context is None else self.context.take(rows.tolist())
        live = self.live and self.live._replace(positions=self.live.positions[rows.cpu()])
        return Query(self.users[rows], self.history.select(rows), time, context, live)

    @property
    def new_rows(self) -> list[int]:
        """The rows that are someone new."""
        return [row for row, user in enumerate(self.users.tolist()) if user < 0]


class Fresh(NamedTuple):
    """One person's events that a model has not learned from. A time of None is the latest."""

    items: Tensor
    times: Sequence[int | None]
    weights: Sequence[float]
    kinds: Sequence[str]  # "" stands for the target

    @classmethod
    def of(
        cls,
        items: Sequence[int],
        times: Sequence[int | None],
        weights: Sequence[float],
        kinds: Sequence[str] = (),
    ) -> Self:
        return cls(torch.tensor(items), times, weights, kinds or [""] * len(items))


class HistoryIndex:
    """The events that a model has learned from, arranged by user to make its queries.

    Attributes:
        cut: The instant of a split by time, or None.
        now: The moment of asking: the cut, or else the last event's time. None without times.
        tie_order: The items in the order that breaks ties, if that is not their own.
        all_kinds: Whether histories also have the events that are of no target kind.
    """

    def __init__(
        self,
        events: Events,
        device: torch.device,
        cut: int | None = None,
        tie_order: Tensor | None = None,
        all_kinds: bool = False,
    ) -> None:
        self.events, self.device, self.tie_order = events, device, tie_order
        self.all_kinds = all_kinds
        self._listed = events.all_kinds if all_kinds else events
        self.cut = self.now = cut
        if cut is None and events.time is not None and len(events):
            self.now = int(events.time.max())

    def seeing(self, all_kinds: bool) -> "HistoryIndex":
        """Give the index whose histories have all kinds of event, or only the target's."""
        if not self.events.target or all_kinds == self.all_kinds:
            return self
        return HistoryIndex(self.events, self.device, self.cut, self.tie_order, all_kinds)

    def query(self, users: Tensor) -> Query:
        """Ask for some known users."""
        return self._query(self, users)

    def continued(self, user: int, new: Fresh) -> Query:
        """Ask for one user who has had new events since, or with -1 for someone new."""
        return self._query(_ExtendedHistory(self, user, new), torch.tensor([user]))

    @cached_property
    def pairs(self) -> PairSet:
        """Each user's distinct items. The user -1 finds an extra last row, which is empty."""
        graph = self._listed.graph()
        return graph.by_user(self.device).resized(len(graph.users) + 1)

    def pairs_of(self, users: Tensor) -> tuple[Tensor, Tensor]:
        return self.pairs.select(users)

    def events_of(self, users: Tensor) -> dict[str, Tensor]:
        """Gather the columns of the users' events, and as `row` each one's place in `users`."""
        order, starts = self._by_user
        users = users % (len(starts) - 1)
        row, places = expand_ranges(starts[users], starts[users + 1] - starts[users])
        return self.events.cells_of(order[places]) | {"row": row}

    @cached_property
    def _by_user(self) -> tuple[Tensor, Tensor]:
        """The events in their `order`, and where each user's start. -1 has none here too."""
        order = self._listed.order()
        return order, pointers(self.events.user[order].long(), len(self.events.users) + 1)

    def _query(self, index: HistorySource, users: Tensor) -> Query:
        users = users.to(self.device)
        time = None if self.now is None else torch.full_like(users, self.now)
        return Query(users, Histories(index, users), time)


class _ExtendedHistory:
    """One user's learned events and their new ones. Every row of a query gets this history."""

    def __init__(self, learned: HistoryIndex, user: int, new: Fresh) -> None:
        self.learned, self.user, self.new = learned, user, new

    def pairs_of(self, users: Tensor) -> tuple[Tensor, Tensor]:
        items = self.new.items.to(users.device)
        if self.user >= 0:
            items = torch.cat([self.learned.pairs.row(self.user), items])
        items = items.unique()
        rows = torch.arange(len(users), device=users.device).repeat_interleave(len(items))
        return rows, items.repeat(len(users))

    def events_of(self, users: Tensor) -> dict[str, Tensor]:
        learned = self.learned.events_of(torch.tensor([self.user]))
        new = {"item": self.new.items.int(), "weight": torch.tensor(self.new.weights)}
        new |= self._new_kinds(self.learned.events)
        if self.learned.now is not None:
            new["time"] = self._new_times(self.learned.now)
        columns = {name: torch.cat([learned[name], new[name]]) for name in new if name in learned}

        order = torch.arange(len(columns["item"]))
        if "time" in columns:
            order = columns["time"].argsort(stable=True)
        repeated = {name: cells[order].repeat(len(users)) for name, cells in columns.items()}
        return repeated | {"row": torch.arange(len(users)).repeat_interleave(len(order))}

    def _new_kinds(self, learned: Events) -> dict[str, Tensor]:
        places = {kind: place for place, kind in enumerate(learned.kinds)}
        if learned.target:
            places[""] = places.get(learned.target[0], -1)
        kinds = torch.tensor([places.get(kind, -1) for kind in self.new.kinds])
        is_target = torch.tensor([kind in ("", *learned.target) for kind in self.new.kinds])
        return {"kind": kinds.int(), "is_target": is_target}

    def _new_times(self, now: int) -> Tensor:
        """Date the undated events after all others, a nanosecond apart to keep their order."""
        times = self.new.times
        latest = max([now, *(time for time in times if time is not None)])
        return torch.tensor([latest + n if at is None else at for n, at in enumerate(times, 1)])
