"""Turning the rows of a table into interactions, and counting every row that is dropped."""

import logging
import re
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
from graphrec.data.read.columns import BASKET_NAMES, ColumnSpec
from graphrec.data.read.table import BY_POSITION, Table
from graphrec.data.schema.content import read_ids, sample, unsold
from graphrec.data.schema.date_text import day_orders
from graphrec.data.schema.roles import find_columns
from graphrec.data.schema.suspects import warn_of_labels
from graphrec.data.schema.times import MISSING, read_times, vary, warn_of_1970
from graphrec.errors import GraphrecError, UsageError, option
from graphrec.settings.data import DataOptions
from graphrec.wording import counted

logger = logging.getLogger(__name__)

PREVIEW_ROWS = 5
_MOST_KINDS = 32
_USUAL_KIND = re.compile(r"(?i)view|click|cart|buy|purchase|order|like|dislike")


@dataclass(frozen=True, kw_only=True)
class Purpose:
    """What a log is read for, which decides how strictly it is read."""

    needs_times: bool = True  # if not, times that are in doubt are left out with a warning
    clicks: bool = False  # labelled rows keep their labels; otherwise the 1s are the events
    context: tuple[str, ...] | None = None  # the features of labelled rows; by default all columns
    held_out: bool = False  # it goes with a training log, as a test part does
    later: bool = False  # it continues that log, and so may be of one instant or one class
    counts_units: bool = False  # that log has quantities, so a 0 means that nothing was bought


