"""Making one list: score the items, let the rules pick, and add the columns that were asked for."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from torch import Tensor

from graphrec.errors import UsageError, option
from graphrec.files import files_among
from graphrec.serving.blocked_pairs import BlockedPairs
from graphrec.serving.explanation import reasons_for
from graphrec.serving.notes import some_of, warn, warn_of_unknown
from graphrec.serving.recommender import NEAR_ZERO, Recommender, ScoreRow, ScoreSource
from graphrec.serving.request import ListRequest
from graphrec.serving.rules import ListRules
from graphrec.serving.users import ANONYMOUS, NEWCOMER, RecentEvent, UserProfile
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

    def __init__(
        self,
        recommender: Recommender,
        request: ListRequest,
        titled_by: Recommender | None = None,
        only_trending: bool = False,
    ) -> None:
        """A split test's second arm has the titles of the first, and may ignore its model."""
        self.recommender, self.request, self._only_trending = recommender, request, only_trending
        self._ids = recommender.catalogue.items
        sources = request.items, request.titles, request.allow, request.block, request.block_pairs
        if request.encoding != DataOptions.encoding and not any(files_among(sources)):
            warn(f"No file is read here, so {option('encoding')} does nothing.")
        self.rules = ListRules(request, recommender)
        self.marks_seen = recommender.repeats or request.max_seen is not None
        self.titles = self._read_titles(titled_by or recommender)
        self._blocked_pairs = None
        if request.block_pairs is not None:
            self._blocked_pairs = BlockedPairs(request.block_pairs, recommender, request.encoding)
        self.basket: list[RecentEvent] = []  # the request's history, to add to the user's events
        if request.history is not None:
            items = recommender.catalogue.known_items(request.history, "in the history")
            self.basket = [RecentEvent(item) for item in items]

    def recommend(self, user: UserProfile, scores: Tensor | None = None) -> Columns:
        """Make the rows of `recommend`. `scores` are the model's, if the caller has them."""
        ranking = self.rank(user, scores)
        items, is_anonymous = ranking.items, user.id == NEWCOMER and self.request.history is None
        columns = {"user": np.full(len(items), ANONYMOUS if is_anonymous else user.id, object)}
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
        if self._only_trending:
            row = recommender.fallback(user)
        else:
            row = recommender.scores_for(user, rules.ruled_out, scores)
        items = self._pick(row, user)
        # `is_silent` scores the user again, so it is asked only if the best score is about 0.
        is_doubtful = len(items) and abs(row.scores[items].max()) < NEAR_ZERO
        if is_doubtful and recommender.is_silent(user, row):
            row = recommender.stand_in(user, rules.ruled_out)
            items = self._pick(row, user)
        items = items[self.request.offset :]
        fallback = np.full(len(items), row.source == "fallback")
        if recommender.repeats and row.source == "fallback":
            own = np.intersect1d(recommender.scoring.learned_items(user), user.seen)
            fallback &= ~np.isin(items, own)
        return Ranking(items, row.scores[items], fallback, row.source)

    def similar(self, items: Iterable[int], with_source: bool = False) -> Columns:
        """Make the rows of `similar` for some items, and warn of those that nothing is like."""
        lists, unrelated = [], []
        for item in items:
            scores, barred = self.recommender.similarities(item)
            if len(barred) == len(scores):
                unrelated.append(self._ids[item])
            picked = self.rules.pick(scores, barred)[self.request.offset :]
            columns: Columns = {}
            if with_source:
                columns["source"] = np.full(len(picked), self._ids[item], object)
            columns |= self._listed(picked, scores[picked])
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

    def _pick(self, row: ScoreRow, user: UserProfile) -> np.ndarray:
        barred = [user.rejected, row.unscored]
        if self._blocked_pairs:
            barred.append(self._blocked_pairs.of(user.id))
        return self.rules.pick(row.scores, np.concatenate(barred), user.seen)

    def _listed(self, items: np.ndarray, scores: np.ndarray) -> Columns:
        first = min(self.request.offset, self.rules.length) + 1
        return {"rank": first + np.arange(len(items)), "item": self._ids[items], "score": scores}

    def _read_titles(self, run: Recommender) -> dict[str, str] | None:
        """Read the titles that were asked for: from a table, or from the run's item table."""
        given, column = self.request.titles, self.request.title_col
        if given is not None and not isinstance(given, bool):
            return run.catalogue.read_titles(given, self.request.encoding, column)
        if column:
            return run.table_for("title_col", "titles").filled_cells(column)
        if given and not run.titles:
            run.table_for("titles", "items")  # which refuses, if that is what is lacking
            raise UsageError(f"The item table shows no titles. Name their {option('title_col')}.")
        return run.titles if given else None


def joined(lists: list[Columns]) -> Columns:
    if len(lists) == 1:
        return lists[0]
    return {name: np.concatenate([each[name] for each in lists]) for name in lists[0]}


def warn_of_unknown_users(ids: list[str]) -> None:
    warn_of_unknown("users", ids, "get popular items")
