"""Making one list: score the items, let the rules pick, and add the columns that were asked for."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from torch import Tensor

from graphrec.errors import option
from graphrec.files import files_among
from graphrec.serving.explanation import reasons_for
from graphrec.serving.notes import some_of, warn, warn_of_unknown
from graphrec.serving.recommender import NEAR_ZERO, Recommender, ScoreRow, ScoreSource
from graphrec.serving.request import ListRequest
from graphrec.serving.rules import ListRules
from graphrec.serving.users import RecentEvent, UserProfile
from graphrec.settings.data import DataOptions

Columns = dict[str, np.ndarray]  # the rows of a list, by the name of each column


class Ranking(NamedTuple):
    """One user's list, in the model's numbers of the items."""

    items: np.ndarray
    scores: np.ndarray
    fallback: np.ndarray  # marks the items that are listed only for being popular
    source: ScoreSource


class ListBuilder:
    """Makes the lists of one request. The constructor reads its files and finds its faults."""

    def __init__(self, recommender: Recommender, request: ListRequest) -> None:
        self.recommender, self.request = recommender, request
        self._ids = recommender.catalogue.items
        sources = request.items, request.titles, request.allow, request.block
        if request.encoding != DataOptions.encoding and not any(files_among(sources)):
            warn(f"No file is read here, so {option('encoding')} does nothing.")
        self.rules = ListRules(request, recommender)
        self.marks_seen = recommender.repeats or request.max_seen is not None
        self.titles = self._read_titles()
        self.basket: list[RecentEvent] = []  # the request's history, to add to the user's events
        if request.history is not None:
            items = recommender.catalogue.known_items(request.history, "in the history")
            self.basket = [RecentEvent(item) for item in items]

    def recommend(self, user: UserProfile, scores: Tensor | None = None) -> Columns:
        """Make the rows of `recommend`. `scores` are the model's, if the caller has them."""
        ranking = self.rank(user, scores)
        items = ranking.items
        columns = {"user": np.full(len(items), user.id, object)}
        columns |= self._listed(items, ranking.scores)
        columns["fallback"] = ranking.fallback
        columns |= self.titled("title", columns["item"])
        if self.request.reasons:
            blocked = self.rules.blocked
            columns |= reasons_for(self.recommender, user, items, ranking.source, blocked)
            columns |= self.titled("reason_title", columns["reason_item"])
        if self.marks_seen:
            columns["seen"] = np.isin(items, user.seen)
        return columns

    def rank(self, user: UserProfile, scores: Tensor | None = None) -> Ranking:
        """Score the items for a user, and let the rules pick."""
        recommender, rules = self.recommender, self.rules
        row = recommender.scores_for(user, rules.ruled_out, scores)
        items, values = self._pick(row, user)
        # `is_silent` scores the user again, so it is asked only if the best score is about 0.
        if len(items) and abs(values[0]) < NEAR_ZERO and recommender.is_silent(user, row):
            row = recommender.stand_in(user, rules.ruled_out)
            items, values = self._pick(row, user)
        fallback = np.full(len(items), row.source == "fallback")
        if recommender.repeats and row.source == "fallback":
            own = np.intersect1d(recommender.scoring.learned_items(user), user.seen)
            fallback &= ~np.isin(items, own)
        return Ranking(items, values, fallback, row.source)

    def similar(self, items: Iterable[int], with_source: bool = False) -> Columns:
        """Make the rows of `similar` for some items, and warn of those that nothing is like."""
        lists, unrelated = [], []
        for item in items:
            scores, barred = self.recommender.similarities(item)
            if len(barred) == len(scores):
                unrelated.append(self._ids[item])
            picked, values = self.rules.pick(scores, barred)
            columns: Columns = {}
            if with_source:
                columns["source"] = np.full(len(picked), self._ids[item], object)
            columns |= self._listed(picked, values)
            lists.append(columns | self.titled("title", columns["item"]))
        if unrelated:
            ids = some_of(unrelated)
            warn(f"No similar items for {ids}: neither the log nor an item table relates any.")
        return joined(lists)

    def titled(self, name: str, ids: np.ndarray) -> Columns:
        """Give the titles of some items as a column, or no column if none was asked for."""
        if self.titles is None:
            return {}
        return {name: np.array([self.titles.get(item, "") for item in ids], object)}

    def _pick(self, row: ScoreRow, user: UserProfile) -> tuple[np.ndarray, np.ndarray]:
        return self.rules.pick(row.scores, np.append(user.rejected, row.unscored), user.seen)

    def _listed(self, items: np.ndarray, scores: np.ndarray) -> Columns:
        return {"rank": np.arange(1, len(items) + 1), "item": self._ids[items], "score": scores}

    def _read_titles(self) -> dict[str, str] | None:
        """Read the titles that were asked for. `title_col` alone is in the run's item table."""
        request, catalogue = self.request, self.recommender.catalogue
        if request.titles is not None:
            return catalogue.read_titles(request.titles, request.encoding, request.title_col)
        if not request.title_col:
            return None
        return self.recommender.table_for("title_col", "titles").filled_cells(request.title_col)


def joined(lists: list[Columns]) -> Columns:
    if len(lists) == 1:
        return lists[0]
    return {name: np.concatenate([each[name] for each in lists]) for name in lists[0]}


def warn_of_unknown_users(ids: list[str]) -> None:
    warn_of_unknown("users", ids, "get popular items")
