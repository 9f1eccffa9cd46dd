"""Time and peak memory of `lightgcn`, with its defaults, on synthetic shops of growing size.

    python benchmarks/scale.py [MILLIONS]...

Each size is a process of its own that reads a CSV file, builds the model, takes a few steps and
ranks for a sample of users. Each result goes into results/scale.json; tables.py
then fills the docs.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import pyarrow.csv
import pyarrow.parquet
import torch

from graphrec.bench.worker import peak_gb
from graphrec.core.query import HistoryIndex
from graphrec.data.named.synthetic import synthetic_shop
from graphrec.data.sources import DataSources
from graphrec.evaluation.protocol import FullRanking
from graphrec.runs.job import TrainingJob, load_data
from measure import record, run_process
from probes import step_seconds, timed

SAMPLE = 1000  # users


def write_shop(edges: int, folder: Path, suffix: str = "csv") -> None:
    """A shop of about `edges` training pairs, with users and items in proportion to them."""
    users = edges // 30
    rows = synthetic_shop(users, users // 2, int(1.5 * edges))
    user, item = rows.graph().pairs
    held = (user < SAMPLE) & (torch.rand(len(user), generator=torch.manual_seed(0)) < 0.2)
    for name, part in (("train", ~held), ("test", held)):
        table = pyarrow.table({"user": user[part].numpy(), "item": item[part].numpy()})
        write = pyarrow.csv.write_csv if suffix == "csv" else pyarrow.parquet.write_table
        write(table, folder / f"{name}.{suffix}")


def measure(folder: Path) -> dict:
    found, device = {}, torch.device("cpu")

    def stage(name: str, result, seconds: float):
        found[name] = {"seconds": seconds, "peak_gb": peak_gb()}
        print(name, found[name], file=sys.stderr)
        return result

    sources = DataSources(folder / "train.csv", folder / "test.csv")
    job = TrainingJob.checked("lightgcn", sources, {"epochs": 1, "patience": 0})
    data = stage("read", *timed(lambda: load_data(job)))
    rows, settings = data.train, job.settings_for(data)
    model = stage("build", *timed(lambda: job.model_class(settings, rows)))
    stage("step", None, step_seconds(model, rows, repeats=7))
    protocol, scorer = FullRanking(HistoryIndex(rows, device), data.test), model.frozen()
    stage("rank", *timed(lambda: protocol.figures(scorer, [20], protocol.users)))
    sizes = {"edges": len(rows.graph()), "nodes": len(rows.users) + len(rows.items)}
    return sizes | {"batch_size": settings.batch_size, "ranked": len(protocol.users)} | found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("millions", nargs="*", type=int, default=[1, 10])
    parser.add_argument("--child", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        print(json.dumps(measure(arguments.child)))
        return
    for millions in arguments.millions:
        with tempfile.TemporaryDirectory() as scratch:
            write_shop(millions * 10**6, Path(scratch))
            output = run_process(__file__, "--child", scratch)[0]
        record("scale", str(millions), json.loads(output))


if __name__ == "__main__":
    main()
