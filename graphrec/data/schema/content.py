"""What a column holds: its ids, and tests of its content that mostly need only a sample."""

import re
from collections.abc import Collection, Container
from typing import Any

import numpy as np
import pandas as pd

from graphrec.core.features import values
from graphrec.core.features.values import id_text, texts
from graphrec.core.ids import own_spelling
from graphrec.data.read.table import Table
from graphrec.data.schema.times import are_dates
from graphrec.errors import GraphrecError

_SAMPLE = 200
_MOSTLY = 0.9
_SAYS_TIME = re.compile(
    r"(?i:time|date|stamp|epoch|created|datum|zeit|fecha|[a-z]{4}ed$|^column \d+$"
    r"|(^|[\W_])(t|ts|dt|dat|at|on|day|when)($|[\W_]))|[a-z](At|On|Ts)$"
)


def read_ids(column: pd.Series, name: str, missing: Collection[str] = ()) -> pd.Series:
    """Read a column of ids as categorical text, in which those that are `missing` are blank."""
    cells = values.ids(column, name)
    written = cells.cat.categories
    ids = _unwrapped(written)
    ids = ids.where(~ids.isin([r"\N", *missing]), "")  # database dumps write \N for NULL
    if (rounded := ids.str.fullmatch(r"\d([.,]\d+)?[eE]\+\d\d")).any():
        raise GraphrecError(
            f"Column {name!r} has ids that a spreadsheet has rounded, such as {ids[rounded][0]!r}, "
            "so that different ids would count as one. Export the column again, as text."
        )
    if ids.equals(written):
        return cells
    codes, distinct = pd.factorize(ids)
    return pd.Series(pd.Categorical.from_codes(codes[cells.cat.codes], distinct), column.index)


def _unwrapped(ids: pd.Index) -> pd.Index:
    """Read `="007"` as `007`. Exports write that to keep a spreadsheet from making it a number."""
    if not ids.str.startswith('="').any():
        return ids
    return ids.str.replace(r'^="([^"]*)"$', r"\1", regex=True).str.strip()


def count_known(column: pd.Series, known: Container[str]) -> int:
    """Count a column's distinct values that are among the `known` ids."""
    distinct = _unwrapped(texts(column).cat.categories)
    return sum(own_spelling(text, known) in known for text in distinct.tolist())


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


def are_row_numbers(column: pd.Series) -> bool:
    """Tell whether a column counts up by one from 0 or 1, over at least three rows."""
    head = [as_text(cell) for cell in column.iloc[:3].tolist()]
    if head not in (["0", "1", "2"], ["1", "2", "3"]):
        return False
    return bool((np.diff(values.numbers(column, "", strict=False)) == 1).all())


def are_counts(column: pd.Series, most: int = 100) -> bool:
    """Tell whether nearly all of a column is small numbers, as counts and ratings are."""
    cells = sample(column)
    numbers = [float(cell) for cell in cells if re.fullmatch(r"-?(0|[1-9]\d{0,2})(\.\d+)?", cell)]
    return sum(number <= most for number in numbers) >= _MOSTLY * len(cells) > 0


def is_blank(column: pd.Series) -> bool:
    return not sample(column) and bool((texts(column) == "").all())


def repeats(column: pd.Series) -> bool:
    """Tell whether some value comes in more than one row."""
    cells = texts(column)
    return bool(cells[cells != ""].duplicated().any())


def determines(column: pd.Series, other: pd.Series, share: float = _MOSTLY) -> bool:
    """Tell whether a column's values, or a `share` of them, each go with one value of the other."""
    pairs = pd.DataFrame({"key": texts(column), "value": texts(other)}).drop_duplicates()
    keys = pairs["key"][(pairs["key"] != "") & (pairs["value"] != "")]
    return keys.nunique() >= share * len(keys)


def unsold(quantities: pd.Series, in_use: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Mark the rows with a negative quantity, and those with a quantity of 0.

    A column with nothing but 0s and blanks marks no row, unless it is known to be `in_use`.
    """
    cells = texts(quantities)
    distinct = cells.cat.categories
    zero = np.asarray(distinct.str.fullmatch(r"[-−+(]?(0+[.,]?0*|[.,]0+)\)?"))
    zero = zero & (in_use or distinct.str.contains("[1-9]").any())
    return values.is_negative(cells), zero[cells.cat.codes]


def holds_dates(table: Table, place: int, spelling: str = "") -> bool:
    """Tell whether a column holds dates, in any usual form or in the given `spelling`."""
    column = table.frame[place]
    if pd.api.types.is_datetime64_any_dtype(column):
        return bool(column.notna().any())
    return are_dates(sample(column), bool(_SAYS_TIME.search(table.names[place])), spelling)
