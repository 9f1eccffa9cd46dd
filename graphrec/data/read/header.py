"""Where a table's data starts, below any title or filter lines, and what its columns are called."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from graphrec.core.features.values import NO_VALUE, plain
from graphrec.data.read.columns import ColumnSpec, are_placeholders
from graphrec.data.read.table import MAX_COLUMNS, Table, require_columns
from graphrec.errors import GraphrecError, option

Row = Sequence[str]
Rows = Sequence[Row]

# What `ColumnSpec.header_score` gives a row that names one required column, and two.
ONE_ID, BOTH_IDS = 10, 20
_HEADER_WITHIN = 50  # rows

BY_POSITION = "the columns given by position"

_ID = r".+"
_RATING = r"-?\d{1,7}([.,]\d+)?"
_TIME = r"\d{8,19}(\.\d*)?|\d{1,4}[-./]\d{1,2}[-./]\d{1,4}.*"
_EPOCH_OR_DATE = r"1\d{9}(\d{3})?|\d{1,4}[-./]\d{1,2}[-./]\d{2,4}([ T].*)?"
_ASIN, _REVIEWER = r"B[0-9A-Z]{9}|\d{9}[\dX]", r"A[0-9A-Z]{4,}"

# Tables without a header: the first layout whose patterns fit the columns is taken.
_HEADERLESS = {
    "Amazon ratings": {"item": _ASIN, "user": _REVIEWER, "rating": _RATING, "time": _TIME},
    "MovieLens or NCF ratings": {"user": _ID, "item": _ID, "rating": _RATING, "time": r"\d.*"},
    "timed pairs": {"user": _ID, "item": _ID, "time": _TIME},
    "rated pairs": {"user": _ID, "item": _ID, "rating": _RATING},
    "pairs": {"user": _ID, "item": _ID},
}
_CRITEO = ["label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}:token" for n in range(1, 27))]


def find_header(rows: Rows, wanted: ColumnSpec) -> int | None:
    """Return the position of the row that names some of the `wanted` columns, if there is one."""
    scores = list(header_scores(rows, wanted))
    given = {name for name in wanted.named.values() if not name.isdecimal()}
    for position in range(len(scores)):
        if len(given) > 1 and given <= set(rows[position]):
            return position

    width = usual_width(rows)
    body = [row for row in rows if len(row) == width and any(row)]
    codes = code_columns(body[-max(len(body) // 2, 1) :])  # the later half holds no header
    candidates = [
        position
        for position, score in enumerate(scores)
        if score and not is_filter_line(rows[position])
        if not _is_data(rows, position, codes, weak=wanted.keyed or score < BOTH_IDS)
    ]
    if not candidates:
        return None

    # A filter line such as `Customer,All,Product,All` has usual names too. The header comes later.
    best = max(min(scores[position], BOTH_IDS) for position in candidates)
    header = next(position for position in candidates if scores[position] >= best)
    for position in range(header + 1, len(scores)):
        row, suspect = rows[position], _is_set_apart(rows, header)
        if _holds_codes(row, codes) or not (codes or suspect):
            break
        if codes and not _names_codes(row, codes):
            continue
        if position in candidates and scores[position] >= best:
            header = position
        elif codes and suspect and len(row) == width and all(row):
            return position  # its names are unusual ones
    return header


def header_scores(rows: Rows, wanted: ColumnSpec) -> Iterator[int]:
    """Score each of the first rows as a header. One that names no required column scores 0."""
    least_filled, budget = min(2, usual_width(rows)), 2 * MAX_COLUMNS
    for row in rows[:_HEADER_WITHIN]:
        # No usual name is a number, so rows of numbers cost nothing however long they are.
        names = [c for c in dict.fromkeys(row) if c and (wanted.context or not c.isdecimal())]
        budget -= len(names)
        indexed = wanted.keyed and len(row) == 2 and not row[0]  # one column, as pandas saves it
        is_title = sum(map(bool, row)) + indexed < least_filled
        score = 0 if budget < 0 or is_title else wanted.header_score(names)
        yield score if score >= ONE_ID else 0


def starts_with_names(body: Rows) -> bool:
    """Tell whether the first row is a header, though it has no usual name."""
    first, below = body[0], body[1:]
    underlined = bool(below) and is_ruler(below[0])
    return underlined or are_placeholders(first) or _names_codes(first, code_columns(below))


def is_ruler(row: Row) -> bool:
    """Recognise the dashes that an SQL client prints under the header."""
    line = "".join(row)
    return "--" in line and not line.strip("-+: ")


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


def is_filter_line(row: Row) -> bool:
    """Recognise labels and their values, as in `Customer:, All, Product:, All`."""
    labels = [cell.endswith((":", "=")) for cell in row if cell]
    return len(labels) > 1 and all(labels[::2]) and not any(labels[1::2])


def _is_set_apart(rows: Rows, position: int) -> bool:
    """Tell whether a row may be a filter line: it repeats a value, or a gap follows it alone."""
    cells = [cell for cell in rows[position] if cell]
    filled_below = [any(row) for row in rows[position + 1 : position + 4]]
    return len(set(cells)) < len(cells) or filled_below == [False, True, True]


def _holds_codes(row: Row, codes: list[int]) -> bool:
    return bool(codes) and all(n < len(row) and has_digit(row[n]) for n in codes)


def _names_codes(row: Row, codes: list[int]) -> bool:
    """Tell whether a row has words, and no code, above the columns of `codes`."""
    cells = [row[n] for n in codes if n < len(row) and row[n].lower() not in NO_VALUE]
    return bool(cells) and not any(map(has_digit, cells)) and not any(map(str.isdigit, row))


def code_columns(rows: Rows) -> list[int]:
    """Find the columns of numbers, dates or ids such as `u7`: each filled cell has a digit."""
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


def has_width(row: Row, width: int) -> bool:
    """Tell whether a row has `width` cells, not counting empty ones past those."""
    return extent(row) <= width <= len(row)


@dataclass(frozen=True)
class Layout:
    """Where a table's data starts, and what its columns are called."""

    first_row: int
    names: list[str]
    titles: int  # the filled rows above it, other than the header
    guess: str | None = None  # the layout that was assumed, if there is no header

    def table(self, frame: pd.DataFrame, kind: str, dropped: Counter[str], source: str) -> Table:
        """Make a table of the rows from `first_row` on, less any repeats of the header."""
        repeats = [] if self.guess else self._repeated_headers(frame, source)
        if repeats:
            frame = frame.drop(repeats).reset_index(drop=True)
        dropped = dropped + Counter({"above the table": self.titles})
        dropped += Counter({"repeated header": len(repeats)})
        return Table(frame, self.names, kind, self.guess, dropped, self.names == _CRITEO)

    def _repeated_headers(self, frame: pd.DataFrame, source: str) -> list[int]:
        """Find the header, and any ruler under it, wherever exports were joined."""
        header = [plain(name) for name in self.names]
        if sum(map(bool, header)) < 2 or not any(map(str.isalpha, "".join(header))):
            return []
        cases = (str, str.lower, str.upper, str.title)
        spellings = {case(name) for name in self.names if name for case in cases}
        column = frame[next(place for place, name in enumerate(header) if name)]
        suspect = column.isin([*spellings, *(f" {name}" for name in spellings)])
        repeats = []
        for index, cells in zip(frame.index[suspect], frame[suspect].to_numpy(), strict=True):
            names = [plain(cell) for cell in cells]
            if names == header:
                underlined = index + 1 < len(frame) and is_ruler(frame.iloc[index + 1])
                repeats += [index, index + 1] if underlined else [index]
            elif sorted(names) == sorted(header):
                raise GraphrecError(
                    f"{source} has a second header, with its columns in another order: "
                    f"{list(cells[:10])}. Put the columns of all its parts in one order."
                )
        return repeats


