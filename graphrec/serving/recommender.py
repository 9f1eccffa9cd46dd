"""Every item's score for a user, or its likeness to an item, before any rule of a list.

The scores are the model's where the log gives it evidence. Elsewhere they come from the item
table's text, or else from popularity.
"""

import copy
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from scipy.sparse import csr_array, csr_matrix
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from graphrec.core.graph import Graph
from graphrec.core.query import HistoryIndex
from graphrec.core.scorer import Scorer, SharedScorer
from graphrec.core.stream import Stream
from graphrec.errors import GraphrecError, UsageError, option
from graphrec.evaluation.ranking import require_finite
from graphrec.models.solved.again import AgainScorer
from graphrec.models.solved.trending import LiveTrend
from graphrec.serving.catalogue import NO_ITEMS, Catalogue
from graphrec.serving.item_table import ItemTable
from graphrec.serving.item_text import ItemText, NewItemScorer, mean_cosines, with_blank_rows
from graphrec.serving.scoring import Scoring, at_the_end
from graphrec.serving.users import RecentEvent, Segment, UserProfile, Users
from graphrec.settings.data import DataOptions
from graphrec.store.contents import Contents
from graphrec.store.posted import overlaid, standing_values

NEAR_ZERO = 1e-4  # the most that the trend adds where the model itself gives only zeros
_TIE_BREAK = 1e-4  # the most that popularity adds to a score from text

ScoreSource = Literal["model", "text", "fallback"]


class ScoreRow(NamedTuple):
    scores: np.ndarray  # of every item, for one user
    source: ScoreSource
    unscored: np.ndarray  # the new items whose scores mean nothing


