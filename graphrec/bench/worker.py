"""The process that runs one job. It reads a task, and answers in lines of JSON."""

import json
import logging
import os
import re
import signal
import sys
import time
import traceback
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from graphrec.bench import fingerprints, handover
from graphrec.bench.experiments import EXPERIMENTS
from graphrec.bench.groups import count_by_popularity
from graphrec.bench.jobs import CASES, unspelled
from graphrec.bench.tuning import tune_row
from graphrec.core.query import HistoryIndex
from graphrec.data.sources import DataSources
from graphrec.errors import GraphrecError, TooLarge, spelling_options
from graphrec.evaluation.protocol import FullRanking
from graphrec.evaluation.variety import variety
from graphrec.ops.machine import describe_machine, explain_failure, pick_device
from graphrec.processes import end_with_parent
from graphrec.progress import OnProgress
from graphrec.runs.fitting import Stage, evaluate, fit
from graphrec.runs.job import TrainingJob, load_data
from graphrec.runs.plan import make_plan
from graphrec.runs.recording import make_record

IN_WORKER = "GRAPHREC_BENCH_WORKER"


def job_for(task: dict[str, Any]) -> TrainingJob:
    """Check a task as `train` would check its call."""
    files = dict(task["sources"])
    relations = files.pop("relations", None)
    files = {role: handover.restored(file) for role, file in files.items()}
    sources = DataSources.of(handover.restored(task["dataset"]), **files)
    if relations:
        sources = replace(sources, relations=handover.read_relations(relations))
    choices = {name: task[name] for name in ("preset", "ks", "validate")}
    return TrainingJob.checked(
        task["model"], sources, task["keywords"], among_others=True, **choices
    )


def measure_model(task: dict[str, Any], progress: OnProgress) -> dict[str, Any]:
    """Train and test as `train` would, without the refit that follows the test."""
    known_packages, job = fingerprints.packages(), job_for(task)
    imported = fingerprints.imported_besides(known_packages)  # now, in case it is edited meanwhile
    data = load_data(job, progress)
    plan = make_plan(job, data, pick_device(task["device"]), task["or_cpu"])

    started = time.perf_counter()
    tested = fit(plan, plan.context(progress))
    if tested.history.interrupted:
        raise KeyboardInterrupt
    fit_seconds = time.perf_counter() - started
    evaluation = evaluate(tested, plan, progress)
    measurement, protocol = evaluation.measurement, evaluation.test.protocol
    with Path(task["folder"], CASES).open("wb") as file:
        # A user's own means, which the comparison weighs by their cases once folds are pooled.
        cases = measurement.per_user if "cases" in measurement.cases else measurement.cases
        assert cases is not None
        cases.to_parquet(file)

    metrics = measurement.figures["metrics"] | measurement.bias
    if type(protocol) is FullRanking:
        history = HistoryIndex(tested.rows, plan.device, data.cut).seeing(protocol.past.all_kinds)
        metrics |= variety(tested.model.frozen(), history, protocol, plan.ks)
    record = make_record(plan, evaluation, tested, fit_seconds)
    per_item = measurement.per_item
    return measurement.figures | {
        "metrics": metrics,
        "settings": record.settings,
        "unused": list(plan.settings.unused()),
        "protocol": record.protocol.to_json(),
        "training": record.training.replace(refit=tested.stage is Stage.RETRAIN).to_json(),
        "popularity": [] if per_item is None else count_by_popularity(per_item),
        "curve": tested.history.curve,
        "train_seconds": fit_seconds + evaluation.freezing_seconds,
        "rank_seconds": measurement.seconds,
        "imported": fingerprints.imported_besides(known_packages) | imported,
    }


def tune_model(task: dict[str, Any], progress: OnProgress) -> dict[str, Any]:
    """Search a row's settings. The task only validates, so the test part is never opened."""
    known_packages, job = fingerprints.packages(), job_for(task)
    imported = fingerprints.imported_besides(known_packages)
    plan = make_plan(job, load_data(job, progress), pick_device(task["device"]), task["or_cpu"])
    found = tune_row(job, task["trials"], plan, Path(task["folder"]), progress)
    return {"tuning": found, "imported": imported}


def run_task(task: dict[str, Any], progress: OnProgress) -> dict[str, Any]:
    """Return a task's `result`, or as `error` a status and its cause."""
    try:
        if "experiment" in task:
            result = {"figures": EXPERIMENTS[task["experiment"]](**task["arguments"])}
        elif "trials" in task:
            result = tune_model(task, progress)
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
    """Measure this process's peak memory."""
    if sys.platform == "linux":  # `ru_maxrss` would start from the parent's peak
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
        answer(run_task(task, lambda progress: answer({"progress": progress})))
