"""Reading a user's log, in any form, as events."""

import logging
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from graphrec.core.events import Events
from graphrec.core.ledger import Ledger
from graphrec.data.erasures import Erasures
from graphrec.data.intake import IntakePolicy
from graphrec.data.overlap import repeated_across
from graphrec.data.read.columns import ColumnSpec
from graphrec.data.read.layouts import BY_POSITION
from graphrec.data.read.lists import is_negative_file, read_negative_file
from graphrec.data.read.source_kinds import kind_of, parts_of, require_usable
from graphrec.data.read.sources import open_source
from graphrec.data.schema.cleaning import PREVIEW_ROWS, Cleaned, ledger_from
from graphrec.data.schema.clicks import labelled_events
from graphrec.data.schema.event_kinds import tell_of_kinds
from graphrec.data.schema.exclusion import excluded
from graphrec.data.schema.objects import read_object
from graphrec.data.schema.suspects import (
    warn_of_ids,
    warn_of_losses,
    warn_of_malformed,
    warn_of_outliers,
)
from graphrec.data.side_data import SideData
from graphrec.data.timeline import THINNED, Settled, Timeline
from graphrec.errors import GraphrecError, UsageError, option, unsaid
from graphrec.settings.data import DataOptions

logger = logging.getLogger(__name__)

_NOBODY = Erasures()


@dataclass(frozen=True)
class Log:
    """A log that has been read and admitted, with an account of the reading."""

    name: str
    timeline: Timeline
    settled: Settled
    reading: dict[str, Any]  # how it was read, and what became of its rows
    first_rows: list[dict[str, Any]]

    @property
    def rows(self) -> Events:
        """All that a model may learn of it."""
        return self.settled.events

    @property
    def summary(self) -> str:
        """A sentence on how many rows were read, dropped, merged and kept."""
        # Two causes are released JSON keys, which spell a flag.
        return re.sub(r"--min-(\w+)", lambda m: option(f"min_{m[1]}"), _summarize(self.reading))


def read_log(
    source: Any,
    options: DataOptions,
    needs_times: bool = True,
    clicks: bool = False,
    context: tuple[str, ...] | None = None,
    held_out: bool = False,
    erasures: Erasures = _NOBODY,
) -> Log:
    """Read a log, and pass its rows through the intake.

    Args:
        source: A file, a folder of Parquet parts, a database URL, a DataFrame or a table that
            offers the Arrow interface; a list of those; a SciPy matrix; or a `HeteroData`.
        options: How to read it.
        needs_times: If false, times that are in doubt are left out with a warning.
        clicks: Whether labelled rows keep their labels. Otherwise the 1s are the events.
        context: The columns that labelled rows keep as features; by default all the others.
        held_out: Whether it goes with a training log, as a test part does.
        erasures: The users whose rows must stay out.

    Raises:
        GraphrecError: If it cannot be read, could mean two things, or has no usable row.
    """
    name, cleaned = read_rows(source, options, needs_times, clicks, context, held_out)
    rows, reading = cleaned.ledger.rows, cleaned.reading
    if not held_out:
        tell_of_kinds(rows, reading["columns"].get("event", ""), options, name)
        for pattern in options.exclude:
            if not excluded(rows.items.text, (pattern,)).any():
                logger.warning("%s matches no item of %s.", option("exclude", pattern), name)
    policy = IntakePolicy(options, erasures=erasures).with_kinds_of(rows)
    ledger, refused = policy.admit(cleaned.ledger)
    timeline = Timeline(ledger, policy, SideData(options))
    log = Log(name, timeline, timeline.settle(), reading, cleaned.first_rows)
    _account_for_rows(log, refused)
    if not len(log.rows):
        if THINNED in log.settled.set_aside:
            raise too_thin(timeline)
        raise GraphrecError(f"{name} has no usable rows. {log.summary}")
    warn_of_losses(reading, name)
    warn_of_outliers(ledger, log.settled)
    return log


