"""Ranking the whole catalogue for many users, a block at a time."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from graphrec.errors import GraphrecError
from graphrec.models.base import Scorer
from graphrec.ops.machine import reusing_memory
from graphrec.ops.pairs import PairSet
from graphrec.ops.topk import top_k

_SCORES_IN_A_BLOCK = 16_000_000  # the product is slower for fewer users, and no faster for more


Scores = TypeVar("Scores", Tensor, np.ndarray)


class Ranked(NamedTuple):
    """The lists of some users, on the CPU. An item of -1 fills a list that ran out."""

    users: Tensor
    items: Tensor
    scores: Tensor


def require_finite(scores: Scores) -> Scores:
    """`topk` would rank a NaN first, so none may reach it."""
    if not math.isfinite(scores.sum()):
        raise GraphrecError("The model gives scores that are not finite. Train with a lower --lr.")
    return scores


def best_items(
    scores: Tensor,
    k: int,
    seen: tuple[Tensor, Tensor] | None = None,
    ruled_out: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Each row's best scores and items, less the `seen` (row, item) pairs and `ruled_out` items.

    It writes into `scores`.
    """
    require_finite(scores)
    if seen is not None:
        scores[seen] = -torch.inf
    if ruled_out is not None:
        scores.index_fill_(1, ruled_out, -torch.inf)
    values, items = top_k(scores, k)
    return values.cpu(), items.cpu()


def rank(
    scorer: Scorer,
    users: Tensor,
    k: int,
    seen: PairSet,
    *,
    include_seen: bool = False,
    ruled_out: Tensor | None = None,
    block_size: int | None = None,
) -> Iterator[Ranked]:
    """Each user's best `k` items, less those in `seen` and the items listed in `ruled_out`."""
    step = block_size or max(1, _SCORES_IN_A_BLOCK // seen.columns)
    with reusing_memory() if len(users) > step else nullcontext():
        for start in range(0, len(users), step):
            block = users[start : start + step]
            on_device = block.to(seen.col.device)
            masked = None if include_seen else seen.select(on_device)
            scores, items = best_items(scorer.scores(on_device), k, masked, ruled_out)
            yield Ranked(block, items, scores)
