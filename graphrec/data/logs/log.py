"""Reading a user's log, in any form, as interactions or as labelled rows."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from graphrec.core.graph import Interactions
from graphrec.data.examples import Examples, Rows
from graphrec.data.files.columns import Wanted
from graphrec.data.files.formats import is_tabular, open_table
from graphrec.data.files.layouts import BY_POSITION
from graphrec.data.logs.cleaning import PREVIEW_ROWS, interactions_from, k_core
from graphrec.data.logs.clicks import examples_from
from graphrec.data.logs.negative_file import read_negative_file
from graphrec.data.logs.objects import read_object
from graphrec.errors import GraphrecError, UsageError
from graphrec.settings.data import DataOptions

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Log:
    name: str
    rows: Rows
    reading: dict[str, Any]  # how it was read, and what became of its rows
    first_rows: list[dict[str, Any]]


def read_log(
    source: Any,
    options: DataOptions,
    timed: bool = True,
    clicks: bool = False,
    context: tuple[str, ...] | None = None,
) -> Log:
    """Read a path, a DataFrame, a SciPy matrix or a `HeteroData`. Times are read if `timed`.

    For a model of `clicks`, rows that have labels keep them, with their `context`: by default all
    other columns. For any other model, the rows labelled 1 are the interactions.
    """
    if not is_tabular(source):
        log = Log(type(source).__name__, *read_object(source, options), first_rows=[])
        return _finished(log, options.min_count)

    def wanted(options: DataOptions) -> Wanted:
        if clicks and options.labelled:
            return Wanted.for_clicks(options, True, context)
        return replace(Wanted.for_log(options, timed), context=context)

    table, name = open_table(source, wanted(options), options)
    if table.malformed():
        logger.warning("%s: left out %d malformed rows.", name, table.malformed())
    if table.labelled:
        options = replace(options, label_col=options.label_col or "label")
        if not (clicks or options.user_col):
            raise UsageError(f"{name} has no users and items. Train lr, fm, wide-deep or deepfm.")
    if clicks and options.labelled:
        examples, reading = examples_from(table, wanted(options), options, name, timed)
        first = examples.frame.iloc[:PREVIEW_ROWS, :8].astype(str)
        labels = examples.labels[:PREVIEW_ROWS].int().tolist()
        log = Log(name, examples, reading, first.assign(label=labels).to_dict("records"))
    else:
        log = Log(name, *interactions_from(table, wanted(options), options, name))
    return _finished(log, options.min_count)


def read_test(
    source: Any, options: DataOptions, context: tuple[str, ...] | None = None
) -> tuple[Rows, Interactions | None]:
    """A test part, with its negatives if the file gives them. `min_count` does not thin it.

    It is read as labelled rows if there is a `context`, even an empty one.
    """
    if is_tabular(source) and str(source).endswith(".negative"):
        return read_negative_file(Path(source), options.encoding)
    log = read_log(source, replace(options, min_count=1), False, context is not None, context)
    if context is not None and not isinstance(log.rows, Examples):
        raise GraphrecError(f"{log.name} has no labels. Name them with --label-col.")
    logger.info("%s: %s", log.name, log.reading["summary"])
    return log.rows, None


def _finished(log: Log, min_count: int) -> Log:
    reading, before = log.reading, log.rows
    if not len(before):
        raise GraphrecError(f"{log.name} has no usable rows. {_summarize(reading)}")
    if min_count > 1 and isinstance(before, Interactions):
        log = replace(log, rows=k_core(before, min_count))
        if lost := len(before) - len(log.rows):
            reading["dropped"]["below --min-count"] = lost
    reading["kept"] = len(log.rows)
    reading["summary"] = _summarize(reading)
    if reading["guess"] not in (None, BY_POSITION):
        logger.warning(
            "%s has no header, and was read as %s. Its first rows are %s. If that is wrong, give "
            "--user-col and --item-col as positions, or --format.",
            log.name,
            reading["guess"],
            log.first_rows[:2],
        )
    return log


def _summarize(reading: dict[str, Any]) -> str:
    parts = [f"{reading['rows']:,} rows"]
    parts += [f"{count:,} dropped ({cause})" for cause, count in reading["dropped"].items()]
    if reading["merged"]:
        parts.append(f"{reading['merged']:,} merged as repeats")
    if "kept" in reading:
        parts.append(f"{reading['kept']:,} kept")
    return ", ".join(parts) + "."
