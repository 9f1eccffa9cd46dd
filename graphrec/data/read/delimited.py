"""Delimited text as a table: its dialect and layout are found first, then all of it is parsed."""

import logging
import re
from collections import Counter
from dataclasses import replace

from graphrec.data.read.adjacency_list import (
    LIST_FORMATS,
    is_adjacency_list,
    read_lists,
    split_lists,
)
from graphrec.data.read.columns import ColumnSpec
from graphrec.data.read.headers import ROLE_SCORE, find_header, without_repeated_headers
from graphrec.data.read.layouts import CRITEO, find_layout, list_advice
from graphrec.data.read.parsing import Parsed, parse_rows
from graphrec.data.read.quotes import (
    ALWAYS_QUOTED,
    needs_quotes,
    quotes_enclose,
    stray_quotes,
    with_doubled_quotes,
)
from graphrec.data.read.records import Dialect, Rows, extent, has_width, usual_width
from graphrec.data.read.separators import find_list_separator, find_separator
from graphrec.data.read.table import MALFORMED, Table
from graphrec.errors import GraphrecError, UsageError, option
from graphrec.settings.data import DataOptions

logger = logging.getLogger(__name__)

_SEPARATOR_NAMES = {"\\t": "\t", "tab": "\t", "space": " "}
_EXCEL_HINT = re.compile(r'"?sep=([^"\n])"?[,;]*(?=\n|\Z)')
_COMMENTS = re.compile(r"(?:[#%]+(?: .*)?\n)++(?=.)")  # as above SNAP's and KONECT's edge lists


def read_delimited(text: str, wanted: ColumnSpec, options: DataOptions, source: str) -> Table:
    """Read text whose fields are divided by a separator. `source` names it in messages."""
    separator = _given_separator(options)
    if hint := _EXCEL_HINT.match(text):
        separator, text = separator or hint[1], text[hint.end() :]
    if not separator:
        listed = options.format in LIST_FORMATS
        below = text[comments.end() :] if (comments := _COMMENTS.match(text)) else text
        separator = find_list_separator(below) if listed else find_separator(below, wanted)
    if separator == " ":
        text = _without_comments(text, wanted)
    if options.quotes != "literal":
        text = with_doubled_quotes(text, separator)
    dialect = Dialect(separator, _is_quoted(text, separator, options, source))

    if options.format in LIST_FORMATS:
        if dialect.quoted and not options.quotes:
            _require_no_stray_quote(text, dialect, [], wanted, source)
        table = read_lists(split_lists(text, dialect), options.format, wanted)
        if table.frame.empty:
            raise GraphrecError(
                f"No row of {source} lists an item. If {separator!r} does not separate them, give "
                f"{option('separator')}."
            )
        return table
    return _read_rows(text, dialect, wanted, options, source)


def _read_rows(
    text: str, dialect: Dialect, wanted: ColumnSpec, options: DataOptions, source: str
) -> Table:
    rows, starts = dialect.sample(text)
    score, position = find_header(rows, wanted)
    unsure_of_quotes = dialect.quoted and not options.quotes and dialect.separator in ALWAYS_QUOTED
    if unsure_of_quotes:  # before the layout is judged from rows that a stray quote has joined
        _require_no_stray_quote(text[: starts[-1]], dialect, rows, wanted, source)
    if wanted.required == ("user", "item") and not options.format and not wanted.named:
        if not score and _may_be_list(dialect, rows):
            lists = split_lists(text, Dialect(" ", quoted=False))
            if is_adjacency_list(lists, source):
                table = read_lists(lists, "adjacency", wanted)
                return replace(table, guess="a user, then all their items")
        if score < 2 * ROLE_SCORE:
            _require_even_rows(rows[0 if score else position :], dialect, source)

    layout = find_layout(rows, wanted, source, headed=options.format == "wide")
    body = text[starts[layout.first_row] :]
    try:
        parsed = parse_rows(body, dialect, layout.names, rows[layout.first_row :], options.quotes)
    except GraphrecError as error:
        if unsure_of_quotes:
            _require_no_stray_quote(text, dialect, rows, wanted, source)
        raise GraphrecError(f"Cannot read {source}: {error}") from None
    if unsure_of_quotes and parsed.spans_lines:
        _require_no_stray_quote(text, dialect, rows, wanted, source)
    _require_most_rows(parsed, text, len(layout.names), wanted, source)

    dropped = Counter({MALFORMED: len(parsed.malformed), "empty": parsed.empty})
    dropped += layout.rows_above(rows)
    kind = f"text separated by {dialect.separator!r}"
    table = Table(parsed.frame, layout.names, kind, layout.guess, dropped, layout.names == CRITEO)
    return without_repeated_headers(table, source)


