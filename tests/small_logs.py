"""Small logs, written as `u1:a,b u2:a`, and ways to read them that need no model."""

from pathlib import Path

import numpy as np
import pandas as pd

from graphrec.core.events import Events
from graphrec.data.intake import IntakePolicy
from graphrec.data.loading import load_dataset
from graphrec.data.schema.log import read_log
from graphrec.data.sources import DataSources
from graphrec.settings.data import DataOptions

_AISLES = ("tea", "yarn", "tent", "vinyl")
# A log with what tends to go wrong between formats: a blank among large ids, and padded codes.
ORDERS = pd.DataFrame(
    {
        "customer": pd.array([2**53 + 1, 2**53, None, 5, 5, 5, 6, 6], dtype="Int64"),
        "sku": ["007", "7", "007", "a b/é", "007", "007", "7", "x=1"],
        "qty": [1, 2, 1, 0, 3, 1, -1, 1],
        "bought": pd.date_range("2022-03-01 08:30", periods=8, freq="D"),
    }
)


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


def load(source, test=None, takes=(), features=None, **options):
    sources = DataSources(source, test, features=features or {})
    return load_dataset(sources, IntakePolicy(DataOptions(**options)), takes)


def outcome(log, ordered=True):
    """The events of a log or of `Events`, for comparing two ways to the same rows."""
    rows = getattr(log, "rows", log)
    times = [None] * len(rows) if rows.time is None else rows.time.tolist()
    found = list(zip(rows_of(rows), times, strict=True))
    return (found, log.reading["dropped"]) if ordered else sorted(found)


def as_from_csv(ordered=True):
    return outcome(read("orders.csv", ORDERS.to_csv(index=False)), ordered)


def seasons(rows=3000, users=150, seed=0):
    """Users keep to one of four aisles, where each item sells in its own weeks of 200 days."""
    random = np.random.default_rng(seed)
    user, days = random.integers(users, size=rows), np.sort(random.uniform(0, 200, rows))
    number = (days / 8 + random.normal(0, 2, rows)).clip(0, 24).astype(int)
    return pd.DataFrame(
        {
            "user": [f"u{n}" for n in user],
            "item": [f"{_AISLES[u % 4]}-{n}" for u, n in zip(user, number, strict=True)],
            "time": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D").round("s"),
            "amount": random.integers(1, 9, rows),
        }
    )


def titles(more=0):
    """The items of `seasons`, and `more` in each aisle that nobody has had."""
    items = [(f"{a}-{n}", f"Best {a} of size {n % 3}") for a in _AISLES for n in range(25 + more)]
    return pd.DataFrame(items, columns=["item", "title"])


def events_of(run):
    """A run's events as sorted tuples: user, item, and any time, weight and kind."""
    seen = run._contents.seen
    others = [
        cells.tolist() for name, cells in seen.columns.items() if name not in ("user", "item")
    ]
    others += [] if seen.kind is None else [[seen.kinds[kind] for kind in seen.kind]]
    return sorted((*pair, *rest) for pair, *rest in zip(rows_of(seen), *others, strict=True))


def files(folder="run"):
    paths = filter(Path.is_file, Path(folder).rglob("*"))
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def steps(rows=600):
    """A click every few minutes, mostly on the user's next item. Users and items keep arriving."""
    random, last, log = np.random.default_rng(0), {}, []
    for row in range(rows):
        user, newest = row // 6 + random.integers(8), 20 + row // 15
        steps_on = user in last and last[user] < newest and random.random() < 0.6
        last[user] = last[user] + 1 if steps_on else newest - random.integers(20)
        log.append((f"u{user}", f"i{last[user]:02}", 300 * row + random.integers(200)))
    frame = pd.DataFrame(log, columns=["user", "item", "time"])
    return frame.assign(time=pd.Timestamp("2024-01-01") + pd.to_timedelta(frame["time"], "s"))


def with_views(log):
    """Make a third of the rows views, and the others purchases."""
    return log.assign(event=np.random.default_rng(1).choice(["view", "buy", "buy"], len(log)))


def viewed_and_bought(seed=0, timed=False):
    """Users view a few items of their taste, and buy some of those."""
    random, rows = np.random.default_rng(seed), []
    for user in range(200):
        for item in random.choice(15, 8, replace=False) + 15 * (user % 3):
            day = random.integers(0, 100)
            rows.append((f"u{user}", f"i{item:02}", "View", day))
            if random.random() < 0.15 + item % 5 / 10:
                bought = item if random.random() < 0.8 else random.integers(45)
                rows.append((f"u{user}", f"i{bought:02}", "Buy", day + random.integers(1, 20)))
    log = pd.DataFrame(rows, columns=["user", "item", "event", "time"])
    log["time"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(log["time"], "D")
    return log.iloc[:, : 3 + timed]


def bought_later(log):
    purchases = log[log["event"] == "Buy"].drop_duplicates(["user", "item"], keep=False)
    test = purchases.groupby("user").tail(1)
    return log.drop(test.index), test
