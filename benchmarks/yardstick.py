"""Y, the unit of our timings: one epoch of PyG's own LightGCN on Gowalla, on this machine.

Y is the median step times the steps in an epoch. The paper's accuracy takes about 780 such epochs.
"""

import math
import statistics
import timeit
import warnings

import torch

from graphrec.data.sources import DataSources
from graphrec.runs.job import TrainingJob, load_data
from peers import BATCH_SIZE, PyG

WARM_UP, TIMED = 2, 15


def yardstick() -> float:
    job = TrainingJob.checked("pop", DataSources("gowalla"), {}, validate=True)
    graph = load_data(job).train.graph()
    torch.manual_seed(0)
    steps = timeit.repeat(PyG(graph.to_hetero()).step, number=1, repeat=WARM_UP + TIMED)
    return statistics.median(steps[WARM_UP:]) * math.ceil(len(graph) / BATCH_SIZE)


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    print(f"{yardstick():.1f}")
