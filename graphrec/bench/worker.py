"""The process that carries out one job. It reads a task, and answers in lines of JSON."""

import json
import logging
import os
import re
import signal
import sys
import traceback
from pathlib import Path
from typing import Any

import psutil

from graphrec.bench import handover, sources
from graphrec.bench.experiments import EXPERIMENTS
from graphrec.bench.groups import count_by_popularity
from graphrec.bench.jobs import CASES, unspelled
from graphrec.core.query import HistoryIndex
from graphrec.errors import GraphrecError, TooLarge, spelling_options
from graphrec.evaluation.protocol import FullRanking
from graphrec.evaluation.variety import variety
from graphrec.ops.machine import describe_machine, explain_failure, pick_device
from graphrec.processes import end_with_parent
from graphrec.progress import OnProgress
from graphrec.runs import report as reports
from graphrec.runs.request import Request
from graphrec.runs.sources import Sources

IN_WORKER = "GRAPHREC_BENCH_WORKER"


def request_for(task: dict[str, Any]) -> Request:
    parts = dict(task["sources"])
    if file := parts.get("relations"):
        parts["relations"] = handover.read_relations(file)
    given = Sources.of(task["dataset"], **parts)
    return Request(task["model"], given, task["keywords"], task["preset"], among_others=True)


def measure_model(task: dict[str, Any], progress: OnProgress) -> dict[str, Any]:
    """As `train` would, less the refit that follows the measurement."""
    known_packages, request = sources.packages(), request_for(task)
    imported = sources.imported_besides(known_packages)  # now, in case it is edited meanwhile
    data = request.load(not task["validate"], progress)
    device = pick_device(task["device"])
    stages = request.stages(
        data, device, task["k"], task["validate"], progress=progress, or_cpu=task["or_cpu"]
    )
    model, learned, history, measurement, seconds, parts = stages.measure()
    if history.interrupted:
        raise KeyboardInterrupt
    with Path(task["folder"], CASES).open("wb") as file:
        measurement.cases.to_parquet(file)
    protocol = reports.describe_protocol(parts, stages.settings) | {"sampler": history.sampler}
    lists, items = measurement.bias, measurement.per_item
    if type(parts.protocol) is FullRanking:
        past = HistoryIndex(learned, parts.device, data.cut)
        lists |= variety(model.frozen(), past, parts.protocol, parts.ks)
    return measurement.figures | {
        "metrics": measurement.figures["metrics"] | lists,
        "settings": reports.describe_settings(stages.settings),
        "unused": list(stages.settings.unused()),
        "protocol": protocol | parts.protocol.facts | {"k": parts.ks},
        "training": reports.describe_training(history, parts.device, learned is not parts.rows),
        "popularity": [] if items is None else count_by_popularity(items),
        "curve": history.curve,
        "train_seconds": seconds,
        "rank_seconds": measurement.seconds,
        "imported": sources.imported_besides(known_packages) | imported,
    }


def carry_out(task: dict[str, Any], progress: OnProgress) -> dict[str, Any]:
    """The `result`, or as `error` a status and its cause."""
    try:
        if "experiment" in task:
            result = {"figures": EXPERIMENTS[task["experiment"]](**task["arguments"])}
        else:
            result = measure_model(task, progress)
    except GraphrecError as error:
        return {"error": ["does not fit" if isinstance(error, TooLarge) else "failed", str(error)]}
    except Exception as error:
        if isinstance(error, MemoryError | RuntimeError) and (cause := explain_failure(error)):
            return {"error": ["failed", cause]}
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{Path(place.filename).name}, line {place.lineno}"
        return {"error": ["failed", f"{type(error).__name__}: {error} ({where})"]}
    peak = peak_gb() if IN_WORKER in os.environ else None  # the caller's own is not the model's
    return {"result": {"imported": {}, **result, "peak_gb": peak, "machine": describe_machine()}}


def peak_gb() -> float:
    """On Linux `ru_maxrss` starts from the parent's peak, so the kernel's own record is read."""
    if sys.platform == "linux":
        status = Path("/proc/self/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e9
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset / 1e9
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def main() -> None:
    parent_id, task = json.loads(input())
    end_with_parent(parent_id)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # the trainer would take it for an early stop
    os.environ[IN_WORKER] = "1"
    logging.disable(logging.WARNING)  # the parent has read the same data, and said it all
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a user's layer prints stays out of the answers

    def answer(message: dict[str, Any]) -> None:
        answers.write(json.dumps(message) + "\n")

    with spelling_options(unspelled):
        answer(carry_out(task, lambda progress: answer({"progress": progress})))
