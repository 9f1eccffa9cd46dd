"""Finding a table's header among its first rows, below any title or a report's filter lines."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from graphrec.core.features.values import NO_VALUE
from graphrec.data.read.columns import ColumnSpec, are_placeholders
from graphrec.data.read.table import MAX_COLUMNS

Row = Sequence[str]
Rows = Sequence[Row]

# What `ColumnSpec.header_score` gives a row that names one required column, and two.
ONE_ID, BOTH_IDS = 10, 20
_HEADER_WITHIN = 50  # rows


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
