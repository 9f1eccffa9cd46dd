"""Leave-one-out against sampled negatives: the protocol of the NCF paper."""

import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.query import HistoryIndex
from graphrec.core.scorer import Scorer
from graphrec.errors import GraphrecError, option
from graphrec.evaluation.metrics import Evaluation, user_metrics
from graphrec.evaluation.protocol import CHECKED_USERS, FullRanking
from graphrec.evaluation.ranking import best_items, require_finite, scores_of
from graphrec.ops.pairs import PairSet
from graphrec.ops.topk import top_k
from graphrec.progress import OnProgress

_CANDIDATES_IN_A_BLOCK = 50_000
_DRAWS_IN_A_BLOCK = 4_000_000


class SampledRanking(FullRanking):
    """Each user's one held-out item, among a few others. Every model gets the same ones.

    Repeats among the candidates count once, a tie goes to the item that is numbered lower, and an
    item that was never trained on ranks last.
    """

    offers = ("hr@", "ndcg@", "mrr@")

    def __init__(
        self, past: HistoryIndex, held: Events, negatives: Events | int, seed: int
    ) -> None:
        super().__init__(past, held)
        if self.truth.degree.max() > 1:
            raise GraphrecError(
                "Sampled ranking needs one held-out item for each user, and the test part has up "
                f"to {int(self.truth.degree.max())}. Leave {option('sampled_negatives')} out."
            )
        given = isinstance(negatives, Events)
        self.negatives = self._draw(negatives, seed) if isinstance(negatives, int) else negatives
        graph = self.negatives.numbered_like(self.held).graph()
        positives = torch.stack(self.truth.select(torch.arange(self.truth.rows)))
        pairs = torch.cat([graph.pairs, positives], 1)
        self.candidates = PairSet.of(pairs, len(graph.users), len(graph.items))
        self.width = int(self.candidates.degree.max())
        self.trained_on = self.known.item_degrees() > 0
        self.facts |= {
            "ranking": "sampled",
            "negatives": int(graph.user_degrees().max()),
            "negatives_from": "a file" if given else "the split's seed",
        }

    def check(self, scorer: Scorer) -> dict[str, float]:
        figures = self._check(scorer, ("ndcg@10", "hr@10"), CHECKED_USERS)
        return {f"sampled {name}": value for name, value in figures.items()}

    def _draw(self, count: int, seed: int) -> Events:
        """Draw negatives uniformly and without repeats, from the items that a user has not had."""
        generator = torch.Generator().manual_seed(seed)
        items = len(self.known.items)
        held = self.held.pairs[:, self.held.pairs[1] < items]
        taken = PairSet.of(torch.cat([self.known.pairs, held], 1), self.truth.rows, items)
        pairs = []
        for users in self.truth.degree.nonzero().flatten().split(1 + _DRAWS_IN_A_BLOCK // items):
            lots = torch.rand(len(users), items, generator=generator)
            drawn = best_items(lots, count, taken.select(users))[1]
            pairs.append(torch.stack([users.unsqueeze(1).expand_as(drawn), drawn])[:, drawn >= 0])
        return Events(self.held.users, self.held.items, *torch.cat(pairs, 1).int())

    def _evaluate_part(
        self, scorer: Scorer, past: HistoryIndex, ks: list[int], users: Tensor, progress: OnProgress
    ) -> Evaluation:
        blocks = users.split(1 + _CANDIDATES_IN_A_BLOCK // self.width)
        hits = torch.cat([self._hits(scorer, past, block, max(ks)) for block in blocks])
        per_user: dict[str, Tensor] = {}
        for k in ks:
            metrics = user_metrics(hits, torch.ones_like(users), k)
            per_user |= {f"{name}{k}": metrics[f"{name}{k}"] for name in self.offers}
        return Evaluation(per_user, popularity={}, per_item={}, by_part={})

    def _hits(self, scorer: Scorer, past: HistoryIndex, users: Tensor, k: int) -> Tensor:
        """Rank each user's candidates, and mark the held-out item among the best `k`."""
        filled = torch.arange(self.width) < self.candidates.degree[users].unsqueeze(1)
        items = torch.zeros(filled.shape, dtype=torch.long)
        items[filled] = self.candidates.select(users)[1]

        known = items.clamp_max(len(self.trained_on) - 1)
        scores = scores_of(scorer, past.query(users), self.width, known.to(past.device))
        scores = require_finite(scores).cpu()
        scores[(items != known) | ~self.trained_on[known]] = torch.finfo(scores.dtype).min
        scores[~filled] = -torch.inf

        best = top_k(scores, k)[1]
        held_out = self.truth.select(users)[1].unsqueeze(1)
        return (items.gather(1, best.clamp_min(0)) == held_out) & (best >= 0)
