"""From a suite to its rows and their jobs. All that can be refused is, before anything runs."""

import inspect
import json
import logging
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import torch

from graphrec.bench.experiments import EXPERIMENTS
from graphrec.bench.jobs import Job
from graphrec.bench.sources import digest, own_source
from graphrec.bench.suite import OWN_DATA, Entrant, Experiment, Suite, Table
from graphrec.bench.worker import carry_out, request_for
from graphrec.data.dataset import Dataset
from graphrec.data.loading import entry_for
from graphrec.data.logs.kinds import source_name
from graphrec.errors import GraphrecError, UsageError, option, unknown_name
from graphrec.models.own_code import find_class, is_reference
from graphrec.progress import OnProgress
from graphrec.runs import report as reports
from graphrec.runs.parts import Parts
from graphrec.runs.request import Request
from graphrec.settings.data import DataOptions

logger = logging.getLogger(__name__)

_FILES = ("test", "user_features", "item_features")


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


@dataclass
class Planner:
    """`keywords` hold for every row: options for the data, settings, and the names in `_FILES`."""

    runs: Path
    scratch: Path  # for the runs of `local` classes, which have no file to show an edit
    local: dict[str, type]
    device: str
    seeds: int | None
    ks: list[int] | None
    keywords: dict[str, Any]
    progress: OnProgress
    loaded: dict[str, Dataset | GraphrecError] = field(default_factory=dict)
    source: list[str] = field(default_factory=own_source)

    def rows(self, suite: Suite) -> list[Row]:
        if (suite.seeds if self.seeds is None else self.seeds) < 1:
            raise UsageError("seeds must be at least 1.")
        experiments = [row for each in suite.experiment for row in self._experiment_rows(each)]
        wanted = []
        for table in suite.table:
            for dataset in table.datasets:
                if dataset != OWN_DATA:
                    entry_for(dataset)
                wanted += [
                    (table, each, self._task(table, dataset, each)) for each in table.entrants
                ]
        requests = [request_for(task) for *_, task in wanted]  # every name, before any data
        return [
            self._row(table, entrant, task, request, self.seeds or entrant.seeds or suite.seeds)
            for (table, entrant, task), request in zip(wanted, requests, strict=True)
        ] + experiments

    def _task(self, table: Table, dataset: str, entrant: Entrant) -> dict[str, Any]:
        keywords = table.options | self.keywords
        if "seed" in keywords:
            raise UsageError("A benchmark takes seeds, the number of them, and no seed.")
        if own := {spec.name for spec in fields(DataOptions)} & entrant.settings.keys():
            raise UsageError(f"All models get the same data, so {min(own)} is no setting of one.")
        test, *features = (keywords.pop(name, None) for name in _FILES)
        ks = {int(metric.partition("@")[2]) for metric in table.metrics if "@" in metric}
        return {
            "model": self.local.get(entrant.model, entrant.model),
            "dataset": dataset,
            "keywords": keywords | entrant.settings,
            "test": test,
            "features": dict(zip(_FILES[1:], features, strict=True)),
            "k": sorted(ks.union(self.ks or ())),
            "device": self.device,
        }

    def _row(
        self, table: Table, entrant: Entrant, task: dict[str, Any], request: Request, seeds: int
    ) -> Row:
        row = Row(
            table,
            entrant.label,
            {"name": source_name(task["dataset"])},
            request.model,
            request.kind.role,
        )
        if task["dataset"] == OWN_DATA:
            return replace(
                row, dataset={"name": "your file"}, absent=f"Give it as {option('dataset')}."
            )
        if isinstance(data := self._load(request, task), GraphrecError):
            return replace(row, absent=str(data))
        settings = request.settings_for(data)
        here, options = entrant.model in self.local, request.options
        identity = {
            "source": self.source,
            "model": entrant.model if here else _describe_model(entrant.model),
            "data": data.identity(),
            "options": [options.split_seed, options.validation_split, options.categorical_cols],
            "k": task["k"] or data.usual_cutoffs,
            "device": self.device,
        }
        jobs = [
            Job(
                f"{entrant.label} on {data.name}" + (f", seed {seed}" if seeds > 1 else ""),
                task | {"keywords": task["keywords"] | {"seed": seed}},
                identity | {"settings": reports.describe_settings(replace(settings, seed=seed))},
                self.scratch if here else self.runs,
                carry_out if here else None,
            )
            for seed in range(seeds)
        ]
        published = reports.published_beside(data, request.model, settings)
        return replace(row, dataset=reports.describe_dataset(data), jobs=jobs, published=published)

    def _load(self, request: Request, task: dict[str, Any]) -> Dataset | GraphrecError:
        """A named data set that cannot be had marks its rows. The user's own is an error."""
        parts = [task[key] for key in ("dataset", "test", "features")]
        key = json.dumps([parts, request.given_options, sorted(request.takes)], sort_keys=True)
        if key not in self.loaded:
            try:
                self.loaded[key] = data = request.load(task["test"], True, self.progress)
                # It refuses a test part with nothing to score, which would fail every row.
                Parts(data, request.options, torch.device("cpu"), needs_validation=False)
            except GraphrecError as error:
                if isinstance(error, UsageError) or not entry_for(task["dataset"]):
                    raise
                logger.warning("%s", error)
                self.loaded[key] = GraphrecError("It could not be read or downloaded.")
        return self.loaded[key]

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


def _describe_model(model: str) -> str:
    """The user's own class is another model in another file, or once its file changes."""
    if not is_reference(model):
        return model
    file = Path(inspect.getfile(kind := find_class(model))).resolve()
    return f"{file}:{kind.__name__} {digest(file)}"
