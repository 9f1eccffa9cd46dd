"""A run's event stores during a command: reading what is new in them, and writing erasures."""

import logging
from collections.abc import Collection, Iterable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from graphrec.data.erasures import Erasures
from graphrec.data.merges import Merge
from graphrec.errors import GraphrecError, StoreDown, option
from graphrec.store import links
from graphrec.store.folder import read_erasures
from graphrec.store.posted import Absorbed, PostedEvent, PostedItems, key_of, newer_items

if TYPE_CHECKING:  # it needs the extra `serve`
    from graphrec.store.event_store import EventStore

logger = logging.getLogger(__name__)


class Stores:
    """Every store that may hold a run's events. If one cannot be reached, opening them fails."""

    def __init__(
        self,
        runs: Iterable[Path | None],
        absorbed: Absorbed,
        url: str | None,
        held: ExitStack,
        read_only: bool,
    ) -> None:
        gives_up = url is not None and str(url).lower() == "none"
        self._runs, self._held = [run for run in runs if run is not None], held
        linked = [link for run in self._runs for link in links.links_with_default(run)]
        self._stores, failures = links.reach(linked, None if gives_up else url, held, read_only)
        self._absorbed = absorbed
        for identity in absorbed.marks.keys() - self._stores.values() - failures.keys():
            failures[identity] = "This run has learned from an event store that is not here."
        if failures and not gives_up:
            raise GraphrecError(f"{next(iter(failures.values()))} {links.cure_for_a_lost_store()}")
        for cause in failures.values():
            logger.warning("%s The run goes on without it.", cause)
        if gives_up and not failures:
            logger.warning("No event store is lost, so %s does nothing.", option("events", "none"))
        self.lost = set(failures)  # the identities of those that the caller has given up

    def __bool__(self) -> bool:
        return bool(self._stores or self.lost)

    def erasures(self) -> Erasures:
        return _union(store.erasures() for store in self._stores)

    def merges(self) -> list[Merge]:
        return [each for store in self._stores for each in _merges_in(store)]

    def served_among(self, users: Collection[str]) -> set[str]:
        """Find those of some users for whom a list is recorded."""
        if not (users and self._stores):
            return set()
        from graphrec.store.served_lists import ServedLists  # which needs the extra `serve`

        return {user for store in self._stores for user in ServedLists(store).users_among(users)}

    def read(self) -> tuple[list[PostedEvent], PostedItems, Absorbed]:
        """Return the events that the run has not read, all items, and what it has then absorbed.

        Keys tell which are new, and not numbers, so a store that was restored, copied or replaced
        neither hides an event nor brings one twice.
        """
        before, new, items = self._absorbed, dict[int, PostedEvent](), PostedItems()
        marks = {name: mark for name, mark in before.marks.items() if name not in self.lost}
        keys = [] if before.keys is None else [before.keys]
        for store, identity in self._stores.items():
            last, its_keys = store.state().last, list[int]()
            if last < before.marks.get(identity, 0):
                logger.warning(
                    "The event store %s is older than the run, as a backup would be. Events that "
                    "were posted after the last update and are not in it need to be sent again.",
                    store.name,
                )
            learned_up_to = before.marks.get(identity, 0) if before.keys is None else 0
            for number, event in store.events(0, last):
                assert event.key is not None
                if not before.has(event.key):
                    its_keys.append(event.key)
                    new |= {event.key: event} if number > learned_up_to else {}
            keys.append(np.array(its_keys, np.int64))
            its_items = store.items(0, last)
            items = newer_items(items, its_items)
            if its_keys or newer_items(before.items, its_items) != before.items:
                marks[identity] = max(last, marks.get(identity, 0))
        absorbed = replace(before, marks=marks)
        if self._stores:
            absorbed = replace(absorbed, keys=np.unique(np.concatenate(keys)))
        return list(new.values()), items, absorbed

    def erase(self, erasures: Erasures) -> None:
        if erasures and self._runs and not self._stores:
            # A store outlasts the run's folder, and so keeps erasures for whatever replaces it.
            with suppress(GraphrecError):
                store = links.open_store(links.default_file(self._runs[-1]))
                self._held.enter_context(closing(store)).create()
                self._stores[store] = store.state().identity
        for store in self._stores:
            store.erase(erasures)

    def link_to(self, run: Path) -> None:
        """Let a run's folder know all of these stores."""
        for store, identity in self._stores.items():
            links.write_link(run, identity, store.place, used=bool(store.state().last))
        links.remove_links(run, self.lost)


def erasures_at(run: Path) -> Erasures:
    """Gather the erasures of a folder's run and its stores, which a new run there must keep."""
    found = [read_erasures(run)] if run.is_dir() else []
    with ExitStack() as held:
        stores, failures = links.reach(links.links_with_default(run), None, held, read_only=True)
        found += [store.erasures() for store in stores]
    for cause in failures.values():
        logger.warning("%s The next update applies any erasure that only it has.", cause)
    return _union(found)


def require_still_stored(run: Path, learned: Absorbed, earlier: Absorbed) -> None:
    """Refuse to go back to an `earlier` run, if events since then are only in the present one."""
    if learned.keys is None:
        return
    since = {key for key in learned.keys.tolist() if not earlier.has(key)}
    linked = links.links_with_default(run)
    with ExitStack() as held:
        stores, failures = links.reach(linked, None, held, read_only=True)
        for store in stores if since else ():
            since -= {event.key for _, event in store.events(0, store.state().last)}
            since -= {key_of(*merge) for merge in _merges_in(store)}
    # A database that does not answer, or wants a password, has not lost anything.
    causes = (failures.get(link.identity) for link in linked if isinstance(link.place, str))
    down = [cause for cause in causes if isinstance(cause, StoreDown)]
    if since and down:
        logger.warning("%s Its events return with the next update.", down[0])
    elif since:
        raise GraphrecError(
            f"The last update learned {len(since):,} posted events that are no longer in the event "
            "store, so a rollback would lose them. Put the store back, or train the run again."
        )


def _merges_in(store: "EventStore") -> list[Merge]:
    return store.merges(0, store.state().last)


def _union(parts: Iterable[Erasures]) -> Erasures:
    return Erasures(frozenset(entry for part in parts for entry in part.entries))
