"""A whole measurement: who is counted, the model's figures, and the baselines beside them."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import pad

from graphrec.core.events import Events
from graphrec.core.query import HistoryIndex, Query
from graphrec.core.scorer import Scorer
from graphrec.errors import GraphrecError, UsageError, option
from graphrec.evaluation.metrics import Evaluation, evaluate
from graphrec.evaluation.ranking import Ranked, no_pairs, rank, scores_of
from graphrec.ops.pairs import PairSet
from graphrec.ops.team import team_for
from graphrec.progress import OnProgress, Progress, silent
from graphrec.settings.data import LIST_METRICS

logger = logging.getLogger(__name__)

CHECKED_USERS = 8192  # a check between epochs ranks at most this many, always the same ones
CHECKED_USERS_IF_COSTLY = 1024


def cutoffs(k: int | Iterable[int]) -> list[int]:
    """Check one or several values of K, and sort them."""
    ks = list(k) if isinstance(k, Iterable) else [k]
    if not ks or not all(isinstance(each, Integral) and 1 <= int(each) < 2**31 for each in ks):
        raise UsageError(f"k must be a whole number of at least 1, not {k}.")
    return sorted(set(map(int, ks)))


class NothingToScore(GraphrecError):
    """The held-out part cannot give a figure."""


class Measurement(NamedTuple):
    figures: dict[str, Any]  # `metrics`, their `baselines`, and any `new_user_metrics`
    cases: pd.DataFrame  # a row for each user or labelled row; a column's mean is a metric
    bias: dict[str, float]  # how popular the listed items are, as a multiple of the held-out ones
    seconds: float  # that the model took to score and rank
    per_user: pd.DataFrame | None  # the cases of any ranking
    per_item: pd.DataFrame | None = None  # in full ranking: its users, `held_out`, and `hits@K`


class Protocol(ABC):
    """A held-out part and the way that a model is measured on it."""

    offers: tuple[str, ...]  # how the names of its metrics start
    facts: dict[str, Any]  # what a result records about it
    past: HistoryIndex  # the known events, from which a check makes its queries
    counted: Events  # the held-out rows
    negatives: Events | None = None  # those of sampled ranking
    monitor = ""  # the figure that a check gives first, if the user chose one

    @abstractmethod
    def check(self, scorer: Scorer) -> dict[str, float]:
        """Compute quick figures between epochs. Training watches the first."""

    @abstractmethod
    def measure(
        self,
        scorer: Scorer,
        past: HistoryIndex,
        ks: list[int],
        baselines: Mapping[str, Scorer],
        progress: OnProgress = silent,
    ) -> Measurement:
        """Compute the model's figures, beside those of the baselines.

        `past` is what the model learned from. The last baseline also serves the new users.
        """

    def watch(self, metric: str) -> None:
        """Have each check give this figure first."""
        if not metric.startswith(self.offers):
            offered = ", ".join(f"{name}K" if "@" in name else name for name in self.offers)
            raise UsageError(f"This data has no {metric}. As {option('monitor')}, give {offered}.")
        self.monitor = metric

    def warn_of_overlap(self) -> None:
        if "rows" not in self.facts and (repeated := self.facts["already_seen"]):
            logger.warning(
                "%d of %d test interactions are also in the training data, and are not scored.",
                repeated,
                repeated + self.facts["interactions"],
            )


class _OrFallback(Scorer):
    """Gives the `fallback`'s scores to the users who have no history in `past`."""

    def __init__(self, scorer: Scorer, fallback: Scorer, past: HistoryIndex) -> None:
        self.scorer, self.fallback, self.past, self.costly = scorer, fallback, past, scorer.costly

    def scores(self, query: Query, items: Tensor | None = None) -> Tensor:
        width = len(self.past.events.items) if items is None else items.size(1)
        scores = scores_of(self.scorer, query, width, items)
        rows = (self.past.pairs.degree[query.users] == 0).nonzero().flatten()
        asked = None if items is None else items[rows]
        scores[rows] = self.fallback.scores(query.select(rows), asked)
        return scores


