"""Reading a later export of the log that trained a run."""

import logging
from dataclasses import replace
from typing import Any

from graphrec.core.events import Events
from graphrec.data.logs.kinds import options_like
from graphrec.data.logs.log import Log, read_log
from graphrec.data.logs.times import AmbiguousTimes
from graphrec.errors import UsageError, option
from graphrec.settings.data import DataOptions

logger = logging.getLogger(__name__)


def read_later(source: Any, report: dict[str, Any], known: Events, given: dict[str, Any]) -> Log:
    """Read it as the `known` rows were read, which the run's `report` tells, but for `given`."""
    for column in ("time", "weight"):
        if given.get(f"{column}_col") and column not in known.columns:
            raise UsageError(f"The run has no {column}s, so leave {option(f'{column}_col')} out.")
    options = replace(options_like(report["data_options"], source, given), min_count=1)
    if known.time is None:
        options = replace(options, time_col="none", time_format="")
    labelled = known.label is not None

    def read(options: DataOptions) -> Log:
        context = known.context_names if labelled else None
        return read_log(source, options, True, labelled, context, held_out=True, later=True)

    try:
        log = read(options)
    except AmbiguousTimes as doubt:  # one day's rows seldom tell, but the whole log did
        first = report["dataset"].get("reading", {}).get("dates_start_with")
        fitting = [each for each in doubt.spellings if first and each.startswith(f"%{first[0]}")]
        if not fitting:
            raise
        log = read(replace(options, time_format=fitting[0]))
    columns = ", ".join(f"{role} = {name!r}" for role, name in log.reading["columns"].items())
    logger.info("%s: %s%s", log.name, log.summary, columns and f" Columns: {columns}.")
    return log
