"""The one evaluator: full ranking against held-out pairs."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from graphrec.evaluation.metrics import user_metrics
from graphrec.evaluation.ranking import rank
from graphrec.models.base import Scorer
from graphrec.ops.pairs import PairSet
from graphrec.progress import OnProgress, Progress, silent


def evaluate(
    scorer: Scorer,
    seen: PairSet,
    truth: PairSet,
    ks: Sequence[int],
    users: Tensor | None = None,
    *,
    block_size: int | None = None,
    progress: OnProgress = silent,
) -> dict[str, float]:
    """The mean of each metric over `users`, by default all who have held-out items.

    Every item but a user's `seen` ones is ranked. `truth` may have more columns than `seen`:
    those are items that the model does not know, and they count as misses.
    """
    users = truth.degree.nonzero().flatten() if users is None else users
    totals: Counter[str] = Counter()
    best_place = torch.full((seen.columns + 1,), max(ks))  # the last slot takes the filler, -1
    done = 0
    for block in rank(scorer, users, max(ks), seen, block_size=block_size):
        hits = truth.contains(block.users.unsqueeze(1), block.items)
        for k in ks:
            metrics = user_metrics(hits, truth.degree[block.users], k)
            totals.update({name: values.sum().item() for name, values in metrics.items()})
        places = torch.arange(block.items.size(1)).repeat(len(block.users))
        best_place.scatter_reduce_(0, block.items.flatten() % len(best_place), places, "amin")
        done += len(block.users)
        progress(Progress("Ranking", done, len(users)))
    coverage = {f"coverage@{k}": (best_place[:-1] < k).double().mean().item() for k in ks}
    return {name: total / len(users) for name, total in totals.items()} | coverage