class FullRanking(Protocol):
    """Each user's held-out items, among all the items that they are not known to have.

    A held-out pair that is also known could never be recommended, so it is left out and counted.
    With `repeats`, such a pair is a hit like any other, and all items are ranked.

    Attributes:
        known: The graph of the known events.
        held: That of the held-out ones, numbered like it, with new users and items last.
        seen: Each user's known items, on the model's device.
        barred: The items that a user's list leaves out: `seen`, or with `repeats` none.
        truth: The held-out pairs that count.
        users: The known users who have such pairs. The metrics are means over them.
        new_users: The others who have such pairs. The last baseline answers for them.
    """

    offers: tuple[str, ...] = tuple(f"{name}@" for name in LIST_METRICS)

    def __init__(self, past: HistoryIndex, held: Events, repeats: bool = False) -> None:
        self.past, self.counted, self.repeats = past, held, repeats
        self.known = known = past.events.graph()
        self.held = held.numbered_like(known).graph()
        users, items = len(self.held.users), len(self.held.items)
        self.seen = known.by_user(past.device).resized(users)
        self.barred = no_pairs(self.seen) if repeats else self.seen

        pairs = torch.stack([self.held.pair_users(), self.held.item])
        had = known.by_user().resized(users, items)
        repeated = had.contains(*pairs) & (not repeats)
        self.truth = PairSet.of(pairs[:, ~repeated], users, items)

        scored = self.truth.degree > 0
        familiar = past.events.all_kinds.graph().by_user().resized(users).degree > 0
        self.users = (scored & familiar).nonzero().flatten()
        self.new_users = (scored & ~familiar).nonzero().flatten()
        self.facts = {
            "ranking": "full",
            "users": len(self.users),
            "skipped_users": int((familiar & ~scored & ~self.held.users.unlisted).sum()),
            "new_users": len(self.new_users),
            "interactions": len(self.truth.col),
            "already_seen": int(repeated.sum()),
            "unknown_items": len(self.truth.col[self.truth.col >= len(known.items)].unique()),
        }
        if not len(self.users):
            raise NothingToScore(
                f"There is nothing to score. Of the held-out interactions ({len(self.held)}), the "
                f"model was trained on {self.facts['already_seen']}, and does not know the user of "
                f"{len(self.truth.col)}. Users need two or more distinct items, and a test file "
                "must use the training data's ids."
            )

    def check(self, scorer: Scorer) -> dict[str, float]:
        most = CHECKED_USERS_IF_COSTLY if scorer.costly else CHECKED_USERS
        return self._check(scorer, ("recall@20", "ndcg@20"), most)

    def measure(
        self,
        scorer: Scorer,
        past: HistoryIndex,
        ks: list[int],
        baselines: Mapping[str, Scorer],
        progress: OnProgress = silent,
    ) -> Measurement:
        *_, fallback = baselines.values()
        scorer = self._as_served(scorer, past, fallback)
        started = time.perf_counter()
        evaluation = self._evaluate(scorer, past, ks, self.users, progress)
        seconds = time.perf_counter() - started

        everything = self.past.seeing(all_kinds=True)
        rivals = {
            name: self._evaluate(each, everything, ks, self.users, silent)
            for name, each in baselines.items()
        }
        figures: dict[str, Any] = {
            "metrics": evaluation.metrics(),
            "baselines": {name: each.metrics() for name, each in rivals.items()},
            "new_user_metrics": None,
        }
        if self.past.events.target:
            figures["metrics_by_familiarity"] = evaluation.metrics_by_part()
            by_rival = {name: each.metrics_by_part() for name, each in rivals.items()}
            figures["baselines_by_familiarity"] = by_rival
        if len(self.new_users):
            figures["new_user_metrics"] = self.figures(fallback, ks, self.new_users)
        per_user = self.as_frame(evaluation.per_user)
        bias, per_item = self._popularity_bias(evaluation), self._per_item(evaluation)
        return Measurement(figures, per_user, bias, seconds, per_user, per_item)

    def figures(self, scorer: Scorer, ks: list[int], users: Tensor) -> dict[str, float]:
        """Compute the metrics for some of the users."""
        return self._evaluate(scorer, self.past, ks, users, silent).metrics()

    def checked_users(self, most: int = CHECKED_USERS) -> Tensor:
        """Draw a sample of the users, which is the same each time."""
        order = torch.randperm(len(self.users), generator=torch.Generator().manual_seed(0))
        return self.users[order[:most]]

    def as_frame(self, figures: dict[str, Tensor]) -> pd.DataFrame:
        """Give each scored user a row: their figures, and their numbers of items."""
        counts = {"training_items": self.seen.degree.cpu(), "held_out_items": self.truth.degree}
        columns = figures | {name: cells[self.users] for name, cells in counts.items()}
        index = self.held.users.text[self.users.numpy()].rename("user")
        return pd.DataFrame({name: cells.numpy() for name, cells in columns.items()}, index=index)

    def _as_served(self, scorer: Scorer, past: HistoryIndex, fallback: Scorer) -> Scorer:
        """A model that has learned the target alone knows nothing of a user without one."""
        if not past.events.target or past.all_kinds:
            return scorer
        return _OrFallback(scorer, fallback, past)

    def _check(self, scorer: Scorer, usual: tuple[str, ...], most_users: int) -> dict[str, float]:
        names = [self.monitor, *usual] if self.monitor else usual
        ks = sorted({int(name.partition("@")[2]) for name in names})
        figures = self.figures(scorer, ks, self.checked_users(most_users))
        return {name: figures[name] for name in names}

    def _evaluate(
        self, scorer: Scorer, past: HistoryIndex, ks: list[int], users: Tensor, progress: OnProgress
    ) -> Evaluation:
        """Under torchrun, each process ranks a part of the users, and all get the whole result."""
        team = team_for(len(users))
        part = users[team.part(len(users))]
        return self._evaluate_part(scorer, past, ks, part, progress).joined(team, len(users))

    def _evaluate_part(
        self, scorer: Scorer, past: HistoryIndex, ks: list[int], users: Tensor, progress: OnProgress
    ) -> Evaluation:
        def blocks() -> Iterator[Ranked]:
            done = 0
            for block in self._lists(scorer, past, users, max(ks)):
                yield block
                done += len(block.users)
                progress(Progress("Ranking", done, len(users)))

        degrees = self.known.item.bincount(minlength=self._items_on_offer)
        return evaluate(blocks(), len(users), self.truth, degrees, ks, self._by_familiarity)

    @property
    def _items_on_offer(self) -> int:
        return len(self.known.items)

    def _lists(self, scorer: Scorer, past: HistoryIndex, users: Tensor, k: int) -> Iterator[Ranked]:
        return rank(scorer, past, users, k, self.barred)

    @cached_property
    def _by_familiarity(self) -> dict[str, PairSet]:
        """Under a target, split the truth by whether the user had touched the item otherwise."""
        if not self.past.events.target:
            return {}
        pairs = torch.stack(self.truth.select(torch.arange(self.truth.rows)))
        is_visited, size = self._visited(*pairs), (self.truth.rows, self.truth.columns)
        parts = {"visited": pairs[:, is_visited], "unvisited": pairs[:, ~is_visited]}
        return {name: PairSet.of(part, *size) for name, part in parts.items()}

    def _visited(self, rows: Tensor, items: Tensor) -> Tensor:
        known = self.past.events
        visits = known.select(~known.positive).all_kinds.graph().by_user()
        return visits.resized(self.truth.rows, self.truth.columns).contains(rows, items)

    def _per_item(self, evaluation: Evaluation) -> pd.DataFrame | None:
        if not evaluation.per_item:
            return None
        size, held_out = self.truth.columns, self.truth.select(self.users)[1]
        columns = {
            "users": self.known.item.bincount(minlength=size),
            "held_out": held_out.bincount(minlength=size),
        }
        for k, counts in evaluation.per_item.items():
            columns[f"listed@{k}"], columns[f"hits@{k}"] = pad(counts, (0, size - counts.size(1)))
        return pd.DataFrame({name: cells.numpy() for name, cells in columns.items()})

    def _popularity_bias(self, evaluation: Evaluation) -> dict[str, float]:
        """Divide the mean popularity of the users' lists by that of their held-out items."""
        row, items = self.truth.select(self.users)
        degrees = self.known.item.bincount(minlength=self.truth.columns).double()
        held_out = (degrees[items] / self.truth.degree[self.users][row]).sum().item()
        listed = evaluation.popularity if held_out else {}
        return {f"popularity_bias@{k}": each.sum().item() / held_out for k, each in listed.items()}
