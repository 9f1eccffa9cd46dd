"""Popularity that fades. A copy of this file works as your own model."""

from dataclasses import dataclass

import torch
from torch import Tensor

import graphrec
from graphrec import Clock, Events, FitContext, Model, Query, Range, Scorer, SharedScorer, setting

_HALF_LIVES = (0.25, 1.0, 2.0, 4.0, 7.0, 14.0, 30.0, 90.0, 365.0, 3650.0)
_LIVE_HALF_LIVES = (*(minutes / 1440 for minutes in (2, 5, 15, 30, 60, 180)), *_HALF_LIVES)
_DAY = 86_400 * 10**9


class Trending(Model):
    """What is popular lately, for everyone.

    An item scores the sum, over its events, of weight · 2^(-age / half_life). Ages count back
    from the last event. Asked for the next event, it also counts those that came after its fit.
    """

    @dataclass(frozen=True, kw_only=True)
    class Settings(graphrec.Settings):
        half_life: float = setting(
            -1.0,
            "Days after which an event counts half; 0 is never, and with -1 validation chooses.",
            least=-1,
            search=Range(1.0, 365.0, log=True),
        )

        @property
        def needs_validation(self) -> bool:
            return self.half_life < 0

    needs, role = frozenset({"time"}), "baseline"
    accepts = frozenset({"weight", "features", "text"})
    heat: Tensor

    def __init__(self, settings: Settings, events: Events) -> None:
        super().__init__(settings, events)
        self.register_buffer("heat", torch.zeros(len(events.items)))

    def fit(self, events: Events, context: FitContext) -> None:
        def solve(half_life: float) -> Scorer:
            self.heat.copy_(heat(events, half_life))
            if context.next and events.time is not None:
                self.register_buffer("live_half_life", torch.tensor(half_life, dtype=torch.float64))
            return self._by_heat()

        half_life = 0.0 if events.time is None else self.settings.half_life
        if half_life < 0:
            options = _LIVE_HALF_LIVES if context.next else _HALF_LIVES
            half_life = context.choose("half_life", options, solve)
        solve(half_life)

    def scorer(self) -> Scorer:
        return self._by_heat()

    def _by_heat(self) -> Scorer:
        if (half_life := getattr(self, "live_half_life", None)) is not None:
            return LiveTrend(self.heat, float(half_life))
        return SharedScorer(self.heat)


class LiveTrend(SharedScorer):
    """Goes on counting from the `heat` of a fit, with the events of a live query."""

    live = True

    def __init__(self, heat: Tensor, half_life: float) -> None:
        super().__init__(heat)
        self.half_life = half_life * _DAY or torch.inf

    def scores(self, query: Query, items: Tensor | None = None) -> Tensor:
        if query.live is None:
            return super().scores(query, items)
        stream, positions = query.live
        scores = stream.all_counts(positions, self.half_life).to(self.values.device)
        fade = torch.exp2((stream.start - stream.now(positions)).double() / self.half_life)
        # After a long silence, the fit's order must still fill the list, and not round to 0.
        scores[:, : len(self.values)].addr_(fade.clamp_min(2**-100).to(scores), self.values)
        return scores if items is None else scores.gather(1, items)


def heat(events: Events, half_life: float) -> Tensor:
    """Sum each item's faded weights."""
    return events.item.bincount(faded_weights(events, half_life), len(events.items)).float()


def faded_weights(events: Events, half_life: float) -> Tensor:
    """Halve each event's weight for every `half_life` days of its age."""
    weights = torch.ones(len(events), dtype=torch.float64)
    if clock := Clock.of(events):
        weights = clock.fade(events.columns["time"], half_life)
    return weights if events.weight is None else weights * events.weight
