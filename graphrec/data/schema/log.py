"""Reading a user's log, in any form, as events."""

import logging
from collections import Counter
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from graphrec.core.events import Events
from graphrec.core.features.values import plain
from graphrec.core.ledger import UNDATED, Ledger
from graphrec.data.erasures import Erasures
from graphrec.data.intake import IntakePolicy
from graphrec.data.overlap import repeated_across
from graphrec.data.read.columns import ColumnSpec
from graphrec.data.read.lists import is_negative_file, read_negative_file
from graphrec.data.read.source_kinds import (
    format_of,
    kind_of,
    options_like,
    parts_of,
    require_usable,
)
from graphrec.data.read.sources import open_source
from graphrec.data.read.table import BY_POSITION
from graphrec.data.schema import suspects
from graphrec.data.schema.clicks import read_labelled, refuse_filters
from graphrec.data.schema.objects import read_object
from graphrec.data.schema.rows import Purpose, Rows, asks_for_kinds
from graphrec.data.schema.times import AmbiguousTimes
from graphrec.data.side_data import SideData
from graphrec.data.timeline import THINNED, Settled, Timeline
from graphrec.errors import GraphrecError, UsageError, option, unknown_name, unsaid
from graphrec.ops.machine import reusing_memory
from graphrec.settings.data import DataOptions
from graphrec.wording import counted

logger = logging.getLogger(__name__)

_NOBODY = Erasures()


@dataclass(frozen=True)
class Export:
    """The rows of a source as they were read, before a run's intake has judged them."""

    name: str
    ledger: Ledger
    reading: dict[str, Any]  # how it was read, and how many rows were dropped for each cause
    first_rows: list[dict[str, Any]]

    @property
    def unusable_rows(self) -> int:
        """Count the rows of data that could not even be read as events."""
        dropped = self.reading["dropped"]
        return sum(dropped[cause] for cause in dropped if cause not in suspects.NOT_DATA)


@dataclass(frozen=True)
class Log(Export):
    """An export that has passed the intake. Its `reading` accounts for every row."""

    timeline: Timeline
    settled: Settled

    @property
    def rows(self) -> Events:
        """The events that a model may learn from."""
        return self.settled.events


def read_log(
    source: Any,
    options: DataOptions,
    needs_times: bool = True,
    clicks: bool = False,
    erasures: Erasures = _NOBODY,
) -> Log:
    """Read a log from any source, and pass its rows through the intake. See `Purpose`."""
    # Text is copied several times on its way to numbers, and fresh pages took a fifth of the time.
    is_text = all(format_of(part, options) == "text" for part in parts_of(source))
    with reusing_memory() if is_text else nullcontext():
        export = _read_export(source, options, Purpose(needs_times=needs_times, clicks=clicks))
        _tell_of_options(export, options)
        return _admitted(export, options, erasures)


def _tell_of_options(export: Export, options: DataOptions) -> None:
    rows = export.ledger.rows
    suspects.tell_of_kinds(rows, export.reading["columns"].get("event", ""), options, export.name)
    for pattern in options.exclude:
        if not IntakePolicy(DataOptions(exclude=(pattern,))).excludes(rows.items.text).any():
            logger.warning("%s matches no item of %s.", option("exclude", pattern), export.name)


