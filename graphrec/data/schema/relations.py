"""Taking off a graph what it holds besides the interactions: node features, and other relations."""

import copy
from collections.abc import Container
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from graphrec.core.features.values import id_text
from graphrec.core.relations import Place, Relations
from graphrec.data.schema.objects import edge_index, find_interactions, node_ids, node_types
from graphrec.errors import GraphrecError

_MOST_COLUMNS = 1024  # a wider `x` is more likely an identity matrix than a description


def without_node_features(source: Any, skip: Container[str]) -> tuple[Any, dict[str, pd.DataFrame]]:
    """Take each side's `features` table, or its dense `x`, off a copy of a graph.

    The sides in `skip` keep theirs, as does anything that cannot be used, so the reader warns.
    """
    if not isinstance(source, HeteroData):
        return source, {}
    graph, tables = copy.copy(source), {}
    for side, kind in zip(("user", "item"), node_types(graph), strict=True):
        if side in skip or kind not in graph.node_types:
            continue
        nodes = graph[kind]
        table, x, count = nodes.get("features"), nodes.get("x"), nodes.num_nodes
        if not isinstance(table, pd.DataFrame) and _is_narrow(x):
            table = _as_table(x)
        if isinstance(table, pd.DataFrame) and len(table) == count:
            ids = [id_text(each) for each in nodes.get("ids", range(count))]
            tables[side] = table.reset_index(drop=True).assign(**{side: ids})
            del nodes["features"], nodes["x"]
            nodes.num_nodes = count
    return graph, tables


def features_in(relations: Relations) -> dict[str, pd.DataFrame]:
    """Make a table of features from each side's `x` among the `relations`."""
    return {
        side: _as_table(x).assign(**{side: ids})
        for side, ids in (("user", relations.users), ("item", relations.items))
        if _is_narrow(x := relations.tensors.get((side,), {}).get("x"))
    }


def _as_table(x: Any) -> pd.DataFrame:
    return pd.DataFrame(x.detach().cpu().double().numpy()).add_prefix("x")


def _is_narrow(x: Any) -> bool:
    dense = isinstance(x, torch.Tensor) and x.layout == torch.strided and x.dim() == 2
    return dense and 0 < x.size(1) <= _MOST_COLUMNS


def without_relations(source: Any) -> tuple[Any, Relations | None]:
    """Take the nodes' attributes and the further edge types off a copy of a graph.

    What is no dense tensor stays, so that the reader warns of it. The types of users and of items
    are renamed to `user` and `item`.
    """
    if not isinstance(source, HeteroData):
        return source, None
    rest = copy.copy(source)
    own, mirrors = find_interactions(source)
    sides = dict(zip(node_types(source), ("user", "item"), strict=True))
    reverses = [kind for kind in mirrors if _is_reverse(source, kind, own)]
    others = [kind for kind in source.edge_types if kind not in (own, *reverses)]
    further = [kind for kind in others if "edge_index" in source[kind]]
    edges = {kind: edge_index(source[kind].edge_index) for kind in (own, *further)}

    linked = {node_type: [torch.zeros(0, dtype=torch.long)] for node_type in source.node_types}
    for (start, _, end), (starts, ends) in edges.items():
        linked.setdefault(start, []).append(starts)
        linked.setdefault(end, []).append(ends)
    ids, tensors = {}, dict[Place, dict[str, Tensor]]()
    for node_type, nodes in linked.items():
        if node_type in sides.values() and node_type not in sides:
            raise GraphrecError(f"The nodes {node_type!r} have no interactions. Rename them.")
        ids[node_type] = node_ids(source, node_type, torch.cat(nodes)).text
        count = len(ids[node_type])
        tensors[(sides.get(node_type, node_type),)] = _pop_tensors(rest[node_type], count)
        rest[node_type].num_nodes = count
    for kind in further:
        place = sides.get(kind[0], kind[0]), kind[1], sides.get(kind[2], kind[2])
        if place[1] in ("interacts", "rev_interacts") and {*place[::2]} == {"user", "item"}:
            raise GraphrecError(f"The edges {kind} are not the interactions. Rename them.")
        del rest[kind]["edge_index"]
        tensors[place] = _pop_tensors(rest[kind], edges[kind].size(1)) | {"edge_index": edges[kind]}
        if not len(rest[kind]):
            del rest[kind]

    tensors = {place: named for place, named in tensors.items() if named}
    users, items = (ids.pop(node_type) for node_type in sides)
    sizes = {node_type: len(ids[node_type]) for node_type in sorted(ids)}
    return rest, Relations(users, items, sizes, tensors) if tensors else None


def _is_reverse(graph: HeteroData, kind: Place, own: Place) -> bool:
    """Tell whether a mirroring edge type mirrors the interactions, and not another relation."""
    of_another = any(kind[1] == f"rev_{other[1]}" for other in graph.edge_types if other != own)
    return kind[::2] == own[::-2] and not of_another


def _pop_tensors(store: Any, rows: int) -> dict[str, Tensor]:
    """Remove and return the dense tensors that have a row for each node or edge."""
    names = [
        name
        for name, x in store.items()
        if name != "ids" and isinstance(x, Tensor) and x.layout == torch.strided
        if x.shape[:1] == (rows,)
    ]
    return {name: store.pop(name).detach().cpu() for name in names}
