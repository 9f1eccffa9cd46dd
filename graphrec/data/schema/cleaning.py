"""Turning the rows of a table into a ledger, and counting every row that is dropped."""

import logging
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from graphrec.core.events import Events
from graphrec.core.features import values
from graphrec.core.ids import GUEST
from graphrec.core.ledger import Ledger, signed_units
from graphrec.data.read.columns import ColumnSpec
from graphrec.data.read.layouts import BY_POSITION
from graphrec.data.read.table import Table
from graphrec.data.schema.clicks import read_labels, read_weights, require_ignored
from graphrec.data.schema.event_kinds import holds_kinds, kind_columns
from graphrec.data.schema.roles import find_columns
from graphrec.data.schema.suspects import warn_of_labels
from graphrec.data.schema.times import MISSING, dates_start_with, event_times
from graphrec.errors import GraphrecError, UsageError, option
from graphrec.settings.data import DataOptions

logger = logging.getLogger(__name__)

PREVIEW_ROWS = 5
_SAID = {"event": r"\S", "quantity": "[1-9]"}  # what a cell has, unless it is as good as blank


class Cleaned(NamedTuple):
    """A table's usable rows, before a run's intake has judged them.

    Attributes:
        reading: How the table was read, and how many rows were dropped for each cause.
        places: Each row's place in the table.
        first_rows: The first few interactions, to show.
    """

    ledger: Ledger
    reading: dict[str, Any]
    places: np.ndarray
    first_rows: list[dict[str, Any]]


def ledger_from(
    table: Table, wanted: ColumnSpec, options: DataOptions, name: str, held_out: bool
) -> Cleaned:
    """Read a table's rows as interactions, returns and rejections."""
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
        rows["user"] = _with_guests(rows, titles["basket"])
        if not (wanted.later or rows["user"].cat.categories.str.startswith(GUEST).any()):
            message = "No row of %s has a basket and no user, so %s does nothing."
            logger.warning(message, name, option("basket_col"))
    drop("no user", rows["user"] == "")
    drop("no item", rows["item"] == "")
    if not table.guess:
        drop("repeated header", (rows["user"] == titles["user"]) & (rows["item"] == titles["item"]))
    filled = {role: _share_filled(rows[role], said) for role, said in _SAID.items() if role in rows}
    asked_for_kinds = options.event_col or options.event_weight or options.reject
    no_kinds_in = None
    if "event" in rows and not (asked_for_kinds or holds_kinds(rows["event"], titles["event"])):
        no_kinds_in = titles.pop("event")
    if "quantity" in rows:
        rows["return"], zero = unsold(rows["quantity"], wanted.counts_units)
        drop("zero quantity", zero & ~rows["return"])
        drop("negative quantity", rows["return"] & options.keep_returned)
    elif options.keep_returned and not held_out:
        logger.warning("%s shows no quantities, so %s does nothing.", name, option("keep_returned"))

    filtered = options.min_rating > -np.inf
    if (label := _label_role(rows, titles, options, filtered)) is not None:
        drop("no label", label.isna())
        rows["rejects"] = ~label.dropna().astype(bool)
        if options.positive_from == -np.inf:  # an item that was only not clicked is not rejected
            drop("labelled 0", rows["rejects"])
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
        raise (GraphrecError if wanted.later else UsageError)(
            f"{option('min_rating')} needs ratings, and {name} shows none. Give "
            f"{option('rating_col')}."
        )
    if filtered:
        rows["rating"] = values.numbers(rows["rating"], titles["rating"], strict=True)
        drop("no rating", rows["rating"].isna())
        rows["rejects"] = (rows["rating"] < options.min_rating) | rows.get("rejects", False)

    columns: dict[str, Any] = {}
    if "time" in rows:
        kept = table.frame if len(rows) == len(table.frame) else table.frame.loc[rows.index]
        spelling, needed = options.time_format, wanted.needs_times
        times = event_times(replace(table, frame=kept), places["time"], spelling, needed)
        rows["time"] = MISSING if times is None else times
        if times is None and not needed:
            del titles["time"]
        dated = rows["time"][rows["time"] != MISSING]
        if wanted.later or dated.min() < dated.max():
            columns["time"] = torch.tensor(rows["time"].to_numpy())
    if "weight" in rows:
        columns["weight"] = read_weights(_own_weights(rows), titles["weight"])
    if "event" in titles:
        columns |= kind_columns(rows["event"])

    marks = {"rejects": torch.tensor(rows["rejects"].to_numpy(bool))} if "rejects" in rows else {}
    if "return" in rows and not options.keep_returned:
        marks["units"] = signed_units(rows["quantity"])
    ledger = Ledger.of(Events.from_ids(rows["user"], rows["item"], **columns), **marks)
    reading = table.describe(titles, dropped, merged=0)
    if "time" in columns and (first := dates_start_with(table.frame[places["time"]])):
        reading["dates_start_with"] = first
    if filled:
        reading["filled"] = filled
    if no_kinds_in:
        reading["no_kinds_in"] = no_kinds_in
    shown = ((ledger.units > 0) & ~ledger.rejects).numpy().nonzero()[0][:PREVIEW_ROWS]
    return Cleaned(ledger, reading, rows.index.to_numpy(), _preview(rows.iloc[shown]))


def _share_filled(column: pd.Series, pattern: str) -> float:
    cells = values.texts(column)
    says = np.asarray(cells.cat.categories.str.contains(pattern), bool)[cells.cat.codes]
    return float(says.mean()) if len(says) else 0.0


def _with_guests(rows: pd.DataFrame, title: str) -> pd.Series:
    """Let each basket that has no user stand for a user of its own."""
    baskets = values.ids(rows["basket"], title)
    guests = (rows["user"] == "") & (baskets != "")
    if not guests.any():
        return rows["user"]
    return values.texts(rows["user"].astype(str).mask(guests, GUEST + baskets.astype(str)))


def _own_weights(rows: pd.DataFrame) -> pd.Series:
    """The weight of a return or a rejection is of no account, and may be blank or negative."""
    idle = rows.get("return", False) | rows.get("rejects", False)
    return (
        values.texts(rows["weight"]).astype(str).mask(idle, "0") if np.any(idle) else rows["weight"]
    )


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


def unsold(quantities: pd.Series, in_use: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Mark the rows with a negative quantity, and those with a quantity of 0.

    A column with nothing but 0s and blanks marks no row, unless it is known to be `in_use`.
    """
    cells = values.texts(quantities)
    distinct = cells.cat.categories
    zero = np.asarray(distinct.str.fullmatch(r"[-−+(]?(0+[.,]?0*|[.,]0+)\)?"))
    zero = zero & (in_use or distinct.str.contains("[1-9]").any())
    return values.is_negative(cells), zero[cells.cat.codes]


def _preview(rows: pd.DataFrame) -> list[dict[str, Any]]:
    shown = {role: rows[role].tolist() for role in ("user", "item")}
    if "rating" in rows:
        ratings = values.numbers(rows["rating"], "rating", strict=False).tolist()
        shown["rating"] = [rating if np.isfinite(rating) else None for rating in ratings]
    if "time" in rows:
        shown["time"] = [None if t == MISSING else str(pd.Timestamp(t)) for t in rows["time"]]
    return [dict(zip(shown, row, strict=True)) for row in zip(*shown.values(), strict=True)]
