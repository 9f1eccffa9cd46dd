"""From a table to events, counting every row that is dropped."""

import logging
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from graphrec.core.events import Events
from graphrec.core.features import values
from graphrec.data.files.columns import Wanted
from graphrec.data.files.layouts import BY_POSITION
from graphrec.data.files.table import Table
from graphrec.data.logs.clicks import read_labels, read_weights
from graphrec.data.logs.times import MISSING, event_times
from graphrec.errors import GraphrecError, UsageError, option
from graphrec.settings.data import DataOptions

logger = logging.getLogger(__name__)

PREVIEW_ROWS = 5


def events_from(
    table: Table, wanted: Wanted, options: DataOptions, name: str
) -> tuple[Events, dict[str, Any], list[dict[str, Any]]]:
    """The events, how they were read, and the first rows that were kept."""
    places = wanted.locate(table.names, name)
    titles = {role: table.names[place] for role, place in places.items()}
    rows = pd.DataFrame({role: table.frame[place] for role, place in places.items()}, copy=False)
    dropped = Counter(table.dropped)

    def drop(cause: str, unwanted: Any) -> None:
        nonlocal rows
        if count := int(unwanted.sum()):
            dropped[cause] += count
            rows = rows[~np.asarray(unwanted)]

    with ThreadPoolExecutor() as pool:  # hashing the ids is the slowest part, and frees the GIL
        jobs = [pool.submit(values.ids, rows[role], titles[role]) for role in ("user", "item")]
    rows["user"], rows["item"] = (job.result() for job in jobs)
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
        raise UsageError(
            f"{option('min_rating')} needs ratings, and {name} shows none. Give "
            f"{option('rating_col')}."
        )
    if filtered:
        rows["rating"] = values.numbers(rows["rating"], titles["rating"], strict=True)
        drop("no rating", rows["rating"].isna())
        drop("below --min-rating", rows["rating"] < options.min_rating)

    columns = {}
    if "time" in rows:
        kept = table.frame if len(rows) == len(table.frame) else table.frame.loc[rows.index]
        spelling, needed = options.time_format, wanted.needs_times
        times = event_times(replace(table, frame=kept), places["time"], spelling, needed)
        rows["time"] = MISSING if times is None else times
        if times is not None:
            drop("no time", times == MISSING)
        if rows["time"].min() < rows["time"].max():
            columns["time"] = torch.tensor(rows["time"].to_numpy())
    if "weight" in rows:
        columns["weight"] = read_weights(rows["weight"], titles["weight"])

    events = Events.from_ids(rows["user"], rows["item"], **columns)
    reading = table.describe(titles, dropped, merged=len(events) - len(events.graph()))
    return events, reading, _preview(rows.head(PREVIEW_ROWS))


def _label_role(
    rows: pd.DataFrame, titles: dict[str, str], options: DataOptions, filtered: bool
) -> pd.Series | None:
    """The labels that the options ask for, or a named `rating_col` that holds only 1 and 0."""
    if "label" in rows:
        return read_labels(rows["label"], titles, options)
    if options.positive_from > -np.inf:
        if "rating" not in rows:
            raise UsageError(
                f"{option('positive_from')} needs ratings. Name them with {option('rating_col')}."
            )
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
                "only its 1s, pass %s.",
                table.names[place],
                option("label_col", str(place + 1) if table.guess else table.names[place]),
            )


def _preview(rows: pd.DataFrame) -> list[dict[str, Any]]:
    shown = {role: rows[role].tolist() for role in ("user", "item")}
    if "rating" in rows:
        ratings = values.numbers(rows["rating"], "rating", strict=False).tolist()
        shown["rating"] = [rating if np.isfinite(rating) else None for rating in ratings]
    if "time" in rows:
        shown["time"] = [None if t == MISSING else str(pd.Timestamp(t)) for t in rows["time"]]
    return [dict(zip(shown, row, strict=True)) for row in zip(*shown.values(), strict=True)]


def k_core(events: Events, least: int) -> Events:
    """Drop thin users and items until none is left, since each drop can thin others."""
    graph = events.graph()
    (user, item), kept = graph.pairs, torch.arange(len(graph))
    while len(kept):
        enough = torch.minimum(user.bincount()[user], item.bincount()[item]) >= least
        if enough.all():
            pairs = torch.zeros(len(graph), dtype=torch.bool).index_fill_(0, kept, True)
            return events.select(events.rows_of(pairs)).compact()
        user, item, kept = user[enough], item[enough], kept[enough]
    raise GraphrecError(
        f"{option('min_count', least)} leaves 0 of {len(graph):,} interactions, 0 of "
        f"{len(graph.users):,} users and 0 of {len(graph.items):,} items. Lower it."
    )
