"""How a text divides into rows and cells: its separator, and the meaning of its quotes."""

import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum

import pyarrow as pa
import pyarrow.compute as pc

from graphrec.data.read.columns import BOTH_IDS, ColumnSpec
from graphrec.data.read.header import Rows, has_digit, header_scores, usual_width
from graphrec.data.read.unpack import MAX_LINE
from graphrec.errors import GraphrecError, option

logger = logging.getLogger(__name__)

SEPARATORS = ("\t", "::", ";", ",", "|", " ")  # of equally good ones, the first is taken
_ALWAYS_QUOTED = (",", ";")  # programs that write other separators often leave quotes as they are
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 500, 1 << 20

# Decoding leaves no carriage return in a text, so these marks cannot be part of a cell.
_CELL_END, _ROW_END = "\r,", "\r\n"

# A cell that still holds a separator, or is several codes such as `u1 i7`, was split wrongly.
_CODE = r"[^\W\d]*(?:0|[1-9]\d*)(?:[.,]\d+)?"
_UNSPLIT_ITEM = rf"\t|::|[;,|](?! )|^{_CODE}(?: +{_CODE})+$"
_UNSPLIT_USER = rf"{_UNSPLIT_ITEM}|^\S+ +\S+ +[\d.]{{1,3}}$"  # also `ann tea 5`


class Quoting(Enum):
    """What a pair of quotes may enclose, as a regular expression."""

    NONE = ""
    DOUBLED = r'(?:[^"]++|"")*+'
    BACKSLASHED = r'(?:[^"\\]++|\\(?s:.))*+'  # as Spark and MySQL write
    ONE_LINE = r'(?:[^"\n]++|"")*+'


@dataclass(frozen=True)
class Dialect:
    """How a text divides into rows and cells."""

    separator: str  # a space stands for any run of spaces and tabs
    quoting: Quoting = Quoting.NONE
    standard: bool = False  # the text is known to be CSV by the book, as Arrow's parser needs

    def split(self, text: str) -> pa.ListArray:
        """Split a text into a list of cells for each row. The rows may differ in length."""
        if self.quoting is not Quoting.NONE and '"' in text:
            return pc.split_pattern(split_text(self._unquoted(text), _ROW_END), _CELL_END)
        lines = split_text(text, "\n")
        if self.separator == " ":
            return pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines))
        return pc.split_pattern(lines, self.separator)

    def sample(self, text: str) -> Rows:
        """Split the first rows of a text, and strip the spaces around their cells."""
        return [[cell.strip() for cell in row] for row in self.split(head(text)).to_pylist()]

    def opening_quotes(self, text: str) -> Iterator[re.Match[str]]:
        """Find the cells that start with a quote. Group 1 is None unless a quote ends them too."""
        edge = r"[ \t]" if self.separator == " " else re.escape(self.separator)
        padding = "" if self.separator == " " else " *+"
        # A cell's first character comes before the look behind it, which makes the search fast.
        first = rf'[{padding[:1]}"](?:(?<![^\n].)|(?<={edge}.))'
        opening = rf'{first}(?:(?<=")|{padding}")'
        enclosed = rf'({self.quoting.value})"{padding}(?={edge}|\n|\Z)'
        return re.finditer(rf"{opening}(?:{enclosed})?", text)

    def _unquoted(self, text: str) -> str:
        """Remove the quotes that enclose cells, and mark the ends of cells and rows instead."""
        pieces, end = [], 0
        for cell in self.opening_quotes(text):
            if cell[1] is not None:
                pieces += [self._marked(text[end : cell.start()]), self._unescaped(cell[1])]
                end = cell.end()
        return "".join([*pieces, self._marked(text[end:])])

    def _marked(self, text: str) -> str:
        if self.separator == " ":
            text = re.sub(" ?\n ?", "\n", re.sub(r"[ \t]+", " ", text))
        return text.replace(self.separator, _CELL_END).replace("\n", _ROW_END)

    def _unescaped(self, cell: str) -> str:
        if self.quoting is Quoting.BACKSLASHED:
            return re.sub(r'\\(["\\])', r"\1", cell)
        return cell.replace('""', '"')


def split_text(text: str, mark: str) -> pa.Array:
    """Split a text as `str.split` does, but without a Python object for each piece."""
    return pc.split_pattern(pa.array([text], pa.large_string()), mark).flatten()


def head(text: str) -> str:
    """Return enough whole lines to tell the layout: 500, or fewer if they are very long."""
    quotes = 0
    for number, line in enumerate(re.finditer(".*\n?", text), 1):
        quotes += line[0].count('"')
        enough = number >= (10 if line.end() > _SAMPLE_CHARACTERS else _SAMPLE_LINES)
        within_quotes = quotes % 2 and number < 10 * _SAMPLE_LINES and line.end() < MAX_LINE
        if enough and not within_quotes:
            return text[: line.end()]
    return text


