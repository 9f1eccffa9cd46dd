"""Making the DataFrame of a list quickly: the usual constructor takes longer than ranking one."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

_COLUMNS = pd.Index(["user", "rank", "item", "score", "fallback"])
_PLACES = np.arange(len(_COLUMNS)).reshape(-1, 1)
_TEXT = _COLUMNS.dtype  # Arrow's strings from pandas 3 on, and objects before

try:
    from pandas.api.internals import create_dataframe_from_blocks
except ImportError:  # pandas 2
    create_dataframe_from_blocks = None


def list_frame(
    users: Any, ranks: np.ndarray, items: Any, scores: np.ndarray, fallback: np.ndarray
) -> pd.DataFrame:
    """Return the rows as `user, rank, item, score, fallback`, without copying the arrays."""
    columns = (_text(users), ranks, _text(items), scores, fallback)
    if create_dataframe_from_blocks is None:
        named = dict(zip(_COLUMNS.tolist(), columns, strict=True))
        return pd.DataFrame(named, pd.RangeIndex(len(ranks)), copy=False)
    blocks = [column[None] if isinstance(column, np.ndarray) else column for column in columns]
    placed = list(zip(blocks, _PLACES, strict=True))
    return create_dataframe_from_blocks(placed, pd.RangeIndex(len(ranks)), _COLUMNS.view())


def _text(values: Any) -> Any:
    if not isinstance(_TEXT, pd.StringDtype) or _TEXT.storage != "pyarrow":
        return np.asarray(values, object)
    return pd.arrays.ArrowStringArray(pa.array(values, pa.large_string()), dtype=_TEXT)
