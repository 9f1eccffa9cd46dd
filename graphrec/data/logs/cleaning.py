"""Turning the rows of a table into events, and counting every row that is dropped."""

import logging
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.features import values
from graphrec.core.ids import GUEST
from graphrec.core.ledger import Ledger, signed_units
from graphrec.data.files.columns import Wanted
from graphrec.data.files.layouts import BY_POSITION
from graphrec.data.files.table import Table
from graphrec.data.logs.clicks import read_labels, read_weights, require_ignored
from graphrec.data.logs.event_kinds import weights_of_kinds
from graphrec.data.logs.roles import find_columns
from graphrec.data.logs.suspects import warn_of_labels
from graphrec.data.logs.times import MISSING, dates_start_with, event_times
from graphrec.errors import GraphrecError, UsageError, option
from graphrec.settings.data import DataOptions

logger = logging.getLogger(__name__)

PREVIEW_ROWS = 5


def events_from(
    table: Table, wanted: Wanted, options: DataOptions, name: str, held_out: bool
) -> tuple[Events, dict[str, Any], list[dict[str, Any]], Ledger | None]:
    """Make events of a table's rows.

    Also return how they were read, the first few kept, and the ledger if there are quantities.
    """
    require_ignored(table, options.ignore_cols)
    places = find_columns(table, wanted, options, name)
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
    if "basket" in rows:
        rows["user"] = _with_guests(rows, titles["basket"], name)
    drop("no user", rows["user"] == "")
    drop("no item", rows["item"] == "")
    if not table.guess:
        drop("repeated header", (rows["user"] == titles["user"]) & (rows["item"] == titles["item"]))
    if "event" in rows:
        rows["kind weight"] = weights_of_kinds(rows["event"], titles["event"], options, held_out)
        drop("event weight 0", rows["kind weight"] == 0)
    elif options.event_weight and (wanted.later or not held_out):
        raise UsageError(
            f"{option('event_weight')} needs the kinds of event. Name their column with "
            f"{option('event_col')}."
        )
    if "quantity" in rows:
        rows["return"], zero = unsold(rows["quantity"])
        drop("zero quantity", zero & ~rows["return"])
        drop("negative quantity", rows["return"] & options.keep_returned)
    elif options.keep_returned and not held_out:
        logger.warning("%s shows no quantities, so %s does nothing.", name, option("keep_returned"))

    filtered = options.min_rating > -np.inf
    if (label := _label_role(rows, titles, options, filtered)) is not None:
        drop("no label", label.isna())
        drop("labelled 0", ~label.dropna().astype(bool))
    elif not filtered and table.guess != BY_POSITION:
        warn_of_labels(table, places)
    rating_used = filtered or (label is not None and "label" not in places)
    if options.rating_col and not (
        rating_used or held_out or places["rating"] == places.get("weight")
    ):
        logger.warning(
            "The ratings in column %r are not used: a low one counts as much as a high one. To "
            "drop low ones, pass %s. To weigh rows by them, pass %s instead.",
            *(titles["rating"], option("min_rating"), option("weight_col")),
        )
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
        elif not needed:
            del titles["time"]
        if rows["time"].min() < rows["time"].max() or (wanted.later and times is not None):
            columns["time"] = torch.tensor(rows["time"].to_numpy())
    if (weight := _weights(rows, titles, options)) is not None:
        columns["weight"] = weight

    events, ledger = Events.from_ids(rows["user"], rows["item"], **columns), None
    if "return" in rows and not options.keep_returned:
        ledger = Ledger(events, signed_units(rows["quantity"]))
    if ledger and rows["return"].any():
        drop("negative quantity", rows["return"])
        events = ledger.settled()
        dropped["returned later"] = len(rows) - len(events)
    reading = table.describe(titles, dropped, merged=len(events) - len(events.graph()))
    if "time" in columns and (first := dates_start_with(table.frame[places["time"]])):
        reading["dates_start_with"] = first
    return events, reading, _preview(rows.head(PREVIEW_ROWS)), ledger


def _with_guests(rows: pd.DataFrame, title: str, name: str) -> pd.Series:
    """Let each basket that has no user stand for a user of its own."""
    baskets = values.ids(rows["basket"], title)
    guests = (rows["user"] == "") & (baskets != "")
    if not guests.any():
        logger.warning(
            "No row of %s has a basket and no user, so %s does nothing.", name, option("basket_col")
        )
        return rows["user"]
    return values.texts(rows["user"].astype(str).mask(guests, GUEST + baskets.astype(str)))


def _weights(rows: pd.DataFrame, titles: dict[str, str], options: DataOptions) -> Tensor | None:
    """Multiply each row's own weight by that of its kind. A return's own is of no account."""
    weight = None
    if "weight" in rows:
        column = rows["weight"]
        if "return" in rows and rows["return"].any():
            column = values.texts(column).astype(str).mask(rows["return"], "0")
        weight = read_weights(column, titles["weight"])
    if set(options.weights_by_kind.values()) - {0, 1} and "event" in rows:
        by_kind = torch.tensor(rows["kind weight"].to_numpy())
        weight = by_kind if weight is None else weight * by_kind
    return weight


def _label_role(
    rows: pd.DataFrame, titles: dict[str, str], options: DataOptions, filtered: bool
) -> pd.Series | None:
    """Read the labels that the options ask for, if any. Named ratings of 1 and 0 are labels too."""
    if "label" in rows:
        return read_labels(rows["label"], titles, options)
    if options.positive_from > -np.inf:
        if "rating" not in rows:
            raise UsageError(
                f"{option('positive_from')} needs ratings. Name them with {option('rating_col')}."
            )
        return read_labels(rows["rating"], titles, options)
    return values.labels(rows["rating"]) if options.rating_col and not filtered else None


def unsold(quantities: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Mark the rows with a negative quantity, and those with a quantity of 0.

    A column with nothing but 0s and blanks is not in use, so its 0s mark no row.
    """
    cells = values.texts(quantities)
    distinct = cells.cat.categories
    zero = np.asarray(distinct.str.fullmatch(r"[-−+(]?(0+[.,]?0*|[.,]0+)\)?"))
    zero = zero & distinct.str.contains("[1-9]").any()
    return values.is_negative(cells), zero[cells.cat.codes]


def _preview(rows: pd.DataFrame) -> list[dict[str, Any]]:
    shown = {role: rows[role].tolist() for role in ("user", "item")}
    if "rating" in rows:
        ratings = values.numbers(rows["rating"], "rating", strict=False).tolist()
        shown["rating"] = [rating if np.isfinite(rating) else None for rating in ratings]
    if "time" in rows:
        shown["time"] = [None if t == MISSING else str(pd.Timestamp(t)) for t in rows["time"]]
    return [dict(zip(shown, row, strict=True)) for row in zip(*shown.values(), strict=True)]


def k_core(events: Events, least: int) -> Events:
    """Drop users and items with fewer than `least` partners, again and again until none is left."""
    graph = events.graph()
    user, item, kept = graph.pair_users(), graph.item, torch.arange(len(graph))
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
