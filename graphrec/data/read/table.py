"""A table as it was read, before its columns get roles, and the limits on its size."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from graphrec.errors import TooLarge

MALFORMED, NOT_JSON = "wrong number of fields", "not a JSON object"

MAX_ROWS = 500_000_000
MAX_COLUMNS = 20_000  # more than a spreadsheet can hold
_MAX_SPARSE_CELLS, _LEAST_FILLED = 20_000_000, 0.01


@dataclass
class Table:
    """The cells of a file, the names of its columns, and what was left out while reading it."""

    frame: pd.DataFrame  # its columns are numbered from 0
    names: list[str]
    format: str
    guess: str | None = None  # the layout that was assumed, if there was no header
    dropped: Counter[str] = field(default_factory=Counter)  # rows left out, by cause
    labelled: bool = False  # the layout itself says that the first column is a label
    lengths: tuple[int, ...] = ()  # the number of rows from each source, if several were joined

    def malformed(self) -> int:
        """Count the rows that were left out because they could not be parsed."""
        return self.dropped[MALFORMED] + self.dropped[NOT_JSON]

    def describe(
        self, columns: dict[str, str], dropped: Counter[str], merged: int
    ) -> dict[str, Any]:
        """Report how the table was read, given the final counts of dropped and merged rows."""
        return {
            "format": self.format,
            "guess": self.guess,
            "columns": columns,
            "rows": len(self.frame) + self.dropped.total(),
            "dropped": dict(+dropped),
            "merged": merged,
        }


def require_rows(count: int, source: object) -> None:
    """Refuse a table with more rows than the limit."""
    if count > MAX_ROWS:
        raise TooLarge(f"{source} has over {MAX_ROWS:,} rows, which is the limit. Select fewer.")


def require_columns(count: int, source: str) -> None:
    """Refuse a table with more columns than the limit."""
    if count > MAX_COLUMNS:
        raise TooLarge(
            f"{source} has over {MAX_COLUMNS:,} columns, which is the limit. Save only the columns "
            "that are needed, with a row for each interaction."
        )


def require_filled(rows: int, columns: int, filled: int, source: str) -> None:
    """Refuse a few scattered cells that would take a huge table to hold."""
    if rows * columns > max(_MAX_SPARSE_CELLS, filled / _LEAST_FILLED):
        raise TooLarge(
            f"{source} spreads {filled:,} values over {rows:,} rows and {columns:,} columns, and "
            f"the limit is {_MAX_SPARSE_CELLS:,} cells where under {_LEAST_FILLED:.0%} are filled. "
            "Save only the table, without any cells that lie far from it."
        )
