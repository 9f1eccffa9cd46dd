"""What a server gives each user: its run, or in a split test perhaps the one that it is against."""

import hashlib
import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from graphrec.core.ids import short_spelling
from graphrec.errors import UsageError, option
from graphrec.models.registry import MODELS
from graphrec.store import links
from graphrec.store.record import read_manifest
from graphrec.web.live import Live
from graphrec.web.watcher import TRENDING, ServerOptions

logger = logging.getLogger(__name__)


class Arm(NamedTuple):
    name: str  # a or b
    live: Live
    only_trending: bool = False


class Arms:
    """A server's one or two arms. They share the event store and the item table."""

    def __init__(self, options: ServerOptions) -> None:
        self.against = options.against and _portable_name(options.against, options.run)
        self.share, self.records_lists = options.share, options.log_lists or bool(self.against)
        if options.against in (None, TRENDING):
            self.main = Live(options)
            self.lives = [self.main]
        else:
            first, second = _options_of_each(options)
            self.main = Live(replace(first, events=_store_of_both(options)))
            self.lives = [self.main, Live(second, leader=self.main)]
        self._a, self._b = Arm("a", self.main), Arm("b", self.lives[-1], len(self.lives) == 1)

    def of(self, user: str | None) -> Arm:
        """Find a user's arm. A visitor with no id cannot be followed, and so is in no test."""
        if user is None or self.against is None:
            return self._a
        return self._b if lot_of(user, self.against) < self.share else self._a

    async def share_posts(self) -> None:
        """Let the second run read what has just been posted, as the first has."""
        for live in self.lives[1:]:
            await live.catch_up()

    def health(self) -> dict[str, Any]:
        snapshot, faults = self.main.snapshot, self.main.faults.keys()
        found = {
            "status": "degraded" if any(live.faults for live in self.lives) else "ok",
            "run": snapshot.stamp,
            "model": snapshot.contents.record.model,
            "updates": snapshot.contents.record.update.number,
            "store": "down" if faults & {"reading", "writing", "lists", "shown"} else "up",
            "folder": "unreadable" if "run" in faults else "ok",
            "items": "unreadable" if "items" in faults else "ok",
        }
        for live in self.lives[1:]:
            found["against"] = "unreadable" if live.faults.keys() & {"run", "items"} else "ok"
        return found

    def close(self) -> None:
        for live in self.lives:
            live.close()


def lot_of(user: str, against: str) -> float:
    """Draw a user's fixed number from 0 to 1. Each test draws anew, so none inherits a bias."""
    text = f"{against}\0{short_spelling(user)}".encode(errors="backslashreplace")
    return int.from_bytes(hashlib.blake2b(text, digest_size=6).digest()) / 2**48


def _portable_name(against: str, run: str) -> str:
    """Name a run by its place beside the first, which is the same from any folder or machine."""
    if against == TRENDING:
        return against
    try:
        name = Path(os.path.relpath(against, Path(run).absolute().parent)).as_posix()
    except ValueError:  # on Windows, there is no way from one drive to another
        name = Path(against).absolute().as_posix()
    return f"./{name}" if name == TRENDING else name


def _store_of_both(options: ServerOptions) -> str | Path | None:
    """Keep to the store that is in use, as when a new run is tried against the live one."""
    first, second = (links.place_in_use(Path(run)) for run in (options.run, str(options.against)))
    if options.events is not None or second in (None, first):
        return options.events
    if first is not None:
        raise UsageError(
            f"The two runs have different event stores, {first} and {second}, and a split test "
            f"needs one. Give the URL of the one that is in use as {option('events')}."
        )
    logger.info("Posts go to the event store of %s.", options.against)
    return second


def _options_of_each(options: ServerOptions) -> list[ServerOptions]:
    """Give the user's own class only to the run that needs it, if one does."""
    both = [options, replace(options, run=str(options.against), items=None)]
    is_own = [read_manifest(Path(each.run))[0].model not in MODELS for each in both]
    if sum(is_own) == 1:
        built_in = is_own.index(False)
        both[built_in] = replace(both[built_in], model=None)
    return both