def _given_separator(options: DataOptions) -> str:
    separator = _SEPARATOR_NAMES.get(options.separator, options.separator)
    if set(separator) & set('"\r\n\0'):
        raise UsageError(f"{option('separator')} cannot be a quote or a line end.")
    return separator or ("\t" if options.format in ("tsv", "criteo") else "")


def _without_comments(text: str, wanted: ColumnSpec) -> str:
    """Blank the comment lines at the top. The last may be a header, which only loses its mark."""
    if not (comments := _COMMENTS.match(text)):
        return text
    *above, last = comments[0].removesuffix("\n").split("\n")
    names, data = last.lstrip("#%"), text[comments.end() :]
    fits = len(names.split()) == len(data.split("\n", 1)[0].split())
    header = names if fits and find_header([names.split()], wanted)[0] else ""
    return "\n" * len(above) + f"{header}\n{data}"


def _is_quoted(text: str, separator: str, options: DataOptions, source: str) -> bool:
    if options.quotes or separator in ALWAYS_QUOTED:
        return options.quotes != "literal"
    if '"' not in text or not needs_quotes(text, separator):
        return False
    if not (quoted := quotes_enclose(text, separator)):
        logger.warning(
            "%s has pairs of quotes around what look like several cells or rows. The quotes were "
            "read as part of the text.",
            source,
        )
    return quoted


def _may_be_list(dialect: Dialect, rows: Rows) -> bool:
    if dialect.separator == "\t":  # tables are so common with tabs that a list must be very ragged
        ragged = len({len(row) for row in rows if any(row)}) > 2
        return ragged and not dialect.quoted and not any(" " in c for row in rows for c in row)
    return dialect.separator == " " and not dialect.quoted


def _require_even_rows(rows: Rows, dialect: Dialect, source: str) -> None:
    """Refuse rows of many lengths that have no header, as they are lists and not a table."""
    rows = [row for row in rows if any(row)]
    width = usual_width(rows)
    least = max((extent(row) for row in rows if len(row) == width), default=0)
    fits = [has_width(row, least) for row in rows]
    titles = fits.index(True) if rows else 0
    odd = fits[titles:].count(False)
    for row in rows[:titles]:  # a title has words, and few cells unless its spaces split it
        odd += all(map(str.isdigit, row)) or (len(row) > width and dialect.separator != " ")
    if odd > max(1, len(rows) / 5):
        raise GraphrecError(
            f"The rows of {source} differ in length. {list_advice()} If it is a table, "
            f"{option('format', 'csv')} leaves out the rows that do not fit."
        )


def _require_no_stray_quote(
    text: str, dialect: Dialect, rows: Rows, wanted: ColumnSpec, source: str
) -> None:
    if (position := next(stray_quotes(text, dialect.separator, rows), None)) is None:
        return
    cure = (
        'If it is part of the text, put quotes around its field and write it twice, as "7"" mug".'
    )
    if wanted.keyed:
        cure += " If the field does span lines, save the file as .xlsx."
    else:
        cure = (
            f"Pass {option('quotes', 'literal')} if quotes are part of the text, or "
            f"{option('quotes', 'enclose')} if fields do span lines."
        )
    raise GraphrecError(
        f"A quote in {source} is not closed on {_line_at(text, position)}, and would swallow the "
        f"rows after it. {cure}"
    )


def _require_most_rows(
    parsed: Parsed, text: str, width: int, wanted: ColumnSpec, source: str
) -> None:
    if len(parsed.malformed) <= max(len(parsed.frame), 1):
        return
    line = parsed.malformed[0].split("\n")[0]
    position = text.find(f"\n{line}\n") + 1 or max(text.find(line), 0)
    cure = "Give each row a field for each column, with quotes around any that hold the separator."
    if not wanted.keyed:
        cure += f" If the separator is another, give {option('separator')}. {list_advice()}"
    raise GraphrecError(
        f"Most rows of {source} do not have {width} fields, such as {_line_at(text, position)}. "
        f"{cure}"
    )


def _line_at(text: str, position: int) -> str:
    """Describe the line that holds a position, by its number and its start."""
    start = text.rfind("\n", 0, position) + 1
    number, line = text.count("\n", 0, start) + 1, text[start : start + 80].split("\n")[0]
    return f"line {number}, {line!r}"
