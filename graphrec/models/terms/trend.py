"""The trend term: items that sell more of late than they used to are lifted for everyone."""

import torch
from torch import Tensor

from graphrec.core.clock import DAY, Clock
from graphrec.core.context import FitContext
from graphrec.core.events import Events
from graphrec.core.query import Query
from graphrec.core.scorer import Reasons, Scorer, among
from graphrec.models.terms.term import TermScorer

_WEIGHTS = (0.0, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
_HALF_LIVES = (1 / 128, 1 / 32, 1 / 8, 1 / 2, 2.0)  # in tenths of the log's span
_DISCOUNTS = (1.0, 0.5)  # with 1, an item that has always sold well gets no lift
_USUAL_WEIGHT = 2.0
_LEAST_SPREAD = 1e-6  # where a model knows nothing of a user, the trend alone ranks


class TrendScorer(TermScorer):
    """Adds each item's `term`, in units of the standard deviation of the user's scores."""

    def __init__(self, inner: Scorer, term: Tensor) -> None:
        super().__init__(inner)
        self.term = term

    def scores(self, query: Query, items: Tensor | None = None) -> Tensor:
        scores = self.inner.scores(query).float()
        return among(torch.addr(scores, _spread(scores), self.term), items)

    def vectors(self) -> tuple[Tensor, Tensor]:
        users, items = self.inner.vectors()
        covariance = items.double().T.cov(correction=0).reshape(items.size(1), -1)
        spread = ((users.double() @ covariance) * users).sum(1).clamp_min(0).sqrt().float()
        columns = (users, spread.clamp_min(_LEAST_SPREAD)), (items, self.term)
        users, items = (torch.cat([table, last.unsqueeze(1)], 1) for table, last in columns)
        return users, items

    def reasons(self, query: Query, item: int) -> Reasons:
        found, scores = self.inner.reasons(query, item), self.inner.scores(query).float()
        signals = found.signals or {"model": scores[0, item].item()}
        return found._replace(
            signals=signals | {"trend": (_spread(scores) * self.term[item]).item()}
        )

    def support(self, query: Query, items: Tensor) -> Tensor:
        scores = self.inner.scores(query).float()
        lead, lift = scores[0, items] - scores.mean(), self.term[items] - self.term.mean()
        return self.inner.support(query, items) * (lead >= _spread(scores) * lift).unsqueeze(1)


def _spread(scores: Tensor) -> Tensor:
    centred = scores - scores.mean(1, keepdim=True)  # `std` is several times as slow
    return (centred.norm(dim=1) / scores.size(1) ** 0.5).clamp_min(_LEAST_SPREAD)


def choose_trend(scorer: Scorer, events: Events, context: FitContext, weight: float) -> Tensor:
    """Return each item's term. Validation picks its shape, and its weight if that is below 0."""
    clock = Clock.of(events)
    assert clock
    days_old = clock.ages(events.columns["time"]).double() * clock.period / DAY

    def level(counts: Tensor | None) -> Tensor:
        sums = events.item.bincount(counts, len(events.items)).double()
        return (sums / sums.mean()).log1p()

    def term(half_life: float, discount: float, weight: float) -> Tensor:
        lift = level(torch.exp2(-days_old / half_life)) - discount * level(None)
        return (weight * lift).float().to(context.device)

    def trial(half_life: float, discount: float, weight: float) -> Scorer:
        return TrendScorer(scorer, term(half_life, discount, weight))

    half_lives = [float(f"{periods * clock.period / DAY:.2g}") for periods in _HALF_LIVES]
    tried = weight if weight > 0 else _USUAL_WEIGHT
    days = context.choose("trend_half_life", half_lives, lambda d: trial(d, _DISCOUNTS[1], tried))
    discount = context.choose("trend_discount", _DISCOUNTS, lambda each: trial(days, each, tried))
    if weight < 0:
        weight = context.choose("trend", _WEIGHTS, lambda each: trial(days, discount, each))
    return term(days, discount, weight)
