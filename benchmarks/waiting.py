"""Time what users wait for, beside an earlier release, into results/waiting.json.

    python benchmarks/waiting.py CHECKOUT [--only PATTERN] [--turns 3]

CHECKOUT is a folder with the source of that release. The two take turns, and the medians of their
whole processes are recorded. It needs wrk. Run it on an idle machine, with GRAPHREC_DATA set and
with no variable of OpenMP's.
"""

import argparse
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import product
from pathlib import Path

import pandas as pd

from future import held_out, read
from live import asking, serving, wrk
from measure import record, run_process

PAST = "--dataset {0}/past.csv --item-features {0}/items.csv"
JOBS = {  # each with the log whose past it needs, and whether it is also run beside a busy process
    "auto, retail-events": (f"auto {PAST}", "retail-events", False),
    "auto --repeats, completejourney": (f"auto --repeats {PAST}", "completejourney", False),
    "lightgcn, retail-events": (f"lightgcn {PAST}", "retail-events", False),
    "ngcf, gowalla": ("ngcf --dataset gowalla", None, False),
    "lightgcn, ml-100k": ("lightgcn --dataset ml-100k", None, True),
}
UPDATE = "update of lightgcn, retail-events"
LISTS = {  # each with its copies of retail-events
    "list, with an item table": (1, PAST),
    "list, with an item table, ten times the items": (10, PAST),
    "list, without one": (1, "--dataset {0}/past.csv"),
}

Sides = dict[str, Path | None]  # by name, the checkout; None is this one
Figures = dict[str, list[float]]


def write_past(log: str, folder: Path, copies: int = 1) -> None:
    """Write a log's first nine tenths, the rest and its items. Each copy has ids of its own."""
    source = Path(os.environ["GRAPHREC_DATA"]) / log
    rows, items = read(source / "events.csv"), read(source / "items.csv")
    later = held_out(rows, "new")
    items = items[items["item"].isin(rows["item"][~later])]
    for name, table in (("past", rows[~later]), ("later", rows[later]), ("items", items)):
        sides = table.columns.intersection(["user", "item"])
        parts = [table.assign(**(table[sides] + "x" * copy)) for copy in range(copies)]
        pd.concat(parts).to_csv(folder / f"{name}.csv", index=False)


def graphrec(words: str, checkout: Path | None, *paths: Path) -> float:
    line = [word.format(*paths) for word in words.split()]
    return run_process("-m", "graphrec_cli", *line, checkout=checkout)[1]


def users_of(folder: Path) -> list[str]:
    users = read(folder / "past.csv")["user"].drop_duplicates().sample(2000, random_state=0)
    return [asking(user=user) for user in users]


@contextmanager
def busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


@contextmanager
def loaded_server(run: Path, paths: list[str], checkout: Path | None) -> Iterator[None]:
    """Keep one worker fully busy, from eight connections."""
    is_over = threading.Event()

    def load(port: int) -> None:
        while not is_over.is_set():
            wrk(port, paths, seconds=2)

    with serving(str(run), checkout=checkout) as (_, port), ThreadPoolExecutor() as threads:
        loading = threads.submit(load, port)
        try:
            yield
        finally:
            is_over.set()
        loading.result()


def time_training(name: str, sides: Sides, turns: int, scratch: Path) -> Figures:
    job, log, is_shared = JOBS[name]
    if log:
        write_past(log, scratch)
    seconds = defaultdict(list)
    for _, load, side in product(range(turns), ("idle", "busy")[: 1 + is_shared], sides):
        with busy_process() if load == "busy" else nullcontext():
            line = f"train {job} --overwrite --out {{1}}"
            seconds[f"{side}, {load}"].append(graphrec(line, sides[side], scratch, scratch / side))
    return seconds


def time_update(sides: Sides, turns: int, scratch: Path) -> Figures:
    """The server has a copy of the run, so that every turn starts alike."""
    write_past("retail-events", scratch)
    for side, checkout in sides.items():
        line = "train lightgcn --dataset {0}/past.csv --set half_life=30 --out {1}"
        graphrec(line, checkout, scratch, scratch / side)
        shutil.copytree(scratch / side, scratch / f"{side}-served")
    seconds, paths = defaultdict(list), users_of(scratch)
    for turn, load, side in product(range(turns), ("idle", "busy"), sides):
        run = shutil.copytree(scratch / side, scratch / f"{side}-{load}-{turn}")
        server = loaded_server(scratch / f"{side}-served", paths, sides[side])
        with server if load == "busy" else nullcontext():
            line = "update {1} --dataset {0}/later.csv"
            seconds[f"{side}, {load}"].append(graphrec(line, sides[side], scratch, run))
    return seconds


def time_lists(name: str, sides: Sides, turns: int, scratch: Path) -> Figures:
    """Give the median milliseconds of a list and of /health, on one connection."""
    copies, flags = LISTS[name]
    write_past("retail-events", scratch, copies)
    sides = sides if copies == 1 else {"now": None}
    for side, checkout in sides.items():  # a list's time does not depend on the ranker's weights
        line = f"train auto {flags} --no-refit --set steps=1 --set cases=1 --out {{1}}"
        graphrec(line, checkout, scratch, scratch / side)
    found = defaultdict(list)
    for _, side in product(range(turns), sides):
        with serving(str(scratch / side), checkout=sides[side]) as (_, port):
            for route, paths in (("list", users_of(scratch)), ("health", ["/health"])):
                found[f"{side}, {route}"].append(wrk(port, paths, 1, 2)["median_ms"])
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--only", default="")
    parser.add_argument("--turns", type=int, default=3)
    arguments = parser.parse_args()
    sides = {"now": None, "release": arguments.checkout.resolve()}
    ways = {name: partial(time_training, name) for name in JOBS} | {UPDATE: time_update}
    ways |= {name: partial(time_lists, name) for name in LISTS}
    for name in (name for name in ways if re.search(arguments.only, name)):
        with tempfile.TemporaryDirectory() as scratch:
            found = ways[name](sides, arguments.turns, Path(scratch))
        result = {key: round(statistics.median(each), 2) for key, each in found.items()}
        record("waiting", name, result | {"turns": arguments.turns})
        print(name, dict(found), flush=True)


if __name__ == "__main__":
    main()