def find_layout(
    rows: Rows, header: int | None, wanted: ColumnSpec, source: str, headed: bool = False
) -> Layout:
    """Lay out a table from its first `rows`, and the position of any header with usual names.

    With `headed`, the table is known to have a header, whatever that looks like.
    """
    require_columns(usual_width(rows), source)
    if header is None:
        start, body = _below_titles(rows, wanted, source)
        if not (headed or starts_with_names(body)):
            names, guess = _guess_columns(body, wanted, source)
            return Layout(start, names, sum(map(any, rows[:start])), guess)
        header, names = start, list(body[0])
    else:
        names = list(rows[header])
        require_columns(len(names), source)
    underlined = any(map(is_ruler, rows[header + 1 : header + 2]))
    return Layout(header + 1 + underlined, names, sum(map(any, rows[:header])) + underlined)


def list_advice() -> str:
    """Name the formats in which a row holds several items, for a message."""
    return (
        f"If each row is a basket of items, give {option('format', 'baskets')}; if it is a user "
        f"and then their items, {option('format', 'adjacency')}."
    )


def _below_titles(rows: Rows, wanted: ColumnSpec, source: str) -> tuple[int, Rows]:
    """Return where the table starts, and its rows. A title has fewer cells, or fewer filled."""
    width = usual_width(rows)
    filled = max((extent(row) for row in rows if len(row) == width), default=0)
    least = 1 if wanted.keyed and filled == 1 else 2
    for start, row in enumerate(rows):
        if has_width(row, filled) and sum(map(bool, row)) >= least and not is_filter_line(row):
            below = [other for other in rows[start + 1 :] if len(other) == width and any(other)]
            return start, [[*row, *[""] * width][:width], *below]
    cure = f"If it is text with an unusual separator, give {option('separator')}. {list_advice()}"
    if wanted.keyed:
        cure = "Save it as CSV, with commas between the columns."
    raise GraphrecError(f"{source} does not hold rows of two or more columns. {cure}")


