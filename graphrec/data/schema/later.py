"""Reading a later export of the log that trained a run."""

from dataclasses import replace
from typing import Any, NamedTuple

from graphrec.core.ledger import Ledger
from graphrec.data.read.source_kinds import kind_of, options_like
from graphrec.data.schema.log import read_rows
from graphrec.data.schema.suspects import NOT_DATA
from graphrec.data.schema.times import AmbiguousTimes
from graphrec.errors import UsageError, option
from graphrec.settings.data import DataOptions


class Export(NamedTuple):
    """A later export as it was read, before the run's intake."""

    name: str
    ledger: Ledger
    reading: dict[str, Any]

    @property
    def unusable_rows(self) -> int:
        """Count the rows of data that could not even be read as events."""
        return sum(n for cause, n in self.reading["dropped"].items() if cause not in NOT_DATA)


def read_later(source: Any, report: dict[str, Any], log: Ledger, given: dict[str, Any]) -> Export:
    """Read it as a run's `log` was read, which its `report` tells, but for `given`."""
    known = log.rows
    for column in ("time", "weight"):
        if given.get(f"{column}_col") and column not in known.columns:
            raise UsageError(f"The run has no {column}s, so leave {option(f'{column}_col')} out.")
    options = options_like(report["data_options"], source, given)
    trained, labelled = report["dataset"].get("reading", {}), known.label is not None
    if known.time is None:
        options = replace(options, time_col="none", time_format="")
    # One day's rows may look otherwise than the whole log did.
    if "no_kinds_in" in trained and not (
        options.event_col or options.event_weight or options.reject
    ):
        options = replace(options, event_col="none")
    is_table = kind_of(source) not in ("graph", "matrix")
    if is_table and trained.get("columns", {}).get("event", "").casefold() == "type":
        options = replace(options, event_col=options.event_col or "type")

    def read(options: DataOptions) -> Export:
        context = known.context_names if labelled else None
        counts_units = "units" in log.marks or trained.get("filled", {}).get("quantity", 0) > 0
        name, cleaned = read_rows(
            source, options, True, labelled, context, True, later=True, counts_units=counts_units
        )
        return Export(name, cleaned.ledger, cleaned.reading)

    try:
        return read(options)
    except AmbiguousTimes as doubt:  # one day's rows seldom tell, but the whole log did
        first = trained.get("dates_start_with")
        fitting = [each for each in doubt.spellings if first and each.startswith(f"%{first[0]}")]
        if not fitting:
            raise
        return read(replace(options, time_format=fitting[0]))
