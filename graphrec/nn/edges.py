"""Reading the edges out of each form of graph."""

import logging

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import OptTensor

from graphrec.errors import UsageError

logger = logging.getLogger(__name__)


def edge_ends(edge_index: Tensor) -> tuple[Tensor, Tensor]:
    """Return each edge's source and target, from an edge list, an `EdgeIndex` or a CSR `adj_t`."""
    if edge_index.layout == torch.sparse_csr:
        return edge_index.col_indices(), torch.repeat_interleave(edge_index.crow_indices().diff())
    src, dst = edge_index.as_tensor() if isinstance(edge_index, EdgeIndex) else edge_index
    return src, dst


def list_or_csr(edge_index: Tensor, edge_weight: OptTensor) -> Tensor:
    """Return the graph as an int64 edge list or `EdgeIndex`, or if sparse as a CSR `adj_t`."""
    if edge_index.layout == torch.strided:
        return edge_index.long() if edge_index.dtype == torch.int32 else edge_index
    if edge_index.layout == torch.sparse_csr:
        return edge_index
    if edge_weight is not None:  # converting may reorder the edges
        raise UsageError("'edge_weight' needs an edge list or a CSR 'adj_t'")
    return edge_index.to_sparse_csr()


def flat_weights(edge_weight: Tensor, edges: int) -> Tensor:
    """Return the weights in the shape (E), given a row, a column, or one value for all edges."""
    if edge_weight.shape == (edges,):
        return edge_weight
    if edge_weight.squeeze().shape not in ((edges,), ()):
        raise UsageError(
            f"'edge_weight' needs one value for each edge, in the shape ({edges},) or "
            f"({edges}, 1), and it has the shape {tuple(edge_weight.shape)}"
        )
    return edge_weight.reshape(-1).expand(edges)


def edge_values(edge_index: Tensor, edge_weight: OptTensor) -> OptTensor:
    """Return `edge_weight` times the values of a CSR `adj_t`, or None if there are neither."""
    if edge_index.layout != torch.sparse_csr:
        return edge_weight
    values = edge_index.values()
    if values.requires_grad:
        values.register_hook(_warn_if_the_graph_is_kept)
    return values if edge_weight is None else values * flat_weights(edge_weight, len(values))


def _warn_if_the_graph_is_kept(grad: OptTensor) -> None:
    if grad is not None and grad.requires_grad:
        logger.warning(
            "torch has no second derivative through the values of a sparse matrix, so that part "
            "of it will be missing. Pass learned weights as 'edge_weight' instead."
        )


def countable_weights(index: Tensor, edge_weight: OptTensor, dtype: torch.dtype) -> Tensor:
    """Return the weights, or ones, in float32 at least. Half precision cannot count past 256."""
    weight = (
        torch.ones_like(index) if edge_weight is None else flat_weights(edge_weight, len(index))
    )
    return weight.to(torch.promote_types(dtype, torch.float32))
