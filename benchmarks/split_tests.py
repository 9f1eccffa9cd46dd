"""Try `outcomes` on simulated shops, into results/live.json.

python benchmarks/split_tests.py coverage     how often intervals hold the truth
python benchmarks/split_tests.py speed [URL]  the command over a million lists, in an empty store
"""

import json
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

import graphrec
from graphrec.core.clock import DAY
from graphrec.runs.attribution import Attributed, Setup
from graphrec.runs.outcomes import report_of
from graphrec.store.event_store import EventStore
from graphrec.store.posted import PostedEvent
from graphrec.store.served_lists import ServedList, ServedLists
from graphrec.web.arms import lot_of
from measure import record, run_process

FIGURES = ("hit_rate", "events_per_user", "value_per_user")
MEAN_LISTS, MEAN_RATE, SPREAD = 5, 0.1, 1.0


def shop(seed: int, users: int, share: float, lift: float) -> Attributed:
    """Users differ in how often they come, how often they buy, and how much they spend.

    Each hit is one purchase. The top hundredth of the users brings about a third of the value.
    Arm a's lists are hit `1 + lift` times as often as arm b's.
    """
    random = np.random.default_rng(seed)
    is_b = np.array([lot_of(f"u{user}", f"test {seed}") < share for user in range(users)])
    rate = random.uniform(size=users) ** 4 * 5 * MEAN_RATE * np.where(is_b, 1, 1 + lift)
    user = np.repeat(np.arange(users), random.geometric(1 / MEAN_LISTS, users))
    is_hit = random.uniform(size=len(user)) < rate[user]
    price = random.lognormal(0, SPREAD, users)[user] * random.lognormal(0, SPREAD / 2, len(user))
    times = np.arange(len(user))
    lists = {"time": times, "user": user, "test": 0, "is_b": is_b[user], "surface": 0}
    events = pd.DataFrame({"time": times, "user": user, "value": price, "rejects": False})
    lists = pd.DataFrame(lists | {"is_hit": is_hit, "worker": 0})
    return Attributed(lists, events[is_hit], [Setup("trending", share)], [None])


def true_differences(lift: float) -> dict[str, float]:
    mean_price = np.exp((SPREAD**2 + (SPREAD / 2) ** 2) / 2)
    scales = (1, MEAN_LISTS, MEAN_LISTS * mean_price)
    return {name: lift * MEAN_RATE * scale for name, scale in zip(FIGURES, scales, strict=True)}


def trial(tests: int, users: int, share: float, lift: float) -> dict:
    """Give the share of the tests whose interval holds the truth, and of each verdict."""
    reports = [report_of(shop(seed, users, share, lift), "1d") for seed in range(tests)]
    found = {"tests": tests, "users": users, "share": share, "lift": lift}
    for name, truth in true_differences(lift).items():
        estimates = [report["difference"][name]["estimate"] for report in reports]
        low, high = np.array([report["difference"][name]["interval"] for report in reports]).T
        covered = ((low <= truth) & (truth <= high)).mean()
        found[name] = {"covered": covered, "truth": truth, "mean_estimate": np.mean(estimates)}
    return found | {arm: np.mean([each["ahead"] == arm for each in reports]) for arm in "ab"}


def coverage() -> None:
    equal = [(200, 2000, 0.5, 0), (2000, 2000, 0.5, 0), (2000, 2000, 0.1, 0)]
    for case in (*equal, (200, 2000, 0.5, 0.2), (200, 50_000, 0.5, 0.2)):
        result = trial(*case)
        record("live", f"coverage, {case}", result)
        print(result)


def fill(store: EventStore, lists: int, block: int = 10_000) -> None:
    """Record lists of 20 from 20,000 items for 200,000 users, and an event after every other."""
    random, start, gap = np.random.default_rng(0), time.time_ns() - 30 * DAY, 29 * DAY // lists
    for first in range(0, lists, block):
        served, events = [], []
        for n, row in enumerate(random.integers(20_000, size=(block, 40)).tolist()):
            number, at = random.integers(200_000), start + (first + n) * gap
            user, items = f"u{number}", [f"sku-{item}" for item in row]
            test = "ab"[number % 2], "trending", 0.5
            served.append(ServedList(at, 0, user, items[:20], ("home", "email")[n % 3 > 0], *test))
            if n % 2:
                events.append(PostedEvent(user, items[n % 40], at + 10**10, value=9.5))
        ServedLists(store).add(served)
        store.add_events(events)


def speed(url: str | None = None, lists: int = 1_000_000) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        run, url = str(Path(scratch, "run")), url or f"sqlite:///{scratch}/events.db"
        graphrec.train("pop", "demo", out=run)
        with closing(EventStore(url)) as store:
            store.create()
            fill(store, lists)
        line = "-m", "graphrec_cli", "outcomes", run, "--events", url, "--json"
        output, seconds, memory = run_process(*line)
    assert sum(arm["lists"] for arm in json.loads(output)["arms"].values()) == lists
    result = {"lists": lists, "events": lists // 2, "seconds": seconds, "peak_gb": memory}
    record("live", f"outcomes, {url.partition(':')[0]}", result)
    print(result)


if __name__ == "__main__":
    commands = {"coverage": coverage, "speed": speed}
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        raise SystemExit(__doc__)
    commands[sys.argv[1]](*sys.argv[2:])
