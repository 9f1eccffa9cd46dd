"""Windows in time that follow one another, and each user's segment, for a benchmark's rows."""

from typing import Any

import pandas as pd
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.features.terms import segment_values
from graphrec.core.features.values import plain
from graphrec.data.schema.log import read_log
from graphrec.data.sources import entry_for
from graphrec.data.splits import Window
from graphrec.errors import GraphrecError, UsageError, option, unsaid
from graphrec.settings.data import DataOptions, options_taken_by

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

    The first window starts at `options.cut`. Without that, the last one ends with the log.
    """
    window = Window.of(options)
    assert window.length
    first = window.start(times) - (0 if options.cut else (folds - 1) * window.length)
    earliest, latest = (int(time) for time in times.aminmax())
    if first + folds * window.length > 2 * latest - earliest + window.length or first < -(2**62):
        raise UsageError(f"{folds} windows of {options.horizon} reach far beyond the log.")
    cuts = {}
    for cut in range(first, first + folds * window.length, window.length):
        inside = (times >= cut) & (times < cut + window.length)
        cuts[pd.Timestamp(cut).isoformat()] = earliest < cut and bool(inside.any())
    return cuts


def read_segments(column: str, rows: Events, source: Any, options: DataOptions) -> pd.Series:
    """Find each user's value: in their features, or else the commonest in their rows of the log."""
    table = rows.users.features
    if table is not None and (names := [name for name in table if plain(name) == plain(column)]):
        return segment_values(table[names[:1]], options.categorical_cols).iloc[:, 0]
    absent = UsageError(
        f"{option('segment_by')} names a column of {option('user_features')} or of your own log, "
        f"and {column!r} is neither."
    )
    if entry_for(source):
        raise absent
    # Read the log again with the column in place of the items. `predict` takes just the options
    # that say how a file is saved and where its ids are.
    reading = {name: getattr(options, name) for name in options_taken_by("predict")}
    reading |= {"item_col": column, "time_col": "none"}
    try:
        with unsaid():
            pairs = read_log(source, DataOptions(**reading)).rows.frame()
    except GraphrecError:
        raise absent from None
    commonest = pairs.astype(str).value_counts().reset_index().drop_duplicates("user")
    return segment_values(commonest.set_index("user")[["item"]]).iloc[:, 0]
