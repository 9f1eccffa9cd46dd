"""Telling the quotes that enclose a field from those that are part of the text, as in `7" mug`."""

import re
from collections.abc import Iterator

from graphrec.data.read.records import Dialect, Rows, code_columns, has_digit, usual_width

# Programs that write these separators quote properly. Those that write others often do not.
ALWAYS_QUOTED = (",", ";")

_DOUBLED = r'(?:[^"]++|"")*+'
_BACKSLASHED = r'(?:[^"\\]++|\\(?s:.))*+'


def quoted_fields(text: str, separator: str, content: str = _DOUBLED) -> Iterator[re.Match[str]]:
    """Find the fields that open with a quote.

    In each match, `text` is what the quotes hold. `close` is None unless a quote ends the field.
    """
    return _field_pattern(separator, content).finditer(text)


def _field_pattern(separator: str, content: str) -> re.Pattern[str]:
    mark = r"[ \t]" if separator == " " else re.escape(separator)
    # Starting with the quote itself lets the search skip quickly over text that has none.
    opening = rf'"(?:(?<={mark}")|(?<![^\n]")|(?<={mark} "))'
    return re.compile(rf'{opening}(?P<text>{content})(?:(?P<close>") *?(?={mark}|\n|\Z)|")?')


def without_quoted_fields(text: str, separator: str) -> str:
    """Empty every field that quotes enclose, so that only the quotes which do not are left."""
    pattern = _field_pattern(separator, _DOUBLED)
    return pattern.sub(lambda field: "" if field["close"] else field[0], text)


def has_padded_quotes(text: str, separator: str) -> bool:
    """Tell whether spaces stand between a separator and the quote that opens a field."""
    if f'{separator} "' not in text and '  "' not in text:
        return False
    # Fields that open right after their separator are matched too, so as to be passed over.
    fields = re.finditer(rf'(?:^|{re.escape(separator)})( *)"{_DOUBLED}"', text, re.MULTILINE)
    return any(field[1] for field in fields)


def needs_quotes(text: str, separator: str) -> bool:
    """Tell whether every quoted field is closed, and some hold a separator or a line break."""
    needed, marks = False, (separator, "\n", "\t" if separator == " " else "\n")
    for field in quoted_fields(text, separator):
        if not field["close"]:
            return False
        needed = needed or any(mark in field["text"] for mark in marks)
    return needed


def with_doubled_quotes(text: str, separator: str) -> str:
    r"""Respell `\"` as `""` within fields, if the text is valid only with such escapes.

    Spark and MySQL write them.
    """
    escapes = "\\" in text and '\\"' in text  # one character is found far faster
    if not escapes or _all_closed(text, separator, _DOUBLED):
        return text
    if not _all_closed(text, separator, _BACKSLASHED):
        return text

    def respell(field: re.Match[str]) -> str:
        return re.sub(r'\\(["\\])', lambda escape: escape[1].replace('"', '""'), field[0])

    return _field_pattern(separator, _BACKSLASHED).sub(respell, text)


def _all_closed(text: str, separator: str, content: str) -> bool:
    return all(field["close"] for field in quoted_fields(text, separator, content))


def stray_quotes(text: str, separator: str, sample: Rows) -> Iterator[int]:
    """Yield the position of each quote that would take rows of the table into one field.

    A field may span lines. It is suspect only if those lines look like the rows of `sample`.
    """
    split = Dialect(separator, quoted=False).split
    width = max(usual_width(sample), 2)
    rows = [["" if "\n" in cell else cell for cell in row] for row in sample if len(row) == width]
    codes = code_columns(rows[len(rows) // 2 :])  # the later half holds no header
    spaced = {n for row in rows[len(rows) // 2 :] for n in codes if " " in row[n]}

    def is_code(cell: str, place: int) -> bool:
        return has_digit(cell) and (place in spaced or " " not in cell.strip())

    def is_row(line: str, padded: bool) -> bool:
        cells = split(line)
        prose = not padded and line.count(f"{separator} ") == width - 1
        if len(cells) != width or prose or not cells[0].strip(' "'):
            return False
        return all(is_code(cells[n], n) or (n > 1 and not cells[n].strip(' "')) for n in codes)

    for field in quoted_fields(text, separator):
        if "\n" not in field["text"]:
            continue
        start, end = text.rfind("\n", 0, field.start()) + 1, text.find("\n", field.end())
        first, *later = text[start : end if end >= 0 else None].split("\n")
        later = [line for line in later if line.strip()]
        if not field["close"]:
            if any(len(split(line)) >= width for line in later):
                yield field.start()
        elif len(split(first)) >= width and '""' not in field["text"]:
            padded = f"{separator} " in text[start : field.start()]
            if 2 * sum(is_row(line, padded) for line in later) > len(later):
                yield field.start()


def quotes_enclose(text: str, separator: str) -> bool:
    """Tell whether quotes that would be valid CSV were meant so, or only pair up by chance.

    It is chance if they spoil rows that are regular without them, or if all of them are stray.
    """
    quoted, literal = (Dialect(separator, quoted).sample(text).rows for quoted in (True, False))
    if _is_regular(literal) and not _is_regular(quoted):
        return False
    strays = set(stray_quotes(text, separator, quoted))
    return any(field.start() not in strays for field in quoted_fields(text, separator))


def _is_regular(rows: Rows) -> bool:
    """Tell whether all rows have one width, apart from the first, which may be a title."""
    return len({len(row) for row in rows[1:] if any(row)}) <= 1
