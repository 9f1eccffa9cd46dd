"""Turning the rows of a table into interactions, and counting every row that is dropped."""

import logging
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.features import values
from graphrec.core.ids import GUEST
from graphrec.core.ledger import Ledger, signed_units
from graphrec.data.read.columns import ColumnSpec
from graphrec.data.read.header import BY_POSITION
from graphrec.data.read.table import Table
from graphrec.data.schema.content import read_ids, sample
from graphrec.data.schema.date_text import day_orders
from graphrec.data.schema.event_kinds import asks_for_kinds, holds_kinds, kind_columns
from graphrec.data.schema.roles import find_columns
from graphrec.data.schema.suspects import warn_of_labels
from graphrec.data.schema.times import MISSING, read_times, vary, warn_of_1970
from graphrec.errors import GraphrecError, UsageError, option
from graphrec.settings.data import DataOptions
from graphrec.wording import counted

logger = logging.getLogger(__name__)

PREVIEW_ROWS = 5


@dataclass(frozen=True, kw_only=True)
class Purpose:
    """What a log is read for, which decides how strictly it is read.

    Attributes:
        needs_times: If false, times that are in doubt are left out with a warning.
        clicks: Whether labelled rows keep their labels. Otherwise the 1s are the events.
        context: The columns that labelled rows keep as features; by default all the others.
        held_out: Whether it goes with a training log, as a test part does.
        later: Whether it continues that log, and so may be of one instant or one class.
        counts_units: Whether that log has quantities, so that a 0 means nothing was bought.
    """

    needs_times: bool = True
    clicks: bool = False
    context: tuple[str, ...] | None = None
    held_out: bool = False
    later: bool = False
    counts_units: bool = False


class Rows:
    """The rows of a table while they are read.

    Attributes:
        places: The position in the table of each role's column.
        titles: The name of each role's column.
        cells: A column for each role. Its index is the rows' positions in the table.
        dropped: By cause, the number of rows that were left out.
        notes: What a later export is read by or compared with, such as the order of dates.
    """

    def __init__(
        self, table: Table, name: str, wanted: ColumnSpec, options: DataOptions, purpose: Purpose
    ) -> None:
        self.table, self.name, self.options, self.purpose = table, name, options, purpose
        self.places = find_columns(table, wanted, options, name, purpose.needs_times)
        self.titles = {role: table.names[place] for role, place in self.places.items()}
        columns = {role: table.frame[place] for role, place in self.places.items()}
        self.cells = pd.DataFrame(columns, copy=False)
        self.dropped = Counter(table.dropped)
        self.notes: dict[str, Any] = {}

    def __contains__(self, role: str) -> bool:
        return role in self.cells

    def __getitem__(self, role: str) -> pd.Series:
        return self.cells[role]

    def __setitem__(self, role: str, column: Any) -> None:
        self.cells[role] = column

    def drop(self, cause: str, unwanted: Any) -> None:
        if count := int(unwanted.sum()):
            self.dropped[cause] += count
            self.cells = self.cells[~np.asarray(unwanted)]

    def describe(self) -> dict[str, Any]:
        """Report how the table was read, and what was dropped."""
        return self.table.describe(self.titles, self.dropped, merged=0) | self.notes

    def ids(self, role: str) -> pd.Series:
        return read_ids(self[role], self.titles[role], self.options.missing)

    def labels(self, role: str) -> pd.Series:
        """Read labels, or ratings under `positive_from`, as booleans that are NA where blank."""
        if self.options.positive_from > -np.inf:
            ratings = values.numbers(self[role], self.titles[role], strict=True)
            labels = pd.Series(ratings >= self.options.positive_from, self.cells.index, "boolean")
            return labels.mask(np.isnan(ratings))
        if (labels := values.labels(self[role])) is None:
            found = ", ".join(map(repr, values.texts(self[role]).unique()[:5]))
            raise GraphrecError(
                f"Column {self.titles[role]!r} is not binary: it holds {found}. Labels are 1 and "
                f"0; to make them from ratings, pass {option('positive_from')}."
            )
        return labels

    def times_and_weights(self) -> dict[str, Tensor]:
        """Read those of the two that the rows have, as columns of `Events`."""
        columns = {}
        if "time" in self and not self.options.ignores_times:
            self["time"] = times = self._times()
            if self.purpose.later or vary(times):
                columns["time"] = torch.tensor(times)
        if "weight" in self:
            columns["weight"] = self._weights()
        return columns

    def _times(self) -> np.ndarray:
        """Unless times are needed, they cost no row and no error: all or none of them are used."""
        frame, title = self.table.frame, self.titles["time"]
        kept = frame if len(self.cells) == len(frame) else frame.loc[self.cells.index]
        table, place = replace(self.table, frame=kept), self.places["time"]
        try:
            times = read_times(table, place, self.options.time_format)
            if not self.purpose.needs_times and (blank := int((times == MISSING).sum())):
                raise GraphrecError(f"Column {title!r} has no time in {counted(blank, 'row')}.")
        except GraphrecError as error:
            if self.purpose.needs_times:
                raise
            logger.warning("%s Going on without times.", error)
            del self.titles["time"]
            return np.full(len(kept), MISSING)
        warn_of_1970(times, title)
        orders = day_orders(sample(self["time"]))
        if orders in (["dmy"], ["mdy"]):
            self.notes["dates_start_with"] = "day" if orders == ["dmy"] else "month"
        return times

    def _weights(self) -> Tensor:
        column, title = self["weight"], self.titles["weight"]
        # The weight of a return or a rejection is never used, and may be blank or negative.
        unused = self.cells.get("return", False) | self.cells.get("rejects", False)
        if np.any(unused):
            column = values.texts(column).astype(str).mask(unused, "0")
        weights = values.numbers(column, title, strict=True)
        if wrong := int((~((weights >= 0) & (weights < 1e30))).sum()):
            raise GraphrecError(
                f"Column {title!r} is blank, negative or too large in {counted(wrong, 'row')}. "
                f"Mend that, or leave {option('weight_col')} out."
            )
        return torch.tensor(weights, dtype=torch.float32)


