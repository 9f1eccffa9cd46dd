"""Small logs, written as `u1:a,b u2:a`, and ways to read them that need no model."""

from pathlib import Path

import pandas as pd

from graphrec.core.events import Events
from graphrec.data.loading import load_dataset
from graphrec.data.logs.log import read_log
from graphrec.settings.data import DataOptions


def frame(text):
    entries = (entry.split(":") for entry in text.split())
    rows = [(user, item) for user, items in entries for item in items.split(",")]
    return pd.DataFrame(rows, columns=["user", "item"])


def events(text, **columns):
    rows = frame(text)
    return Events.from_ids(rows["user"], rows["item"], **columns)


def rows_of(log):
    return list(log.frame()[["user", "item"]].itertuples(index=False, name=None))


def pairs_of(log):
    return set(rows_of(log))


def write(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def read(source, content=None, clicks=False, **options):
    """Read a log, writing it to the file `source` first if `content` is given."""
    source = source if content is None else write(source, content)
    return read_log(source, DataOptions(**options), clicks=clicks)


def load(source, test=None, takes=(), **options):
    return load_dataset(source, DataOptions(**options), test, takes=takes)
