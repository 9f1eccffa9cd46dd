"""Time and peak memory of a whole `train auto` on synthetic logs, into results/growth.json.

    python benchmarks/growth.py MILLIONS...

A log has a user for every 20 events and an item for every 100, and its times are spread evenly
over a year. Run it on an idle machine, with GRAPHREC_DATA set.
"""

import argparse
import json
import multiprocessing
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet

from graphrec.data.named.synthetic import synthetic_shop
from measure import measure_yardstick, record, run_process


def write_log(events: int, path: Path) -> None:
    rows = synthetic_shop(events // 20, events // 100, events)
    seconds = np.random.default_rng(0).integers(365 * 86_400, size=len(rows))
    columns = {"user": rows.user.numpy(), "item": rows.item.numpy()}
    pyarrow.parquet.write_table(pyarrow.table(columns | {"time": 1_700_000_000 + seconds}), path)


def measure(millions: int, folder: Path) -> dict:
    # A child's peak starts at its parent's, so the log is made in a process of its own.
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(write_log, (millions * 10**6, folder / "log.parquet"))
    command = ["train", "auto", "--dataset", f"{folder}/log.parquet", "--out", f"{folder}/run"]
    output, seconds, peak = run_process("-m", "graphrec_cli", *command, "--json")
    report = json.loads(output)
    return {
        "events": report["dataset"]["reading"]["rows"],
        "users": report["dataset"]["users"],
        "items": report["dataset"]["items"],
        "seconds": round(seconds, 1),
        "peak_gb": round(peak, 2),
        "recall": report["metrics"]["recall@20"],
        "popularity": report["baselines"]["popularity"]["recall@20"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("millions", type=int, nargs="+")
    for millions in parser.parse_args().millions:
        with tempfile.TemporaryDirectory() as scratch:
            print(found := measure(millions, Path(scratch)), flush=True)
        record("growth", str(millions), found | {"yardstick": measure_yardstick()})


if __name__ == "__main__":
    main()
