"""`graphrec.benchmark`: from a suite, or some models and data, to a table."""

import logging
import os
import re
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

import graphrec
from graphrec.bench import suite as suites
from graphrec.bench.comparison import Failures, compare
from graphrec.bench.entrants import read_grid
from graphrec.bench.handover import as_paths, as_texts
from graphrec.bench.jobs import Job, JobFailed
from graphrec.bench.outputs import LOCK_WAIT, OUTPUT_FILES, as_frame, folder_for, write_outputs
from graphrec.bench.planning import Planner, Row
from graphrec.bench.tuning import require_optuna
from graphrec.bench.worker import IN_WORKER
from graphrec.data.named.catalogue import CATALOGUE
from graphrec.data.read.source_kinds import source_name
from graphrec.errors import GraphrecError, UsageError, option, require_bools, unsaid
from graphrec.evaluation.protocol import cutoffs
from graphrec.files import require_apart, sole_writer
from graphrec.models.own_code import is_running_a_file
from graphrec.models.registry import ModelName
from graphrec.ops.machine import pick_device
from graphrec.progress import OnProgress, silent

logger = logging.getLogger(__name__)

Models = ModelName | Iterable[ModelName]


@dataclass(frozen=True, repr=False)
class Benchmark:
    """The tables that `graphrec.benchmark` returns.

    Attributes:
        report: What `bench --json` prints. `tables` has each table's data and protocol, `results`
            has the rows, and `out` is the folder that they were written to.

    Example:
        >>> found = graphrec.benchmark(models=["pop"], run=False)
        >>> [row["label"] for row in found.report["results"]]
        ['pop']
    """

    report: dict[str, Any]

    @property
    def results(self) -> pd.DataFrame:
        """A row for each model on each data set, as in `results.csv`.

        Each row has a `label` and a `status`. Where that is `ok`, it has each metric's mean over
        seeds, such as `recall@20`. Beside it stand the seeds' standard deviation (`recall@20
        spread`), the ends of the 95% interval (`low`, `high`) and the test against the best (`p`).
        With a `baseline`, so do the `gain` over it in percent, and `p against baseline`.

        Example:
            >>> graphrec.benchmark(models=["pop"], run=False).results[["label", "status"]]
              label   status
            0   pop  not run
        """
        return as_frame(self.report)

    def __repr__(self) -> str:
        return f"<Benchmark of {len(self.report['results'])} rows, in {self.report['out']}>"


def benchmark(
    suite: str | Path | None = None,
    *,
    dataset: Any = None,
    models: Models = (),
    add_models: Models = (),
    test: Any = None,
    valid: Any = None,
    user_features: Any = None,
    item_features: Any = None,
    preset: str = "fast",
    grid: Mapping[str, Any] | Iterable[str] = (),
    tune: int | None = None,
    baseline: str | None = None,
    validate: bool = False,
    seeds: int | None = None,
    folds: int | None = None,
    segment_by: str | None = None,
    k: int | Iterable[int] | None = None,
    device: str = "auto",
    out: str | Path = "bench",
    run: bool = True,
    progress: OnProgress = silent,
    **settings: Any,
) -> Benchmark:
    """Compare models on the same split, each run in a process of its own, and write the tables.

    A run that fails marks its row, and the others go on. A class that has no file, such as a
    notebook's, is trained in this process, and afresh in every call.

    Args:
        suite: A shipped suite's name, or a TOML file. Without one, some usual models are compared.
        dataset: As for `train`; by default `demo`, or the suite's data.
        models: The models to compare: names, text such as `"ngcf hops=2"`, or your own classes.
        add_models: Models to compare besides those of the suite.
        test: As for `train`.
        valid: As for `train`.
        user_features: As for `train`.
        item_features: As for `train`.
        preset: As for `train`, for each row that names none.
        grid: Values to try, such as `{"hops": [1, 2, 3]}`. Each row becomes one for each point.
        tune: Give each row this many trials on validation, and test it with the best settings.
        baseline: The label of a row. The others get their gain over it in percent, and its p.
        validate: Measure on validation, and never open the test part.
        seeds: Train each model with the seeds from 0 to one less than this.
        folds: Measure on this many windows of `horizon`, one after the other, and pool the users.
        segment_by: Also give figures for each value of this column of `user_features` or the log.
        k: The cut-offs of the metrics.
        device: As for `train`.
        out: The folder of the tables, and of finished runs, which a later call does not repeat.
        run: If false, run nothing, and tabulate what has finished.
        progress: Called with each `(stage, done, total, note)`.
        **settings: Options for your own data, and settings for every model that has them.

    Returns:
        The tables. `results` has them as a DataFrame, and `report` as JSON's types.

    Example:
        >>> found = graphrec.benchmark(models=["pop", "ease"], run=False)
        >>> found.results["status"].tolist()
        ['not run', 'not run']
    """
    if IN_WORKER in os.environ or is_running_a_file.get():
        raise UsageError(
            "Each run imports the file of your class, so that file must call benchmark under "
            "if __name__ == '__main__'."
        )
    require_bools(run=run, validate=validate)
    points = read_grid(grid)
    if tune is not None:
        if type(tune) is not int or tune < 1:
            raise UsageError(f"{option('tune')} is a number of trials from 1, not {tune!r}.")
        require_optuna()
    ks = None if k is None else cutoffs(k)
    sources = {"test": test, "valid": valid}
    sources |= {"user_features": user_features, "item_features": item_features}
    with tempfile.TemporaryDirectory() as scratch:
        paths = as_paths(sources | {"dataset": dataset}, settings, Path(scratch))
        data = paths.pop("dataset", None)
        local: dict[str, type] = {}
        only, added = as_texts(models, local), as_texts(add_models, local)
        chosen = _choose_suite(suite, data, only, added, settings)
        if baseline is not None:
            chosen = replace(chosen, table=[replace(t, baseline=baseline) for t in chosen.table])
        if not validate and (points or any(table.grid for table in chosen.table)):
            logger.warning(
                "This grid is measured on the test part. To choose among its rows, add %s.",
                option("validate", True),
            )

        names = (suite, data and source_name(data))
        name = "-".join(Path(each).name.split(".")[0] for each in names if each) or "demo"
        inputs = [suite, *sources.values(), *(table.datasets for table in chosen.table)]
        folder = _writable_folder(Path(out), name, validate, inputs)
        runs = Path(out) / "runs"
        # Tabulating takes no such lock, so that it can show how far another call is.
        with sole_writer(runs / folder.name, name=folder) if run else nullcontext():
            target = str(pick_device(str(device)))
            planner = Planner(
                runs=runs,
                scratch=Path(scratch),
                local=local,
                device=target,
                tune=tune,
                seeds=seeds,
                ks=ks,
                keywords=settings | paths,
                progress=progress,
                folds=folds,
                segment_by=segment_by,
                validate=validate,
                preset=preset,
                grid=points,
                or_cpu=device == "auto" and target != "cpu",
            )
            tables = planner.tables(chosen)
            failures: Failures = {}
            if run and (searches := _jobs_of(tables, of_tuning=True)):
                failures = _run_missing(searches, progress)
                with unsaid():
                    tables = planner.tables(chosen)
            if run:
                failures |= _run_missing(_jobs_of(tables, of_tuning=False), progress)
        comparisons = compare(tables, failures, ks)

    results = [row.result for comparison in comparisons for row in comparison.rows]
    folder = folder_for(results, folder)
    report = {
        "suite": name,
        "about": chosen.about,
        "version": graphrec.__version__,
        "machines": sorted({each for result in results for each in result.get("machines", ())}),
        "tables": [each.heading for each in comparisons],
        "results": results,
        "out": str(folder),
    }
    write_outputs(report, comparisons, folder)
    return Benchmark(report)


