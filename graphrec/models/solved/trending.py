"""Popularity that fades. A copy of this file works as your own model."""

from dataclasses import dataclass

import torch
from torch import Tensor

import graphrec
from graphrec import Events, FitContext, Model, Range, Scorer, SharedScorer, setting

_DAY = 86_400e9  # nanoseconds
_HALF_LIVES = (1.0, 2.0, 4.0, 7.0, 14.0, 30.0, 90.0, 365.0, 3650.0)


class Trending(Model):
    """What is popular lately, for everyone.

    An item scores the sum, over its events, of weight · 2^(-age / half_life). Ages count back
    from the last event.
    """

    @dataclass(frozen=True, kw_only=True)
    class Settings(graphrec.Settings):
        half_life: float = setting(
            0.0,
            "Days after which an event counts half; with 0, validation chooses.",
            search=Range(1.0, 365.0, log=True),
        )

        @property
        def needs_validation(self) -> bool:
            return not self.half_life

    needs, accepts, role = frozenset({"time"}), frozenset({"weight"}), "baseline"
    heat: Tensor

    def __init__(self, settings: Settings, events: Events) -> None:
        super().__init__(settings, events)
        self.register_buffer("heat", torch.zeros(len(events.items)))

    def fit(self, events: Events, context: FitContext) -> None:
        times = events.columns["time"]
        ages = (times.max() - times).double() / _DAY
        weights = 1.0 if events.weight is None else events.weight

        def solve(half_life: float) -> Scorer:
            faded = weights * torch.exp2(-ages / half_life)
            self.heat.copy_(events.item.bincount(faded, minlength=len(self.heat)))
            return self.scorer()

        solve(self.settings.half_life or context.choose("half_life", _HALF_LIVES, solve))

    def scorer(self) -> Scorer:
        return SharedScorer(self.heat)
