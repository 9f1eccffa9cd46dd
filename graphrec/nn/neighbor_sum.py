"""The step that every layer shares: a normalised sum over each node's neighbours."""

from typing import Any, Final

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import OptPairTensor, OptTensor, Size

from graphrec.ops.sparse import Adjacency, hop, normalized_weights, pointers, spmm


class NeighborSum(MessagePassing):
    """Base of the layers. It takes every form of graph, and uses the sparse product if it can."""

    SUPPORTS_FUSED_EDGE_INDEX: Final[bool] = True
    loops = 0  # self loops that count towards each degree

    def __init__(self, normalize: bool = True, **kwargs: Any) -> None:
        kwargs.setdefault("aggr", "sum")
        super().__init__(**kwargs)
        self.normalize = normalize
        self.fuse = self.aggr in ("sum", "add") and self.flow == "source_to_target"

    def sum_neighbors(
        self, x: OptPairTensor, edge_index: Tensor | Adjacency, edge_weight: OptTensor, size: Size
    ) -> Tensor:
        if self.flow != "source_to_target" and x[0] is not x[1]:
            raise ValueError("With a pair of features, flip the edges instead of setting 'flow'")
        transpose = None
        if isinstance(edge_index, Adjacency):
            if edge_weight is not None:
                raise ValueError("An Adjacency holds its own weights; pass no 'edge_weight'")
            edge_index, transpose = edge_index
        else:
            if edge_index.layout == torch.strided:
                if edge_index.dtype == torch.int32:  # PyG's sum has wrong gradients with these
                    edge_index = edge_index.long()
            elif edge_index.layout != torch.sparse_csr:
                if edge_weight is not None:
                    raise ValueError("'edge_weight' needs an edge list or a CSR 'adj_t'")
                edge_index = edge_index.to_sparse_csr()
            if x[1] is None:  # an empty stand-in carries the number of targets
                x = (x[0], x[0].new_empty(_count_targets(x[0], edge_index, size), 0))
            edge_weight = self._weigh(x, edge_index, edge_weight)

        # propagate_type: (x: OptPairTensor, edge_weight: OptTensor, transpose: OptTensor)
        return self.propagate(
            edge_index, x=x, edge_weight=edge_weight, transpose=transpose, size=size
        )

    def target_degree(self, x_dst: Tensor, edge_index: Tensor, edge_weight: OptTensor) -> Tensor:
        """The summed weight of the edges into each target."""
        if edge_index.layout != torch.strided:
            edge_index = edge_index.to_sparse_csr()
        src, dst, edge_weight = _edges(edge_index, edge_weight)
        dst = dst if self.flow == "source_to_target" else src
        weight = _exactly(torch.ones_like(dst) if edge_weight is None else edge_weight, x_dst)
        return weight.new_zeros(x_dst.size(self.node_dim)).index_add(0, dst, weight)

    def _weigh(self, x: OptPairTensor, edge_index: Tensor, edge_weight: OptTensor) -> OptTensor:
        src, dst, edge_weight = _edges(edge_index, edge_weight)
        if not self.normalize:
            return edge_weight
        weight = _exactly(torch.ones_like(src) if edge_weight is None else edge_weight, x[0])
        size = (x[0].size(self.node_dim), x[1].size(self.node_dim))
        return normalized_weights(src, dst, weight, size, self.loops).to(x[0].dtype)

    def message(self, x_j: Tensor, edge_weight: OptTensor) -> Tensor:
        return x_j if edge_weight is None else edge_weight.view(-1, 1) * x_j

    def message_and_aggregate(
        self, edge_index: Tensor, x: OptPairTensor, edge_weight: OptTensor, transpose: OptTensor
    ) -> Tensor:
        if transpose is not None:
            return hop(edge_index, transpose, x[0])
        if isinstance(edge_index, EdgeIndex):
            src, dst = edge_index.as_tensor()
            return spmm(pointers(dst, x[1].size(self.node_dim)), src, edge_weight, x[0])
        return spmm(edge_index.crow_indices(), edge_index.col_indices(), edge_weight, x[0])


def _edges(edge_index: Tensor, edge_weight: OptTensor) -> tuple[Tensor, Tensor, OptTensor]:
    """The source, the target and the weight of each edge."""
    if edge_index.layout == torch.sparse_csr:
        dst, values = torch.repeat_interleave(edge_index.crow_indices().diff()), edge_index.values()
        return (
            edge_index.col_indices(),
            dst,
            values if edge_weight is None else values * edge_weight,
        )
    src, dst = edge_index.as_tensor() if isinstance(edge_index, EdgeIndex) else edge_index
    return src, dst, edge_weight


def _exactly(weight: Tensor, x: Tensor) -> Tensor:
    """Half precision cannot count a degree past 256."""
    return weight.to(torch.promote_types(x.dtype, torch.float32))


def _count_targets(x_src: Tensor, edge_index: Tensor, size: Size) -> int:
    if size is not None and size[1] is not None:
        return size[1]
    if edge_index.layout == torch.sparse_csr:
        return edge_index.size(0)
    if isinstance(edge_index, EdgeIndex) and edge_index.num_cols is not None:
        return edge_index.num_cols
    return x_src.size(-2)
