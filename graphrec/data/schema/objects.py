"""Making events from a SciPy matrix or a PyG graph."""

import logging
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.data import HeteroData

from graphrec.core.events import Events
from graphrec.core.features.values import id_text
from graphrec.core.graph import INTERACTS
from graphrec.core.ids import Ids
from graphrec.data.read.columns import ColumnSpec
from graphrec.data.schema.times import parse_times, vary, warn_of_1970
from graphrec.errors import GraphrecError, UsageError, option
from graphrec.settings.data import DataOptions
from graphrec.wording import counted

logger = logging.getLogger(__name__)

EdgeType = tuple[str, str, str]

# Where PyG's RandomLinkSplit puts the edges to predict, without and with `split_labels`.
_SUPERVISED = {"edge_label_index": "edge_label", "pos_edge_label_index": "pos_edge_label"}


def read_object(
    source: Any, options: DataOptions, held_out: bool = False
) -> tuple[Events, Counter[str]]:
    """Read a sparse matrix or a `HeteroData`. Return its events, and count the others.

    Rows, columns and nodes without any interaction are left out. A graph that is `held_out` gives
    the positives of its `edge_label_index` if it has one, and not its `edge_index`.
    """
    if options.labelled:
        raise UsageError("Labels need a file or a table, with a row for each example.")
    if isinstance(source, HeteroData):
        every, dropped = _from_graph(source, options, held_out)
    else:
        every, dropped = _from_matrix(source, options, held_out)
    events = every.compact()
    if events.weight is not None and (events.weight == 1).all():
        events = replace(events, weight=None)
    idle_users = len(every.users) - len(events.users)
    idle_items = len(every.items) - len(events.items)
    if (idle_users or idle_items) and not held_out:
        message = "%s and %s have no interactions."
        logger.info(message, counted(idle_users, "user"), counted(idle_items, "item"))
    return events, dropped


def _from_matrix(matrix: Any, options: DataOptions, held_out: bool) -> tuple[Events, Counter[str]]:
    if matrix.ndim != 2:
        raise UsageError("The matrix needs two dimensions: a row a user, and a column an item.")
    entries = matrix.tocoo()
    if not np.isfinite(entries.data).all():
        raise GraphrecError("The matrix has entries that are not finite. Remove them.")
    users, items = (Ids(pd.RangeIndex(size).astype(str)) for size in entries.shape)
    positive = entries.data > 0
    kept = positive & (entries.data >= options.min_rating)
    user, item = torch.tensor(np.stack([entries.row, entries.col])[:, kept], dtype=torch.int32)
    if options.weight_col.lower() not in ("", "none", "values"):
        raise UsageError(f"A matrix has no columns to name. Pass {option('weight_col', 'values')}.")
    amounts, weighed = entries.data[kept], options.weight_col.lower() == "values"
    weight = torch.tensor(amounts.astype(np.float32)) if weighed else None
    if not (options.weight_col or held_out) and (amounts != 1).any():
        logger.warning(
            "Each entry of the matrix counts as 1. To weigh by them, pass %s.",
            option("weight_col", "values"),
        )
    dropped = {"not above 0": ~positive, "rating too low": positive & ~kept}
    counts = Counter({cause: int(rows.sum()) for cause, rows in dropped.items()})
    return Events(users, items, user, item, weight=weight), counts


def _from_graph(
    graph: HeteroData, options: DataOptions, held_out: bool
) -> tuple[Events, Counter[str]]:
    if options.min_rating > -np.inf:
        raise UsageError(
            f"{option('min_rating')} does not apply to a graph. Leave those edges out of it."
        )
    kind, mirrors = find_interactions(graph)
    edges, dropped = graph[kind].to_dict(), Counter[str]()  # each attribute is popped when used
    pairs = edge_index(edges.pop("edge_index"))
    supervised = next((name for name in _SUPERVISED if name in edges), None)
    columns: dict[str, Any] = {}
    if supervised and held_out:
        pairs, dropped["labelled 0"] = _positives(edges, supervised)
        logger.info("The test part is the positives of %s, and not the edge_index.", supervised)
    else:
        columns = _edge_columns(edges, pairs.size(1), options)
        pairs = _with_supervised(pairs, edges, supervised, bool(columns)) if supervised else pairs
    ends = [kind[0], kind[2]]
    if _side(kind[0]) > _side(kind[2]):
        pairs, ends = pairs.flip(0), ends[::-1]
    users, items = (node_ids(graph, end, row) for end, row in zip(ends, pairs, strict=True))
    if not held_out:  # these were already named for the training graph
        _warn_unused(graph, kind, list(edges), mirrors)
    return Events(users, items, pairs[0].int(), pairs[1].int(), **columns), dropped


