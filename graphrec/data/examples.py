"""Labelled rows, such as clicks. Unlike interactions, they are never merged."""

import hashlib
import logging
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from graphrec.core.graph import INTERACTS, Interactions
from graphrec.errors import GraphrecError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Examples:
    """`frame` holds text: `user` and `item`, if the data has both, and each row's context."""

    frame: pd.DataFrame
    labels: Tensor  # booleans
    times: Tensor | None
    ids: Interactions  # of every row, whatever its label; it numbers the users and the items

    @classmethod
    def of(cls, frame: pd.DataFrame, labels: Tensor, times: Tensor | None = None) -> Self:
        return cls(frame.reset_index(drop=True), labels, times, _pairs(frame))

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def users(self) -> pd.Index:
        return self.ids.users

    @property
    def items(self) -> pd.Index:
        return self.ids.items

    @property
    def context(self) -> list[str]:
        return [name for name in self.frame if name not in ("user", "item")]

    @cached_property
    def positives(self) -> Interactions:
        """The pairs labelled 1. They alone carry messages."""
        ones = self.labels.numpy()
        times = None if self.times is None else self.times.numpy()[ones]
        return _pairs(self.frame[ones], times).numbered_like(self.ids)

    def select(self, keep: Tensor) -> Self:
        """Some of the rows, with the same numbering."""
        times = None if self.times is None else self.times[keep]
        frame = self.frame[keep.numpy()].reset_index(drop=True)
        return replace(self, frame=frame, labels=self.labels[keep], times=times)

    def compact(self) -> Self:
        """Without the ids that no row uses."""
        return self.of(self.frame, self.labels, self.times)

    def hashes(self) -> Tensor:
        """One integer for each row with its label."""
        rows = pd.util.hash_pandas_object(self.frame, index=False).to_numpy().view(np.int64)
        return torch.tensor(rows) ^ self.labels

    def fingerprint(self) -> str:
        return hashlib.sha256(self.hashes().numpy().tobytes()).hexdigest()

    def to_graph(self) -> HeteroData:
        """The graph of the positives, with every row that has both ids as supervision."""
        graph = self.positives.to_graph()
        if "user" in self.frame:
            ends = ((self.users, "user"), (self.items, "item"))
            pairs = torch.stack([torch.tensor(ids.get_indexer(self.frame[k])) for ids, k in ends])
            named = (pairs >= 0).all(0)
            graph[INTERACTS].edge_label_index = pairs[:, named]
            graph[INTERACTS].edge_label = self.labels[named].float()
        return graph


Rows = Interactions | Examples


def positives(rows: Rows) -> Interactions:
    return rows.positives if isinstance(rows, Examples) else rows


def without_seen(test: Examples, trained: Tensor) -> Examples:
    """The test rows, less those that were copied from the rows with the hashes `trained`.

    Equal rows also occur by chance, about as often as they do within the training rows. So they
    are left out only if they are clearly more common than that.
    """
    hashes = test.hashes()
    seen, repeats = torch.isin(hashes, trained), trained.unique(return_counts=True)[1]
    by_chance = (repeats[repeats > 1].sum() / len(trained)).item() + 2 / len(test) ** 0.5 + 0.02
    copied = torch.equal(hashes.sort().values, trained.sort().values)
    if not (copied or seen.double().mean() > by_chance):
        return test
    if seen.all():
        raise GraphrecError("There is nothing to score: every test row is also a training row.")
    logger.warning("%d test rows are also training rows, and are not scored.", seen.sum())
    return test.select(~seen)


def _pairs(frame: pd.DataFrame, times: np.ndarray | None = None) -> Interactions:
    if "user" not in frame:
        return Interactions.from_ids(pd.Series(dtype=str), pd.Series(dtype=str))
    named = ((frame["user"] != "") & (frame["item"] != "")).to_numpy()
    times = None if times is None else times[named]
    return Interactions.from_ids(frame["user"][named], frame["item"][named], times)
