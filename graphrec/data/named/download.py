"""Fetching the files of a named data set, and checking them."""

import hashlib
import logging
import tempfile
import time
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import pooch

from graphrec.core.events import Events
from graphrec.data.named.catalogue import Entry
from graphrec.data.read.database import public_url, without_secrets
from graphrec.data.read.unpack import require_size
from graphrec.data.schema.log import read_log
from graphrec.errors import GraphrecError
from graphrec.files import staged
from graphrec.ops.team import in_step
from graphrec.progress import OnProgress, Progress, silent
from graphrec.settings.data import DataOptions

logger = logging.getLogger(__name__)

RETRY_PAUSES = (0.5, 2.0)  # seconds before each further try
_TIMEOUT = 30  # seconds of silence from the server


def fetch(entry: Entry, progress: OnProgress = silent) -> dict[str, Any]:
    """Download whichever files are absent, and check them all."""
    paths = {role: local_file(entry, role, progress) for role in entry.files}
    differs = not all(is_published(entry, role, path) for role, path in paths.items())
    folder = str(entry.folder) if entry.files else None
    return {"name": entry.name, "folder": folder, "differs_from_published": differs}


def local_file(entry: Entry, role: str, progress: OnProgress = silent) -> Path:
    """Return the path of one of the data set's files, after downloading it if it is absent."""
    if not entry.path(role).exists():
        address = entry.address(entry.archive or entry.path(role).name)
        try:
            with in_step(together=False):  # other processes may have the file already
                _download(entry, role, address, progress)
        except (OSError, GraphrecError, zipfile.BadZipFile, KeyError) as error:
            cause = str(error) if isinstance(error, OSError) else "it is not the published file"
        else:
            return entry.path(role)
        names = ", ".join(entry.path(each).name for each in entry.files)
        raise GraphrecError(  # a mirror's URL may hold a password
            f"Could not fetch {public_url(address)}: {without_secrets(cause, address)}. Try again, "
            f"or put {names} in {entry.folder} by hand. GRAPHREC_DATA moves that folder."
        )
    return entry.path(role)


def read_pairs(entry: Entry, path: Path) -> Events:
    """Read the users and items in one of the data set's files."""
    options = DataOptions(format=entry.format, user_col="1", item_col="2", time_col="none")
    return read_log(path, options).rows


def is_published(entry: Entry, role: str, path: Path, pairs: Events | None = None) -> bool:
    """Tell whether a file has the published bytes, or else the published pairs.

    Give its `pairs` if they have been read already.
    """
    expected = entry.files[role]
    if "blob" in expected:
        content = path.read_bytes()
        blob = hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False)
        if blob.hexdigest() == expected["blob"]:
            return True
    if "pairs" in expected:
        return _digest(pairs or read_pairs(entry, path)) == expected["pairs"]
    return "blob" not in expected


def _download(entry: Entry, role: str, address: str, progress: OnProgress) -> None:
    """Fetch a file, or its archive. Only files that pass their checks enter the data folder."""
    stage = f"Downloading {entry.name}/{address.rsplit('/')[-1]}"
    with tempfile.TemporaryDirectory() as scratch:
        fetched = Path(scratch, "download")
        _transfer(address, fetched, stage, progress)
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


def _transfer(address: str, file: Path, stage: str, progress: OnProgress) -> None:
    """Download to a file. Try again after a failure that may pass, such as a lost connection."""
    for pause in (*RETRY_PAUSES, None):
        bar = _Bar(stage, progress)
        download = pooch.HTTPDownloader(progressbar=bar, chunk_size=1 << 16, timeout=_TIMEOUT)
        try:
            download(address, str(file), None)
        except OSError as error:
            status = getattr(getattr(error, "response", None), "status_code", 500)
            if pause is None or (status < 500 and status not in (408, 429)):
                raise
            logger.info("%s failed. Trying again in %g s.", stage, pause)
            time.sleep(pause)
        else:
            return


def _digest(events: Events) -> str | None:
    """Compute the SHA-256 of the sorted pairs of integer ids, or None if ids are no integers."""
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
