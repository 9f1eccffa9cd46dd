"""Ranking with `auto`, and splitting one of its scores among signals and items."""

from collections import defaultdict

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from graphrec.core.query import Query
from graphrec.core.scorer import Reasons, Scorer, among
from graphrec.models.auto.candidates import Described, Reading
from graphrec.models.auto.ranker import Ranker
from graphrec.models.auto.relations import Walk
from graphrec.models.auto.signals import Signals

_SCORES_IN_A_BLOCK = 1_500_000  # for each of some twenty signals
_MOST_IN_A_BLOCK = 512
_ATTRIBUTION_STEPS = 64


def blocks_of(rows: Tensor, items: int) -> tuple[Tensor, ...]:
    return rows.split(max(1, min(_MOST_IN_A_BLOCK, _SCORES_IN_A_BLOCK // items)))


class AutoScorer(Scorer):
    """A candidate scores its logit. All other items follow, in the order of their votes."""

    def __init__(
        self, signals: Signals, ranker: Ranker, candidates: int, repeats: bool, shrink: float
    ) -> None:
        self.signals, self.ranker, self.count, self.repeats = signals, ranker, candidates, repeats
        self.shrink = shrink

    @torch.no_grad()
    def scores(self, query: Query, items: Tensor | None = None) -> Tensor:
        scores = self.signals.of_items.new_empty(len(query), self.signals.size)
        for rows in blocks_of(torch.arange(len(query), device=scores.device), self.signals.size):
            scores[rows] = self._scores(Reading(self.signals, query.select(rows), self.repeats))
        return among(scores, items)

    def _scores(self, reading: Reading) -> Tensor:
        items = reading.candidates(self.count)
        logits = self.ranker(reading.describe(items))
        floor = logits.masked_fill(items < 0, 0).amin(1, keepdim=True)
        scores = pad(floor - 2 + reading.votes / (1 + reading.votes.abs()), (0, 1))
        return scores.scatter_(1, items % scores.size(1), logits)[:, :-1]

    def similarities(self, item: int) -> Tensor:
        content = self.signals.content
        return content.similarities(item, self._walk_from) if content else self._walk_from(item)

    def _walk_from(self, item: int) -> Tensor:
        """The walk from one item, times n / (n + shrink) for an item that shares n users with it.

        The walk divides by degrees, so one shared user could put a rare item beside a best seller.
        """
        walk = self.signals.relation("walk")
        assert isinstance(walk, Walk)
        row, items = torch.tensor([[0], [item]], device=self.signals.cold.device)
        walked = walk(row, items, row + 1.0, 1)[0]
        if not self.shrink:
            return walked
        shared = walk.shared_users(item)
        return walked * shared / (shared + self.shrink)

    def reasons(self, query: Query, item: int) -> Reasons:
        """Integrated gradients from an average candidate. A relation's part goes to its items."""
        reading = Reading(self.signals, query, self.repeats)
        described = reading.describe(query.users.new_tensor([[item]]))
        attributed = self._attribute(described)
        parts = dict(zip(reading.names, attributed[0].tolist(), strict=True))
        of_items = self._of_items(reading, described.items[0], attributed)[0]

        signals: dict[str, float] = defaultdict(float)
        for name, part in parts.items():
            signals[name.partition(",")[0]] += part
        score, logit = self._scores(reading)[0, item].item(), self.ranker(described).item()
        signals["average candidate"] = logit - sum(parts.values())
        if item not in reading.candidates(self.count):
            signals["no candidate"] = score - logit
        return Reasons(of_items, False, {name: part for name, part in signals.items() if part})

    def support(self, query: Query, items: Tensor) -> Tensor:
        reading = Reading(self.signals, query, self.repeats)
        parts = self._attribute(reading.describe(items.unsqueeze(0)))
        personal, shared, _ = parts.tensor_split(
            [len(reading.personal), len(reading.names) - len(reading.own)], 1
        )
        return self._of_items(reading, items, parts) * (personal.sum(1) >= shared.sum(1)).unsqueeze(
            1
        )

    def _attribute(self, described: Described) -> Tensor:
        """Split the logits of one user's k items among the features: (k, f)."""
        x = self.ranker.standard(described.features)
        shares = (torch.arange(_ATTRIBUTION_STEPS, device=x.device) + 0.5) / _ATTRIBUTION_STEPS
        with torch.enable_grad():
            path = (shares.view(-1, 1, 1) * x).requires_grad_()
            (slopes,) = torch.autograd.grad(self.ranker.logits(path, described).sum(), path)
        return slopes.mean(0) * x[0]

    def _of_items(self, reading: Reading, items: Tensor, parts: Tensor) -> Tensor:
        """Pass each personal feature's part on to the user's m items that raise it: (k, m)."""
        history, by_name = (
            reading.habits.item,
            dict(zip(reading.names, parts.T.unsqueeze(2), strict=True)),
        )
        found = (history == items.unsqueeze(1)) * sum((by_name[name] for name in reading.own), 0.0)
        for name, ways in self.signals.questions.items():
            between = self.signals.relation(name).between(history, items).clamp_min(0)
            for way in ways:
                terms = between * reading.habits.emphasis[way]
                found += by_name[f"{name}, {way}"] * normalize(terms, p=1, eps=1e-30)
        return found
