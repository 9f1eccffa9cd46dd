"""Taking a graph's node attributes and further edges, for a model that declares `relations`."""

import copy
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from graphrec.core.relations import Place, Relations
from graphrec.data.schema.objects import edge_index, find_interactions, node_ids, node_types
from graphrec.errors import GraphrecError


def without_relations(source: Any) -> tuple[Any, Relations | None]:
    """Take them off a copy of a graph. What is no dense tensor stays, so the reader warns of it.

    The types of users and of items are renamed to `user` and `item`.
    """
    if not isinstance(source, HeteroData):
        return source, None
    rest, (own, mirrors) = copy.copy(source), find_interactions(source)
    names = dict(zip(node_types(source), ("user", "item"), strict=True))
    further = [
        kind
        for kind in source.edge_types
        if "edge_index" in source[kind]
        and kind != own
        and not (kind in mirrors and _is_reverse(source, kind, own))
    ]
    edges = {kind: edge_index(source[kind].edge_index, "edge_index") for kind in (own, *further)}
    ids, tensors = {}, dict[Place, dict[str, Tensor]]()
    for kind in dict.fromkeys([*source.node_types, *(end for each in edges for end in each[::2])]):
        if kind in names.values() and kind not in names:
            raise GraphrecError(f"The nodes {kind!r} are not in the interactions. Rename them.")
        rows = [
            row
            for k, of in edges.items()
            for end, row in zip(k[::2], of, strict=True)
            if end == kind
        ]
        ids[kind] = node_ids(source, kind, torch.cat([edges[own][0, :0], *rows])).text
        tensors[(names.get(kind, kind),)] = _taken(rest[kind], len(ids[kind]))
        rest[kind].num_nodes = len(ids[kind])
    for kind in further:
        del rest[kind]["edge_index"]
        place = names.get(kind[0], kind[0]), kind[1], names.get(kind[2], kind[2])
        if place[1] in ("interacts", "rev_interacts") and {*place[::2]} == {"user", "item"}:
            raise GraphrecError(f"The edges {kind} are not the interactions. Rename them.")
        tensors[place] = _taken(rest[kind], edges[kind].size(1)) | {"edge_index": edges[kind]}
        if not len(rest[kind]):
            del rest[kind]
    tensors = {place: named for place, named in tensors.items() if named}
    users, items = (ids.pop(kind) for kind in names)
    sizes = {kind: len(ids[kind]) for kind in sorted(ids)}
    return rest, Relations(users, items, sizes, tensors) if tensors else None


def _is_reverse(graph: HeteroData, kind: Place, own: Place) -> bool:
    """Of the edge types that mirror another, tell those of the interactions."""
    of_another = any(kind[1] == f"rev_{other[1]}" for other in graph.edge_types if other != own)
    return kind[::2] == own[::-2] and not of_another


def _taken(store: Any, rows: int) -> dict[str, Tensor]:
    names = [
        name
        for name, x in store.items()
        if name != "ids" and isinstance(x, Tensor) and x.layout == torch.strided
        if x.shape[:1] == (rows,)
    ]
    return {name: store.pop(name).detach().cpu() for name in names}
