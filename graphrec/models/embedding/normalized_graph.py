"""The training graph in the form that hops need."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad
from torch_geometric import EdgeIndex

from graphrec.core.graph import Graph
from graphrec.errors import TooLarge, option
from graphrec.ops import nearby
from graphrec.ops.focus import Focus
from graphrec.ops.machine import is_huge, widens_quickly
from graphrec.ops.pairs import by_column, expand_ranges
from graphrec.ops.sorting import stable_sort
from graphrec.ops.sparse import Adjacency, csr, inverse_root, spmm

_MOST_ENTRIES = 2**31 - 1
_LARGE_FROM = 16_384  # nodes
_LAZY_FROM = 1 << 24  # interactions
_COLUMNS_AT_ONCE = 16
_FEW = 1 / 8  # the share of the nodes up to which a focus pays


class _Entries(NamedTuple):
    col: Tensor
    weight: Tensor | None
    value: Tensor


class NormalizedGraph(torch.nn.Module):
    """The bipartite graph as one symmetric matrix over the users and then the items.

    An edge's weight, by default 1, is divided by √(the product of its ends' strengths). Each of
    those counts `loops` self loops, which are not among the edges. It follows its model to a
    device, and a run does not store it. A huge one makes its entries only when they are asked for.

    Attributes:
        degree: Each node's number of edges, as float32.
        strength: The sum of each node's weights.
        may_round: Whether, in training, `mean_of_hops` may keep its tables in bfloat16.
        has_rounded: Whether it has done so.
    """

    rowptr: Tensor
    degree: Tensor
    strength: Tensor
    _col: Tensor | None
    _weight: Tensor | None
    _value: Tensor | None
    _reverse: Tensor | None

    def __init__(self, graph: Graph, loops: int = 0, *, may_round: bool = False) -> None:
        super().__init__()
        nodes = len(graph.users) + len(graph.items)
        if max(2 * len(graph), nodes) > _MOST_ENTRIES:
            raise TooLarge(
                f"A graph may have {_MOST_ENTRIES // 2:,} interactions, as its indices have 32 "
                f"bits. Leave out some rows, or raise {option('min_count')}."
            )
        self._graph = graph
        self.users = len(graph.users)
        self.loops = loops
        self.may_round = may_round
        self.has_rounded = False
        degree = torch.cat([graph.user_degrees(), graph.item_degrees()])
        strength = degree.float()
        if graph.weight is not None:
            strength.zero_().index_add_(0, graph.pair_users(), graph.weight)
            strength[self.users :].index_add_(0, graph.item, graph.weight)
        rowptr = pad(degree, (1, 0)).cumsum(0, dtype=torch.int32)
        buffers = {"rowptr": rowptr, "degree": degree.float(), "strength": strength}
        for name in (*buffers, "_col", "_weight", "_value", "_reverse"):
            self.register_buffer(name, buffers.get(name), persistent=False)
        if len(graph) < _LAZY_FROM:
            self._entries()

    @property
    def col(self) -> Tensor:
        """The column of each entry, in CSR order."""
        return self._entries().col

    @property
    def weight(self) -> Tensor | None:
        """The weight of each edge of `edge_index`, or None if each weighs 1."""
        return self._entries().weight

    @property
    def value(self) -> Tensor:
        """Those weights, normalised."""
        return self._entries().value

    def _entries(self, keep: bool = True) -> _Entries:
        """Build the matrix's columns and values, unless they are kept from an earlier call."""
        if self._col is not None and self._value is not None:
            return _Entries(self._col, self._weight, self._value)
        graph, device = self._graph, self.rowptr.device
        of_items, places = by_column(graph.rowptr, graph.item, len(graph.items))[1:]
        col = torch.cat([graph.item + self.users, of_items]).to(device)
        weight = graph.weight
        weight = None if weight is None else torch.cat([weight, weight[places]]).to(device)
        del of_items, places
        scale = inverse_root(self.strength + self.loops)
        value = scale.index_select(0, col)
        value = value if weight is None else value.mul_(weight)
        value *= scale.repeat_interleave(self.rowptr.diff())
        if keep:
            self._weight, self._value, self._col = weight, value, col
        return _Entries(col, weight, value)

    def forget_training(self) -> None:
        """Free what only the steps of training use."""
        for name in ("_walks", "_nearby"):
            vars(self).pop(name, None)

    def spread(self, x: Tensor) -> Tensor:
        """Run one hop: multiply the matrix by `x`, of shape (nodes, width). It has a gradient."""
        if x.requires_grad:
            return self.adjacency(x.dtype).mean_of_hops(x, 1, first=1)
        return spmm(self.rowptr, self.col, self.value.to(x.dtype), x)

    def smoothed(self, x: Tensor, hops: int) -> Tensor:
        """Turn each random row towards its neighbours', as many steps of training would.

        A lazy walk leaves little but the graph's top eigenvectors. Rows keep their lengths.
        """
        smooth = x
        for _ in range(hops):
            smooth = self.spread(smooth).lerp_(smooth, 0.5)
        return normalize(smooth, eps=1e-30) * x.norm(dim=1, keepdim=True)

    def mean_of_hops(self, x: Tensor, hops: int, first: int = 0) -> Tensor:
        """Average the results of `first` to `hops` hops from `x`. It has a gradient."""
        if self.outgrows_the_cache and x.dtype != torch.float64:
            rounds = self.may_round and self.training and not is_huge(x) and widens_quickly()
            self.has_rounded |= rounds
            return self._walks.mean(x.bfloat16() if rounds else x, hops, first).to(x.dtype)
        return self.adjacency(x.dtype).mean_of_hops(x, hops, first)

    def settled_mean(self, x: Tensor, hops: int) -> Tensor:
        """Average 0 to `hops` hops for ranking, with no gradient and in little memory."""
        col, _, value = self._entries(keep=False)
        total = x.clone()
        width = _COLUMNS_AT_ONCE if is_huge(x) else x.size(1)
        for part, layer in zip(total.split(width, 1), x.split(width, 1), strict=True):
            for _ in range(hops):
                layer = spmm(self.rowptr, col, value, layer)
                part += layer
        return total.div_(hops + 1)

    @property
    def outgrows_the_cache(self) -> bool:
        """Whether it is on a CPU, and so large that the order of the work on its tables matters."""
        return self.rowptr.is_cpu and len(self.degree) >= _LARGE_FROM

    def renumbered(self, normalized: bool) -> nearby.Renumbered:
        """Return the matrix, or its plain weights, with neighbours side by side if that gains."""
        col, weight, value = self._entries(keep=False)
        if not self.outgrows_the_cache:
            same = torch.arange(len(self.degree), device=col.device)
            return nearby.Renumbered(same, same, self.rowptr, col, value if normalized else weight)
        order = nearby.nearby_order(self.rowptr, col, value, self.users)
        weight = value if normalized else weight
        del value
        return nearby.renumbered(self.rowptr, col, weight, order)

    def focus(self, nodes: Tensor, x: Tensor) -> Focus | None:
        """Prepare exact hops from `x` to these nodes alone, if they are so few that it pays."""
        plain = self.outgrows_the_cache and not self.may_round and not is_huge(x)
        few = len(nodes) <= _FEW * len(self.degree)
        return Focus(self._nearby, nodes) if plain and few else None

    @cached_property
    def _nearby(self) -> nearby.Renumbered:
        return self.renumbered(normalized=True)

    @cached_property
    def _walks(self) -> nearby.Walks:
        return nearby.Walks(self.renumbered(normalized=False), self.strength + self.loops)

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
        """Return the matrix, less a share `dropout` of its directed edges. The rest are scaled."""
        value = transposed = self.value.to(dtype)
        if dropout:
            value = torch.nn.functional.dropout(value, dropout)
            transposed = value.index_select(0, self.reverse)
        return Adjacency(self._matrix(value), self._matrix(transposed))

    def thinned(self, dtype: torch.dtype, dropout: float) -> Adjacency:
        """Drop a share of the interactions, and return the matrix of the rest, normalised anew."""
        half = len(self.col) // 2  # the users' rows hold each interaction once
        kept = (torch.rand(half, device=self.col.device) >= dropout).float()
        kept = torch.cat([kept, kept.index_select(0, self.reverse[half:])])
        kept = kept if self.weight is None else kept.mul_(self.weight)
        degree = torch.segment_reduce(kept, "sum", offsets=self.rowptr, unsafe=True)
        one_end = inverse_root(degree).index_select(0, self.col)
        one_end *= kept.sqrt_()
        matrix = self._matrix((one_end * one_end.index_select(0, self.reverse)).to(dtype))
        return Adjacency(matrix, matrix)

    def _matrix(self, value: Tensor) -> Tensor:
        return csr(self.rowptr, self.col, value, len(self.degree))
