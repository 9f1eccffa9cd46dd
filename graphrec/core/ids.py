"""The ids of users or of items, and the numbers that stand for them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

GUEST = "(guest) "  # starts the id of a basket that stands for an unknown user
FORGOTTEN = "(forgotten) "  # starts the id that holds the number of a user who was erased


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
        codes, distinct, used = _factorized(column)
        text = pd.Index(np.asarray(distinct), dtype=object).astype(str)
        digits = np.where(text.str.isdigit(), text.str.len(), np.inf)
        keys = pd.DataFrame({"digits": digits, "text": text})[used & (text != "")]
        order = keys.sort_values(["digits", "text"]).index.to_numpy()
        places = np.full(len(text) + 1, -1, np.int32)  # the last is for a missing value
        places[order] = np.arange(len(order))
        return cls(text[order]), torch.from_numpy(places.take(codes))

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
        return replace(self, text=self.text.append(new.text.difference(self.text, sort=False)))

    def spelled_like(self, other: "Ids") -> Self:
        """Add or drop a final `.0` where only that finds an id among `other`."""
        text, pointed = self.text, self.text.str.endswith(".0")
        twin = (text + ".0").where(~np.asarray(pointed, bool), text.str[:-2])
        swap = twin.isin(other.text) & ~text.isin(other.text) & ~twin.isin(text)
        return replace(self, text=text.where(~swap, twin))

    def translate(self, numbers: Tensor, source: "Ids") -> Tensor:
        """Turn numbers of `source` into ours. -1, or an id that we lack, gives -1."""
        places = np.append(self.text.get_indexer(source.text), -1).astype(np.int32)
        return torch.from_numpy(places)[numbers]


def _factorized(column: pd.Series) -> tuple[np.ndarray, pd.Index, np.ndarray | bool]:
    """Codes, their values, and which of those occur. A categorical column needs no hashing."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        codes, distinct = pd.factorize(column)
        return codes, distinct, True
    codes, categories = column.array.codes, column.array.categories
    used = np.zeros(len(categories) + 1, bool)  # the last is for a missing value
    used[codes] = True
    return codes, categories, used[:-1]


def with_aliases(numbers: dict[str, int]) -> dict[str, int]:
    """pandas saves a column of ids that has blanks as `17850.0`, so let `17850` find that too."""
    return {text[:-2]: n for text, n in numbers.items() if text.endswith(".0")} | numbers
