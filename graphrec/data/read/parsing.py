"""Parsing all rows of delimited text, once its dialect and columns are known.

Arrow does it wherever it can, since it is several times faster than Python's parser.
"""

import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from graphrec.data.read.quotes import has_padded_quotes
from graphrec.data.read.records import Dialect, Row, Rows, extent, stand_in, usual_width
from graphrec.data.read.unpack import MAX_LINE
from graphrec.errors import TooLarge

_PIECE = 1 << 21  # characters that a thread parses at once


class Parsed(NamedTuple):
    """The rows that fit the columns, and what became of the others."""

    frame: pd.DataFrame
    malformed: list[str]  # the text of each row with the wrong number of fields
    empty: int  # rows that have the wrong number of fields, but nothing in them
    spans_lines: bool  # whether some quoted field may hold a line break


def parse_rows(body: str, dialect: Dialect, names: Row, sample: Rows, quotes: str) -> Parsed:
    """Parse the text below a header into a column of text for each of the `names`.

    A separator at the end of a row, or of the header, makes no difference. `sample` holds the
    first rows of `body`, and `quotes` is the user's option.
    """
    width, named = len(names), max(extent(names), 1)
    # With a separator too many in a row's middle, an empty last field looks like a trailing one.
    last_may_be_empty = any(len(row) == width and any(row) and not row[-1] for row in sample)
    usual = usual_width(sample)

    def fits(row: Row) -> bool:
        if len(row) <= width:
            return len(row) >= named
        return extent(row) <= width and (len(row) == usual or not last_may_be_empty)

    result = None
    if _arrow_can_parse(body, dialect):
        usual_fits = any(len(row) == usual and any(row) and fits(row) for row in sample)
        trailing = usual_fits and usual <= 2 * width
        result = _with_arrow(body, dialect, usual if trailing else width, width, fits)
    table, odd = result or _with_python(body, dialect, width, fits)

    has_quotes = '"' in body
    if has_quotes and not dialect.quoted and not quotes:
        table = pa.table([_unquote(column) for column in table.columns], table.column_names)
    spans_lines = has_quotes and dialect.quoted and _lines(body) > len(table) + len(odd)
    malformed = [row for row in odd if row.replace(dialect.separator, "").strip(' \t"')]
    frame = table.to_pandas().set_axis(range(width), axis=1)
    return Parsed(frame, malformed, len(odd) - len(malformed), spans_lines)


def _lines(text: str) -> int:
    return text.count("\n") + (not text.endswith("\n"))


def _arrow_can_parse(body: str, dialect: Dialect) -> bool:
    """Arrow takes one ASCII character as its separator, and no space before an opening quote."""
    separator = dialect.separator
    if not dialect.quoted or '"' not in body:
        return True
    if separator == " " or len(separator.encode()) > 1:
        return False
    return not has_padded_quotes(body[:MAX_LINE], separator)


def _with_arrow(
    body: str, dialect: Dialect, fields: int, width: int, fits: Callable[[Row], bool]
) -> tuple[pa.Table, list[str]] | None:
    """Parse rows of `fields` cells. Return None if rows of another length belong with them."""
    separator = delimiter = dialect.separator
    if separator == " ":
        body = re.sub(r"(?m)^ +| +$| +(?= )", "", body.replace("\t", " "))
    elif len(separator.encode()) > 1:
        delimiter = stand_in(body)
        body = body.replace(separator, delimiter)

    spans_lines = dialect.quoted and '"' in body
    names = [str(number) for number in range(fields)]

    def read(lines: slice) -> tuple[pa.Table, list[str]]:
        skipped: list[str] = []

        def skip(row: pyarrow.csv.InvalidRow) -> str:
            skipped.append(row.text.replace(delimiter, separator))
            return "skip"

        table = pyarrow.csv.read_csv(
            pa.py_buffer((body[lines] or "\n").encode()),
            # Arrow's own threads may outlive the interpreter, so they cannot call `skip`.
            pyarrow.csv.ReadOptions(column_names=names, block_size=2 * MAX_LINE, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                quote_char='"' if dialect.quoted else False,
                newlines_in_values=spans_lines,
                invalid_row_handler=skip,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False
            ),
        )
        return table, skipped

    try:
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            parts = list(pool.map(read, [slice(None)] if spans_lines else _whole_lines(body)))
    except pa.ArrowInvalid:  # a row does not fit in one of Arrow's blocks
        raise TooLarge(
            f"a row is over the limit of {MAX_LINE >> 20} MiB. Look for a quote that is not closed."
        ) from None
    table = pa.concat_tables(part for part, _ in parts)
    odd = [row for _, skipped in parts for row in skipped]

    odd_rows = (cells for text in odd for cells, _ in dialect.records(text))
    if any(fits(row) and extent(row) for row in odd_rows):
        return None
    if any(pc.any(pc.not_equal(column, "")).as_py() for column in table.columns[width:]):
        return None
    blank = [pa.repeat(pa.scalar("", pa.large_string()), len(table))] * (width - fields)
    return _as_table([*table.columns[:width], *blank]), odd


def _whole_lines(text: str) -> Iterator[slice]:
    """Cut a text into one or more pieces, at line ends."""
    start = 0
    while 0 < (end := text.find("\n", start + _PIECE) + 1) < len(text):
        yield slice(start, end)
        start = end
    yield slice(start, None)


def _with_python(
    body: str, dialect: Dialect, width: int, fits: Callable[[Row], bool]
) -> tuple[pa.Table, list[str]]:
    cells: list[str] = []
    odd, start = [], 0
    for row, end in dialect.records(body):
        if len(row) == width:
            cells += row
        elif fits(row) and extent(row):
            cells += row[:width] + [""] * (width - len(row))
        elif line := body[start:end].removesuffix("\n"):
            odd.append(line)
        start = end
    return _as_table([pa.array(cells[n::width], pa.large_string()) for n in range(width)]), odd


def _as_table(columns: list[pa.Array]) -> pa.Table:
    return pa.table(columns, [str(number) for number in range(len(columns))])


def _unquote(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Remove the quotes that wrap a whole cell, and leave any others."""
    enclosed = pc.match_substring_regex(column, r'^\s*"([^"]|"")*"\s*$')
    if not pc.any(enclosed).as_py():
        return column
    inner = pc.utf8_slice_codeunits(pc.utf8_trim_whitespace(column), 1, -1)
    return pc.if_else(enclosed, pc.replace_substring(inner, '""', '"'), column)
