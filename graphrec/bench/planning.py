"""From a suite to its rows and their jobs. Every usage error is raised before any job runs."""

import inspect
import json
import logging
import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from graphrec.bench.entrants import Entrant, Grid, read_grid, rows_of_tables
from graphrec.bench.experiments import EXPERIMENTS
from graphrec.bench.fingerprints import file_of, own_source
from graphrec.bench.groups import fold_cuts, read_segments, require_folds
from graphrec.bench.handover import reference_to
from graphrec.bench.jobs import Job
from graphrec.bench.suite import OWN_DATA, Experiment, Suite, Table
from graphrec.bench.worker import job_for, run_task
from graphrec.data.dataset import Dataset
from graphrec.data.read.source_kinds import source_name
from graphrec.data.sources import entry_for
from graphrec.errors import GraphrecError, UsageError, option, unknown_name, unsaid
from graphrec.evaluation.protocol import NothingToScore
from graphrec.models.registry import ModelName, find_model
from graphrec.progress import OnProgress
from graphrec.runs.job import TrainingJob, read_data, require_usable_data
from graphrec.runs.plan import describe_settings, make_holdouts
from graphrec.runs.recording import describe_dataset, published_for
from graphrec.settings.data import DataOptions
from graphrec.settings.fields import specs

logger = logging.getLogger(__name__)

_FILES = ("test", "valid", "user_features", "item_features", "relations")


@dataclass
class Row:
    """One model on one data set, with a job for each seed; or one run of an experiment."""

    source: Table | Experiment
    label: str
    dataset: dict[str, Any] = field(default_factory=dict)
    model: str = ""
    role: str = ""
    jobs: list[Job] = field(default_factory=list)
    published: dict[str, dict[str, float]] = field(default_factory=dict)
    absent: str = ""  # why its data is not here
    simple: list[str] = field(default_factory=list)  # the baselines that its data allows
    folds: int = 0  # its jobs are in the order of the folds, and within each of the seeds
    skipped: list[str] = field(default_factory=list)  # the starts of folds with nothing to score
    segments: pd.Series | None = None  # each user's value, in a series named after the column
    tuning: dict[str, Any] | None = None  # what its search found
    awaits_tuning: bool = False  # its one job is then the search


