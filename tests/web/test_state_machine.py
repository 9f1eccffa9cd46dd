"""Random posts, exports, returns, erasures, rollbacks and restarts, beside a simple model of them.

GRAPHREC_TEST_MINUTES makes each test go on for that long, with ever new seeds.
"""

import itertools
import os
import random
import re
import shutil
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pytest
import sqlalchemy

import graphrec
from graphrec.data.read.database import address_of
from graphrec.store.folder import stamp
from servers import serving, until
from small_logs import events_of

USERS, ITEMS = [f"u{n}" for n in range(8)], [f"i{n}" for n in range(12)]
STEPS = 30
TICK = pd.Timedelta("25h")  # so that two events are never within the window of one


class Row(NamedTuple):
    user: str
    item: str
    time: pd.Timestamp
    event: str = "buy"
    qty: int = 1


def standing(rows):
    """The purchases that stand, and the pairs that are rejected, by going through the rows."""
    bought, rejected = [], set()
    for row in sorted(rows, key=lambda row: row.time):
        pair = row[:2]
        if row.event == "dislike":
            rejected.add(pair)
        elif row.qty > 0:
            bought.append(row)
            rejected.discard(pair)
        else:
            bought.remove([each for each in bought if each[:2] == pair][-1])
            rejected.add(pair)
    return bought, rejected


class Shop:
    """Each step acts on a real run, server and store, and on plain sets of rows.

    Attributes:
        orders: The shop's own table, of which exports are windows. It forgets nobody.
        posted: The events that the server has acknowledged, each with its id.
        learned: The rows that the run should have.
        previous: Those that it should have after a rollback, or None.
    """

    def __init__(self, seed, store, held):
        self.random, self.store, self.held = random.Random(seed), store, held
        self.clock = (pd.Timestamp("2020-01-01") + n * TICK for n in itertools.count())
        self.orders, self.posted, self.erased = [], {}, set()
        self.orders += [Row("keeper", item, next(self.clock)) for item in ITEMS * 2]
        self.orders += [self.new_row() for _ in range(20)]
        self.retrain()
        self.restart()

    def new_row(self, event="buy"):
        users = [user for user in USERS if user not in self.erased] or ["late"]
        return Row(self.random.choice(users), self.random.choice(ITEMS), next(self.clock), event)

    def send(self, row):
        late = row.time + pd.Timedelta(seconds=self.random.choice([0, 2]))
        event = {"user": row.user, "item": row.item, "event": row.event, "time": str(late)}
        self.client.post("/events", [event | {"id": self.posted.setdefault(row, str(row.time))}])

    def post(self):
        self.send(self.new_row(self.random.choice(["buy", "buy", "dislike"])))

    def order(self):
        self.orders.append(self.new_row())

    def order_and_post(self):
        self.order()
        self.send(self.orders[-1])

    def retry(self):
        if self.posted:
            self.send(self.random.choice(list(self.posted)))

    def give_back(self):
        """Return a pair's only purchase, which no rollback can take away."""
        pairs = Counter(row[:2] for row in {*self.orders, *self.posted})
        single = [row for row in self.orders if pairs[row[:2]] == 1 and row in self.learned]
        if single := [row for row in single if row in (self.previous or [row])]:
            self.orders.append(self.random.choice(single)._replace(time=next(self.clock), qty=-1))

    def export(self):
        missing = (n for n, row in enumerate(self.orders) if row not in self.learned)
        start = max(0, next(missing, len(self.orders)) - self.random.randint(1, 6))
        self.update(self.orders[start:])

    def forget(self):
        self.erased.add(user := self.random.choice(USERS))
        self.update(forget_user=user)

    def update(self, export=(), **options):
        dataset = pd.DataFrame(export) if export else None
        run = graphrec.update("run", dataset, events=self.store, **options)
        update = run.report["update"]
        assert update["rows"] >= len(export)
        assert update["changed"] or self.kept({*export, *self.posted}) <= self.learned
        self.previous = self.learned if update["changed"] else self.previous
        self.learned = self.kept({*self.learned, *export, *self.posted})

    def rollback(self):
        if self.previous is None:
            with pytest.raises(graphrec.GraphrecError, match="no earlier run"):
                graphrec.rollback("run")
            return
        graphrec.rollback("run")
        self.learned, self.previous = self.kept(self.previous), None

    def retrain(self):
        options = {"repeats": True, "half_life": 0, "out": "run", "overwrite": True}
        graphrec.train("again", pd.DataFrame(self.orders), **options)
        self.learned, self.previous = self.kept(self.orders), None

    def restart(self):
        self.held.close()
        self.client = self.held.enter_context(serving(events=self.store))

    def kept(self, rows):
        return {row for row in rows if row.user not in self.erased}

    def compare(self):
        run, (bought, rejected) = graphrec.load("run"), standing(self.learned)
        assert Counter(row[:2] for row in events_of(run)) == Counter(row[:2] for row in bought)
        offered = run.recommend(USERS, 99)
        assert set(itertools.product(USERS, ITEMS)) - rejected == set(
            zip(offered["user"], offered["item"], strict=True)
        )

        until(lambda: self.client.get("/health")["run"] == stamp(Path("run")))
        bought, rejected = standing(self.kept({*self.learned, *self.posted}))
        for user in USERS:
            page = self.client.get("/page/user", id=user)
            had = [row for row in page["history"] if not re.search("reject|return", row["kind"])]
            expected = Counter(row.item for row in bought if row.user == user)
            assert Counter(row["item"] for row in had) == expected
            wanted = {item for item in ITEMS if (user, item) not in rejected}
            assert {row["item"] for row in page["list"]} == wanted


CHANCES = {
    **{"post": 4, "order": 2, "order_and_post": 3, "retry": 2, "give_back": 2, "export": 4},
    **{"update": 1, "forget": 1, "rollback": 2, "retrain": 1, "restart": 1},
}


def emptied(store):
    if store.startswith("sqlite"):
        Path("events.db").unlink(missing_ok=True)
        return
    engine = sqlalchemy.create_engine(address_of(store), poolclass=sqlalchemy.NullPool)
    with engine.begin() as connection:
        connection.exec_driver_sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")


def test_a_run_and_its_store_follow_a_simple_model(store, record_property):
    end = time.monotonic() + 60 * float(os.environ.get("GRAPHREC_TEST_MINUTES", 0))
    for seed in itertools.count():
        with ExitStack() as held:
            shop, taken = Shop(seed, store, held), []
            for step in shop.random.choices(list(CHANCES), list(CHANCES.values()), k=STEPS):
                taken.append(step)
                try:
                    getattr(shop, step)()
                    shop.compare()
                except AssertionError as failure:
                    failure.add_note(f"Seed {seed}, after {taken}")
                    raise
        if seed and time.monotonic() > end:
            break
        shutil.rmtree("run")
        emptied(store)
    assert len(shop.learned) > len(ITEMS)
    record_property("steps", STEPS * (seed + 1))
