"""Delimited text: finding the separator and the layout, and leaving the parsing to Arrow."""

import csv
import re
from collections import Counter

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from graphrec.data.files.adjacency_list import parse_adjacency_list
from graphrec.data.files.columns import Wanted
from graphrec.data.files.layouts import CRITEO, Rows, find_header, find_layout, usual_width
from graphrec.data.files.table import MALFORMED, Table
from graphrec.data.files.unpack import MAX_LINE
from graphrec.errors import GraphrecError, UsageError, option
from graphrec.settings.data import DataOptions

SEPARATORS = ("\t", "::", ";", ",", "|", " ")

_SAMPLE_LINES = 500
_UNIT_SEPARATOR = "\x1f"  # stands in for separators of several characters, which Arrow lacks


def read_delimited(text: str, wanted: Wanted, options: DataOptions, source: str) -> Table:
    head = text[: 2 * MAX_LINE].split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES]
    separator = _given_separator(options)
    if declared := re.fullmatch(r'"?sep=(.)"?', head[0]):  # Excel's hint
        separator, head[0] = separator or declared[1], ""
    separator = separator or _find_separator(head, wanted)
    # Programs that write commas or semicolons quote properly. Those that write tabs often do not,
    # and there a stray quote would swallow the rows after it.
    quoted = options.quotes == "enclose" if options.quotes else separator in ",;"
    rows = _split(head, separator, quoted)

    headerless = not find_header(rows, wanted)[0] and wanted.required == ("user", "item")
    may_be_list = headerless and not options.format and not wanted.named
    if separator == "\t":  # tables are so common with tabs that only a very ragged file is a list
        may_be_list &= len({len(row) for row in rows if any(row)}) > 2 and " " not in "".join(head)
    if options.format == "adjacency" or (
        may_be_list and separator in " \t" and _is_adjacency_list(text, source)
    ):
        frame = parse_adjacency_list(text.split("\n")).set_axis([0, 1], axis=1)
        guess = None if options.format else "a user, then all their items"
        return Table(frame, ["user", "item"], "adjacency list", guess)

    layout = find_layout(rows, wanted, source)
    start = sum(len(line) + 1 for line in text[: 2 * MAX_LINE].split("\n", layout.first_row)[:-1])
    body = text[start:] if layout.first_row < len(head) else ""
    frame, dropped = _parse(body, separator, quoted, len(layout.names), options, text, source)
    above = rows[: layout.first_row - (layout.guess is None)]
    dropped["above the table"] = sum(map(any, above))
    kind, labelled = f"text separated by {separator!r}", layout.names == CRITEO
    return Table(frame, layout.names, kind, layout.guess, dropped, labelled)


def _given_separator(options: DataOptions) -> str:
    separator = {"\\t": "\t", "tab": "\t"}.get(options.separator, options.separator)
    if set(separator) & set('"\r\n'):
        raise UsageError(f"{option('separator')} cannot be a quote or a line end.")
    return separator or ("\t" if options.format in ("tsv", "criteo") else "")


def _split(lines: list[str], separator: str, quoted: bool) -> Rows:
    """The cells of the first lines, one line at a time, only to find the layout."""
    rows = []
    for line in lines:
        if separator == " ":
            cells = line.split()
        elif quoted and len(separator) == 1 and len(line) < csv.field_size_limit():
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        else:
            cells = line.split(separator)
        rows.append([re.sub(r'^"(.*)"$', r"\1", cell.strip()) for cell in cells])
    return rows


def _find_separator(head: list[str], wanted: Wanted) -> str:
    """The one that shows a header; without a header, the first that splits most lines."""

    def merit(separator: str) -> tuple[int, bool]:
        rows = _split(head, separator, separator in ",;")
        splits = usual_width(rows) > 1
        # Any title splits at its spaces, so spaces need a table below it too.
        return (find_header(rows, wanted)[0] if splits else 0), splits

    best = max(SEPARATORS, key=merit)
    return best if merit(best)[1] else next((s for s in SEPARATORS if s in "\n".join(head)), ",")


