"""What a run knows of each user: their items, their rejections and their segment."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.features.terms import segment_values
from graphrec.core.ids import own_spelling
from graphrec.core.ledger import UNDATED
from graphrec.core.query import Fresh, HistoryIndex
from graphrec.evaluation.ranking import no_pairs
from graphrec.models.solved.trending import faded_weights
from graphrec.ops.pairs import PairSet
from graphrec.ops.sparse import pointers
from graphrec.serving.catalogue import NO_ITEMS, Catalogue
from graphrec.store.contents import Contents

NEWCOMER = "(history)"  # the `user` of a list made from a history alone
ANONYMOUS = "(anonymous)"  # and of one made from nothing
_MOST_RECENT = 1000  # of one user's events, that a list is scored from
_PRIOR_EVENTS = 20  # a segment with few events stays close to everyone's list
_CACHED_SEGMENTS = 256

Segment = tuple[tuple[str, str], ...]  # a user's value in each column that has one


class RecentEvent(NamedTuple):
    """An event that the model has not learned. With no `time`, it is the user's latest."""

    item: int
    time: int | None = None
    weight: float = 1.0
    rejects: bool = False
    kind: str = ""  # in lower case; without one, it is a target event


RecentEvents = Sequence[RecentEvent]


class UserProfile(NamedTuple):
    """The person whom a list is for."""

    id: str  # as the list will show it
    number: int  # the model's, or -1
    seen: np.ndarray  # all items that they have had, by a target event
    recent: tuple[int, ...]  # the items of their recent events, of the kinds that the model reads
    fresh: Fresh | None  # those of the recent events whose items the model can read
    rejected: np.ndarray  # the items that they are never offered

    @property
    def is_unknown(self) -> bool:
        return self.number < 0 and not self.recent


