"""The `HeteroData` that graphrec gives, whose nodes have ids and may have a table."""

import copy
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torch_geometric import data


class HeteroData(data.HeteroData):
    """PyG's class, with a `subgraph` that also takes lists, tables and sparse tensors along."""

    def subgraph(self, subset_dict: dict[str, Tensor]) -> "HeteroData":
        rest, taken = copy.copy(self), {}
        for kind, subset in subset_dict.items():
            rows = subset.nonzero().flatten() if subset.dtype == torch.bool else subset
            for name, value in self[kind].items():
                part = _rows_of(value, rows, self[kind].num_nodes)
                if part is not None:
                    taken[kind, name] = part
                    del rest[kind][name]
        found = data.HeteroData.subgraph(rest, subset_dict)
        for (kind, name), part in taken.items():
            found[kind][name] = part
        return found


def _rows_of(value: Any, rows: Tensor, nodes: int) -> Any:
    """Select from an attribute of nodes that PyG cannot index, or return None for any other."""
    if isinstance(value, list) and len(value) == nodes:
        return [value[row] for row in rows.tolist()]
    if isinstance(value, pd.DataFrame) and len(value) == nodes:
        return value.iloc[rows.tolist()]
    if isinstance(value, Tensor) and value.is_sparse and len(value) == nodes:
        return value.index_select(0, rows.to(value.device)).coalesce()
    return None
