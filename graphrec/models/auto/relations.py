"""Relations between items, as sparse matrices in which each item keeps its strongest neighbours.

An entry (i, j) says how much having had i speaks for j.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse
import torch
from numpy.lib.stride_tricks import sliding_window_view
from scipy.sparse import csr_array, diags_array
from torch import Tensor
from torch.nn.functional import normalize

from graphrec.core.events import Events
from graphrec.core.graph import Graph
from graphrec.models.solved.ease import ease_weights
from graphrec.models.solved.item_weights import interaction_matrix
from graphrec.ops.inverse import well_conditioned_inverse
from graphrec.ops.sorting import stable_sort
from graphrec.ops.sparse import normalized_weights, spmm
from graphrec.ops.threads import side_by_side

_PENALTY = 5.0  # of EASE, as a multiple of an item's mean number of users
_ITEMS_OF_A_USER = 200  # that a walk goes on to, so that its cost is linear in the log
_FIRST_STEP = 40  # neighbours from which a second step is taken
_PRODUCTS_AT_ONCE = 2_000_000
_DIMENSIONS, _ROUNDS = 128, 3


def ease(graph: Graph, commonest: Tensor, neighbors: int) -> csr_array:
    """Solve EASE among the `commonest` items, with a penalty that follows the size of the log."""
    items = commonest.numpy()
    by_item = interaction_matrix(graph).T.tocsr()[items]
    blocks = _in_blocks(by_item, by_item.T.tocsr(), csr_array.toarray)
    gram = torch.from_numpy(np.concatenate(blocks))
    del blocks
    # No eigenvalue exceeds the trace, so the condition number is at most the items / `_PENALTY`.
    diagonal = gram.diagonal()
    diagonal += _PENALTY * diagonal.mean() + 1e-3 * diagonal.max() + 1e-6
    weights = ease_weights(well_conditioned_inverse(gram), out=gram)
    best = weights.abs().topk(min(neighbors, len(items)), sorted=False).indices
    cells = items.repeat(best.size(1)), items[best.flatten().numpy()]
    return csr_array((weights.gather(1, best).flatten().numpy(), cells), (len(graph.items),) * 2)


def walk(out: Graph, back: Graph, neighbors: int) -> csr_array:
    """Step to an item's users on one normalised graph, and back to their items on another."""
    return _product(_normalized(out).T.tocsr(), _latest(back), neighbors)


def two_steps(relation: csr_array, neighbors: int) -> csr_array:
    """Follow a relation twice."""
    near = strongest(relation, _FIRST_STEP)
    return _product(near, near, neighbors)


def nearby(
    events: Events, weights: dict[int, float], powers: tuple[float, float], neighbors: int
) -> csr_array:
    """Count what users have around each item, and scale the counts as `scaled` does.

    An event n steps later adds `weights[n]`, where n is negative for an earlier one.
    """
    order, size = events.order(), len(events.items)
    user, item = (column[order].int().numpy() for column in (events.user, events.item))
    before, after = -min(0, *weights), max(0, *weights)
    kernel = np.array([weights.get(step, 0) for step in range(-before, after + 1)], np.float32)
    users_around = sliding_window_view(
        np.pad(user, (before, after), constant_values=-1), len(kernel)
    )
    items_around = sliding_window_view(np.pad(item, (before, after)), len(kernel))
    of_sources, of_targets = map(_scales, _nearby_sums(user, item, weights, size), powers)

    by_item = stable_sort(torch.from_numpy(item), size)[1].numpy()
    starts = np.append(0, np.bincount(item, minlength=size).cumsum())
    scale_targets = diags_array(of_targets, format="csr")

    def of_items(rows: slice) -> csr_array:
        own_starts = starts[rows.start : rows.stop + 1]
        places = by_item[own_starts[0] : own_starts[-1]]
        others = items_around[places]
        counted = (users_around[places] == user[places, None]) & (others != item[places, None])
        rowptr = (own_starts - own_starts[0]) * len(kernel)
        counts = _csr((counted * kernel).ravel(), others.ravel(), rowptr, size)
        return strongest(counts @ scale_targets, neighbors)  # a product also sums equal cells

    blocks = side_by_side(of_items, _blocks(starts * len(kernel)))
    relation = scipy.sparse.vstack(blocks, format="csr")
    relation.data *= of_sources.repeat(np.diff(relation.indptr))
    return relation


