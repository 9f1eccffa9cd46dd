"""Finding a table's header among its first rows, below any title or a report's filter lines."""

import re
from collections import Counter
from dataclasses import replace
from itertools import pairwise

from graphrec.core.features.values import NO_VALUE, plain
from graphrec.data.read.columns import ColumnSpec
from graphrec.data.read.records import Row, Rows, code_columns, has_digit, has_width, usual_width
from graphrec.data.read.table import MAX_COLUMNS, Table
from graphrec.errors import GraphrecError

HEADER_WITHIN = 50  # rows
ROLE_SCORE = 10  # what `ColumnSpec.header_score` gives for each required column that a row names

_ROWS_TO_COMPARE = 50


def find_header(rows: Rows, wanted: ColumnSpec) -> tuple[int, int]:
    """Return the score and the position of the row that best names the `wanted` columns.

    If no row names one, the score is 0 and the position is the first at which a table can start.
    """
    scores = _scores(rows, wanted)
    first = _past_captions(rows, scores, wanted)
    for position in sorted(range(first, len(scores)), key=lambda n: -scores[n]):
        if not scores[position]:
            break
        row = rows[position]
        # A row of data may hold usual names too, such as the film `Song` or the kind `customer`.
        weak = wanted.keyed or scores[position] < 2 * ROLE_SCORE
        like_data = weak and _is_data(rows, position)
        like_data |= _continues(row, rows[first:position]) and _holds_codes(row, rows, position)
        if _was_named(row, wanted) or not like_data:
            return scores[position], position
    return 0, first


def is_unlike_the_rest(body: Rows) -> bool:
    """Tell whether the first row has a word above every column of numbers or codes."""
    return _words_above_codes(body[0], body[1:]) > 0


def without_repeated_headers(table: Table, source: str) -> Table:
    """Drop the header wherever it comes again, as it does where exports were joined.

    Raises:
        GraphrecError: If it comes again with its columns in another order.
    """
    header = [plain(name) for name in table.names]
    if table.guess or sum(map(bool, header)) < 2 or not any(map(str.isalpha, "".join(header))):
        return table
    cases = (str, str.lower, str.upper, str.title)
    spellings = {pad + case(name) for name in table.names for case in cases for pad in ("", " ")}
    column = table.frame[next(place for place, name in enumerate(header) if name)]
    if not (alike := column.isin(spellings - {"", " "})).any():
        return table
    suspects = table.frame[alike]
    repeats = []
    for index, cells in zip(suspects.index, suspects.to_numpy(), strict=True):
        if (names := [plain(cell) for cell in cells]) == header:
            repeats.append(index)
        elif sorted(names) == sorted(header):
            raise GraphrecError(
                f"{source} has a second header, with its columns in another order: "
                f"{list(cells[:10])}. Put the columns of all its parts in one order."
            )
    if not repeats:
        return table
    dropped = table.dropped + Counter({"repeated header": len(repeats)})
    return replace(table, frame=table.frame.drop(repeats).reset_index(drop=True), dropped=dropped)


def _words_above_codes(row: Row, below: Rows) -> int:
    """Count the words that `row` has above columns of codes; 0 if it has any code there."""
    cells = [row[n] for n in code_columns(below) if n < len(row) and row[n]]
    return 0 if any(map(str.isdigit, row)) or any(map(has_digit, cells)) else len(cells)


def _scores(rows: Rows, wanted: ColumnSpec) -> list[int]:
    """Score each of the first rows as a header. One that names no required column scores 0."""
    least, budget, scores = min(2, usual_width(rows)), 2 * MAX_COLUMNS, []
    for row in rows[:HEADER_WITHIN]:
        # No usual name is a number, so rows of numbers cost nothing however long they are.
        names = [c for c in dict.fromkeys(row) if c and (wanted.context or not c.isdecimal())]
        budget -= len(names)
        indexed = wanted.keyed and len(row) == 2 and not row[0]  # one column, as pandas saves it
        full = sum(map(bool, row)) + indexed >= least
        score = wanted.header_score(names) if budget >= 0 and full else 0
        scores.append(score if score >= ROLE_SCORE else 0)
    return scores


