"""A server's side of its event store: which one it is, and what is new in it.

Every method blocks, so the server calls them in threads.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from graphrec.data.erasures import Erasures
from graphrec.data.merges import Merge
from graphrec.errors import StoreDown, WriteFailed, option
from graphrec.store import links
from graphrec.store.event_store import EventStore, StoreState
from graphrec.store.folder import is_run
from graphrec.store.posted import Absorbed, PostedEvent, PostedItems, newer_items

logger = logging.getLogger(__name__)

_UNREAD = StoreState("", 0, 0, 0)


class StoreChanges(NamedTuple):
    """What a look at the store found."""

    state: StoreState
    events: dict[int, PostedEvent]  # by number, those that the run has not learned
    items: PostedItems
    merges: list[Merge]
    erasures: Erasures
    whole: bool  # whether this replaces all that was read before, or only adds to it


class Feed:
    """Holds a copy of what the run has not learned, and puts it back if the store loses it."""

    def __init__(self, run: Path, url: str | Path | None, leader: "Feed | None" = None) -> None:
        """The second run of a split test reads the store of its `leader`, and posts nothing."""
        self.run, self._is_given, self._leader = run, url is not None, leader
        self.store: EventStore = leader.store if leader else _open_store(run, url)
        self.state, self.erasures = _UNREAD, Erasures()
        self.events, self.items = dict[int, PostedEvent](), PostedItems()
        self.keys: set[int | None] = set()  # of those events
        self.merges: list[Merge] = []

    @property
    def awaits_its_store(self) -> bool:
        """Whether the run's events are in a file that is missing. A new one would hide that."""
        if self._leader:
            return self._leader.awaits_its_store
        if not self.store.is_missing or self._is_given or self.state != _UNREAD:
            return False
        return any(link.used and link.is_missing for link in links.read_links(self.run))

    def has_changed(self) -> bool:
        self._require_store()
        return self.store.state() != self.state

    def look(self, absorbed: Absorbed) -> StoreChanges:
        """Read what has changed since `take`, for a run that has `absorbed` some of the store."""
        state, read = self.store.state(), self.state
        if (state.identity, state.erasures) == (read.identity, read.erasures):
            events = dict(self.store.events(read.last, state.last))
            has_only_grown = state.last >= read.last and state.added == read.added + len(events)
            if has_only_grown:
                events = _unlearned(events, absorbed)
                items = self.store.items(read.last, state.last)
                merges = self.store.merges(read.last, state.last)
                return StoreChanges(state, events, items, merges, self.erasures, whole=False)
        return self.look_afresh(absorbed)

    def look_afresh(self, absorbed: Absorbed) -> StoreChanges:
        """Read the whole store, once it has all again that it had acknowledged."""
        changes = self._read_all(absorbed)
        if self._put_back_what_is_lost(changes, absorbed):
            return self._read_all(absorbed)
        return changes

    def remembered(self, absorbed: Absorbed) -> StoreChanges:
        """Answer as `look_afresh` would, but from memory, while the store is down."""
        mark = absorbed.marks.get(self.state.identity, 0)
        events = {number: event for number, event in self.events.items() if number > mark}
        state = self.state._replace(erasures=-1)  # so the next look reads it all
        unlearned = _unlearned(events, absorbed)
        return StoreChanges(state, unlearned, self.items, self.merges, self.erasures, whole=True)

    def take(self, changes: StoreChanges) -> None:
        self.state, self.erasures = changes.state, changes.erasures
        if changes.whole:
            self.events, self.items, self.keys, self.merges = {}, {}, set(), []
        self.events |= changes.events
        self.items |= changes.items
        self.merges += changes.merges
        self.keys.update(event.key for event in changes.events.values())

    def probe(self, write: bool) -> None:
        """Fail as a post would. Only a probe that does `write` notices a full disk."""
        if self._leader:
            with suppress(StoreDown):  # the link only lets an update of this run find the posts
                self._link(used=False)
            return
        self._link(used=bool(self.state.added or self.items or self.merges))
        self.store.probe(write)

    def write(self, add: Callable[[Any], Any], posted: Any) -> Any:
        """Add to the store, once the run's folder says where an update will find it."""
        self._require_store()
        self._link(used=True)
        return add(posted)

    def _link(self, used: bool) -> None:
        """Tell the run's folder of this store, or fail if no update would find it."""
        if not is_run(self.run):
            raise StoreDown(f"There is no run in {self.run} any more to learn from posts.")
        identity, place = self.state.identity or self.store.state().identity, self.store.place
        try:
            links.write_link(self.run, identity, place, used, as_arm_b=bool(self._leader))
        except WriteFailed as error:
            # A database may have another address on this machine.
            is_linked = any(
                link.identity == identity and (isinstance(place, str) or link.place == place)
                for link in links.read_links(self.run)
                if link.used
            )
            if not (is_linked or place == links.default_file(self.run)):
                raise StoreDown(
                    f"The run does not know the event store {self.store.name}, so no update would "
                    f"learn its events. {error} Or run update once with this {option('events')}."
                ) from None

    def _require_store(self) -> None:
        if self.awaits_its_store:
            cure = links.cure_for_a_lost_store()
            raise StoreDown(f"There is no event store at {self.store.name}. {cure}")
        if self.store.is_missing and is_run(self.run):
            self.store.create()

    def _read_all(self, absorbed: Absorbed) -> StoreChanges:
        state = self.store.state()
        events = dict(self.store.events(absorbed.marks.get(state.identity, 0), state.last))
        items, merges = self.store.items(0, state.last), self.store.merges(0, state.last)
        unlearned = _unlearned(events, absorbed)
        return StoreChanges(state, unlearned, items, merges, self.store.erasures(), whole=True)

    def _put_back_what_is_lost(self, changes: StoreChanges, absorbed: Absorbed) -> bool:
        """Write again what a deleted or restored store lacks. Return whether it lacked any."""
        erasures, keys = self.erasures | changes.erasures, {e.key for e in changes.events.values()}
        events = [
            event
            for event in self.remembered(absorbed).events.values()
            if event.key not in keys and event.time > erasures.instant(event.user)
        ]
        merged = newer_items(self.items, changes.items)
        items = {item: cells for item, cells in merged.items() if cells != changes.items.get(item)}
        stored = set(changes.merges)
        merges = [each for each in self.merges if not (each in stored or each.is_erased(erasures))]
        if not (events or items or merges or erasures != changes.erasures):
            return False
        self.store.erase(erasures)
        self.store.restore_merges(merges)
        count = self.store.add_events(events)
        self.store.add_items(items)
        logger.warning(
            "The event store %s was deleted or replaced. %d events and %d items are put back.",
            *(self.store.name, count, len(items)),
        )
        return True


def _open_store(run: Path, url: str | Path | None) -> EventStore:
    usual = links.usual_place(run)
    store = links.open_store(usual if url is None else url)
    if url is None and usual != links.default_file(run):
        logger.info("Posts go to the run's event store, %s.", store.name)
    return store


def _unlearned(events: dict[int, PostedEvent], absorbed: Absorbed) -> dict[int, PostedEvent]:
    return {number: event for number, event in events.items() if not absorbed.has(event.key)}
