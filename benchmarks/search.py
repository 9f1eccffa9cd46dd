"""Try settings on the validation part, and add each trial to a search log.

    python benchmarks/search.py LOG MODEL DATASET "lr=0.01 l2=1e-3" "lr=0.02 l2=1e-3" ...

Each quoted argument is one trial: its settings override the preset, or the defaults. The test part
is never opened. A row of the log holds every setting, so it can be repeated after a preset changes.
"""

import argparse
import json
from pathlib import Path

import torch

import graphrec


def try_settings(model: str, dataset: str, trial: str) -> dict:
    given = dict(pair.split("=", 1) for pair in trial.split())
    run = graphrec.train(model, dataset, validate=True, **given)
    report = run.report
    checks = run.curve.dropna().drop(columns=["loss", "seconds"], errors="ignore").to_numpy()
    return {
        "dataset": report["dataset"]["name"],
        "model": model,
        "trial": trial,
        **{name: round(value, 5) for name, value in list(run.metrics.items())[:2]},
        "kept_epoch": report["training"]["kept_epoch"],
        "seconds": round(report["seconds"]),
        "threads": torch.get_num_threads(),
        "curve": {int(epoch): round(figure, 4) for epoch, figure, *_ in checks.tolist()},
        "settings": report["settings"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("model")
    parser.add_argument("dataset")
    parser.add_argument("trials", nargs="+")
    arguments = parser.parse_args()
    arguments.log.parent.mkdir(parents=True, exist_ok=True)
    for trial in arguments.trials:
        row = try_settings(arguments.model, arguments.dataset, trial)
        with arguments.log.open("a") as log:
            log.write(json.dumps(row) + "\n")
        print({key: value for key, value in row.items() if key != "settings"}, flush=True)


if __name__ == "__main__":
    main()
