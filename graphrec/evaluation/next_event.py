"""The protocol of `--next`: each held-out event is asked for in turn."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import pad

from graphrec.core.cases import Cases, Replay
from graphrec.core.events import Events
from graphrec.core.query import HistoryIndex, Query
from graphrec.core.scorer import Scorer, SharedScorer
from graphrec.evaluation.fresh import FreshEvents, fresh_share
from graphrec.evaluation.protocol import (
    CHECKED_USERS,
    CHECKED_USERS_IF_COSTLY,
    FullRanking,
    Measurement,
    NothingToScore,
)
from graphrec.evaluation.ranking import Ranked, require_finite, scores_of
from graphrec.ops.machine import reusing_memory
from graphrec.ops.pairs import PairSet
from graphrec.ops.sparse import occurrences
from graphrec.ops.topk import top_k
from graphrec.progress import OnProgress, silent

_SCORES_IN_A_BLOCK, _CASES_IN_A_BLOCK = 16_000_000, 512


class NextEvent(FullRanking):
    """Full ranking with a row for each case, where `FullRanking` has one for each user.

    A model is asked as a server would ask it. A case of whose history it knows nothing gets the
    last baseline's list.
    """

    def __init__(self, past: HistoryIndex, held: Events, repeats: bool = False) -> None:
        self.past, self.counted, self.repeats = past, held, repeats
        self.known = past.events.graph()
        self.cases = cases = Cases(past.events, held, repeats)
        self.users, self.new_users = torch.arange(len(cases)), torch.arange(0)
        self.truth = PairSet.of(torch.stack([self.users, cases.item]), *self._size)
        self._fallback: Scorer = SharedScorer(self.known.item_degrees().to(past.device))
        self._replays: dict[HistoryIndex, Replay] = {}
        asked = cases.user.unique()
        self.facts = {
            "ranking": "full",
            "cases": len(cases),
            "live": cases.is_live,
            "users": len(asked),
            "skipped_users": 0,
            "new_users": 0,
            "interactions": len(cases),
            "already_seen": cases.repeated,
            "unknown_items": len(cases.item[cases.item >= len(self.known.items)].unique()),
        }
        if not len(cases):
            raise NothingToScore(
                f"There is nothing to score. Of the {len(held)} held-out events, each is its "
                "user's first, is of no target kind, or repeats an item that the user had."
            )

    def warn_of_overlap(self) -> None:
        """Repeats are to be expected among a user's next events, and are no sign of a leak."""

    def check(self, scorer: Scorer) -> dict[str, float]:
        is_quick = not scorer.costly and FreshEvents(scorer, self.past).reads_history
        is_quick |= isinstance(scorer, SharedScorer)
        most = CHECKED_USERS if is_quick else 2 * CHECKED_USERS_IF_COSTLY
        return self._check(scorer, ("ndcg@20", "recall@20"), most)

    def checked_users(self, most: int = CHECKED_USERS) -> Tensor:
        return super().checked_users(most).sort().values  # live counts are quickest in order

    def measure(
        self,
        scorer: Scorer,
        past: HistoryIndex,
        ks: list[int],
        baselines: Mapping[str, Scorer],
        progress: OnProgress = silent,
    ) -> Measurement:
        *_, self._fallback = baselines.values()
        measurement = super().measure(scorer, past, ks, baselines, progress)
        assert measurement.per_user is not None
        return measurement._replace(cases=weighed_by_cases(measurement.per_user))

    def as_frame(self, figures: dict[str, Tensor]) -> pd.DataFrame:
        """Give each user a row: the means over their cases, and the number of those."""
        by_user = pd.DataFrame({name: cells.numpy() for name, cells in figures.items()})
        by_user = by_user.groupby(self.cases.user.numpy())
        frame = by_user.mean()
        known = self.known.user_degrees().numpy()
        frame["training_items"] = np.pad(known, (0, len(self.cases.log.users)))[frame.index]
        frame["held_out_items"] = frame["cases"] = by_user.size()
        return frame.set_axis(self.cases.log.users.text[frame.index].rename("user"))

    def _as_served(self, scorer: Scorer, past: HistoryIndex, fallback: Scorer) -> Scorer:
        return scorer  # `_scores` finds the blank histories case by case

    def _visited(self, rows: Tensor, items: Tensor) -> Tensor:
        is_visited = torch.zeros(len(self.cases), dtype=torch.bool)
        for block in self.users.split(_CASES_IN_A_BLOCK):
            row, item = self.cases.had(block, target=False)
            is_visited[block[row[item == self.cases.item[block][row]]]] = True
        return is_visited[rows]

    @property
    def _items_on_offer(self) -> int:
        return len(self.cases.log.items if self.cases.is_live else self.known.items)

    @property
    def _size(self) -> tuple[int, int]:
        return len(self.cases), len(self.cases.log.items)

    def _lists(self, scorer: Scorer, past: HistoryIndex, users: Tensor, k: int) -> Iterator[Ranked]:
        model = FreshEvents(scorer, past)
        step = max(1, min(_CASES_IN_A_BLOCK, _SCORES_IN_A_BLOCK // self._size[1]))
        with reusing_memory():
            for block in users.split(step):
                scores = self._scores(model, block)
                if not self.repeats:
                    rows, items = self.cases.had(block)
                    scores[rows, items] = -torch.inf
                values, items = top_k(scores, k)
                yield Ranked(block, items.cpu(), values.cpu())

    def _scores(self, model: FreshEvents, cases: Tensor) -> Tensor:
        """Score all items for some cases. One that nobody could know of yet scores -inf."""
        replay = self._replay(model.past)
        query = replay.query(cases, model.scorer.live)
        if model.reads_history or model.is_shared:
            scores = self._ask(model.scorer, query)
            is_blank = replay.is_blank(cases, model.scorer.live)
        else:
            scores, is_blank = self._blended(model, replay, cases)
        if is_blank.any():
            fallback = self._replay(self.past).query(cases[is_blank.cpu()], self._fallback.live)
            scores[is_blank] = self._ask(self._fallback, fallback)
        return scores

    def _blended(self, model: FreshEvents, replay: Replay, cases: Tensor) -> tuple[Tensor, Tensor]:
        """Blend a user's learned scores with those of someone new who has their later events."""
        past, newcomers = model.past, replay.newcomers(cases)
        users = replay.users(cases).to(past.device)
        fresh = _lengths(newcomers) * model.scores_newcomers
        share = fresh_share(fresh, past.pairs.degree[users]).nan_to_num()
        known = len(self.known.items)
        scores = torch.zeros(len(cases), known, device=past.device)
        if len(rows := (users >= 0).nonzero().flatten()):
            scores[rows] = scores_of(model.scorer, past.query(users[rows]), known)
        if len(rows := fresh.nonzero().flatten()):
            new = scores_of(model.scorer, newcomers.select(rows), known)
            scores[rows] = scores[rows].lerp(new, share[rows].unsqueeze(1))
        return self._widened(scores), (users < 0) & (fresh == 0)

    def _ask(self, scorer: Scorer, query: Query) -> Tensor:
        known = len(self.known.items)
        if query.live is None:
            return self._widened(scores_of(scorer, query, known))
        stream, positions = query.live
        scores = require_finite(scores_of(scorer, query, stream.items))
        is_to_come = stream.first_positions[known:] > positions.unsqueeze(1)
        scores[:, known:].masked_fill_(is_to_come.to(scores.device), -torch.inf)
        return scores

    def _widened(self, scores: Tensor) -> Tensor:
        later = self._size[1] - require_finite(scores).size(1)
        return pad(scores, (0, later), value=-torch.inf) if later else scores

    def _replay(self, past: HistoryIndex) -> Replay:
        if past not in self._replays:
            self._replays[past] = Replay(self.cases, past)
        return self._replays[past]


def _lengths(query: Query) -> Tensor:
    return occurrences(query.history.rows, len(query))


def weighed_by_cases(per_user: pd.DataFrame) -> pd.DataFrame:
    """Turn users' means into pseudo-values, whose plain mean is the mean over all cases.

    One user's cases are alike, so the spread of these values is the honest error of a figure.
    """
    if "cases" not in per_user:
        return per_user
    figures = per_user[[name for name in per_user if "@" in name]]
    weights = per_user["cases"] / per_user["cases"].mean()
    means = figures.mul(weights, axis=0).mean()
    return per_user.assign(**((figures - means).mul(weights, axis=0) + means))
