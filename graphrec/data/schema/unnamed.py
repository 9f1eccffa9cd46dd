"""Tables whose header is absent, or made up by the program that saved them."""

import logging
import re
from collections import Counter
from dataclasses import replace

import pandas as pd

from graphrec.core.features.values import texts
from graphrec.data.read.columns import INDEX_NAMES, ColumnSpec, are_placeholders
from graphrec.data.read.layouts import BY_POSITION
from graphrec.data.read.table import Table
from graphrec.data.schema.content import (
    are_counts,
    are_row_numbers,
    as_text,
    holds_dates,
    repeats,
    sample,
)
from graphrec.errors import GraphrecError, option

logger = logging.getLogger(__name__)


def with_plain_layout(table: Table, wanted: ColumnSpec, name: str, held_out: bool) -> Table:
    """Give roles to the columns of a table whose header is absent, or made up by a program.

    pandas and R save row numbers as a first column, and that column is not the user. In a part that
    is `held_out`, though, users often do have one row each, in order.
    """
    made_up, indexed = are_placeholders(table.names), any(n in INDEX_NAMES for n in table.names[:1])
    if table.guess and _starts_with_made_up_header(table.frame):
        made_up, indexed = True, as_text(table.frame.iat[0, 0]) in INDEX_NAMES
        dropped = table.dropped + Counter({"above the table": 1})
        table = replace(table, frame=table.frame.iloc[1:].reset_index(drop=True), dropped=dropped)
    elif made_up and table.names[1].isdecimal():
        # As names, these numbers would be mixed up with positions, which count from 1.
        table = replace(table, names=["", *_numbered(len(table.names))[1:]], guess=BY_POSITION)
    if wanted.required != ("user", "item") or {"user", "item"} & wanted.named.keys():
        return table
    if made_up:
        return _as_pairs(table, start=int(indexed), name=name)
    frame = table.frame
    guessed_pairs = table.guess and table.names[:2] == ["user", "item"] and frame.shape[1] > 2
    if held_out or not (guessed_pairs and are_row_numbers(frame[0]) and repeats(frame[1])):
        return table
    if table.names[2] == "time" and holds_dates(table, 2):  # so these are no items
        return table
    if not are_counts(frame[2], most=10):
        return _as_pairs(table, start=1, name=name)
    # This is also the layout of a test file that holds one rating for each user.
    logger.warning(
        "The users of %s count up from row to row. If they are row numbers, pass %s and %s.",
        *(name, option("user_col", 2), option("item_col", 3)),
    )
    return table


def _as_pairs(table: Table, start: int, name: str) -> Table:
    """Take the columns from `start` as user, item, and perhaps a rating and a time."""
    names, rest = _numbered(len(table.names)), range(start + 2, len(table.names))
    table = replace(table, names=names)
    amounts = [n for n in rest if not holds_dates(table, n)]
    ticks = all(set(sample(table.frame[n])) <= {"0", "1"} for n in (start, start + 1))
    words = any(re.search(r"[^\W\d]", cell) for n in amounts for cell in sample(table.frame[n])[:1])
    if len(amounts) > 1 or len(rest) > 2 or ticks or words:
        raise GraphrecError(
            f"Cannot tell the columns of {name}, as they have no names. Give "
            f"{option('user_col')} and {option('item_col')} as positions from 1."
        )
    roles = {start: "user", start + 1: "item"} | dict.fromkeys(amounts, "rating")
    names = [roles.get(place, title) for place, title in enumerate(names)]
    return replace(table, names=names, guess="row numbers, then pairs" if start else "pairs")


def _numbered(width: int) -> list[str]:
    return [f"column {number + 1}" for number in range(width)]


def _starts_with_made_up_header(frame: pd.DataFrame) -> bool:
    """Tell whether the first row is such a header. `0,1,2` is one only above unlike rows."""
    first = [as_text(cell) for cell in frame.iloc[0]] if len(frame) else []
    if are_placeholders(first):
        return True
    if len(frame) < 3 or first != [str(number) for number in range(frame.shape[1])]:
        return False
    below = [sample(frame[place].iloc[1:]) for place in frame]
    unlike = any(not any(re.fullmatch(r"\d\d?", cell) for cell in cells) for cells in below[:2])
    return unlike and "0" not in texts(frame[0].iloc[1:]).cat.categories
