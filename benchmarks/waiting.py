"""Time what users wait for, beside an earlier release, into results/waiting.json.

    python benchmarks/waiting.py CHECKOUT [--only PATTERN] [--turns 3]

CHECKOUT is a folder with the source of that release. The two take turns, and the medians of their
whole processes are recorded. Run it on an idle machine, with GRAPHREC_DATA set and with no
variable of OpenMP's.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from future import held_out, read
from measure import record, run_process

PAST = "--dataset {0}/past.csv --item-features {0}/items.csv"
JOBS = {  # each with the log whose past it needs, and whether it is also run beside a busy process
    "auto, retail-events": (f"auto {PAST}", "retail-events", False),
    "auto --repeats, completejourney": (f"auto --repeats {PAST}", "completejourney", False),
    "lightgcn, retail-events": (f"lightgcn {PAST}", "retail-events", False),
    "ngcf, gowalla": ("ngcf --dataset gowalla", None, False),
    "lightgcn, ml-100k": ("lightgcn --dataset ml-100k", None, True),
}


def write_past(log: str, folder: Path) -> None:
    source = Path(os.environ["GRAPHREC_DATA"]) / log
    rows, items = read(source / "events.csv"), read(source / "items.csv")
    rows = rows[~held_out(rows, "new")]
    rows.to_csv(folder / "past.csv", index=False)
    items[items["item"].isin(rows["item"])].to_csv(folder / "items.csv", index=False)


@contextmanager
def busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def measure(name: str, release: Path, turns: int, scratch: Path) -> dict[str, float]:
    job, log, is_shared = JOBS[name]
    if log:
        write_past(log, scratch)
    words = [word.format(scratch) for word in job.split()]
    line, seconds = ["-m", "graphrec_cli", "train", *words, "--overwrite"], defaultdict(list)
    for _ in range(turns):
        for load in ("idle", "busy")[: 1 + is_shared]:
            for side, checkout in (("now", None), ("release", release)):
                with busy_process() if load == "busy" else nullcontext():
                    timed = run_process(*line, "--out", str(scratch / side), checkout=checkout)
                seconds[f"{side}, {load}"].append(timed[1])
    return {key: round(statistics.median(each), 1) for key, each in seconds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--only", default="")
    parser.add_argument("--turns", type=int, default=3)
    arguments = parser.parse_args()
    for name in (name for name in JOBS if re.search(arguments.only, name)):
        with tempfile.TemporaryDirectory() as scratch:
            result = measure(name, arguments.checkout.resolve(), arguments.turns, Path(scratch))
        record("waiting", name, result | {"turns": arguments.turns})
        print(name, result, flush=True)


if __name__ == "__main__":
    main()
