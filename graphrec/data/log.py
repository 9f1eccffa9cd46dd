"""From a user's rows to interactions, counting every row that is dropped or merged."""

import logging
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from graphrec.data import values
from graphrec.data.clicks import examples_from, read_labels
from graphrec.data.columns import Wanted
from graphrec.data.examples import Examples, Rows
from graphrec.data.formats import is_tabular, open_table
from graphrec.data.interactions import Interactions
from graphrec.data.layouts import BY_POSITION
from graphrec.data.negative_file import read_negative_file
from graphrec.data.objects import read_object
from graphrec.data.table import MALFORMED, Table
from graphrec.data.times import MISSING, parse_times
from graphrec.errors import GraphrecError, UsageError
from graphrec.settings.data import DataOptions

logger = logging.getLogger(__name__)

_PREVIEW_ROWS = 5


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
    labelled = bool(options.label_col) or options.positive_from > -np.inf
    if not is_tabular(source):
        log = Log(type(source).__name__, *read_object(source, options), first_rows=[])
    else:
        as_clicks, as_log = (
            Wanted.for_clicks(options, True, context),
            Wanted.for_log(options, timed),
        )
        expected = as_clicks if clicks and labelled else replace(as_log, context=context)
        table, name = open_table(source, expected, options)
        if table.malformed():
            logger.warning("%s: left out %d rows with the %s.", name, table.malformed(), MALFORMED)
        if table.labelled and not options.label_col:
            options = replace(options, label_col="label")
            as_clicks, as_log = (
                Wanted.for_clicks(options, True, context),
                Wanted.for_log(options, timed),
            )
        if clicks and (labelled or table.labelled):
            examples, reading = examples_from(table, as_clicks, options, name, timed)
            first = examples.frame.iloc[:_PREVIEW_ROWS, :8].astype(str)
            labels = examples.labels[:_PREVIEW_ROWS].int().tolist()
            log = Log(name, examples, reading, first.assign(label=labels).to_dict("records"))
        elif table.labelled and not options.user_col:
            raise UsageError(f"{name} has no users and items. Train lr, fm, wide-deep or deepfm.")
        else:
            log = _from_table(table, as_log, options, name)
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
        log = replace(log, rows=_k_core(before, min_count))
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


def _from_table(table: Table, wanted: Wanted, options: DataOptions, name: str) -> Log:
    places = wanted.locate(table.names, name)
    titles = {role: table.names[place] for role, place in places.items()}
    rows = pd.DataFrame({role: table.frame[place] for role, place in places.items()}, copy=False)
    dropped = Counter(table.dropped)

    def drop(cause: str, unwanted: Any) -> None:
        nonlocal rows
        if count := int(unwanted.sum()):
            dropped[cause] += count
            rows = rows[~np.asarray(unwanted)]

    for role in ("user", "item"):
        rows[role] = values.ids(rows[role], titles[role])
    drop("empty", (rows["user"] == "") & (rows["item"] == ""))
    drop("no user", rows["user"] == "")
    drop("no item", rows["item"] == "")
    if not table.guess:
        drop("repeated header", (rows["user"] == titles["user"]) & (rows["item"] == titles["item"]))
    if "quantity" in rows:
        drop("negative quantity", values.is_negative(rows["quantity"]))

    filtered = options.min_rating > -np.inf
    if (label := _label_role(rows, titles, options, filtered)) is not None:
        drop("no label", label.isna())
        drop("labelled 0", ~label.dropna().astype(bool))
    elif not filtered and table.guess != BY_POSITION:
        _warn_of_labels(table, places)
    if filtered and "rating" not in rows:
        raise UsageError(f"--min-rating needs ratings, and {name} shows none. Give --rating-col.")
    if filtered:
        rows["rating"] = values.numbers(rows["rating"], titles["rating"], strict=True)
        drop("no rating", rows["rating"].isna())
        drop("below --min-rating", rows["rating"] < options.min_rating)

    times = None
    if "time" in rows:
        rows["time"] = parse_times(rows["time"], titles["time"], options.time_format)
        if (rows["time"] != MISSING).any():
            drop("no time", rows["time"] == MISSING)
        times = rows["time"].to_numpy() if rows["time"].min() < rows["time"].max() else None

    interactions = Interactions.from_ids(rows["user"], rows["item"], times)
    reading = table.describe(titles, dropped, merged=len(rows) - len(interactions))
    return Log(name, interactions, reading, _preview(rows.head(_PREVIEW_ROWS)))


def _label_role(
    rows: pd.DataFrame, titles: dict[str, str], options: DataOptions, filtered: bool
) -> pd.Series | None:
    """The labels that the options ask for, or a named `rating_col` that holds only 1 and 0."""
    if "label" in rows:
        return read_labels(rows["label"], titles, options)
    if options.positive_from > -np.inf:
        if "rating" not in rows:
            raise UsageError("--positive-from needs ratings. Name them with --rating-col.")
        return read_labels(rows["rating"], titles, options)
    return values.labels(rows["rating"]) if options.rating_col and not filtered else None


def _warn_of_labels(table: Table, places: dict[str, int]) -> None:
    """A row with `clicked` = 0 is no interaction, but only the user can say that it is a label."""
    taken = {place for role, place in places.items() if role != "rating"}
    for place, column in table.frame.items():
        if place in taken or values.labels(column.head(1000)) is None:
            continue
        if (labels := values.labels(column)) is not None and labels.nunique() == 2:
            logger.warning(
                "Column %r looks like a label, but every row counts as an interaction. To keep "
                "only its 1s, pass --label-col %r.",
                table.names[place],
                table.names[place] if not table.guess else str(place + 1),
            )


def _preview(rows: pd.DataFrame) -> list[dict[str, Any]]:
    shown = {role: rows[role].tolist() for role in ("user", "item")}
    if "rating" in rows:
        ratings = values.numbers(rows["rating"], "rating", strict=False).tolist()
        shown["rating"] = [rating if np.isfinite(rating) else None for rating in ratings]
    if "time" in rows:
        shown["time"] = [None if t == MISSING else str(pd.Timestamp(t)) for t in rows["time"]]
    return [dict(zip(shown, row, strict=True)) for row in zip(*shown.values(), strict=True)]


def _k_core(interactions: Interactions, least: int) -> Interactions:
    """Drop thin users and items until none is left, since each drop can thin others."""
    kept = interactions
    while len(kept):
        user, item = kept.pairs
        enough = torch.minimum(kept.user_degrees()[user], kept.item_degrees()[item]) >= least
        if enough.all():
            return kept.compact()
        kept = kept.select(enough)
    raise GraphrecError(
        f"--min-count {least} leaves 0 of {len(interactions):,} interactions, 0 of "
        f"{len(interactions.users):,} users and 0 of {len(interactions.items):,} items. Lower it."
    )
