"""Rows that hold several items: a user and then all of their items, or a basket with no user."""

import logging
import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from graphrec.data.read.columns import ColumnSpec
from graphrec.data.read.records import Dialect, Rows
from graphrec.data.read.table import Table
from graphrec.errors import GraphrecError, option

logger = logging.getLogger(__name__)

LIST_FORMATS = {"adjacency": "adjacency list", "baskets": "baskets"}  # with their names in reports

_ROWS_TO_COMPARE = 500


def parse_adjacency_list(lines: list[str]) -> pd.DataFrame:
    """Turn lines such as `user item item` into the columns `user` and `item`, a row an item."""
    return _pairs(_split_at_spaces(lines), has_users=True).to_pandas()


def split_lists(text: str, dialect: Dialect) -> pa.Array:
    """Split a text into a list of cells for each row that is not empty."""
    if dialect.quoted and '"' in text:
        return as_lists([cells for cells, _ in dialect.records(text)])
    if dialect.separator == " ":
        return _split_at_spaces(text.split("\n"))
    lines = [line for line in text.split("\n") if line.replace(dialect.separator, "").strip()]
    return pc.split_pattern(pa.array(lines, pa.large_string()), dialect.separator)


def as_lists(rows: Rows) -> pa.Array:
    """Convert rows of text to the form that `read_lists` takes, without the empty ones."""
    filled = [row for row in rows if any(map(str.strip, row))]
    return pa.array(filled, pa.list_(pa.large_string()))


def read_lists(lists: pa.Array, kind: str, wanted: ColumnSpec) -> Table:
    """Make a table of users and items from lists in one of the `LIST_FORMATS`.

    Each basket is a user of its own, and they are numbered from 1.
    """
    has_users = kind == "adjacency"
    if len(lists) and not has_users and _starts_with_header(lists, True, wanted):
        logger.warning(
            "Column %r holds no items, and is left out. If it holds users, give %s.",
            *(lists[0][0].as_py(), option("format", "adjacency")),
        )
        lists = pc.list_slice(lists[1:], 1)
    elif len(lists) and _starts_with_header(lists, has_users, wanted):
        lists = lists[1:]
    frame = _pairs(lists, has_users).to_pandas().set_axis([0, 1], axis=1)
    return Table(frame, ["user", "item"], LIST_FORMATS[kind])


def is_adjacency_list(lists: pa.Array, source: str) -> bool:
    """Tell an adjacency list, which names each user once, from a table, which repeats them."""
    widths = pc.list_value_length(lists).to_numpy()
    if not len(widths):
        return False
    users = pc.count_distinct(pc.list_element(lists, 0)).as_py()
    width, count = Counter(widths.tolist()).most_common(1)[0]
    if width > 4 or count < 0.9 * len(widths):
        return users >= 0.9 * len(widths)
    if width > 2 and users == len(widths):
        raise GraphrecError(
            f"Each line of {source} could be a user and {width - 1} items, or a user, an item and "
            f"a rating. Say which with {option('format', 'adjacency')} or "
            f"{option('format', 'csv')}."
        )
    return False


def _split_at_spaces(lines: list[str]) -> pa.Array:
    trimmed = pc.utf8_trim_whitespace(pa.array(lines, pa.large_string()))
    return pc.utf8_split_whitespace(trimmed.filter(pc.not_equal(trimmed, "")))


def _pairs(lists: pa.Array, has_users: bool) -> pa.Table:
    if has_users and len(lists):
        users, lists = pc.list_element(lists, 0), pc.list_slice(lists, 1)
    else:
        users = pa.array(np.arange(1, len(lists) + 1)).cast(pa.large_string())
    items = lists.flatten()
    rows = np.repeat(np.arange(len(lists)), pc.list_value_length(lists).to_numpy())
    pairs = pa.table({"user": users.take(rows), "item": items})
    filled = pc.not_equal(pc.utf8_trim_whitespace(items), "")  # spreadsheets pad short rows
    return pairs if filled.false_count == 0 else pairs.filter(filled)


def _starts_with_header(lists: pa.Array, has_users: bool, wanted: ColumnSpec) -> bool:
    """Recognise a first row such as `user,items` or `item 1,item 2,item 3`."""
    names = [cell.strip() for cell in lists[0].as_py()]
    usual = replace(wanted, named={})
    stems = {_stem(name) for name in names[has_users:] if name}
    named = all(usual.matches("item", [stem]) for stem in stems)
    if stems and has_users and usual.matches("user", names[:1]):
        return named or stems == {""}
    # Items may be called `book` or `item7` too, but then such names come again below.
    below = lists[1:_ROWS_TO_COMPARE].flatten().unique().to_pylist()
    in_data = {_stem(cell) for cell in below if cell}
    if not has_users:
        return bool(stems) and (named or stems == {""}) and stems.isdisjoint(in_data)
    # After an unusual name, as in `order,item 1,item 2`, only numbered columns tell.
    numbered = named and len(stems) == 1 and stems.isdisjoint(names)
    return numbered and _stem(names[0]) not in stems | in_data and stems.isdisjoint(in_data)


def _stem(name: str) -> str:
    return re.sub(r"\W*\d+$", "", name.strip()[:100])
