"""Rows that hold several items: adjacency lists, baskets, and NCF's `.negative` files."""

import logging
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from graphrec.core.events import Events
from graphrec.data.read.columns import ColumnSpec
from graphrec.data.read.database import is_url
from graphrec.data.read.dialect import Dialect
from graphrec.data.read.table import Table
from graphrec.data.read.unpack import read_text
from graphrec.errors import GraphrecError, option
from graphrec.settings.data import DataOptions

logger = logging.getLogger(__name__)

LIST_FORMATS = {"adjacency": "adjacency list", "baskets": "baskets"}  # with their names in reports
_ROWS_TO_COMPARE = 500


def read_lists(lists: pa.ListArray, kind: str, source: str) -> Table:
    """Make a table of users and items from rows of cells in one of the `LIST_FORMATS`."""
    lists, has_users = _without_empty_rows(lists), kind == "adjacency"
    if not has_users and _starts_with_header(lists, True):
        message = "Column %r holds no items, and is left out. If it holds users, give %s."
        logger.warning(message, lists[0][0].as_py(), option("format", "adjacency"))
        lists = pc.list_slice(lists[1:], 1)
    elif _starts_with_header(lists, has_users):
        lists = lists[1:]
    pairs = _pairs(lists, has_users)
    if pairs.empty:
        raise GraphrecError(
            f"No row of {source} lists an item. If it is text with an unusual separator, give "
            f"{option('separator')}."
        )
    return Table(source, pairs, ["user", "item"], LIST_FORMATS[kind])


def is_adjacency_list(lists: pa.ListArray, source: str) -> bool:
    """Tell an adjacency list, which names each user once, from a table, which repeats them."""
    lists = _without_empty_rows(lists)
    if not len(lists):
        return False
    users = pc.count_distinct(pc.list_element(lists, 0)).as_py()
    rows_of_width = np.bincount(pc.list_value_length(lists).to_numpy())
    width = rows_of_width.argmax()
    if width > 4 or rows_of_width[width] < 0.9 * len(lists):
        return bool(users >= 0.9 * len(lists))
    if width > 2 and users == len(lists):
        raise GraphrecError(
            f"Each line of {source} could be a user and {width - 1} items, or a user, an item and "
            f"a rating. Say which with {option('format', 'adjacency')} or "
            f"{option('format', 'csv')}."
        )
    return False


def is_filled(cells: pa.Array) -> np.ndarray:
    """Mark the cells that hold more than spaces."""
    blank = pc.or_(pc.equal(pc.binary_length(cells), 0), pc.utf8_is_space(cells))
    return ~blank.to_numpy(zero_copy_only=False)


def _without_empty_rows(lists: pa.ListArray) -> pa.ListArray:
    rows = pc.list_parent_indices(lists).to_numpy()[is_filled(lists.flatten())]
    return lists.filter(pa.array(np.bincount(rows, minlength=len(lists)) > 0))


def _pairs(lists: pa.ListArray, has_users: bool) -> pd.DataFrame:
    """Make a row for each item. A basket is a user of its own, and they are numbered from 1."""
    if has_users and len(lists):
        users, lists = pc.list_element(lists, 0), pc.list_slice(lists, 1)
    else:
        users = pa.array(np.arange(1, len(lists) + 1)).cast(pa.large_string())
    items = lists.flatten()
    rows = np.repeat(np.arange(len(lists)), pc.list_value_length(lists).to_numpy())
    filled = is_filled(items)  # spreadsheets pad short rows
    pairs = pa.table({"user": users.take(rows[filled]), "item": items.filter(pa.array(filled))})
    return pairs.to_pandas().set_axis([0, 1], axis=1)


def _starts_with_header(lists: pa.ListArray, has_users: bool) -> bool:
    """Recognise a first row such as `user,items` or `item 1,item 2,item 3`."""
    names = [cell.strip() for cell in lists[0].as_py()] if len(lists) else []
    stems = {_without_number(name) for name in names[has_users:] if name}
    of_items = all(ColumnSpec().matches("item", [stem]) for stem in stems)
    if not stems or not (of_items or stems == {""}):
        return False
    if has_users and ColumnSpec().matches("user", names[:1]):
        return True

    # Items may be called `book` or `item7` too, but then such names come again below.
    below = lists[1:_ROWS_TO_COMPARE].flatten().unique().to_pylist()
    stems_below = {_without_number(cell) for cell in below if cell}
    # After an unusual name, as in `order,item 1,item 2`, only numbered columns tell.
    numbered = of_items and len(stems) == 1 and stems.isdisjoint(names)
    is_named = numbered and _without_number(names[0]) not in stems | stems_below
    return stems.isdisjoint(stems_below) and (is_named or not has_users)


def _without_number(name: str) -> str:
    return re.sub(r"\W*\d+$", "", name.strip()[:100])


def is_negative_file(source: Any) -> bool:
    named = isinstance(source, str | os.PathLike) and os.fspath(source).endswith(".negative")
    return named and not is_url(source)


def read_negative_file(path: Path, options: DataOptions) -> list[Events]:
    """Read lines of `(user,item)` and then negatives. Return the pairs, and the negatives."""
    held_out, negatives = [], []
    for number, line in enumerate(read_text(path, options.encoding).split("\n"), 1):
        if match := re.fullmatch(r"\s*\(\s*([^\s,]+)\s*,\s*([^\s,]+)\s*\)\s+(\S.*)", line):
            held_out.append(f"{match[1]} {match[2]}")
            negatives.append(f"{match[1]} {match[3]}")
        elif line.strip():
            message = f"Line {number} of {path} is not (user,item) and then its negatives."
            raise GraphrecError(message)
    parts = [_pairs(Dialect(" ").split("\n".join(lines)), True) for lines in (held_out, negatives)]
    parts = [pairs[~pairs.isin(options.missing).any(axis=1)] for pairs in parts]
    return [Events.from_ids(pairs[0], pairs[1]) for pairs in parts]
