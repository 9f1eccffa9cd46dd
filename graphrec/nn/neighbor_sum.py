"""The step that every layer shares: a normalised sum over each node's neighbours."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import OptPairTensor, OptTensor, Size

from graphrec.errors import UsageError
from graphrec.nn.edges import countable_weights, edge_ends, edge_values, flat_weights, list_or_csr
from graphrec.nn.fusion import GuardedFusion
from graphrec.ops.sparse import Adjacency, normalized_weights, pointers, spmm


class NeighborSum(GuardedFusion):
    """The base of the layers, whose `forward` calls `sum_neighbors`.

    It takes every form of graph, and uses the sparse product if it can.
    """

    loops = 0  # self loops that count towards each degree

    def __init__(self, normalize: bool = True, **kwargs: Any) -> None:
        kwargs.setdefault("aggr", "sum")
        super().__init__(**kwargs)
        self.normalize = normalize

    def sum_neighbors(
        self, x: OptPairTensor, edge_index: Tensor | Adjacency, edge_weight: OptTensor, size: Size
    ) -> Tensor:
        """Weigh the edges and propagate `x`, a pair of source and target features, along them."""
        if self.flow != "source_to_target" and x[0] is not x[1]:
            raise UsageError("With a pair of features, flip the edges instead of setting 'flow'")
        if isinstance(edge_index, Adjacency):
            if edge_weight is not None:
                raise UsageError("An Adjacency holds its own weights; pass no 'edge_weight'")
            matrix, transpose = edge_index
            return self.propagate(matrix, x=x, edge_weight=None, transpose=transpose, size=size)

        graph = list_or_csr(edge_index, edge_weight)
        sources = x[0].size(self.node_dim)
        if x[1] is None:
            targets = _count_targets(sources, graph, size)
            size = (None if size is None else size[0], targets)
        else:
            targets = x[1].size(self.node_dim)
        edge_weight = self._weigh(graph, edge_weight, (sources, targets), x[0].dtype)
        if isinstance(graph, EdgeIndex) and (x[1] is None or None in graph.sparse_size()):
            graph = EdgeIndex(graph, sparse_size=(sources, targets))
        return self.propagate(graph, x=x, edge_weight=edge_weight, transpose=None, size=size)

    def target_degree(self, x_dst: Tensor, edge_index: Tensor, edge_weight: OptTensor) -> Tensor:
        """Return the summed weight of the edges into each target."""
        if edge_index.layout != torch.strided:
            edge_index = edge_index.to_sparse_csr()
        src, dst = edge_ends(edge_index)
        dst = dst if self.flow == "source_to_target" else src
        weight = countable_weights(dst, edge_values(edge_index, edge_weight), x_dst.dtype)
        return weight.new_zeros(x_dst.size(self.node_dim)).index_add(0, dst, weight)

    def _weigh(
        self, edge_index: Tensor, edge_weight: OptTensor, size: tuple[int, int], dtype: torch.dtype
    ) -> OptTensor:
        weight = edge_values(edge_index, edge_weight)
        if self.normalize:
            src, dst = edge_ends(edge_index)
            weight = countable_weights(src, weight, dtype)
            weight = normalized_weights(src, dst, weight, size, self.loops).to(dtype)
        # As in PyG, a subclass's `message` gets a column of weights as a column.
        column = edge_weight is not None and edge_weight.shape[1:] == (1,)
        return weight.reshape(-1, 1) if column else weight

    def _along_nodes(self, values: Tensor, x: Tensor) -> Tensor:
        """Shape one value for each node or edge so that it broadcasts over `x`."""
        return values.reshape(-1, *[1] * (x.dim() - 1 - self.node_dim % x.dim()))

    def message(self, x_j: Tensor, edge_weight: OptTensor) -> Tensor:
        """Return each edge's message: its source's features times its normalised weight."""
        if edge_weight is None:
            return x_j
        return self._along_nodes(flat_weights(edge_weight, x_j.shape[self.node_dim]), x_j) * x_j

    def message_and_aggregate(
        self,
        edge_index: Tensor,
        x: OptPairTensor,
        edge_weight: OptTensor,
        transpose: OptTensor = None,
    ) -> Tensor:
        """Sum the messages as one sparse product, without building them."""
        sources, targets = (x, x) if isinstance(x, Tensor) else x
        if self.node_dim % sources.dim() != sources.dim() - 2:
            moved = sources.movedim(self.node_dim, -2)
            return self._product(edge_index, moved, targets, edge_weight).movedim(-2, self.node_dim)
        if transpose is not None and _are_constant_values(edge_weight, edge_index):
            return Adjacency(edge_index, transpose).mean_of_hops(sources, 1, first=1)
        return self._product(edge_index, sources, targets, edge_weight)

    def _product(
        self, edge_index: Tensor, sources: Tensor, targets: OptTensor, edge_weight: OptTensor
    ) -> Tensor:
        if isinstance(edge_index, EdgeIndex):
            src, dst = edge_ends(edge_index)
            rows = edge_index.get_sparse_size(1) if targets is None else targets.size(self.node_dim)
            rowptr = pointers(dst, rows)
        else:
            rowptr, src = edge_index.crow_indices(), edge_index.col_indices()
        weight = None if edge_weight is None else flat_weights(edge_weight, len(src))
        return spmm(rowptr, src, weight, sources)


def _are_constant_values(edge_weight: OptTensor, matrix: Tensor) -> bool:
    """Tell whether the stored transpose still fits, as a hook may have replaced the weights."""
    if edge_weight is None:
        return True
    return not edge_weight.requires_grad and edge_weight.is_set_to(matrix.values())


def _count_targets(sources: int, edge_index: Tensor, size: Size) -> int:
    if size is not None and size[1] is not None:
        return size[1]
    if edge_index.layout == torch.sparse_csr:
        return edge_index.size(0)
    if isinstance(edge_index, EdgeIndex) and edge_index.num_cols is not None:
        return edge_index.num_cols
    return sources
