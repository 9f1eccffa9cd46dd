"""The bipartite graph of who has had what: one view of a log's events."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from graphrec.core.features.terms import Vocabulary
from graphrec.core.hetero import HeteroData
from graphrec.core.ids import Ids
from graphrec.core.relations import Relations
from graphrec.errors import GraphrecError
from graphrec.ops.pairs import PairSet

if TYPE_CHECKING:
    from graphrec.core.events import Events

INTERACTS = ("user", "interacts", "item")
REV_INTERACTS = ("item", "rev_interacts", "user")
NEXT = ("item", "next", "item")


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
        log: The events of every kind, from which `to_hetero` takes kinds and order.
    """

    users: Ids
    items: Ids
    rowptr: Tensor
    item: Tensor
    time: Tensor | None = None
    weight: Tensor | None = None
    relations: Relations | None = None
    log: "Events | None" = None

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

    def to_hetero(self, kinds: bool = False, order: bool = False) -> HeteroData:
        """Build PyG's form: each pair in both directions, with any `time` and `edge_weight`.

        Nodes with features have their table as `features`, and its TF-IDF as a sparse `x`. Any
        `relations` follow, with users and items in this graph's numbering.

        Args:
            kinds: Add `("user", KIND, "item")` and `("item", "rev_KIND", "user")` for each kind of
                event, with its distinct pairs and any first `time`.
            order: Add `("item", "next", "item")`, from each item to those that a user had right
                after it, by an event of any kind. Its `edge_weight` counts how often.

        Raises:
            GraphrecError: If the graph has one of those edge types already.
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
        if kinds and self.log is not None:
            for kind in filter(None, self.log.kinds):
                rows = self.log.select(self.log.of_kinds({kind})).graph()
                _add(graph, ("user", kind, "item"), rows.pairs, time=rows.time)
                _add(graph, ("item", f"rev_{kind}", "user"), rows.pairs.flip(0), time=rows.time)
        if order and self.log is not None:
            pairs, counts = self.log.transitions()
            _add(graph, NEXT, pairs, edge_weight=counts)
        return graph


def _add(graph: HeteroData, edge_type: tuple[str, str, str], pairs: Tensor, **more: Any) -> None:
    if edge_type in graph.edge_types:
        raise GraphrecError(f"The graph has the edges {edge_type} already. Rename one of the two.")
    graph[edge_type].update({"edge_index": pairs, **more})


def _as_tensor(matrix: Any) -> Tensor:
    entries = matrix.tocoo()
    places = torch.stack([torch.tensor(entries.row), torch.tensor(entries.col)])
    return torch.sparse_coo_tensor(places, entries.data, entries.shape, check_invariants=True)