class Users:
    """Finds a run's users by the caller's own ids."""

    def __init__(self, contents: Contents, past: HistoryIndex) -> None:
        self._contents, self._past = contents, past
        self.ids = contents.seen.users.text
        self.seen = contents.seen.graph().by_user(past.device)
        self._starts, self._seen_items = self.seen.rowptr.cpu().numpy(), self.seen.col.cpu().numpy()
        self._rejected = None if contents.rejected is None else _OutsideRows(contents.rejected)
        robots = contents.robots
        robots = None if robots is None else contents.policy.targeted(robots).targets()
        self._robots = None if robots is None else _OutsideRows(robots)
        # Asked for the next event, a model also gets the rows that were kept for validation.
        self._unlearned = None
        if contents.record.protocol.next and not contents.trained.all():
            rows = contents.seen.select(~contents.trained)
            self._unlearned = HistoryIndex(rows, torch.device("cpu"), all_kinds=True)

    @property
    def have_unlearned_rows(self) -> bool:
        """Whether known users may have fresh events, even with no post and no `history`."""
        return self._unlearned is not None

    def number_of(self, user: str) -> int:
        """Return the model's number for a user, or -1."""
        place = self.place_of(user)
        return place if place >= 0 and self._is_learned[place] else -1

    def place_of(self, user: str) -> int:
        """Return a user's place in `ids`, or -1. The model may have learned none of their rows."""
        place = self._places.get(user)
        return self._places.get(self.own_spelling(user), -1) if place is None else place

    def is_robot(self, user: str) -> bool:
        return bool(self._robots and user in self._robots.users)

    @cached_property
    def _places(self) -> dict[str, int]:
        """A user with no interactions, such as a matrix's empty row, counts as unknown."""
        degrees = self._contents.seen.all_kinds.graph().user_degrees().tolist()
        return {user: place for place, user in enumerate(self.ids.tolist()) if degrees[place]}

    @cached_property
    def _is_learned(self) -> np.ndarray:
        if self._contents.seen.target or self._contents.record.protocol.next:
            return self._past.pairs.degree.cpu().numpy() > 0
        return np.ones(len(self.ids), bool)

    @cached_property
    def in_log(self) -> frozenset[str]:
        """Every user of the run's log, as it spells them. The model may not know them all."""
        return frozenset(self._contents.seen.users.append(self._contents.log.rows.users).tolist())

    @cached_property
    def segments(self) -> "Segments | None":
        contents = self._contents
        if contents.side_data.users is None or not contents.has_segments or contents.is_live:
            return None
        validated = contents.record.protocol.part == "validation"
        known = contents.learned if validated else contents.seen
        return Segments(known, contents.side_data.users, contents.trending_half_life or 0.0)

    def segment_of(self, user: str) -> Segment:
        return self.segments.of(user) if self.segments else ()

    def everyone(self) -> list[str]:
        users, robots = self._contents.seen.users, self._contents.robots
        users = users if robots is None else users.append(robots.users)
        return users.text[~users.unlisted.numpy()].tolist()

    def own_spelling(self, user: str) -> str:
        """Spell a user's id as the run's log does."""
        own = own_spelling(user, self.in_log)
        return user if own != user and self._contents.erasures.tell_from_its_twin(user) else own

    def has_outside_rows(self, user: str) -> bool:
        """Whether the run keeps rows of this user that the model has not learned."""
        tables = [rows for rows in (self._rejected, self._robots) if rows]
        return any(own_spelling(user, rows.users) in rows.users for rows in tables)

    def profile(
        self, user: str | None, events: RecentEvents, catalogue: Catalogue, readable_items: int
    ) -> UserProfile:
        """Look a user up, and add their recent events. With no `user`, it is someone new."""
        number, place, seen, rejected_at = -1, -1, NO_ITEMS, {}
        if user is not None:
            number, place = self.number_of(user), self.place_of(user)
            if self._robots:
                items = self._robots.last_times(self.own_spelling(user), catalogue)
                events = [*map(RecentEvent, items), *events]
            if self._rejected:
                rejected_at = self._rejected.last_times(self.own_spelling(user), catalogue)
        if place >= 0:
            start, end = self._starts[place : place + 2]
            seen = self._seen_items[start:end].astype(np.int64)

        had = [event for event in events if not event.rejects]
        rejections = [event for event in events if event.rejects]
        rejected = self._still_rejected(number, rejected_at, rejections, had)
        had = [*self._unlearned_events(place), *had]
        targets = [event for event in had if self.is_target(event.kind)]
        if targets:
            seen = np.union1d(seen, [event.item for event in targets])
        read = (had if self._past.all_kinds else targets)[-_MOST_RECENT:]
        recent = tuple(event.item for event in read)
        shown = NEWCOMER if user is None else user
        return UserProfile(shown, number, seen, recent, _as_fresh(read, readable_items), rejected)

    def is_target(self, kind: str) -> bool:
        target = self._contents.seen.target
        return not (target and kind) or kind in target

    def barred(self, catalogue: Catalogue, include_seen: bool) -> PairSet:
        """Give the items that each known user is not offered."""
        seen = self.seen.resized(self.seen.rows, len(catalogue.items))
        if self._rejected is None:
            return no_pairs(seen) if include_seen else seen
        pairs = self._rejected.pairs_among(self, catalogue)
        if not include_seen:
            pairs = torch.cat([pairs, self._contents.seen.graph().pairs], 1)
        return PairSet.of(pairs.to(self._past.device), seen.rows, seen.columns)

    def _unlearned_events(self, place: int) -> list[RecentEvent]:
        if self._unlearned is None or place < 0:
            return []
        columns = self._unlearned.events_of(torch.tensor([place]))
        cells = {name: column.tolist() for name, column in columns.items()}
        count, names = len(cells["item"]), self._contents.seen.kinds
        times, weights = cells.get("time", [None] * count), cells.get("weight", [1.0] * count)
        kinds = [names[kind] for kind in cells.get("kind", [])] or [""] * count
        return list(map(RecentEvent, cells["item"], times, weights, [False] * count, kinds))

    def _still_rejected(
        self, number: int, rejected_at: dict[int, int], rejections: RecentEvents, had: RecentEvents
    ) -> np.ndarray:
        """List the items that a user has rejected, and has not had again since."""
        for item, time, *_ in rejections:
            rejected_at[item] = max(time or UNDATED, rejected_at.get(item, UNDATED))
        if rejections and number >= 0 and self._past.now is not None:
            # A rejection may be posted late, with a time before an event that the model learned.
            learned = self._past.events_of(torch.tensor([number]))
            had = [*had, *map(RecentEvent, learned["item"].tolist(), learned["time"].tolist())]
        for item, time, *_ in had:
            if item in rejected_at and (time is None or time > rejected_at[item]):
                del rejected_at[item]
        return np.fromiter(rejected_at, np.int64, len(rejected_at))


