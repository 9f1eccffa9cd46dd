"""Leave a run to 30 nightly updates, and record how it ends, into results/nightly.json.

    python benchmarks/nightly.py [--only PATTERN] [--earlier]

A run is trained on a log's past less its last 30 days with events. Each night it gets an export of
that day and the one before, and the item table as it then stands. Its lists are then scored on the
log's future, as future.py scores those of a fresh training on the same past.
With --earlier, the log's last tenth is dropped first, a fresh run is trained here, and the result
is added to search/nightly.jsonl instead.
"""

import argparse
import json
import logging
import os
import re
import tempfile
from itertools import pairwise
from pathlib import Path

import pandas as pd

import graphrec
from future import K, held_out, read, score
from measure import HERE, record

NIGHTS = 30
LOGS = ("retail-events", "movietweetings-100k", "deskdrop")
METRIC = f"ndcg@{K}"


def measure(model: str, log: str, earlier: bool, scratch: Path) -> dict:
    source = Path(os.environ["GRAPHREC_DATA"]) / log
    rows, items = read(source / "events.csv"), read(source / "items.csv")
    rows = rows[~held_out(rows, "new")] if earlier else rows
    later = held_out(rows, "new")
    past, future = rows[~later], rows[later]
    day = pd.to_datetime(past["time"], utc=True).dt.floor("D")
    days = day.drop_duplicates().sort_values().tolist()[-NIGHTS - 1 :]

    def files(export: pd.Series, until: pd.Timestamp) -> dict:
        past[export].to_csv(scratch / "log.csv", index=False)
        listed = items[items["item"].isin(past["item"][day <= until])]
        listed.to_csv(scratch / "items.csv", index=False)
        return {"dataset": scratch / "log.csv", "item_features": scratch / "items.csv"}

    def figure(run: graphrec.Run) -> float:
        return score(run.recommend(k=K), past, future, "new")[METRIC]

    run = graphrec.train(model, **files(day <= days[0], days[0]), out=scratch / "run")
    result, refused = {"never updated": figure(run)}, []
    for before, today in pairwise(days):
        try:
            run = graphrec.update(scratch / "run", **files(day.between(before, today), today))
        except graphrec.GraphrecError as error:
            refused.append(str(error))
    checks = run.report["update"]["checks"]
    result |= {"updated": figure(run), "accepted": len(checks), "refused": refused}
    result["checks"] = [
        [each["users"], *(round(of.get(METRIC, 0), 4) for of in _figures(each))] for each in checks
    ]
    if earlier:
        result["fresh"] = figure(graphrec.train(model, **files(day <= days[-1], days[-1])))
    return result


def _figures(check: dict) -> list[dict]:
    return [check["metrics"], check["baselines"].get("trending", {})]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="matched against 'LOG, MODEL'")
    parser.add_argument("--earlier", action="store_true")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    for model, log in ((model, log) for model in ("auto", "lightgcn") for log in LOGS):
        if not re.search(arguments.only, name := f"{log}, {model}"):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            result = measure(model, log, arguments.earlier, Path(scratch))
        print(name, result, flush=True)
        if not arguments.earlier:
            record("nightly", name, result)
            continue
        with (HERE / "search" / "nightly.jsonl").open("a") as search:
            print(json.dumps({"job": name} | result), file=search)


if __name__ == "__main__":
    main()
