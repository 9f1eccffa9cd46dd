"""The training graph in the form that hops need."""

import torch
from torch import Tensor
from torch_geometric import EdgeIndex

from graphrec.core.graph import Graph
from graphrec.errors import TooLarge, option
from graphrec.ops.pairs import expand_ranges
from graphrec.ops.sparse import Adjacency, csr, mean_of_hops, normalized_weights, pointers, spmm

_MOST_ENTRIES = 2**31 - 1


class NormalizedGraph(torch.nn.Module):
    """The bipartite graph as one symmetric matrix over the users and then the items.

    An edge's weight, by default 1, is divided by √(the product of its ends' strengths). Each of
    those counts `loops` self loops, which are not among the edges. It follows its model to a
    device, and a run does not store it.

    Attributes:
        degree: Each node's number of edges, as float32.
        strength: The sum of each node's weights.
        weight: The weight of each edge of `edge_index`, or None if each weighs 1.
        value: Those weights, normalised.
    """

    rowptr: Tensor
    col: Tensor
    value: Tensor
    reverse: Tensor
    degree: Tensor
    strength: Tensor
    weight: Tensor | None

    def __init__(self, graph: Graph, loops: int = 0) -> None:
        super().__init__()
        nodes = len(graph.users) + len(graph.items)
        user, item = graph.pairs
        if max(2 * len(user), nodes) > _MOST_ENTRIES:
            raise TooLarge(
                f"A graph may have {_MOST_ENTRIES // 2:,} interactions, as its indices have 32 "
                f"bits. Leave out some rows, or raise {option('min_count')}."
            )
        item = item + len(graph.users)
        row, col = torch.cat([user, item]), torch.cat([item, user])
        order = (row * nodes + col).argsort()
        row, col = row[order], col[order]
        rowptr = pointers(row, nodes)
        degree = rowptr.diff().float()
        weight = None if graph.weight is None else graph.weight.repeat(2)[order]
        each = torch.ones(len(col)) if weight is None else weight
        buffers = {
            "rowptr": rowptr.int(),
            "col": col.int(),
            "value": normalized_weights(col, row, each, (nodes, nodes), loops),
            "reverse": col.argsort(stable=True).int(),  # where each edge's opposite is stored
            "degree": degree,
            "strength": degree if weight is None else torch.zeros(nodes).index_add_(0, row, weight),
            "weight": weight,
        }
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor, persistent=False)

    def spread(self, x: Tensor) -> Tensor:
        """Run one hop: multiply the matrix by `x`, of shape (nodes, width). It has a gradient."""
        if x.requires_grad:
            return mean_of_hops(self.adjacency(x.dtype), x, 1, first=1)
        return spmm(self.rowptr, self.col, self.value.to(x.dtype), x)

    def reached_from(self, nodes: Tensor, size: int) -> Tensor:
        """Run one hop from ones at `nodes`, into the first `size`. It reads only their edges."""
        starts = self.rowptr[nodes].long()
        edges = expand_ranges(starts, self.rowptr[nodes + 1] - starts)[1]
        ends, values = (each.index_select(0, edges) for each in (self.col, self.value))
        return values.new_zeros(size).index_add_(0, ends, values)

    def edge_index(self) -> EdgeIndex:
        """List each interaction in both directions, as any PyG layer takes them."""
        ends = torch.stack([self.col.long(), torch.repeat_interleave(self.rowptr.diff().long())])
        return EdgeIndex(ends, sparse_size=(len(self.degree),) * 2, sort_order="col")

    def adjacency(self, dtype: torch.dtype, dropout: float = 0.0) -> Adjacency:
        """The matrix, with each directed edge dropped at the rate `dropout` and the rest scaled."""
        value = transposed = self.value.to(dtype)
        if dropout:
            value = torch.nn.functional.dropout(value, dropout)
            transposed = value.index_select(0, self.reverse)
        return Adjacency(self._matrix(value), self._matrix(transposed))

    def thinned(self, dtype: torch.dtype, dropout: float) -> Adjacency:
        """The matrix of the graph less a share of its interactions, normalised afresh."""
        half = len(self.col) // 2  # the users' rows hold each interaction once
        kept = (torch.rand(half, device=self.col.device) >= dropout).float()
        kept = torch.cat([kept, kept.index_select(0, self.reverse[half:])])
        kept = kept if self.weight is None else kept.mul_(self.weight)
        degree = torch.segment_reduce(kept, "sum", offsets=self.rowptr, unsafe=True)
        one_end = degree.masked_fill_(degree == 0, 1).rsqrt_().index_select(0, self.col)
        one_end *= kept.sqrt_()
        matrix = self._matrix((one_end * one_end.index_select(0, self.reverse)).to(dtype))
        return Adjacency(matrix, matrix)

    def _matrix(self, value: Tensor) -> Tensor:
        return csr(self.rowptr, self.col, value, len(self.degree))
