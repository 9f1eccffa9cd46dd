"""Accuracy against time on the future of retail-events, beside LensKit and RecTools.

    python benchmarks/libraries.py LENSKIT_PYTHON RECTOOLS_PYTHON

Each argument is the Python of an environment that has that library. The cut and the scorer are
those of future.py, for new items. A peer's main setting is chosen on the tenth before the cut, and
graphrec has its defaults. A time is that of whole processes, from the CSV file to every user's
list, and is the median of three. Run it on an idle machine, with GRAPHREC_DATA set.
The results go into results/libraries.json.
"""

import argparse
import os
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import pandas as pd

from future import held_out, read, score
from measure import HERE, record, run_process

PEERS = {  # each model's main setting, and the values that it may take
    ("LensKit", "ItemKNN"): ("max_nbrs", (5, 20, 100)),
    ("LensKit", "ImplicitMF"): ("weight", (1, 3, 10, 40)),
    ("LensKit", "EASE"): ("regularization", (100, 300, 1000, 3000)),
    ("RecTools", "Popular"): ("days", (3, 7, 14, 30)),
    ("RecTools", "PureSVD"): ("factors", (10, 30, 60, 120)),
    ("RecTools", "EASE"): ("regularization", (100, 300, 1000, 3000)),
}
OURS = ("ease", "lightgcn", "auto")
TURNS = 3


def cut(rows: pd.DataFrame, folder: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    later = held_out(rows, "new")
    rows[~later].to_csv(folder / "past.csv", index=False)
    return rows[~later], rows[later]


def of_peer(python: str, peer: tuple[str, str], rows: pd.DataFrame, folder: Path) -> dict:
    def write_lists(*values: int) -> float:
        started, script = time.perf_counter(), HERE / "peer_lists.py"
        subprocess.run(
            [python, script, *peer, folder / "past.csv", folder, *map(str, values)], check=True
        )
        return time.perf_counter() - started

    name, values = PEERS[peer]
    earlier = cut(rows[~held_out(rows, "new")], folder)
    write_lists(*values)
    tried = {
        each: score(read(folder / f"{each}.csv"), *earlier, "new")["ndcg@20"] for each in values
    }
    best = max(tried, key=tried.get)

    parts = cut(rows, folder)
    seconds = statistics.median(write_lists(best) for _ in range(TURNS))
    asking = f"from importlib.metadata import version; print(version({peer[0]!r}))"
    version = subprocess.check_output([python, "-c", asking], text=True).strip()
    found = score(read(folder / f"{best}.csv"), *parts, "new") | {"seconds": round(seconds, 1)}
    return found | {"version": version, "setting": f"{name}={best}", "tried": tried}


def of_ours(model: str, rows: pd.DataFrame, folder: Path) -> dict:
    parts = cut(rows, folder)
    past, run, lists = (str(folder / name) for name in ("past.csv", "run", "lists.csv"))
    train = ["train", model, "--dataset", past, "--out", run, "--overwrite"]
    commands = train, ["recommend", run, "--all-users", "--k", "20", "--out", lists]
    seconds = statistics.median(
        sum(run_process("-m", "graphrec_cli", *words)[1] for words in commands)
        for _ in range(TURNS)
    )
    return score(read(Path(lists)), *parts, "new") | {"seconds": round(seconds, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("LensKit")
    parser.add_argument("RecTools")
    parser.add_argument("--only", default="", help="matched against 'LIBRARY, MODEL'")
    pythons = vars(parser.parse_args())
    only = pythons.pop("only")
    rows = read(Path(os.environ["GRAPHREC_DATA"]) / "retail-events" / "events.csv")
    for library, model in [*PEERS, *(("graphrec", model) for model in OURS)]:
        if not re.search(only, f"{library}, {model}"):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            if library in pythons:
                found = of_peer(pythons[library], (library, model), rows, Path(scratch))
            else:
                found = of_ours(model, rows, Path(scratch))
        print(library, model, found, flush=True)
        record("libraries", f"{library}, {model}", found)


if __name__ == "__main__":
    main()
