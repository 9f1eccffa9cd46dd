"""Where a table's data starts, below any title or filter lines, and what its columns are called.

A header is known by its usual names. A code, which is any cell with a digit, tells it from data.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from graphrec.core.features.values import NO_VALUE, plain
from graphrec.data.read.columns import BOTH_IDS, ONE_ID, ColumnSpec, are_placeholders
from graphrec.data.read.table import BY_POSITION, MAX_COLUMNS, Table, numbered, require_columns
from graphrec.errors import GraphrecError, option

Row = Sequence[str]
Rows = Sequence[Row]

HEADER_WITHIN = 50  # rows


class Layout(NamedTuple):
    """Where a table's data starts, and what its columns are called."""

    first_row: int
    names: list[str]
    titles: int  # the filled rows above it, other than the header
    has_header: bool = True

    def table(self, source: str, frame: pd.DataFrame, kind: str, dropped: Counter[str]) -> Table:
        """Make a table of the rows from `first_row` on, less any repeats of the header."""
        repeats = _repeated_headers(frame, self.names, source) if self.has_header else []
        if repeats:
            frame = frame.drop(repeats).reset_index(drop=True)
        dropped += Counter({"above the table": self.titles, "repeated header": len(repeats)})
        guess = None if self.has_header else BY_POSITION
        return Table(source, frame, self.names, kind, guess, dropped)


def find_layout(
    rows: Rows, header: int | None, wanted: ColumnSpec, source: str, headed: bool
) -> Layout:
    """Lay out a table from its first `rows`, and the position of any header with usual names.

    With `headed`, the table is known to have a header, whatever that looks like.
    """
    width = usual_width(rows)
    require_columns(width, source)
    if header is None:
        header = _first_full_row(rows, wanted, source)
        names = [*rows[header], *[""] * width][:width]
        below = [row for row in rows[header + 1 :] if len(row) == width and any(row)]
        headed = headed or any(map(_is_ruler, below[:1])) or are_placeholders(names)
        if not (headed or _names_codes(names, _code_columns(below))):
            return Layout(header, numbered(width), sum(map(any, rows[:header])), has_header=False)
    else:
        names = list(rows[header])
        require_columns(len(names), source)
    underlined = any(map(_is_ruler, rows[header + 1 : header + 2]))
    return Layout(header + 1 + underlined, names, sum(map(any, rows[:header])) + underlined)


