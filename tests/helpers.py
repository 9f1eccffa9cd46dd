"""Small inputs, written as `u1:a,b u2:a`."""

from pathlib import Path

import pandas as pd
import torch

from graphrec import Events, Scorer
from graphrec.data.logs.log import read_log
from graphrec.settings.data import DataOptions


def frame(text):
    entries = (entry.split(":") for entry in text.split())
    rows = [(user, item) for user, items in entries for item in items.split(",")]
    return pd.DataFrame(rows, columns=["user", "item"])


def events(text):
    rows = frame(text)
    return Events.from_ids(rows["user"], rows["item"])


def as_frame(rows):
    user, item = rows.graph().pairs.numpy()
    return pd.DataFrame({"user": rows.users.text[user], "item": rows.items.text[item]})


def pairs_of(rows):
    return set(as_frame(rows).itertuples(index=False, name=None))


def write(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def read(name, content=None, clicks=False, **options):
    """Read a file as a log, writing it first if `content` is given."""
    source = name if content is None else write(name, content)
    return read_log(source, DataOptions(**options), clicks=clicks)


def same_weights(first, second):
    one, other = first.model.state_dict(), second.model.state_dict()
    return one.keys() == other.keys() and all(torch.equal(one[key], other[key]) for key in one)


def dense_adjacency(rows):
    """S = [[0, N], [Nᵀ, 0]] in float64, straight from its definition."""
    users, items = len(rows.users), len(rows.items)
    ratings = torch.zeros(users, items, dtype=torch.float64)
    ratings[tuple(rows.graph().pairs)] = 1
    scaled = (ratings / (ratings.sum(1, keepdim=True) * ratings.sum(0)).sqrt()).nan_to_num()
    full = torch.zeros(users + items, users + items, dtype=torch.float64)
    full[:users, users:], full[users:, :users] = scaled, scaled.T
    return full


class FixedScores(Scorer):
    def __init__(self, table):
        self.table = torch.as_tensor(table, dtype=torch.float32)

    def scores(self, query, items=None):
        rows = self.table[query.users]
        return rows if items is None else rows.gather(1, items)
