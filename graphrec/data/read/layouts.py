"""Where a table starts and what its columns are called, from its first rows."""

import re
from collections import Counter
from typing import NamedTuple

from graphrec.data.read.columns import ColumnSpec, are_placeholders
from graphrec.data.read.headers import find_header, is_unlike_the_rest
from graphrec.data.read.records import Rows, extent, has_digit, has_width, usual_width
from graphrec.data.read.table import require_columns
from graphrec.errors import GraphrecError, option

_ID = r".+"
_RATING = r"-?\d{1,7}([.,]\d+)?"
_TIME = r"\d{8,19}(\.\d*)?|\d{1,4}[-./]\d{1,2}[-./]\d{1,4}.*"
_ASIN, _REVIEWER = r"B[0-9A-Z]{9}|\d{9}[\dX]", r"A[0-9A-Z]{4,}"

# Tables without a header: the first layout whose patterns fit the columns is taken.
HEADERLESS = {
    "Amazon ratings": {"item": _ASIN, "user": _REVIEWER, "rating": _RATING, "time": _TIME},
    "MovieLens or NCF ratings": {"user": _ID, "item": _ID, "rating": _RATING, "time": r"\d.*"},
    "timed pairs": {"user": _ID, "item": _ID, "time": _TIME},
    "rated pairs": {"user": _ID, "item": _ID, "rating": _RATING},
    "pairs": {"user": _ID, "item": _ID},
}
CRITEO = ["label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}:token" for n in range(1, 27))]
BY_POSITION = "the columns given by position"
_EPOCH_OR_DATE = r"1\d{9}(\d{3})?|\d{1,4}[-./]\d{1,2}[-./]\d{2,4}([ T].*)?"


class Layout(NamedTuple):
    """Where a table's data starts, and what its columns are called."""

    first_row: int
    names: list[str]
    guess: str | None = None  # the layout that was assumed, if there is no header

    def rows_above(self, rows: Rows) -> Counter[str]:
        """Count the titles and other rows that stand above the table, as rows left out."""
        above = rows[: self.first_row - (self.guess is None)]
        return Counter({"above the table": sum(map(any, above))})


def find_layout(rows: Rows, wanted: ColumnSpec, source: str, headed: bool = False) -> Layout:
    """Find the header in a table's first `rows`, or else guess what the columns hold.

    With `headed`, the table is known to have a header, whatever that looks like.
    """
    require_columns(usual_width(rows), source)
    score, start = find_header(rows, wanted)
    if score:
        require_columns(len(rows[start]), source)
        return Layout(start + 1, list(rows[start]))
    width = usual_width(rows[start:])
    start = _first_full_row(rows, start, width, wanted, source)
    body = [row for row in rows[start + 1 :] if len(row) == width and any(row)]
    body.insert(0, [*rows[start], *[""] * width][:width])
    if headed or are_placeholders(body[0]) or is_unlike_the_rest(body):
        return Layout(start + 1, list(body[0]))
    return Layout(start, *_guess_columns(body, wanted, source))


def list_advice() -> str:
    """Name the formats in which a row holds several items, for a message."""
    return (
        f"If each row is a basket of items, give {option('format', 'baskets')}; if it is a user "
        f"and then their items, {option('format', 'adjacency')}."
    )


def _first_full_row(rows: Rows, first: int, width: int, wanted: ColumnSpec, source: str) -> int:
    """Skip titles, which have fewer cells than the table, or fewer that are filled."""
    filled = max((extent(row) for row in rows[first:] if len(row) == width), default=0)
    least = 1 if wanted.keyed and filled == 1 else 2
    for position, row in enumerate(rows[first:], first):
        if has_width(row, filled) and sum(map(bool, row)) >= least:
            return position
    cure = "Save it as CSV, with commas between the columns."
    if not wanted.keyed:
        cure = f"If it is text with an unusual separator, give {option('separator')}. "
        cure += list_advice()
    raise GraphrecError(f"{source} does not hold rows of two or more columns. {cure}")


def _guess_columns(body: Rows, wanted: ColumnSpec, source: str) -> tuple[list[str], str]:
    """Name the columns of a table that has no header, and say which layout that assumes."""
    width = len(body[0])
    positions = {role: wanted.position(role) for role in ("user", "item", "label")}
    by_position = any(position is not None for position in positions.values())
    names = [f"column {number + 1}" for number in range(width)]
    if wanted.keyed:
        return [wanted.required[0], *names[1:]], "an id, then its features"
    criteo_width = width in (len(CRITEO), len(CRITEO) - 1)
    if criteo_width and not by_position and _fits("[0-9a-f]{8}", body, width - 26):
        return CRITEO[-width:], "Criteo's layout"

    filled = max(map(extent, body))  # a separator may end every row
    body, unnamed = [row[:filled] for row in body], [""] * (width - filled)
    guess = _fitting_layout(body)
    if by_position:
        # The layout still tells which of the other columns is the rating, and which the time.
        usual = {positions["user"], positions["item"]} == {0, 1} and positions["label"] is None
        later = [*HEADERLESS[guess], *unnamed][2:] if guess and usual else names[2:]
        return [*names[:2], *later], BY_POSITION
    time_first = _fits(_EPOCH_OR_DATE, body, 0) and not _fits(_EPOCH_OR_DATE, body, filled - 1)
    if guess and _is_like_the_rest(body) and not time_first:
        return [*HEADERLESS[guess], *unnamed], guess
    raise GraphrecError(
        f"Cannot tell the columns of {source}, which starts with "
        f"{[cell[:40] for cell in body[0][:10]]}. Give {option('user_col')} and "
        f"{option('item_col')}: names if that row is a header, or else positions from 1. "
        f"{list_advice()} If it has a column for each item, give {option('format', 'wide')}."
    )


def _fitting_layout(body: Rows) -> str | None:
    for name, patterns in HEADERLESS.items():
        fits = (_fits(pattern, body, n) for n, pattern in enumerate(patterns.values()))
        if len(patterns) == len(body[0]) and all(fits):
            return name
    return None


def _fits(pattern: str, body: Rows, column: int) -> bool:
    """Tell whether nearly all filled cells of a column match a pattern."""
    cells = [row[column] for row in body if row[column]]
    return sum(bool(re.fullmatch(pattern, cell)) for cell in cells) >= 0.9 * len(cells)


def _is_like_the_rest(body: Rows) -> bool:
    """Tell whether the first row is data: it has a digit, or one of its cells comes again below."""
    return any(has_digit(cell) or cell in below for cell, *below in zip(*body, strict=True))
