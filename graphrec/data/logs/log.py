"""Reading a user's log, in any form, as events."""

import logging
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.ledger import Ledger
from graphrec.data.files.columns import Wanted
from graphrec.data.files.layouts import BY_POSITION
from graphrec.data.logs.cleaning import PREVIEW_ROWS, events_from, k_core
from graphrec.data.logs.clicks import labelled_events
from graphrec.data.logs.exclusion import excluded
from graphrec.data.logs.kinds import kind_of, parts_of, require_usable
from graphrec.data.logs.negative_file import is_negative_file, read_negative_file
from graphrec.data.logs.objects import read_object
from graphrec.data.logs.sources import open_source
from graphrec.data.logs.suspects import warn_of_ids, warn_of_losses, warn_of_malformed
from graphrec.errors import GraphrecError, UsageError, option, unsaid
from graphrec.settings.data import DataOptions

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Log:
    """A log that has been read, with an account of the reading."""

    name: str
    rows: Events
    reading: dict[str, Any]  # how it was read, and what became of its rows
    first_rows: list[dict[str, Any]]
    ledger: Ledger | None = None

    def before(self, cut: int) -> Events:
        """Take the rows before an instant, as they stood then: a later return cancels nothing."""
        if self.ledger is None:
            return self.rows.select(self.rows.columns["time"] < cut)
        return self.ledger.settled(cut)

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
    later: bool = False,
) -> Log:
    """Read a log as events.

    Args:
        source: A file, a folder of Parquet parts, a database URL, a DataFrame or a table that
            offers the Arrow interface; a list of those; a SciPy matrix; or a `HeteroData`.
        options: How to read it.
        needs_times: If false, times that are in doubt are left out with a warning.
        clicks: Whether labelled rows keep their labels. Otherwise the 1s are the events.
        context: The columns that labelled rows keep as features; by default all the others.
        held_out: Whether it goes with a training log, as a test part does.
        later: Whether it continues that log. It may then be of one instant, or only returns.

    Raises:
        GraphrecError: If it cannot be read, could mean two things, or has no usable row.
    """
    first, *others = parts_of(source)
    if not others and kind_of(first) in ("matrix", "graph"):
        require_usable(first, options)
        log = Log(type(first).__name__, *read_object(first, options, held_out), first_rows=[])
        return _finished(log, options, held_out)

    def wanted(options: DataOptions) -> Wanted:
        if clicks and options.labelled:
            found = Wanted.for_clicks(options, True, context)
        else:
            found = replace(Wanted.for_log(options), context=context)
        may_lack = ("event",) if held_out and not later else ()
        return replace(found, needs_times=needs_times, may_lack=may_lack, later=later)

    table, name = open_source(source, wanted(options), options, held_out)
    warn_of_malformed(table, name)
    if table.labelled:
        options = replace(options, label_col=options.label_col or "label")
        if not (clicks or options.user_col):
            raise UsageError(f"{name} has no users and items. Train lr, fm, wide-deep or deepfm.")
    if clicks and options.labelled:
        events, reading = labelled_events(table, wanted(options), options, name)
        head = events.frame().iloc[:PREVIEW_ROWS, 0 if len(events.users) else 2 :].iloc[:, :8]
        labels = events.columns["label"][:PREVIEW_ROWS].int().tolist()
        log = Log(name, events, reading, head.astype(str).assign(label=labels).to_dict("records"))
    else:
        log = Log(name, *events_from(table, wanted(options), options, name, held_out))
    warn_of_ids(log.rows, log.reading["columns"])
    return _finished(log, options, held_out, later)


def read_test(
    source: Any, options: DataOptions, context: tuple[str, ...] | None = None
) -> tuple[Events, Events | None]:
    """Read a test part. Return its events, and its negatives if the file lists them.

    It is read as labelled rows if there is a `context`, even an empty one. Its times and weights
    are not read, and `min_count` does not thin it.
    """
    if is_negative_file(source):
        return read_negative_file(Path(source), options.encoding)
    options = replace(_for_test(options), time_col="none")
    log = read_log(source, options, False, context is not None, context, held_out=True)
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


def _without_excluded(log: Log, patterns: tuple[str, ...], held_out: bool) -> Log:
    rows, reading = log.rows, log.reading
    for pattern in () if held_out else patterns:
        if not excluded(rows.items.text, (pattern,)).any():
            logger.warning("%s matches no item of %s.", option("exclude", pattern), log.name)

    def wanted(rows: Events) -> Tensor:  # a labelled row may have no item, which is -1
        return ~torch.from_numpy(np.append(excluded(rows.items.text, patterns), False))[rows.item]

    kept = rows.select(wanted(rows)).compact()
    if len(kept) < len(rows):
        reading["dropped"]["excluded"] = len(rows) - len(kept)
        reading["merged"] = len(kept) - kept.shape.rows
    return replace(log, rows=kept, ledger=log.ledger and log.ledger.select(wanted(log.ledger.rows)))


def _finished(log: Log, options: DataOptions, held_out: bool, later: bool = False) -> Log:
    log = _without_excluded(log, options.exclude, held_out) if options.exclude else log
    reading, before, min_count = log.reading, log.rows, options.min_count
    if not len(log.ledger.rows if later and log.ledger else before):
        raise GraphrecError(f"{log.name} has no usable rows. {log.summary}")
    warn_of_losses(reading, log.name)
    if min_count > 1 and before.label is None:
        rows, ledger = k_core(before, min_count), log.ledger
        log = replace(log, rows=rows, ledger=ledger and ledger.among(rows))
        if lost := before.shape.rows - log.rows.shape.rows:
            reading["dropped"]["below --min-count"] = lost
    reading["kept"] = log.rows.shape.rows
    reading["summary"] = _summarize(reading)
    if reading["guess"] not in (None, BY_POSITION):
        logger.warning(
            "%s has no header, and was read as %s. Its first rows are %s. If that is wrong, give "
            "%s and %s as positions, or %s.",
            log.name,
            reading["guess"],
            log.first_rows[:2],
            *map(option, ("user_col", "item_col", "format")),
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