def node_types(graph: HeteroData) -> list[str]:
    """Name the graph's type of users, and then its type of items."""
    return sorted(find_interactions(graph)[0][::2], key=_side)


def _side(node_type: str) -> int:
    """Rate a node type's name: below 0 if it is like a user's, and above 0 if like an item's."""
    if node_type == "user":
        return -2
    if ColumnSpec().matches("user", [node_type]):
        return -1
    return 1 if ColumnSpec().matches("item", [node_type]) else 0


def find_interactions(graph: HeteroData) -> tuple[EdgeType, list[EdgeType]]:
    """Find the one edge type between users and items, and those that only mirror another."""
    kinds = [kind for kind in graph.edge_types if "edge_index" in graph[kind]]
    kinds.sort(key=lambda kind: (kind[1].startswith("rev_"), kind != INTERACTS, _side(kind[0])))
    own: list[EdgeType] = []
    for kind in kinds:
        if not any(_mirrors(graph, kind, other) for other in own):
            own.append(kind)
    bipartite = [kind for kind in own if kind[0] != kind[2]]
    users = min((_side(end) for kind in bipartite for end in kind[::2]), default=0)
    of_users = [kind for kind in bipartite if users < 0 and users in map(_side, kind[::2])]
    candidates = [INTERACTS] if INTERACTS in own else of_users or bipartite
    if not candidates:
        raise GraphrecError(
            f"None of the edge types {graph.edge_types} has an edge_index between two types of "
            f"nodes. Give the interactions as the edge_index of {INTERACTS}."
        )
    if len(candidates) > 1:
        likeliest = max(candidates, key=lambda kind: max(map(_side, kind[::2])))
        raise GraphrecError(
            f"Cannot tell which of the edge types {candidates} holds the interactions. Pass only "
            f"that one, as in graph.edge_type_subgraph([{likeliest}])."
        )
    return candidates[0], [kind for kind in kinds if kind not in own]


def _mirrors(graph: HeteroData, kind: EdgeType, other: EdgeType) -> bool:
    """Tell whether an edge type is another one backwards, by its name or by its edges."""
    if kind[::2] != other[::-2]:
        return False
    if kind[1].startswith("rev_"):
        return True
    one, two = (edge_index(graph[each].edge_index) for each in (kind, other))
    width = 1 + max((int(each.max()) for each in (one, two) if each.numel()), default=0)
    return torch.equal((one[1] * width + one[0]).unique(), (two[0] * width + two[1]).unique())


def edge_index(value: Any, name: str = "edge_index") -> Tensor:
    """Check the user's edges, and return them as a plain tensor on the CPU."""
    pairs = value.as_tensor() if isinstance(value, EdgeIndex) else torch.as_tensor(value)
    if pairs.dim() != 2 or len(pairs) != 2 or pairs.is_floating_point():
        raise GraphrecError(f"The {name} should hold whole numbers, in the shape (2, edges).")
    return pairs.cpu().long()


def _positives(edges: dict[str, Any], name: str) -> tuple[Tensor, int]:
    """Take the edges to predict whose label is above 0, and count the others."""
    pairs = edge_index(edges.pop(name), name)
    labels = torch.as_tensor(edges.pop(_SUPERVISED[name], torch.ones(pairs.size(1)))).cpu()
    if labels.numel() != pairs.size(1):
        raise GraphrecError(f"The {_SUPERVISED[name]} should hold one value for each of {name}.")
    positive = labels.flatten() > 0
    return pairs[:, positive], int((~positive).sum())


