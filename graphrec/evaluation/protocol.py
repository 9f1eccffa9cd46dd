"""A whole measurement: who is counted, the model's figures, and the baselines beside them."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import pad

from graphrec.core.events import Events
from graphrec.core.query import HistoryIndex
from graphrec.core.scorer import Scorer
from graphrec.errors import GraphrecError, UsageError, option
from graphrec.evaluation.evaluator import BY_ITEM, ITEM_USERS, means, user_values
from graphrec.ops.pairs import PairSet
from graphrec.progress import OnProgress, silent
from graphrec.settings.data import LIST_METRICS

logger = logging.getLogger(__name__)

CHECKED_USERS = 8192  # a check between epochs ranks at most this many, always the same ones
CHECKED_USERS_IF_COSTLY = 1024


def cutoffs(k: int | Iterable[int]) -> list[int]:
    """One or several values of K, checked and sorted."""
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
        """Quick figures between epochs. Training watches the first."""

    @abstractmethod
    def measure(
        self,
        scorer: Scorer,
        past: HistoryIndex,
        ks: list[int],
        baselines: Mapping[str, Scorer],
        progress: OnProgress = silent,
    ) -> Measurement:
        """The model's figures, beside those of the baselines.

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


class FullRanking(Protocol):
    """Each user's held-out items, among all the items that they are not known to have.

    A held-out pair that is also known could never be recommended, so it is left out and counted.
    With `repeats`, such a pair is a hit like any other, and all items are ranked.
    """

    offers: tuple[str, ...] = tuple(f"{name}@" for name in LIST_METRICS)

    def __init__(self, past: HistoryIndex, held: Events, repeats: bool = False) -> None:
        self.past, self.counted, self.device, known = past, held, past.device, past.events.graph()
        self.known, self.held = known, held.numbered_like(known).graph()
        seen = known.by_user().resized(len(self.held.users), len(self.held.items))
        pairs = torch.stack([self.held.pair_users(), self.held.item])
        self.repeats, repeated = repeats, seen.contains(*pairs) & (not repeats)
        self.seen = known.by_user(self.device).resized(seen.rows)
        self.truth = PairSet.of(pairs[:, ~repeated], seen.rows, seen.columns)
        scored, familiar = self.truth.degree > 0, seen.degree > 0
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
                f"There is nothing to score: of {len(self.held)} held-out interactions, "
                f"{self.facts['already_seen']} were trained on and {len(self.truth.col)} belong "
                "to users that the model does not know. Users need two or more distinct items, "
                "and a test file must use the training data's ids."
            )

    def values(
        self,
        scorer: Scorer,
        past: HistoryIndex,
        ks: list[int],
        users: Tensor,
        progress: OnProgress = silent,
    ) -> dict[str, Tensor]:
        return user_values(
            scorer,
            past,
            self.seen,
            self.truth,
            ks,
            users,
            include_seen=self.repeats,
            progress=progress,
        )

    def figures(self, scorer: Scorer, ks: list[int], users: Tensor) -> dict[str, float]:
        return means(self.values(scorer, self.past, ks, users))

    def checked_users(self, most: int = CHECKED_USERS) -> Tensor:
        order = torch.randperm(len(self.users), generator=torch.Generator().manual_seed(0))
        return self.users[order[:most]]

    def check(self, scorer: Scorer) -> dict[str, float]:
        most = CHECKED_USERS_IF_COSTLY if scorer.costly else CHECKED_USERS
        return self._checked(scorer, ("recall@20", "ndcg@20"), most)

    def _checked(self, scorer: Scorer, usual: tuple[str, ...], most: int) -> dict[str, float]:
        names = [self.monitor, *usual] if self.monitor else usual
        ks = sorted({int(name.partition("@")[2]) for name in names})
        figures = self.figures(scorer, ks, self.checked_users(most))
        return {name: figures[name] for name in names}

    def measure(
        self,
        scorer: Scorer,
        past: HistoryIndex,
        ks: list[int],
        baselines: Mapping[str, Scorer],
        progress: OnProgress = silent,
    ) -> Measurement:
        started = time.perf_counter()
        values = self.values(scorer, past, ks, self.users, progress)
        seconds = time.perf_counter() - started

        metrics, fallback = means(values), [*baselines.values()][-1]
        rivals = {name: self.figures(each, ks, self.users) for name, each in baselines.items()}
        newcomers = self.figures(fallback, ks, self.new_users) if len(self.new_users) else None
        figures = {"metrics": metrics, "baselines": rivals, "new_user_metrics": newcomers}
        cases = self.as_frame({name: values[name] for name in metrics if values[name].dim()})
        return Measurement(
            figures, cases, self._bias(values), seconds, cases, self._per_item(values)
        )

    def as_frame(self, figures: dict[str, Tensor]) -> pd.DataFrame:
        """Give each scored user a row: their figures, and their numbers of items."""
        counts = {"training_items": self.seen.degree.cpu(), "held_out_items": self.truth.degree}
        columns = figures | {name: of[self.users] for name, of in counts.items()}
        index = self.held.users.text[self.users.numpy()].rename("user")
        return pd.DataFrame({name: of.numpy() for name, of in columns.items()}, index=index)

    def _per_item(self, values: dict[str, Tensor]) -> pd.DataFrame | None:
        size, columns = self.truth.columns, dict[str, Any]()
        for name in (name for name in values if name.startswith(BY_ITEM)):
            listed, hits = pad(values[name], (0, size - self.seen.columns)).numpy()
            columns |= {
                name.replace(BY_ITEM, "listed"): listed,
                name.replace(BY_ITEM, "hits"): hits,
            }
        items = {"users": self.known.item, "held_out": self.truth.select(self.users)[1]}
        counts = {name: of.bincount(minlength=size).numpy() for name, of in items.items()}
        return pd.DataFrame(counts | columns) if columns else None

    def _bias(self, values: dict[str, Tensor]) -> dict[str, float]:
        owner, items = self.truth.select(self.users)
        degree = self.known.item.bincount(minlength=self.truth.columns).double()
        held_out = (degree[items] / self.truth.degree[self.users][owner]).sum().item()
        return {
            name.replace(ITEM_USERS, "popularity_bias"): listed.sum().item() / held_out
            for name, listed in values.items()
            if ITEM_USERS in name and held_out
        }
