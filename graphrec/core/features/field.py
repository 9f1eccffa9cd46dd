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
        counts = pd.Series(counts.to_numpy(), counts.index.astype(str))[counts.to_numpy() > 0]
        counts = counts.sort_index()
        usual, filled = (counts.idxmax() if len(counts) else ""), counts[counts.index != ""]
        kind = "category" if categorical else _kind(name, filled.index)
        if kind == "number":
            numbers = _numbers(filled.index)
            present = np.isfinite(numbers)
            edges = np.unique(numbers[present])
            if len(edges) > _BUCKETS:  # equal shares suit heavy tails as well as anything else
                sample = np.repeat(numbers[present], filled[present])
                edges = np.quantile(sample, np.arange(_BUCKETS) / _BUCKETS, method="lower")
            return cls(name, side, kind, np.unique(edges).tolist(), usual)
        if kind == "category" and side == "context" and len(filled) > _MANY_VALUES:
            filled = filled[filled > 1]  # values seen once train the slot for unknown ones
        tokens = cls(name, side, kind, []).tokens(filled.index)["token"]
        return cls(name, side, kind, sorted(set(tokens) - {""}), usual)

    def tokens(self, cells: pd.Index) -> pd.DataFrame:
        """The `token` and `weight` of each feature, indexed by the position of its cell."""
        token = pd.Series(cells, dtype=str)
        if self.kind not in ("list", "weighted"):
            return pd.DataFrame({"token": token, "weight": 1.0})
        spaced = self.kind == "weighted" or self.name.endswith(":token_seq")
        token = (
            token.str.split(None if spaced else "|").explode().fillna("").astype(str).str.strip()
        )
        if self.kind == "list":
            return pd.DataFrame(
                {"token": token, "weight": 1 / token.groupby(level=0).transform("size")}
            )
        value = token.str.replace(r"^[^:]*:?", "", regex=True).mask(token == "", "1")
        weight = pd.to_numeric(value, errors="coerce")
        if (wrong := ~np.isfinite(weight)).any():
            raise GraphrecError(f"{token[wrong].iloc[0]!r} is not libFM's index:value.")
        return pd.DataFrame({"token": token.str.replace(":.*", "", regex=True), "weight": weight})

    def places(self, tokens: pd.Series) -> np.ndarray:
        """Each token's place among `values`, and -1 for a blank or an unseen one."""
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
    coded = re.search(_NAMES_A_CODE, name) or cells.str.match(r"0\d").any()
    return (
        "number" if len(cells) and not coded and np.isfinite(_numbers(cells)).all() else "category"
    )