def _is_adjacency_list(text: str, source: str) -> bool:
    """An adjacency list names each user once, where a table of pairs repeats them."""
    lines = pc.utf8_trim_whitespace(pa.array(text.split("\n"), pa.large_string()))
    tokens = pc.utf8_split_whitespace(lines.filter(pc.not_equal(lines, "")))
    widths = pc.list_value_length(tokens).to_numpy()
    users = pc.count_distinct(pc.list_element(tokens, 0)).as_py()
    width, count = Counter(widths.tolist()).most_common(1)[0]
    once_each = users >= 0.9 * len(widths)
    if width > 4 or count < 0.9 * len(widths):
        return once_each
    if width > 2 and users == len(widths):
        raise GraphrecError(
            f"Each line of {source} could be a user and {width - 1} items, or a user, an item and "
            f"a rating. Say which with {option('format', 'adjacency')} or "
            f"{option('format', 'csv')}."
        )
    return False


def _parse(
    body: str,
    separator: str,
    quoted: bool,
    width: int,
    options: DataOptions,
    text: str,
    source: str,
) -> tuple[pd.DataFrame, Counter[str]]:
    delimiter = separator
    if separator == " ":
        body = re.sub(r"(?m)^ +| +$| +(?= )", "", body.replace("\t", " "))
    elif len(separator.encode()) > 1:
        body, delimiter = body.replace(separator, _UNIT_SEPARATOR), _UNIT_SEPARATOR
    elif quoted and f'{separator} "' in body[:MAX_LINE]:
        body = re.sub(f'{re.escape(separator)} +"(?!")', f'{separator}"', body)

    odd_rows: list[str] = []

    def skip(row: pyarrow.csv.InvalidRow) -> str:
        odd_rows.append(row.text)
        return "skip"

    names, has_quotes = [str(number) for number in range(width)], '"' in body
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer((body or "\n").encode()),
            # Arrow's own threads may outlive the interpreter while they hold a Python callback.
            pyarrow.csv.ReadOptions(column_names=names, block_size=2 * MAX_LINE, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                quote_char='"' if quoted else False,
                newlines_in_values=quoted and has_quotes,
                invalid_row_handler=skip,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid as error:
        raise GraphrecError(
            f"Cannot read {source}: {error}. If it has stray quotes, pass "
            f"{option('quotes', 'literal')}."
        ) from None
    frame = table.to_pandas().set_axis(range(width), axis=1)
    if has_quotes and not options.quotes:
        if quoted:
            _require_closed_quotes(frame, odd_rows, delimiter, text, source)
        else:
            frame = frame.apply(_unquote)

    malformed = [row for row in odd_rows if row.strip(f' \t"{delimiter}')]
    if len(malformed) > max(len(frame), 1):
        row = malformed[0].replace(delimiter, separator)
        raise GraphrecError(
            f"Most rows of {source} do not have {width} fields, such as line {_line_of(row, text)}"
            f"{row[:80]!r}. Give the right {option('separator')} or {option('format')}."
        )
    return frame, Counter({MALFORMED: len(malformed), "empty": len(odd_rows) - len(malformed)})


def _unquote(column: pd.Series) -> pd.Series:
    enclosed = column.str.fullmatch(r'\s*"([^"]|"")*"\s*')
    return column.mask(enclosed, column.str.strip().str[1:-1].str.replace('""', '"'))


def _require_closed_quotes(
    frame: pd.DataFrame, odd_rows: list[str], delimiter: str, text: str, source: str
) -> None:
    """A field may span lines, but not when those lines have the shape of rows."""
    suspects = [row for row in odd_rows if "\n" in row]
    for number, column in frame.items():
        for value in column[column.str.contains("\n", regex=False)]:
            first, *later = (line.count(delimiter) for line in value.rstrip("\n").split("\n"))
            last = frame.shape[1] - 1
            if last in later or (later and first >= last - number and later[-1] == number):
                suspects.append(value)
    if suspects:
        start = suspects[0].split("\n")[0]
        raise GraphrecError(
            f"A quote in {source} is not closed on line {_line_of(start, text, opening=True)}"
            f"{start[:80]!r}, and would swallow the rows after it. Pass "
            f"{option('quotes', 'literal')} if quotes "
            f"are part of the text, or {option('quotes', 'enclose')} if fields do span lines."
        )


def _line_of(part: str, text: str, opening: bool = False) -> str:
    places = [text.find(f'"{part}\n')] if opening else []
    place = next((p for p in (*places, text.find(f"\n{part}\n") + 1) if p > 0), text.find(part))
    return f"{text.count(chr(10), 0, max(place, 0)) + 1}, "
