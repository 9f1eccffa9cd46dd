"""Fetching the files of a named data set, and checking them."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import pooch

from graphrec.data.adjacency_list import read_adjacency_list
from graphrec.data.catalogue import Entry
from graphrec.data.interactions import Interactions
from graphrec.errors import GraphrecError
from graphrec.files import staged
from graphrec.progress import OnProgress, Progress, silent


def read_file(entry: Entry, file: str, progress: OnProgress = silent) -> tuple[Interactions, bool]:
    """A file of a named data set, downloaded if absent, and whether it is the published one."""
    path = entry.folder / file
    if not path.exists():
        _download(entry, file, progress)
    return _read_and_check(path, entry.files[file])


def fetch(entry: Entry, progress: OnProgress = silent) -> dict[str, Any]:
    """Download whichever files are absent, and check them all."""
    published = [read_file(entry, file, progress)[1] for file in entry.files]
    folder = str(entry.folder) if entry.files else None
    return {"name": entry.name, "folder": folder, "differs_from_published": not all(published)}


def _download(entry: Entry, file: str, progress: OnProgress) -> None:
    address = entry.address(file)
    bar = _Bar(f"Downloading {entry.name}/{file}", progress)
    try:
        with staged(entry.folder / file) as draft:
            pooch.HTTPDownloader(progressbar=bar, chunk_size=1 << 16)(address, str(draft), None)
            if not _read_and_check(draft, entry.files[file])[1]:
                raise GraphrecError("it is not the published file")
    except (OSError, GraphrecError) as error:
        cause = "it is not the published file" if isinstance(error, GraphrecError) else error
        raise GraphrecError(
            f"Could not fetch {address}: {cause}. Try again, or put {' and '.join(entry.files)} "
            f"in {entry.folder} by hand. GRAPHREC_DATA moves that folder."
        ) from None


def _read_and_check(path: Path, expected: dict[str, str]) -> tuple[Interactions, bool]:
    rows = read_adjacency_list(path)
    interactions = Interactions.from_ids(rows["user"], rows["item"])
    if "blob" in expected:
        content = path.read_bytes()
        blob = hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False)
        return interactions, blob.hexdigest() == expected["blob"]
    return interactions, _pairs_digest(interactions) == expected["pairs"]


def _pairs_digest(interactions: Interactions) -> str | None:
    """SHA-256 of the sorted pairs in their own integer ids, whatever the order of the lines."""
    try:
        users, items = (ids.to_numpy("<i8") for ids in (interactions.users, interactions.items))
    except (ValueError, OverflowError):
        return None
    user, item = interactions.pairs.numpy()
    return hashlib.sha256(np.column_stack([users[user], items[item]]).tobytes()).hexdigest()


class _Bar:
    """The few parts of tqdm's interface that pooch calls."""

    def __init__(self, stage: str, progress: OnProgress) -> None:
        self.stage, self.progress = stage, progress
        self.done = self.total = 0

    def update(self, size: int) -> None:
        self.done += size
        self.progress(Progress(self.stage, self.done, max(self.total, self.done)))

    def reset(self) -> None:
        self.done = 0

    def close(self) -> None:
        pass
