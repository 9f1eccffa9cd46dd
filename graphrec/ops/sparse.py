"""The sparse product, and the adjacency that it runs fastest on."""

import warnings
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from graphrec.ops.sorting import stable_sort


def occurrences(index: Tensor, size: int) -> Tensor:
    """`bincount`, without its wait for the device to find the largest value."""
    return index.new_zeros(size).index_add_(0, index, index.new_ones(1).expand_as(index))


def pointers(index: Tensor, size: int) -> Tensor:
    """Compute CSR pointers: where each of `size` values starts in the sorted `index`."""
    return pad(occurrences(index, size), (1, 0)).cumsum_(0)


def spmm(rowptr: Tensor, col: Tensor, value: Tensor | None, x: Tensor) -> Tensor:
    """Multiply a CSR matrix by `x`. No `value` means ones.

    The result has second derivatives in `value` and `x`. It comes from `embedding_bag`, which is
    this very product, and on a CPU several times as fast as `sparse.mm`.
    """
    if x.dim() > 2:
        columns = x.movedim(-2, 0)
        product = spmm(rowptr, col, value, columns.flatten(1))
        return product.unflatten(1, columns.shape[1:]).movedim(0, -2)
    weights = None if value is None else value.to(x.dtype)
    product = embedding_bag(
        col,
        x.contiguous(),
        rowptr,
        mode="sum",
        per_sample_weights=weights,
        include_last_offset=True,
    )
    if not product.requires_grad:
        return product
    return _HigherOrders.apply(product, rowptr, col, weights, x)


def inverse_root(degree: Tensor) -> Tensor:
    """Return 1 / √degree, the factor of symmetric normalisation, with 0 for a degree of 0."""
    return degree.masked_fill(degree == 0, torch.inf).rsqrt()


def normalized_weights(
    src: Tensor, dst: Tensor, weight: Tensor, size: tuple[int, int], loops: int = 0
) -> Tensor:
    """Divide each edge's weight by √(its source's degree × its target's degree).

    `loops` is added to every degree.
    """
    of_source = weight.new_full((size[0],), loops).index_add(0, src, weight)
    of_target = weight.new_full((size[1],), loops).index_add(0, dst, weight)
    return weight * inverse_root(of_source)[src] * inverse_root(of_target)[dst]


class Adjacency(NamedTuple):
    """A constant CSR matrix, targets by sources, that is normalised and knows its transpose."""

    matrix: Tensor
    transpose: Tensor

    @classmethod
    def of(cls, edge_index: Tensor, weights: Tensor, size: tuple[int, int]) -> "Adjacency":
        """Build it from an edge list, its weights, and the numbers of sources and of targets."""

        def matrix(row: Tensor, col: Tensor, rows: int, columns: int) -> Tensor:
            order = stable_sort(row, rows)[1]
            return csr(pointers(row, rows), col[order], weights[order], columns)

        (src, dst), (sources, targets) = edge_index, size
        return cls(matrix(dst, src, targets, sources), matrix(src, dst, sources, targets))

    def flipped(self) -> "Adjacency":
        """Turn each edge around."""
        return Adjacency(self.transpose, self.matrix)

    def mean_of_hops(self, x: Tensor, hops: int, first: int = 0) -> Tensor:
        """Average `matrix^k @ x` for k from `first` to `hops`. Its backward pass stores nothing."""
        return _MeanOfHops.apply(x, self, hops, first)


def csr(rowptr: Tensor, col: Tensor, value: Tensor, columns: int) -> Tensor:
    """A CSR tensor over these arrays, without copies or checks."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
        return torch.sparse_csr_tensor(
            rowptr, col, value, (len(rowptr) - 1, columns), check_invariants=False
        )


def sampled_products(rowptr: Tensor, col: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """`left @ right.T`, only at the entries of a CSR pattern."""
    pattern = csr(rowptr, col, left.new_zeros(len(col)), len(right))
    return torch.sparse.sampled_addmm(pattern, left, right.T, beta=0).values()


def known_products(table: Tensor, left: Tensor, right: Tensor, values: Tensor) -> Tensor:
    """Give a gradient to `values`, the inner products of the rows `left` and `right`.

    When a few products are picked from many, the backward pass need only visit those few.
    """
    return _KnownProducts.apply(table, left, right, values)


def gather_rows(x: Tensor, index: Tensor) -> Tensor:
    """`x[index]`, with a backward pass that is fast, deterministic and sums in float32."""
    return _GatherRows.apply(x, index)


def summed_rows(x: Tensor, index: Tensor, rows: int) -> Tensor:
    """Add each row of `x` into the row `index` of a new table. It is `gather_rows`, backwards."""
    return spmm(pointers(index, rows), stable_sort(index, rows)[1], None, x)


class _HigherOrders(torch.autograd.Function):
    """Passes on `embedding_bag`'s product, whose own backward pass is fast but has no derivative.

    That pass serves unless a graph of the gradient is wanted, which turns grad mode on.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(
        product: Tensor, rowptr: Tensor, col: Tensor, value: Tensor | None, x: Tensor
    ) -> Tensor:
        return product.detach()  # torch would forbid in-place changes to an input returned as it is

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _, rowptr, col, value, x = inputs
        ctx.columns = len(x)
        ctx.save_for_backward(rowptr, col, value, x if ctx.needs_input_grad[3] else None)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        if not torch.is_grad_enabled():
            return grads[0], None, None, None, None
        rowptr, col, value, x = ctx.saved_tensors
        row, for_value, for_x = torch.repeat_interleave(rowptr.diff()), None, None
        if ctx.needs_input_grad[3]:
            for_value = (grads[0][row] * x[col]).sum(1)
        if ctx.needs_input_grad[4]:
            order = col.argsort(stable=True)
            transposed = None if value is None else value[order]
            for_x = spmm(pointers(col, ctx.columns), row[order], transposed, grads[0])
        return None, None, None, for_value, for_x


class _MeanOfHops(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, adjacency: Adjacency, hops: int, first: int) -> Tensor:
        ctx.arguments = adjacency.flipped(), hops, first
        matrix = adjacency.matrix
        total = x = x if hops == first == 1 else x / (hops + 1 - first)
        for power in reversed(range(hops)):  # Horner's rule
            total = spmm(matrix.crow_indices(), matrix.col_indices(), matrix.values(), total)
            if power >= first:
                total += x
        return total

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None, None]:
        return _MeanOfHops.apply(grads[0], *ctx.arguments), None, None, None


class _KnownProducts(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, left: Tensor, right: Tensor, values: Tensor) -> Tensor:
        ctx.save_for_backward(table, left.expand_as(values), right.expand_as(values))
        return values.clone()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None, None]:
        table, left, right = ctx.saved_tensors
        rows, order = stable_sort(torch.stack([left, right]).flatten(), len(table))
        partners = torch.stack([right, left]).flatten().index_select(0, order)
        slopes = grads[0].flatten().repeat(2).index_select(0, order)
        return spmm(pointers(rows, len(table)), partners, slopes, table), None, None, None


class _GatherRows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, index: Tensor) -> Tensor:
        ctx.index, ctx.rows = index, len(x)
        return x.index_select(0, index)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        return summed_rows(grads[0], ctx.index, ctx.rows), None
