"""A table of features as TF-IDF vectors, so that text and categories are compared alike."""

import re
from itertools import pairwise

import numpy as np
import pandas as pd
import scipy.sparse

from graphrec.core.features import values
from graphrec.core.ids import Ids

MOST_TERMS = 4096
_MOST_LETTERS = 1000  # of a cell
_BINS = 8
_STEM = 4
# Chinese and Japanese put no spaces between words, so each character counts as one.
_WORD = r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_\u3040-\u30ff\u3400-\u9fff]+"


class Vocabulary:
    """The commonest terms that some ids share, and each id's row of `vectors`, of length up to 1.

    The terms of a text are its words, their first four letters and its pairs of neighbouring
    words. A number's term is its octile, unless its column is `categorical`.
    """

    def __init__(self, ids: Ids, categorical: tuple[str, ...] = ()) -> None:
        assert ids.features is not None
        self._features = ids.features
        self._segments = segment_values(ids.features, categorical)
        present, terms = _term_matrix(self._segments.reindex(ids.text).fillna(""))
        counts = present.sum(0)
        self._documents, self._counts = len(ids), pd.Series(counts, terms)
        shared = min(MOST_TERMS, int((counts > 1).sum()))
        self._kept = terms[np.argsort(-counts, kind="stable")[:shared]]
        self.vectors = self._tf_idf(present, terms)

    def describe(self, rows: pd.DataFrame) -> scipy.sparse.csr_array:
        """Compute the vectors of further rows."""
        rows = rows.reindex(columns=self._features.columns).fillna("").astype(str)
        return self._tf_idf(*_term_matrix(rows.apply(self._as_segments)))

    def _as_segments(self, cells: pd.Series) -> pd.Series:
        """Replace numbers by the octile of the next known number, if their column has octiles."""
        known, segments = self._features[cells.name], self._segments[cells.name]
        if known.equals(segments):
            return cells
        old, new = (values.numbers(each, "", strict=False) for each in (known, cells))
        order = old.argsort()[: np.isfinite(old).sum()]
        nearest = order[old[order].searchsorted(new).clip(max=len(order) - 1)]
        return pd.Series(segments.to_numpy()[nearest], cells.index).where(np.isfinite(new), "")

    def _tf_idf(self, present: scipy.sparse.csr_array, terms: pd.Index) -> scipy.sparse.csr_array:
        counts = self._counts.reindex(terms, fill_value=1).to_numpy()
        weighted = present * np.sqrt(1 + np.log(self._documents / counts))
        # A term that is left out still lengthens its row: that row is less like any other.
        lengths = np.sqrt((weighted * weighted).sum(1)).clip(1e-9)
        unit = (weighted / lengths[:, None]).tocoo()
        columns = self._kept.get_indexer(terms)[unit.col]
        kept = columns >= 0
        entries = unit.data[kept], (unit.row[kept], columns[kept])
        return scipy.sparse.csr_array(entries, (unit.shape[0], len(self._kept)), np.float32)


def _term_matrix(table: pd.DataFrame) -> tuple[scipy.sparse.csr_array, pd.Index]:
    """Mark each row's terms, and name them. Each column has terms of its own."""
    blocks, names = [], []
    for number, name in enumerate(table):
        codes, distinct = pd.factorize(table[name])
        terms = pd.Series([_terms(text) for text in distinct], dtype=object).explode().dropna()
        columns, vocabulary = pd.factorize(terms)
        entries = np.ones(len(terms), np.float32), (terms.index, columns)
        blocks.append(scipy.sparse.csr_array(entries, (len(distinct), len(vocabulary)))[codes])
        names += [f"{number} {term}" for term in vocabulary]
    return scipy.sparse.hstack(blocks, format="csr"), pd.Index(names, dtype=object)


def segment_values(table: pd.DataFrame, categorical: tuple[str, ...] = ()) -> pd.DataFrame:
    """Replace each column of many numbers by its octiles, such as `19 to 24`."""
    labels = set(map(values.plain, categorical))
    return table.apply(
        lambda cells: cells if values.plain(cells.name) in labels else _binned(cells)
    )


def _binned(cells: pd.Series) -> pd.Series:
    """Name each cell's octile, unless the column has text or only a few values."""
    numbers = pd.Series(values.numbers(cells, "", strict=False), cells.index)
    blank = cells.str.lower().isin(values.NO_VALUE)
    if numbers.isna().ne(blank).any() or numbers.nunique() <= _BINS:
        return cells
    bins = numbers.groupby(np.ceil(numbers.rank(pct=True) * _BINS))
    low, high = (bins.transform(end).map("{:g}".format) for end in ("min", "max"))
    return (low + " to " + high).where(~blank, "")


def _terms(text: str) -> list[str]:
    words = re.findall(_WORD, text[:_MOST_LETTERS].casefold())
    stems = [f"{word[:_STEM]}*" for word in words if len(word) >= _STEM]
    return list(dict.fromkeys([*words, *stems, *map(" ".join, pairwise(words))]))