def read_rows(
    source: Any,
    options: DataOptions,
    needs_times: bool = True,
    clicks: bool = False,
    context: tuple[str, ...] | None = None,
    held_out: bool = False,
    later: bool = False,
    counts_units: bool = False,
) -> tuple[str, Cleaned]:
    """Read a source as `read_log` does, but before any intake. Return its name too.

    A source that is `later` than a run's log may be of one instant or one class. If that log
    `counts_units`, a quantity of 0 means that nothing was bought, even where all are 0.
    """
    first, *others = parts_of(source)
    if not others and kind_of(first) in ("matrix", "graph"):
        require_usable(first, options)
        events, reading = read_object(first, options, held_out and not later)
        return type(first).__name__, Cleaned(Ledger.of(events), reading, np.zeros(0), [])

    def wanted(options: DataOptions) -> ColumnSpec:
        if clicks and options.labelled:
            found = ColumnSpec.for_clicks(options, True, context)
        else:
            found = replace(ColumnSpec.for_log(options), context=context)
        may_lack = ("event",) if held_out else ()
        found = replace(found, needs_times=needs_times, may_lack=may_lack)
        return replace(found, later=later, counts_units=counts_units)

    table, name = open_source(source, wanted(options), options, held_out)
    warn_of_malformed(table, name)
    if table.labelled:
        options = replace(options, label_col=options.label_col or "label")
        if not (clicks or options.user_col):
            raise UsageError(f"{name} has no users and items. Train lr, fm, wide-deep or deepfm.")
    if clicks and options.labelled:
        cleaned = _labelled(*labelled_events(table, wanted(options), options, name), options)
    else:
        cleaned = ledger_from(table, wanted(options), options, name, held_out)
    if len(table.lengths) > 1:
        cleaned = _without_overlap(cleaned, table.lengths)
    warn_of_ids(cleaned.ledger.rows, cleaned.reading["columns"])
    if cleaned.reading["guess"] not in (None, BY_POSITION):
        logger.warning(
            "%s has no header, and was read as %s. Its first rows are %s. If that is wrong, give "
            "%s and %s as positions, or %s.",
            name,
            cleaned.reading["guess"],
            cleaned.first_rows[:2],
            *map(option, ("user_col", "item_col", "format")),
        )
    return name, cleaned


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

    It is read as labelled rows if there is a `context`, even an empty one. Its times and weights
    are not read, and `min_count` does not thin it.
    """
    if is_negative_file(source):
        parts = read_negative_file(Path(source), options.encoding)
        held, negatives = (part.select(~erasures.cover(part)).compact() for part in parts)
        return held, negatives
    options = replace(_for_test(options), time_col="none")
    log = read_log(source, options, False, context is not None, context, True, erasures)
    if context is not None and log.rows.label is None:
        raise GraphrecError(f"{log.name} has no labels. Name them with {option('label_col')}.")
    logger.info("%s: %s", log.name, log.summary)
    return log.rows, None


def read_in_full(source: Any, options: DataOptions) -> Events | None:
    """Read a held-out part with its times and weights. Return None, quietly, if it lacks them."""
    with unsaid(), suppress(GraphrecError):
        options = replace(options, min_count=1, basket_col="")
        return read_log(source, options, needs_times=False, held_out=True).rows
    return None


def starts_after(source: Any, options: DataOptions, instant: int) -> bool:
    """Tell whether a test part has times, and none of them is before an instant."""
    with unsaid(), suppress(GraphrecError):
        times = read_log(source, _for_test(options), held_out=True).rows.time
        return times is not None and int(times.min()) >= instant
    return False


def _for_test(options: DataOptions) -> DataOptions:
    return replace(options, min_count=1, weight_col="", basket_col="")


def _labelled(
    events: Events, reading: dict[str, Any], places: np.ndarray, options: DataOptions
) -> Cleaned:
    head = events.frame().iloc[:PREVIEW_ROWS, 0 if len(events.users) else 2 :].iloc[:, :8]
    labels = events.columns["label"]
    shown = head.astype(str).assign(label=labels[:PREVIEW_ROWS].int().tolist())
    low_ratings = {"rejects": ~labels} if options.positive_from > -np.inf else {}
    return Cleaned(Ledger.of(events, **low_ratings), reading, places, shown.to_dict("records"))


def _without_overlap(cleaned: Cleaned, lengths: tuple[int, ...]) -> Cleaned:
    part = np.searchsorted(np.cumsum(lengths), cleaned.places, side="right")
    repeated = repeated_across(cleaned.ledger, part)
    if repeated.any():
        cleaned.reading["dropped"]["in an earlier file"] = int(repeated.sum())
    return cleaned._replace(ledger=cleaned.ledger.select(~repeated))


def _account_for_rows(log: Log, refused: Counter[str]) -> None:
    """Complete the reading's counts, so that the dropped, merged and kept rows add up."""
    ledger, reading, options = log.timeline.ledger, log.reading, log.timeline.policy.options
    dropped = Counter(reading["dropped"]) + refused
    set_aside = Counter({cause: int(rows.sum()) for cause, rows in log.settled.set_aside.items()})
    if ledger.rows.label is None:
        returns = ledger.units < 0
        by_kind = ledger.rows.of_kinds(options.rejecting_kinds) & ~returns
        low = "labelled 0" if options.min_rating == -np.inf else "below --min-rating"
        dropped["negative quantity"] += int(returns.sum())
        dropped["rejection"] = int(by_kind.sum())
        dropped[low] += int((ledger.rejects & ~by_kind & ~returns).sum())
        interactions = int((~returns & ~ledger.rejects).sum())
        dropped["returned later"] = interactions - set_aside.total() - len(log.rows)
    reading["dropped"] = dict(dropped + set_aside)
    reading["kept"] = log.rows.shape.rows
    reading["merged"] = len(log.rows) - reading["kept"]
    if (guests := ledger.rows.users.guests).any():
        reading["guest_rows"] = int(guests[ledger.rows.user].sum())
    if undated := log.timeline.undated_rows:
        reading["undated"] = undated
    reading["summary"] = _summarize(reading)


def _summarize(reading: dict[str, Any]) -> str:
    parts = [f"{reading['rows']:,} rows"]
    parts += [f"{count:,} dropped ({cause})" for cause, count in reading["dropped"].items()]
    if reading["merged"]:
        parts.append(f"{reading['merged']:,} merged as repeats")
    parts.append(f"{reading['kept']:,} kept")
    undated = f" {reading['undated']:,} have no time." if "undated" in reading else ""
    return f"{', '.join(parts)}.{undated}"
