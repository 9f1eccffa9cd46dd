"""Leave-one-out against sampled negatives: the protocol of the NCF paper."""

import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.query import HistoryIndex
from graphrec.core.scorer import Scorer
from graphrec.errors import GraphrecError, option
from graphrec.evaluation.metrics import user_metrics
from graphrec.evaluation.protocol import CHECKED_USERS, FullRanking
from graphrec.evaluation.ranking import best_items, require_finite, scores_of
from graphrec.ops.pairs import PairSet
from graphrec.ops.team import team_for
from graphrec.progress import OnProgress, silent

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
        rivals = self.negatives.numbered_like(self.held).graph()
        others = rivals.pairs[:, ~self.truth.contains(*rivals.pairs)]
        self.rivals = PairSet.of(others, len(rivals.users), len(rivals.items))
        self.trained_on = self.known.item_degrees() > 0
        self.facts |= {
            "ranking": "sampled",
            "negatives": int(rivals.user_degrees().max()),
            "negatives_from": "a file" if given else "the split's seed",
        }

    def _draw(self, count: int, seed: int) -> Events:
        """Uniformly and without repeats, from the items that the user is not known to have."""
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

    def values(
        self,
        scorer: Scorer,
        past: HistoryIndex,
        ks: list[int],
        users: Tensor,
        progress: OnProgress = silent,
    ) -> dict[str, Tensor]:
        width = 1 + int(self.rivals.degree.max())
        team = team_for(len(users))
        blocks = users[team.part(len(users))].split(1 + _CANDIDATES_IN_A_BLOCK // width)
        places = torch.cat([self._places(scorer, past, block, width) for block in blocks])
        places = team.join(places, len(users))
        hits, one = places.unsqueeze(1) == torch.arange(min(width, max(ks))), torch.ones_like(users)
        figures = {k: user_metrics(hits, one, k) for k in ks}
        names = [(k, f"{name}@{k}") for k in ks for name in ("hr", "ndcg", "mrr")]
        return {name: figures[k][name] for k, name in names}

    def _places(self, scorer: Scorer, past: HistoryIndex, users: Tensor, width: int) -> Tensor:
        """How many candidates stand before each user's held-out item."""
        positive = self.truth.col[self.truth.rowptr[users]].long().unsqueeze(1)
        items = positive.repeat(1, width)  # it fills short lists, as it never beats itself
        filled = torch.arange(width - 1) < self.rivals.degree[users].unsqueeze(1)
        items[:, 1:][filled] = self.rivals.select(users)[1]

        inside = items.clamp_max(len(self.trained_on) - 1)
        scores = scores_of(scorer, past.query(users), width, inside.to(self.device))
        scores = require_finite(scores).cpu()
        scores.masked_fill_((items != inside) | ~self.trained_on[inside], -torch.inf)
        ahead = (scores > scores[:, :1]) | ((scores == scores[:, :1]) & (items < positive))
        return (ahead[:, 1:] & filled).sum(1)

    def check(self, scorer: Scorer) -> dict[str, float]:
        figures = self._checked(scorer, ("ndcg@10", "hr@10"), CHECKED_USERS)
        return {f"sampled {name}": value for name, value in figures.items()}