def read_interactions(rows: Rows) -> tuple[Ledger, list[dict[str, Any]]]:
    """Read rows as interactions, returns and rejections. Also return the first few, to show."""
    _read_users_and_items(rows)
    _note_filled_shares(rows)
    kinds_are_used = _settle_kinds(rows)
    _mark_returns(rows)
    _mark_rejections(rows)
    columns: dict[str, Any] = rows.times_and_weights()
    if kinds_are_used:
        columns |= kind_columns(rows["event"])
    marks = {}
    if "rejects" in rows:
        marks["rejects"] = torch.tensor(rows["rejects"].to_numpy(bool))
    if "quantity" in rows:
        marks["units"] = signed_units(rows["quantity"])
    ledger = Ledger.of(Events.from_ids(rows["user"], rows["item"], **columns), **marks)
    shown = ((ledger.units > 0) & ~ledger.rejects).numpy().nonzero()[0][:PREVIEW_ROWS]
    return ledger, _preview(rows.cells.iloc[shown])


def _read_users_and_items(rows: Rows) -> None:
    with ThreadPoolExecutor() as pool:  # hashing the ids is the slowest part, and frees the GIL
        rows["user"], rows["item"] = pool.map(rows.ids, ("user", "item"))
    rows.drop("empty", (rows["user"] == "") & (rows["item"] == ""))
    if "basket" in rows:
        _name_guests(rows)
    rows.drop("no user", rows["user"] == "")
    rows.drop("no item", rows["item"] == "")
    if not rows.table.guess:
        is_header = (rows["user"] == rows.titles["user"]) & (rows["item"] == rows.titles["item"])
        rows.drop("repeated header", is_header)


def _name_guests(rows: Rows) -> None:
    """Let each basket that has no user stand for a user of its own."""
    baskets = rows.ids("basket")
    guests = (rows["user"] == "") & (baskets != "")
    if guests.any():
        users = rows["user"].astype(str).mask(guests, GUEST + baskets.astype(str))
        rows["user"] = values.texts(users)
    elif not rows.purpose.later:
        message = "No row of %s has a basket and no user, so %s does nothing."
        logger.warning(message, rows.name, option("basket_col"))


def _note_filled_shares(rows: Rows) -> None:
    """Note the share of rows with a kind and with a quantity, which a broken export lacks."""
    for role, filled in (("event", r"\S"), ("quantity", "[1-9]")):
        if role in rows:
            cells = values.texts(rows[role])
            marks = np.asarray(cells.cat.categories.str.contains(filled), bool)[cells.cat.codes]
            rows.notes.setdefault("filled", {})[role] = float(marks.mean()) if len(marks) else 0.0


