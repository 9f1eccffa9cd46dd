"""The model `auto`: it replays the log's past to learn which signals foresee its future."""

import copy
from dataclasses import dataclass
from typing import Any, Self

import torch

from graphrec.core.context import FitContext, History
from graphrec.core.events import Events
from graphrec.core.model import Model
from graphrec.core.query import HistoryIndex
from graphrec.core.scorer import Scorer
from graphrec.errors import option
from graphrec.models.auto.candidates import TEXT, Reading
from graphrec.models.auto.ranker import Cases, Ranker
from graphrec.models.auto.scorer import AutoScorer, blocks_of
from graphrec.models.auto.signals import Signals
from graphrec.ops.machine import require_memory, reusing_memory
from graphrec.progress import Progress
from graphrec.settings.base import Shape, SolvedSettings
from graphrec.settings.fields import Around, setting

BLEND = "blend"
_UNTESTED = "walk, whole"  # for a log that is too small to learn anything from
_FEWEST_CUTS, _MOST_CUTS = 3, 12
_USERS_IN_A_CUT = 2500
_STALE_GROWTH = 0.1  # of the log, since the ranker was fitted
_STALE_AGE = 0.2  # periods, which is a week in a year's log


class Auto(Model):
    """For your own log: graph models and cheap signals, ranked by what foresaw its past.

    It cuts its training rows several times, as validation would be cut. At each cut the signals
    propose candidates from the earlier rows, and the later rows tell which were right. A ranker
    learns from the earlier cuts, and must beat the best single signal on the latest ones.
    """

    @dataclass(frozen=True, kw_only=True)
    class Settings(SolvedSettings):
        candidates: int = setting(300, "Items that the ranker orders for a user.", least=20)
        cases: int = setting(3000, "Users, over all cuts, after which it cuts no more.", least=1)
        steps: int = setting(600, "Steps of the ranker's training.", least=1, search=Around(3))
        table_items: int = setting(
            4000, "The commonest items that EASE and `follows` relate.", least=1, most=32_000
        )
        similar_shrink: float = setting(
            10.0, "In `similar`, two items with this many users in common count half.", before=0.0
        )

    accepts, role = frozenset({"time", "weight", "features", "text"}), "blend"
    settings: Settings
    repeats: torch.Tensor
    _warm = False

    def __init__(self, settings: Settings, events: Events) -> None:
        super().__init__(settings, events)
        self.signals, self.ranker = Signals(events, settings.table_items), Ranker()
        self.register_buffer("repeats", torch.tensor(False))
        self._events = len(events)

    @classmethod
    def require_room(cls, settings: Any, shape: Shape, device: torch.device) -> None:
        tables = 6 * min(settings.table_items, shape.items) ** 2
        users = min(max(settings.cases, _FEWEST_CUTS * _USERS_IN_A_CUT), _MOST_CUTS * shape.users)
        features = 2 * 40 * users * min(settings.candidates, shape.items)
        cure = f"Lower {option('table_items')}, {option('cases')} or {option('candidates')}."
        require_memory(4 * (tables + features), device, cure)

    def warm_start(self, old: Self) -> None:
        """Keep the ranker, unless it is stale or the signals differ. Those are computed afresh."""
        if old.signals.questions == self.signals.questions and not self._has_outgrown(old):
            self.ranker, self._warm = copy.deepcopy(old.ranker), True
            self.register_buffer("ranker_log", old.get_buffer("ranker_log").clone())

    def _has_outgrown(self, old: Self) -> bool:
        """Tell whether the log has grown or moved on too far since the old ranker was fitted."""
        if not hasattr(old, "ranker_log"):  # a run of format 2, whose ranker saw future items
            return True
        (events, now), clock = old.get_buffer("ranker_log").tolist(), self.signals.clock
        has_grown = abs(self._events - events) > _STALE_GROWTH * events
        return has_grown or bool(clock and abs(clock.now - now) > _STALE_AGE * clock.period)

    def fit(self, events: Events, context: FitContext) -> History:
        self.repeats.fill_(context.repeats)
        with reusing_memory(), torch.no_grad():
            self.signals.fit(events)
            if self._warm:
                return History()
            cuts = self._earlier_cases(events, context)
            users = events.graph().first_user()
            sample = Reading(
                self.signals, HistoryIndex(events, context.device).query(users), context.repeats
            )
            names = sample.names
            chosen = self._compare(cuts, names, sample.members)
            cases = Cases.join(cuts) if cuts else None
            described = cases.described if cases else sample.describe(sample.candidates(1))
            self.ranker.start(described, names.index(TEXT) if TEXT in names else 0)
            if cases and chosen["ranking"] == BLEND:
                self.ranker.learn(cases, self.settings.steps)
            else:
                self._follow(chosen["ranking"], names)
        now = self.signals.clock.now if self.signals.clock else 0
        self.register_buffer("ranker_log", torch.tensor([len(events), now], device=context.device))
        return History(chosen=chosen)

    def scorer(self) -> Scorer:
        count, shrink = self.settings.candidates, self.settings.similar_shrink
        return AutoScorer(self.signals, self.ranker, count, bool(self.repeats), shrink)

    def _earlier_cases(self, events: Events, context: FitContext) -> list[Cases]:
        """Cut ever further back, until there are enough users. The latest cut comes first."""
        cuts: list[Cases] = []
        for number in range(_MOST_CUTS):
            found = sum(len(cases.wanted) for cases in cuts)
            if len(cuts) >= _FEWEST_CUTS and found >= self.settings.cases:
                break
            planned = max(self.settings.cases, found + 1)
            context.progress(Progress(context.name, found, planned, f"cut {number + 1}"))
            split = context.splitter(events, self.settings.seed + number)
            events, later = context.before(events, split), events.select(split.held)
            if not len(events):
                break
            cuts += self._cases(
                events, later if context.repeats else later.without(events), context
            )
        context.progress(Progress(context.name, 1, 1, "ranker"))
        return cuts

    def _cases(self, known: Events, later: Events, context: FitContext) -> list[Cases]:
        truth, device = later.numbered_like(known).graph().by_user(context.device), context.device
        asked = (
            (truth.degree.cpu()[: len(known.users)] > 0)
            & (known.graph().user_degrees() > 0)
            & ~known.users.guests
        )
        users = asked.nonzero().flatten()
        users = users[torch.randperm(len(users))[:_USERS_IN_A_CUT]].to(device)
        if not len(users):
            return []
        signals, past = (
            Signals(known, self.settings.table_items).to(device),
            HistoryIndex(known, device),
        )
        signals.fit(known)
        parts = []
        for block in blocks_of(users, signals.size):
            reading = Reading(signals, past.query(block), context.repeats)
            described = reading.describe(reading.candidates(self.settings.candidates))
            hits = truth.contains(block.unsqueeze(1), described.items)
            parts.append(Cases(described, hits, truth.degree[block]))
        return [Cases.join(parts)]

    def _compare(self, cuts: list[Cases], names: list[str], members: list[str]) -> dict[str, Any]:
        """Choose the blend or its best member, on the latest cuts with a quarter of the users."""
        if not cuts:
            return {"ranking": _UNTESTED}
        sizes = torch.tensor([len(cases.wanted) for cases in cuts])
        latest = 1 + int((sizes.cumsum(0) < sizes.sum() / 4).sum())
        validation, text = Cases.join(cuts[:latest]), names.index(TEXT) if TEXT in names else 0
        self.ranker.start(validation.described, text)

        def alone(member: str, among: list[Cases]) -> float:
            self._follow(member, names)
            totals = (
                cases.ndcg(self.ranker(cases.described)) * len(cases.wanted) for cases in among
            )
            return sum(totals) / sum(len(cases.wanted) for cases in among)

        best = max(members, key=lambda member: alone(member, cuts))  # one cut would favour luck
        figure = alone(best, [validation])
        chosen = {"ranking": best, "best_signal": best, "best_signal_ndcg": figure}
        if cuts[latest:]:
            earlier = Cases.join(cuts[latest:])
            self.ranker.start(earlier.described, text)
            self.ranker.learn(earlier, self.settings.steps)
            chosen["blend_ndcg"] = blend = validation.ndcg(self.ranker(validation.described))
            chosen["ranking"] = BLEND if blend > figure else best
        return {name: round(v, 4) if isinstance(v, float) else v for name, v in chosen.items()}

    def _follow(self, member: str, names: list[str]) -> None:
        popular = "trending, 1/2" if "trending, 1/2" in names else "popularity"
        self.ranker.follow(names.index(member), names.index(popular))
