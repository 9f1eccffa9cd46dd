"""Time `als` beside implicit on Gowalla: reading, training and ranking, with imports aside.

    python benchmarks/als.py

The two take turns, three times each. The medians go into results/als.json.
"""

import os
import statistics
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import HeteroData

import graphrec
from graphrec.core.graph import INTERACTS
from measure import record
from peers import Implicit
from probes import timed

FACTORS, SWEEPS = 256, 6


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


def with_graphrec() -> float:
    return graphrec.train("als", "gowalla").metrics["recall@20"]


if __name__ == "__main__":
    graphrec.train("als", "demo")  # which imports all that it needs
    turns = [[timed(call) for call in (with_graphrec, with_implicit)] for _ in range(3)]
    for name, tries in zip(("graphrec", "implicit"), zip(*turns, strict=True), strict=True):
        found = {"recall": tries[0][0], "seconds": statistics.median(s for _, s in tries)}
        record("als", name, found)
        print(name, found)
