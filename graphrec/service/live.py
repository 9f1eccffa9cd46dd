"""Keeping up with the run's folder and the event store.

Answers are made on the event loop. Reading happens in threads, and its result is put in place on
the loop, so no request sees half of a change.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch

from graphrec.errors import GraphrecError
from graphrec.models.registry import ModelName
from graphrec.runs.run import load
from graphrec.service.pool import Pool
from graphrec.service.shelf import Shelf
from graphrec.serving.item_table import read_item_table
from graphrec.serving.recommender import Event
from graphrec.serving.scoring import Asker
from graphrec.store.event_store import State, StoreDown
from graphrec.store.folder import stamp
from graphrec.store.posted import PostedEvent, open_store, weights_of
from graphrec.store.record import FILES

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

_SECONDS_BETWEEN_LOOKS = 0.1
_PATIENCE = 8  # seconds
_UNREAD = State("", 0, 0)


@dataclass(frozen=True)
class Sources:
    """What a server is started with. `graphrec.serve` describes each."""

    run: str
    events: str | None
    items: Any
    encoding: str
    device: str
    model: ModelName | None


class Live:
    """The current run, and the posted events that it has not learned.

    Attributes:
        pool: Scores the users who are waiting.
        store_is_up: Whether the last look at the store succeeded.
    """

    def __init__(self, sources: Sources) -> None:
        self.sources, self.folder = sources, Path(sources.run)
        self._files = self._look_at_files()
        self._bare = self.shelf = self._open_run()
        self.store, self.store_is_up = open_store(self.folder, sources.events), True
        self.pool = Pool()
        self._threads, self._turn = ThreadPoolExecutor(4, "store"), asyncio.Lock()
        self._read, self._floor = _UNREAD, 0  # how far the store is read, and from where
        self._fresh: dict[str, list[tuple[int, PostedEvent]]] = {}
        self._items: dict[str, dict[str, str]] = {}
        try:
            self.store.state()
        except StoreDown:
            if self.store.is_file:  # which will not come up by itself
                raise

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self.store.close()

    def asker(self, user: str | None, basket: Sequence[int] = ()) -> Asker:
        return self.shelf.recommender.asker(user, [*self.events_of(user), *map(Event, basket)])

    def events_of(self, user: str | None) -> list[Event]:
        """List a user's posted events that the run lacks, on items that it can offer."""
        if user is None or not self._fresh:
            return []
        recommender, bare = self.shelf.recommender, user.removesuffix(".0")
        users, items = recommender.catalogue.user_numbers, recommender.catalogue.item_numbers
        twins = (bare, f"{bare}.0") if users.get(bare, -1) == users.get(f"{bare}.0") else (user,)
        posted = [event for id_ in twins for _, event in self._fresh.get(id_, ())]
        events = [
            Event(items[event.item], event.time, weight)
            for event, weight in zip(posted, weights_of(posted, self.shelf.options), strict=True)
            if weight is not None and event.item in items
        ]
        now = recommender.past.now
        if user in users and now is not None and any(event.time <= now for event in posted):
            own = recommender.past.events_of(torch.tensor([users[user]]))  # an export may have them
            learned = set(zip(own["item"].tolist(), own["time"].tolist(), strict=True))
            return [event for event in events if event[:2] not in learned]
        return events

    @property
    def new_users(self) -> list[str]:
        known = self.shelf.recommender.catalogue.user_numbers
        return [user for user in self._fresh if user not in known]

    async def write(self, add: Callable[[], Result]) -> Result:
        """Make a change to the store durable, and then let it count for the next answer."""
        result = await self._promptly(add)
        await self.catch_up()
        return result

    async def keep_up(self) -> None:
        await asyncio.gather(_forever(self.catch_up), _forever(self._follow_the_run))

    async def catch_up(self) -> None:
        async with self._turn:
            try:
                await self._read_the_store()
            except GraphrecError as error:
                if self.store_is_up:
                    logger.warning("%s Reads go on, and writes are refused.", error)
                self.store_is_up = False
            else:
                if not self.store_is_up:
                    logger.info("The event store is back.")
                self.store_is_up = True

    async def _read_the_store(self) -> None:
        store, absorbed, read = self.store, self._bare.contents.absorbed, self._read
        state = await self._promptly(store.state)
        floor = absorbed.get(state.identity, 0)
        if state.last < floor:
            await self._promptly(lambda: store.continue_after(absorbed))
        same = (state.identity, state.erasures) == (read.identity, read.erasures)
        afresh = not same or state.last < read.last or floor < self._floor
        if state == read and not afresh:
            return
        start = 0 if afresh else read.last
        events, items = await self._in_a_thread(
            lambda: (store.events(max(start, floor), state.last), store.items(start, state.last))
        )
        posted = ({} if afresh else self._items) | dict(items) if items or afresh else self._items
        if posted is not self._items:
            self.shelf, self._items = await asyncio.to_thread(self._bare.with_items, posted), posted
        self._read, self._floor, self._fresh = state, floor, {} if afresh else self._fresh
        for number, event in events:
            self._fresh.setdefault(event.user, []).append((number, event))

    async def _follow_the_run(self) -> None:
        if (files := self._look_at_files()) == self._files:
            return
        self._files = files
        try:
            bare = await asyncio.to_thread(self._open_run)
            async with self._turn:
                shelf = await asyncio.to_thread(bare.with_items, self._items)
                self._switch_to(bare, shelf)
        except Exception as error:  # a run of the user's own class can fail in any way
            logger.warning("The earlier run goes on serving. %s", error)

    def _switch_to(self, bare: Shelf, shelf: Shelf) -> None:
        """The new run and the events that it has learned change places in one step."""
        if bare.stamp != self._bare.stamp:
            logger.info("Switched to the run %s.", bare.stamp)
        floor = bare.contents.absorbed.get(self._read.identity, 0)
        left = {user: [e for e in rows if e[0] > floor] for user, rows in self._fresh.items()}
        self._fresh = {user: rows for user, rows in left.items() if rows}
        self._bare, self.shelf, self._floor = bare, shelf, max(floor, self._floor)

    def _open_run(self) -> Shelf:
        sources, before = self.sources, stamp(self.folder)
        run, items = load(self.folder, device=sources.device, model=sources.model), None
        if sources.items is not None:
            items = read_item_table(sources.items, run._recommender.catalogue, sources.encoding)
        shelf = Shelf(run, before, items)
        shelf.warm_up()
        return shelf

    def _look_at_files(self) -> list[tuple[int, int, int]]:
        paths = [self.folder / name for name in FILES]
        paths += [Path(self.sources.items)] if isinstance(self.sources.items, str | Path) else []
        found = []
        for path in paths:
            with suppress(OSError):
                status = path.stat()
                found.append((status.st_ino, status.st_size, status.st_mtime_ns))
        return found

    async def _promptly(self, work: Callable[[], Result]) -> Result:
        """A database that has frozen keeps its connections open, and raises nothing."""
        try:
            return await asyncio.wait_for(self._in_a_thread(work), _PATIENCE)
        except TimeoutError:
            raise StoreDown(f"The event store {self.store.name} does not answer.") from None

    def _in_a_thread(self, work: Callable[[], Result]) -> Awaitable[Result]:
        return asyncio.get_running_loop().run_in_executor(self._threads, work)


async def _forever(step: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
        try:
            await step()
        except Exception:  # a server that has stopped looking would go stale in silence
            logger.exception("The server could not keep up, and will try again.")
            await asyncio.sleep(1)
