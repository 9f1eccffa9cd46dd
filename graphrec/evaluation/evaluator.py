"""The one evaluator: full ranking against held-out pairs."""

from collections.abc import Sequence

import torch
from torch import Tensor

from graphrec.core.query import HistoryIndex
from graphrec.core.scorer import Scorer
from graphrec.evaluation.metrics import user_metrics
from graphrec.evaluation.ranking import rank
from graphrec.ops.pairs import PairSet
from graphrec.ops.team import team_for
from graphrec.progress import OnProgress, Progress, silent

ITEM_USERS = "item_users"  # how many users a listed item has in training, on average
BY_ITEM = "by_item"  # (2, items): how many lists have each item, and in how many it is a hit


def user_values(
    scorer: Scorer,
    past: HistoryIndex,
    seen: PairSet,
    truth: PairSet,
    ks: Sequence[int],
    users: Tensor | None = None,
    *,
    include_seen: bool = False,
    block_size: int | None = None,
    progress: OnProgress = silent,
) -> dict[str, Tensor]:
    """Each metric for each of `users`, by default all who have held-out items, and the coverage.

    Every item but a user's `seen` ones is ranked. `truth` may have more columns than `seen`:
    those are items that the model does not know, and they count as misses. The processes of a team
    each rank a part of the users, and all get every value.
    """
    users = truth.degree.nonzero().flatten() if users is None else users
    team, everyone = team_for(len(users)), len(users)
    users = users[team.part(everyone)]
    values: dict[str, Tensor] = {}
    popularity = seen.col.bincount(minlength=seen.columns + 1).cpu().double()
    # The last slot of each takes the filler, -1.
    by_item = torch.zeros(len(ks), 2, seen.columns + 1, dtype=torch.float64)
    done = 0
    for block in rank(
        scorer, past, users, max(ks), seen, include_seen=include_seen, block_size=block_size
    ):
        hits = truth.contains(block.users.unsqueeze(1), block.items)
        for k, counts in zip(ks, by_item, strict=True):
            listed = block.items[:, :k]
            marks = torch.stack([torch.ones_like(listed), hits[:, :k]]).flatten(1)
            counts.index_add_(1, listed.flatten() % counts.size(1), marks.double())
            found = user_metrics(hits, truth.degree[block.users], k)
            found[f"{ITEM_USERS}@{k}"] = popularity[listed].sum(1) / (listed >= 0).sum(1).clamp(1)
            for name, part in found.items():
                if name not in values:
                    values[name] = part.new_empty(len(users))
                values[name][done : done + len(part)] = part
        done += len(block.users)
        progress(Progress("Ranking", done, len(users)))
    values = {name: team.join(part, everyone) for name, part in values.items()}
    for k, counts in zip(ks, team.sum_(by_item)[..., :-1], strict=True):
        values |= {f"coverage@{k}": (counts[0] > 0).double().mean(), f"{BY_ITEM}@{k}": counts}
    return values


def means(values: dict[str, Tensor]) -> dict[str, float]:
    metrics = (name for name in values if not name.startswith((ITEM_USERS, BY_ITEM)))
    return {name: values[name].mean().item() for name in metrics}
