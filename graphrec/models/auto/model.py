"""The model `auto`: it replays the log's past to learn which signals foresee its future."""

import copy
import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from graphrec.core.context import FitContext, History
from graphrec.core.events import Events
from graphrec.core.model import Model
from graphrec.core.query import HistoryIndex
from graphrec.core.scorer import Scorer
from graphrec.errors import option
from graphrec.models.auto.backtest import FEWEST_CUTS, MOST_CUTS, USERS_IN_A_CUT, backtest
from graphrec.models.auto.candidates import TEXT, WALK, CandidateFeatures, CandidateGenerator
from graphrec.models.auto.item_features import TRENDING
from graphrec.models.auto.ranker import SAMPLED_USERS, TIE_BREAK, Ranker, RankerExamples
from graphrec.models.auto.scorer import AutoScorer
from graphrec.models.auto.signals import Signals
from graphrec.ops.machine import require_memory, reusing_memory
from graphrec.ops.threads import side_by_side
from graphrec.progress import Progress
from graphrec.settings.base import Shape, SolvedSettings
from graphrec.settings.fields import Around, setting

BLEND = "blend"
_ENOUGH_HITS, _LEAST_EFFORT = 2000, 0.1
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
        steps: int = setting(
            600,
            "Steps of the ranker's training; they are scaled by its examples.",
            least=1,
            search=Around(3),
        )
        table_items: int = setting(
            4000, "The commonest items that EASE relates.", least=1, most=32_000
        )
        neighbors: int = setting(
            128, "That each item keeps for a signal; 0 walks the whole graph for each list."
        )
        similar_shrink: float = setting(
            10.0, "In `similar`, two items with this many users in common count half."
        )

    accepts, role = frozenset({"time", "weight", "features", "text", "kinds"}), "blend"
    settings: Settings
    repeats: torch.Tensor
    ranker_log: torch.Tensor  # the size and the last time of the log that the ranker learned from

    def __init__(self, settings: Settings, events: Events, in_order: bool = False) -> None:
        super().__init__(settings, events)
        self.signals, self.ranker = Signals(events, settings, in_order), Ranker()
        self.register_buffer("repeats", torch.tensor(False))
        self._log_size = len(events)
        self._earlier: tuple[Self, ...] = ()  # in a tuple, or it would be a part of this module

    def arguments(self) -> dict[str, Any]:
        return {"in_order": self.signals.in_order}

    @classmethod
    def require_room(cls, settings: Any, shape: Shape, device: torch.device) -> None:
        tables = 4 * min(settings.table_items, shape.items) ** 2
        lists = 6 * shape.items + 4 * min(shape.items * settings.neighbors, shape.rows)
        users = min(max(settings.cases, FEWEST_CUTS * USERS_IN_A_CUT), MOST_CUTS * shape.users)
        features = 40 * users * min(settings.candidates, shape.items)
        cure = f"Lower {option('table_items')}, {option('cases')} or {option('candidates')}."
        require_memory(4 * (tables + lists + features), device, cure)

    def warm_start(self, old: Self) -> None:
        self._earlier = (old,)

    def fit(self, events: Events, context: FitContext) -> History:
        self.repeats.fill_(context.repeats)
        if context.next:
            self.signals = Signals(events, self.settings, in_order=True).to(context.device)
        with reusing_memory(), torch.no_grad():
            context.progress(Progress(context.name, 0, FEWEST_CUTS + 2, "signals"))
            self.signals.fit()
            if self._keeps_earlier_ranker():
                return History()
            cuts = backtest(events, self.signals, context)
            # Any one user shows which features and voters this log has.
            user = events.graph().first_user()
            query = HistoryIndex(events, context.device, all_kinds=True).query(user)
            sample = CandidateGenerator(self.signals, query, context.repeats)
            chosen = self._fit_ranker(cuts, sample)
            if context.next and cuts:  # in a log of sessions, no example has been away for long
                self.ranker.bound_context(cuts)
        context.progress(Progress(context.name, 1, 1))
        now = self.signals.clock.now if self.signals.clock else 0
        self.register_buffer("ranker_log", torch.tensor([len(events), now], device=context.device))
        return History(chosen=chosen)

    def scorer(self) -> Scorer:
        count, shrink = self.settings.candidates, self.settings.similar_shrink
        return AutoScorer(self.signals, self.ranker, count, bool(self.repeats), shrink)

    def _keeps_earlier_ranker(self) -> bool:
        """Take over the ranker of `warm_start`, unless it is stale or the signals differ."""
        earlier, self._earlier = self._earlier, ()
        for old in earlier:
            if old.signals.weightings == self.signals.weightings and not self._has_outgrown(old):
                self.ranker = copy.deepcopy(old.ranker)
                self.register_buffer("ranker_log", old.ranker_log.clone())
                return True
        return False

    def _has_outgrown(self, old: Self) -> bool:
        """Tell whether the log has grown or moved on too far since the old ranker was fitted."""
        if not hasattr(old, "ranker_log"):  # then nothing says what it learned from
            return True
        (size, now), clock = old.ranker_log.tolist(), self.signals.clock
        has_grown = abs(self._log_size - size) > _STALE_GROWTH * size
        has_moved_on = clock is not None and abs(clock.now - now) > _STALE_AGE * clock.period
        return has_grown or has_moved_on

    def _fit_ranker(self, cuts: list[RankerExamples], sample: CandidateGenerator) -> dict[str, Any]:
        """Train the ranker, or let the best single signal rank if that is better. Say which.

        The latest cuts that hold a quarter of the users are the validation part. A ranker that
        has learned the other cuts is checked on them.
        """
        names = sample.names
        self.ranker = _new_ranker(cuts, sample)
        if not cuts:  # the log is too small to learn anything from
            self.ranker.rank_by(names.index(WALK), _tie_break(names))
            return {"ranking": WALK}
        users = torch.tensor([cut.users for cut in cuts])
        latest = 1 + int((users.cumsum(0) < users.sum() / 4).sum())
        validation, earlier = cuts[:latest], cuts[latest:]

        def ndcg_of(signal: str, parts: list[RankerExamples]) -> float:
            return _ndcg(parts, lambda block: _by_signal(block, signal, names))

        best = max(sample.voters, key=lambda voter: ndcg_of(voter, cuts))  # one cut favours luck
        best_ndcg = ndcg_of(best, validation)
        chosen = {"ranking": best, "best_signal": best, "best_signal_ndcg": round(best_ndcg, 4)}
        if earlier:
            checked = _new_ranker(earlier, sample)
            self._train([(checked, earlier), (self.ranker, cuts)])
            blend_ndcg = _ndcg(validation, checked)
            chosen["blend_ndcg"] = round(blend_ndcg, 4)
            chosen["ranking"] = BLEND if blend_ndcg > best_ndcg else best
        if chosen["ranking"] != BLEND:
            self.ranker.rank_by(names.index(best), _tie_break(names))
        return chosen

    def _train(self, rankers: list[tuple[Ranker, list[RankerExamples]]]) -> None:
        """Train each ranker on its cuts. Two side by side take little longer than one."""
        stop = threading.Event()

        def train(job: tuple[Ranker, list[RankerExamples]]) -> None:
            ranker, cuts = job
            steps = math.ceil(self.settings.steps * _effort(cuts))
            ranker.fit(cuts, steps, torch.Generator().manual_seed(self.settings.seed), stop)

        try:
            side_by_side(train, rankers, self.repeats.device)
        finally:
            stop.set()  # after Ctrl-C, the threads would train on


