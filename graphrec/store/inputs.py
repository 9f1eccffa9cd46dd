"""Recognising the files that a run was trained on, although a run stores no path."""

import hashlib
import os
import re
import time
import zipfile
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import pandas as pd
import pyarrow.parquet as pq

from graphrec.errors import UsageError, option
from graphrec.files import files_among

_HEAD = 1 << 20
_HEADER = 1 << 16
_REMEMBERED_INPUTS = 100


class Fingerprint(TypedDict):
    size: int
    head: str  # the SHA-256 of the first mebibyte


class Provenance(NamedTuple):
    """What a run remembers of the files that it was made from. Times are in nanoseconds."""

    inputs: Sequence[Fingerprint] = ()
    log_time: int = 0  # when the training's log was written
    item_table_time: int = 0

    @classmethod
    def of(cls, inputs: Iterable[Any], log: Any, item_table: Any) -> "Provenance":
        return cls(fingerprints(*inputs), time_written(log), time_written(item_table))

    def with_inputs(self, new: list[Fingerprint]) -> "Provenance":
        """Add the files of an update. Only the latest are remembered."""
        earlier = [each for each in self.inputs if each not in new]
        return self._replace(inputs=[*earlier, *new][-_REMEMBERED_INPUTS:])

    def protect(self, outputs: Iterable[Path], log_name: str, marks: Collection[str]) -> None:
        """Refuse to write over an input.

        A log that was edited since the training is known only by its name. So a file of that name
        is refused too, unless it has all the `marks`: the columns or keys of an earlier output.
        """
        for path in filter(os.path.isfile, outputs):
            namesake = path.name.casefold() == log_name.casefold()
            if _is_among(path, self.inputs) or (namesake and not set(marks) <= _names_in(path)):
                raise UsageError(
                    f"Writing would replace {path}, which is an input of the training. "
                    f"Choose another {option('out')}."
                )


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


def _is_among(path: Path, known: Iterable[Fingerprint]) -> bool:
    """Tell whether a file is one of those, a copy of one, or one with rows added at its end."""
    size = path.stat().st_size
    wanted = {(min(each["size"], _HEAD), each["head"]) for each in known if each["size"] <= size}
    heads = {length: _head(path, length) for length in {length for length, _ in wanted}}
    return not wanted.isdisjoint(heads.items())


def _head(path: Path, size: int) -> str:
    with path.open("rb") as file:
        return hashlib.sha256(file.read(min(size, _HEAD))).hexdigest()


def _names_in(path: Path) -> set[str]:
    """Find a table's columns, or the first words of a JSON file."""
    suffix = path.suffix.lower()
    with suppress(ValueError, KeyError, zipfile.BadZipFile), path.open("rb") as file:
        if suffix == ".parquet":
            return set(pq.read_schema(file).names)
        if suffix == ".xlsx":
            return set(pd.read_excel(file, nrows=0))
        head = file.read(_HEADER) if suffix == ".json" else file.readline(_HEADER)
        return set(re.findall(r"\w+", head.decode("latin-1")))
    return set()
