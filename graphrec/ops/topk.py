"""Top-k with a fixed rule for ties: the lower column wins."""

import numpy as np
import torch
from torch import Tensor

_CHUNK = 32


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Find the best `k` float32 scores of each row and their columns, best first.

    A score of -inf marks a column that is ruled out; where one fills a place, the column is -1.
    """
    rows, width = scores.shape
    k = min(k, width)
    columns = torch.arange(width, device=scores.device)
    if width > 4 * k * _CHUNK:
        # The best k entries lie in the k chunks with the best maxima, or in the ragged tail.
        whole = width - width % _CHUNK
        maxima = scores[:, :whole].unflatten(1, (-1, _CHUNK)).amax(2)
        chunks = _best_columns(maxima, columns[: maxima.size(1)], k)
        inside = (chunks.unsqueeze(2) * _CHUNK + columns[:_CHUNK]).flatten(1)
        columns = torch.cat([inside, columns[whole:].expand(rows, -1)], 1)
        best = _best_columns(scores.gather(1, columns), columns, k)
    else:
        best = _best_columns(scores, columns, k)
    values = scores.gather(1, best)
    return values, best.masked_fill_(values == -torch.inf, -1)


def top_k_of_row(scores: np.ndarray, k: int) -> np.ndarray:
    """Find the columns that `top_k` would give for one row, without any filler.

    For a single list the time goes into calls, not arithmetic, and NumPy's are far cheaper.
    """
    floor = np.finfo(scores.dtype).min
    if len(scores) >= k * _CHUNK:  # the k-th best of the chunks' maxima bounds the k-th score
        maxima = scores[: len(scores) - len(scores) % _CHUNK].reshape(_CHUNK, -1).max(0)
        floor = max(floor, np.partition(maxima, -k)[-k])
    columns = (scores >= floor).nonzero()[0]
    return columns[(-scores[columns]).argsort(kind="stable")[:k]]


def _best_columns(scores: Tensor, columns: Tensor, k: int) -> Tensor:
    """Find the best columns. Each is packed with its score into one integer, so none tie."""
    bits = (scores + 0.0).view(torch.int32)  # adding zero turns -0.0 into 0.0
    ordered = bits ^ ((bits >> 31) & 0x7FFFFFFF)
    packed = ordered.long().mul_(2**32).sub_(columns)
    if packed.is_cpu and packed.size(1) > 2 * k > 0:  # NumPy's selection is vectorised
        packed.numpy().partition(-k)
        packed = packed[:, -k:]
    return packed.topk(k).values.neg_().bitwise_and_(2**32 - 1)
