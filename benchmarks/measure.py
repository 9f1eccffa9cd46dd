"""Time whole `graphrec train` commands beside PyG's LightGCN, and record their figures.

    python benchmarks/measure.py GROUP... [--only TEXT] [--keep DIR] [--beside CHECKOUT]

The groups are in jobs.toml. Run it on an idle machine, with GRAPHREC_DATA set. Each result goes
into results/GROUP.json as it finishes; tables.py then writes them into the docs.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import tomllib
from functools import cache
from pathlib import Path

from graphrec.ops.machine import describe_machine

HERE = Path(__file__).parent
GROUPS = tomllib.loads((HERE / "jobs.toml").read_text())
KEPT = ("metrics", "baselines", "published", "settings", "protocol", "training")
KEPT_WITH_A_TARGET = ("metrics_by_familiarity", "baselines_by_familiarity")


def record(group: str, name: str, result: dict) -> None:
    path = HERE / "results" / f"{group}.json"
    path.parent.mkdir(exist_ok=True)
    results = json.loads(path.read_text()) if path.exists() else {}
    results[name] = result | {"machine": describe_machine()}
    path.write_text(json.dumps(results, indent=1) + "\n")


def within(checkout: Path | None) -> dict:
    """The arguments of `Popen` with which Python imports graphrec from another checkout."""
    paths = {"PYTHONPATH": f"{checkout}{os.pathsep}{checkout / 'cli'}"} if checkout else {}
    return {"env": os.environ | paths, "cwd": checkout}


def run_process(*arguments: str, checkout: Path | None = None) -> tuple[str, float, float]:
    """A Python process's output, its seconds from start to exit, and its peak memory in GB."""
    started = time.perf_counter()
    command = [sys.executable, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **within(checkout)) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"Failed: {' '.join(arguments)}")
    bytes_in_a_unit = 1 if sys.platform == "darwin" else 1024
    return output, time.perf_counter() - started, usage.ru_maxrss * bytes_in_a_unit / 1e9


@cache
def measure_yardstick() -> float:
    """The less of two tries, since a chance slow one would flatter every ratio."""
    seconds = min(float(run_process(str(HERE / "yardstick.py"))[0]) for _ in range(2))
    print(f"Y = {seconds} s", flush=True)
    return seconds


def write_as_csv(job: str, data: Path, folder: Path) -> None:
    for name, part in re.findall(r"\{csv\}/(\S+)-(\w+)\.csv", job):
        lines = (line.split() for line in (data / name / f"{part}.txt").read_text().splitlines())
        rows = (f"{ids[0]},{item}\n" for ids in lines for item in ids[1:])
        (folder / f"{name}-{part}.csv").write_text("user,item\n" + "".join(rows))


def measure(
    job: str, scratch: Path, runs: Path, checkout: Path | None = None, *, timed: bool = True
) -> dict:
    data = Path(os.environ["GRAPHREC_DATA"])
    write_as_csv(job, data, scratch)
    words = [word.format(data=data, csv=scratch) for word in job.split()]
    out = runs / re.sub(r"\W+", "-", job)
    start = "--overwrite" if timed else "--resume"
    command = ["-m", "graphrec_cli", "train", *words, "--out", str(out), start, "--json"]
    output, seconds, memory = run_process(*command, checkout=checkout)
    report = json.loads(output)
    differs = report["dataset"].get("differs_from_published", False)
    cost = {"seconds": round(seconds, 1), "peak_gb": round(memory, 2)} if timed else {}
    kept = KEPT + KEPT_WITH_A_TARGET * bool(report["protocol"].get("target"))
    return cost | {"data_differs": differs} | {key: report[key] for key in kept}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="+", choices=list(GROUPS))
    parser.add_argument("--only", default="", help="run only the jobs that match this pattern")
    parser.add_argument("--keep", type=Path, help="keep the runs in this folder")
    parser.add_argument("--beside", type=Path, help="also time this checkout of another commit")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for group in arguments.groups:
            timed = GROUPS[group].get("timed", True)
            sitting = {"yardstick": measure_yardstick()} if timed else {}
            for job in (job for job in GROUPS[group]["jobs"] if re.search(arguments.only, job)):
                result = measure(job, Path(scratch), arguments.keep or Path(scratch), timed=timed)
                if arguments.beside:
                    other = measure(job, Path(scratch), Path(scratch), arguments.beside.resolve())
                    result["beside"] = {
                        key: other[key] for key in ("seconds", "peak_gb", "metrics")
                    }
                    print("Beside it:", other["seconds"], "s")
                record(group, job, result | sitting)
                figures = {
                    name: round(result["metrics"][name], 4) for name in GROUPS[group]["metrics"]
                }
                cost = f"{result['seconds']} s, {result['peak_gb']} GB" if timed else ""
                print(job, figures, cost, flush=True)


if __name__ == "__main__":
    main()