class Recommender:
    """A fitted model with its run's users and items. The `with_` methods give copies."""

    def __init__(self, scorer: Scorer, contents: Contents, past: HistoryIndex) -> None:
        self.contents, self.past = contents, past
        self.users, self.catalogue = Users(contents, past), Catalogue(contents)
        self.scoring = Scoring(scorer, past)
        linking = past.events.all_kinds if past.all_kinds else past.events
        self.components = Components(linking.graph())
        self.repeats = contents.record.protocol.repeats
        # A baseline such as `pop` ranks without links between items.
        self.is_baseline = isinstance(self.scoring.bare, SharedScorer | AgainScorer)
        # Further relations add links that the log's components do not show.
        self._needs_links = not self.is_baseline and past.events.relations is None
        # Asked for the next event, any history gets the list that it was measured with.
        self._judges_by_links = self._needs_links and not contents.record.protocol.next
        self._text = ItemText(past.events, past.device)
        self._trained_titles = cache(partial(_titles_in, contents.side_data.items, self.catalogue))

    def with_items(self, features: pd.DataFrame) -> Self:
        """Also offer items that the model lacks, by their features, or describe such ones anew."""
        known = self.catalogue.numbers.exact
        other = self.with_ids([item for item in features.index if item not in known])
        scorer, trained = self.scoring.scorer, self.past.events.items.features
        assert trained is not None
        if not isinstance(scorer, NewItemScorer):
            scorer = NewItemScorer(scorer, self._text, self._text.terms[:0], NO_ITEMS)
        numbers = np.array([other.catalogue.numbers.exact[item] for item in features.index])
        scorer = scorer.with_rows(numbers, overlaid(trained.iloc[:0], features))
        other.scoring = other.scoring.widened(scorer, len(other.catalogue.items))
        return other

    def with_ids(self, items: list[str]) -> Self:
        """Number some new items. They are offered once they have features or events."""
        other = self._copy()
        other.catalogue = self.catalogue.with_items(items)
        other.scoring = self.scoring.widened(self.scoring.scorer, len(other.catalogue.items))
        return other

    def with_stream(self, stream: Stream | None) -> Self:
        """Count what all users have posted, in a stream that is numbered like the catalogue."""
        other = copy.copy(self)
        other.scoring = self.scoring.with_stream(stream)
        vars(other).pop("_live_trend", None)
        return other

    def with_table(self, table: ItemTable | None) -> Self:
        """Let the rules look at another item table, as a server does."""
        other = self._copy()
        other.table = table
        return other

    @cached_property
    def table(self) -> ItemTable | None:
        """The run's item table, with the posted values that an update has read."""
        contents, rows = self.contents, self.contents.side_data.items
        posted = standing_values(contents.absorbed.items, rows, contents.provenance.item_table_time)
        rows = overlaid(rows, posted) if len(posted) else rows
        return None if rows is None else ItemTable.of(rows, self.catalogue)

    @cached_property
    def titles(self) -> dict[str, str]:
        """The titles in the training's item table, under any newer ones. There may be none."""
        return self._trained_titles() | (self.table.named_titles() if self.table else {})

    def table_for(self, needed_by: str, given_as: str) -> ItemTable:
        """Return the item table for an option that needs one, or name the option that gives one."""
        if self.table is None:
            raise UsageError(
                f"{option(needed_by)} needs a table of the items, and this run has none. Give one "
                f"as {option(given_as)}."
            )
        return self.table

    @property
    def terms(self) -> csr_array:
        """The terms of every item's text, new items included."""
        scorer = self.scoring.scorer
        terms = scorer.terms if isinstance(scorer, NewItemScorer) else self._text.terms
        return with_blank_rows(terms, len(self.catalogue.items))

    @cached_property
    def isolated_users(self) -> np.ndarray:
        """Mark the known users whose learned events give the model nothing to go on."""
        # A click model also learns of a user from their other rows, and from their features.
        judged_by_links = self._judges_by_links and self.past.events.label is None
        return self.components.isolated_users & judged_by_links

    def profile(self, user: str | None, events: Sequence[RecentEvent] = ()) -> UserProfile:
        """Look a user up, and add their recent events. With no `user`, it is someone new."""
        return self.users.profile(user, events, self.catalogue, self.scoring.readable_items)

    def scores_for(
        self, user: UserProfile, ruled_out: np.ndarray = NO_ITEMS, scores: Tensor | None = None
    ) -> ScoreRow:
        """Score every item. `scores` are the model's for this user, if the caller has them."""
        if self._is_isolated(user):
            return self.stand_in(user, ruled_out)
        scores = self.scoring.scores(user) if scores is None else scores
        if scores is None:
            return self.fallback(user)
        return ScoreRow(scores.cpu().numpy(), "model", self.scoring.unscored(self.scoring.is_live))

    def scores_one_by_one(self, users: Tensor) -> Tensor:
        """Score every item for some of the run's users, by their places in `users.ids`."""
        rows = (self.scores_for(self.profile(user)) for user in self.users.ids[users.numpy()])
        return torch.from_numpy(np.stack([row.scores for row in rows]))

    def is_silent(self, user: UserProfile, row: ScoreRow) -> bool:
        """Whether the model has kept none of the log's links to the user, as a pruned one may."""
        if row.source != "model" or self.scoring.scorer.live:
            return False
        return self.scoring.is_silent(self.scoring.query(user))[0]

    def stand_in(self, user: UserProfile, ruled_out: np.ndarray = NO_ITEMS) -> ScoreRow:
        """Score by the text of the user's items, or by popularity if none on offer is like them."""
        row = self.fallback(user)
        likeness = mean_cosines(self.terms, self.scoring.history(user))
        on_offer = np.delete(likeness, np.concatenate([ruled_out, user.seen, user.rejected]))
        if (on_offer > 0).any():
            tie_break = _TIE_BREAK * (row.scores / max(row.scores.max(), 1e-30))
            row = row._replace(scores=likeness + tie_break, source="text")
        if self.repeats:
            self._lead_with_repeats(user, row.scores)
        return row

    def fallback(self, user: UserProfile) -> ScoreRow:
        """Score by what is trending, as for a user of whose events nothing is known."""
        unscored = self.scoring.unscored(live=self._live_trend is not None)
        return ScoreRow(self.popular(self.users.segment_of(user.id)), "fallback", unscored)

    def popular(self, segment: Segment = ()) -> np.ndarray:
        """Return a new row with each item's score for an unknown user."""
        segments = self.users.segments if segment else None
        everyones = self.contents.fallback if self._live_trend is None else self._live_trend
        row = (segments.scores(segment) if segments else everyones).numpy()
        return np.pad(row, (0, len(self.catalogue.items) - len(row)))

    def similarities(self, item: int) -> tuple[np.ndarray, np.ndarray]:
        """Return every item's likeness to one, and the items that its list must leave out."""
        own = np.array([item])
        row = require_finite(self.scoring.similarities(item).detach().cpu().numpy().copy())
        if self._model_relates(item, row):
            return row, np.union1d(own, self.scoring.unscored(live=False))
        row = mean_cosines(self.terms, own)
        row[item] = 0
        return row, np.flatnonzero(row <= 0)

    @cached_property
    def _live_trend(self) -> Tensor | None:
        """The trending list's scores after all posted events, if there are any to count."""
        stream, half_life = self.scoring.stream, self.contents.trending_half_life
        if stream is None or half_life is None:
            return None
        query = at_the_end(stream, self.past.query(torch.tensor([-1])))
        return LiveTrend(self.contents.fallback, half_life).scores(query)[0]

    def _copy(self) -> Self:
        other = copy.copy(self)
        for cached in ("table", "titles"):
            vars(other).pop(cached, None)
        return other

    def _is_isolated(self, user: UserProfile) -> bool:
        """Whether the user has items, and the log links them to no other item."""
        if user.number >= 0 and not self.isolated_users[user.number]:
            return False
        if not user.recent:
            return user.number >= 0
        return self._judges_by_links and self.components.isolates(self.scoring.history(user))

    def _lead_with_repeats(self, user: UserProfile, row: np.ndarray) -> None:
        """Put the user's own items first, in the model's order: having had them is evidence."""
        own = np.intersect1d(self.scoring.learned_items(user), user.seen)
        scores = self.scoring.scores(user) if len(own) else None
        if scores is not None:
            _, places = np.unique(scores.cpu().numpy()[own], return_inverse=True)
            row[own] = row.max() + 1 + places

    def _model_relates(self, item: int, similarities: np.ndarray) -> bool:
        """Whether the model's similarities of an item rest on evidence."""
        degrees = self.components.degrees
        related = similarities[: len(degrees)] > 0
        related[item : item + 1] = False
        if not self._needs_links:
            return bool(related.any())
        related &= degrees > 0
        return bool(related.any()) and not self.components.isolates(np.array([item]))


