"""Naming the columns of a table whose header is absent, or was made up by pandas, R or Spark."""

import logging
import re
from collections import Counter
from dataclasses import replace

import pandas as pd

from graphrec.core.features.values import texts
from graphrec.data.read.columns import INDEX_NAMES, ColumnSpec, are_placeholders
from graphrec.data.read.header import has_digit, list_advice
from graphrec.data.read.table import BY_POSITION, Table, numbered
from graphrec.data.schema import content
from graphrec.data.schema.content import as_text, sample
from graphrec.errors import GraphrecError, option

logger = logging.getLogger(__name__)

_RATING = r"-?\d{1,7}([.,]\d+)?"
_TIME = r"\d{8,19}(\.\d*)?|\d{1,4}[-./]\d{1,2}[-./]\d{1,4}.*"
_EPOCH_OR_DATE = r"1\d{9}(\d{3})?|\d{1,4}[-./]\d{1,2}[-./]\d{2,4}([ T].*)?"
_ASIN, _REVIEWER = r"B[0-9A-Z]{9}|\d{9}[\dX]", r"A[0-9A-Z]{4,}"
_CRITEO = ["label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}:token" for n in range(1, 27))]
_LAYOUTS = {
    ("user", "item"): "pairs",
    ("user", "item", "rating"): "rated pairs",
    ("user", "item", "time"): "timed pairs",
    ("user", "item", "rating", "time"): "MovieLens or NCF ratings",
    ("item", "user", "rating", "time"): "Amazon ratings",
}


def with_names(table: Table, wanted: ColumnSpec, held_out: bool) -> Table:
    """Name such a table's columns by the layout that fits them. Other tables pass as they are."""
    if not are_placeholders(table.names) and table.guess != BY_POSITION:
        return table
    names, indexed = numbered(len(table.names)), table.names[0] in INDEX_NAMES
    if not table.guess:  # it has a made-up header
        if table.names[1].isdecimal():  # as names, these would be mixed up with positions
            table = replace(table, names=["", *names[1:]], guess=BY_POSITION)
        if wanted.required != ("user", "item") or {"user", "item"} & wanted.named.keys():
            return table
        return _guessed(replace(table, names=names), int(indexed), True, held_out)

    if has_header := _starts_with_numbers(table.frame):
        frame = table.frame.iloc[1:].reset_index(drop=True)
        table = replace(table, frame=frame, dropped=table.dropped + Counter(["above the table"]))
    if wanted.keyed:  # a blank column gets no name, and so is no feature
        names = [name if any(table.frame[n].array) else "" for n, name in enumerate(names)]
        names[0] = wanted.required[0]
        return replace(table, names=names, guess="an id, then its features")
    positions = [wanted.position(role) for role in ("user", "item", "label")]
    if positions != [None] * 3:  # the layout may still tell the rating and the time
        if positions in ([0, 1, None], [1, 0, None]) and (roles := _roles_from(table, 0)):
            names[2 : len(roles)] = roles[2:]
        return replace(table, names=names)
    width = len(names)
    if width in (39, 40) and _fits("[0-9a-f]{8}", table.frame[width - 26]):  # 39 lack the label
        return replace(table, names=_CRITEO[-width:], guess="Criteo's layout", labelled=width == 40)
    return _guessed(table, 0, has_header, held_out)


def _guessed(table: Table, start: int, has_header: bool, held_out: bool) -> Table:
    """Take the columns from `start` on as a user, an item, and perhaps a rating and a time."""
    frame, roles = table.frame, _roles_from(table, start)
    if roles and has_header:  # such a header also stands above a matrix of 1s and 0s
        is_plain = any(set(sample(frame[n])) - {"0", "1"} for n in (start, start + 1))
    else:
        is_plain = bool(roles) and _starts_with_pair(frame.iloc[:, : len(roles)])
    if not is_plain:
        first_row = [as_text(cell)[:40] for cell in frame.iloc[:1, :10].to_numpy().ravel()]
        raise GraphrecError(
            f"Cannot tell the columns of {table.source}, which starts with {first_row}. Give "
            f"{option('user_col')} and {option('item_col')}: names if that row is a header, or "
            f"else positions from 1. {list_advice()} If it has a column for each item, give "
            f"{option('format', 'wide')}."
        )

    # In a test part, users often do have one row each, in order.
    may_be_indexed = not (has_header or held_out) and len(roles) > 2
    if may_be_indexed and content.are_row_numbers(frame[0]) and content.repeats(frame[1]):
        if content.are_counts(frame[2], most=10):
            logger.warning(
                "The users of %s count up from row to row. If they are row numbers, pass %s.",
                *(table.source, f"{option('user_col', 2)} and {option('item_col', 3)}"),
            )
        elif not (roles[2] == "time" and content.holds_dates(table, 2)):
            return _guessed(table, 1, True, held_out)
    names = [*table.names[:start], *roles, *[""] * len(table.names)][: len(table.names)]
    return replace(table, names=names, guess="row numbers, then " * start + _LAYOUTS[roles])


def _roles_from(table: Table, start: int) -> tuple[str, ...]:
    """Give the roles of the layout that fits the columns from `start` on, or none if none does."""
    frame, end = table.frame, len(table.names)
    while end > start + 2 and content.is_blank(frame[end - 1]):  # a separator may end every row
        end -= 1
    if not start + 2 <= end <= start + 4:
        return ()
    roles = ["user", "item"]
    for place in range(start + 2, end):
        if "rating" not in roles and _fits(_RATING, frame[place]):
            roles.append("rating")
        else:
            is_time = _fits(r"\d.*" if "rating" in roles else _TIME, frame[place])
            roles.append("time" if is_time or content.holds_dates(table, place) else "")
    if len(roles) == 4 and _fits(_ASIN, frame[start]) and _fits(_REVIEWER, frame[start + 1]):
        roles[:2] = "item", "user"
    return tuple(roles) if tuple(roles) in _LAYOUTS else ()


def _starts_with_pair(frame: pd.DataFrame) -> bool:
    """Tell whether the first row is data rather than names, and starts with an id, not a time."""
    first = [as_text(cell) for cell in frame.iloc[0]]
    below = frame.iloc[1:500]
    is_data = any(has_digit(top) or top in sample(below[n]) for n, top in enumerate(first))
    time_first = _fits(_EPOCH_OR_DATE, frame[0]) and not _fits(_EPOCH_OR_DATE, frame.iloc[:, -1])
    is_pivot = not (first[0] or content.repeats(frame[0]))  # a blank corner, then numbered items
    return is_data and not (time_first or is_pivot)


def _starts_with_numbers(frame: pd.DataFrame) -> bool:
    """Tell whether the first row is pandas' header `0,1,2`, above rows that are unlike it."""
    if len(frame) < 3 or list(map(as_text, frame.iloc[0])) != list(map(str, frame.columns)):
        return False
    below = [sample(frame[place].iloc[1:]) for place in frame.columns[:2]]
    unlike = any(not any(re.fullmatch(r"\d\d?", cell) for cell in cells) for cells in below)
    return unlike and "0" not in texts(frame[0].iloc[1:]).cat.categories


def _fits(pattern: str, column: pd.Series) -> bool:
    """Tell whether nearly all filled cells of a column match a pattern."""
    cells = sample(column)
    return sum(bool(re.fullmatch(pattern, cell)) for cell in cells) >= 0.9 * len(cells)
