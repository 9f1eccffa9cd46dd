"""Hops whose results are wanted at a few nodes alone, such as those of a small batch."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from graphrec.ops.nearby import Matrix, Renumbered
from graphrec.ops.pairs import expand_ranges
from graphrec.ops.sorting import stable_sort
from graphrec.ops.sparse import pointers, spmm

AddNoise = Callable[[Tensor, Tensor], None]  # changes a layer in place, given each row's node


class Focus:
    """A graph whose hops are computed for a few nodes alone. `NormalizedGraph.focus` makes one.

    The last hop, and the first one of the backward pass, read only the edges of those nodes.

    Attributes:
        nodes: The distinct nodes.
        numbers: Where each node that was given stands among them.
    """

    def __init__(self, graph: Renumbered, nodes: Tensor) -> None:
        assert graph.value is not None
        self._order, self._place = graph.order, graph.place
        self._places, self.numbers = graph.place[nodes].long().unique(return_inverse=True)
        self.nodes = graph.order[self._places].long()
        starts = graph.rowptr[self._places].long()
        lengths = graph.rowptr[self._places + 1] - starts
        self._owners, entries = expand_ranges(starts, lengths)
        self._whole = Matrix(graph.rowptr, graph.col, graph.value)
        self._own = Matrix(
            pad(lengths, (1, 0)).cumsum(0, dtype=graph.col.dtype),
            graph.col.index_select(0, entries),
            graph.value.index_select(0, entries),
        )

    def layers(self, x: Tensor, hops: int, passes: Sequence[AddNoise | None] = (None,)) -> Tensor:
        """Compute layers 0 to `hops` at the nodes, of shape (passes, hops + 1, nodes, width).

        A pass may add noise to each hop. Noise has no gradient, so all share one backward pass.
        """
        return _Layers.apply(x, self, hops, passes)

    def mean_of_hops(self, x: Tensor, hops: int, first: int = 0) -> Tensor:
        """Average layers `first` to `hops` at the nodes."""
        start, *rest = self.layers(x, hops)[0][first:]
        return sum(rest, start) / (hops + 1 - first)

    def _forward(self, x: Tensor, hops: int, passes: Sequence[AddNoise | None]) -> Tensor:
        found = x.new_empty(len(passes), hops + 1, len(self.nodes), x.size(1))
        found[:, 0] = x.index_select(0, self.nodes)
        first = spmm(*(self._own if hops == 1 else self._whole), x.index_select(0, self._order))
        for number, add_noise in enumerate(passes):
            layer = first.clone() if add_noise and number < len(passes) - 1 else first
            for hop in range(1, hops + 1):
                last = hop == hops
                if hop > 1:
                    layer = spmm(*(self._own if last else self._whole), layer)
                if add_noise:
                    add_noise(layer, self.nodes if last else self._order)
                found[number, hop] = layer if last else layer.index_select(0, self._places)
        return found

    def _backward(self, gradients: Tensor) -> Tensor:
        """Compute the input's gradient by Horner's rule, from each layer's at the nodes."""
        size, (_, col, value) = len(self._order), self._own
        by_column = stable_sort(col, size)[1]
        owners, value = self._owners.index_select(0, by_column), value.index_select(0, by_column)
        total = spmm(pointers(col.long(), size), owners, value, gradients[-1])
        for hop in reversed(range(len(gradients) - 1)):
            total.index_add_(0, self._places, gradients[hop])
            if hop:
                total = spmm(*self._whole, total)
        return total.index_select(0, self._place)


class _Layers(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, focus: Focus, hops: int, passes: Sequence[AddNoise | None]
    ) -> Tensor:
        ctx.focus = focus
        return focus._forward(x, hops, passes)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None, None]:
        return ctx.focus._backward(grads[0].sum(0)), None, None, None
