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
from graphrec.models.auto.candidates import TEXT, WALK, CandidateFeatures, CandidateGenerator
from graphrec.models.auto.ranker import Ranker, RankerExamples
from graphrec.models.auto.scorer import AutoScorer, blocks_of
from graphrec.models.auto.signals import TRENDING, Signals
from graphrec.ops.machine import require_memory, reusing_memory
from graphrec.progress import Progress
from graphrec.settings.base import Shape, SolvedSettings
from graphrec.settings.fields import Around, setting

BLEND = "blend"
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
            10.0, "In `similar`, two items with this many users in common count half."
        )

    accepts, role = frozenset({"time", "weight", "features", "text"}), "blend"
    settings: Settings
    repeats: torch.Tensor
    ranker_log: torch.Tensor  # the size and the last time of the log that the ranker learned from

    def __init__(self, settings: Settings, events: Events) -> None:
        super().__init__(settings, events)
        self.signals, self.ranker = Signals(events, settings.table_items), Ranker()
        self.register_buffer("repeats", torch.tensor(False))
        self._log_size, self._keeps_ranker = len(events), False

    @classmethod
    def require_room(cls, settings: Any, shape: Shape, device: torch.device) -> None:
        tables = 6 * min(settings.table_items, shape.items) ** 2
        users = min(max(settings.cases, _FEWEST_CUTS * _USERS_IN_A_CUT), _MOST_CUTS * shape.users)
        features = 2 * 40 * users * min(settings.candidates, shape.items)
        cure = f"Lower {option('table_items')}, {option('cases')} or {option('candidates')}."
        require_memory(4 * (tables + features), device, cure)

    def warm_start(self, old: Self) -> None:
        """Keep the old ranker, unless it is stale or the signals differ."""
        if old.signals.weightings == self.signals.weightings and not self._has_outgrown(old):
            self.ranker, self._keeps_ranker = copy.deepcopy(old.ranker), True
            self.register_buffer("ranker_log", old.ranker_log.clone())

    def fit(self, events: Events, context: FitContext) -> History:
        self.repeats.fill_(context.repeats)
        with reusing_memory(), torch.no_grad():
            self.signals.fit(events)
            if self._keeps_ranker:
                return History()
            cuts = self._backtest(events, context)
            # Any one user shows which features and voters this log has.
            query = HistoryIndex(events, context.device).query(events.graph().first_user())
            sample = CandidateGenerator(self.signals, query, context.repeats)
            chosen = self._choose_ranking(cuts, sample)
            self._fit_ranker(chosen["ranking"], cuts, sample)
        now = self.signals.clock.now if self.signals.clock else 0
        self.register_buffer("ranker_log", torch.tensor([len(events), now], device=context.device))
        return History(chosen=chosen)

    def scorer(self) -> Scorer:
        count, shrink = self.settings.candidates, self.settings.similar_shrink
        return AutoScorer(self.signals, self.ranker, count, bool(self.repeats), shrink)

    def _has_outgrown(self, old: Self) -> bool:
        """Tell whether the log has grown or moved on too far since the old ranker was fitted."""
        if not hasattr(old, "ranker_log"):  # then nothing says what it learned from
            return True
        (size, now), clock = old.ranker_log.tolist(), self.signals.clock
        has_grown = abs(self._log_size - size) > _STALE_GROWTH * size
        has_moved_on = clock is not None and abs(clock.now - now) > _STALE_AGE * clock.period
        return has_grown or has_moved_on

    def _backtest(self, events: Events, context: FitContext) -> list[RankerExamples]:
        """Cut the log ever further back until there are enough examples. The latest come first."""
        cuts: list[RankerExamples] = []
        for number in range(_MOST_CUTS):
            users = sum(cut.users for cut in cuts)
            if len(cuts) >= _FEWEST_CUTS and users >= self.settings.cases:
                break
            planned = max(self.settings.cases, users + 1)
            context.progress(Progress(context.name, users, planned, f"cut {number + 1}"))

            split = context.splitter(events, self.settings.seed + number)
            later = events.select(split.held)
            events = context.before(events, split)
            if not len(events):
                break
            if not context.repeats:
                later = later.without(events)
            if (examples := self._examples(events, later, context)) is not None:
                cuts.append(examples)
        context.progress(Progress(context.name, 1, 1, "ranker"))
        return cuts

    def _examples(self, known: Events, later: Events, context: FitContext) -> RankerExamples | None:
        """Generate candidates from the `known` events, and label them by the `later` ones."""
        truth = later.numbered_like(known).graph().by_user(context.device)
        has_future = truth.degree.cpu()[: len(known.users)] > 0
        has_past = known.graph().user_degrees() > 0
        users = (has_past & has_future & ~known.users.guests).nonzero().flatten()
        users = users[torch.randperm(len(users))[:_USERS_IN_A_CUT]].to(context.device)
        if not len(users):
            return None

        signals = Signals(known, self.settings.table_items).to(context.device)
        signals.fit(known)
        past, blocks = HistoryIndex(known, context.device), []
        for block in blocks_of(users, signals.items):
            generator = CandidateGenerator(signals, past.query(block), context.repeats)
            candidates = generator.features(generator.candidates(self.settings.candidates))
            hits = truth.contains(block.unsqueeze(1), candidates.items)
            blocks.append(RankerExamples(candidates, hits, truth.degree[block]))
        return RankerExamples.join(blocks)

    def _choose_ranking(
        self, cuts: list[RankerExamples], sample: CandidateGenerator
    ) -> dict[str, Any]:
        """Choose between the trained ranker and the best single signal, as the report tells it.

        The latest cuts that hold a quarter of the users are the validation part.
        """
        if not cuts:  # the log is too small to learn anything from
            return {"ranking": WALK}
        users = torch.tensor([cut.users for cut in cuts])
        latest = 1 + int((users.cumsum(0) < users.sum() / 4).sum())
        validation = RankerExamples.join(cuts[:latest])
        self._reset_ranker(validation.candidates, sample.names)

        def ndcg_of(signal: str, parts: list[RankerExamples]) -> float:
            self._rank_by(signal, sample.names)
            total = sum(self.ranker.ndcg(part) * part.users for part in parts)
            return total / sum(part.users for part in parts)

        best = max(sample.voters, key=lambda voter: ndcg_of(voter, cuts))  # one cut favours luck
        best_ndcg = ndcg_of(best, [validation])
        chosen = {"ranking": best, "best_signal": best, "best_signal_ndcg": round(best_ndcg, 4)}
        if cuts[latest:]:
            self._fit_ranker(BLEND, cuts[latest:], sample)
            blend_ndcg = self.ranker.ndcg(validation)
            chosen["blend_ndcg"] = round(blend_ndcg, 4)
            chosen["ranking"] = BLEND if blend_ndcg > best_ndcg else best
        return chosen

    def _fit_ranker(
        self, ranking: str, cuts: list[RankerExamples], sample: CandidateGenerator
    ) -> None:
        """Train a new ranker on the cuts if `ranking` is `BLEND`, or let that signal rank alone."""
        if cuts:
            examples = RankerExamples.join(cuts)
            self._reset_ranker(examples.candidates, sample.names)
        else:
            self._reset_ranker(sample.features(sample.candidates(1)), sample.names)
        if ranking == BLEND:
            self.ranker.fit(examples, self.settings.steps)
        else:
            self._rank_by(ranking, sample.names)

    def _reset_ranker(self, like: CandidateFeatures, names: list[str]) -> None:
        self.ranker.reset(like, text_feature=names.index(TEXT) if TEXT in names else 0)

    def _rank_by(self, signal: str, names: list[str]) -> None:
        tie_break = TRENDING if TRENDING in names else "popularity"
        self.ranker.rank_by(names.index(signal), names.index(tie_break))
