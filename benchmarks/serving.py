"""Measure what happens around training, into results/serving.json.

python benchmarks/serving.py history FILE   what --history loses against training, and its rivals
python benchmarks/serving.py latency RUN    one user's top 20, against the bare product
python benchmarks/serving.py reading [OLD]  a CSV of 10 million rows, against pandas and a checkout
python benchmarks/serving.py startup RUN    a whole `recommend` command, against importing torch
"""

import logging
import statistics
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv
import torch

import graphrec
from graphrec.data.schema.log import read_log
from graphrec.data.splits import AtRandom
from graphrec.settings.data import DataOptions
from measure import record, run_process


def history(file: str) -> None:
    """A fifth of the users are served by a model that trained on them, and by one that did not.

    Both run the whole default schedule, so that no early stop sets them apart. The second model is
    also asked with only three of each user's items.
    """
    rows = read_log(file, DataOptions(), needs_times=False).rows
    user, item = rows.graph().pairs.numpy()
    log = pd.DataFrame({"user": rows.users.text[user], "item": rows.items.text[item]})
    held = AtRandom()(graphrec.Events.from_ids(log["user"], log["item"]), seed=0).held.numpy()
    new = (np.random.default_rng(0).random(len(rows.users)) < 0.2)[user]
    histories, truths = (log[new & part].groupby("user")["item"].agg(set) for part in (~held, held))
    random = np.random.default_rng(0)
    short = histories.map(lambda items: set(random.permutation(sorted(items))[:3].tolist()))

    def recall(recommend) -> float:
        return statistics.mean(
            len(truth & set(recommend(user)["item"])) / len(truth) for user, truth in truths.items()
        )

    def as_newcomers(run: graphrec.Run, given: pd.Series) -> dict[str, float]:
        return {
            "users": len(truths),
            "history": recall(lambda user: run.recommend(history=given[user])),
            "fallback": recall(run.recommend),
            **other_ways(run, given, truths),
        }

    for model in ("lightgcn", "ngcf", "mf"):
        knowing = graphrec.train(model, log[~held], test=log[held], patience=0)
        unknowing = graphrec.train(model, log[~held & ~new], test=log[held], patience=0)
        results = {
            model: {"trained": recall(knowing.recommend), **as_newcomers(unknowing, histories)},
            f"{model}, 3 items": as_newcomers(unknowing, short),
        }
        for name, result in results.items():
            record("serving", f"history, {Path(file).name}, {name}", result)
            print(name, result)


@torch.no_grad()
def other_ways(run: graphrec.Run, histories: pd.Series, truths: pd.Series) -> dict[str, float]:
    """Recall@20 of other ways to give someone new a vector, with the same trained model."""
    scorer, ids = run.model.scorer(), pd.Index(run.graph["item"].ids)
    items = scorer.items
    gram = items.T @ items
    ridge = gram + 0.1 * gram.diagonal().mean() * torch.eye(len(gram))

    def similar_users(had: torch.Tensor) -> torch.Tensor:
        """The vector that fold_in=similar_users gives."""
        return scorer._newcomer(had)[0]

    def links_alone(had: torch.Tensor) -> torch.Tensor:
        neighbors, weights = scorer._links(had, torch.ones(len(had)))
        start = torch.zeros_like(scorer.layers[0][:1])
        return run.model.encoder.attach(start, neighbors, weights, len(had))[0]

    ways = {
        "mean of items": lambda had: items[had].mean(0),
        "least squares": lambda had: torch.linalg.solve(ridge, items[had].sum(0)),
        "similar users": similar_users,
    } | ({"links alone": links_alone} if run.model.encoder.hops else {})

    def recall(way, user: str) -> float:
        had = torch.tensor(ids.get_indexer(sorted(histories[user])))
        if not len(had := had[had >= 0]):
            return 0.0
        best = (items @ way(had)).index_fill_(0, had, -torch.inf).topk(20).indices
        return len(truths[user] & set(ids[best.numpy()])) / len(truths[user])

    return {
        name: statistics.mean(recall(way, user) for user in truths.index)
        for name, way in ways.items()
    }


def latency(folder: str) -> None:
    run = graphrec.load(folder)
    users, items = (table.clone() for table in run.model.scorer().vectors())
    name = run.graph["user"].ids[7]
    calls = {
        "recommend": lambda: run.recommend([name]),
        "bare": lambda: (items @ users[7]).topk(20),
    }
    with torch.no_grad():
        result = {
            key: statistics.median(timeit.repeat(call, number=1, repeat=2000)) * 1e3
            for key, call in calls.items()
        }
    record("serving", f"latency, {run.report['dataset']['name']}, {run.report['model']}", result)
    print(result)


def startup(folder: str) -> None:
    run = graphrec.load(folder)
    user = run.graph["user"].ids[7]
    commands = {
        "recommend": ["-m", "graphrec_cli", "recommend", folder, "--user", user],
        "torch": ["-c", "import torch"],
    }
    turns = [{key: run_process(*words)[1] for key, words in commands.items()} for _ in range(7)]
    result = {key: statistics.median(turn[key] for turn in turns) for key in commands}
    record("serving", f"startup, {run.report['dataset']['name']}, {run.report['model']}", result)
    print(result)


TIMED_READ = """
import sys, time, pandas
from graphrec.data.inspection import read_log
from graphrec.settings.data import DataOptions
started = time.perf_counter()
{}
print(time.perf_counter() - started)
"""


def reading(checkout: str = "", rows: int = 10_000_000) -> None:
    random = np.random.default_rng(0)
    bounds = {"user": (0, 200_000), "item": (0, 50_000), "rating": (1, 6)}
    bounds["timestamp"] = (1_500_000_000, 1_600_000_000)
    readers = {
        "pandas": "pandas.read_csv(sys.argv[1])",
        "graphrec": "read_log(sys.argv[1], DataOptions())",  # it builds the graph, to count repeats
    }
    readers |= {"beside": readers["graphrec"]} if checkout else {}
    with tempfile.TemporaryDirectory() as scratch:
        path = str(Path(scratch, "log.csv"))
        columns = {name: random.integers(*bound, rows) for name, bound in bounds.items()}
        pyarrow.csv.write_csv(pyarrow.table(columns), path)
        del columns
        result = {}
        for name, call in readers.items():
            where = Path(checkout).resolve() if name == "beside" else None
            runs = [run_process("-c", TIMED_READ.format(call), path, checkout=where) for _ in "123"]
            result[name] = statistics.median(float(output) for output, _, _ in runs)
            result[f"{name}_peak_gb"] = max(memory for *_, memory in runs)
    record("serving", "reading", result)
    print(result)


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # unknown users and items are the point of `history`
    commands = {"history": history, "latency": latency, "reading": reading, "startup": startup}
    if len(sys.argv) < 2 or sys.argv[1] not in commands:
        raise SystemExit(__doc__)
    commands[sys.argv[1]](*sys.argv[2:])