def _read_export(source: Any, options: DataOptions, purpose: Purpose) -> Export:
    first, *others = parts_of(source)
    if not others and kind_of(first) in ("matrix", "graph"):
        require_usable(first, kind_of(first), options)
        events, dropped = read_object(first, options, purpose.held_out and not purpose.later)
        name, total = type(first).__name__, len(events) + dropped.total()
        reading: dict[str, Any] = {"format": name, "guess": None, "columns": {}, "rows": total}
        return Export(name, Ledger.of(events), reading | {"dropped": dict(+dropped)}, [])

    table = open_source(source, _columns(options, purpose), options, purpose.held_out)
    name = table.source
    if table.labelled:
        options = replace(options, label_col=options.label_col or "label")
        if not (purpose.clicks or options.user_col):
            raise UsageError(f"{name} has no users and items. Train lr, fm, wide-deep or deepfm.")
    if purpose.context is None:
        for title in options.ignore_cols:
            if plain(title) not in map(plain, table.names):
                raise unknown_name("column to ignore", title, table.names)
    if purpose.held_out and not _columns(options, purpose).places("event", table.names):
        options = replace(options, event_col="none")  # a test part need not have the log's kinds

    if keeps_labels := purpose.clicks and options.labelled:
        refuse_filters(options)
    rows = Rows(table, _columns(options, purpose), options, purpose)
    ledger, first_rows = read_labelled(rows) if keeps_labels else rows.interactions()
    if len(table.lengths) > 1:
        files = np.searchsorted(np.cumsum(table.lengths), rows.cells.index, side="right")
        repeated = repeated_across(ledger, files)
        rows.drop("in an earlier file", repeated)
        ledger = ledger.select(~repeated)
    suspects.warn_of_ids(ledger.rows, rows.titles)
    if table.guess not in (None, BY_POSITION):
        logger.warning(
            "%s has no header, and was read as %s. Its first rows are %s. If that is wrong, give "
            "%s and %s as positions, or %s.",
            *(name, table.guess, first_rows[:2], *map(option, ("user_col", "item_col", "format"))),
        )
    reading = {"format": table.format, "guess": table.guess, "columns": rows.titles}
    counts = {"rows": len(table.frame) + table.dropped.total(), "dropped": dict(+rows.dropped)}
    return Export(name, ledger, reading | counts | rows.notes, first_rows)


def _columns(options: DataOptions, purpose: Purpose) -> ColumnSpec:
    if purpose.clicks and options.labelled:
        return ColumnSpec.for_clicks(options, purpose.context)
    return replace(ColumnSpec.for_log(options), context=purpose.context)


def _admitted(export: Export, options: DataOptions, erasures: Erasures = _NOBODY) -> Log:
    policy = IntakePolicy(options, erasures=erasures).with_kinds_of(export.ledger.rows)
    ledger, refused = policy.admit(export.ledger)
    timeline = Timeline(ledger, policy, SideData(options))
    log = Log(export.name, ledger, export.reading, export.first_rows, timeline, timeline.settle())
    _account_for_rows(log, refused)
    if not len(log.rows):
        if THINNED in log.settled.set_aside:
            raise too_thin(timeline)
        raise GraphrecError(f"{log.name} has no usable rows. {log.reading['summary']}")
    suspects.warn_of_losses(log.reading, log.name)
    suspects.warn_of_outliers(ledger, log.settled)
    return log


def too_thin(timeline: Timeline) -> GraphrecError:
    """The error for a log of which `min_count` leaves nothing."""
    graph = timeline.unthinned().settle().events.graph()
    return GraphrecError(
        f"{option('min_count', timeline.policy.options.min_count)} leaves 0 of {len(graph):,} "
        f"interactions, 0 of {len(graph.users):,} users and 0 of {len(graph.items):,} items. "
        "Lower it."
    )


def read_test(
    source: Any,
    options: DataOptions,
    context: tuple[str, ...] | None = None,
    erasures: Erasures = _NOBODY,
) -> tuple[Events, Events | None]:
    """Read a test part. Return its events, and its negatives if the file lists them.

    It is read as labelled rows if there is a `context`, even an empty one. Its weights are not
    read, nor are its times unless they give the order for `next`. `min_count` does not thin it.
    """
    if is_negative_file(source):
        parts = read_negative_file(Path(source), options)
        held, negatives = (part.select(~erasures.cover(part)).compact() for part in parts)
        return held, negatives
    timed = read_in_full(source, replace(options, weight_col="")) if options.asks_next else None
    options = replace(options, min_count=1, weight_col="", basket_col="", time_col="none")
    purpose = Purpose(needs_times=False, clicks=context is not None, context=context, held_out=True)
    log = _admitted(_read_export(source, options, purpose), options, erasures)
    if context is not None and log.rows.label is None:
        raise GraphrecError(f"{log.name} has no labels. Name them with {option('label_col')}.")
    logger.info("%s: %s", log.name, log.reading["summary"])
    return timed or log.rows, None


