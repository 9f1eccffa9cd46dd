"""Cells as ids, numbers and labels."""

import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from graphrec.errors import GraphrecError, option

# Among numbers and times these mean a blank. Among ids they are ids.
NO_VALUE = ("", "na", "n/a", "#n/a", "nan", "nat", "null", "none", "-", "?")

_LONG, _DIGITS_IN_64_BITS = 100_000, 18
_LABELS = {
    **dict.fromkeys(("1", "+1", "1.0", "true", "yes"), True),
    **dict.fromkeys(("0", "0.0", "-1", "-1.0", "false", "no"), False),
}


def plain(name: str) -> str:
    """Reduce a column's name, so that `Customer Id` and RecBole's `customer_id:token` match."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name.strip().casefold())


def id_text(value: Any) -> str:
    """Spell a typed value as an id. The numbers 7 and 7.0 both give `"7"`."""
    if isinstance(value, str):
        return value
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def texts(column: pd.Series) -> pd.Series:
    """Turn a column into categorical text without padding, and "" where it is missing.

    The work is done once for each distinct value.
    """
    try:
        codes, distinct = _factorized(column)
    except TypeError:  # lists or objects in the cells
        codes, distinct = pd.factorize(column.map(repr))
    if not isinstance(distinct.dtype, pd.StringDtype):
        distinct = pd.Index([id_text(value) for value in distinct.tolist()], dtype=str)
    merged, categories = pd.factorize(distinct.str.strip().append(pd.Index([""], dtype=str)))
    cells = pd.Categorical.from_codes(merged.astype(np.int32)[codes], categories, validate=False)
    return pd.Series(cells, index=column.index)


def used_categories(column: pd.Series) -> np.ndarray:
    """Mark the categories that occur in a categorical column."""
    used = np.zeros(len(column.array.categories) + 1, bool)  # the last is for a missing value
    used[column.array.codes] = True
    return used[:-1]


def _factorized(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """`pd.factorize`, with short cuts for long columns of categories or of whole numbers."""
    if len(column) < _LONG:
        return pd.factorize(column)
    if isinstance(column.dtype, pd.CategoricalDtype) and used_categories(column).all():
        return column.array.codes, column.array.categories
    in_arrow = getattr(column.dtype, "storage", "") == "pyarrow"
    numbers = as_whole_numbers(pa.array(column)) if in_arrow else None
    return pd.factorize(column) if numbers is None else _factorized_numbers(numbers)


def as_whole_numbers(cells: Any) -> Any:
    """Return full cells of digits as numbers, unless that would turn `007` into `7`. Or None."""
    if cells.null_count or not len(cells):
        return None
    if pa.types.is_integer(cells.type):
        return cells
    if not (pa.types.is_large_string(cells.type) or pa.types.is_string(cells.type)):
        return None
    if not all(pc.all(pc.ascii_is_decimal(part)).as_py() for part in (cells[:100], cells)):
        return None
    lengths = pc.binary_length(cells)
    padded = pc.and_(pc.starts_with(cells, "0"), pc.greater(lengths, 1))
    if pc.max(lengths).as_py() > _DIGITS_IN_64_BITS or pc.any(padded).as_py():
        return None
    return cells.cast(pa.int64())


def _factorized_numbers(numbers: Any) -> tuple[np.ndarray, pd.Index]:
    if pc.min(numbers).as_py() >= 0 and (largest := pc.max(numbers).as_py()) < len(numbers):
        cells, used = np.asarray(numbers), np.zeros(largest + 1, bool)  # a table beats a hash
        used[cells] = True
        codes, distinct = (used.cumsum(dtype=np.int32) - 1)[cells], pa.array(used.nonzero()[0])
    else:
        coded = pa.chunked_array(pc.dictionary_encode(numbers)).chunks
        codes = np.concatenate([chunk.indices.to_numpy() for chunk in coded])
        distinct = coded[-1].dictionary
    return codes, pd.Index(distinct.cast(pa.string()).to_pandas(), dtype=str)


def feature_texts(column: pd.Series) -> pd.Series:
    """As `texts`, with a list in a cell spelled `a|b`."""
    if column.dtype == object:
        several = (list, tuple, set, np.ndarray)
        column = column.map(lambda c: "|".join(map(id_text, c)) if isinstance(c, several) else c)
    return texts(column)


def ids(column: pd.Series, name: str) -> pd.Series:
    """Turn a column of ids into text. Refuse what cannot be the ids that the user meant."""
    if pd.api.types.is_float_dtype(column):
        exact = 2.0 ** (24 if column.dtype.itemsize == 4 else 53)
        if column.abs().max() >= exact:
            raise GraphrecError(
                f"Column {name!r} holds ids as floats too large to tell apart. Load it as text."
            )
    if column.dtype == object and column.map(type).isin([list, dict, set, np.ndarray]).any():
        raise GraphrecError(f"Column {name!r} holds lists. Give one interaction in each row.")
    cells = texts(column)
    distinct = cells.cat.categories
    if (broken := distinct.str.contains("\n", regex=False)).any():
        raise GraphrecError(
            f"An id in column {name!r} spans lines: {distinct[broken][0][:80]!r}. Mend it, or if "
            f"a stray quote joined them, pass {option('quotes', 'literal')}."
        )
    return cells


def numbers(column: pd.Series, name: str, strict: bool) -> np.ndarray:
    """Read a column as floats, with a decimal comma or point. A blank is NaN.

    So is any other text, unless `strict`, when it is an error.
    """
    cells = texts(column)
    distinct = cells.cat.categories
    values = pd.to_numeric(distinct.str.replace(",", ".").str.replace("−", "-"), errors="coerce")
    if strict:
        wrong = (values.isna() & ~distinct.str.lower().isin(NO_VALUE)) | _in_doubt(distinct)
        if wrong.any():
            raise GraphrecError(
                f"{distinct[wrong][0]!r} in column {name!r} is not a plain number. Write it like "
                "1234.5, or choose another column."
            )
    return values.to_numpy(float)[cells.cat.codes]


def _in_doubt(cells: pd.Index) -> np.ndarray:
    """Mark the numbers such as `3,125` that may be thousands, going by the column's other cells."""

    def grouped_by(mark: str) -> np.ndarray:
        return np.asarray(cells.str.fullmatch(rf"[-−]?[1-9]\d{{0,2}}[{mark}]\d{{3}}"))

    def has_decimal(mark: str) -> bool:
        return (cells.str.fullmatch(rf"[-−]?\d*[{mark}]\d+") & ~grouped_by(mark)).any()

    if not has_decimal(","):
        return grouped_by(",")
    return grouped_by(".,") if has_decimal(".") else grouped_by(".")


def is_negative(column: pd.Series) -> np.ndarray:
    """Mark the negative numbers, in any of the ways that accounts write them: -5, 5- or (5)."""
    cells = texts(column)
    negative = cells.cat.categories.str.fullmatch(r"[-−(].*[1-9].*|.*[1-9].*-")
    return np.asarray(negative)[cells.cat.codes]


def labels(column: pd.Series) -> pd.Series | None:
    """Read 1 and 0, true and false, or yes and no as booleans. Any other column gives None."""
    cells = texts(column)
    distinct = [text.lower() for text in cells.cat.categories]
    three_levels = {"-1", "0", "1"} <= {text.removesuffix(".0") for text in distinct}
    if three_levels or not set(distinct) <= {*_LABELS, ""}:
        return None
    values = pd.array([_LABELS.get(text) for text in distinct], dtype="boolean")
    return pd.Series(values.take(cells.cat.codes.to_numpy()), index=column.index)
