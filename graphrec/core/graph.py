"""Distinct (user, item) pairs with the user's own ids."""

import hashlib
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from graphrec.ops.pairs import PairSet

INTERACTS = ("user", "interacts", "item")
REV_INTERACTS = ("item", "rev_interacts", "user")


@dataclass(frozen=True)
class Interactions:
    """`pairs` is 2 × n, and numbers the ids in `users` and `items`, which are text.

    `times` holds nanoseconds since 1970, one for each pair.
    """

    users: pd.Index
    items: pd.Index
    pairs: Tensor
    times: Tensor | None = None

    @classmethod
    def from_ids(cls, users: pd.Series, items: pd.Series, times: np.ndarray | None = None) -> Self:
        """Number the ids in sorted order, so that the order of the rows changes no result."""
        (user_ids, user), (item_ids, item) = _number(users), _number(items)
        return cls.merged(user_ids, item_ids, user, item, times)

    @classmethod
    def merged(
        cls, users: pd.Index, items: pd.Index, user: Tensor, item: Tensor, times: np.ndarray | None
    ) -> Self:
        """Sort the pairs and merge repeated ones, which keep their first time."""
        width = max(len(items), 1)
        keys, order = (user * width + item).sort()
        keys, pair = keys.unique_consecutive(return_inverse=True)
        first = None
        if times is not None:
            ordered = torch.from_numpy(times[order.numpy()])
            first = torch.empty_like(keys).scatter_reduce_(
                0, pair, ordered, "amin", include_self=False
            )
        return cls(users, items, torch.stack([keys // width, keys % width]), first)

    def __len__(self) -> int:
        return self.pairs.size(1)

    def user_degrees(self) -> Tensor:
        return self.pairs[0].bincount(minlength=len(self.users))

    def item_degrees(self) -> Tensor:
        return self.pairs[1].bincount(minlength=len(self.items))

    def by_user(self, device: torch.device | None = None) -> PairSet:
        return PairSet(self.pairs.to(device), len(self.users), len(self.items))

    def select(self, keep: Tensor) -> Self:
        """Some of the pairs, with the same numbering."""
        times = None if self.times is None else self.times[keep]
        return replace(self, pairs=self.pairs[:, keep], times=times)

    def compact(self) -> Self:
        """Without the ids that no pair uses."""
        (users, user), (items, item) = (row.unique(return_inverse=True) for row in self.pairs)
        return replace(
            self,
            users=self.users[users.numpy()],
            items=self.items[items.numpy()],
            pairs=torch.stack([user, item]),
        )

    def numbered_like(self, other: "Interactions") -> Self:
        """The same pairs in the numbering of `other`. Ids that it lacks come after its own."""
        users = other.users.append(self.users.difference(other.users, sort=False))
        items = other.items.append(self.items.difference(other.items, sort=False))
        user = torch.tensor(users.get_indexer(self.users))[self.pairs[0]]
        item = torch.tensor(items.get_indexer(self.items))[self.pairs[1]]
        return replace(self, users=users, items=items, pairs=torch.stack([user, item]))

    def fingerprint(self) -> str:
        """SHA-256 of the ids and the pairs."""
        digest = hashlib.sha256(repr([self.users.tolist(), self.items.tolist()]).encode())
        digest.update(self.pairs.numpy().astype("<i8").tobytes())
        return digest.hexdigest()

    def to_graph(self) -> HeteroData:
        """The bipartite graph, with an edge in each direction for every pair."""
        graph = HeteroData()
        for kind, ids in (("user", self.users), ("item", self.items)):
            graph[kind].num_nodes = len(ids)
            graph[kind].ids = ids.tolist()
        graph[INTERACTS].edge_index = self.pairs
        graph[REV_INTERACTS].edge_index = self.pairs.flip(0)
        return graph


def _number(ids: pd.Series) -> tuple[pd.Index, Tensor]:
    """The distinct ids in order (numbers by size, then the rest), and each row's place in it."""
    codes, distinct = pd.factorize(ids)
    text = pd.Index(np.asarray(distinct), dtype=object).astype(str)
    digits = np.where(text.str.isdigit(), text.str.len(), np.inf)
    order = pd.DataFrame({"digits": digits, "text": text}).sort_values(["digits", "text"]).index
    return text[order], torch.tensor(np.argsort(order.to_numpy())[codes])
