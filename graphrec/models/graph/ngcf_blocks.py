"""NGCF's layers and readout for training on a CPU, a block of rows at a time.

A layer is some twenty passes over its tables, forwards and backwards. Within a block, all but the
first find their rows in the cache. The tests hold it equal to a stack of `NGCFConv`.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu_

from graphrec.nn import NGCFConv
from graphrec.ops.sparse import Adjacency, spmm

_VALUES_IN_A_BLOCK = 1 << 17


class _Layer(NamedTuple):
    """What the backward pass needs of a layer. The last two have a tensor for each block."""

    x: Tensor
    output: Tensor
    neighbors: list[Tensor]
    scales: list[Tensor]


def final_vectors(
    x: Tensor, adjacency: Adjacency, convs: Sequence[NGCFConv], kept: Sequence[Tensor | None]
) -> Tensor:
    """Join `x` with each layer's unit rows. `kept` has each layer's mask of dropout, if any."""
    weights = [w for c in convs for w in (c.lin_sum.weight, c.lin_product.weight, c.lin_sum.bias)]
    with torch.autocast("cpu", enabled=False):
        return _Stack.apply(x, adjacency, convs[0].negative_slope, kept, *weights)


def _hop_by_blocks(matrix: Tensor, x: Tensor) -> Iterator[tuple[slice, Tensor]]:
    rowptr, col, value = matrix.crow_indices(), matrix.col_indices(), matrix.values()
    size = max(1, _VALUES_IN_A_BLOCK // x.size(1))
    for start in range(0, len(x), size):
        pointers = rowptr[start : start + size + 1]
        edges = slice(*pointers[[0, -1]].tolist())
        yield slice(start, start + size), spmm(pointers - edges.start, col[edges], value[edges], x)


class _Stack(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, adjacency: Adjacency, slope: float, kept: Any, *weights: Tensor
    ) -> Tensor:
        ctx.adjacency, ctx.slope, ctx.kept, ctx.layers = adjacency, slope, kept, []
        ctx.weights = [weight.detach().to(x.dtype) for weight in weights]
        joined, x = x.new_empty(len(x), len(kept) + 1, x.size(1)), x.detach()
        joined[:, 0] = x
        for number, keep in enumerate(kept):
            of_sum, of_product, bias = ctx.weights[3 * number : 3 * number + 3]
            ctx.layers.append(layer := _Layer(x, torch.empty_like(x), [], []))
            for rows, neighbors in _hop_by_blocks(adjacency.matrix, x):
                y = torch.addmm(bias, neighbors + x[rows], of_sum.T, out=layer.output[rows])
                leaky_relu_(y.addmm_(neighbors * x[rows], of_product.T), slope)
                if keep is not None:
                    y *= keep[rows]
                layer.neighbors.append(neighbors)
                layer.scales.append(y.norm(dim=1, keepdim=True).clamp_min_(1e-12).reciprocal_())
                joined[rows, number + 1] = y * layer.scales[-1]
            x = layer.output
        return joined.flatten(1)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        joined = grads[0].unflatten(1, (len(ctx.layers) + 1, -1))
        of_weights = [torch.zeros_like(weight, dtype=torch.float32) for weight in ctx.weights]
        of_x = torch.zeros_like(ctx.layers[0].x)
        for number, layer in reversed(list(enumerate(ctx.layers))):
            own, keep = slice(3 * number, 3 * number + 3), ctx.kept[number]
            of_neighbors, start = torch.empty_like(of_x), 0
            for neighbors, scale in zip(layer.neighbors, layer.scales, strict=True):
                rows = slice(start, start := start + len(scale))
                x, y = layer.x[rows], layer.output[rows]
                grad = joined[rows, number + 1].clone(memory_format=torch.contiguous_format)
                unit = y * scale
                grad.addcmul_(unit, (grad * unit).sum(1, keepdim=True), value=-1)
                grad = torch.addcmul(of_x[rows], grad, scale, out=grad)
                if keep is not None:
                    grad *= keep[rows]
                grad = torch.ops.aten.leaky_relu_backward(grad, y, ctx.slope, True)
                terms = grad.T @ (neighbors + x), grad.T @ (neighbors * x), grad.sum(0)
                for total, term in zip(of_weights[own], terms, strict=True):
                    total += term
                of_sum, of_product = (grad @ weight for weight in ctx.weights[own][:2])
                torch.addcmul(of_sum, of_product, x, out=of_neighbors[rows])
                torch.addcmul(of_sum, of_product, neighbors, out=of_x[rows])
            for rows, passed_back in _hop_by_blocks(ctx.adjacency.transpose, of_neighbors):
                of_x[rows] += passed_back
        return of_x.add_(joined[:, 0]), None, None, None, *of_weights
