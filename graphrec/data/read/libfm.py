"""libFM's layout: a label, then `index:value` for each feature."""

import re

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from graphrec.core.features.field import WEIGHTED
from graphrec.data.read.table import MAX_COLUMNS, Table
from graphrec.errors import GraphrecError


def looks_like_libfm(text: str) -> bool:
    """Tell whether the first line is a number followed by `index:value` pairs."""
    return bool(re.match(r"\s*[+-]?[\d.]+([ \t]+\d+:[-+\d.e]+)+[ \t]*(\n|$)", text[:100_000]))


def read_libfm(text: str, context: tuple[str, ...] | None, source: str) -> Table:
    """Read libFM rows as a column of labels, followed by fields.

    If every row has as many features, each position has its own indices and all values are 1,
    each position is a field. Otherwise all features form one weighted field. For rows that a
    trained model is to score, `context` names the fields that it was trained on.
    """
    lines = pc.utf8_trim_whitespace(pa.array(text.split("\n"), pa.large_string()))
    lines = lines.filter(pc.not_equal(lines, ""))
    tokens = pc.utf8_split_whitespace(lines)
    label = pc.list_element(tokens, 0).to_pandas()
    fields = None if context and WEIGHTED in context else _fields(tokens, disjoint=context is None)
    if fields is not None:
        names = [f"field {number}:token" for number in range(1, len(fields) + 1)]
    elif context and WEIGHTED not in context:
        raise GraphrecError(f"Each row of {source} must have one index:1 for each of the fields.")
    else:
        names, fields = [WEIGHTED], [lines.to_pandas().str.replace(r"^\S+\s*", "", regex=True)]
    frame = pd.DataFrame(dict(enumerate([label, *fields])))
    return Table(frame, ["label", *names], "libFM", labelled=True)


def _fields(tokens: pa.Array, disjoint: bool) -> list[pd.Series] | None:
    """Return the indices at each position, or None if the features do not line up as fields."""
    widths = pc.list_value_length(tokens).unique().to_pylist()
    if len(widths) != 1 or widths[0] > MAX_COLUMNS:
        return None
    columns = [pc.list_element(tokens, place).to_pandas() for place in range(1, widths[0])]
    distinct = pd.Series([cell for column in columns for cell in column.unique()], dtype=str)
    if not distinct.str.fullmatch(r"\d+:1(\.0*)?").all() or (disjoint and not distinct.is_unique):
        return None
    return [column.str.replace(":.*", "", regex=True) for column in columns]