class Components:
    """The connected components of the graph that a model learned from.

    No collaborative evidence passes between two components, so what a model says across them is
    zero or noise. An item that came after the run is a component of its own.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.degrees = graph.item_degrees().numpy()  # the number of each item's users
        self._had_items = int((self.degrees > 0).sum())

    def isolates(self, items: np.ndarray) -> bool:
        """Tell whether these distinct items are cut off from all others that anyone has had."""
        learned = items[items < len(self.degrees)]
        reached = self._sizes[np.unique(self._of_nodes[learned])].sum()
        others_exist = (self.degrees[learned] > 0).sum() < self._had_items
        return bool(reached == len(learned) and others_exist)

    @cached_property
    def isolated_users(self) -> np.ndarray:
        """Mark the users for whose items `isolates` holds."""
        degrees = self.graph.user_degrees().numpy()
        reached = self._sizes[self._of_nodes[len(self.degrees) :]]
        return (reached == degrees) & (degrees < self._had_items)

    def linked(self, items: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Mark the pairs of one of k `items` and one of m `others` that are linked: (k, m)."""
        size = len(self.degrees)
        mine, theirs = (self._of_nodes.take(each, mode="clip") for each in (items, others))
        return np.equal.outer(mine, theirs) & np.outer(items < size, others < size)

    def degrees_of(self, items: np.ndarray) -> np.ndarray:
        """Count each item's users."""
        return np.where(items < len(self.degrees), self.degrees.take(items, mode="clip"), 0)

    @cached_property
    def _of_nodes(self) -> np.ndarray:
        """The component of each item, and then of each user."""
        items, nodes = len(self.degrees), len(self.degrees) + len(self.graph.users)
        starts = np.pad(self.graph.rowptr.numpy(), (items, 0))
        edges = np.ones(len(self.graph)), self.graph.item.numpy(), starts
        return connected_components(csr_matrix(edges, (nodes, nodes)), False)[1]

    @cached_property
    def _sizes(self) -> np.ndarray:
        """The number of items in each component."""
        return np.bincount(self._of_nodes[: len(self.degrees)], minlength=self._of_nodes.max() + 1)


def _titles_in(table: pd.DataFrame | None, catalogue: Catalogue) -> dict[str, str]:
    """Read an item table as `titles` would. Nobody has asked, so one without titles is no fault."""
    if table is not None:
        rows = table.drop(columns="item", errors="ignore").rename_axis("item").reset_index()
        with suppress(GraphrecError):
            return catalogue.read_titles(rows, DataOptions.encoding)
    return {}
