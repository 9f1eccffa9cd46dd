"""Time `als` beside implicit on Gowalla: reading, training and ranking, with imports aside.

    python benchmarks/als.py [CHECKOUT]

They take turns, three times each, also with the `als` in any checkout of another commit. The
medians go into results/als.json.
"""

import os
import statistics
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import HeteroData

from graphrec.core.graph import INTERACTS
from measure import record, run_process
from peers import Implicit
from probes import timed

FACTORS, SWEEPS = 256, 6
TIMED_TRAINING = """
import time, graphrec
graphrec.train("als", "demo")  # which imports all that it needs
started = time.perf_counter()
print(graphrec.train("als", "gowalla").metrics["recall@20"], time.perf_counter() - started)
"""


def read_lists(part: str) -> list[np.ndarray]:
    text = Path(os.environ["GRAPHREC_DATA"], "gowalla", f"{part}.txt").read_text()
    return [np.array(line.split()[1:], int) for line in text.splitlines()]


def with_implicit() -> float:
    had, wanted, graph = read_lists("train"), read_lists("test"), HeteroData()
    pairs = np.stack([np.arange(len(had)).repeat([*map(len, had)]), np.concatenate(had)])
    graph["user"].num_nodes, graph["item"].num_nodes = (pairs.max(1) + 1).tolist()
    graph[INTERACTS].edge_index = torch.from_numpy(pairs)
    (peer := Implicit(graph, FACTORS, SWEEPS)).fit()
    lists = zip(peer.rank_all().tolist(), wanted, strict=True)
    return statistics.mean(len({*best} & {*truth.tolist()}) / len(truth) for best, truth in lists)


def with_graphrec(checkout: Path | None = None) -> list[float]:
    return [*map(float, run_process("-c", TIMED_TRAINING, checkout=checkout)[0].split())]


if __name__ == "__main__":
    import_module("implicit.cpu.als")
    calls = {"graphrec": with_graphrec, "implicit": lambda: timed(with_implicit)}
    calls |= {"beside": lambda: with_graphrec(Path(sys.argv[1]).resolve())} if sys.argv[1:] else {}
    turns = [[call() for call in calls.values()] for _ in range(3)]
    for name, tries in zip(calls, zip(*turns, strict=True), strict=True):
        found = {"recall": tries[0][0], "seconds": statistics.median(s for _, s in tries)}
        record("als", name, found)
        print(name, found)
