"""Following a server's files: the run's folder, and the item table."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphrec.core.ids import own_spelling
from graphrec.errors import GraphrecError
from graphrec.models.registry import ModelName
from graphrec.runs.run import load
from graphrec.serving.item_table import read_item_table
from graphrec.settings.data import DataOptions
from graphrec.store.folder import stamp
from graphrec.store.inputs import time_written
from graphrec.store.record import RUN_FILES
from graphrec.web.snapshot import ItemFile, Snapshot

logger = logging.getLogger(__name__)

TRENDING = "trending"  # as `against`

_SECONDS_BETWEEN_RETRIES = 5

# What the log says when a part fails, and when it works again.
_MESSAGES = {
    "reading": ("Lists come from memory, and posts are refused.", "The event store is back."),
    "writing": ("Posts are refused.", "The event store takes posts again."),
    "lists": ("Served lists wait in memory.", "Served lists are recorded again."),
    "shown": ("Items that were shown may come again.", "Served lists can be looked up again."),
    "run": ("The earlier run goes on serving.", "The run's folder can be read again."),
    "items": ("The last good item table stays.", "The item table can be read again."),
}


@dataclass(frozen=True)
class ServerOptions:
    """What each worker is started with. `graphrec.serve` describes all but `Live`'s bell."""

    run: str
    host: str = "127.0.0.1"
    events: str | Path | None = None
    items: Any = None
    encoding: str = DataOptions.encoding
    device: str = "cpu"
    model: ModelName | None = None
    where: tuple[str, ...] = ()
    log_lists: bool = False
    against: str | None = None
    share: float = 0.5
    bell: str | None = None


class Faults(dict[str, str]):
    """The cause of each failure that lasts. A failure and its end are each logged once."""

    def add(self, part: str, error: Exception) -> None:
        if self.get(part) != str(error):
            logger.warning("%s %s", _MESSAGES[part][0], error)
        self[part] = str(error)

    def remove(self, part: str) -> None:
        if self.pop(part, None):
            logger.info("%s", _MESSAGES[part][1])

    @contextmanager
    def trying(self, part: str) -> Iterator[None]:
        """Keep any error of the block as that part's fault. A user's model can fail in any way."""
        try:
            yield
        except Exception as error:
            self.add(part, error)
        else:
            self.remove(part)


class FileWatcher:
    """Makes a server's first snapshot, and a new one whenever its files change."""

    def __init__(
        self,
        options: ServerOptions,
        faults: Faults,
        require_usable: Callable[[Snapshot], None],
        leader: Callable[[], Snapshot] | None = None,
    ) -> None:
        """A `leader` gives the snapshot of a split test's first run, whose item table is used."""
        self._options, self._faults = options, faults
        self._require_usable, self._leader = require_usable, leader
        self._statuses, self._retry_at = self._look(), 0.0
        self._item_file: ItemFile | None = None

    def first_snapshot(self) -> Snapshot:
        return self._with_new_items(self._open_run())

    def changes(self) -> set[str]:
        """Name those of `run` and `items` that have changed, or are due for another try."""
        before, self._statuses = self._statuses, self._look()
        changed = {part for part in before if before[part] != self._statuses[part]}
        if time.monotonic() > self._retry_at:
            changed |= before.keys() & self._faults.keys()
        return changed

    def reopen(self, current: Snapshot, changes: set[str]) -> Snapshot | None:
        """Open what has changed. If one of the two cannot be used, the other still goes ahead."""
        snapshot = current
        if "run" in changes:
            with self._faults.trying("run"):
                opened = self._with_last_items(self._open_run())
                self._require_usable(opened)
                snapshot = opened
        if "items" in changes:
            with self._faults.trying("items"):
                snapshot = self._with_new_items(snapshot)
        self._retry_at = time.monotonic() + _SECONDS_BETWEEN_RETRIES
        return None if snapshot is current else snapshot

    def _open_run(self) -> Snapshot:
        options = self._options
        before = stamp(Path(options.run))
        return Snapshot(load(options.run, device=options.device, model=options.model), before)

    def _with_last_items(self, snapshot: Snapshot) -> Snapshot:
        try:
            return snapshot.with_file(self._item_file) if self._item_file else snapshot
        except GraphrecError as error:  # the last good table has none of the new run's items
            self._faults.add("items", error)
            return snapshot

    def _with_new_items(self, snapshot: Snapshot) -> Snapshot:
        source, catalogue = self._options.items, snapshot.run._recommender.catalogue
        file = self._leader().item_file if self._leader else None
        if source is not None:
            written = time_written(source)
            file = ItemFile(read_item_table(source, catalogue, self._options.encoding), written)
        if file and file.table is not None:
            ids = [own_spelling(item, catalogue.numbers.exact) for item in file.table.index]
            table = file.table.set_axis(ids)
            file = file._replace(table=table[~table.index.duplicated(keep="last")])
        snapshot = snapshot.with_file(file) if file else snapshot
        self._require_usable(snapshot)
        self._item_file = file  # now that it has proved usable
        return snapshot

    def _look(self) -> dict[str, Any]:
        run, items = self._options.run, self._options.items
        table: Any = _statuses([Path(items)] if isinstance(items, str | Path) else [])
        if self._leader:
            table = self._leader().stamp, self._leader().item_file.written
        return {"run": _statuses(Path(run, name) for name in RUN_FILES), "items": table}


def _statuses(paths: Iterable[Path]) -> list[tuple[int, int, int]]:
    found = []
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            found.append((status.st_ino, status.st_size, status.st_mtime_ns))
    return found
