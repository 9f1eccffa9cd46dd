"""One field of a click model: its kind, its vocabulary, and how its cells become features."""

import re
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from graphrec.core.features.values import NO_VALUE
from graphrec.errors import GraphrecError

WEIGHTED = "features:libfm"  # the column of libFM rows that do not line up as fields

_BUCKETS = 32
_MANY_VALUES = 1000
_NAMES_A_CODE = r"(?i:(^|[\W_])(id|code|zip)|zipcode|postcode|:token)$|[a-z](Id|ID|Code)$"


@dataclass(frozen=True)
class Field:
    """`values` is the vocabulary, or for numbers the lower end of each bucket."""

    name: str
    side: str  # user, item or context
    kind: str  # id, category, number, list or weighted
    values: list
    usual: str = ""  # the most common cell, which stands in for a context when ranking

    @classmethod
    def fit(cls, name: str, side: str, cells: pd.Series, categorical: bool) -> Self:
        """Work out the field from its training cells, which are text."""
        counts = cells.value_counts(sort=False)
        counts = counts[counts > 0]
        counts = counts.set_axis(counts.index.astype(str)).sort_index()
        usual = counts.idxmax() if len(counts) else ""
        filled = counts[counts.index != ""]
        kind = "category" if categorical else _kind(name, filled.index)
        if kind == "number":
            return cls(name, side, kind, _bucket_edges(filled), usual)
        if kind == "category" and side == "context" and len(filled) > _MANY_VALUES:
            filled = filled[filled > 1]  # values seen once train the slot for unknown ones
        tokens = cls(name, side, kind, []).tokens(filled.index)["token"]
        return cls(name, side, kind, sorted(set(tokens) - {""}), usual)

    def tokens(self, cells: pd.Index) -> pd.DataFrame:
        """Split cells into features: each one's `token` and `weight`, indexed by its cell."""
        token = pd.Series(cells, dtype=str)
        if self.kind not in ("list", "weighted"):
            return pd.DataFrame({"token": token, "weight": 1.0})
        spaced = self.kind == "weighted" or self.name.endswith(":token_seq")
        token = token.str.split(None if spaced else "|").explode()
        token = token.fillna("").astype(str).str.strip()
        if self.kind == "list":
            lengths = token.groupby(level=0).transform("size")
            return pd.DataFrame({"token": token, "weight": 1 / lengths})
        value = token.str.replace(r"^[^:]*:?", "", regex=True).mask(token == "", "1")
        weight = pd.to_numeric(value, errors="coerce")
        if (wrong := ~np.isfinite(weight)).any():
            raise GraphrecError(f"{token[wrong].iloc[0]!r} is not libFM's index:value.")
        return pd.DataFrame({"token": token.str.replace(":.*", "", regex=True), "weight": weight})

    def places(self, tokens: pd.Series) -> np.ndarray:
        """Find each token's place among `values`, or -1 for a blank or an unseen one."""
        if self.kind != "number":
            return pd.Index(self.values, dtype=str).get_indexer(tokens)
        numbers = _numbers(pd.Index(tokens))
        buckets = np.searchsorted(self.values, numbers, side="right").clip(1) - 1
        return np.where(np.isfinite(numbers), buckets, -1)


def _numbers(cells: pd.Index) -> np.ndarray:
    return pd.to_numeric(cells.str.replace(",", "."), errors="coerce").to_numpy(float)


def _kind(name: str, cells: pd.Index) -> str:
    if name == WEIGHTED:
        return "weighted"
    if name.endswith(":token_seq") or cells.str.contains("|", regex=False).any():
        return "list"
    cells = cells[~cells.str.lower().isin(NO_VALUE)]
    is_code = re.search(_NAMES_A_CODE, name) or cells.str.match(r"0\d").any()
    are_numbers = len(cells) and np.isfinite(_numbers(cells)).all()
    return "number" if are_numbers and not is_code else "category"


def _bucket_edges(counts: pd.Series) -> list[float]:
    """Give each number a bucket, or if there are many, give each bucket an equal share of rows."""
    numbers = _numbers(counts.index)
    finite = np.isfinite(numbers)
    edges = np.unique(numbers[finite])
    if len(edges) > _BUCKETS:
        rows = np.repeat(numbers[finite], counts[finite])
        edges = np.unique(np.quantile(rows, np.arange(_BUCKETS) / _BUCKETS, method="lower"))
    return edges.tolist()
