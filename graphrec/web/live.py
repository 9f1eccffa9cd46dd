"""A server's state, kept up with the run's folder, the item table and the event store.

Answers are made on the event loop. Reading happens in threads, and its result is put in place on
the loop, so no request sees half of a change.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from graphrec.core.ledger import UNDATED
from graphrec.data.erasures import Erasures
from graphrec.data.merges import Merge
from graphrec.errors import GraphrecError, StoreDown
from graphrec.serving.request import ListRequest
from graphrec.serving.rules import ListRules
from graphrec.serving.users import RecentEvent, UserProfile
from graphrec.store.posted import PostedEvent, PostedItems
from graphrec.web.feed import Feed, StoreChanges
from graphrec.web.intake import AdmittedPost
from graphrec.web.posts_by_user import PostsByUser
from graphrec.web.snapshot import Snapshot
from graphrec.web.stream import PostedStream
from graphrec.web.watcher import Faults, FileWatcher, ServerOptions

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

_SECONDS_BETWEEN_LOOKS = 0.1
_SECONDS_BETWEEN_PROBES = 1
_REST_AFTER_A_REBUILD = 4  # times as long as it took
_PATIENCE = 8  # seconds


class Live:
    """The current snapshot, and the posted events that its run has not learned."""

    def __init__(self, options: ServerOptions, leader: "Live | None" = None) -> None:
        """The second run of a split test has the store and the item table of its `leader`."""
        self.faults, self.where = Faults(), list(options.where)
        self.feed: Feed = Feed(Path(options.run), options.events, leader.feed if leader else None)
        of_leader = (lambda: leader.snapshot) if leader else None
        self._watcher = FileWatcher(options, self.faults, self._require_where_to_apply, of_leader)
        self.snapshot: Snapshot = self._watcher.first_snapshot()
        # With several workers, each changes this file after a post, to tell the others.
        self.bell = Path(options.bell) if options.bell else None
        self._last_ring = b""
        self.posts = PostsByUser(self.snapshot.recommender.users)
        self._stream = self.snapshot.new_stream()
        self._threads = ThreadPoolExecutor(4, "store")
        self._reading = asyncio.Lock()
        try:
            self.feed.has_changed()
        except StoreDown:
            is_file = isinstance(self.feed.store.place, Path)  # which will not come up by itself
            if is_file and not self.feed.awaits_its_store:
                raise

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self.feed.store.close()

    def _require_where_to_apply(self, snapshot: Snapshot) -> None:
        """Refuse a run or a table on which the server's own conditions would fail every request."""
        if not self.where:
            return
        store, items = self.feed.store, self.feed.items  # a column may come only from posts
        with suppress(StoreDown):
            items = items or store.items(0, store.state().last)
        ListRules(ListRequest(where=self.where), snapshot.with_items(items).recommender)

    def profile(self, user: str | None, basket: Sequence[RecentEvent] = ()) -> UserProfile:
        """Look a user up, with their posted events and then their basket."""
        events, recommender = [*self.events_of(user), *basket], self.snapshot.recommender
        if user is not None and self.ignores_log_of(user):
            return recommender.profile(None, events)._replace(id=user)
        return recommender.profile(user, events)

    def events_of(self, user: str | None) -> list[RecentEvent]:
        """List a user's posted events that the run lacks, on items that it can offer."""
        numbers = self.snapshot.recommender.catalogue.numbers
        return [
            RecentEvent(numbers[item], None if at == UNDATED else at, weight, rejects, kind)
            for _, item, at, weight, rejects, kind in (self.posts.of(user) if user else ())
            if item in numbers
        ]

    def ignores_log_of(self, user: str) -> bool:
        """Whether the rows that the run has of a user are no longer theirs."""
        if self.snapshot.recommender.users.own_spelling(user) in self.posts.taken_over:
            return True
        return self.is_erased(user)

    def is_erased(self, user: str) -> bool:
        """Whether the store has forgotten a user whom this run, a copy from before, still holds."""
        if not self.feed.erasures:
            return False
        own = self.snapshot.recommender.users.own_spelling(user)
        return self.feed.erasures.instant(own) > self.snapshot.contents.erasures.instant(own)

    @property
    def new_users(self) -> list[str]:
        users = self.snapshot.recommender.users
        return [user for user in self.posts.users if users.number_of(user) < 0]

    async def add_events(self, events: list[PostedEvent]) -> int:
        """Store the events that are neither known nor erased, and count them."""
        erasures, learned = self.snapshot.contents.erasures, self.snapshot.contents.absorbed
        events = [event.keyed() for event in events if event.time > erasures.instant(event.user)]
        events = [event for event in events if not learned.has(event.key)]  # a store may lose some
        stored = await self._write(self.feed.store.add_events, events)
        learned = self.snapshot.contents.absorbed
        if sum(event.key in self.feed.keys or learned.has(event.key) for event in events) < stored:
            raise self._not_read_back()
        return stored

    async def add_items(self, items: PostedItems, now: int) -> None:
        await self._write(self.feed.store.add_items, items)
        for item in items:
            if all(cell.time < now for cell in self.feed.items.get(item, {}).values()):
                raise self._not_read_back()

    async def merge(self, guest: str, customer: str) -> int:
        """Give a customer a guest's events so far, and count those that were in the store."""
        return await self._write(self.feed.store.merge, Merge(guest, customer, time.time_ns()))

    async def _write(self, add: Callable[[Any], Result], posted: Any) -> Result:
        """Make a post durable, and then read the store, so that it counts for the next answer."""
        try:
            result = await self._promptly(self.feed.write, add, posted)
        except StoreDown as error:
            self.faults.add("writing", error)
            raise
        self.faults.remove("writing")
        if self.bell:
            with self.bell.open("r+b") as bell:
                bell.write(secrets.token_bytes(8))
        await self.catch_up()
        return result

    def _not_read_back(self) -> StoreDown:
        """Make the refusal of a post whose store was lost between the write and the read."""
        return StoreDown(self.faults.get("reading", "The event store has just been replaced."))

    async def catch_up_if_rung(self) -> None:
        """Before an answer, read whatever another worker has acknowledged."""
        assert self.bell
        ring = self.bell.read_bytes()
        if ring != self._last_ring and "reading" not in self.faults:
            await self.catch_up()
            self._last_ring = ring

    async def keep_up(self) -> None:
        await asyncio.gather(
            forever(self.catch_up, _SECONDS_BETWEEN_LOOKS),
            forever(self._follow_the_files, _SECONDS_BETWEEN_LOOKS),
            forever(self._follow_many_posts, _SECONDS_BETWEEN_LOOKS),
            forever(self.probe, _SECONDS_BETWEEN_PROBES),
        )

    async def catch_up(self) -> None:
        """Read what is new in the event store."""
        async with self._reading:
            with self.faults.trying("reading"):
                if await self._promptly(self.feed.has_changed):
                    absorbed = self.snapshot.contents.absorbed
                    changes = await self._in_a_thread(self.feed.look, absorbed)
                    await self._apply(changes, self.snapshot)

    async def probe(self) -> None:
        """Find out whether a post would succeed, before one fails and after one has."""
        if "reading" not in self.faults:
            with self.faults.trying("writing"):
                await self._promptly(self.feed.probe, "writing" in self.faults)

    async def _follow_the_files(self) -> None:
        if not (changes := self._watcher.changes()):
            return
        try:
            if snapshot := await asyncio.to_thread(self._watcher.reopen, self.snapshot, changes):
                await self._switch_to(snapshot)
        except Exception as error:
            self.faults.add("run", error)

    async def _switch_to(self, snapshot: Snapshot) -> None:
        earlier, absorbed = self.snapshot, snapshot.contents.absorbed
        async with self._reading:
            changes = None
            with suppress(GraphrecError):
                await self._promptly(self.feed.has_changed)  # a frozen store fails here
                changes = await self._in_a_thread(self.feed.look_afresh, absorbed)
            await self._apply(changes or self.feed.remembered(absorbed), snapshot)
        if snapshot.stamp != earlier.stamp:
            logger.info("Switched to the run %s.", snapshot.stamp)

    async def _apply(self, changes: StoreChanges, snapshot: Snapshot) -> None:
        """Put a snapshot and the events that its run has not learned in place, in one step."""

        by_user = PostsByUser(snapshot.recommender.users) if changes.whole else self.posts

        def prepare() -> tuple[Snapshot, list[AdmittedPost], PostedStream | None]:
            posts = snapshot.intake.admit(list(changes.events.values()))
            new = snapshot.with_items(changes.items).with_items_of(posts)
            stream = new.new_stream() if changes.whole else self._stream
            if changes.whole and stream is not None:
                stream.add(posts, new.recommender, changes.erasures)
                _rebuild(stream, len(stream), new)
            return new, posts, stream

        merges = snapshot.contents.absorbed.lacking(changes.merges)
        learned = await self._learned_of_guests(merges, changes.erasures, snapshot, by_user)
        self.snapshot, posts, self._stream = await asyncio.to_thread(prepare)
        self.feed.take(changes)
        by_user.take_over(learned)
        by_user.add(posts)
        for merge in merges:
            by_user.merge(merge)
        self.posts = by_user
        if (stream := self._stream) is not None:
            if not changes.whole:
                stream.add(posts, self.snapshot.recommender, changes.erasures)
            self.snapshot = self.snapshot.with_stream(stream.latest)
            if stream.is_short:
                await self._refresh(stream)

    async def _learned_of_guests(
        self, merges: list[Merge], erasures: Erasures, snapshot: Snapshot, posts: PostsByUser
    ) -> dict[str, list[AdmittedPost]]:
        """Find the rows that an update has learned of the guests who are now merged."""
        if not merges:
            return {}
        rows = await asyncio.to_thread(snapshot.intake.rows_of_guests, merges)
        erased = erasures - snapshot.contents.erasures  # which this copy still holds
        done = posts.taken_over
        return {guest: of for guest, of in rows.items() if not (guest in done or guest in erased)}

    async def _follow_many_posts(self) -> None:
        """Rebuild a long stream now and then, where no post or request waits for it."""
        if self._stream is not None and not self._stream.is_short:
            started = time.monotonic()
            await self._refresh(self._stream)
            await asyncio.sleep(_REST_AFTER_A_REBUILD * (time.monotonic() - started))

    async def _refresh(self, stream: PostedStream) -> None:
        if stream.is_stale(len(self.snapshot.recommender.catalogue.items)):
            await asyncio.to_thread(_rebuild, stream, len(stream), self.snapshot)
        if stream is self._stream:  # the run may have been replaced meanwhile
            self.snapshot = self.snapshot.with_stream(stream.latest)

    async def _promptly(self, work: Callable[..., Result], *arguments: Any) -> Result:
        return await promptly(self._in_a_thread(work, *arguments), self.feed.store.name)

    def _in_a_thread(self, work: Callable[..., Result], *arguments: Any) -> Awaitable[Result]:
        return asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)


async def promptly(work: Awaitable[Result], store: str, seconds: float = _PATIENCE) -> Result:
    """Wait for a store with a time limit, since a frozen database raises no error."""
    try:
        return await asyncio.wait_for(work, seconds)
    except TimeoutError:
        raise StoreDown(f"The event store {store} does not answer.") from None


def _rebuild(stream: PostedStream, count: int, snapshot: Snapshot) -> None:
    stream.rebuild(count, len(snapshot.recommender.catalogue.items))
    if not stream.is_short:  # a stream sorts its events on first use
        snapshot.with_stream(stream.latest).warm_up()


async def forever(step: Callable[[], Awaitable[None]], pause: float) -> None:
    while True:
        await asyncio.sleep(pause)
        try:
            await step()
        except Exception:  # a server that has stopped looking would go stale in silence
            logger.exception("The server could not keep up, and will try again.")
            await asyncio.sleep(1)