def _nearby_sums(
    user: np.ndarray, item: np.ndarray, weights: dict[int, float], size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Give the row and the column sums of `nearby`'s counts, without making those."""
    as_source, as_target = np.zeros((2, len(item)), np.float32)
    for gap in {abs(step) for step in weights}:
        counted = (user[:-gap] == user[gap:]) & (item[:-gap] != item[gap:])
        ahead, behind = (counted * np.float32(weights.get(step, 0)) for step in (gap, -gap))
        as_source[:-gap] += ahead
        as_target[gap:] += ahead
        as_source[gap:] += behind
        as_target[:-gap] += behind
    return np.bincount(item, as_source, size), np.bincount(item, as_target, size)


def scaled(counts: csr_array, by_source: float, by_target: float) -> csr_array:
    """Divide by powers of the row and column sums."""
    rows, columns = _scales(counts.sum(1), by_source), _scales(counts.sum(0), by_target)
    return csr_array(diags_array(rows) @ counts @ diags_array(columns))


def _scales(sums: np.ndarray, power: float) -> np.ndarray:
    """The sums are smoothed, so that chance gives no strong link."""
    return ((sums + sums.mean() / 4 + 1e-6) ** -power).astype(np.float32)


def strongest(relation: csr_array, neighbors: int) -> csr_array:
    """Keep the largest entries of each row; none may be negative. The lower column wins a tie."""
    lengths = np.diff(relation.indptr)
    if lengths.max(initial=0) <= neighbors:
        return relation
    # An entry is packed into one integer, since NumPy partitions values far faster than places.
    packed = np.empty((relation.nnz, 2), "<i4")
    packed[:, 0], packed[:, 1] = relation.indices, ~relation.data.astype(np.float32).view(np.int32)
    keys, starts = packed.view("<i8").ravel(), relation.indptr.tolist()
    for row in np.flatnonzero(lengths > neighbors).tolist():
        keys[starts[row] : starts[row + 1]].partition(neighbors)

    lengths = lengths.clip(max=neighbors)
    rowptr = np.append(0, lengths.cumsum())
    places = np.arange(rowptr[-1]) + (relation.indptr[:-1] - rowptr[:-1]).repeat(lengths)
    columns, values = packed.take(places, 0).T
    return _csr((~values).view(np.float32), columns.copy(), rowptr, relation.shape[1])


def embedding(symmetric: csr_array) -> Tensor:
    """Give each item a unit vector in the span of a relation's leading eigenvectors.

    Two items that share no user can still be near, if their neighbourhoods are.
    """
    matrix = symmetric.astype(np.float32)
    rowptr, col = (torch.from_numpy(each).long() for each in (matrix.indptr, matrix.indices))
    value = torch.from_numpy(matrix.data)

    def two_hops(x: Tensor) -> Tensor:
        return spmm(rowptr, col, value, spmm(rowptr, col, value, x))

    basis = torch.randn(matrix.shape[0], min(_DIMENSIONS, matrix.shape[0]))
    for _ in range(_ROUNDS):
        basis = torch.linalg.qr(two_hops(basis)).Q
    return normalize(two_hops(basis))


def _normalized(graph: Graph, kept: Tensor | slice = slice(None)) -> csr_array:
    user, item = graph.pairs
    size = len(graph.users), len(graph.items)
    weight = torch.ones(len(graph)) if graph.weight is None else graph.weight
    value = normalized_weights(user, item, weight, size)
    cells = user[kept].int().numpy(), item[kept].int().numpy()
    return csr_array((value[kept].numpy(), cells), size)


def _latest(graph: Graph) -> csr_array:
    """Normalise a graph, and keep each user's latest items, or without times some at random."""
    user = graph.pairs[0]
    is_kept = graph.user_degrees()[user] <= _ITEMS_OF_A_USER
    rest = (~is_kept).nonzero().flatten()  # the pairs of the users who have too many
    order = (
        torch.randperm(len(rest)) if graph.time is None else graph.time[rest].argsort(stable=True)
    )
    order = order[stable_sort(user[rest[order]], len(graph.users))[1]]
    from_the_end = graph.rowptr[user[rest] + 1] - rest
    is_kept[rest[order[from_the_end <= _ITEMS_OF_A_USER]]] = True
    return _normalized(graph, is_kept)


def _product(left: csr_array, right: csr_array, neighbors: int) -> csr_array:
    parts = _in_blocks(left, right, lambda block: strongest(block, neighbors))
    return scipy.sparse.vstack(parts, format="csr")


def _in_blocks(left: csr_array, right: csr_array, reduce: Callable[[csr_array], Any]) -> list[Any]:
    """Multiply a block of rows at a time, so that the whole product is never held."""
    products = np.append(0, np.diff(right.indptr)[left.indices].cumsum())[left.indptr]
    return side_by_side(lambda rows: reduce(left[rows] @ right), _blocks(products))


def _blocks(work_before: np.ndarray) -> list[slice]:
    """Split rows into blocks of like work, given the products before each row and in all."""
    cuts = np.flatnonzero(np.diff(work_before[:-1] // _PRODUCTS_AT_ONCE)) + 1
    return list(map(slice, [0, *cuts], [*cuts, len(work_before) - 1]))


def _csr(values: np.ndarray, columns: np.ndarray, rowptr: np.ndarray, width: int) -> csr_array:
    """Make a block with 32-bit indices, since SciPy would widen all to the widest."""
    return csr_array((values, columns, rowptr.astype(np.int32)), (len(rowptr) - 1, width))
