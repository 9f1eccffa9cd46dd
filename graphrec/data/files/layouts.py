"""Where a table starts and what its columns are called, from its first rows."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from graphrec.data.files.columns import Wanted
from graphrec.errors import GraphrecError, option

Rows = Sequence[Sequence[str]]

HEADER_WITHIN = 50  # rows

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
    first_row: int  # of data
    names: list[str]
    guess: str | None = None  # the layout that was assumed, if there is no header


def usual_width(rows: Rows) -> int:
    """The most common number of cells; of several, the largest."""
    counts = Counter(len(row) for row in rows if any(row))
    return max(counts, key=lambda width: (counts[width], width), default=0)


def find_header(rows: Rows, wanted: Wanted) -> tuple[int, int]:
    """The score and position of the row that is most like a header. A score of 0 means none."""
    width = min(2, usual_width(rows))
    scores = [
        wanted.header_score(row) if sum(map(bool, row)) >= width else 0
        for row in rows[:HEADER_WITHIN]
    ]
    best = max(scores, default=0)
    return (best, scores.index(best)) if best >= 10 else (0, 0)


def find_layout(rows: Rows, wanted: Wanted, source: str) -> Layout:
    score, position = find_header(rows, wanted)
    if score:
        return Layout(position + 1, list(rows[position]))
    width = usual_width(rows)
    # A title has fewer cells than the table, or fewer that are filled.
    least = 1 if wanted.keyed and width == 1 else 2
    starts = (n for n, row in enumerate(rows) if len(row) == width and sum(map(bool, row)) >= least)
    start = next(starts, None)
    if start is None:
        raise GraphrecError(
            f"{source} does not hold rows of two or more columns. If it should, give its "
            f"{option('separator')} or its {option('format')}."
        )
    body = [row for row in rows[start:] if len(row) == width and any(row)]
    if _is_unlike_the_rest(body):
        return Layout(start + 1, list(body[0]))

    names = [f"column {number + 1}" for number in range(width)]
    if wanted.keyed:
        return Layout(start, [wanted.required[0], *names[1:]], "an id, then its features")
    guess = _fitting_layout(body)
    positions = {role: wanted.position(role) for role in ("user", "item", "label")}
    if any(position is not None for position in positions.values()):
        # The layout still tells which of the other columns is the rating, and which the time.
        usual = {positions["user"], positions["item"]} == {0, 1} and positions["label"] is None
        later = list(HEADERLESS[guess])[2:] if guess and usual else names[2:]
        return Layout(start, [*names[:2], *later], BY_POSITION)
    if width in (len(CRITEO), len(CRITEO) - 1) and _fits("[0-9a-f]{8}", body, width - 26):
        return Layout(start, CRITEO[-width:], "Criteo's layout")
    time_first = _fits(_EPOCH_OR_DATE, body, 0, unless_also=width - 1)
    if guess and _is_like_the_rest(body) and not time_first:
        return Layout(start, list(HEADERLESS[guess]), guess)
    raise GraphrecError(
        f"Cannot tell the columns of {source}, which starts with {list(body[0])[:10]}. Give "
        f"{option('user_col')} and {option('item_col')}: names if that row is a header, or else "
        "positions from 1."
    )


def _fitting_layout(body: Rows) -> str | None:
    for name, patterns in HEADERLESS.items():
        fits = (_fits(pattern, body, n) for n, pattern in enumerate(patterns.values()))
        if len(patterns) == len(body[0]) and all(fits):
            return name
    return None


def _fits(pattern: str, body: Rows, column: int, unless_also: int | None = None) -> bool:
    """Whether nearly all filled cells of a column match, and not those of another as well."""
    cells = [row[column] for row in body if row[column]]
    fits = sum(bool(re.fullmatch(pattern, cell)) for cell in cells) >= 0.9 * len(cells)
    return fits and (unless_also is None or not _fits(pattern, body, unless_also))


def _has_digit(cell: str) -> bool:
    return any(map(str.isdigit, cell))


def _is_unlike_the_rest(body: Rows) -> bool:
    """A first row is a header if it has a word above every column of numbers or codes."""
    first, *rest = body
    if any(cell.isdigit() for cell in first):
        return False
    above_codes = [
        cell
        for cell, *below in zip(first, *rest, strict=True)
        if cell and any(below) and all(map(_has_digit, filter(None, below)))
    ]
    return bool(above_codes) and not any(map(_has_digit, above_codes))


def _is_like_the_rest(body: Rows) -> bool:
    """A first row is data if it has a digit, or if one of its cells comes again below."""
    return any(_has_digit(cell) or cell in below for cell, *below in zip(*body, strict=True))
