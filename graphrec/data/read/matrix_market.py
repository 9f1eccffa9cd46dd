"""Matrix Market files, in which a row is a user and a column is an item."""

import io
import re
from collections import Counter

import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse

from graphrec.data.read.table import Table
from graphrec.errors import GraphrecError

_BANNER = re.compile(r"(?i)\A\s*%%?MatrixMarket\s")


def looks_like_matrix_market(text: str) -> bool:
    """Tell whether a text starts with the format's banner."""
    return bool(_BANNER.match(text))


def read_matrix_market(text: str, source: str) -> Table:
    """Read the entries above 0. Ids count from 1, as in the file, and values are ratings."""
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
    return Table(pd.DataFrame(dict(enumerate(cells))), names, "Matrix Market", dropped=dropped)
