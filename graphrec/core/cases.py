"""Held-out events as questions: what does this user have next, given all their events before it?"""

from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.ledger import with_weights
from graphrec.core.query import Histories, HistoryIndex, Query
from graphrec.core.stream import Moment, Stream
from graphrec.ops.pairs import expand_ranges
from graphrec.ops.sorting import distinct
from graphrec.ops.sparse import pointers


class Cases:
    """Each held-out target event that has an earlier event of its user. They are numbered from 0.

    Attributes:
        log: The known events and then the held-out ones, with new users and items last.
        order: The rows of `log` by user, then by time, and then by the order of the file.
        places: Each case's place in `order`. The cases are in the order of time, or of the file.
        user: Each case's user.
        item: Each case's answer.
        repeated: The number of events that are not asked for, as their user already had the item.
        is_live: Whether all held-out events come after the known ones. A model may then count
            what all users have done before each case.
    """

    def __init__(self, known: Events, held: Events, repeats: bool) -> None:
        times = known.time, held.time
        self.is_live = False
        if times[0] is not None and times[1] is not None and len(known) and len(held):
            self.is_live = bool(times[1].min() >= times[0].max())
        self.log = log = known.append(_with_columns_of(known, held))
        self.order = log.all_kinds.order()
        self.starts = pointers(log.user[self.order].long(), len(log.users))

        users, items = log.user[self.order].long(), log.item[self.order].long()
        self.is_target = log.positive[self.order]
        has_past = torch.arange(len(users)) > self.starts[users]
        is_asked = (self.order >= len(known)) & self.is_target & has_past
        self.repeated = 0
        if not repeats:
            is_new = _first_of_each(users * len(log.items) + items, self.is_target)
            self.repeated = int((is_asked & ~is_new).sum())
            is_asked &= is_new
        self.places = self.in_order_of_time(is_asked.nonzero().flatten())
        self.user, self.item = users[self.places], items[self.places]

    def __len__(self) -> int:
        return len(self.places)

    def in_order_of_time(self, places: Tensor) -> Tensor:
        """Sort some places of `order` by time, and then by the order of the file."""
        places = places[self.order[places].argsort()]
        if self.log.time is None:
            return places
        return places[self.log.time[self.order[places]].argsort(stable=True)]

    def earlier(self, cases: Tensor) -> tuple[Tensor, Tensor]:
        """List the events before each case, oldest first, as (row of `cases`, place in `order`)."""
        starts = self.starts[self.user[cases]]
        return expand_ranges(starts, self.places[cases] - starts)

    def had(self, cases: Tensor, target: bool = True) -> tuple[Tensor, Tensor]:
        """List each case's earlier events of the target kinds, or of the others, as (row, item)."""
        rows, places = self.earlier(cases)
        kept = self.is_target[places] == target
        return rows[kept], self.log.item[self.order[places[kept]]].long()


