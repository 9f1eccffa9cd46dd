"""Events from a SciPy matrix or a PyG graph."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
import torch
from torch_geometric.data import HeteroData

from graphrec.core.events import Events
from graphrec.core.features.values import id_text
from graphrec.core.graph import INTERACTS
from graphrec.core.ids import Ids
from graphrec.data.logs.times import parse_times
from graphrec.errors import GraphrecError, UsageError, option
from graphrec.settings.data import DataOptions


def read_object(source: Any, options: DataOptions) -> tuple[Events, dict[str, Any]]:
    """The events and how they were read. Rows and nodes without any keep their place."""
    if options.labelled:
        raise UsageError("Labels need a file or a DataFrame, with a row for each example.")
    times = None
    if scipy.sparse.issparse(source) and source.ndim == 2:
        entries = source.tocoo()
        if not np.isfinite(entries.data).all():
            raise GraphrecError("The matrix has entries that are not finite. Remove them.")
        users, items = (pd.RangeIndex(size).astype(str) for size in entries.shape)
        pairs = np.stack([entries.row, entries.col])
        weights = entries.data
        positive = entries.data > 0
        kept = positive & (entries.data >= options.min_rating)
        dropped = {"not above 0": (~positive).sum(), "below --min-rating": (positive & ~kept).sum()}
    elif isinstance(source, HeteroData):
        if options.min_rating > -np.inf:
            raise UsageError(
                f"{option('min_rating')} does not apply to a graph. Leave those edges out of it."
            )
        users, items, pairs, times, weights = _from_graph(source, options)
        kept, dropped = np.ones(pairs.shape[1], bool), {}
    else:
        raise UsageError(
            "The data must be a name, a path, a DataFrame, a SciPy sparse matrix or a HeteroData, "
            f"not {type(source).__name__}."
        )

    user, item = torch.tensor(pairs[:, kept], dtype=torch.int32)
    events = Events(Ids(users), Ids(items), user, item)
    if times is not None and len(times) and times.min() < times.max():
        events = replace(events, time=torch.tensor(times))
    if weights is not None and (weights[kept] != 1).any():
        events = replace(events, weight=torch.tensor(weights[kept].astype(np.float32)))
    return events, {
        "format": type(source).__name__,
        "guess": None,
        "columns": {},
        "rows": len(kept),
        "dropped": {cause: int(count) for cause, count in dropped.items() if count},
        "merged": len(events) - len(events.graph()),
    }


def _from_graph(
    graph: HeteroData, options: DataOptions
) -> tuple[pd.Index, pd.Index, np.ndarray, np.ndarray | None, np.ndarray | None]:
    """The edges ("user", "interacts", "item"), or else the one type that leaves "user"."""
    forward = [kind for kind in graph.edge_types if not kind[1].startswith("rev_")]
    bipartite = [kind for kind in forward if kind[0] != kind[2]]
    from_users = [kind for kind in bipartite if kind[0] == "user"]
    candidates = [INTERACTS] if INTERACTS in forward else from_users or bipartite
    if len(candidates) != 1 or "edge_index" not in graph[candidates[0]]:
        raise GraphrecError(
            f"Cannot tell which of the edge types {graph.edge_types} holds the interactions. "
            f"Give them as the edge_index of {INTERACTS}."
        )
    kind = candidates[0]
    edges = graph[kind]
    pairs = edges.edge_index.cpu().numpy()
    ends = (kind[0], kind[2])
    if kind[2] == "user":
        pairs, ends = pairs[::-1], ends[::-1]
    users, items = (_node_ids(graph, end, row) for end, row in zip(ends, pairs, strict=True))
    times = None
    if "time" in edges and options.time_col.lower() != "none":
        times = parse_times(pd.Series(edges.time.cpu().numpy()), "time")
    weights = edges.edge_weight.detach().cpu().numpy().ravel() if "edge_weight" in edges else None
    return users, items, pairs, times, weights


def _node_ids(graph: HeteroData, kind: str, used: np.ndarray) -> pd.Index:
    """The nodes' `ids`, or else their numbers."""
    nodes = graph[kind] if kind in graph.node_types else {}
    if "ids" in nodes:
        ids = pd.Index([id_text(each) for each in nodes["ids"]], dtype=str)
        if not ids.is_unique:
            raise GraphrecError(f"The ids of {kind!r} repeat {ids[ids.duplicated()][0]!r}.")
    else:
        count = graph[kind].num_nodes if len(nodes) else None
        ids = pd.RangeIndex(used.max(initial=-1) + 1 if count is None else count).astype(str)
    if len(used) and not 0 <= used.min() <= used.max() < len(ids):
        raise GraphrecError(f"The edges name a {kind!r} outside of its {len(ids)} nodes.")
    return ids
