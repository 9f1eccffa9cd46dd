"""Questions about what a column holds. Most are answered from a sample, and so cost little."""

import re
from collections.abc import Container
from typing import Any

import numpy as np
import pandas as pd

from graphrec.core.features.values import NO_VALUE, id_text, numbers, texts
from graphrec.data.read.table import Table
from graphrec.data.schema.times import are_dates

_SAMPLE = 200
_MOSTLY = 0.9
_SAYS_TIME = re.compile(
    r"(?i:time|date|stamp|epoch|created|datum|zeit|fecha|[a-z]{4}ed$|^column \d+$"
    r"|(^|[\W_])(t|ts|dt|dat|at|on|day|when)($|[\W_]))|[a-z](At|On|Ts)$"
)


def thinned(rows: Any) -> Any:
    """Take a few hundred rows, from all over a column or a DataFrame."""
    return rows.iloc[:: max(1, len(rows) // _SAMPLE)]


def sample(column: pd.Series) -> list[str]:
    """Take some cells from all over a column, as text. Blank ones are left out."""
    cells = thinned(column).dropna().tolist()
    return [text for cell in cells if (text := as_text(cell))]


def as_text(cell: object) -> str:
    """Spell one cell. A list or an object gets a stand-in that matches no pattern."""
    return "[…]" if isinstance(cell, list | dict | np.ndarray) else id_text(cell).strip()


def count_known(column: pd.Series, known: Container[str]) -> int:
    """Count a column's distinct values that are among the `known` ids."""
    return sum(text in known for text in texts(column).cat.categories.tolist())


def are_row_numbers(column: pd.Series) -> bool:
    """Tell whether a column counts up by one from 0 or 1, over at least three rows."""
    head = [as_text(cell) for cell in column.iloc[:3].tolist()]
    if head not in (["0", "1", "2"], ["1", "2", "3"]):
        return False
    return bool((np.diff(numbers(column, "", strict=False)) == 1).all())


def are_counts(column: pd.Series, most: int = 100) -> bool:
    """Tell whether nearly all of a column is small numbers, as counts and ratings are."""
    cells = sample(column)
    small = [bool(re.fullmatch(r"-?(0|[1-9]\d{0,2})(\.\d+)?", cell)) for cell in cells]
    counts = sum(fits and float(cell) <= most for cell, fits in zip(cells, small, strict=True))
    return counts >= _MOSTLY * len(cells) > 0


def are_fractions(column: pd.Series) -> bool:
    """Tell whether a column has numbers with decimals, as prices do and ids do not."""
    return any(re.fullmatch(r"-?\d*[.,]\d+", cell) for cell in sample(column))


def is_blank(column: pd.Series) -> bool:
    """Tell whether every cell is empty."""
    return not sample(column) and bool((texts(column) == "").all())


def is_mostly_filled(column: pd.Series, ids: list[pd.Series]) -> bool:
    """Tell whether nearly every row that has its `ids` has a value. One of several may lack it."""
    rows = thinned(column)
    counted = np.ones(len(rows), bool)
    for side in ids:
        counted &= np.asarray(texts(thinned(side)) != "")
    filled = sum(cell.lower() not in NO_VALUE for cell in sample(rows[counted]))
    total = len(thinned(rows[counted]))
    return filled >= _MOSTLY * total or filled == total - 1 > 1


def repeats(column: pd.Series) -> bool:
    """Tell whether some value comes in more than one row."""
    cells = texts(column)
    return bool(cells[cells != ""].duplicated().any())


def determines(column: pd.Series, other: pd.Series) -> bool:
    """Tell whether nearly every value of a column goes with just one value of the other."""
    pairs = pd.DataFrame({"key": texts(column), "value": texts(other)}).drop_duplicates()
    keys = pairs["key"][(pairs["key"] != "") & (pairs["value"] != "")]
    return keys.nunique() >= _MOSTLY * len(keys)


def holds_dates(table: Table, place: int, spelling: str) -> bool:
    """Tell whether a column holds dates, in any usual form or in the given `spelling`."""
    column = table.frame[place]
    if pd.api.types.is_datetime64_any_dtype(column):
        return bool(column.notna().any())
    return are_dates(sample(column), bool(_SAYS_TIME.search(table.names[place])), spelling)
