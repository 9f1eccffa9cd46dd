"""Recognising the files that a run was trained on, although a run stores no path."""

import hashlib
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from graphrec.files import files_among

_HEAD = 1 << 20
_REMEMBERED_INPUTS = 100


class Fingerprint(TypedDict):
    size: int
    head: str  # the SHA-256 of the first mebibyte


class Provenance(NamedTuple):
    """What a run remembers of the files that it was made from.

    Attributes:
        inputs: Their fingerprints, so that no output replaces one.
        log_time: When the training's log was written, in nanoseconds since 1970.
        item_table_time: The same for its item table.
    """

    inputs: Sequence[Fingerprint] = ()
    log_time: int = 0
    item_table_time: int = 0

    @classmethod
    def of(cls, inputs: Iterable[Any], log: Any, item_table: Any) -> "Provenance":
        return cls(fingerprints(*inputs), time_written(log), time_written(item_table))

    def with_inputs(self, new: list[Fingerprint]) -> "Provenance":
        """Add the files of an update. Only the latest are remembered."""
        earlier = [each for each in self.inputs if each not in new]
        return self._replace(inputs=[*earlier, *new][-_REMEMBERED_INPUTS:])


def fingerprints(*sources: Any) -> list[Fingerprint]:
    """Fingerprint each file among the sources, in lists of them and in folders of parts."""
    sizes = ((path, path.stat().st_size) for path in files_among(sources))
    return [{"size": size, "head": _head(path, size)} for path, size in sizes if size]


def time_written(source: Any) -> int:
    """Tell when a table's file was last written, in nanoseconds. One in memory is as of now."""
    statuses = (path.stat() for path in files_among([source]))
    # A time that is ahead of the clock would beat every post, so the file's arrival stands in.
    now = time.time_ns()
    times = (each.st_ctime_ns if each.st_mtime_ns > now else each.st_mtime_ns for each in statuses)
    return max(times, default=now)


def is_among(path: Path, known: Iterable[Fingerprint]) -> bool:
    """Tell whether a file is one of those, a copy of one, or one with rows added at its end."""
    size = path.stat().st_size
    wanted = {(min(each["size"], _HEAD), each["head"]) for each in known if each["size"] <= size}
    heads = {length: _head(path, length) for length in {length for length, _ in wanted}}
    return not wanted.isdisjoint(heads.items())


def _head(path: Path, size: int) -> str:
    with path.open("rb") as file:
        return hashlib.sha256(file.read(min(size, _HEAD))).hexdigest()