def _new_ranker(cuts: list[RankerExamples], sample: CandidateGenerator) -> Ranker:
    """Make an untrained ranker, which standardises features as they are in the cuts."""
    if cuts:
        like = RankerExamples.draw(cuts, SAMPLED_USERS, torch.default_generator).candidates
    else:
        like = sample.features(sample.candidates(1))
    ranker = Ranker()
    ranker.reset(like, text_feature=sample.names.index(TEXT) if TEXT in sample.names else 0)
    return ranker


def _effort(cuts: list[RankerExamples]) -> float:
    """Scale the ranker's steps: many examples bear more of them, and a few are soon memorised."""
    asked, with_a_hit = sum(cut.users for cut in cuts), sum(len(cut.hits) for cut in cuts)
    plenty = max(1, asked / (FEWEST_CUTS * USERS_IN_A_CUT))
    return plenty * min(1, max(_LEAST_EFFORT, with_a_hit / _ENOUGH_HITS))


def _tie_break(names: list[str]) -> int:
    return names.index(TRENDING if TRENDING in names else "popularity")


def _by_signal(candidates: CandidateFeatures, signal: str, names: list[str]) -> Tensor:
    """Score as a ranker does that ranks by one signal."""
    own = candidates.features[..., names.index(signal)].float()
    tie_break = candidates.features[..., _tie_break(names)].float()
    return (own + TIE_BREAK * tie_break).masked_fill(candidates.cold, -torch.inf)


def _ndcg(parts: list[RankerExamples], rank_by: Callable[[CandidateFeatures], Tensor]) -> float:
    total = sum(part.ndcg(rank_by) * part.users for part in parts)
    return total / sum(part.users for part in parts)
