"""Reading the edges out of each form of graph."""

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import OptTensor


def edge_ends(edge_index: Tensor) -> tuple[Tensor, Tensor]:
    """Return each edge's source and target, from an edge list, an `EdgeIndex` or a CSR `adj_t`."""
    if edge_index.layout == torch.sparse_csr:
        return edge_index.col_indices(), torch.repeat_interleave(edge_index.crow_indices().diff())
    src, dst = edge_index.as_tensor() if isinstance(edge_index, EdgeIndex) else edge_index
    return src, dst


def edge_values(edge_index: Tensor, edge_weight: OptTensor) -> OptTensor:
    """Return `edge_weight` times the values of a CSR `adj_t`, or None if there are neither."""
    if edge_index.layout != torch.sparse_csr:
        return edge_weight
    return edge_index.values() if edge_weight is None else edge_index.values() * edge_weight


def countable_weights(index: Tensor, edge_weight: OptTensor, dtype: torch.dtype) -> Tensor:
    """Return the weights, or ones, in float32 at least. Half precision cannot count past 256."""
    weight = torch.ones_like(index) if edge_weight is None else edge_weight
    return weight.to(torch.promote_types(dtype, torch.float32))
