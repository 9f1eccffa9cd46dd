"""The bipartite graph of who has had what: one view of a log's events."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from graphrec.core.features.terms import Vocabulary
from graphrec.core.ids import Ids
from graphrec.core.relations import Relations
from graphrec.ops.pairs import PairSet

INTERACTS = ("user", "interacts", "item")
REV_INTERACTS = ("item", "rev_interacts", "user")


@dataclass(frozen=True, eq=False)
class Graph:
    """Distinct (user, item) pairs, sorted by user and then by item. `Events.graph` makes one.

    Attributes:
        users: The users, including any with no pair.
        items: The items, likewise.
        rowptr: int64, of shape (users + 1): where each user's pairs start, and the last one's end.
        item: int32, of shape (n): each pair's item.
        time: int64, of shape (n): each pair's first time, in nanoseconds since 1970. Or None.
        weight: float32, of shape (n). None means that each pair weighs 1.
        relations: The rest of a given `HeteroData`, which `to_hetero` puts back.
    """

    users: Ids
    items: Ids
    rowptr: Tensor
    item: Tensor
    time: Tensor | None = None
    weight: Tensor | None = None
    relations: Relations | None = None

    def __len__(self) -> int:
        return len(self.item)

    @cached_property
    def pairs(self) -> Tensor:
        """Each pair's user and item, as int64 of shape (2, n). It takes four times the memory."""
        return torch.stack([self.pair_users(), self.item.long()])

    def pair_users(self) -> Tensor:
        """Compute the first row of `pairs`, without keeping it."""
        return torch.repeat_interleave(self.user_degrees())

    def first_user(self) -> Tensor:
        """Find the first user who has a pair, as a tensor of one number, or of none."""
        return self.user_degrees().nonzero()[:1, 0]

    def user_degrees(self) -> Tensor:
        """Count each user's items."""
        return self.rowptr.diff()

    def item_degrees(self) -> Tensor:
        """Count each item's users."""
        return self.item.bincount(minlength=len(self.items))

    def by_user(self, device: torch.device | None = None) -> PairSet:
        """Arrange the pairs for look-ups, such as `.contains(users, items)`."""
        return PairSet(self.rowptr.to(device), self.item.to(device), len(self.items))

    def fingerprint(self) -> str:
        """Compute the SHA-256 of the ids and the pairs."""
        digest = hashlib.sha256(repr([self.users.tolist(), self.items.tolist()]).encode())
        for side in (self.pair_users(), *self.item.split(1 << 20)):
            digest.update(np.ascontiguousarray(side.numpy(), "<i8").data)
        return digest.hexdigest()

    def to_hetero(self) -> HeteroData:
        """Build PyG's form: each pair in both directions, with any `time` and `edge_weight`.

        Nodes with features have their table as `features`, and its TF-IDF as a sparse `x`. Any
        `relations` follow, with users and items in this graph's numbering.
        """
        graph = HeteroData()
        for kind, ids in (("user", self.users), ("item", self.items)):
            graph[kind].num_nodes, graph[kind].ids = len(ids), ids.tolist()
            if ids.features is not None:
                graph[kind].features = ids.features.reindex(ids.text).fillna("")
                graph[kind].x = _as_tensor(Vocabulary(ids).vectors)
        for relation, pairs in ((INTERACTS, self.pairs), (REV_INTERACTS, self.pairs.flip(0))):
            edges = graph[relation]
            edges.edge_index, edges.time, edges.edge_weight = pairs, self.time, self.weight
        if self.relations:
            self.relations.among(self.users.text, self.items.text).add_to(graph)
        return graph


def _as_tensor(matrix: Any) -> Tensor:
    entries = matrix.tocoo()
    places = torch.stack([torch.tensor(entries.row), torch.tensor(entries.col)])
    return torch.sparse_coo_tensor(places, entries.data, entries.shape, check_invariants=True)
