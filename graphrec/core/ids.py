"""The ids of users or of items, and the numbers that stand for them."""

import re
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from graphrec.core.features.values import used_categories

GUEST = "(guest) "  # starts the id of a basket that stands for an unknown user
FORGOTTEN = "(forgotten) "  # starts the id that holds the number of a user who was erased

_WHOLE_NUMBER = re.compile(r"(-?[0-9]+)(\.0)?")


@dataclass(frozen=True, eq=False)
class Ids:
    """Ids as text, numbered from 0. A number, once given, never changes.

    Attributes:
        text: The id of each number.
        features: A table of text indexed by id, or None. It may lack some ids, and have others.

    Example:
        >>> ids, numbers = Ids.number(pd.Series(["b", "10", "9", "b"]))
        >>> ids.tolist(), numbers.tolist()
        (['9', '10', 'b'], [2, 1, 0, 2])
    """

    text: pd.Index
    features: pd.DataFrame | None = None

    @classmethod
    def number(cls, column: pd.Series) -> tuple[Self, Tensor]:
        """Number a column's ids in sorted order: digits by size, then text. A blank gets -1."""
        codes, text, used = _factorized(column)
        order = _sort_order(text)
        order = order[(used & (text != ""))[order]]
        numbers = np.full(len(text) + 1, -1, np.int32)  # the last is for a missing value
        numbers[order] = np.arange(len(order))
        return cls(text[order]), torch.from_numpy(numbers[codes])

    def __len__(self) -> int:
        return len(self.text)

    def __iter__(self) -> Iterator[str]:
        return iter(self.text)

    @property
    def guests(self) -> Tensor:
        """Mark the users who are only a guest's basket. They teach a model, and get no lists."""
        return torch.tensor(np.asarray(self.text.str.startswith(GUEST), bool))

    @property
    def unlisted(self) -> Tensor:
        """Mark the numbers that stand for nobody: guests' baskets, and users who were erased."""
        return self.guests | torch.tensor(np.asarray(self.text.str.startswith(FORGOTTEN), bool))

    def sort_order(self) -> Tensor:
        """List the numbers in the order of their ids, as `number` sorts them."""
        return Ids.number(pd.Series(self.text))[1].argsort()

    def tolist(self) -> list[str]:
        """Return the ids, in the order of their numbers."""
        return self.text.tolist()

    def append(self, new: "Ids") -> Self:
        """Add at the end those of `new` that are not here yet."""
        added = new.text[~is_among(new.text, self.text)]
        return replace(self, text=self.text.append(added) if len(added) else self.text)

    def spelled_like(self, other: "Ids") -> Self:
        """Add or drop a final `.0` where only that finds an id among `other`.

        Each id keeps its number, so `7` and `7.0` stay as they are if both are here.

        Example:
            >>> Ids(pd.Index(["7", "8", "8.0"])).spelled_like(Ids(pd.Index(["7.0", "8"]))).tolist()
            ['7.0', '8', '8.0']
        """
        text = own_spellings(self.text, other.text)
        return replace(self, text=text.where(~text.duplicated(keep=False), self.text))

    def respelled(self, numbers: Tensor, other: "Ids") -> tuple[Self, Tensor]:
        """As `spelled_like`, but two ids may become one, so also number some rows again."""
        codes, distinct = pd.factorize(own_spellings(self.text, other.text))
        places = torch.from_numpy(np.append(codes, -1).astype(np.int32))
        return replace(self, text=distinct), places[numbers]

    def translate(self, numbers: Tensor, source: "Ids") -> Tensor:
        """Turn numbers of `source` into ours. -1, or an id that we lack, gives -1."""
        ours = np.append(_find(source.text, self.text), np.int32(-1))
        return torch.from_numpy(ours)[numbers]


def is_among(texts: pd.Index, known: pd.Index) -> np.ndarray:
    """Mark the texts that `known` has. `isin` would make a Python string of every known id."""
    return _find(texts, known) >= 0


def short_spelling(text: str) -> str:
    """Drop the `.0` that pandas and spreadsheets add to whole numbers in a column with blanks."""
    number = _WHOLE_NUMBER.fullmatch(text)
    return number[1] if number else text


def twin_of(text: str) -> str:
    """Give a whole number's other spelling: `7` for `7.0`, and back. Other ids have only one."""
    if not _WHOLE_NUMBER.fullmatch(text):
        return text
    return short_spelling(text) if "." in text else f"{text}.0"


def spellings(text: str) -> list[str]:
    """List the ways to write an id: one, or two for a whole number."""
    return list(dict.fromkeys([text, twin_of(text)]))


def own_spelling(text: str, known: Container[str]) -> str:
    """Spell an id as `known` does: as it is given if that is known, or else as its twin."""
    return twin_of(text) if text not in known and twin_of(text) in known else text


def own_spellings(texts: pd.Index, known: pd.Index) -> pd.Index:
    """Apply `own_spelling` to many ids, without making a Python string of every known one."""
    unknown = texts[~is_among(texts, known)]
    twins = pd.Index(map(twin_of, unknown), dtype=str)
    found = is_among(twins, known)
    respelled = dict(zip(unknown[found], twins[found], strict=True))
    return texts.map(lambda text: respelled.get(text, text)) if respelled else texts


class IdLookup(Mapping[str, int]):
    """The number of each id, found by its `own_spelling`. `exact` has only the ids as they are."""

    def __init__(self, exact: dict[str, int]) -> None:
        self.exact = exact

    def __getitem__(self, text: str) -> int:
        return self.exact[own_spelling(text, self.exact)]

    def __iter__(self) -> Iterator[str]:
        return iter(self.exact)

    def __len__(self) -> int:
        return len(self.exact)


def _find(texts: pd.Index, known: pd.Index) -> np.ndarray:
    """Give each text's place in `known`, or -1."""
    if texts is known:
        return np.arange(len(known), dtype=np.int32)
    return pc.index_in(_in_arrow(texts), value_set=_in_arrow(known)).fill_null(-1).to_numpy()


def _sort_order(text: pd.Index) -> np.ndarray:
    """Order ids of digits by their length and then as text, and put all other ids after them."""
    cells = _in_arrow(text)
    digits = pc.if_else(pc.utf8_is_digit(cells), pc.utf8_length(cells), None)
    by = [("digits", "ascending"), ("text", "ascending")]  # nulls come last
    return pc.sort_indices(pa.table({"digits": digits, "text": cells}), by).to_numpy()


def _in_arrow(text: pd.Index) -> Any:
    return pa.array(text.astype(str), pa.large_string())


def _factorized(column: pd.Series) -> tuple[np.ndarray, pd.Index, np.ndarray | bool]:
    """Return each cell's code, each code's text, and which codes occur."""
    used: np.ndarray | bool = True
    if isinstance(column.dtype, pd.CategoricalDtype):  # it needs no hashing
        codes, distinct, used = column.array.codes, column.array.categories, used_categories(column)
    else:
        codes, distinct = pd.factorize(column)
    if not isinstance(distinct.dtype, pd.StringDtype):
        distinct = pd.Index(np.asarray(distinct), dtype=object)
    return codes, distinct.astype(str), used