@dataclass
class Planner:
    """Makes the rows of one call to `benchmark`, which explains most of these fields."""

    runs: Path
    scratch: Path  # for the runs of `local` classes, which have no file to show an edit
    local: dict[str, type]
    keywords: dict[str, Any]  # for every row: data options, settings, and the names in `_FILES`
    preset: str
    grid: Grid
    validate: bool
    tune: int | None
    seeds: int | None
    folds: int | None
    segment_by: str | None
    ks: list[int] | None
    device: str
    or_cpu: bool  # whether a model that is too large for the GPU takes the CPU
    progress: OnProgress
    segments: dict[str, pd.Series] = field(default_factory=dict)
    loaded: dict[str, Dataset | GraphrecError] = field(default_factory=dict)
    source: list[str] = field(default_factory=own_source)

    def tables(self, suite: Suite) -> list[list[Row]]:
        """Give the rows of each table on each of its data sets, and then of each experiment."""
        if (suite.seeds if self.seeds is None else self.seeds) < 1:
            raise UsageError("seeds must be at least 1.")
        experiments = [self._experiment_rows(each) for each in suite.experiment]
        expanded = rows_of_tables(
            [(t.entrants, self._given(t)[1], read_grid(t.grid) | self.grid) for t in suite.table],
            lambda model: find_model(self.local.get(model, model))[1].Settings,
        )
        wanted = []
        for table, entrants in zip(suite.table, expanded, strict=True):
            for dataset in table.datasets:
                self._check(table, dataset, entrants)
                wanted.append((table, dataset, entrants))
        return [self._table_rows(*each, suite.seeds) for each in wanted] + experiments

    def _check(self, table: Table, dataset: str, entrants: list[Entrant]) -> None:
        """Refuse a wrong name or option, without reading any data."""
        if dataset != OWN_DATA:
            entry_for(dataset)
        for entrant in entrants:
            job = job_for(self._task(table, dataset, entrant))
            if self.folds is not None:
                require_folds(self.folds, job.options)

    def _table_rows(
        self, table: Table, dataset: str, entrants: list[Entrant], seeds: int
    ) -> list[Row]:
        """Make rows for the table's own models, and then for any simple baselines that it lacks."""
        rows = [self._row(table, dataset, e, self.seeds or e.seeds or seeds) for e in entrants]
        labels = [row.label for row in rows]
        for name in dict.fromkeys(n for row in rows for n in row.simple if n not in labels):
            rows.append(self._row(table, dataset, Entrant(name, name, preset="fast"), seeds=1))
            labels.append(name)
        for key in ("time_against", "baseline"):
            if (label := getattr(table, key)) and label not in labels and not rows[0].absent:
                raise unknown_name(f"row for {key}", label, labels)
        return rows

    def _given(self, table: Table) -> tuple[dict[str, Any], dict[str, Any]]:
        """Divide the keywords of a whole table into those for its data, and models' settings."""
        given = {k.replace("-", "_"): v for k, v in (table.options | self.keywords).items()}
        for_data = {k: given.pop(k) for k in (*specs(DataOptions), *_FILES) if k in given}
        return for_data, given

    def _task(self, table: Table, dataset: str, entrant: Entrant) -> dict[str, Any]:
        for_data = self._given(table)[0]
        sources = {name: for_data.pop(name) for name in _FILES if name in for_data}
        ks = {int(metric.partition("@")[2]) for metric in table.metrics if "@" in metric}
        keywords = for_data | entrant.settings
        if isinstance(loss := keywords.get("loss"), type):
            keywords["loss"] = reference_to(loss) or loss
        return {
            "model": self.local.get(entrant.model, entrant.model),
            "dataset": dataset,
            "keywords": keywords,
            "preset": entrant.preset or self.preset,
            "sources": sources,
            "validate": self.validate,
            "ks": sorted(ks.union(self.ks or ())),
            "device": self.device,
            "or_cpu": self.or_cpu,
        }

    def _row(self, table: Table, dataset: str, entrant: Entrant, seeds: int) -> Row:
        task = self._task(table, dataset, entrant)
        job = job_for(task)
        name = "your file" if dataset == OWN_DATA else source_name(dataset)
        row = Row(table, entrant.label, {"name": name}, job.model, job.model_class.role)
        if dataset == OWN_DATA:
            return replace(row, absent=f"Give it as {option('dataset')}.")
        if isinstance(data := self._load(job, task), GraphrecError):
            return replace(row, absent=str(data))
        row.dataset = describe_dataset(data).to_json()
        row.segments = self._segments(dataset, data, job.options)
        if not self.validate:
            row.published = published_for(data, job.model, job.settings_for(data))
        if data.train.label is None:
            row.simple = ["trending"] * (data.train.time is not None)
            row.simple += ["again"] * job.options.repeats
        tests = self._folds(row, task, data) if self.folds else [(task, data, "")]
        if self.tune:  # on the first fold, whose training rows come before every test
            self._take_tuning(row, entrant, *tests[0][:2])
        if row.awaits_tuning:
            return row
        tuned = row.tuning["settings"] if row.tuning else {}
        for test, its_data, when in tests:
            test = test | {"keywords": test["keywords"] | tuned}
            row.jobs += self._jobs(entrant, test, its_data, seeds, when)
        return row

    def _folds(
        self, row: Row, task: dict[str, Any], data: Dataset
    ) -> list[tuple[dict[str, Any], Dataset, str]]:
        """Give each fold that has anything to score a task, its data and a name. Tell the row."""
        assert self.folds
        folds, options = [], job_for(task).options
        for cut, filled in fold_cuts(data.rows.columns["time"], options, self.folds).items():
            fold = task | {"keywords": task["keywords"] | {"cut": cut}}
            with unsaid():
                found = self._load(job_for(fold), fold, may_be_empty=True) if filled else None
            if isinstance(found, Dataset):
                folds.append((fold, found, f" from {cut}"))
            else:
                row.skipped.append(cut)
        if not folds:
            raise GraphrecError(f"No fold has anything to score. Lengthen {option('horizon')}.")
        row.folds = len(folds)
        return folds

    def _take_tuning(self, row: Row, entrant: Entrant, task: dict[str, Any], data: Dataset) -> None:
        """Give a row what its search has found, or else that search as its job."""
        job = job_for(task)
        space = job.search_space(job.settings_for(data), data.train.shape)
        if not space:
            row.tuning = {"trials": 0, "settings": {}}
            return
        searching = task | {"validate": True, "trials": self.tune}
        if data.test_is_later and not job.options.validation_split:  # the search cannot see that
            searching["keywords"] = task["keywords"] | {"validation_split": "time"}
        (search,) = self._jobs(entrant, searching, data, 1, ", tuning")
        search = replace(search, identity=search.identity | {"search": [self.tune, space]})
        if found := search.result():
            row.tuning = found["tuning"]
        else:
            row.jobs, row.awaits_tuning = [search], True

    def _jobs(
        self, entrant: Entrant, task: dict[str, Any], data: Dataset, seeds: int, when: str = ""
    ) -> list[Job]:
        job, model, loss = job_for(task), task["model"], task["keywords"].get("loss", "")
        is_local = isinstance(model, type) or isinstance(loss, type)  # no worker could import it
        settings, options = job.settings_for(data), job.options
        identity = {
            "source": self.source,
            "code": [_describe_code(model), _describe_code(loss)],
            "data": data.identity(),
            "options": [options.split_seed, options.validation_split, options.categorical_cols],
            "question": [options.repeats, options.monitored, options.fractions, self.validate],
            "kinds and order": _kinds_and_order(data, options),
            "k": job.ks or data.usual_cutoffs,
            "device": f"{self.device} or cpu" if self.or_cpu else self.device,
        }
        return [
            Job(
                f"{entrant.label} on {data.name}{when}" + (f", seed {seed}" if seeds > 1 else ""),
                task | {"keywords": task["keywords"] | {"seed": seed}},
                identity | {"settings": describe_settings(replace(settings, seed=seed))},
                self.scratch if is_local else self.runs,
                run_task if is_local else None,
            )
            for seed in range(seeds)
        ]

    def _segments(self, dataset: str, data: Dataset, options: DataOptions) -> pd.Series | None:
        if not self.segment_by:
            return None
        if data.train.label is not None:
            raise UsageError(
                f"{option('segment_by')} splits users' figures, and not labelled rows'."
            )
        if dataset not in self.segments:
            found = read_segments(self.segment_by, data.rows, dataset, options)
            self.segments[dataset] = found.rename(self.segment_by)
        return self.segments[dataset]

    def _load(
        self, job: TrainingJob, task: dict[str, Any], may_be_empty: bool = False
    ) -> Dataset | GraphrecError:
        """Read a job's data, once for all rows. Return an error that only marks a row or a fold."""
        parts = [task[key] for key in ("dataset", "sources")]
        taken = [job.reads, sorted(job.sources.features)]
        key = json.dumps([parts, job.given_options, taken], sort_keys=True)
        if key not in self.loaded:
            try:
                self.loaded[key] = data = read_data(job, self.progress)
                if may_be_empty or not self.folds:
                    # It refuses a test part with nothing to score, which would fail every row.
                    make_holdouts(job, data, torch.device("cpu"))
            except GraphrecError as error:
                if may_be_empty and isinstance(error, NothingToScore):
                    self.loaded[key] = error
                    return error
                if isinstance(error, UsageError) or not entry_for(task["dataset"]):
                    raise
                logger.warning("%s", error)
                self.loaded[key] = GraphrecError("It could not be read or downloaded.")
        if isinstance(found := self.loaded[key], Dataset):
            require_usable_data(job, found)
        return found

    def _experiment_rows(self, experiment: Experiment) -> list[Row]:
        if experiment.name not in EXPERIMENTS:
            raise unknown_name("experiment", experiment.name, EXPERIMENTS)
        signature, rows = inspect.signature(EXPERIMENTS[experiment.name]), []
        for arguments in experiment.runs:
            try:
                bound = signature.bind(**arguments)
            except TypeError as error:
                raise UsageError(f"The experiment {experiment.name}: {error}.") from None
            if not all(type(value) is int and value > 0 for value in arguments.values()):
                raise UsageError(f"{experiment.name} takes whole numbers from 1, not {arguments}.")
            bound.apply_defaults()
            task = {"experiment": experiment.name, "arguments": bound.arguments}
            label = " ".join(f"{key}={value}" for key, value in arguments.items())
            job = Job(f"{experiment.name} {label}", task, task | {"source": self.source}, self.runs)
            rows.append(Row(experiment, label, jobs=[job]))
        return rows


def _kinds_and_order(data: Dataset, options: DataOptions) -> list[Any]:
    """Identify the question, and what it reads of the data besides the pairs."""
    found: list[Any] = [options.target_kinds, options.weighs_evidence, options.asks_next]
    for part in (data.train, data.test):
        if part is not None:
            kinds = b"" if part.kind is None else part.kind.numpy().tobytes()
            found.append([part.checksums(), part.kinds, zlib.crc32(kinds)])
    return found


def _describe_code(given: ModelName) -> Any:
    """Identify a model or a loss. A user's class is another one once its file moves or changes."""
    return [given.rpartition(":")[2], file_of(given)] if isinstance(given, str) else id(given)