def find_header(rows: Rows, wanted: ColumnSpec) -> int | None:
    """Return the position of the row that names some of the `wanted` columns, if there is one."""
    given = {name for name in wanted.named.values() if not name.isdecimal()}
    width = usual_width(rows)
    body = [row for row in rows if len(row) == width and any(row)]
    codes = _code_columns(body[-max(len(body) // 2, 1) :])  # the later half holds no header
    scores = []
    for position, score in enumerate(header_scores(rows, wanted)):
        if len(given) > 1 and given <= set(rows[position]):
            return position
        weak = wanted.keyed or score < BOTH_IDS
        is_other = score and (_is_filter(rows[position]) or _is_data(rows, position, codes, weak))
        scores.append(0 if is_other else min(score, BOTH_IDS))
    if not any(scores):
        return None

    # A filter line such as `Customer,Acme,Product,Mug` has usual names too. The header comes later.
    header = scores.index(max(scores))
    for position in range(header + 1, len(scores)):
        row, suspect = rows[position], _may_be_filter(rows, header)
        if _holds_codes(row, codes) or not (codes or suspect):
            break
        if scores[position] == max(scores) and (_names_codes(row, codes) or not codes):
            header = position
        elif suspect and _names_codes(row, codes) and len(row) == width and all(row):
            return position  # its names are unusual ones
    return header


def header_scores(rows: Rows, wanted: ColumnSpec) -> Iterator[int]:
    """Score each of the first rows as a header. One that names no required column scores 0."""
    least_filled = min(2, usual_width(rows), max(map(extent, rows), default=0))
    budget = 2 * MAX_COLUMNS
    for row in rows[:HEADER_WITHIN]:
        # No usual name is a number, so rows of numbers cost nothing however long they are.
        names = [c for c in dict.fromkeys(row) if c and (wanted.context or not c.isdecimal())]
        budget -= len(names)
        indexed = wanted.keyed and len(row) == 2 and not row[0]  # one column, as pandas saves it
        is_title = sum(map(bool, row)) + indexed < least_filled
        score = 0 if budget < 0 or is_title else wanted.header_score(names)
        yield score if score >= ONE_ID else 0


def _first_full_row(rows: Rows, wanted: ColumnSpec, source: str) -> int:
    """Skip the titles, which have fewer cells than the table's rows, or fewer filled ones."""
    fitting = [position for position, fits in enumerate(fitting_rows(rows)) if fits]
    is_one_column = wanted.keyed and all(extent(rows[n]) <= 1 for n in fitting)
    for position in fitting:
        if sum(map(bool, rows[position])) >= 2 - is_one_column and not _is_filter(rows[position]):
            return position
    cure = f"If it is text with an unusual separator, give {option('separator')}. {list_advice()}"
    if wanted.keyed:
        cure = "Save it as CSV, with commas between the columns."
    raise GraphrecError(f"{source} does not hold rows of two or more columns. {cure}")


def _repeated_headers(frame: pd.DataFrame, names: list[str], source: str) -> list[int]:
    """Find the header, and any ruler under it, wherever exports were joined."""
    header = [plain(name) for name in names]
    if sum(map(bool, header)) < 2 or not any(map(str.isalpha, "".join(header))):
        return []
    cases = (str, str.lower, str.upper, str.title)
    spellings = {case(name) for name in names if name for case in cases}
    column = frame[next(place for place, name in enumerate(header) if name)]
    if pd.api.types.is_integer_dtype(column):
        return []
    suspect = column.isin([*spellings, *(f" {name}" for name in spellings)])
    if not suspect.any():
        return []
    repeats = []
    for index, cells in zip(frame.index[suspect], frame[suspect].to_numpy(), strict=True):
        row = [plain(str(cell)) for cell in cells]
        if row == header:
            underlined = index + 1 < len(frame) and _is_ruler(frame.iloc[index + 1])
            repeats += [index, index + 1] if underlined else [index]
        elif sorted(row) == sorted(header):
            raise GraphrecError(
                f"{source} has a second header, with its columns in another order: "
                f"{list(cells[:10])}. Put the columns of all its parts in one order."
            )
    return repeats


def _is_ruler(row: Row) -> bool:
    """Recognise the dashes that an SQL client prints under the header."""
    line = "".join(map(str, row))
    return "--" in line and not line.strip("-+: ")


def _is_filter(row: Row) -> bool:
    """Recognise labels and their values, as in `Customer:,All,Product:,All`."""
    labels = [cell.endswith((":", "=")) for cell in row if cell]
    return len(labels) > 1 and all(labels[::2]) and not any(labels[1::2])


def _may_be_filter(rows: Rows, position: int) -> bool:
    """Tell whether a row repeats a value, or has a lone empty row below it."""
    cells = [cell for cell in rows[position] if cell]
    filled_below = [any(row) for row in rows[position + 1 : position + 4]]
    return len(set(cells)) < len(cells) or filled_below == [False, True, True]


def _is_data(rows: Rows, position: int, codes: list[int], weak: bool) -> bool:
    """Tell whether a row with a usual name is data, as with the film `Song` or the item `book`."""
    row = rows[position]
    above = [other for other in rows[:position] if len(other) == len(row) and extent(other) > 1]
    if _holds_codes(row, codes) and (above or has_digit(row[0])):
        return True
    # Right below a row like it, a cell that comes again in its column is a value and not a name.
    if not (weak and above and rows[position - 1] == above[-1]):
        return False
    others = [other for other in rows if len(other) == len(row) and other != row]
    return any(cell and cell == other[n] for other in others for n, cell in enumerate(row))


def _holds_codes(row: Row, codes: list[int]) -> bool:
    cells = [row[n] for n in codes if row[n]] if codes and codes[-1] < len(row) else []
    return bool(cells) and all(map(has_digit, cells))


def _names_codes(row: Row, codes: list[int]) -> bool:
    """Tell whether a row has words, and no code, above the columns of `codes`."""
    cells = [row[n] for n in codes if n < len(row) and row[n].lower() not in NO_VALUE]
    return bool(cells) and not any(map(has_digit, cells)) and not any(map(str.isdigit, row))


def _code_columns(rows: Rows) -> list[int]:
    columns = enumerate(zip(*rows, strict=False))
    return [n for n, cells in columns if any(cells) and all(map(has_digit, filter(None, cells)))]


def has_digit(cell: str) -> bool:
    return re.search(r"\d", cell) is not None


def extent(row: Row) -> int:
    """Count a row's cells up to its last filled one."""
    return next((place for place in range(len(row), 0, -1) if row[place - 1]), 0)


def usual_width(rows: Rows) -> int:
    """Return the commonest number of cells in rows that are not empty; on a tie, the largest."""
    counts = Counter(len(row) for row in rows if any(row))
    return max(counts, key=lambda width: (counts[width], width), default=0)


def fitting_rows(rows: Rows) -> list[bool]:
    """Mark the rows of the usual width. Empty cells at the end of all rows do not count."""
    width = usual_width(rows)
    filled = max((extent(row) for row in rows if len(row) == width), default=0)
    return [extent(row) <= filled <= len(row) for row in rows]


def list_advice() -> str:
    return (
        f"If each row is a basket of items, give {option('format', 'baskets')}; if it is a user "
        f"and then their items, {option('format', 'adjacency')}."
    )