def _guess_columns(body: Rows, wanted: ColumnSpec, source: str) -> tuple[list[str], str]:
    """Name the columns of a table that has no header, and say which layout that assumes."""
    width = len(body[0])
    names = [f"column {number + 1}" for number in range(width)]
    if wanted.keyed:
        return [wanted.required[0], *names[1:]], "an id, then its features"
    user, item, label = map(wanted.position, ("user", "item", "label"))
    by_position = {user, item, label} != {None}
    criteo_width = width in (len(_CRITEO), len(_CRITEO) - 1)  # rows to predict have no label
    if criteo_width and not by_position and _fits("[0-9a-f]{8}", body, width - 26):
        return _CRITEO[-width:], "Criteo's layout"

    filled = max(map(extent, body))  # a separator may end every row
    body = [row[:filled] for row in body]
    guess = _fitting_layout(body)
    guessed = [*_HEADERLESS[guess], *[""] * (width - filled)] if guess else names
    if by_position:
        # The layout still tells which of the other columns is the rating, and which the time.
        ids_first = {user, item} == {0, 1} and label is None
        return [*names[:2], *(guessed if ids_first else names)[2:]], BY_POSITION
    time_first = _fits(_EPOCH_OR_DATE, body, 0) and not _fits(_EPOCH_OR_DATE, body, filled - 1)
    first_is_data = any(has_digit(top) or top in rest for top, *rest in zip(*body, strict=True))
    if guess and first_is_data and not time_first:
        return guessed, guess
    raise GraphrecError(
        f"Cannot tell the columns of {source}, which starts with "
        f"{[cell[:40] for cell in body[0][:10]]}. Give {option('user_col')} and "
        f"{option('item_col')}: names if that row is a header, or else positions from 1. "
        f"{list_advice()} If it has a column for each item, give {option('format', 'wide')}."
    )


def _fitting_layout(body: Rows) -> str | None:
    for name, patterns in _HEADERLESS.items():
        fits = (_fits(pattern, body, n) for n, pattern in enumerate(patterns.values()))
        if len(patterns) == len(body[0]) and all(fits):
            return name
    return None


def _fits(pattern: str, body: Rows, column: int) -> bool:
    """Tell whether nearly all filled cells of a column match a pattern."""
    cells = [row[column] for row in body if row[column]]
    return sum(bool(re.fullmatch(pattern, cell)) for cell in cells) >= 0.9 * len(cells)
