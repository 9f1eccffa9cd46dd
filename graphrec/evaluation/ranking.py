"""Ranking the whole catalogue for many users, a block at a time."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from graphrec.core.query import HistoryIndex, Query
from graphrec.core.scorer import Scorer, SharedScorer
from graphrec.errors import GraphrecError, option
from graphrec.ops.machine import reusing_memory
from graphrec.ops.pairs import PairSet
from graphrec.ops.topk import top_k

_SCORES_IN_A_BLOCK = 16_000_000  # the product is slower for fewer users, and no faster for more
_USERS_IN_A_BLOCK = 2048

Scores = TypeVar("Scores", Tensor, np.ndarray)


class Ranked(NamedTuple):
    """The lists of some users, on the CPU. An item of -1 fills a list that ran out."""

    users: Tensor
    items: Tensor
    scores: Tensor


def require_finite(scores: Scores) -> Scores:
    """Refuse scores with a NaN or an infinity, which `topk` would rank first."""
    if not math.isfinite(scores.sum()):
        raise GraphrecError(
            f"The model gives scores that are not finite. If it has {option('lr')}, lower that."
        )
    return scores


@torch.no_grad()
def scores_of(scorer: Scorer, query: Query, columns: int, items: Tensor | None = None) -> Tensor:
    """Ask a scorer that may be a user's own, and get scores that are safe to write into."""
    scores, shape = scorer.scores(query, items), (len(query), columns)
    if not isinstance(scores, Tensor) or scores.shape != shape:
        found = tuple(scores.shape) if isinstance(scores, Tensor) else type(scores).__name__
        raise GraphrecError(
            f"{type(scorer).__name__}.scores must give the shape {shape}, not {found}."
        )
    # Such a view, or an expanded row, may be the model's own memory.
    borrowed = not scores.is_contiguous() or (scores._is_view() and len(query) == 1)
    scores = scores.float()
    return scores.clone(memory_format=torch.contiguous_format) if borrowed else scores


def best_items(
    scores: Tensor,
    k: int,
    seen: tuple[Tensor, Tensor] | None = None,
    ruled_out: Tensor | None = None,
    tie_order: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Find each row's best scores and items, less `seen` (row, item) pairs and `ruled_out` items.

    It writes into `scores`.
    """
    require_finite(scores)
    if seen is not None:
        scores[seen] = -torch.inf
    if ruled_out is not None:
        scores.index_fill_(1, ruled_out, -torch.inf)
    values, items = top_k(scores if tie_order is None else scores[:, tie_order], k)
    items = items.cpu()
    return values.cpu(), items if tie_order is None else tie_order[items].where(items >= 0, -1)


def rank(
    scorer: Scorer,
    past: HistoryIndex,
    users: Tensor,
    k: int,
    barred: PairSet,
    ruled_out: Tensor | None = None,
) -> Iterator[Ranked]:
    """List each user's best `k` items, less their `barred` pairs and the `ruled_out` items."""
    step = max(1, _SCORES_IN_A_BLOCK // barred.columns)
    if type(scorer) is SharedScorer and len(users) > step:
        yield from _rank_shared(scorer, past, users, k, barred, ruled_out)
        return
    with reusing_memory() if len(users) > step else nullcontext():
        ranking = _Ranking(scorer, past, min(k, barred.columns), barred, ruled_out, step)
        yield from ranking.blocks(users)


@dataclass(frozen=True)
class _Ranking:
    """Ranks from a scorer's shortlists while those fill the lists, and else from all scores."""

    scorer: Scorer
    past: HistoryIndex
    k: int
    barred: PairSet
    ruled_out: Tensor | None
    step: int  # the users whose scores of all items make a block

    def blocks(self, users: Tensor) -> Iterator[Ranked]:
        # Where a block holds that many users anyway, all scores cost little more.
        shortlists = self.step < _USERS_IN_A_BLOCK and self.past.tie_order is None
        while shortlists and len(users):
            if (found := self._of_shortlists(users[:_USERS_IN_A_BLOCK])) is None:
                break
            ranked, shortlists = found
            yield ranked
            users = users[_USERS_IN_A_BLOCK:]
        for start in range(0, len(users), self.step):
            yield self._of_all(users[start : start + self.step])

    def _of_all(self, users: Tensor) -> Ranked:
        query = self.past.query(users)
        scores = scores_of(self.scorer, query, self.barred.columns)
        pairs = self.barred.select(query.users)
        scores, items = best_items(scores, self.k, pairs, self.ruled_out, self.past.tie_order)
        return Ranked(users, items, scores)

    def _of_shortlists(self, users: Tensor) -> tuple[Ranked, bool] | None:
        """Rank, if the scorer has shortlists. Also tell whether they filled most of the lists."""
        query = self.past.query(users)
        shortlist = self.scorer.shortlist(query)
        if shortlist is None or shortlist.items.size(1) < self.k:
            return None
        items, order = shortlist.items.sort(1)  # so that the lower item wins a tie
        scores = require_finite(shortlist.scores.gather(1, order))
        is_out = (items < 0) | self.barred.contains(query.users.unsqueeze(1), items)
        if self.ruled_out is not None:
            is_out |= torch.isin(items, self.ruled_out)
        scores, best = top_k(scores.masked_fill_(is_out, -torch.inf), self.k)
        ranked = Ranked(users, items.gather(1, best.clamp_min(0)).cpu(), scores.cpu())

        short = (best[:, -1] < 0).nonzero().flatten().cpu()
        for start in range(0, len(short), self.step):
            rows = short[start : start + self.step]
            _, ranked.items[rows], ranked.scores[rows] = self._of_all(users[rows])
        return ranked, 2 * len(short) < len(users)


def _rank_shared(
    scorer: Scorer,
    past: HistoryIndex,
    users: Tensor,
    k: int,
    barred: PairSet,
    ruled_out: Tensor | None,
) -> Iterator[Ranked]:
    """Rank once for all. A user with n barred items gets `k` of that list's first k + n."""
    length = k + int(barred.degree.max())
    row = scores_of(scorer, past.query(users[:1]), barred.columns)
    (values,), (items,) = best_items(row, length, None, ruled_out, past.tie_order)
    place_of = torch.full((barred.columns + 1,), length)  # the last takes the filler, -1
    place_of[items] = torch.arange(len(items))

    for block in users.split(max(1, min(_USERS_IN_A_BLOCK, _SCORES_IN_A_BLOCK // length))):
        owner, theirs = (each.cpu() for each in barred.select(block.to(past.device)))
        place = place_of[theirs]
        width = k + int(owner[place < length].bincount(minlength=1).max())
        scores = values[:width].repeat(len(block), 1)
        scores[owner[place < width], place[place < width]] = -torch.inf
        scores, best = top_k(scores, k)
        yield Ranked(block, items[best].where(best >= 0, -1), scores)


def no_pairs(like: PairSet) -> PairSet:
    """Make an empty set of the same size, for `rank` to leave out none of the users' items."""
    return PairSet(torch.zeros_like(like.rowptr), like.col[:0], like.columns)
