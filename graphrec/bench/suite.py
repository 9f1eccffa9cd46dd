"""A suite: which models meet on which data. It is a TOML file, which docs/bench.md describes."""

from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import ConfigDict, Field, StrictInt, TypeAdapter, ValidationError, with_config

from graphrec.bench.entrants import Entrant, require_distinct
from graphrec.data.named.catalogue import CATALOGUE
from graphrec.data.read.database import is_url
from graphrec.errors import UsageError, option, unknown_name
from graphrec.settings.data import METRIC, USUAL_METRICS
from graphrec.settings.resolve import read_config

OWN_DATA = "--dataset"  # stands in a suite for a file that only the user can supply

_SHIPPED = Path(__file__).with_name("suites")
_USUAL_MODELS = ("pop", "als", "chebycf", "mf", "lightgcn", "ngcf")
_CLICK_MODELS = ("lr", "fm", "wide-deep", "deepfm")
_NOT_EMPTY = Field(min_length=1)
_WANTED = {  # by the type of pydantic's error
    "list_type": "a list",
    "too_short": "a list that is not empty",
    "string_type": "text",
    "int_type": "a whole number",
}


@dataclass(frozen=True, kw_only=True)
class Table:
    """The same models on each of some data sets."""

    datasets: Annotated[list[str], _NOT_EMPTY]
    models: Annotated[list[str], _NOT_EMPTY]
    title: str = ""
    metrics: list[str] = field(default_factory=list)
    time_against: str = ""
    baseline: str = ""
    grid: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def entrants(self) -> list[Entrant]:
        return [Entrant.parse(text) for text in self.models]


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """A function of `experiments.py`, which is run once for each set of arguments."""

    name: str
    runs: Annotated[list[dict[str, Any]], _NOT_EMPTY]
    title: str = ""


@with_config(ConfigDict(extra="forbid"))  # its tables and experiments inherit this
@dataclass(frozen=True, kw_only=True)
class Suite:
    about: str = ""
    seeds: StrictInt = 1
    table: list[Table] = field(default_factory=list)
    experiment: list[Experiment] = field(default_factory=list)


def shipped_suites() -> list[str]:
    return sorted(path.stem for path in _SHIPPED.glob("*.toml"))


def read_suite(source: str | Path) -> Suite:
    """Read and check a shipped suite, given by name, or the user's own file."""
    if is_url(source):
        raise UsageError(f"A URL is no suite. Give a database as {option('dataset')}.")
    if source in shipped_suites():
        source = _SHIPPED / f"{source}.toml"
    elif not Path(source).suffix and not Path(source).is_file():
        raise unknown_name("suite", str(source), shipped_suites())
    try:
        suite = TypeAdapter(Suite).validate_python(read_config(source))
    except ValidationError as error:
        raise _usage_error(error) from None
    if not (suite.table or suite.experiment):
        raise UsageError(f"{source} has no [[table]], so there is nothing to run.")
    for table in suite.table:
        require_distinct(table.entrants)
        for metric in table.metrics:
            if not METRIC.fullmatch(metric):
                raise unknown_name("metric", metric, USUAL_METRICS)
    return suite


def _usage_error(error: ValidationError) -> UsageError:
    """Put one of pydantic's findings in the words of a suite."""
    # A misspelt key is also reported as a missing one, which would hide the cause.
    fault = min(error.errors(), key=lambda each: each["type"] == "missing")
    *parents, key = (step for step in fault["loc"] if isinstance(step, str))
    parent = parents[0] if parents else "suite"
    if fault["type"] == "missing":
        return UsageError(f"Each {parent} needs the key {key!r}.")
    if fault["type"] == "unexpected_keyword_argument":
        known = fields({"table": Table, "experiment": Experiment}.get(parent, Suite))
        return unknown_name(f"key of the {parent}", key, [each.name for each in known])
    wanted = _WANTED.get(fault["type"], "a table")
    return UsageError(f"In a suite, {key} must be {wanted}, not {fault['input']!r}.")


def plain_suite(dataset: str, labelled: bool, only: list[str], added: list[str]) -> Suite:
    """Make the suite that runs when none is named."""
    usual = _USUAL_MODELS if dataset in CATALOGUE else (*_USUAL_MODELS, "auto")
    models = [*(only or (_CLICK_MODELS if labelled else usual)), *added]
    return Suite(table=[Table(datasets=[dataset], models=list(dict.fromkeys(models)))])


def on_dataset(suite: Suite, dataset: str) -> Suite:
    """Run on this data the tables that name it, or else those that await a file, or else all."""
    naming = [table for table in suite.table if dataset in table.datasets]
    waiting = [table for table in suite.table if OWN_DATA in table.datasets]
    tables = [replace(table, datasets=[dataset]) for table in naming or waiting or suite.table]
    return replace(suite, table=tables, experiment=[])


def with_models(suite: Suite, only: list[str], added: list[str]) -> Suite:
    """Keep the rows that `only` names, by model or by label, and add those that match no row."""
    wanted = {Entrant.parse(text).label: text for text in only}
    present = {name for t in suite.table for row in t.entrants for name in (row.label, row.model)}
    new = [text for label, text in wanted.items() if label not in present]
    tables = []
    for table in suite.table:
        rows = dict(zip(table.models, table.entrants, strict=True))
        kept = [t for t, row in rows.items() if not only or wanted.keys() & {row.label, row.model}]
        dropped = {row.label for text, row in rows.items() if text not in kept}
        against = "" if table.time_against in dropped else table.time_against
        baseline = "" if table.baseline in dropped else table.baseline
        if models := list(dict.fromkeys([*kept, *new, *added])):
            tables.append(replace(table, models=models, time_against=against, baseline=baseline))
    return replace(suite, table=tables, experiment=[] if only else suite.experiment)
