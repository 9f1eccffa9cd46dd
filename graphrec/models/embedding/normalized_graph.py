"""The training graph in the form that hops need."""

from functools import cached_property

import torch
from torch import Tensor
from torch_geometric import EdgeIndex

from graphrec.core.graph import Graph
from graphrec.errors import TooLarge, option
from graphrec.ops import nearby
from graphrec.ops.pairs import by_column, expand_ranges
from graphrec.ops.sorting import stable_sort
from graphrec.ops.sparse import Adjacency, csr, mean_of_hops, pointers, spmm

_MOST_ENTRIES = 2**31 - 1
_LARGE_FROM = 16_384  # nodes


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
    _reverse: Tensor | None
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
        self.users, self.loops = len(graph.users), loops
        rowptr = pointers(user, self.users).int()
        colptr, of_items, places = by_column(rowptr, item, len(graph.items))
        rowptr = torch.cat([rowptr[:-1], colptr + len(user)])
        col = torch.cat([item.int() + self.users, of_items])
        weight = None if graph.weight is None else torch.cat([graph.weight, graph.weight[places]])
        degree = strength = rowptr.diff().float()
        if weight is not None:
            strength = torch.zeros(nodes).index_add_(0, col, weight)
        scale = (strength + loops).masked_fill_(strength + loops == 0, torch.inf).rsqrt_()
        value = scale.index_select(0, col)
        value = value if weight is None else value.mul_(weight)
        value *= scale.repeat_interleave(rowptr.diff())
        buffers = {"rowptr": rowptr, "col": col, "value": value, "weight": weight, "_reverse": None}
        for name, tensor in (buffers | {"degree": degree, "strength": strength}).items():
            self.register_buffer(name, tensor, persistent=False)

    def spread(self, x: Tensor) -> Tensor:
        """Run one hop: multiply the matrix by `x`, of shape (nodes, width). It has a gradient."""
        if x.requires_grad:
            return mean_of_hops(self.adjacency(x.dtype), x, 1, first=1)
        return spmm(self.rowptr, self.col, self.value.to(x.dtype), x)

    def mean_of_hops(self, x: Tensor, hops: int, first: int = 0) -> Tensor:
        """Average the results of `first` to `hops` hops from `x`. It has a gradient."""
        if self.outgrows_the_cache and x.dtype != torch.float64:
            return self._walks.mean(x, hops, first)
        return mean_of_hops(self.adjacency(x.dtype), x, hops, first)

    @property
    def outgrows_the_cache(self) -> bool:
        """Whether it is on a CPU, and so large that the order of the work on its tables matters."""
        return self.col.is_cpu and len(self.degree) >= _LARGE_FROM

    def renumbered(self, value: Tensor | None) -> nearby.Renumbered:
        """Return the matrix with these values, and neighbours side by side if that is a gain."""
        if not self.outgrows_the_cache:
            same = torch.arange(len(self.degree), device=self.col.device)
            return nearby.Renumbered(same, same, self.rowptr, self.col, value)
        order = nearby.nearby_order(self.rowptr, self.col, self.value, self.users)
        return nearby.renumbered(self.rowptr, self.col, value, order)

    @cached_property
    def _walks(self) -> nearby.Walks:
        return nearby.Walks(self.renumbered(self.weight), self.strength + self.loops)

    @property
    def reverse(self) -> Tensor:
        """Where each edge's opposite is stored."""
        if self._reverse is None:
            self._reverse = stable_sort(self.col, len(self.degree))[1].int()
        return self._reverse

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