def _with_supervised(pairs: Tensor, edges: dict[str, Any], name: str, has_columns: bool) -> Tensor:
    """Add the training edges that `disjoint_train_ratio` keeps out of the `edge_index`."""
    given = dict(edges)
    supervised, _ = _positives(edges, name)
    width = 1 + int(torch.cat([pairs, supervised], 1).max()) if supervised.numel() else 1
    new = ~torch.isin(supervised[0] * width + supervised[1], pairs[0] * width + pairs[1])
    if has_columns and new.any():  # unlike the others, they have no times or weights
        edges |= given
        return pairs
    return torch.cat([pairs, supervised[:, new]], 1)


def _edge_columns(edges: dict[str, Any], count: int, options: DataOptions) -> dict[str, Tensor]:
    """Take the edges' `time` and `edge_weight`, or the attributes that the options name."""
    columns = {}
    if options.ignores_times:
        edges.pop("time", None)
    elif (cells := _attribute(edges, count, options.time_col, "time")) is not None:
        name = options.time_col or "time"
        del edges[name]
        if vary(times := parse_times(pd.Series(cells), name)):
            warn_of_1970(times, name)
            columns["time"] = torch.tensor(times)
    if options.ignores_weights:
        edges.pop("edge_weight", None)
    elif (cells := _attribute(edges, count, options.weight_col, "weight")) is not None:
        name = options.weight_col or "edge_weight"
        if cells.dtype.kind in "biuf" and ((cells >= 0) & (cells < 1e30)).all():
            del edges[name]
            columns["weight"] = torch.tensor(cells.astype(np.float32))
        elif options.weight_col:
            raise GraphrecError(
                f"Some of the edges' {name} are negative or no numbers. Mend them, or leave "
                f"{option('weight_col')} out."
            )
    return columns


def _attribute(edges: dict[str, Any], count: int, named: str, role: str) -> np.ndarray | None:
    """Return the attribute that the user `named`, or else the role's usual one if it is there."""
    value = edges.get(named or {"time": "time", "weight": "edge_weight"}[role])
    if isinstance(value, Tensor):  # NumPy lacks some of torch's floats
        value = (value.double() if value.is_floating_point() else value).detach().cpu()
    if value is not None and np.size(cells := np.asarray(value)) == count:
        return cells.ravel()
    if named:
        raise GraphrecError(
            f"The edges have no attribute {named!r} with one value for each, among "
            f"{list(edges)}. Choose another with {option(f'{role}_col')}."
        )
    return None


def node_ids(graph: HeteroData, kind: str, used: Tensor) -> Ids:
    """Take the nodes' `ids`, or else their numbers."""
    nodes = graph[kind] if kind in graph.node_types else {}
    if "ids" in nodes:
        ids = pd.Index([id_text(each) for each in nodes["ids"]], dtype=str)
        if not ids.is_unique:
            raise GraphrecError(f"The ids of {kind!r} repeat {ids[ids.duplicated()][0]!r}.")
    else:
        count = graph[kind].num_nodes if len(nodes) else None
        count = used.numpy().max(initial=-1) + 1 if count is None else count
        ids = pd.RangeIndex(count).astype(str)
    if len(used) and not 0 <= used.min() <= used.max() < len(ids):
        raise GraphrecError(f"The edges name a {kind!r} outside of its {len(ids)} nodes.")
    return Ids(ids)


def _warn_unused(
    graph: HeteroData, kind: EdgeType, attributes: list[str], mirrors: list[EdgeType]
) -> None:
    unused = [f"the edges' {name}" for name in attributes]
    for node_type, nodes in graph.node_items():
        read = ("ids", "num_nodes") if node_type in kind[::2] else ("num_nodes",)
        unused += [f"the {name} of {node_type!r}" for name in nodes if name not in read]
    unused += [f"the edge type {each}" for each in graph.edge_types if each not in (kind, *mirrors)]
    unused += [f"the graph's {name}" for name in graph.to_dict().get("_global_store", ())]
    if unused:
        logger.warning("The interactions are the edges %s. Not used: %s.", kind, ", ".join(unused))
