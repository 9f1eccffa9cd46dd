"""Finding what separates the fields of a text, by parsing its first records with each candidate."""

import re
from typing import NamedTuple

from graphrec.data.read.columns import ColumnSpec
from graphrec.data.read.headers import ROLE_SCORE, find_header
from graphrec.data.read.quotes import (
    ALWAYS_QUOTED,
    needs_quotes,
    with_doubled_quotes,
    without_quoted_fields,
)
from graphrec.data.read.records import Dialect, Row, Rows, has_digit, has_width, usual_width
from graphrec.data.read.unpack import MAX_LINE

SEPARATORS = ("\t", "::", ";", ",", "|", " ")  # of equally good ones, the first is taken

_CODE = r"[^\W\d]*(?:0|[1-9]\d*)(?:[.,]\d+)?"  # such as 17, 4.5 or u17
_SPACED_CODES = re.compile(rf"{_CODE}(?: +{_CODE})+")
_OTHER_SEPARATOR = re.compile(r"\t|::|[;,|](?! )")  # prose has a space after its commas
_HEAD_LINES = 2000


class _Merit(NamedTuple):
    """How well a separator reads a text. An earlier field outweighs all later ones."""

    header: int  # the score of the header that it reveals
    splits: bool  # most rows have several cells
    quotes_kept: float  # it seldom cuts between two quotes
    plausible: bool  # false for spaces between words, which any sentence has
    plain_ids: bool  # the ids are not themselves made of separated values
    regular: bool  # nearly all rows have the same number of cells


def find_separator(text: str, wanted: ColumnSpec) -> str:
    """Choose the separator of a table."""
    head = _head(text)
    merits = {s: _merit(head, s, wanted) for s in SEPARATORS if s in head}
    best = max(merits, key=merits.__getitem__, default=",")
    return best if best in merits and merits[best].splits else next(iter(merits), ",")


def find_list_separator(text: str) -> str:
    """Choose the separator of rows that differ in length, such as baskets.

    Names hold spaces, so spaces separate only where nothing else splits many of the rows.
    """
    head = _head(text)
    samples = {s: [row for row in _sample(head, s)[1] if any(row)] for s in SEPARATORS}
    splits = {
        s: sum(len(row) > 1 for row in rows) / max(len(rows), 1) for s, rows in samples.items()
    }
    spaced = len({len(row) for row in samples[" "]}) > 1
    for separator in sorted(SEPARATORS[:-1], key=lambda s: -round(splits[s], 1)):
        rows = samples[separator]
        # Always two cells: the mark is part of an id, or it only sets the user apart.
        in_two = spaced and separator not in ALWAYS_QUOTED and all(len(r) <= 2 for r in rows)
        codes = _has_spaced_codes([cell for row in rows for cell in row if " " in cell])
        if 4 * splits[separator] > splits[" "] and not (in_two or (separator == "\t" and codes)):
            return separator
    return " " if splits[" "] else ","


def _head(text: str) -> str:
    lines = text[: 2 * MAX_LINE].split("\n", _HEAD_LINES)
    return "\n".join(lines[:_HEAD_LINES])


def _sample(head: str, separator: str) -> tuple[str, Rows]:
    """Parse the first records, and return their text as well."""
    head = with_doubled_quotes(head, separator)
    # The head may have been cut within a quoted field, so it is also tried with that closed.
    quoted = separator in ALWAYS_QUOTED or any(
        needs_quotes(head + ending, separator) for ending in ("", '"')
    )
    rows, starts = Dialect(separator, quoted).sample(head)
    return head[: starts[-1]], rows


def _merit(head: str, separator: str, wanted: ColumnSpec) -> _Merit:
    text, rows = _sample(head, separator)
    score, position = find_header(rows, wanted)
    body = [row for row in rows[position:] if any(row)]
    width = usual_width(body)
    if width < 2:
        return _Merit(0, False, 0, False, False, False)
    fitting = [row for row in body if len(row) == width]
    regular = sum(has_width(row, width) for row in body) >= 0.9 * len(body)

    # One usual name may be a word in a title, so it counts only in a row of plain names.
    names = rows[position]
    named = score >= 2 * ROLE_SCORE or not any(map(_OTHER_SEPARATOR.search, names))
    if separator == " ":  # any sentence splits at its spaces, so a table must follow
        above = [row for row in rows[:position] if any(row)]
        named &= 2 * len(fitting) > len(body) > len(above) and len(names) == width

    outside = without_quoted_fields(text, separator) if '"' in text else ""
    split = Dialect(separator, quoted=False).split
    cut = sum(any(c.count('"') % 2 for c in split(line)) for line in outside.split("\n"))
    ids = [[row[place] for row in fitting] for place in range(1 if wanted.keyed else 2)]
    return _Merit(
        header=score if named else 0,
        splits=True,
        quotes_kept=-round(cut / len(body), 1),
        plausible=separator != " " or _mostly([_is_mostly_codes(row) for row in body]),
        plain_ids=not any(map(_are_compound, ids)) and (wanted.keyed or not _are_rows(ids[0])),
        regular=regular,
    )


def _is_mostly_codes(row: Row) -> bool:
    return 2 * sum(map(has_digit, row)) >= len(row)


def _are_rows(users: list[str]) -> bool:
    """Tell whether what should be users are a user, an item and a number, as in `ann tea 5`."""
    return _mostly([bool(re.fullmatch(r"\S+ +\S+ +[\d.]{1,3}", user)) for user in users])


def _are_compound(cells: list[str]) -> bool:
    """Tell whether ids are made of several values, such as `1,7` or `u1 i7`."""
    return _has_spaced_codes(cells) or _mostly([bool(_OTHER_SEPARATOR.search(c)) for c in cells])


def _has_spaced_codes(cells: list[str]) -> bool:
    spaced = [bool(_SPACED_CODES.fullmatch(cell)) for cell in cells if " " in cell]
    return 2 * len(spaced) >= len(cells) and _mostly(spaced)


def _mostly(truths: list[bool]) -> bool:
    return bool(truths) and sum(truths) >= 0.75 * len(truths)