def _as_fresh(events: list[RecentEvent], readable_items: int) -> Fresh | None:
    readable = [event for event in events if event.item < readable_items]
    if not readable:
        return None
    items, times, weights, _, kinds = zip(*readable, strict=True)
    return Fresh.of(items, times, weights, kinds)


class Segments:
    """Scores items by what is trending among the users who are like one that has no events.

    For each column, it takes an item's share of the faded events of the users who have the same
    value there. The item's score is the mean of those shares.
    """

    def __init__(self, events: Events, features: pd.DataFrame, half_life: float) -> None:
        self.events = events = events.select(events.positive)
        self.table = segment_values(features, events.categorical)
        self.of_known = self.table.reindex(events.users.text).fillna("")
        weights = faded_weights(events, half_life)
        # The prior is a count of events, so the weights are scaled to their effective number.
        self.weights = weights * weights.sum() / weights.square().sum().clamp_min(1e-300)
        self.everyone = self._counts(torch.ones(len(events), dtype=torch.bool))
        self.everyone /= self.everyone.sum().clamp_min(1e-300)
        self._share = lru_cache(_CACHED_SEGMENTS)(self._share_in)

    def of(self, user: str) -> Segment:
        """Return a user's segment, which is empty if the table lacks the user."""
        if user not in self.table.index:
            return ()
        return tuple((column, value) for column, value in self.table.loc[user].items() if value)

    def scores(self, segment: Segment) -> Tensor:
        shares = [self._share(column, value) for column, value in segment]
        return torch.stack(shares).mean(0).float()

    def _share_in(self, column: str, value: str) -> Tensor:
        members = torch.from_numpy(np.array(self.of_known[column] == value))
        counts = self._counts(members[self.events.user.long()]) + _PRIOR_EVENTS * self.everyone
        return counts / counts.sum().clamp_min(1e-300)

    def _counts(self, rows: Tensor) -> Tensor:
        counts = self.weights.new_zeros(len(self.events.items))
        return counts.index_add_(0, self.events.item[rows], self.weights[rows])


class _OutsideRows:
    """Rows that a run keeps but its model has not learned: rejections, or the events of robots.

    They have their own numbering, since the model may know neither their users nor their items.
    """

    def __init__(self, rows: Events) -> None:
        self.users = {user: number for number, user in enumerate(rows.users.tolist())}
        self._user_ids, self._item_ids = rows.users.text, rows.items.text.to_numpy(object)
        self._user, order = rows.user.sort(stable=True)
        self._starts = pointers(self._user.long(), len(self.users)).numpy()
        self._item = rows.item[order].numpy()
        self._time = np.full(len(rows), UNDATED) if rows.time is None else rows.time[order].numpy()

    def last_times(self, user: str, catalogue: Catalogue) -> dict[int, int]:
        """Map each of a user's items that is in the catalogue to the time of its last row."""
        if (number := self.users.get(user)) is None:
            return {}
        own = slice(*self._starts[number : number + 2])
        rows = zip(self._item_ids[self._item[own]], self._time[own].tolist(), strict=True)
        return {catalogue.numbers[item]: time for item, time in rows if item in catalogue.numbers}

    def pairs_among(self, users: Users, catalogue: Catalogue) -> Tensor:
        """Give the pairs in the model's numbers, less those that it has none for: (2, n)."""
        user = users.ids.get_indexer(self._user_ids)[self._user.numpy()]
        item = np.array([catalogue.numbers.get(each, -1) for each in self._item_ids])[self._item]
        pairs = torch.from_numpy(np.stack([user, item]))
        return pairs[:, (pairs >= 0).all(0)]
