"""The peak memory of a whole `train` command, from Parquet to a saved run after one epoch.

    python benchmarks/memory.py MILLIONS [--no-validation] [--processes N]...

Unless validation is left out, it trains twice. The data is a synthetic shop,
whose test file has a sample of its users. With several processes,
the peak is that of the largest. No time is kept, so the machine need not be idle.
Each result goes into results/memory.json.
"""

import argparse
import json
import multiprocessing
import tempfile
from pathlib import Path

from measure import record, run_process
from scale import write_shop


def measure(folder: Path, processes: int, validates: bool) -> dict:
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node", str(processes)]
    launcher += ["--master-addr", "127.0.0.1"]
    command = ["-m", "graphrec_cli", "train", "lightgcn", "--epochs", "1"]
    command += [] if validates else ["--set", "patience=0"]
    command += ["--dataset", f"{folder}/train.parquet", "--test", f"{folder}/test.parquet"]
    command += ["--out", f"{folder}/run-{processes}", "--json"]
    output, _, peak = run_process(*launcher * (processes > 1), *command)
    report = json.loads(output)
    return {
        "edges": report["dataset"]["interactions"],
        "nodes": report["dataset"]["users"] + report["dataset"]["items"],
        "processes": processes,
        "batch_size": report["settings"]["batch_size"],
        "peak_gb": peak,
        "recall": report["metrics"]["recall@20"],
        "popularity": report["baselines"]["popularity"]["recall@20"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("millions", type=int)
    parser.add_argument("--processes", type=int, action="append")
    parser.add_argument("--no-validation", dest="validates", action="store_false")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        # A child's peak starts at its parent's, so the shop is made in a process of its own.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(write_shop, (arguments.millions * 10**6, Path(scratch), "parquet"))
        for processes in arguments.processes or [1]:
            print(found := measure(Path(scratch), processes, arguments.validates), flush=True)
            record(
                "memory",
                f"{arguments.millions}, {processes}" + ", validating" * arguments.validates,
                found,
            )


if __name__ == "__main__":
    main()
