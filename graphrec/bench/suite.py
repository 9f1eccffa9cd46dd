"""A suite: which models meet on which data. It is a TOML file, which docs/bench.md describes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from importlib.resources import files
from pathlib import Path
from typing import Any, get_args, get_origin

from graphrec.bench.entrants import Entrant, require_distinct
from graphrec.data.named.catalogue import CATALOGUE
from graphrec.data.read.database import is_url
from graphrec.errors import UsageError, option, unknown_name
from graphrec.settings.data import METRIC, USUAL_METRICS
from graphrec.settings.resolve import read_config

OWN_DATA = "--dataset"  # stands in a suite for a file that only the user can supply

_SHIPPED = Path(str(files(__package__))) / "suites"
_USUAL_MODELS = ("pop", "als", "chebycf", "mf", "lightgcn", "ngcf")
_CLICK_MODELS = ("lr", "fm", "wide-deep", "deepfm")


@dataclass(frozen=True, kw_only=True)
class Table:
    """The same models on each of some data sets."""

    datasets: list[str]
    models: list[str]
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
    """A measurement that is no model on a data set, once for each set of arguments."""

    name: str
    runs: list[dict]
    title: str = ""


@dataclass(frozen=True, kw_only=True)
class Suite:
    about: str = ""
    seeds: int = 1
    table: list[Table] = field(default_factory=list)
    experiment: list[Experiment] = field(default_factory=list)


def shipped_suites() -> list[str]:
    return sorted(path.stem for path in _SHIPPED.glob("*.toml"))


def read_suite(source: str | Path) -> Suite:
    """A shipped suite by name, or the user's own file."""
    if is_url(source):
        raise UsageError(f"A URL is no suite. Give a database as {option('dataset')}.")
    if source in shipped_suites():
        source = _SHIPPED / f"{source}.toml"
    elif not Path(source).suffix and not Path(source).is_file():
        raise unknown_name("suite", str(source), shipped_suites())
    suite = _build(Suite, read_config(source))
    if not (suite.table or suite.experiment):
        raise UsageError(f"{source} has no [[table]], so there is nothing to run.")
    for table in suite.table:
        _check_table(table)
    return suite


def plain_suite(dataset: str, labelled: bool, only: list[str], added: list[str]) -> Suite:
    """What runs when no suite is named."""
    usual = _USUAL_MODELS if dataset in CATALOGUE else (*_USUAL_MODELS, "auto")
    models = [*(only or (_CLICK_MODELS if labelled else usual)), *added]
    return Suite(table=[Table(datasets=[dataset], models=list(dict.fromkeys(models)))])


def _check_table(table: Table) -> None:
    require_distinct(table.entrants)
    for metric in table.metrics:
        if not METRIC.fullmatch(metric):
            raise unknown_name("metric", metric, USUAL_METRICS)


def on_dataset(suite: Suite, dataset: str) -> Suite:
    """The tables that name this data; or else those that wait for the user's; or else all."""
    for wanted in (dataset, OWN_DATA):
        if tables := [table for table in suite.table if wanted in table.datasets]:
            break
    tables = tables or suite.table
    return replace(suite, table=[replace(t, datasets=[dataset]) for t in tables], experiment=[])


def with_models(suite: Suite, only: Sequence[str], added: Sequence[str]) -> Suite:
    """Keep the rows that `only` names, by model or in full, and add those that no row matches."""
    rows = [entrant for table in suite.table for entrant in table.entrants]
    labels = [Entrant.parse(text).label for text in only]
    new = [t for t, label in zip(only, labels, strict=True) if not _named(rows, [label])]

    def narrowed(table: Table) -> Table:
        kept = [t for t in table.models if not only or _named([Entrant.parse(t)], labels)]
        models = list(dict.fromkeys([*kept, *new, *added]))
        gone = [Entrant.parse(text).label for text in table.models if text not in kept]
        against, baseline = (
            "" if each in gone else each for each in (table.time_against, table.baseline)
        )
        return replace(table, models=models, time_against=against, baseline=baseline)

    tables = [table for table in map(narrowed, suite.table) if table.models]
    return replace(suite, table=tables, experiment=[] if only else suite.experiment)


def _named(entrants: Iterable[Entrant], labels: Sequence[str]) -> bool:
    return any(each.label in labels or each.model in labels for each in entrants)


def _build(kind: Any, value: Any, key: str = "suite") -> Any:
    """`value` as the type `kind`, which may be a dataclass of this file."""
    if kind in (Suite, Table, Experiment) and isinstance(value, Mapping):
        types = {spec.name: spec.type for spec in fields(kind)}
        for name in value.keys() - types.keys():
            raise unknown_name(f"key of a {key}", name, types)
        built = {name: _build(types[name], part, name) for name, part in value.items()}
        if missing := types.keys() & {"datasets", "models", "name", "runs"} - built.keys():
            raise UsageError(f"A {key} needs the key {min(missing)!r}.")
        return kind(**built)
    if get_origin(kind) is list and isinstance(value, list) and value:
        return [_build(get_args(kind)[0], part, key) for part in value]
    if get_origin(kind) is not list and type(value) is (get_origin(kind) or kind):
        return value
    wanted = {list: "a list that is not empty", str: "text", int: "a whole number"}
    raise UsageError(
        f"In a suite, {key} must be {wanted.get(get_origin(kind) or kind, 'a table')}, "
        f"not {value!r}."
    )
