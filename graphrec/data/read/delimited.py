"""Delimited text as a table.

Its first rows tell the dialect and the layout. Arrow's CSV parser then reads all rows, if the text
is regular. Any other text, such as `::` files and ragged rows, is split at its separators.
"""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from graphrec.data.read.arrow import to_pandas
from graphrec.data.read.columns import BOTH_IDS, ColumnSpec
from graphrec.data.read.dialect import Dialect, find_dialect, find_separator, head
from graphrec.data.read.header import (
    Layout,
    Rows,
    extent,
    find_header,
    find_layout,
    fitting_rows,
    list_advice,
)
from graphrec.data.read.lists import LIST_FORMATS, is_adjacency_list, is_filled, read_lists
from graphrec.data.read.regular import parse_regular
from graphrec.data.read.table import MALFORMED, Table, require_filled
from graphrec.errors import GraphrecError, UsageError, option
from graphrec.settings.data import DataOptions

_FEW_COLUMNS = 32  # with more, a piece has too few rows for typing its columns to pay
_SEPARATOR_NAMES = {"\\t": "\t", "tab": "\t", "space": " "}
_EXCEL_HINT = re.compile(r'"?sep=([^"\n])"?[,;]*(?=\n|\Z)')
_COMMENTS = re.compile(r"(?:[#%]+(?: .*)?\n)++(?=.)")  # as above SNAP's and KONECT's edge lists


def read_delimited(text: str, wanted: ColumnSpec, options: DataOptions, source: str) -> Table:
    """Read text whose fields are divided by a separator. `source` names it in messages."""
    separator = _SEPARATOR_NAMES.get(options.separator, options.separator)
    if set(separator) & set('"\r\n\0'):
        raise UsageError(f"{option('separator')} cannot be a quote or a line end.")
    separator = separator or ("\t" if options.format in ("tsv", "criteo") else "")
    if hint := _EXCEL_HINT.match(text):
        separator, text = separator or hint[1], text[hint.end() :]
    comments = found[0] if (found := _COMMENTS.match(text)) else ""
    ragged = options.format in LIST_FORMATS
    separator = separator or find_separator(text[len(comments) :], wanted, ragged)
    if separator == " " and comments:  # their words would pass for cells
        text = _without_comments(text, comments, wanted)
    dialect = find_dialect(text, separator, options.quotes, source, wanted.keyed)
    if ragged:
        return read_lists(dialect.split(text), options.format, source)

    sample = dialect.sample(text)
    header = find_header(sample, wanted)
    if wanted.required == ("user", "item") and not (options.format or wanted.named):
        if header is None and _may_be_lists(sample, dialect):
            lists = Dialect(" ").split(text)
            if is_adjacency_list(lists, source):
                table = read_lists(lists, "adjacency", source)
                return replace(table, guess="a user, then all their items")
        if header is None or wanted.header_score(sample[header]) < BOTH_IDS:
            _require_even_rows(sample[header:], source)

    layout = find_layout(sample, header, wanted, source, headed=options.format == "wide")
    numbers = wanted.is_log and len(layout.names) <= _FEW_COLUMNS
    columns, dropped = _parse_regular(text, dialect, layout, numbers), Counter[str]()
    if columns is None:
        columns, dropped = _parse_irregular(text, dialect, layout, wanted, source)
    frame = pd.DataFrame(dict(enumerate(map(to_pandas, columns))), copy=False)
    return layout.table(source, frame, f"text separated by {separator!r}", dropped)


def _without_comments(text: str, comments: str, wanted: ColumnSpec) -> str:
    """Blank the comment lines at the top. The last may be a header, which only loses its mark."""
    *above, last = comments.removesuffix("\n").split("\n")
    names, data = last.lstrip("#%").split(), text[len(comments) :]
    fits = len(names) == len(data[: data.find("\n")].split())
    is_header = fits and find_header([names], wanted) is not None
    return "\n" * len(above) + " ".join(names if is_header else []) + f"\n{data}"


def _may_be_lists(sample: Rows, dialect: Dialect) -> bool:
    """Tell whether rows without a header may each be a user and all of their items."""
    if any(" " in cell for row in sample for cell in row):
        return False
    # Tables are so common with tabs that a list must be very ragged.
    very_ragged = len({len(row) for row in sample if any(row)}) > 2
    return dialect.separator == " " or (dialect.separator == "\t" and very_ragged)


def _require_even_rows(sample: Rows, source: str) -> None:
    """Refuse rows of many lengths that have no clear header, as they may be lists."""
    fits = fitting_rows([row for row in sample if any(row)])
    if fits.count(False) > max(1, len(fits) / 5):
        raise GraphrecError(
            f"The rows of {source} differ in length. {list_advice()} If it is a table, "
            f"{option('format', 'csv')} leaves out the rows that do not fit."
        )


def _parse_regular(
    text: str, dialect: Dialect, layout: Layout, numbers: bool
) -> list[pa.ChunkedArray] | None:
    """Parse standard CSV whose rows all have the header's length. Return None for other text."""
    if not dialect.standard:
        return None
    top = head(text)
    above = top.split("\n")[: _lines_of(dialect.split(top)[: layout.first_row])]
    start = sum(len(line) + 1 for line in above)
    return parse_regular(text, start, len(layout.names), dialect, numbers)


def _parse_irregular(
    text: str, dialect: Dialect, layout: Layout, wanted: ColumnSpec, source: str
) -> tuple[list[pa.Array], Counter[str]]:
    """Split all rows, and return the columns of those that fit, with a count of the others.

    A separator at the end of a row, or of the header, makes no difference.
    """
    all_rows = dialect.split(text)
    rows, width = all_rows[layout.first_row :], len(layout.names)
    cells, lengths = rows.flatten(), pc.list_value_length(rows).to_numpy()
    ends = lengths.cumsum()
    starts = ends - lengths
    filled_before = np.append(False, is_filled(cells)).cumsum(dtype=np.int32)

    def filled_from(column: int) -> np.ndarray:
        return filled_before[ends] > filled_before[np.minimum(starts + column, ends)]

    has_content = filled_from(0)
    fits = has_content & (lengths >= extent(layout.names)) & ~filled_from(width)
    # If the last column may be empty, a row with a separator too many looks like a trailing one.
    if (has_content & (lengths == width) & ~filled_from(width - 1)).any():
        fits &= (lengths <= width) | (lengths == np.bincount(lengths[has_content]).argmax())
    malformed = np.flatnonzero(has_content & ~fits)
    if len(malformed) > max(fits.sum(), 1):
        number = _lines_of(all_rows[: layout.first_row + malformed[0]]) + 1
        line = dialect.separator.join(rows[malformed[0]].as_py())
        flags = f" If the separator is another, give {option('separator')}. {list_advice()}"
        raise GraphrecError(
            f"Most rows of {source} do not have {width} fields, such as line {number}, "
            f"{line[:80]!r}. Give each row a field for each column, with quotes around any that "
            f"hold the separator.{'' if wanted.keyed else flags}"
        )

    empty = int((~has_content & (lengths > 1)).sum())
    starts, ends = starts[fits], ends[fits]
    require_filled(len(starts), width, len(cells), source)
    places = (pa.array(starts + column, mask=starts + column >= ends) for column in range(width))
    columns = [cells.take(column).fill_null("") for column in places]
    return columns, Counter({MALFORMED: len(malformed), "empty": empty})


def _lines_of(rows: pa.ListArray) -> int:
    """Count the lines that rows take up, since a cell may hold line breaks."""
    return len(rows) + int(pc.sum(pc.count_substring(rows.flatten(), "\n")).as_py() or 0)
