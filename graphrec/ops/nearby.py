"""Hops over a graph whose nodes are numbered so that neighbours lie close together.

A hop's time goes into fetching rows of the table. Nodes that follow each other here share many
neighbours, whose rows are then still in the cache.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from graphrec.ops.machine import is_huge, release_memory
from graphrec.ops.sparse import inverse_root, spmm

_BITS, _HOPS = 16, 6


class Matrix(NamedTuple):
    """A CSR matrix, as `spmm` takes it."""

    rowptr: Tensor
    col: Tensor
    value: Tensor


class Renumbered(NamedTuple):
    """A CSR matrix with its rows and columns in another order. Users still come first."""

    order: Tensor  # each row's old number
    place: Tensor  # each old number's row
    rowptr: Tensor
    col: Tensor
    value: Tensor | None

    def sides(self, users: int) -> tuple[Matrix, Matrix]:
        """Split it into users × items and items × users. Without values, each entry is 1."""
        edges = len(self.col) // 2
        value = torch.ones_like(self.col, dtype=torch.float32) if self.value is None else self.value
        return (
            Matrix(self.rowptr[: users + 1], self.col[:edges] - users, value[:edges]),
            Matrix(self.rowptr[users:] - edges, self.col[edges:], value[edges:]),
        )


def nearby_order(rowptr: Tensor, col: Tensor, value: Tensor, users: int) -> Tensor:
    """Sort the nodes of a normalised bipartite graph by the signs of smoothed random vectors."""
    x = torch.randn(len(rowptr) - 1, _BITS, generator=torch.Generator().manual_seed(0))
    x[:users] = 0
    for _ in range(_HOPS):
        x = spmm(rowptr, col, value, x)
    x += spmm(rowptr, col, value, x)
    keys = ((x > 0) << torch.arange(_BITS, dtype=torch.int32)).sum(1)
    keys[users:] += 1 << _BITS
    return keys.argsort(stable=True).int()


def renumbered(rowptr: Tensor, col: Tensor, value: Tensor | None, order: Tensor) -> Renumbered:
    """Renumber a matrix's nodes. A row's entries keep their order, so each sum rounds as before."""
    place = torch.empty_like(order)
    place[order] = torch.arange(len(order), dtype=order.dtype)
    data = np.zeros(len(col), bool) if value is None else value.numpy()
    arrays = data, place.index_select(0, col).numpy(), rowptr.numpy()
    moved = scipy.sparse.csr_array(arrays, (len(order),) * 2)[order.numpy()]
    rowptr, col, values = map(torch.from_numpy, (moved.indptr, moved.indices, moved.data))
    return Renumbered(order, place, rowptr.int(), col.int(), None if value is None else values)


def scaled_rows(x: Tensor, index: Tensor, scale: Tensor) -> Tensor:
    """`x[index] * scale[:, None]`, in one pass."""
    return spmm(torch.arange(len(index) + 1, dtype=index.dtype), index, scale, x)


class Walks:
    """Powers of S = D^-½ A D^-½ for a symmetric A, as D^½ (D⁻¹A)^k D^-½.

    In that form an unweighted graph needs no number for each edge.
    """

    def __init__(self, graph: Renumbered, degree: Tensor) -> None:
        degree = degree.where(degree > 0, 1)  # a node with no edge keeps its own row
        self.graph = graph
        self.inward = inverse_root(degree[graph.order])
        self.step = 1 / degree[graph.order, None]
        self.outward = degree.sqrt()

    def mean(self, x: Tensor, hops: int, first: int = 0) -> Tensor:
        """Average S^k x for k from `first` to `hops`. Its backward pass stores nothing."""
        return _Mean.apply(x, self, hops, first)


class _Mean(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, walks: Walks, hops: int, first: int) -> Tensor:
        ctx.arguments, graph, step = (walks, hops, first), walks.graph, walks.step.to(x.dtype)
        if is_huge(x):  # a step peaks here
            release_memory()
        total = start = scaled_rows(x, graph.order, walks.inward / (hops + 1 - first))
        for power in reversed(range(hops)):  # Horner's rule
            total = spmm(graph.rowptr, graph.col, graph.value, total)
            torch.addcmul(start, total, step, out=total) if power >= first else total.mul_(step)
        del start
        return scaled_rows(total, graph.place, walks.outward)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None, None]:
        return _Mean.apply(grads[0], *ctx.arguments), None, None, None
