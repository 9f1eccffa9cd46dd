"""The two text formats that list a sparse matrix's entries: libFM's and Matrix Market."""

import io
import re
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import scipy.io
import scipy.sparse

from graphrec.core.features.field import WEIGHTED
from graphrec.data.read.dialect import split_text
from graphrec.data.read.table import MAX_COLUMNS, Table
from graphrec.errors import GraphrecError

_BANNER = re.compile(r"(?i)\A\s*%%?MatrixMarket\s")
_LIBFM_LINE = re.compile(r"\s*[+-]?[\d.]+([ \t]+\d+:[-+\d.e]+)+[ \t]*(\n|$)")


def sparse_format(text: str) -> str | None:
    """Tell from its first line whether a text is `mtx` or `libfm`."""
    if _BANNER.match(text):
        return "mtx"
    return "libfm" if _LIBFM_LINE.match(text[:100_000]) else None


def read_libfm(text: str, context: tuple[str, ...] | None, source: str) -> Table:
    """Read lines of `label index:value ...` as a column of labels, followed by fields.

    If every row has as many features, each position has its own indices and all values are 1,
    each position is a field. Otherwise all features form one weighted field. For rows that a
    trained model is to score, `context` names the fields that it was trained on.
    """
    lines = pc.utf8_trim_whitespace(split_text(text, "\n"))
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
    return Table(source, frame, ["label", *names], "libFM", labelled=True)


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


def read_matrix_market(text: str, source: str) -> Table:
    """Read the entries above 0 as users, items and ratings. Ids count from 1, as in the file."""
    content = f"{re.sub(_BANNER, '%%MatrixMarket ', text, count=1).strip()}\n".encode()
    try:
        if b"\0" in content:
            raise ValueError("it is not plain text")
        rows, columns, entries, layout, field, _ = scipy.io.mminfo(io.BytesIO(content))
        # SciPy takes memory for all that the size line promises, before it reads any entry.
        if (rows * columns if layout == "array" else entries) > 2 * len(content):
            raise ValueError("it has fewer entries than its size line says")
        if field == "complex":
            raise ValueError("its entries are complex numbers")
        if not rows * columns:
            raise ValueError("it has no entries")
        matrix = scipy.sparse.coo_array(scipy.io.mmread(io.BytesIO(content)))
    except (ValueError, OverflowError, RuntimeError) as error:
        raise GraphrecError(
            f"Cannot read {source} as Matrix Market: {str(error).rstrip('.')}. Write it again "
            "with scipy.io.mmwrite, or as CSV with the columns user and item."
        ) from None
    kept = matrix.data > 0
    cells = [ids[kept].astype(np.int64) + 1 for ids in (matrix.row, matrix.col)]
    cells += [] if field == "pattern" else [matrix.data[kept]]
    dropped = Counter({"not above 0": int((~kept).sum())})
    names = ["user", "item", "rating"][: len(cells)]
    frame = pd.DataFrame(dict(enumerate(cells)))
    return Table(source, frame, names, "Matrix Market", dropped=dropped)
