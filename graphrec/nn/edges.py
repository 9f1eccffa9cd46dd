"""Reading the edges and their weights out of each form of graph, and normalising them."""

import logging

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import OptTensor
from torch_geometric.utils.num_nodes import maybe_num_nodes

from graphrec.errors import UsageError
from graphrec.ops.sparse import csr, normalized_weights

logger = logging.getLogger(__name__)


def normalize_edges(
    edge_index: Tensor,
    edge_weight: OptTensor = None,
    *,
    self_loops: bool = False,
    dtype: torch.dtype | None = None,
) -> tuple[Tensor, OptTensor]:
    """Compute the edge weights that the layers use, to pass to one with `normalize=False`.

    ```text
    wⱼᵢ = eⱼᵢ / √(deg(i) · deg(j))
    ```

    eⱼᵢ is the weight of the edge from j to i. deg(i) sums the weights into the target and deg(j)
    those out of the source. A layer counts degrees in the graph that it is given, and a subgraph
    lacks some edges. So for mini-batches, call this on the whole graph, and give each subgraph the
    weights of its own edges.

    Args:
        edge_index: The whole graph: an edge list of shape (2, E), an `EdgeIndex`, or a sparse
            `adj_t` of targets by sources. One direction of a bipartite graph is enough.
        edge_weight: A weight for each edge, (E) or (E, 1), and 1 by default. With a CSR `adj_t` it
            multiplies the matrix's values, in their order.
        self_loops: Add 1 to every degree, as `LRGCCFConv` does. No edges are added.
        dtype: The type of the result. By default it is that of the given weights if they are
            floats, and otherwise torch's default.

    Returns:
        The `edge_index` and the `edge_weight` to call a layer with. For an edge list or an
            `EdgeIndex`, they are the same edges and weights of shape (E). For a sparse matrix, they
            are a CSR matrix that holds the new weights, and None.

    Raises:
        UsageError: If `edge_weight` does not have one value for each edge, or comes with a sparse
            matrix that is not CSR.

    Example:
        Four users have bought one item, so each edge weighs 1 / √(4 · 1).

        >>> edges, weights = normalize_edges(torch.tensor([[0, 1, 2, 3], [0, 0, 0, 0]]))
        >>> weights
        tensor([0.5000, 0.5000, 0.5000, 0.5000])
    """
    graph = list_or_csr(edge_index, edge_weight)
    (src, dst), weight = edge_ends(graph), edge_values(graph, edge_weight)
    if dtype is None:
        floats = weight is not None and weight.is_floating_point()
        dtype = weight.dtype if floats else torch.get_default_dtype()
    size = maybe_num_nodes(src), maybe_num_nodes(dst)
    weight = countable_weights(src, weight, dtype)
    weight = normalized_weights(src, dst, weight, size, int(self_loops)).to(dtype)
    if graph.layout == torch.strided:
        return graph, weight
    return csr(graph.crow_indices(), src, weight, graph.size(1)), None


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