def find_separator(text: str, wanted: ColumnSpec, ragged: bool) -> str:
    """Choose the separator that splits the first rows best. Those of `ragged` lists may differ."""
    text = head(text)

    def merit(separator: str) -> tuple[float, ...]:  # an earlier test outweighs all later ones
        rows = list(filter(any, Dialect(separator, _escaping(text, separator)).sample(text)))
        split = [row for row in rows if len(row) > 1]
        width = usual_width(split)
        regular = split if ragged else [row for row in split if len(row) == width]

        evenness = min(len(regular) / max(len(rows), 1), 0.9)
        if not ragged and max(header_scores(regular, wanted), default=0) >= BOTH_IDS:
            return True, evenness > 0.5

        splits_many = 4 * len(split) > len(rows)
        cuts_quotes = _mostly(any(cell.count('"') == 1 for cell in row) for row in regular)
        unsplit = _mostly(re.search(_UNSPLIT_USER, row[0]) for row in regular)
        unsplit |= not wanted.keyed and _mostly(re.search(_UNSPLIT_ITEM, r[1]) for r in regular)
        # A list that always has two cells is a user, set apart from items with spaces between.
        unsplit |= ragged and separator not in _ALWAYS_QUOTED and {*map(len, rows)} == {2}
        prose = separator == " " and not _mostly(2 * sum(map(has_digit, r)) >= len(r) for r in rows)
        return False, splits_many, not cuts_quotes, not unsplit, not prose, evenness

    return max((each for each in SEPARATORS if each in text), key=merit, default=",")


def _mostly(tests: Iterable[object]) -> bool:
    passed = [bool(test) for test in tests]
    return 2 * sum(passed) > len(passed)


def find_dialect(text: str, separator: str, quotes: str, source: str, keyed: bool) -> Dialect:
    """Work out what the quotes of a text mean. `quotes` is the user's option, if they gave it."""
    one_byte = len(separator.encode()) == 1 and separator != " "
    if quotes == "literal" or '"' not in text:
        return Dialect(separator, standard=one_byte)
    if one_byte and _is_standard(text, separator, r'[^"\n]'):
        return Dialect(separator, Quoting.DOUBLED, standard=True)

    dialect = Dialect(separator, _escaping(text, separator))
    strays = [] if quotes else list(_stray_quotes(text, dialect))
    if not strays:
        standard = one_byte and dialect.quoting is Quoting.DOUBLED
        return replace(dialect, standard=standard and _is_standard(text, separator, '[^"]'))

    number = text.count("\n", 0, strays[0]) + 1
    enclosed = sum(cell[1] is not None for cell in dialect.opening_quotes(text))
    if separator not in _ALWAYS_QUOTED and enclosed == len(strays):  # they pair up by chance
        logger.warning("A quote on line %d of %s was read as part of the text.", number, source)
        return Dialect(separator, Quoting.ONE_LINE)
    cure = (
        f"Pass {option('quotes', 'literal')} if quotes are part of the text, or "
        f"{option('quotes', 'enclose')} if fields do span lines."
    )
    if keyed:
        cure = (
            'If it is part of the text, put quotes around its field and write it twice, as "7"" '
            'mug". If the field does span lines, save the file as .xlsx.'
        )
    line = _lines_around(text, strays[0], strays[0])[0]
    raise GraphrecError(
        f"A quote in {source} is not closed on line {number}, {line[:80]!r}, and would swallow the "
        f"rows after it. {cure}"
    )


def _is_standard(text: str, separator: str, enclosed: str) -> bool:
    """Tell whether each cell that opens with a quote has `enclosed` characters, then a quote."""
    mark = rf"\x{ord(separator):02x}"
    cell = rf'(?:"(?:{enclosed}|"")*"| *(?:[^" {mark}\n][^{mark}\n]*)?)'
    # Any line without a quote passes, and often only the header has some.
    start, end = text.rfind("\n", 0, text.find('"')) + 1, text.find("\n", text.rfind('"'))
    lines = pa.scalar(text[start : end if end >= 0 else None], pa.large_binary())
    return bool(pc.match_substring_regex(lines, rf"\A{cell}(?:[{mark}\n]{cell})*\z").as_py())


def _escaping(text: str, separator: str) -> Quoting:
    r"""Take `\"` for a quote within a cell only if that closes every cell, and `""` does not."""

    def closes_all(quoting: Quoting) -> bool:
        return all(cell[1] is not None for cell in Dialect(separator, quoting).opening_quotes(text))

    if '\\"' not in text or "\\" in separator or closes_all(Quoting.DOUBLED):
        return Quoting.DOUBLED
    return Quoting.BACKSLASHED if closes_all(Quoting.BACKSLASHED) else Quoting.DOUBLED


def _stray_quotes(text: str, dialect: Dialect) -> Iterator[int]:
    """Yield the position of each quote that would take rows of the table into one cell.

    A cell may span lines. It is suspect only if most of those lines would pass for rows.
    """
    separator, width = dialect.separator, max(usual_width(dialect.sample(text)), 2)
    left_open = re.compile(r'[^"\n]*+\n\s*+\S')
    for cell in dialect.opening_quotes(text):
        if cell[1] is None:
            if separator in _ALWAYS_QUOTED and left_open.match(text, cell.end()):
                yield cell.start()
        elif "\n" in cell[1] and '"' not in cell[1]:
            first, *later = _lines_around(text, cell.start(), cell.end())
            alike = [_is_row_like(line, first, separator) for line in later if line.strip()]
            if len(first.split(separator)) == width and 2 * sum(alike) > len(alike):
                yield cell.start()


def _is_row_like(line: str, row: str, separator: str) -> bool:
    """Tell whether a line has as many cells as a row, spaced alike, and the same sort of start."""
    marks = (separator, f"{separator} ")  # prose has a space after its commas
    same_start = has_digit(line.partition(separator)[0]) == has_digit(row.partition(separator)[0])
    return same_start and all(line.count(mark) == row.count(mark) for mark in marks)


def _lines_around(text: str, start: int, end: int) -> list[str]:
    line_end = text.find("\n", end)
    return text[text.rfind("\n", 0, start) + 1 : line_end if line_end >= 0 else None].split("\n")