class Rows:
    """The rows of a table while they are read. `cells` has a column for each role."""

    def __init__(
        self, table: Table, wanted: ColumnSpec, options: DataOptions, purpose: Purpose
    ) -> None:
        self.table, self.options, self.purpose = table, options, purpose
        self.places = find_columns(table, wanted, options, purpose.needs_times)
        self.titles = {role: table.names[place] for role, place in self.places.items()}
        columns = {role: table.frame[place] for role, place in self.places.items()}
        self.cells = pd.DataFrame(columns, table.frame.index, copy=False)
        self.dropped = Counter(table.dropped)
        self.notes: dict[str, Any] = {}  # what a later export is read by, or compared with

    def drop(self, cause: str, unwanted: Any) -> None:
        if count := int(unwanted.sum()):
            self.dropped[cause] += count
            self.cells = self.cells[~np.asarray(unwanted)]

    def ids(self, role: str) -> pd.Series:
        return read_ids(self.cells[role], self.titles[role], self.options.missing)

    def labels(self, role: str) -> np.ndarray:
        """Read labels, or ratings under `positive_from`, and drop the rows that have none."""
        column, title = self.cells[role], self.titles[role]
        if self.options.positive_from > -np.inf:
            ratings = values.numbers(column, title, strict=True)
            self.drop("no label", np.isnan(ratings))
            return ratings[~np.isnan(ratings)] >= self.options.positive_from
        if (labels := values.labels(column)) is None:
            found = ", ".join(map(repr, values.texts(column).unique()[:5]))
            raise GraphrecError(
                f"Column {title!r} is not binary: it holds {found}. Labels are 1 and 0; to make "
                f"them from ratings, pass {option('positive_from')}."
            )
        self.drop("no label", labels.isna())
        return labels.dropna().to_numpy(bool)

    def times_and_weights(self) -> dict[str, Any]:
        """Read those of the two that the rows have, as columns of `Events`."""
        columns = {}
        if "time" in self.cells and not self.options.ignores_times:
            self.cells["time"] = times = self._times()
            if self.purpose.later or vary(times):
                columns["time"] = torch.tensor(times)
        if "weight" in self.cells:
            columns["weight"] = self._weights()
        return columns

    def interactions(self) -> tuple[Ledger, list[dict[str, Any]]]:
        """Read the rows as interactions, returns and rejections. Also give a few, to show."""
        self._read_users_and_items()
        self._note_kinds_and_quantities()
        self._mark_returns()
        self._mark_rejections()
        columns = self.times_and_weights()
        cells, marks = self.cells, {}
        if "event" in self.titles:
            columns |= kind_columns(cells["event"])
        if "rejects" in cells:
            marks["rejects"] = torch.tensor(cells["rejects"].to_numpy(bool))
        if "quantity" in cells:
            marks["units"] = signed_units(cells["quantity"])
        ledger = Ledger.of(Events.from_ids(cells["user"], cells["item"], **columns), **marks)
        first = ((ledger.units > 0) & ~ledger.rejects).numpy().nonzero()[0][:PREVIEW_ROWS]
        return ledger, _preview(cells.iloc[first])

    def _read_users_and_items(self) -> None:
        with ThreadPoolExecutor() as pool:  # hashing the ids is the slowest part, and frees the GIL
            self.cells["user"], self.cells["item"] = pool.map(self.ids, ("user", "item"))
        self.drop("empty", (self.cells["user"] == "") & (self.cells["item"] == ""))
        if "basket" in self.cells:  # each basket that has no user stands for a user of its own
            users, baskets = self.cells["user"], self.ids("basket")
            if (guests := (users == "") & (baskets != "")).any():
                users = users.astype(str).mask(guests, GUEST + baskets.astype(str))
                self.cells["user"] = values.texts(users)
            elif not self.purpose.later:
                message = "No row of %s has a basket and no user, so %s does nothing."
                logger.warning(message, self.table.source, option("basket_col"))
        elif not self.purpose.held_out and (title := self._baskets_of_guests()):
            self.notes["guest_baskets_in"] = title
        self.drop("no user", self.cells["user"] == "")
        self.drop("no item", self.cells["item"] == "")
        if not self.table.guess:
            user, item = (self.cells[side] == self.titles[side] for side in ("user", "item"))
            self.drop("repeated header", user & item)

    def _baskets_of_guests(self) -> str | None:
        """Find a column of orders or sessions that most rows without a user have a value in."""
        nameless = self.cells.index[(self.cells["user"] == "") & (self.cells["item"] != "")]
        for place in self.table.frame if len(nameless) else ():
            title = self.table.names[place]
            if place not in self.places.values() and BASKET_NAMES.fullmatch(values.plain(title)):
                baskets = values.texts(self.table.frame[place].loc[nameless])
                if (baskets != "").mean() > 0.5:
                    return title
        return None

    def _note_kinds_and_quantities(self) -> None:
        """Note the share of rows that have each, and give up a column that holds no kinds."""
        for role, filled in (("event", r"\S"), ("quantity", "[1-9]")):
            if role in self.cells:
                self.cells[role] = cells = values.texts(self.cells[role])
                marks = np.asarray(cells.cat.categories.str.contains(filled), bool)[cells.cat.codes]
                self.notes.setdefault("filled", {})[role] = int(marks.sum()) / max(len(marks), 1)
        if "event" in self.cells and not asks_for_kinds(self.options):
            kinds, title = self.cells["event"].cat.categories, self.titles["event"]
            is_usual = values.plain(title) != "type" or any(map(_USUAL_KIND.fullmatch, kinds))
            if len(kinds) > _MOST_KINDS or not is_usual:
                self.notes["no_kinds_in"] = self.titles.pop("event")

    def _mark_returns(self) -> None:
        if "quantity" in self.cells:
            self.cells["return"], zero = unsold(self.cells["quantity"], self.purpose.counts_units)
            self.drop("zero quantity", zero & ~self.cells["return"])
            self.drop("negative quantity", self.cells["return"] & self.options.keep_returned)
        elif self.options.keep_returned and not self.purpose.held_out:
            message = "%s shows no quantities, so %s does nothing."
            logger.warning(message, self.table.source, option("keep_returned"))

    def _mark_rejections(self) -> None:
        """Mark the rows that are labelled 0 or rated too low."""
        options, has_labels = self.options, "label" in self.cells
        has_minimum, has_threshold = options.min_rating > -np.inf, options.positive_from > -np.inf
        if "rating" not in self.cells and (has_minimum or (has_threshold and not has_labels)):
            raise (GraphrecError if self.purpose.later else UsageError)(
                f"{option('min_rating' if has_minimum else 'positive_from')} needs ratings, and "
                f"{self.table.source} shows none. Name them with {option('rating_col')}."
            )
        only_named = bool(options.rating_col) and not has_minimum
        rates_1_or_0 = only_named and values.labels(self.cells["rating"]) is not None
        if has_labels or has_threshold or rates_1_or_0:
            labels = self.labels("label" if has_labels else "rating")
            self.cells["rejects"] = ~labels
            if not has_threshold:  # an item that was only not clicked is not rejected
                self.drop("labelled 0", ~labels)
        elif not has_minimum and self.table.guess != BY_POSITION:
            warn_of_labels(self.table, self.places)

        if has_minimum:
            self.cells["rating"] = values.numbers(self.cells["rating"], self.titles["rating"], True)
            self.drop("no rating", self.cells["rating"].isna())
            too_low = self.cells["rating"] < options.min_rating
            self.cells["rejects"] = too_low | self.cells.get("rejects", False)
        are_labels = not has_labels and (has_threshold or rates_1_or_0)
        are_weights = self.places.get("rating") == self.places.get("weight")
        if only_named and not (are_labels or are_weights or self.purpose.held_out):
            logger.warning(
                "The ratings in column %r are not used: a low one counts as much as a high one. To "
                "drop low ones, pass %s. To weigh rows by them, pass %s instead.",
                *(self.titles["rating"], option("min_rating"), option("weight_col")),
            )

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
        orders = day_orders(sample(self.cells["time"]))
        if orders in (["dmy"], ["mdy"]):
            self.notes["dates_start_with"] = "day" if orders == ["dmy"] else "month"
        return times

    def _weights(self) -> Tensor:
        column, title = self.cells["weight"], self.titles["weight"]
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


def asks_for_kinds(options: DataOptions) -> bool:
    return bool(options.event_col or options.event_weight or options.reject or options.target)


def kind_columns(column: pd.Series) -> dict[str, Any]:
    """Read each row's kind, whatever its letter case, as the `kind` and `kinds` of `Events`."""
    cells = values.texts(column)
    codes, kinds = pd.factorize(cells.cat.categories.str.casefold(), sort=True)
    kind = torch.from_numpy(codes.astype(np.int32)[cells.cat.codes])
    return {"kind": kind, "kinds": tuple(kinds)}


def _preview(cells: pd.DataFrame) -> list[dict[str, Any]]:
    shown = {role: cells[role].tolist() for role in ("user", "item")}
    if "rating" in cells:
        ratings = values.numbers(cells["rating"], "rating", strict=False).tolist()
        shown["rating"] = [rating if np.isfinite(rating) else None for rating in ratings]
    if "time" in cells:
        shown["time"] = [None if t == MISSING else str(pd.Timestamp(t)) for t in cells["time"]]
    return [dict(zip(shown, row, strict=True)) for row in zip(*shown.values(), strict=True)]