def read_in_full(source: Any, options: DataOptions) -> Events | None:
    """Read a held-out part with its times and weights. Return None, quietly, if it lacks them."""
    with unsaid(), suppress(GraphrecError):
        options = replace(options, min_count=1, basket_col="")
        export = _read_export(source, options, Purpose(needs_times=False, held_out=True))
        return _admitted(export, options).rows
    return None


def _account_for_rows(log: Log, refused: Counter[str]) -> None:
    """Complete the reading's counts, so that the dropped, merged and kept rows add up."""
    ledger, reading, options = log.ledger, log.reading, log.timeline.policy.options
    dropped = Counter(reading["dropped"]) + refused
    set_aside = Counter({cause: int(rows.sum()) for cause, rows in log.settled.set_aside.items()})
    if ledger.rows.label is None:
        returns = ledger.units < 0
        by_kind = ledger.rows.of_kinds(options.rejecting_kinds) & ~returns
        low = "labelled 0" if options.min_rating == -np.inf else "rating too low"
        dropped["negative quantity"] += int(returns.sum())
        dropped["rejection"] = int(by_kind.sum())
        dropped[low] += int((ledger.rejects & ~by_kind & ~returns).sum())
        interactions = int((~returns & ~ledger.rejects).sum())
        dropped["returned later"] = interactions - set_aside.total() - len(log.rows)
    reading["dropped"] = dict(dropped + set_aside)
    reading["kept"] = log.rows.all_kinds.shape.rows
    reading["merged"] = len(log.rows) - reading["kept"]
    if (guests := ledger.rows.users.guests).any():
        reading["guest_rows"] = int(guests[ledger.rows.user].sum())

    parts = [counted(reading["rows"], "row")]
    parts += [f"{count:,} dropped ({cause})" for cause, count in reading["dropped"].items()]
    parts += [f"{reading['merged']:,} merged as repeats"] if reading["merged"] else []
    reading["summary"] = f"{', '.join(parts)}, {reading['kept']:,} kept."
    if ledger.rows.time is not None and (undated := int((ledger.rows.time == UNDATED).sum())):
        reading["undated"] = undated
        reading["summary"] += f" {undated:,} {'has' if undated == 1 else 'have'} no time."


def read_later(
    source: Any, log: Ledger, stored: dict[str, Any], trained: dict[str, Any], given: dict[str, Any]
) -> Export:
    """Read an export as a run's `log` was read, of which `trained` is the `reading`.

    The options that are `given` replace the `stored` ones.
    """
    known = log.rows
    for column in ("time", "weight"):
        if given.get(f"{column}_col") and column not in known.columns:
            raise UsageError(f"The run has no {column}s, so leave {option(f'{column}_col')} out.")
    options = options_like(stored, source, given)
    if known.time is None:
        options = replace(options, time_col="none", time_format="")

    # One day's rows may not show what the whole log did: whether a column holds kinds of event,
    # whether quantities are in use, and the order of day and month.
    if "no_kinds_in" in trained and not asks_for_kinds(options):
        options = replace(options, event_col="none")
    is_table = kind_of(source) not in ("graph", "matrix")
    if is_table and trained.get("columns", {}).get("event", "").casefold() == "type":
        options = replace(options, event_col=options.event_col or "type")
    labelled = known.label is not None
    purpose = Purpose(
        clicks=labelled,
        context=known.context_names if labelled else None,
        held_out=True,
        later=True,
        counts_units="units" in log.marks or trained.get("filled", {}).get("quantity", 0) > 0,
    )
    try:
        return _read_export(source, options, purpose)
    except AmbiguousTimes as doubt:
        start = {"day": "%d", "month": "%m"}.get(trained.get("dates_start_with", ""))
        fitting = [each for each in doubt.spellings if start and each.startswith(start)]
        if not fitting:
            raise
        return _read_export(source, replace(options, time_format=fitting[0]), purpose)
