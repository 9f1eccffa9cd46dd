"""Relations between items, as sparse matrices in which each item keeps its strongest neighbours.

An entry (i, j) says how much having had i speaks for j.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import scipy.sparse
import torch
from scipy.sparse import csr_array, diags_array
from torch import Tensor
from torch.nn.functional import normalize

from graphrec.core.events import Events
from graphrec.core.graph import Graph
from graphrec.models.solved.ease import ease_weights
from graphrec.models.solved.item_weights import interaction_matrix
from graphrec.ops.inverse import well_conditioned_inverse
from graphrec.ops.sparse import normalized_weights, spmm

_PENALTY = 5.0  # of EASE, as a multiple of an item's mean number of users
_ITEMS_OF_A_USER = 200  # that a walk goes on to, so that its cost is linear in the log
_FIRST_STEP = 40  # neighbours from which a second step is taken
_PRODUCTS_AT_ONCE = 4_000_000
_DIMENSIONS, _ROUNDS = 128, 3


def ease(graph: Graph, commonest: Tensor, neighbors: int) -> csr_array:
    """Solve EASE among the `commonest` items, with a penalty that follows the size of the log."""
    items = commonest.numpy()
    by_item = interaction_matrix(graph).T.tocsr()[items]
    blocks = _in_blocks(by_item, by_item.T.tocsr(), csr_array.toarray)
    gram = torch.from_numpy(np.concatenate(blocks))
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


def soon_after(events: Events, weights: list[float]) -> csr_array:
    """Count what users have after each item. The event n steps later adds `weights[n - 1]`."""
    order, size = events.order(), len(events.items)
    user, item = events.user[order].numpy(), events.item[order].numpy()
    counts = csr_array((size, size), dtype=np.float32)
    for gap, weight in enumerate(weights, 1):
        counted = (user[:-gap] == user[gap:]) & (item[:-gap] != item[gap:])
        cells = item[:-gap][counted], item[gap:][counted]
        counts += csr_array((np.full(len(cells[0]), weight, np.float32), cells), (size, size))
    return counts


def scaled(counts: csr_array, by_source: float, by_target: float) -> csr_array:
    """Divide by powers of the row and column sums, smoothed so that chance gives no strong link."""
    rows, columns = (sums + sums.mean() / 4 + 1e-6 for sums in (counts.sum(1), counts.sum(0)))
    return csr_array(diags_array(rows**-by_source) @ counts @ diags_array(columns**-by_target))


def strongest(relation: csr_array, neighbors: int) -> csr_array:
    """Keep the largest entries of each row."""
    lengths, kept = np.diff(relation.indptr), np.ones(relation.nnz, bool)
    for row in np.flatnonzero(lengths > neighbors):
        start, end = relation.indptr[row : row + 2]
        kept[start + np.argpartition(-relation.data[start:end], neighbors)[neighbors:]] = False
    starts = np.append(0, lengths.clip(max=neighbors).cumsum())
    return csr_array((relation.data[kept], relation.indices[kept], starts), relation.shape)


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
    return csr_array((value[kept].numpy(), (user[kept].numpy(), item[kept].numpy())), size)


def _latest(graph: Graph) -> csr_array:
    """Normalise a graph, and keep each user's latest items, or without times some at random."""
    user = graph.pairs[0]
    order = torch.randperm(len(graph)) if graph.time is None else graph.time.argsort(stable=True)
    order = order[user[order].argsort(stable=True)]
    from_the_end = graph.rowptr[user + 1] - torch.arange(len(graph))
    return _normalized(graph, order[from_the_end <= _ITEMS_OF_A_USER])


def _product(left: csr_array, right: csr_array, neighbors: int) -> csr_array:
    parts = _in_blocks(left, right, lambda block: strongest(block, neighbors))
    return scipy.sparse.vstack(parts, format="csr")


def _in_blocks(left: csr_array, right: csr_array, reduce: Callable[[csr_array], Any]) -> list[Any]:
    """Multiply a block of rows in each thread, so that the whole product is never held."""
    products = np.append(0, np.diff(right.indptr)[left.indices].cumsum())[left.indptr]
    cuts = np.flatnonzero(np.diff(products[:-1] // _PRODUCTS_AT_ONCE)) + 1
    blocks = map(slice, [0, *cuts], [*cuts, left.shape[0]])
    with ThreadPoolExecutor(torch.get_num_threads()) as threads:
        return list(threads.map(lambda rows: reduce(left[rows] @ right), blocks))
