"""From a user's rows to interactions, counting every row that is dropped or merged."""

import logging
import os
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from graphrec.data import values
from graphrec.data.columns import Wanted
from graphrec.data.delimited import MALFORMED
from graphrec.data.formats import from_frame, read_table
from graphrec.data.interactions import Interactions
from graphrec.data.objects import read_object
from graphrec.data.table import Table
from graphrec.data.times import MISSING, parse_times
from graphrec.errors import GraphrecError, UsageError
from graphrec.settings.data import DataOptions

logger = logging.getLogger(__name__)

_PREVIEW_ROWS = 5


@dataclass(frozen=True)
class Log:
    name: str
    interactions: Interactions
    reading: dict[str, Any]  # how it was read, and what became of its rows
    first_rows: list[dict[str, Any]]


def read_log(source: Any, options: DataOptions, timed: bool = True) -> Log:
    """Read a path, a DataFrame, a SciPy matrix or a `HeteroData`. Times are read if `timed`."""
    wanted = Wanted.for_log(options, timed)
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        log = _from_table(read_table(path, wanted, options), wanted, options, path.name)
    elif isinstance(source, pd.DataFrame):
        log = _from_table(from_frame(source), wanted, options, "DataFrame")
    else:
        log = Log(type(source).__name__, *read_object(source, options), first_rows=[])

    reading, before = log.reading, log.interactions
    if not len(before):
        raise GraphrecError(f"{log.name} has no usable rows. {_summarize(reading)}")
    if options.min_count > 1:
        log = replace(log, interactions=_k_core(before, options.min_count))
        if lost := len(before) - len(log.interactions):
            reading["dropped"]["below --min-count"] = lost
    reading["kept"] = len(log.interactions)
    reading["summary"] = _summarize(reading)
    if reading["guess"] and log.first_rows:
        logger.warning(
            "%s has no header, and was read as %s. Its first rows are %s. If that is wrong, give "
            "--user-col and --item-col as positions, or --format.",
            log.name,
            reading["guess"],
            log.first_rows[:2],
        )
    return log


def read_test_log(source: Any, options: DataOptions) -> Interactions:
    """A test file is read like its training file, but not thinned by `min_count`."""
    log = read_log(source, replace(options, min_count=1), timed=False)
    logger.info("%s: %s", log.name, log.reading["summary"])
    return log.interactions


def _summarize(reading: dict[str, Any]) -> str:
    parts = [f"{reading['rows']:,} rows"]
    parts += [f"{count:,} dropped ({cause})" for cause, count in reading["dropped"].items()]
    if reading["merged"]:
        parts.append(f"{reading['merged']:,} merged as repeats")
    if "kept" in reading:
        parts.append(f"{reading['kept']:,} interactions kept")
    return ", ".join(parts) + "."


def _from_table(table: Table, wanted: Wanted, options: DataOptions, name: str) -> Log:
    places = wanted.locate(table.names, name)
    titles = {role: table.names[place] for role, place in places.items()}
    rows = pd.DataFrame({role: table.frame[place] for role, place in places.items()}, copy=False)
    dropped = Counter(table.dropped)
    total = len(rows) + dropped.total()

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
    elif not filtered:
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

    if dropped[MALFORMED]:
        logger.warning("%s: left out %d rows with the %s.", name, dropped[MALFORMED], MALFORMED)
    interactions = Interactions.from_ids(rows["user"], rows["item"], times)
    reading = {
        "format": table.format,
        "guess": table.guess,
        "columns": titles,
        "rows": total,
        "dropped": dict(+dropped),
        "merged": len(rows) - len(interactions),
    }
    return Log(name, interactions, reading, _preview(rows.head(_PREVIEW_ROWS)))


def _label_role(
    rows: pd.DataFrame, titles: dict[str, str], options: DataOptions, filtered: bool
) -> pd.Series | None:
    """The labels: those of `label_col`, or of a named `rating_col` that holds only 1 and 0."""
    if "label" in rows:
        if (labels := values.labels(rows["label"])) is None:
            raise GraphrecError(
                f"Column {titles['label']!r} holds more than 1 and 0. For ratings, use "
                "--rating-col with --min-rating."
            )
        return labels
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