def _writable_folder(out: Path, name: str, validate: bool, inputs: list[Any]) -> Path:
    """Name the tables' folder, and make sure before any training that they can be written there."""
    name = re.sub(r"[^\w-]+|^$|^runs$", "_", name)[:80]
    folder = out / (f"{name}.validation" if validate else name)
    if out.is_file():
        raise GraphrecError(f"{out} is a file. Give a folder as {option('out')}.")
    if folder.is_file():
        raise GraphrecError(
            f"{folder} is in the way of the tables. Choose another {option('out')}."
        )
    require_apart((folder / file for file in OUTPUT_FILES), inputs)
    with sole_writer(folder, LOCK_WAIT):
        return folder


def _choose_suite(
    source: str | Path | None,
    dataset: Any,
    only: list[str],
    added: list[str],
    settings: dict[str, Any],
) -> suites.Suite:
    if source is not None:
        suite = suites.read_suite(source)
        suite = suites.on_dataset(suite, dataset) if dataset else suite
        return suites.with_models(suite, only, added)
    layout = CATALOGUE[dataset].format if dataset in CATALOGUE else settings.get("format")
    labelled = layout in ("libfm", "criteo") or bool({"label_col", "positive_from"} & set(settings))
    return suites.plain_suite(dataset or "demo", labelled, only, added)


def _jobs_of(tables: list[list[Row]], of_tuning: bool) -> list[Job]:
    """List the distinct searches, or the distinct other jobs."""
    rows = (row for rows in tables for row in rows if row.awaits_tuning == of_tuning)
    return list({job.folder.name: job for row in rows for job in row.jobs}.values())


def _run_missing(jobs: list[Job], progress: OnProgress) -> Failures:
    """Run each job that has no stored result. A failure does not stop the others."""
    missing = [job for job in jobs if job.result() is None]
    logger.info("%d of %d runs are to do%s", len(missing), len(jobs), ":" if missing else ".")
    for job in missing:
        logger.info("  %s", job.name)
    failures = {}
    for number, job in enumerate(missing, 1):
        name = f"{number}/{len(missing)} {job.name}"
        try:
            _run_job(job, name, progress)
        except JobFailed as failure:
            logger.warning("%s %s: %s", name, failure.status, failure.cause)
            failures[job.folder.name] = failure
    return failures


def _run_job(job: Job, name: str, progress: OnProgress) -> None:
    job.run(lambda step: progress(step._replace(stage=f"{name}: {step.stage}")))
    training = (job.result() or {}).get("training", {})
    if job.task.get("or_cpu") and training.get("device") == "cpu":
        logger.warning("%s is too large for the GPU, so its times are the CPU's.", name)
    logger.info("%s is done.", name)
