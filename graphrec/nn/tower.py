"""A ReLU tower, and a way to run it on every (user, item) pair."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from graphrec.ops.dense import table_dropout

VALUES_IN_A_CHUNK = 2_000_000


class Tower(torch.nn.Module):
    """Linear layers with ReLU, then one score.

    The first layer is linear, so a caller applies it to users and to items apart and adds the
    results. That is far less work than applying it to each pair.
    """

    def __init__(self, in_channels: int, hidden: Sequence[int], dropout: float = 0.0) -> None:
        super().__init__()
        self.first = torch.nn.Linear(in_channels, hidden[0])
        self.rest = torch.nn.ModuleList(torch.nn.Linear(*size) for size in pairwise([*hidden, 1]))
        self.dropout = dropout

    def finish(self, x: Tensor) -> Tensor:
        """Turn the first layer's output, of shape (*, H), into scores of shape (*)."""
        shape, x = x.shape[:-1], x.reshape(-1, x.size(-1))
        for layer in self.rest:
            x = layer(table_dropout(x.relu(), self.dropout) if self.training else x.relu())
        return x.view(shape)

    def finish_all_pairs(self, users: Tensor, items: Tensor) -> Tensor:
        """Score every pair, (*, U, I), from each side's share of the first layer's output."""
        if users.dim() > 2:
            return self.finish(users.unsqueeze(-2) + items.unsqueeze(-3))
        return all_pairs_in_chunks(lambda left, right: self.finish(left + right), users, items)


def all_pairs_in_chunks(
    score: Callable[[Tensor, Tensor], Tensor], users: Tensor, items: Tensor
) -> Tensor:
    """Apply a `score` that broadcasts to every pair of rows, for a few users at a time."""
    # Small results kept between the chunks' large tensors would fragment the heap.
    scores = users.new_empty(len(users), len(items))
    step = max(1, VALUES_IN_A_CHUNK // items.numel())
    for start in range(0, len(users), step):
        rows = slice(start, start + step)
        scores[rows] = score(users[rows].unsqueeze(1), items)
    return scores
