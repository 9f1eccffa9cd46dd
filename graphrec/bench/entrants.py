"""The rows of a table. Each is a model with its own settings, the table's, and a grid's point."""

import itertools
import logging
import math
import shlex
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from graphrec.errors import UsageError, option, unknown_name
from graphrec.runs.job import unused_settings
from graphrec.settings.base import Settings
from graphrec.settings.data import DataOptions
from graphrec.settings.fields import OTHER_NAMES, parse, specs
from graphrec.settings.resolve import read_config

logger = logging.getLogger(__name__)

MOST_POINTS = 1000  # in a grid

Grid = dict[str, list[Any]]


@dataclass(frozen=True)
class Entrant:
    """A row of a table: a model, and settings that override its preset."""

    label: str
    model: str
    settings: dict[str, Any] = field(default_factory=dict)
    seeds: int | None = None
    preset: str | None = None

    @classmethod
    def parse(cls, text: str) -> "Entrant":
        """Read text such as `ngcf hops=2`, which may also give a name, seeds, preset and config."""
        try:
            model, *pairs = shlex.split(text)
            given = dict(pair.split("=", 1) for pair in pairs)
        except ValueError:
            raise UsageError(f"Write a model like 'ngcf' or 'ngcf hops=2', not {text!r}.") from None
        if len(given) < len(pairs):
            logger.warning("%r gives a setting twice, so its last value is used.", text)
        seeds, name = given.pop("seeds", None), given.pop("name", "").strip()
        if "seed" in given or not (seeds is None or (seeds.isdecimal() and int(seeds))):
            raise UsageError(f"In {text!r}, give seeds=N for the seeds from 0 to N - 1.")
        words = [model.rpartition(":")[2], *(f"{key}={value}" for key, value in given.items())]
        preset, config = given.pop("preset", None), given.pop("config", None)
        settings = {} if config is None else read_config(config)
        if settings.pop("seed", 0):
            raise UsageError(f"A benchmark chooses the seeds, so take seed out of {config}.")
        settings = {key.replace("-", "_"): value for key, value in (settings | given).items()}
        label = name or " ".join(words)
        return cls(label, model, settings, int(seeds) if seeds else None, preset)


def read_grid(grid: Mapping[str, Any] | Iterable[str] | str) -> Grid:
    """Read a mapping, or texts such as `hops=1,2,3` and `hidden=64,32;128,64`."""
    texts = [grid] if isinstance(grid, str) else grid
    pairs = grid.items() if isinstance(grid, Mapping) else (t.partition("=")[::2] for t in texts)
    found: Grid = {}
    for key, values in pairs:
        if isinstance(values, str):
            values = [each.strip() for each in values.split(";" if ";" in values else ",")]
        values = list(values) if isinstance(values, Iterable) else [values]
        name, distinct = key.strip().replace("-", "_"), {*map(_spelled, values)} - {""}
        if name in found or not values or len(distinct) < len(values):
            raise UsageError(
                f"{option('grid')} gives each setting once, with values that differ, such as "
                f"hops=1,2,3. Mend that of {name!r}."
            )
        found[name] = values
    if math.prod(map(len, found.values())) > MOST_POINTS:
        raise UsageError(f"A grid may have {MOST_POINTS:,} points. For more, use graphrec tune.")
    return found


def rows_of_tables(
    tables: list[tuple[list[Entrant], dict[str, Any], Grid]],
    settings_of: Callable[[str], type[Settings]],
) -> list[list[Entrant]]:
    """Expand each table's entrants by its shared settings and its grid.

    A shared or grid setting must apply to some row. The rows that it skips are logged.
    """
    found, known, used = [], set(specs(DataOptions)), set[str]()
    skipped = defaultdict(list)
    for entrants, shared, grid in tables:
        _require_settings(entrants, shared, grid)
        rows = []
        for entrant in entrants:
            kind = settings_of(entrant.model)
            known |= specs(kind).keys()
            for row in _expand(entrant, kind, shared, grid):
                rows.append(row)
                applied = row.settings.keys() - entrant.settings.keys()
                used |= applied | (shared.keys() & entrant.settings.keys())  # or overridden
                for name in (shared | grid).keys() - applied:
                    skipped[name].append(row.label)
        require_distinct(rows)
        found.append(rows)
    for name, labels in sorted(skipped.items()):
        if name not in known:
            raise unknown_name("setting", name, known, OTHER_NAMES)
        if name not in used:
            raise UsageError(f"The setting {name!r} has no effect on any row. Leave it out.")
        logger.info("The setting %s does not apply to %s.", name, ", ".join(dict.fromkeys(labels)))
    return found


def require_distinct(entrants: list[Entrant]) -> None:
    for label, count in Counter(each.label for each in entrants).items():
        if count > 1:
            raise UsageError(f"A table has {label!r} twice.")


def _require_settings(entrants: list[Entrant], shared: dict[str, Any], grid: Grid) -> None:
    if "seed" in shared | grid:
        raise UsageError("A benchmark takes seeds, the number of them, and no seed.")
    if twice := shared.keys() & grid.keys():
        raise UsageError(f"{min(twice)} is both fixed and in the grid. Give it once.")
    if own := specs(DataOptions).keys() & {*grid, *(k for each in entrants for k in each.settings)}:
        raise UsageError(f"All models get the same data, so {min(own)} is no setting of one.")


def _expand(
    entrant: Entrant, kind: type[Settings], shared: dict[str, Any], grid: Grid
) -> list[Entrant]:
    """Make a row for each point of the grid that differs in a setting which applies to the model.

    A setting applies unless the model lacks it, it would have no effect, or the row has its own.
    """
    rows = {}
    for point in itertools.product(*grid.values()):
        offered = shared | dict(zip(grid, point, strict=True))
        taken = {k: v for k, v in offered.items() if k in specs(kind) and k not in entrant.settings}
        unused = unused_settings(kind, parse(kind, taken | entrant.settings, entrant.label))
        taken = {key: value for key, value in taken.items() if key not in unused}
        label = entrant.label + "".join(f" {k}={_spelled(taken[k])}" for k in grid if k in taken)
        rows[label] = replace(entrant, label=label, settings=taken | entrant.settings)
    return list(rows.values())


def _spelled(value: Any) -> str:
    if isinstance(value, type):  # a user's loss
        return value.__name__
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