def _settle_kinds(rows: Rows) -> bool:
    """Tell whether the rows have kinds of event, and note a column that only seemed to."""
    asked_for = asks_for_kinds(rows.options)
    if "event" in rows and not (asked_for or holds_kinds(rows["event"], rows.titles["event"])):
        rows.notes["no_kinds_in"] = rows.titles.pop("event")
    return "event" in rows.titles


def _mark_returns(rows: Rows) -> None:
    if "quantity" in rows:
        rows["return"], zero = unsold(rows["quantity"], rows.purpose.counts_units)
        rows.drop("zero quantity", zero & ~rows["return"])
        rows.drop("negative quantity", rows["return"] & rows.options.keep_returned)
    elif rows.options.keep_returned and not rows.purpose.held_out:
        message = "%s shows no quantities, so %s does nothing."
        logger.warning(message, rows.name, option("keep_returned"))


def unsold(quantities: pd.Series, in_use: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Mark the rows with a negative quantity, and those with a quantity of 0.

    A column with nothing but 0s and blanks marks no row, unless it is known to be `in_use`.
    """
    cells = values.texts(quantities)
    distinct = cells.cat.categories
    zero = np.asarray(distinct.str.fullmatch(r"[-−+(]?(0+[.,]?0*|[.,]0+)\)?"))
    zero = zero & (in_use or distinct.str.contains("[1-9]").any())
    return values.is_negative(cells), zero[cells.cat.codes]


def _mark_rejections(rows: Rows) -> None:
    """Mark the rows that are labelled 0 or rated too low."""
    options = rows.options
    has_threshold = options.min_rating > -np.inf
    for key in ("min_rating", "positive_from"):
        applies = "rating" in rows or (key == "positive_from" and "label" in rows)
        if getattr(options, key) > -np.inf and not applies:
            raise (GraphrecError if rows.purpose.later else UsageError)(
                f"{option(key)} needs ratings, and {rows.name} shows none. Name them with "
                f"{option('rating_col')}."
            )
    if label_role := _label_role(rows):
        labels = rows.labels(label_role)
        rows.drop("no label", labels.isna())
        rows["rejects"] = ~labels.dropna().astype(bool)
        if options.positive_from == -np.inf:  # an item that was only not clicked is not rejected
            rows.drop("labelled 0", rows["rejects"])
    elif not has_threshold and rows.table.guess != BY_POSITION:
        warn_of_labels(rows.table, rows.places)
    if has_threshold:
        rows["rating"] = values.numbers(rows["rating"], rows.titles["rating"], strict=True)
        rows.drop("no rating", rows["rating"].isna())
        rows["rejects"] = (rows["rating"] < options.min_rating) | rows.cells.get("rejects", False)
    elif options.rating_col and label_role != "rating":
        _warn_of_unused_ratings(rows)


def _label_role(rows: Rows) -> str | None:
    """Name the role whose column gives labels, if any. Named ratings of 1 and 0 are labels too."""
    options = rows.options
    if "label" in rows:
        return "label"
    may_be_labels = options.rating_col and options.min_rating == -np.inf
    are_labels = may_be_labels and values.labels(rows["rating"]) is not None
    return "rating" if are_labels or options.positive_from > -np.inf else None


def _warn_of_unused_ratings(rows: Rows) -> None:
    if not rows.purpose.held_out and rows.places["rating"] != rows.places.get("weight"):
        logger.warning(
            "The ratings in column %r are not used: a low one counts as much as a high one. To "
            "drop low ones, pass %s. To weigh rows by them, pass %s instead.",
            *(rows.titles["rating"], option("min_rating"), option("weight_col")),
        )


def _preview(cells: pd.DataFrame) -> list[dict[str, Any]]:
    shown = {role: cells[role].tolist() for role in ("user", "item")}
    if "rating" in cells:
        ratings = values.numbers(cells["rating"], "rating", strict=False).tolist()
        shown["rating"] = [rating if np.isfinite(rating) else None for rating in ratings]
    if "time" in cells:
        shown["time"] = [None if t == MISSING else str(pd.Timestamp(t)) for t in cells["time"]]
    return [dict(zip(shown, row, strict=True)) for row in zip(*shown.values(), strict=True)]
