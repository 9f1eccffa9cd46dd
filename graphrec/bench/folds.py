"""Windows in time that follow one another, and each user's segment, for a benchmark's rows."""

from dataclasses import replace
from typing import Any

import pandas as pd
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.features.terms import segment_values
from graphrec.core.features.values import plain
from graphrec.data.loading import entry_for
from graphrec.data.schema.log import read_log
from graphrec.data.windows import Window, as_text
from graphrec.errors import GraphrecError, UsageError, option, unsaid
from graphrec.settings.data import DataOptions

MOST_FOLDS = 1000


def require_folds(folds: int, options: DataOptions) -> None:
    if not (isinstance(folds, int) and 1 <= folds <= MOST_FOLDS):
        raise UsageError(f"{option('folds')} must be from 1 to {MOST_FOLDS}, not {folds!r}.")
    if not options.horizon:
        raise UsageError(
            f"{option('folds')} needs their length, such as {option('horizon', '7d')}."
        )


def fold_cuts(times: Tensor, options: DataOptions, folds: int) -> dict[str, bool]:
    """Give each window's start, and whether there are events both in it and before it.

    The first starts at any `cut`. Otherwise the last ends with the log.
    """
    window = Window.of(options)
    assert window.length
    first = window.start(times) - (0 if options.cut else (folds - 1) * window.length)
    earliest, latest = (int(time) for time in times.aminmax())
    if first + folds * window.length > 2 * latest - earliest + window.length or first < -(2**62):
        raise UsageError(f"{folds} windows of {options.horizon} reach far beyond the log.")
    starts = range(first, first + folds * window.length, window.length)
    return {
        as_text(cut): earliest < cut
        and bool(((times >= cut) & (times < cut + window.length)).any())
        for cut in starts
    }


def read_segments(column: str, rows: Events, source: Any, options: DataOptions) -> pd.Series:
    """Find each user's value: in their features, or else the commonest in their rows of the log."""
    table = rows.users.features
    names = [] if table is None else [name for name in table if plain(name) == plain(column)]
    if table is not None and names:
        return segment_values(table[names[:1]], options.categorical_cols).iloc[:, 0]
    absent = UsageError(
        f"{option('segment_by')} names a column of {option('user_features')} or of your own log, "
        f"and {column!r} is neither."
    )
    if entry_for(source):
        raise absent
    keys = ("user_col", "format", "encoding", "separator", "quotes", "sheet", "query")
    reading = DataOptions(**{key: getattr(options, key) for key in keys})
    try:
        with unsaid():  # the column stands in for the items
            pairs = read_log(
                source, replace(reading, item_col=column, time_col="none")
            ).rows.frame()
    except GraphrecError:
        raise absent from None
    commonest = pairs.astype(str).value_counts().reset_index().drop_duplicates("user")
    return segment_values(commonest.set_index("user")[["item"]]).iloc[:, 0]
