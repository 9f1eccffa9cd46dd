"""A whole measurement: who is counted, the model's figures, and the baselines beside them."""

import logging
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from graphrec.data.interactions import Interactions
from graphrec.errors import GraphrecError, UsageError
from graphrec.evaluation.evaluator import evaluate
from graphrec.models.base import Scorer
from graphrec.models.popularity import CountScorer, popularity
from graphrec.ops.pairs import PairSet
from graphrec.progress import OnProgress, silent

logger = logging.getLogger(__name__)


def cutoffs(k: int | Iterable[int]) -> list[int]:
    """One or several values of K, checked and sorted."""
    ks = list(k) if isinstance(k, Iterable) else [k]
    if not ks or not all(isinstance(each, Integral) and 1 <= int(each) < 2**31 for each in ks):
        raise UsageError(f"k must be a whole number of at least 1, not {k}.")
    return sorted(set(map(int, ks)))


class HeldOut:
    """Held-out interactions, set against those that the model's users are known to have.

    A held-out pair that is also known could never be recommended, so it is left out and counted.
    """

    def __init__(self, known: Interactions, held: Interactions) -> None:
        held = held.numbered_like(known)
        self.known = known
        self.seen = PairSet(known.pairs, len(held.users), len(held.items))
        repeated = self.seen.contains(*held.pairs)
        self.truth = held.select(~repeated).by_user()
        scored, familiar = self.truth.degree > 0, self.seen.degree > 0
        self.users = (scored & familiar).nonzero().flatten()
        self.new_users = (scored & ~familiar).nonzero().flatten()
        self.counts = {
            "users": len(self.users),
            "skipped_users": int((familiar & ~scored).sum()),
            "new_users": len(self.new_users),
            "interactions": len(self.truth.col),
            "already_seen": int(repeated.sum()),
            "unknown_items": len(self.truth.col[self.truth.col >= len(known.items)].unique()),
        }
        if not len(self.users):
            raise GraphrecError(
                f"There is nothing to score: of {len(held)} held-out interactions, "
                f"{self.counts['already_seen']} were trained on and {len(self.truth.col)} belong to "
                "users that the model does not know. Users need two or more distinct items, and "
                "a test file must use the training data's ids."
            )
        if repeated.any():
            logger.warning(
                "%d of %d test interactions are also in the training data, and are not scored.",
                self.counts["already_seen"],
                len(held),
            )

    def measure(
        self,
        scorer: Scorer,
        ks: list[int],
        device: torch.device,
        fallback: Tensor,
        progress: OnProgress = silent,
    ) -> dict[str, Any]:
        """The `metrics` of known users, their `baselines`, and `new_user_metrics` if any.

        `fallback` scores the items for new users. If it is not all-time popularity, it is recent
        popularity, and a second baseline.
        """
        seen = PairSet(self.known.pairs.to(device), self.truth.rows, len(self.known.items))

        def by_counts(counts: Tensor, users: Tensor) -> dict[str, float]:
            return evaluate(CountScorer(counts.to(device)), seen, self.truth, ks, users)

        metrics = evaluate(scorer, seen, self.truth, ks, self.users, progress=progress)
        baselines = {"popularity": by_counts(popularity(self.known), self.users)}
        if not torch.equal(fallback, popularity(self.known)):
            baselines["recent_popularity"] = by_counts(fallback, self.users)
        return {
            "metrics": metrics,
            "baselines": baselines,
            "new_user_metrics": by_counts(fallback, self.new_users)
            if len(self.new_users)
            else None,
        }
