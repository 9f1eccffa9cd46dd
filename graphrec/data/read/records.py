"""Splitting text into records with Python's CSV parser. A record may span several lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from graphrec.data.read.unpack import MAX_LINE

Row = Sequence[str]
Rows = Sequence[Row]

SAMPLE_ROWS = 500
_FEWEST_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 10, 1 << 20
_LINE = re.compile(r".*\n|.+")
_ENCLOSED = re.compile(r'"((?:[^"]|"")*+)"')


class Sample(NamedTuple):
    """The first records of a text, without the spaces and quotes around their cells."""

    rows: list[list[str]]
    starts: list[int]  # where each record starts in the text, and then where the last one ends


@dataclass(frozen=True)
class Dialect:
    """How a text divides into fields."""

    separator: str  # a space stands for any run of spaces and tabs
    quoted: bool  # whether quotes enclose fields, which may then hold separators and line breaks

    def records(self, text: str) -> Iterator[tuple[list[str], int]]:
        """Yield the cells of each record, and the position in `text` at which it ends."""
        if self.quoted:
            yield from self._quoted_records(text)
            return
        for line in _LINE.finditer(text):
            yield self.split(line[0].removesuffix("\n")), line.end()

    def split(self, line: str) -> list[str]:
        """Split one line at every separator, whether or not it is within quotes."""
        return line.split(None if self.separator == " " else self.separator)

    def sample(self, text: str) -> Sample:
        """Read enough records to tell the layout: 500, or fewer if they are very long."""
        sample = Sample([], [0])
        for cells, end in self.records(text[: 2 * MAX_LINE]):
            cells = [cell.strip() for cell in cells]
            if not self.quoted:
                cells = [unquoted(cell) if cell.startswith('"') else cell for cell in cells]
            sample.rows.append(cells)
            sample.starts.append(end)
            enough = _FEWEST_SAMPLE_ROWS if end > _SAMPLE_CHARACTERS else SAMPLE_ROWS
            if len(sample.rows) >= enough:
                break
        return sample

    def _quoted_records(self, text: str) -> Iterator[tuple[list[str], int]]:
        separator, end = self.separator, 0
        delimiter = separator if len(separator) == 1 else stand_in(text)

        def lines() -> Iterator[str]:
            nonlocal end
            for line in _LINE.finditer(text):
                end = line.end()
                yield line[0].replace(separator, delimiter)

        # The parser's limit is one for the whole process, so it is only ever raised.
        csv.field_size_limit(max(csv.field_size_limit(), min(len(text) + 1, 2**31 - 1)))
        for cells in csv.reader(lines(), delimiter=delimiter, skipinitialspace=True):
            if delimiter != separator:
                cells = [cell.replace(delimiter, separator) for cell in cells]
            yield cells, end


def stand_in(text: str) -> str:
    """Return a character that `text` lacks, for parsers that take no longer separator."""
    return next((c for c in map(chr, range(0x1F, 0x0D, -1)) if c not in text), "\x1f")


def unquoted(cell: str) -> str:
    """Remove the quotes that wrap a whole cell. Any other cell is returned as it is."""
    enclosed = _ENCLOSED.fullmatch(cell)
    return enclosed[1].replace('""', '"') if enclosed else cell


def extent(row: Row) -> int:
    """Count a row's cells up to its last filled one."""
    return next((place for place in range(len(row), 0, -1) if row[place - 1].strip()), 0)


def usual_width(rows: Rows) -> int:
    """Return the commonest number of cells in rows that are not empty; on a tie, the largest."""
    counts = Counter(len(row) for row in rows if any(row))
    return max(counts, key=lambda width: (counts[width], width), default=0)


def has_width(row: Row, width: int) -> bool:
    """Tell whether a row has `width` cells, not counting empty ones past those."""
    return len(row) == width or extent(row) <= width < len(row)


def has_digit(cell: str) -> bool:
    return any(map(str.isdigit, cell))


def code_columns(rows: Rows) -> list[int]:
    """Find the columns of numbers, dates or ids such as `u7`: each filled cell has a digit."""
    columns = enumerate(zip(*rows, strict=False))
    return [n for n, cells in columns if any(cells) and all(map(has_digit, filter(None, cells)))]
