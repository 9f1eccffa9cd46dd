"""Popularity that fades. A copy of this file works as your own model."""

from dataclasses import dataclass

import torch
from torch import Tensor

import graphrec
from graphrec import Clock, Events, FitContext, Model, Range, Scorer, SharedScorer, setting

_HALF_LIVES = (0.25, 1.0, 2.0, 4.0, 7.0, 14.0, 30.0, 90.0, 365.0, 3650.0)


class Trending(Model):
    """What is popular lately, for everyone.

    An item scores the sum, over its events, of weight · 2^(-age / half_life). Ages count back
    from the last event.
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
            return SharedScorer(self.heat)

        half_life = 0.0 if events.time is None else self.settings.half_life
        if half_life < 0:
            half_life = context.choose("half_life", _HALF_LIVES, solve)
        solve(half_life)

    def scorer(self) -> Scorer:
        return SharedScorer(self.heat)


def heat(events: Events, half_life: float) -> Tensor:
    """Sum each item's faded weights."""
    return events.item.bincount(faded_weights(events, half_life), len(events.items)).float()


def faded_weights(events: Events, half_life: float) -> Tensor:
    """Halve each event's weight for every `half_life` days of its age."""
    weights = torch.ones(len(events), dtype=torch.float64)
    if clock := Clock.of(events):
        weights = clock.fade(events.columns["time"], half_life)
    return weights if events.weight is None else weights * events.weight
