"""A folder of RecBole's atomic files: `NAME.inter`, or that in parts, and any tables beside it."""

import os
from pathlib import Path
from typing import Any

from graphrec.errors import GraphrecError

PARTS = ("train", "valid", "test")
_OTHERS = (".user", ".item", ".kg", ".link", ".net")


def recbole_files(source: Any) -> dict[str, Path]:
    """Find a folder's files: each of `PARTS`, and others by their ending. Other sources have none.

    A log that is not in parts is `train`.
    """
    if not isinstance(source, str | os.PathLike) or not os.path.isdir(os.path.expanduser(source)):  # noqa: PTH111, PTH112
        return {}
    files = sorted(Path(source).expanduser().glob("[!.]*"))
    logs = [file for file in files if file.suffix.lower() == ".inter"]
    if not logs:
        return {}
    parts = {Path(log.stem).suffix[1:].lower(): log for log in logs}
    if len(logs) == 1:
        parts = {"train": logs[0]}
    elif len(parts) < len(logs) or not {"train", "test"} <= parts.keys() <= {*PARTS}:
        raise GraphrecError(
            f"{source} has {', '.join(log.name for log in logs)}. A RecBole folder has one .inter "
            "file, or NAME.train.inter, NAME.test.inter and any NAME.valid.inter. Give the file."
        )
    return parts | {file.suffix.lower(): file for file in files if file.suffix.lower() in _OTHERS}


def with_recbole_logs(parts: list[Any]) -> list[Any]:
    """Put the `.inter` files of any RecBole folder in its place."""
    found = ((part, recbole_files(part)) for part in parts)
    return [
        each for part, files in found for each in [files[p] for p in PARTS if p in files] or [part]
    ]
