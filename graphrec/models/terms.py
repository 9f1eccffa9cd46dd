"""The two additions to any ranking model's scores: the trend, and the scores of cold items."""

import torch
from torch import Tensor

from graphrec.core.clock import DAY, Clock, decay
from graphrec.core.context import FitContext
from graphrec.core.events import Events
from graphrec.core.features.content import Content
from graphrec.core.query import Query
from graphrec.core.scorer import Reasons, Scorer, among

_WEIGHTS = (0.0, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
_HALF_LIVES = (1 / 128, 1 / 32, 1 / 8, 1 / 2, 2.0)  # in periods of the log's clock
_DISCOUNTS = (1.0, 0.5)  # with 1, an item that has always sold well gets no lift
_USUAL_WEIGHT, _USUAL_DISCOUNT = 2.0, 0.5  # until validation has come to them
_LEAST_SPREAD = 1e-6  # where a model knows nothing of a user, the trend alone ranks


class TermScorer(Scorer):
    """Changes the scores of an `inner` scorer, and leaves the other questions to it."""

    def __init__(self, inner: Scorer) -> None:
        self.inner, self.costly = inner, inner.costly

    def similarities(self, item: int) -> Tensor:
        return self.inner.similarities(item)

    def support(self, query: Query, items: Tensor) -> Tensor:
        return self.inner.support(query, items)

    def logits(self, rows: Events) -> Tensor:
        return self.inner.logits(rows)

    def unknown_values(self, rows: Events) -> dict[str, dict[str, int]]:
        return self.inner.unknown_values(rows)


class ColdScorer(TermScorer):
    """Predicts a user's scores for the items that nobody has had, from the items' features."""

    def __init__(self, inner: Scorer, content: Content) -> None:
        super().__init__(inner)
        self.content = content

    def scores(self, query: Query, items: Tensor | None = None) -> Tensor:
        by_item = self.inner.scores(query).float().T
        return among(self._fill_cold_rows(by_item).T.contiguous(), items)

    def vectors(self) -> tuple[Tensor, Tensor]:
        """The regression is linear, so predicting the vectors predicts the scores."""
        users, items = self.inner.vectors()
        return users, self._fill_cold_rows(items)

    def similarities(self, item: int) -> Tensor:
        return self.content.similarities(item, self.inner.similarities)

    def reasons(self, query: Query, item: int) -> Reasons:
        """A cold item's score is a weighted sum of other items', the user's own among them."""
        if not self.content.cold[item]:
            return self.inner.reasons(query, item)
        scores = self.inner.scores(query)[0]
        shares = self.content.shares(query.users.new_tensor([item]))[:, 0]
        terms = shares * (scores - scores[~self.content.cold].mean())
        return Reasons(terms[query.history.of(0)], True, {})

    def _fill_cold_rows(self, values: Tensor) -> Tensor:
        """Replace the cold items' rows of `values` by the regression on the other rows."""
        warm = ~self.content.cold
        mean = warm.float() @ values / warm.sum()
        return torch.where(warm.unsqueeze(1), values, mean + self.content.regress(values - mean))


class TrendScorer(TermScorer):
    """Adds each item's `term`, in units of the standard deviation of the user's scores."""

    def __init__(self, inner: Scorer, term: Tensor) -> None:
        super().__init__(inner)
        self.term = term

    def scores(self, query: Query, items: Tensor | None = None) -> Tensor:
        scores = self.inner.scores(query).float()
        return among(torch.addr(scores, _spread(scores), self.term), items)

    def vectors(self) -> tuple[Tensor, Tensor]:
        """Append the spread of their scores to the users' vectors, and the term to the items'."""
        users, items = self.inner.vectors()
        covariance = items.double().T.cov(correction=0).reshape(items.size(1), -1)
        variance = ((users.double() @ covariance) * users).sum(1)
        spread = variance.clamp_min(0).sqrt().float().clamp_min(_LEAST_SPREAD)
        return torch.column_stack([users, spread]), torch.column_stack([items, self.term])

    def reasons(self, query: Query, item: int) -> Reasons:
        reasons = self.inner.reasons(query, item)
        scores = self.inner.scores(query).float()
        signals = reasons.signals or {"model": scores[0, item].item()}
        trend = (_spread(scores) * self.term[item]).item()
        return reasons._replace(signals=signals | {"trend": trend})

    def support(self, query: Query, items: Tensor) -> Tensor:
        """Name none of the user's items for an item that owes more to the trend than to them."""
        scores = self.inner.scores(query).float()
        from_model = scores[0, items] - scores.mean()
        from_trend = _spread(scores) * (self.term[items] - self.term.mean())
        return self.inner.support(query, items) * (from_model >= from_trend).unsqueeze(1)


def _spread(scores: Tensor) -> Tensor:
    """Compute each row's standard deviation. `std` is several times as slow."""
    centred = scores - scores.mean(1, keepdim=True)
    return (centred.norm(dim=1) / scores.size(1) ** 0.5).clamp_min(_LEAST_SPREAD)


def choose_trend(scorer: Scorer, events: Events, context: FitContext, weight: float) -> Tensor:
    """Return each item's trend term: weight × (log(1 + lately) − discount × log(1 + ever)).

    Validation picks the half-life behind `lately`, then the discount, and then the weight if that
    is below 0.
    """
    clock = Clock.of(events)
    assert clock
    ages = clock.ages(events.columns["time"]).double() * clock.period / DAY

    def log_count(weights: Tensor | None) -> Tensor:
        counts = events.item.bincount(weights, len(events.items)).double()
        return (counts / counts.mean()).log1p()

    def trial(half_life: float, discount: float, weight: float) -> TrendScorer:
        lift = log_count(decay(ages, half_life)) - discount * log_count(None)
        return TrendScorer(scorer, (weight * lift).float().to(context.device))

    half_lives = [clock.days(periods) for periods in _HALF_LIVES]
    tried = weight if weight > 0 else _USUAL_WEIGHT
    days = context.choose("trend_half_life", half_lives, lambda d: trial(d, _USUAL_DISCOUNT, tried))
    discount = context.choose("trend_discount", _DISCOUNTS, lambda each: trial(days, each, tried))
    if weight < 0:
        weight = context.choose("trend", _WEIGHTS, lambda each: trial(days, discount, each))
    return trial(days, discount, weight).term
