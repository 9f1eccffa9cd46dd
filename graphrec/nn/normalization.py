"""Edge weights that are normalised once, on the whole graph."""

import torch
from torch import Tensor
from torch_geometric.typing import OptTensor
from torch_geometric.utils.num_nodes import maybe_num_nodes

from graphrec.nn.edges import countable_weights, edge_ends, edge_values, list_or_csr
from graphrec.ops.sparse import csr, normalized_weights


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
