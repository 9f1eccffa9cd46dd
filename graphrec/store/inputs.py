"""Recognising the files that a run was trained on, although a run stores no path."""

import hashlib
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypedDict

from graphrec.files import files_among

_HEAD = 1 << 20


class Fingerprint(TypedDict):
    size: int
    head: str  # the SHA-256 of the first mebibyte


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
