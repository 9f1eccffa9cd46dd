"""Recording served lists in the background, so that no request waits for the event store."""

import asyncio
import logging
import secrets
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from typing import Any

from graphrec.core.ids import short_spelling
from graphrec.errors import GraphrecError
from graphrec.serving.notes import warn
from graphrec.store.served_lists import ServedList, ServedLists
from graphrec.web.arms import Arms
from graphrec.web.live import forever, promptly
from graphrec.wording import counted

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_WRITES = 0.4
_SECONDS_BETWEEN_SWEEPS = 3600
_SECONDS_FOR_A_LOOKUP = 1
_LISTS_IN_A_WRITE = 2000
_MOST_WAITING_LISTS, _MOST_WAITING_ITEMS = 100_000, 5_000_000


class ListRecorder:
    """Keeps one worker's lists in memory until they are in the store, and looks them up in both."""

    def __init__(self, arms: Arms) -> None:
        self._arms = arms
        self._feed, self._faults = arms.main.feed, arms.main.faults
        self._stored = ServedLists(self._feed.store)
        self._worker, self._last_time = secrets.randbits(31), 0
        self._waiting = deque[ServedList]()
        self._waiting_by_user: dict[str, deque[ServedList]] = {}
        self._waiting_items = self._lost = 0
        # Threads of their own, so that a slow store keeps none from the posts.
        self._writer, self._readers = ThreadPoolExecutor(1, "lists"), ThreadPoolExecutor(2, "shown")
        self._writing = asyncio.Lock()

    def record(self, user: str | None, items: list[str], surface: str | None, arm: str) -> None:
        if len(self._waiting) >= _MOST_WAITING_LISTS or self._waiting_items > _MOST_WAITING_ITEMS:
            self._lost += 1
            return
        self._last_time = max(time.time_ns(), self._last_time + 1)  # it is a part of the key
        test = (arm, self._arms.against, self._arms.share) if self._arms.against else (None,) * 3
        served = ServedList(self._last_time, self._worker, user, items, surface, *test)
        self._waiting.append(served)
        self._waiting_by_user.setdefault(short_spelling(user or ""), deque()).append(served)
        self._waiting_items += len(items)

    async def shown(self, user: str, since: int) -> set[str]:
        """Gather the items of a user's lists from an instant on, as far as the store answers."""
        # Memory comes first, since a list leaves it only once the store has it.
        waiting = self._waiting_by_user.get(short_spelling(user), ())
        items = {item for each in waiting if each.time >= since for item in each.items}
        if not self._faults.keys() & {"reading", "shown"}:
            with self._faults.trying("shown"):
                return items | await self._look_up(user, since)
        warn("The event store does not answer, so items that were shown may come again.")
        return items

    async def flush(self) -> None:
        """Write the lists that are waiting now. If that fails, they stay for the next try."""
        async with self._writing:
            for _ in range(0, len(self._waiting), _LISTS_IN_A_WRITE):
                with self._faults.trying("lists"):
                    lists = list(islice(self._waiting, _LISTS_IN_A_WRITE))
                    await self._write(self._feed.write, self._stored.add, lists)
                    self._release(len(lists))
                if "lists" in self._faults:
                    return
        if self._lost:
            lost = counted(self._lost, "list")
            logger.warning("%s could not be recorded, as too many were waiting.", lost)
            self._lost = 0

    async def keep_up(self) -> None:
        await asyncio.gather(
            forever(self.flush, _SECONDS_BETWEEN_WRITES),
            forever(self._probe, _SECONDS_FOR_A_LOOKUP),
            self._sweep(),
        )

    async def close(self) -> None:
        await self.flush()
        if self._waiting:
            lost = counted(len(self._waiting) + self._lost, "list")
            logger.warning("%s could not be recorded.", lost)
        for threads in (self._writer, self._readers):
            threads.shutdown(wait=False, cancel_futures=True)

    async def _probe(self) -> None:
        """Once a lookup has failed, no request waits for another until one here has succeeded."""
        if "shown" in self._faults:
            with self._faults.trying("shown"):
                await self._look_up("", time.time_ns())

    async def _sweep(self) -> None:
        """Delete expired lists, whether or not this server records any."""
        while True:
            with suppress(GraphrecError):  # the store's faults are told elsewhere
                while await self._write(self._stored.drop_expired):
                    await asyncio.sleep(_SECONDS_BETWEEN_WRITES)
            await asyncio.sleep(_SECONDS_BETWEEN_SWEEPS)

    async def _look_up(self, user: str, since: int) -> set[str]:
        work = asyncio.wrap_future(self._readers.submit(self._stored.shown, user, since))
        return await promptly(work, self._feed.store.name, _SECONDS_FOR_A_LOOKUP)

    async def _write(self, write: Callable[..., Any], *arguments: Any) -> Any:
        work = asyncio.wrap_future(self._writer.submit(write, *arguments))
        return await promptly(work, self._feed.store.name)

    def _release(self, count: int) -> None:
        for _ in range(count):
            served = self._waiting.popleft()
            user = short_spelling(served.user or "")
            self._waiting_by_user[user].popleft()
            if not self._waiting_by_user[user]:
                del self._waiting_by_user[user]
            self._waiting_items -= len(served.items)
