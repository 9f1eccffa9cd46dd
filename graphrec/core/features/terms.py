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


def term_vectors(ids: Ids, categorical: tuple[str, ...] = ()) -> scipy.sparse.csr_array:
    """Describe each id by a row of at most unit length, over the commonest shared terms.

    The terms of a text are its words, their first four letters and its pairs of neighbouring
    words. A number's term is its octile, unless its column is `categorical`.
    """
    assert ids.features is not None
    table = segment_values(ids.features, categorical).reindex(ids.text).fillna("")
    blocks = []
    for name in table:
        codes, distinct = pd.factorize(table[name])
        terms = pd.Series([_terms(text) for text in distinct], dtype=object).explode().dropna()
        columns, vocabulary = pd.factorize(terms)
        entries = np.ones(len(terms), np.float32), (terms.index, columns)
        blocks.append(scipy.sparse.csr_array(entries, (len(distinct), len(vocabulary)))[codes])
    present = scipy.sparse.hstack(blocks, format="csr")
    counts = present.sum(0)
    weighted = present * np.sqrt(1 + np.log(len(ids) / counts))
    # A term that is left out still lengthens its row: that row is less like any other.
    unit = weighted / np.sqrt((weighted * weighted).sum(1)).clip(1e-9)[:, None]
    kept = np.argsort(-counts, kind="stable")[: min(MOST_TERMS, int((counts > 1).sum()))]
    return scipy.sparse.csr_array(unit.tocsc()[:, kept], dtype=np.float32)


def segment_values(table: pd.DataFrame, categorical: tuple[str, ...] = ()) -> pd.DataFrame:
    """Replace each column of many numbers by its octiles, such as `19 to 24`."""
    labels = set(map(values.plain, categorical))
    return table.apply(
        lambda cells: cells if values.plain(cells.name) in labels else _binned(cells)
    )


def _binned(cells: pd.Series) -> pd.Series:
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
