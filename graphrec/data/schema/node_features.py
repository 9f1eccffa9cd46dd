"""The features on a graph's nodes, as the tables that a user could have given instead."""

import copy
from collections.abc import Container
from typing import Any

import pandas as pd
import torch
from torch_geometric.data import HeteroData

from graphrec.core.features.values import id_text
from graphrec.core.relations import Relations
from graphrec.data.schema.objects import node_types

MOST_COLUMNS = 1024  # a wider `x` is more likely an identity matrix than a description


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
    """Make the same tables of each side's `x`, where that has already been taken off its graph."""
    return {
        side: _as_table(x).assign(**{side: ids})
        for side, ids in (("user", relations.users), ("item", relations.items))
        if _is_narrow(x := relations.tensors.get((side,), {}).get("x"))
    }


def _as_table(x: Any) -> pd.DataFrame:
    return pd.DataFrame(x.detach().cpu().double().numpy()).add_prefix("x")


def _is_narrow(x: Any) -> bool:
    dense = isinstance(x, torch.Tensor) and x.layout == torch.strided and x.dim() == 2
    return dense and 0 < x.size(1) <= MOST_COLUMNS
