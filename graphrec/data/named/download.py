"""Fetching the files of a named data set, and checking them."""

import hashlib
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pooch

from graphrec.core.events import Events
from graphrec.data.files.unpack import require_size
from graphrec.data.logs.log import read_log
from graphrec.data.named.catalogue import Entry
from graphrec.errors import GraphrecError
from graphrec.files import staged
from graphrec.progress import OnProgress, Progress, silent
from graphrec.settings.data import DataOptions


def fetch(entry: Entry, progress: OnProgress = silent) -> dict[str, Any]:
    """Download whichever files are absent, and check them all."""
    paths = {role: local_file(entry, role, progress) for role in entry.files}
    differs = not all(is_published(entry, role, path) for role, path in paths.items())
    folder = str(entry.folder) if entry.files else None
    return {"name": entry.name, "folder": folder, "differs_from_published": differs}


def local_file(entry: Entry, role: str, progress: OnProgress = silent) -> Path:
    """The path of one of the data set's files, downloaded if it is absent."""
    if not entry.path(role).exists():
        address = entry.address(entry.archive or entry.path(role).name)
        try:
            _download(entry, role, address, progress)
        except (OSError, GraphrecError, zipfile.BadZipFile, KeyError) as error:
            cause = error if isinstance(error, OSError) else "it is not the published file"
            names = ", ".join(entry.path(each).name for each in entry.files)
            raise GraphrecError(
                f"Could not fetch {address}: {cause}. Try again, or put {names} in {entry.folder} "
                "by hand. GRAPHREC_DATA moves that folder."
            ) from None
    return entry.path(role)


def read_pairs(entry: Entry, path: Path) -> Events:
    options = DataOptions(format=entry.format, user_col="1", item_col="2", time_col="none")
    return read_log(path, options).rows


def is_published(entry: Entry, role: str, path: Path, pairs: Events | None = None) -> bool:
    """Whether a file passes its check. Give its `pairs` if they have been read already."""
    expected = entry.files[role]
    if "blob" in expected:
        content = path.read_bytes()
        blob = hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False)
        return blob.hexdigest() == expected["blob"]
    return "pairs" not in expected or _digest(pairs or read_pairs(entry, path)) == expected["pairs"]


def _download(entry: Entry, role: str, address: str, progress: OnProgress) -> None:
    """Nothing enters the data folder until all that was fetched has passed its check."""
    bar = _Bar(f"Downloading {entry.name}/{address.rsplit('/')[-1]}", progress)
    with tempfile.TemporaryDirectory() as scratch:
        fetched = Path(scratch, "download")
        pooch.HTTPDownloader(progressbar=bar, chunk_size=1 << 16)(address, str(fetched), None)
        drafts = {role: fetched}
        if entry.archive:
            with zipfile.ZipFile(fetched) as archive:
                require_size(fetched, sum(member.file_size for member in archive.infolist()))
                members = {each: f"{entry.name}/{entry.path(each).name}" for each in entry.files}
                drafts = {each: Path(archive.extract(members[each], scratch)) for each in members}
        if not all(is_published(entry, each, draft) for each, draft in drafts.items()):
            raise GraphrecError
        for each, draft in drafts.items():
            if not entry.path(each).exists():
                with staged(entry.path(each)) as copy:
                    copy.write_bytes(draft.read_bytes())


def _digest(events: Events) -> str | None:
    """SHA-256 of the sorted pairs in their own integer ids, whatever the order of the lines."""
    try:
        users, items = (ids.text.to_numpy("<i8") for ids in (events.users, events.items))
    except (ValueError, OverflowError):
        return None
    user, item = events.graph().pairs.numpy()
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
