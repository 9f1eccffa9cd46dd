"""The one evaluator: it compares ranked lists with the held-out pairs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from graphrec.evaluation.metrics import user_metrics
from graphrec.evaluation.ranking import Ranked
from graphrec.ops.pairs import PairSet
from graphrec.ops.team import Team


@dataclass(frozen=True)
class Evaluation:
    """What some users' lists achieve. Sampled ranking gives only `per_user`.

    Attributes:
        per_user: By a name such as `ndcg@20`, each user's value.
        popularity: By K, for each list, the mean number of training users of its items.
        per_item: By K, of shape (2, items): how many lists have each item, and have it as a hit.
    """

    per_user: dict[str, Tensor]
    popularity: dict[int, Tensor] = field(default_factory=dict)
    per_item: dict[int, Tensor] = field(default_factory=dict)

    def metrics(self) -> dict[str, float]:
        """Give the means over the users, and the share of the items that are in any list."""
        metrics = {name: values.mean().item() for name, values in self.per_user.items()}
        for k, (listed, _) in self.per_item.items():
            metrics[f"coverage@{k}"] = (listed > 0).double().mean().item()
        return metrics

    def joined(self, team: Team, users: int) -> "Evaluation":
        """Give every process the evaluation of all `users`, of whom each has ranked a part."""
        return Evaluation(
            {name: team.join(part, users) for name, part in self.per_user.items()},
            {k: team.join(part, users) for k, part in self.popularity.items()},
            {k: team.sum_(part) for k, part in self.per_item.items()},
        )


def evaluate(
    blocks: Iterable[Ranked], users: int, truth: PairSet, degrees: Tensor, ks: Sequence[int]
) -> Evaluation:
    """Measure the lists of so many users, a block at a time.

    `degrees` has each item's number of training users. `truth` may have more items than that: the
    model does not know them, and they count as misses.
    """
    degrees = torch.cat([degrees, degrees.new_zeros(1)]).double()  # the filler, -1, finds the last
    per_user: dict[str, Tensor] = {}
    popularity = {k: degrees.new_empty(users) for k in ks}
    per_item = {k: degrees.new_zeros(2, len(degrees)) for k in ks}
    done = 0
    for block in blocks:
        rows = slice(done, done + len(block.users))
        done = rows.stop
        hits = truth.contains(block.users.unsqueeze(1), block.items)
        for k in ks:
            for name, values in user_metrics(hits, truth.degree[block.users], k).items():
                if name not in per_user:
                    per_user[name] = values.new_empty(users)
                per_user[name][rows] = values
            listed = block.items[:, :k]
            popularity[k][rows] = degrees[listed].sum(1) / (listed >= 0).sum(1).clamp_min(1)
            marks = torch.stack([torch.ones_like(listed), hits[:, :k]]).flatten(1)
            per_item[k].index_add_(1, listed.flatten() % len(degrees), marks.double())
    without_filler = {k: counts[:, :-1].contiguous() for k, counts in per_item.items()}
    return Evaluation(per_user, popularity, without_filler)
