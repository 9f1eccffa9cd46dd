"""Judge saved runs by what a log's users did next, and record the figures.

    python benchmarks/future.py [--only PATTERN] [--earlier ["FLAGS"]]
    python benchmarks/future.py --folds | --likes

Each log is cut at its last tenth. `graphrec train` gets the rows before the cut, and the item table
less the items that have none of those rows. Only the task of cold items gets the whole table.
The lists of `graphrec recommend` are scored here, with none of graphrec's code. Results go into
results/future.json. Choose defaults only with --earlier, which drops the last tenth first, passes
any FLAGS to `train`, and adds to search/future.jsonl instead.
With --folds, `bench` scores each of the last 14 days of deskdrop, into results/folds.json.
With --likes, `auto` foresees deskdrop's likes with and without its other kinds: results/likes.json.
"""

import argparse
import json
import os
import re
import shlex
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pandas as pd

from measure import HERE, measure_yardstick, record, run_process

K = 20
TASKS = {
    ("retail-events", "new"): ["trending", "lightgcn", "auto"],
    ("retail-events", "all"): ["trending", "again", "lightgcn", "auto"],
    ("movietweetings-100k", "new"): ["trending", "lightgcn", "auto"],
    ("completejourney", "all"): ["trending", "again", "auto"],
    ("deskdrop", "new"): ["trending", "lightgcn", "auto"],
    ("retail-events", "cold"): ["trending", "lightgcn", "auto"],
    ("deskdrop", "cold"): ["trending", "lightgcn", "auto"],
}


def read(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def held_out(rows: pd.DataFrame, task: str, earlier: bool = False) -> pd.Series:
    """The last tenth of the rows, or for cold items every row of a sixth of the items."""
    if task == "cold":
        return rows["item"].map(lambda item: zlib.crc32(item.encode()) % 6 == earlier)
    times = pd.to_datetime(rows["time"], utc=True)
    return times >= times.quantile(0.9, interpolation="higher")


def score(lists: pd.DataFrame, past: pd.DataFrame, future: pd.DataFrame, task: str) -> dict:
    """Every user with a past counts, and so does an item that nobody had had."""
    pair = ["user", "item"]
    wanted = future.loc[future["user"].isin(past["user"]), pair].drop_duplicates()
    if task != "all":
        wanted = wanted[~wanted.set_index(pair).index.isin(past.set_index(pair).index)]
    hits, sizes = wanted.merge(lists, on=pair), wanted.groupby("user").size()
    discounts = 1 / np.log2(np.arange(2, K + 2))
    gains = pd.Series(discounts[hits["rank"].astype(int) - 1]).groupby(hits["user"])
    ideal = sizes.map(lambda size: discounts[:size].sum())
    return {
        "users": len(sizes),
        f"recall@{K}": round(float((gains.size() / sizes).sum()) / len(sizes), 5),
        f"ndcg@{K}": round(float((gains.sum() / ideal).sum()) / len(sizes), 5),
    }


def measure(model: str, log: str, task: str, earlier: str | None, scratch: Path) -> dict:
    source = Path(os.environ["GRAPHREC_DATA"]) / log
    rows = read(source / "events.csv")
    rows = rows if earlier is None else rows[~held_out(rows, task)]
    later = held_out(rows, task, earlier is not None)
    rows[~later].to_csv(scratch / "past.csv", index=False)
    items = read(source / "items.csv")
    listed = items if task == "cold" else items[items["item"].isin(rows["item"][~later])]
    listed.to_csv(scratch / "items.csv", index=False)
    (scratch / "cold.txt").write_text("\n".join(rows.loc[later, "item"].unique()), "utf-8")

    def graphrec(*words: object) -> tuple[str, float, float]:
        return run_process("-m", "graphrec_cli", *map(str, words))

    report, seconds, memory = graphrec(
        *("train", model, "--dataset", scratch / "past.csv", "--out", scratch / "run"),
        *("--item-features", scratch / "items.csv", "--overwrite", "--json"),
        *["--repeats"] * (task == "all"),
        *shlex.split(earlier or ""),
    )
    graphrec(
        *("recommend", scratch / "run", "--all-users", "--k", K, "--out", scratch / "lists.csv"),
        *["--allow", scratch / "cold.txt"] * (task == "cold"),
    )
    return score(read(scratch / "lists.csv"), rows[~later], rows[later], task) | {
        "chosen": json.loads(report)["training"].get("chosen", {}),
        "seconds": round(seconds, 1),
        "peak_gb": round(memory, 2),
    }


def measure_folds() -> None:
    source = Path(os.environ["GRAPHREC_DATA"]) / "deskdrop"
    with tempfile.TemporaryDirectory() as scratch:
        output = run_process(
            *("-m", "graphrec_cli", "bench", "--model", "auto", "--folds", "14", "--horizon", "1d"),
            *(
                "--dataset",
                str(source / "events.csv"),
                "--item-features",
                str(source / "items.csv"),
            ),
            *("--seeds", "1", "--out", scratch, "--json"),
        )[0]
    results = {result["label"]: result["metrics"] for result in json.loads(output)["results"]}
    record("folds", "deskdrop", {"results": results})
    print(results)


def measure_likes(tenth: int, scratch: Path) -> None:
    """Foresee the likes in one tenth of the log, of the users who had a like before it."""
    rows = read(Path(os.environ["GRAPHREC_DATA"]) / "deskdrop" / "events.csv")
    rows = rows[: len(rows) * tenth // 10]
    later, liked = rows.index >= len(rows) * (tenth - 1) // tenth, rows["event"] == "LIKE"
    ways = {"all kinds": (~later, ["--target", "LIKE"]), "likes": (~later & liked, [])}
    past, run, lists = (str(scratch / name) for name in ("past.csv", "run", "lists.csv"))
    results = {}
    for way, (known, flags) in ways.items():
        rows[known].to_csv(past, index=False)
        train = "train", "auto", "--dataset", past, "--out", run, "--overwrite", *flags
        run_process("-m", "graphrec_cli", *train)
        run_process("-m", "graphrec_cli", "recommend", run, "--all-users", "--out", lists)
        results[way] = score(read(Path(lists)), rows[~later & liked], rows[later & liked], "new")
    print(tenth, results, flush=True)
    record("likes", str(tenth), results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="matched against 'LOG, TASK, MODEL'")
    parser.add_argument("--earlier", nargs="?", const="", metavar="FLAGS")
    parser.add_argument("--folds", action="store_true")
    parser.add_argument("--likes", action="store_true")
    arguments = parser.parse_args()
    if arguments.likes:
        with tempfile.TemporaryDirectory() as scratch:
            for tenth in range(6, 11):
                measure_likes(tenth, Path(scratch))
        return
    if arguments.folds:
        measure_folds()
        return
    yardstick = measure_yardstick() if arguments.earlier is None else None
    for (log, task), models in TASKS.items():
        for model in models:
            if not re.search(arguments.only, name := f"{log}, {task}, {model}"):
                continue
            with tempfile.TemporaryDirectory() as scratch:
                result = measure(model, log, task, arguments.earlier, Path(scratch))
            print(name, result, flush=True)
            if yardstick:
                record("future", name, result | {"yardstick": yardstick})
                continue
            with (HERE / "search" / "future.jsonl").open("a") as search:
                print(json.dumps({"job": name, "flags": arguments.earlier} | result), file=search)


if __name__ == "__main__":
    main()
