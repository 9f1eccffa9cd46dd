"""NCF's `.negative` layout: on each line `(user,item)`, then the items to rank it against."""

import os
import re
from pathlib import Path
from typing import Any

from graphrec.core.events import Events
from graphrec.data.read.adjacency_list import parse_adjacency_list
from graphrec.data.read.database import is_url
from graphrec.data.read.formats import require_file
from graphrec.data.read.unpack import read_text
from graphrec.errors import GraphrecError


def is_negative_file(source: Any) -> bool:
    """Tell whether a source is the path of a `.negative` file."""
    named = isinstance(source, str | os.PathLike) and os.fspath(source).endswith(".negative")
    return named and not is_url(source)


def read_negative_file(path: Path, encoding: str) -> tuple[Events, Events]:
    """Read the held-out pairs, and the items that each user's pair is ranked against."""
    require_file(path)
    held, negatives = [], []
    for number, line in enumerate(read_text(path, encoding).split("\n"), 1):
        if match := re.fullmatch(r"\s*\(\s*([^\s,]+)\s*,\s*([^\s,]+)\s*\)\s+(\S.*)", line):
            held.append(f"{match[1]} {match[2]}")
            negatives.append(f"{match[1]} {match[3]}")
        elif line.strip():
            raise GraphrecError(
                f"Line {number} of {path} is not (user,item) and then its negatives."
            )
    first, second = (parse_adjacency_list(lines) for lines in (held, negatives))
    return (
        Events.from_ids(first["user"], first["item"]),
        Events.from_ids(second["user"], second["item"]),
    )
