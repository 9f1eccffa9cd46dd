"""All that a given `HeteroData` holds besides its interactions."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

Place = tuple[str, ...]  # (node type,), or an edge type


@dataclass(frozen=True, eq=False)
class Relations:
    """Node attributes and further edges, in the given graph's numbering.

    A model numbers its users and items in its own way, so they are matched by id when asked for.
    """

    users: pd.Index  # the id of each node of the type `user`
    items: pd.Index
    sizes: dict[str, int]  # the number of nodes of each other type
    tensors: dict[Place, dict[str, Tensor]]  # but for `edge_index`, a row for each node or edge

    def among(self, users: pd.Index, items: pd.Index) -> Self:
        """Number users and items as these ids are. A new one gets zeros, and an absent one goes."""
        sides = {"user": (self.users, users), "item": (self.items, items)}
        forth = {k: torch.from_numpy(new.get_indexer(old)) for k, (old, new) in sides.items()}
        back = {k: torch.from_numpy(old.get_indexer(new)) for k, (old, new) in sides.items()}
        tensors = dict(self.tensors)
        for place, named in self.tensors.items():
            if len(place) == 3:
                ends = zip(place[::2], named["edge_index"], strict=True)
                renumbered = [forth[kind][row] if kind in forth else row for kind, row in ends]
                edges = torch.stack(renumbered)
                kept = (edges >= 0).all(0)
                others = {name: rows[kept] for name, rows in named.items() if name != "edge_index"}
                tensors[place] = others | {"edge_index": edges[:, kept]}
            elif place[0] in back:  # -1 finds the row of zeros
                padded = {k: torch.cat([x, torch.zeros_like(x[:1])]) for k, x in named.items()}
                tensors[place] = {name: rows[back[place[0]]] for name, rows in padded.items()}
        return type(self)(users, items, self.sizes, tensors)

    def add_to(self, graph: HeteroData) -> None:
        """Put them into a graph whose users and items are numbered alike."""
        for kind, size in self.sizes.items():
            graph[kind].num_nodes = size
        for place, name, tensor in self._each():
            graph[place if len(place) == 3 else place[0]][name] = tensor

    def stored(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """Return JSON values, and tensors keyed by the JSON list of their place and name."""
        record = {"users": self.users.tolist(), "items": self.items.tolist(), "sizes": self.sizes}
        return record, {
            json.dumps([*place, name]): tensor.clone(memory_format=torch.contiguous_format)
            for place, name, tensor in self._each()
        }

    @classmethod
    def restored(cls, record: dict[str, Any], stored: dict[str, Tensor]) -> Self:
        tensors: dict[Place, dict[str, Tensor]] = {}
        for key, tensor in stored.items():
            *place, name = json.loads(key)
            tensors.setdefault(tuple(place), {})[name] = tensor
        users, items = (pd.Index(record[side], dtype=str) for side in ("users", "items"))
        return cls(users, items, record["sizes"], tensors)

    def _each(self) -> Iterator[tuple[Place, str, Tensor]]:
        """Yield the tensors in a fixed order, so that a stored copy builds the same model."""
        for place, named in sorted(self.tensors.items()):
            yield from ((place, name, named[name]) for name in sorted(named))
