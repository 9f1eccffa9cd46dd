"""The metrics, and the one evaluator, which compares ranked lists with the held-out pairs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from graphrec.evaluation.ranking import Ranked
from graphrec.ops.pairs import PairSet
from graphrec.ops.team import Team


def user_metrics(hits: Tensor, relevant: Tensor, k: int) -> dict[str, Tensor]:
    """Compute each user's metrics at `k`, in float64.

    Args:
        hits: Users × places, true where the list holds a held-out item. It may be narrower than k.
        relevant: Each user's number of held-out items, at least 1.
    """
    hits = hits[:, :k].double()
    ranks = torch.arange(1, hits.size(1) + 1).double()
    attainable = relevant.clamp_max(k)
    gains = 1 / torch.arange(2, max(len(ranks), int(attainable.max())) + 2).double().log2()
    found = hits.sum(1)
    return {
        f"recall@{k}": found / relevant,
        f"ndcg@{k}": hits @ gains[: len(ranks)] / gains.cumsum(0)[attainable - 1],
        f"precision@{k}": found / k,
        f"hr@{k}": found.clamp_max(1),
        f"map@{k}": (hits * hits.cumsum(1) / ranks).sum(1) / attainable,
        f"mrr@{k}": (hits / ranks).amax(1),
    }


def auc(logits: Tensor, labels: Tensor) -> float:
    """Compute the chance that a positive outscores a negative, with a tie counting half."""
    return _share_below(logits[labels], logits[~labels]).mean().item()


def logloss(logits: Tensor, labels: Tensor) -> float:
    return binary_cross_entropy_with_logits(logits.double(), labels.double()).item()


def row_metrics(logits: Tensor, labels: Tensor) -> dict[str, Tensor]:
    """Split AUC and log loss by row. The parts' mean is the metric, and their spread its error.

    AUC is no mean over rows, so a row gets its pseudo-value. Their variance is DeLong's.
    """
    whole, parts = auc(logits, labels), torch.empty(len(labels), dtype=torch.float64)
    for own, sign in ((labels, 1), (~labels, -1)):
        placement = _share_below(sign * logits[own], sign * logits[~own])
        parts[own] = whole + (placement - whole) * len(labels) / len(placement)
    costs = binary_cross_entropy_with_logits(logits.double(), labels.double(), reduction="none")
    return {"auc": parts, "logloss": costs}


def _share_below(values: Tensor, others: Tensor) -> Tensor:
    """Find for each value the share of `others` below it, with an equal one counting half."""
    ordered = others.sort().values
    below, up_to = (torch.searchsorted(ordered, values, right=right) for right in (False, True))
    return (below + up_to).double() / 2 / len(others)


class Evaluation(NamedTuple):
    """What some users' lists achieve. Sampled ranking gives only `per_user`."""

    per_user: dict[str, Tensor]  # by a name such as `ndcg@20`, each user's value
    popularity: dict[int, Tensor]  # by K, each list's mean number of training users for an item
    per_item: dict[int, Tensor]  # by K, (2, items): how many lists have each, and have it as a hit
    by_part: dict[tuple[str, str], Tensor]  # by a part of the truth and a metric; NaN if none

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
            {key: team.join(part, users) for key, part in self.by_part.items()},
        )

    def metrics_by_part(self) -> dict[str, dict[str, float]]:
        """Give, for each part of the truth that anyone has, the means over those users."""
        parts: dict[str, dict[str, float]] = {}
        for (part, name), values in self.by_part.items():
            if has_it := int((~values.isnan()).sum()):
                parts.setdefault(part, {"users": has_it})[name] = values.nanmean().item()
        return parts


def evaluate(
    blocks: Iterable[Ranked],
    users: int,
    truth: PairSet,
    degrees: Tensor,
    ks: Sequence[int],
    parts: Mapping[str, PairSet] | None = None,
) -> Evaluation:
    """Measure the lists of so many users, a block at a time.

    `degrees` has each item's number of training users. `truth` may have more items than that: the
    model does not know them, and they count as misses. The same lists are also measured against
    each of the `parts` of the truth.
    """
    degrees = torch.cat([degrees, degrees.new_zeros(1)]).double()  # the filler, -1, finds the last
    per_user: dict[str, Tensor] = {}
    popularity = {k: degrees.new_empty(users) for k in ks}
    per_item = {k: degrees.new_zeros(2, len(degrees)) for k in ks}
    by_part: dict[tuple[str, str], Tensor] = {}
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
        for part, pairs in (parts or {}).items():
            for name, values in _part_metrics(block, pairs, ks).items():
                if (part, name) not in by_part:
                    by_part[part, name] = values.new_empty(users)
                by_part[part, name][rows] = values
    without_filler = {k: counts[:, :-1].contiguous() for k, counts in per_item.items()}
    return Evaluation(per_user, popularity, without_filler, by_part)


def _part_metrics(block: Ranked, truth: PairSet, ks: Sequence[int]) -> dict[str, Tensor]:
    hits = truth.contains(block.users.unsqueeze(1), block.items)
    relevant = truth.degree[block.users]
    figures = (user_metrics(hits, relevant.clamp_min(1), k).items() for k in ks)
    return {name: of.where(relevant > 0, torch.nan) for each in figures for name, of in each}