class Replay:
    """Makes the queries of some cases, for a model that has learned the events of `past`.

    Those must be numbered as the cases' known events are, and be the earliest of each user's.
    """

    def __init__(self, cases: Cases, past: HistoryIndex) -> None:
        self.cases, self.past = cases, past
        learned = past.events.user.bincount(minlength=len(cases.log.users))
        self._first_fresh = cases.starts[:-1] + learned  # each user's first place that is not
        self._is_learned = past.pairs.resized(len(learned) + 1).degree.cpu() > 0

    def query(self, cases: Tensor, live: bool = False) -> Query:
        """Ask with all earlier events. Only a `live` scorer gets the items that the model lacks."""
        users = self.users(cases)
        if not (live and self.cases.is_live):
            return self._query(users, cases, len(self.past.events.items))
        stream, positions = self._stream
        moment = Moment(stream, positions[self.cases.places[cases]])
        query = self._query(users, cases, stream.items)
        return replace(query, time=stream.now(moment.positions).to(self.past.device), live=moment)

    def is_blank(self, cases: Tensor, live: bool = False) -> Tensor:
        """Mark the cases whose `query` has an empty history, without gathering any."""
        first = self._first_readable[live and self.cases.is_live]
        return (first[self.cases.user[cases]] >= self.cases.places[cases]).to(self.past.device)

    def newcomers(self, cases: Tensor) -> Query:
        """Ask for new people, who have had only the events that the model has not learned."""
        users = torch.full_like(cases, -1)
        return self._query(users, cases, len(self.past.events.items), self._first_fresh)

    def users(self, cases: Tensor) -> Tensor:
        """Give the model's number of each case's user, or -1."""
        users = self.cases.user[cases]
        return users.where(self._is_learned[users], -1)

    def _query(
        self, users: Tensor, cases: Tensor, items: int, since: Tensor | None = None
    ) -> Query:
        users, now = users.to(self.past.device), self.past.now
        prefixes = _Prefixes(self.cases, self.past.all_kinds, items, since)
        history = Histories(prefixes, cases.to(users.device))
        return Query(users, history, None if now is None else torch.full_like(users, now))

    @cached_property
    def _first_readable(self) -> dict[bool, Tensor]:
        """Each user's first place that a history has: with the model's items alone, and live."""
        cases, log = self.cases, self.cases.log
        is_read = cases.is_target | self.past.all_kinds
        is_known = log.item[cases.order] < len(self.past.events.items)
        firsts = {}
        for live, kept in ((False, is_read & is_known), (True, is_read)):
            places, never = kept.nonzero().flatten(), torch.full((len(log.users),), len(kept))
            users = log.user[cases.order[places]].long()
            firsts[live] = never.scatter_reduce_(0, users, places, "amin")
        return firsts

    @cached_property
    def _stream(self) -> tuple[Stream, Tensor]:
        """The target events that are not learned, and the position of each place of `order`."""
        cases, log = self.cases, self.cases.log
        targets = cases.is_target.nonzero().flatten()
        rows = cases.order[targets]
        users, items = log.user[rows].long(), log.item[rows].long()
        previous = torch.full((len(cases.order),), -1)
        previous[targets[1:]] = items[:-1].where(users[1:] == users[:-1], -1)

        fresh = cases.in_order_of_time(targets[targets >= self._first_fresh[users]])
        rows = cases.order[fresh]
        stream = Stream(
            log.item[rows].long(),
            previous[fresh],
            log.columns["time"][rows],
            with_weights(log).columns["weight"][rows],
            items=len(log.items),
            start=int(self.past.events.columns["time"].max()),
        )
        positions = torch.zeros_like(previous).index_copy_(0, fresh, torch.arange(len(fresh)))
        return stream, positions


class _Prefixes:
    """The events before each case, on the first `items` items, as the source of a `Histories`."""

    def __init__(self, cases: Cases, all_kinds: bool, items: int, since: Tensor | None) -> None:
        self.cases, self.all_kinds, self.items, self.since = cases, all_kinds, items, since

    def events_of(self, keys: Tensor) -> dict[str, Tensor]:
        cases = self.cases
        row, places = cases.earlier(keys)
        kept = cases.log.item[cases.order[places]] < self.items
        if not self.all_kinds:
            kept &= cases.is_target[places]
        if self.since is not None:
            kept &= places >= self.since[cases.user[keys]][row]
        return cases.log.cells_of(cases.order[places[kept]]) | {"row": row[kept]}

    def pairs_of(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        events = self.events_of(keys.cpu())
        pairs = distinct(events["row"] * self.items + events["item"]).to(keys.device)
        return pairs // self.items, pairs % self.items


def _with_columns_of(known: Events, held: Events) -> Events:
    """Let a test part have times and weights just if the known events do. It comes after them."""
    time, weight = None, None
    if known.time is not None:
        time = known.time.max().repeat(len(held)) if held.time is None else held.time
    if known.weight is not None:
        weight = with_weights(held).weight
    return replace(held, time=time, weight=weight)


def _first_of_each(keys: Tensor, among: Tensor) -> Tensor:
    """Mark the first place of each key, among some places."""
    places = among.nonzero().flatten()
    ordered, order = keys[places].sort(stable=True)
    is_first = ordered.diff(prepend=ordered[:1] - 1) != 0
    return torch.zeros_like(among).index_fill_(0, places[order[is_first]], True)
