"""Time whole trainings on a GPU, into results/gpu.json. scripts/gpu-check runs this.

The most wanted jobs come first, and each is recorded as it ends. With `--device cpu`, it only
shows that the jobs run, and records nothing.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time

import torch

from measure import record

NEXT_ITEM = "--dataset {data}/beauty-next/events.csv --split last --k 10 --no-refit"
JOBS = {
    "ngcf --dataset gowalla": ["recall@20", "ndcg@20"],
    "lightgcn --dataset gowalla": ["recall@20", "ndcg@20"],
    f"sasrec {NEXT_ITEM}": ["hr@10", "ndcg@10"],
    f"auto {NEXT_ITEM}": ["hr@10", "ndcg@10"],
    "hybrid --dataset gowalla": ["recall@20", "ndcg@20"],
}


def measure(job: str, device: str, seconds: float) -> dict:
    words = [word.format(data=os.environ["GRAPHREC_DATA"]) for word in job.split()]
    with tempfile.TemporaryDirectory() as scratch:
        line = [sys.executable, "-m", "graphrec_cli", "train", *words, "--device", device]
        started = time.perf_counter()
        output = subprocess.check_output([*line, "--out", scratch, "--json"], timeout=seconds)
    report, whole = json.loads(output), time.perf_counter() - started
    metrics = {name: report["metrics"][name] for name in JOBS[job]}
    return {"metrics": metrics, "seconds": whole, "without_imports": report["seconds"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="for all jobs together")
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    deadline, failed = time.monotonic() + arguments.seconds, []
    for job in JOBS:
        try:
            result = measure(job, arguments.device, max(deadline - time.monotonic(), 0))
        except subprocess.SubprocessError as error:
            failed.append(f"{job}: {type(error).__name__}")
            continue
        print(job, result, flush=True)
        if arguments.device != "cpu":
            record("gpu", job, result | {"gpu": torch.cuda.get_device_name(arguments.device)})
    sys.exit("\n".join(failed) or None)


if __name__ == "__main__":
    main()
