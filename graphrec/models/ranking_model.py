"""What the models that rank for each user share: weights, fading, a trend, and unseen items."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from graphrec.core.clock import DAY, Clock, decay
from graphrec.core.context import FitContext
from graphrec.core.events import Events, damped
from graphrec.core.features.content import Content
from graphrec.core.graph import Graph
from graphrec.core.model import Model
from graphrec.core.query import Query
from graphrec.core.scorer import Scorer
from graphrec.models.terms import ColdScorer, TrendScorer, choose_trend
from graphrec.settings.base import TimeSettings

_LEAST_FADE = 1 / 32  # so that someone who has been away for long still has a history


class RankingModel(Model):
    """A `Model` that can use a log's weights and times, and its items' features.

    Learn from `edges`, and weigh a query's items by `history_weights`. The trend term, and scores
    for items that nobody has had, are then added to whatever `scorer` gives.

    Attributes:
        edges: The training graph. If the log has weights, or `half_life` is above 0, a pair weighs
            log₂(1 + the sum of its events' faded weights), scaled so that the mean pair weighs 1.
        half_lives: The half-lives that validation tries, in tenths of the log's span. Each costs a
            fit, besides the one with no fading. For an `EmbeddingModel`, a walk is fitted instead.
    """

    Settings: ClassVar[type[TimeSettings]] = TimeSettings
    accepts = frozenset({"weight", "features", "text"})
    half_lives: ClassVar[tuple[float, ...]] = (2.0, 0.5)

    def __init__(self, settings: Any, events: Events) -> None:
        super().__init__(settings, events)
        self._clock = Clock.of(events) if settings.half_life > 0 else None
        self._weighted = events.weight is not None and "weight" in self.accepts
        self.edges: Graph = events.graph()
        if self._clock or self._weighted:
            self.edges = events.graph(self._faded(events.time, events.weight))
            assert self.edges.weight is not None
            self._unit = damped(self.edges.weight).mean().clamp_min(1e-30).item()
            self.edges.weight.copy_(damped(self.edges.weight) / self._unit)
        described = "text" in self.accepts and events.items.features is not None
        self.content = Content(events) if described else None

    @classmethod
    def alternatives(cls, settings: Any, events: Events) -> list[dict[str, Any]]:
        if settings.half_life >= 0 or not (clock := Clock.of(events)):
            return []
        days = (clock.days(periods) for periods in cls.half_lives)
        return [{"half_life": each} for each in (0.0, *days)]

    def adjust(self, events: Events, context: FitContext) -> None:
        if self.content:
            self.content.fit(events)
        if self.settings.trend:
            term = choose_trend(self.frozen(), events, context, self.settings.trend)
            if term.any():
                self.register_buffer("trend_term", term)

    def training_graph(self, events: Events) -> Graph:
        return self.edges

    def frozen(self) -> Scorer:
        scorer = super().frozen()
        if self.content and self.content.places_cold_items:
            scorer = ColdScorer(scorer, self.content)
        term = getattr(self, "trend_term", None)
        return scorer if term is None else TrendScorer(scorer, term)

    def history_weights(self, query: Query) -> Tensor | None:
        """Weigh each of `query.history.pairs` as `edges` would. None means that each weighs 1."""
        if self.edges.weight is None:
            return None
        history = query.history
        weights = torch.ones_like(history.items) * self._faded(history.times, history.weights)
        return damped(history.by_pair(weights)) / self._unit

    def weights_of(self, user: int, like: Tensor) -> Tensor:
        """Return the weights of a known user's edges, in the order of their items `like`."""
        if self.edges.weight is None:
            return torch.ones(len(like), device=like.device)
        start = self.edges.rowptr[user]
        return self.edges.weight[start : start + len(like)].to(like.device)

    def _faded(self, times: Tensor | None, weights: Tensor | None) -> Any:
        """Weigh events by their own weights and by their age, as far as this model uses those."""
        faded: Any = weights if self._weighted and weights is not None else 1.0
        if self._clock and times is not None:
            days = self._clock.ages(times) * (self._clock.period / DAY)
            faded = faded * decay(days, self.settings.half_life).clamp_min(_LEAST_FADE)
        return faded