def _rows_below(rows: Rows, position: int) -> Rows:
    below = [row for row in rows[position + 1 : position + 1 + _ROWS_TO_COMPARE] if any(row)]
    width = usual_width(below)
    return [row for row in below if len(row) == width and row != rows[position]]


def _is_data(rows: Rows, position: int) -> bool:
    """Tell whether a row is like the others: by the form of its id, or by a repeated value."""
    row = rows[position]
    others = [other for other in rows if len(other) == len(row) and other != row and any(other)]
    if has_digit(row[0]) and others:
        shapes = Counter(re.sub(r"\d+", "0", other[0]) for other in others)
        if 2 * shapes[re.sub(r"\d+", "0", row[0])] >= len(others):
            return True
    # Below rows of the same width, a cell that comes again in its column is a value.
    follows = position > 0 and rows[position - 1] in others
    return follows and any(cell and cell == o[n] for o in others for n, cell in enumerate(row))


def _past_captions(rows: Rows, scores: list[int], wanted: ColumnSpec) -> int:
    """Return the first position below lines that look like a header, but describe the report."""
    filled = [n for n in range(len(scores)) if any(rows[n])]
    first = 0
    for position, after in pairwise(filled):
        row = rows[position]
        # A caption has a value after each label, so it does not start with both usual names.
        plain_header = not scores[after] and wanted.header_score(row[:2]) >= 2 * ROLE_SCORE
        if _was_named(row, wanted) or (plain_header and all(row) and after == position + 1):
            break
        caption = _is_labelled_value(row) and not _is_labelled_value(rows[filled[-1]])
        caption &= not _continues(row, rows[first:position])
        if caption or _is_later_header(rows, scores, position, after):
            first = after
        elif _is_data(rows, position):
            break
    return first


def _was_named(row: Row, wanted: ColumnSpec) -> bool:
    """Tell whether the user named columns, and this row has them all, spelled just so."""
    names = [name for name in wanted.named.values() if not name.isdecimal()]
    return len(names) > 1 and set(names) <= set(row)


def _is_labelled_value(row: Row) -> bool:
    """Recognise a row such as `Customer:, All, Product:, All`."""
    labels = [cell.endswith((":", "=")) for cell in row if cell]
    return len(labels) > 1 and all(labels[::2]) and not any(labels[1::2])


def _is_later_header(rows: Rows, scores: list[int], position: int, after: int) -> bool:
    """Tell whether the row `after` heads the table, so that the one at `position` cannot."""
    row, later, below = rows[position], rows[after], _rows_below(rows, after)
    if not below or not has_width(later, len(below[0])):
        return False
    if _holds_codes(row, rows, after) or _holds_codes(later, rows, after):
        return False
    if any(set(map(plain, later)) == set(map(plain, above)) for above in rows[:after]):
        return False  # the header, repeated
    cells = [cell for cell in row if cell]
    set_apart = after > position + 1 and any(rows[after + 1])
    odd = set_apart or len(set(cells)) < len(cells)  # no header has a name twice
    if odd and scores[after] >= max(*scores[:after], 2 * ROLE_SCORE):
        return True
    if any(cell.lower() in NO_VALUE for cell in later if cell):
        return False
    enough = 1 if odd or scores[after] >= 2 * ROLE_SCORE else 3
    return _words_above_codes(later, below) >= enough


def _continues(row: Row, above: Rows) -> bool:
    """Tell whether a row comes after others of its width that are no mere titles."""
    return any(len(other) == len(row) and sum(map(bool, other)) > 1 for other in above)


def _holds_codes(row: Row, rows: Rows, position: int) -> bool:
    """Tell whether `row` has a digit in each column that holds codes below `position`."""
    codes = code_columns(_rows_below(rows, position))
    return bool(codes) and all(n < len(row) and has_digit(row[n]) for n in codes)
