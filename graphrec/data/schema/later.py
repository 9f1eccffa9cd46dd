"""Reading a later export of the log that trained a run."""

from dataclasses import replace
from typing import Any

from graphrec.core.ledger import Ledger
from graphrec.data.read.source_kinds import kind_of, options_like
from graphrec.data.schema.event_kinds import asks_for_kinds
from graphrec.data.schema.log import Export, read_export
from graphrec.data.schema.rows import Purpose
from graphrec.data.schema.times import AmbiguousTimes
from graphrec.errors import UsageError, option

__all__ = ["Export", "read_later"]


def read_later(source: Any, report: dict[str, Any], log: Ledger, given: dict[str, Any]) -> Export:
    """Read an export as a run's `log` was read, according to its `report`.

    The options that are `given` replace those of the training.
    """
    known, trained = log.rows, report["dataset"].get("reading", {})
    for column in ("time", "weight"):
        if given.get(f"{column}_col") and column not in known.columns:
            raise UsageError(f"The run has no {column}s, so leave {option(f'{column}_col')} out.")
    options = options_like(report["data_options"], source, given)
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
        return read_export(source, options, purpose)
    except AmbiguousTimes as doubt:
        start = {"day": "%d", "month": "%m"}.get(trained.get("dates_start_with"))
        fitting = [each for each in doubt.spellings if start and each.startswith(start)]
        if not fitting:
            raise
        return read_export(source, replace(options, time_format=fitting[0]), purpose)
