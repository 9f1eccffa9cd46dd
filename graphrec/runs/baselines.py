"""The simple lists that stand beside every result, and the one that unknown users get."""

from contextlib import suppress
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from graphrec.core.context import FitContext
from graphrec.core.events import Events
from graphrec.core.scorer import Scorer, SharedScorer
from graphrec.evaluation.protocol import NothingToScore
from graphrec.models.solved.again import AgainScorer
from graphrec.models.solved.pop import popularity
from graphrec.models.solved.trending import Trending, heat
from graphrec.runs.parts import Parts


@dataclass(frozen=True)
class Baselines:
    """`half_life` is that of `trending`, in days. It is None for a log without times."""

    by_time: bool
    repeats: bool = False
    half_life: float | None = None

    @classmethod
    def chosen_on(cls, parts: Parts, trending: bool = True) -> "Baselines":
        """Choose the half-life as the model `trending` would: on validation."""
        found, train = cls(parts.data.split == "time", parts.repeats), parts.data.train
        if not trending or train.time is None or not train.positive.any():
            return found
        rows, check = _positives(train), None
        with suppress(NothingToScore):
            rows, protocol = parts.ranking_validation(rows)
            check = protocol.check
        context = FitContext(parts.device, parts.splitter, validate=check)
        Trending(Trending.Settings(), rows).to(parts.device).fit(rows, context)
        return replace(found, half_life=context.outcome.chosen["half_life"])

    def fallback(self, known: Events) -> Tensor:
        """Each item's score for an unknown user."""
        if self.half_life is None:
            return popularity(known, recent=self.by_time)
        return heat(_positives(known), self.half_life)

    def scorers(self, known: Events, fallback: Tensor, device: torch.device) -> dict[str, Scorer]:
        """The baselines by name. The last is the `fallback`, which is that of `known`."""
        ever = popularity(known)
        recent = fallback if self.half_life is None else popularity(known, recent=self.by_time)
        lists = {"popularity": ever}
        lists |= {} if torch.equal(recent, ever) else {"recent_popularity": recent}
        lists |= {} if self.half_life is None else {"trending": fallback}
        found: dict[str, Scorer] = {k: SharedScorer(v.to(device)) for k, v in lists.items()}
        last = found.popitem()
        again = {"again": AgainScorer(fallback.to(device))} if self.repeats else {}
        return found | again | dict([last])


def _positives(events: Events) -> Events:
    if events.label is None:
        return events
    return replace(events.select(events.positive), label=None, context=None)
