"""Keeping up with the run's folder, the item table and the event store.

Answers are made on the event loop. Reading happens in threads, and its result is put in place on
the loop, so no request sees half of a change.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from graphrec.core.ids import own_spelling
from graphrec.errors import GraphrecError, StoreDown
from graphrec.models.registry import ModelName
from graphrec.runs.run import Run, load
from graphrec.serving.item_table import read_item_table
from graphrec.serving.recommender import Event
from graphrec.serving.scoring import Asker
from graphrec.store.folder import stamp
from graphrec.store.inputs import time_written
from graphrec.store.record import RUN_FILES
from graphrec.web.feed import Feed, News
from graphrec.web.fresh import FreshEvents, admitted
from graphrec.web.pool import Pool
from graphrec.web.shelf import ItemFile, Shelf

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

_SECONDS_BETWEEN_LOOKS = 0.1
_SECONDS_BETWEEN_TRIALS = 1  # of the store's lock
_SECONDS_BETWEEN_RETRIES = 5  # of a run or an item table that could not be read
_PATIENCE = 8  # seconds


@dataclass(frozen=True)
class Sources:
    """What a server is started with. `graphrec.serve` describes each, but for the `bell`.

    Attributes:
        bell: A file whose content a worker changes after each post, to tell the other workers.
    """

    run: str
    events: str | None
    items: Any
    encoding: str
    device: str
    model: ModelName | None
    bell: str | None = None


class Live:
    """The current run, and the posted events that it has not learned.

    Attributes:
        pool: Scores the users who are waiting.
        faults: The cause of each failure that lasts: `reading` or `writing` the store, or opening
            the `run` or the `items`.
    """

    def __init__(self, sources: Sources) -> None:
        self.sources, self.folder = sources, Path(sources.run)
        self.faults: dict[str, str] = {}
        self._files, self._retry_at = self._look_at_files(), 0.0
        run, run_stamp = self._open_run()
        self._item_file = self._read_items(run)
        self.shelf = Shelf(run, run_stamp, self._item_file)
        self.shelf.warm_up()
        self.feed, self._fresh, self.pool = Feed(self.folder, sources.events), FreshEvents(), Pool()
        self._threads, self._turn = ThreadPoolExecutor(4, "store"), asyncio.Lock()
        self._heard = b""
        try:
            self.feed.has_changed()
        except StoreDown:
            is_file = isinstance(self.feed.store.place, Path)  # which will not come up by itself
            if is_file and not self.feed.awaits_its_store:
                raise

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self.feed.store.close()

    def asker(self, user: str | None, basket: Sequence[int] = ()) -> Asker:
        events, recommender = [*self.events_of(user), *map(Event, basket)], self.shelf.recommender
        if user is not None and self.is_erased(user):
            return recommender.asker(None, events)._replace(name=user)
        return recommender.asker(user, events)

    def events_of(self, user: str | None) -> list[Event]:
        """List a user's posted events that the run lacks, on items that it can offer."""
        return [] if user is None or not self._fresh.by_user else self._fresh.of(user, self.shelf)

    def is_erased(self, user: str) -> bool:
        """Whether the store has forgotten a user whom this run, a copy from before, still holds."""
        if not self.feed.erasures:
            return False
        own = self.shelf.recommender.catalogue.own_user(user)
        return self.feed.erasures.instant(own) > self.shelf.contents.erasures.instant(own)

    @property
    def new_users(self) -> list[str]:
        known = self.shelf.recommender.catalogue.user_numbers
        return [user for user in self._fresh.by_user if user not in known]

    async def write(self, add: Callable[[], Result], is_read: Callable[[Result], bool]) -> Result:
        """Make a change to the store durable, and then let it count for the next answer.

        It is acknowledged only once it `is_read` back, since the store may be lost in between.
        """
        try:
            result = await self._promptly(lambda: self.feed.write(add))
        except StoreDown as error:
            self._note("writing", error)
            raise
        self._note("writing", None)
        if self.sources.bell:
            with Path(self.sources.bell).open("r+b") as bell:
                bell.write(secrets.token_bytes(8))
        await self.catch_up()
        if not is_read(result):
            raise StoreDown(self.faults.get("reading", "The event store has just been replaced."))
        return result

    async def heed_other_workers(self) -> None:
        """Before an answer, read whatever another worker has acknowledged."""
        assert self.sources.bell
        rung = Path(self.sources.bell).read_bytes()
        if rung != self._heard and "reading" not in self.faults:
            await self.catch_up()
            self._heard = rung

    async def keep_up(self) -> None:
        await asyncio.gather(
            _forever(self.catch_up, _SECONDS_BETWEEN_LOOKS),
            _forever(self._follow_the_files, _SECONDS_BETWEEN_LOOKS),
            _forever(self.try_writing, _SECONDS_BETWEEN_TRIALS),
        )

    async def catch_up(self) -> None:
        async with self._turn:
            try:
                absorbed = self.shelf.contents.absorbed
                if await self._promptly(self.feed.has_changed):
                    news = await self._in_a_thread(lambda: self.feed.look(absorbed))
                    await self._take(news, self.shelf)
            except Exception as error:  # whatever it is, the server must not go stale in silence
                self._note("reading", error)
            else:
                self._note("reading", None)

    async def try_writing(self) -> None:
        """Find out whether a post would succeed, before one fails and after one has."""

        def trial() -> None:
            self.feed.link(used=bool(self.feed.state.added or self.feed.items))
            self.feed.store.probe(write="writing" in self.faults)

        if "reading" not in self.faults:
            try:
                await self._promptly(trial)
            except GraphrecError as error:
                self._note("writing", error)
            else:
                self._note("writing", None)

    async def _take(self, news: News, shelf: Shelf) -> None:
        """A shelf, and the events that its run has not learned, take their places in one step."""

        def prepared() -> tuple[Shelf, list[Any]]:
            stocked = shelf.with_items(news.items)
            return stocked, admitted(list(news.events.values()), stocked)

        self.shelf, events = await asyncio.to_thread(prepared)
        self.feed.take(news)
        if news.whole:
            self._fresh = FreshEvents(events)
        else:
            self._fresh.add(events)

    async def _follow_the_files(self) -> None:
        files, is_due = self._look_at_files(), time.monotonic() > self._retry_at
        run_changed, items_changed = (
            files[name] != self._files[name] or (name in self.faults and is_due)
            for name in ("run", "items")
        )
        if not (run_changed or items_changed):
            return
        self._files = files
        try:
            if shelf := await asyncio.to_thread(self._new_shelf, run_changed, items_changed):
                await self._switch_to(shelf)
        except Exception as error:
            self._note("run", error)
        self._retry_at = time.monotonic() + _SECONDS_BETWEEN_RETRIES

    async def _switch_to(self, shelf: Shelf) -> None:
        earlier, absorbed = self.shelf, shelf.contents.absorbed
        async with self._turn:
            news = None
            with suppress(GraphrecError):
                await self._promptly(self.feed.has_changed)  # a frozen store fails here
                news = await self._in_a_thread(lambda: self.feed.look(absorbed, afresh=True))
            await self._take(news or self.feed.remembered(absorbed), shelf)
        if shelf.stamp != earlier.stamp:
            logger.info("Switched to the run %s.", shelf.stamp)

    def _new_shelf(self, run_changed: bool, items_changed: bool) -> Shelf | None:
        """Open what has changed. If one of the two cannot be used, the other still goes ahead."""
        run, run_stamp, file = self.shelf.run, self.shelf.stamp, self._item_file
        if run_changed:
            try:
                opened = self._open_run()
                Shelf(*opened, None).warm_up()
            except Exception as error:  # a run of the user's own class can fail in any way
                self._note("run", error)
            else:
                run, run_stamp = opened
                self._note("run", None)
        if items_changed:
            try:
                file = self._read_items(run)
                shelf, self._item_file = Shelf(run, run_stamp, file), file
            except Exception as error:
                self._note("items", error)
            else:
                self._note("items", None)
                return shelf
        if run is self.shelf.run:
            return None
        try:
            return Shelf(run, run_stamp, self._item_file)
        except GraphrecError as error:  # the table has none of this run's items
            self._note("items", error)
            return Shelf(run, run_stamp, None)

    def _open_run(self) -> tuple[Run, str]:
        before = stamp(self.folder)
        return load(self.folder, device=self.sources.device, model=self.sources.model), before

    def _read_items(self, run: Run) -> ItemFile | None:
        source, catalogue = self.sources.items, run._recommender.catalogue
        if source is None:
            return None
        written = time_written(source)
        table = read_item_table(source, catalogue, self.sources.encoding)
        ids = [own_spelling(item, catalogue.exact_items) for item in table.index]
        table = table.set_axis(ids)
        return ItemFile(table[~table.index.duplicated(keep="last")], written)

    def _note(self, part: str, error: Exception | None) -> None:
        """Keep the `faults` current, and log each once."""
        if error is None:
            if self.faults.pop(part, None):
                logger.info("%s", _RECOVERED[part])
            return
        if self.faults.get(part) != str(error):
            logger.warning("%s %s", _MEANWHILE[part], error)
        self.faults[part] = str(error)

    def _look_at_files(self) -> dict[str, list[tuple[int, int, int]]]:
        is_file = isinstance(self.sources.items, str | Path)
        return {
            "run": _statuses(self.folder / name for name in RUN_FILES),
            "items": _statuses([Path(self.sources.items)] if is_file else []),
        }

    async def _promptly(self, work: Callable[[], Result]) -> Result:
        """A database that has frozen keeps its connections open, and raises nothing."""
        try:
            return await asyncio.wait_for(self._in_a_thread(work), _PATIENCE)
        except TimeoutError:
            raise StoreDown(f"The event store {self.feed.store.name} does not answer.") from None

    def _in_a_thread(self, work: Callable[[], Result]) -> Awaitable[Result]:
        return asyncio.get_running_loop().run_in_executor(self._threads, work)


_MEANWHILE = {
    "reading": "Lists come from memory, and posts are refused.",
    "writing": "Posts are refused.",
    "run": "The earlier run goes on serving.",
    "items": "The last good item table stays.",
}
_RECOVERED = {
    "reading": "The event store is back.",
    "writing": "The event store takes posts again.",
    "run": "The run's folder can be read again.",
    "items": "The item table can be read again.",
}


def _statuses(paths: Iterable[Path]) -> list[tuple[int, int, int]]:
    found = []
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            found.append((status.st_ino, status.st_size, status.st_mtime_ns))
    return found


async def _forever(step: Callable[[], Awaitable[None]], pause: float) -> None:
    while True:
        await asyncio.sleep(pause)
        try:
            await step()
        except Exception:  # a server that has stopped looking would go stale in silence
            logger.exception("The server could not keep up, and will try again.")
            await asyncio.sleep(1)
