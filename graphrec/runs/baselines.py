"""The simple lists that stand beside every result, and the one that unknown users get."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from graphrec.core.context import FitContext
from graphrec.core.events import Events
from graphrec.core.query import HistoryIndex
from graphrec.core.scorer import Scorer, SharedScorer
from graphrec.evaluation.protocol import NothingToScore
from graphrec.models.solved.again import AgainScorer
from graphrec.models.solved.follows import FollowsScorer
from graphrec.models.solved.pop import popularity
from graphrec.models.solved.trending import LiveTrend, Trending, heat
from graphrec.models.solved.visited import VisitedScorer
from graphrec.runs.plan import Holdout, Plan, cut_validation, make_holdout
from graphrec.store.contents import Contents


@dataclass(frozen=True)
class Baselines:
    """Which simple lists a result has.

    Attributes:
        by_time: Whether the test part was cut in time.
        repeats: Whether items that a user already has count as hits.
        next: Whether the question is each user's next event.
        half_life: That of the trending list, in days. None means that there is no such list.
    """

    by_time: bool
    repeats: bool = False
    next: bool = False
    half_life: float | None = None

    @classmethod
    def tuned_for(cls, plan: Plan) -> Self:
        """Choose the trending list's half-life on validation, as the model `trending` would."""
        train, options = plan.data.train, plan.job.options
        baselines = cls(plan.data.split == "time", options.repeats, options.asks_next)
        if not plan.job.trending or train.time is None or not train.positive.any():
            return baselines

        try:
            validation = _ranking_validation(plan)
            rows, validate = validation.known.targets(), validation.protocol.check
        except NothingToScore:
            rows, validate = _positives(train), None
        context = FitContext(plan.device, plan.splitter, validate=validate, next=baselines.next)
        Trending(Trending.Settings(), rows).to(plan.device).fit(rows, context)
        return replace(baselines, half_life=context.outcome.chosen["half_life"])

    @classmethod
    def of_run(cls, contents: Contents) -> Self:
        """Give the baselines that a stored run was measured beside."""
        protocol = contents.record.protocol
        by_time = protocol.split == "time"
        return cls(by_time, protocol.repeats, protocol.next, contents.trending_half_life)

    def fallback(self, known: Events) -> Tensor:
        """Compute each item's score for an unknown user."""
        if self.half_life is None:
            return popularity(known, recent=self.by_time)
        return heat(_positives(known), self.half_life)

    def scorers(self, known: Events, fallback: Tensor, device: torch.device) -> dict[str, Scorer]:
        """Make the baselines, by name. The last is the `fallback`, which also serves new users."""
        ever = popularity(known)
        recent = fallback if self.half_life is None else popularity(known, recent=self.by_time)
        lists = {"popularity": ever}
        if not torch.equal(recent, ever):
            lists["recent_popularity"] = recent
        if self.half_life is not None:
            lists["trending"] = fallback

        scorers: dict[str, Scorer] = {
            name: SharedScorer(scores.to(device)) for name, scores in lists.items()
        }
        last_name, last = scorers.popitem()
        if self.next and self.half_life is not None:
            last = LiveTrend(fallback.to(device), self.half_life)
        if self.repeats:
            scorers["again"] = AgainScorer(fallback.to(device))
        if known.target:
            scorers["visited"] = VisitedScorer(known, fallback.to(device))
        if self.next:
            scorers["follows"] = FollowsScorer(known, last)
        return scorers | {last_name: last}


def _ranking_validation(plan: Plan) -> Holdout:
    """Give a validation part for ranking, even if the model has none or scores labelled rows."""
    job, data = plan.job, plan.data
    if data.train.label is None:
        return plan.validate_on or cut_validation(job, data, plan.device)
    positives = _positives(data.train)
    split = plan.splitter(positives, job.options.split_seed)
    history = HistoryIndex(positives.select(split.train), plan.device, split.cut)
    return make_holdout(job, history, positives.select(split.held), data.sampled)


def _positives(events: Events) -> Events:
    if events.label is None:
        return events.targets()
    return replace(events.select(events.positive), label=None, context=None)
