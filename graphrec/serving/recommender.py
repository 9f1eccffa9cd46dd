"""One list at a time: for a user, for someone new, or of the items that are like one."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd
import torch

from graphrec.core.ids import own_spelling
from graphrec.core.ledger import UNDATED
from graphrec.core.query import Fresh, HistoryIndex
from graphrec.core.scorer import Scorer, SharedScorer
from graphrec.evaluation.ranking import require_finite
from graphrec.models.solved.again import AgainScorer
from graphrec.ops.pairs import PairSet
from graphrec.serving.catalogue import Catalogue
from graphrec.serving.item_table import ItemTable
from graphrec.serving.links import Links
from graphrec.serving.new_items import Describer, NewItemScorer
from graphrec.serving.notes import some_of, warn, warn_of_unknown
from graphrec.serving.outside_rows import OutsideRows
from graphrec.serving.reasons import ListReasons
from graphrec.serving.rules import Rules
from graphrec.serving.scoring import Asker, Scoring
from graphrec.serving.segments import Segments
from graphrec.serving.text import ItemText
from graphrec.store.contents import Contents
from graphrec.store.posted import overlaid, standing_values

NEWCOMER = "(history)"  # the `user` of a list made from a history alone
NEAR_ZERO = 1e-4  # the trend lifts no item further where the model itself gives only zeros
_MOST_FRESH = 1000  # of one user's events, that a list is scored from
_TIE_BREAK = 1e-4  # the most that popularity adds to a score from text

Columns = dict[str, np.ndarray]


class Event(NamedTuple):
    """Something that a user has had since the run learned. With no `time`, it is the latest."""

    item: int
    time: int | None = None
    weight: float = 1.0
    rejects: bool = False


class Row(NamedTuple):
    """Every item's score for one asker, and whether they come from the model, text or fallback."""

    scores: np.ndarray
    source: Literal["model", "text", "fallback"]


class Recommender:
    def __init__(self, scorer: Scorer, contents: Contents, past: HistoryIndex) -> None:
        self.contents, self.past, self.catalogue = contents, past, Catalogue(contents)
        self.scoring = Scoring(scorer, past, len(self.catalogue.items))
        self.seen = contents.seen.graph().by_user(past.device)
        self._starts, self._seen_items = self.seen.rowptr.cpu().numpy(), self.seen.col.cpu().numpy()
        self.repeats = contents.report["protocol"].get("repeats", False)
        self.links, self.text = Links(past.events.graph()), ItemText(past.events)
        # The baselines use no links between items. Further relations add links that the log lacks.
        self._is_baseline = isinstance(self.scoring.bare, SharedScorer | AgainScorer)
        self._needs_links = not self._is_baseline and past.events.relations is None
        self._rejected = None if contents.rejected is None else OutsideRows(contents.rejected)
        self._robots = None if contents.robots is None else OutsideRows(contents.robots)
        self._describers: list[Describer] = []  # at most one, which all copies share

    def with_items(self, features: pd.DataFrame) -> Self:
        """Also offer items that the model lacks, by their features, or describe such ones anew."""
        other, known = copy.copy(self), self.catalogue.exact_items
        vars(other).pop("table", None)
        other.catalogue = self.catalogue.with_items([i for i in features.index if i not in known])
        scorer, table = self.scoring.scorer, self.past.events.items.features
        assert table is not None
        if not isinstance(scorer, NewItemScorer):
            self._describers[:] = self._describers or [
                Describer(self.past.events, self.past.device)
            ]
            scorer = NewItemScorer(scorer, self._describers[0])
        numbers = np.array([other.catalogue.exact_items[item] for item in features.index])
        scorer = scorer.with_rows(numbers, overlaid(table.iloc[:0], features))
        other.scoring = Scoring(scorer, self.past, len(other.catalogue.items))
        return other

    @cached_property
    def table(self) -> ItemTable | None:
        """The run's item table, with the posted values that an update has read."""
        contents, table = self.contents, self.contents.side_data.items
        values = standing_values(contents.absorbed.items, table, contents.item_table_time)
        table = overlaid(table, values) if len(values) else table
        return None if table is None else ItemTable(table, self.catalogue)

    @cached_property
    def segments(self) -> Segments | None:
        """Runs of format 1 gave all unknown users one list, and still do."""
        contents = self.contents
        if contents.side_data.users is None or contents.merged:
            return None
        validated = contents.report["protocol"]["part"] == "validation"
        known = contents.learned if validated else contents.seen
        known = replace(known, users=replace(known.users, features=contents.side_data.users))
        return Segments(known, contents.trending_half_life or 0.0)

    def asker(self, user: str | None, events: Sequence[Event] = ()) -> Asker:
        """Look a user up, and add their fresh events. With no `user`, it is someone new."""
        number = -1 if user is None else self.catalogue.user_numbers.get(user, -1)
        start, end = self._starts[number : number + 2] if number >= 0 else (0, 0)
        seen = self._seen_items[start:end].astype(np.int64)
        if self._robots:
            events = [*map(Event, self._outside(self._robots, user)), *events]
        rejected = self._rejections(user, number, events)
        if events := [event for event in events if not event.rejects]:
            seen = np.union1d(seen, [event.item for event in events])
        elif number < 0 and user is not None:
            warn_of_unknown("users", [user], "get popular items")
        events = events[-_MOST_FRESH:]
        learnable = [event for event in events if event.item < len(self.past.events.items)]
        fresh = Fresh.of(*zip(*(e[:3] for e in learnable), strict=True)) if learnable else None
        recent = tuple(event.item for event in events)
        return Asker(NEWCOMER if user is None else user, number, seen, fresh, recent, rejected)

    def has_outside_rows(self, user: str) -> bool:
        """Whether the run has rows of a user that the model has not learned."""
        tables = (rows for rows in (self._rejected, self._robots) if rows)
        return any(own_spelling(user, rows) in rows for rows in tables)

    def barred(self, include_seen: bool) -> PairSet | None:
        """Give the items that each known user is not offered, or None if there are none."""
        users, width = self.seen.rows, len(self.catalogue.items)
        if self._rejected is None:
            return None if include_seen else self.seen.resized(users, width)
        pairs = self._rejected.pairs_among(self.catalogue.users, self.catalogue.item_numbers)
        pairs = pairs if include_seen else torch.cat([pairs, self.contents.seen.graph().pairs], 1)
        return PairSet.of(pairs.to(self.past.device), users, width)

    def _outside(self, rows: OutsideRows | None, user: str | None) -> dict[int, int]:
        if rows is None or user is None:
            return {}
        user = self.catalogue.own_user(user)
        return rows.of(user, self.catalogue.item_numbers)

    def _rejections(self, user: str | None, number: int, events: Sequence[Event]) -> np.ndarray:
        """List the items that a user has rejected, and has not had again since."""
        since, had = self._outside(self._rejected, user), list(events)
        for event in (event for event in events if event.rejects):
            since[event.item] = max(event.time or UNDATED, since.get(event.item, UNDATED))
        if number >= 0 and self.past.now is not None and any(event.rejects for event in events):
            learned = self.past.events_of(torch.tensor([number]))
            had += map(Event, learned["item"].tolist(), learned["time"].tolist())
        for event in (event for event in had if event.item in since and not event.rejects):
            if event.time is None or event.time > since[event.item]:
                del since[event.item]
        return np.fromiter(since, np.int64, len(since))

    def list_for(
        self,
        asker: Asker,
        k: int,
        rules: Rules,
        reasons: bool = False,
        marks_seen: bool = False,
        scores: torch.Tensor | None = None,
    ) -> Columns:
        """Make one list, as the columns of `recommend`. `scores` may hold the asker's already."""
        rules = rules.without(asker.rejected)
        row = self._row(asker, rules, scores)
        items, values = rules.pick(row.scores, k, asker.seen)
        # The check scores the asker again, so only a list that looks empty-handed gets it.
        if len(items) and abs(values[0]) < NEAR_ZERO and self._is_silent(asker, row):
            row = self._stand_in(asker, rules)
            items, values = rules.pick(row.scores, k, asker.seen)
        fallback = np.full(len(items), row.source == "fallback")
        if self.repeats and row.source == "fallback":
            fallback &= ~np.isin(items, self._to_repeat(asker))
        columns = {
            "user": np.full(len(items), asker.name, object),
            "rank": np.arange(1, len(items) + 1),
            "item": self.catalogue.items[items],
            "score": values,
            "fallback": fallback,
        }
        if reasons:
            columns |= self._reasons(asker, items, rules, row.source)
        return columns | ({"seen": np.isin(items, asker.seen)} if marks_seen else {})

    def row_for(self, asker: Asker) -> Row:
        """Give the scores that the asker's list is made from, if it has no rules."""
        row = self._row(asker, Rules(), None)
        return self._stand_in(asker, Rules()) if self._is_silent(asker, row) else row

    def list_like(self, item: int, k: int, rules: Rules) -> Columns:
        """Make one list, as the columns of `similar`. With nothing alike, it warns and is empty."""
        columns, any_alike = self.alike(item, k, rules)
        if not any_alike:
            self.warn_of_none_alike([item])
        return columns

    def alike(self, item: int, k: int, rules: Rules) -> tuple[Columns, bool]:
        """Make that list, and tell whether any item is alike, whatever the rules leave of them."""
        scorer, own, any_alike = self.scoring.scorer, np.array([item]), True
        row = require_finite(scorer.similarities(item).detach().cpu().numpy().copy())
        if self._model_relates(item, row):
            items, values = rules.pick(row, k, own)
        else:
            row = self.text.likeness(scorer, own)
            row[item] = 0
            any_alike = bool(row.any())
            items, values = rules.pick(row, k, (row <= 0).nonzero()[0])
        ranks = np.arange(1, len(items) + 1)
        return {"rank": ranks, "item": self.catalogue.items[items], "score": values}, any_alike

    def warn_of_none_alike(self, items: list[int]) -> None:
        ids = some_of(self.catalogue.items[items].tolist())
        warn(f"No similar items for {ids}: neither the log nor an item table relates any.")

    @cached_property
    def isolated_users(self) -> np.ndarray:
        """Mark the known users whose learned events give the model nothing to go on."""
        # A click model also learns of a user from their other rows, and from their features.
        judged = self._needs_links and self.past.events.label is None
        return self.links.isolated_users & judged

    def segment_of(self, user: str) -> tuple:
        return self.segments.key(user) if self.segments else ()

    def popular(self, segment: tuple = ()) -> np.ndarray:
        """Return a new row with each item's score for an unknown user."""
        in_segment = self.segments.scores(segment) if self.segments and segment else None
        row = (self.contents.fallback if in_segment is None else in_segment).numpy()
        return np.pad(row, (0, len(self.catalogue.items) - len(row)))

    def _row(self, asker: Asker, rules: Rules, scores: torch.Tensor | None) -> Row:
        if self._is_isolated(asker):
            return self._stand_in(asker, rules)
        scores = self.scoring.scores(asker) if scores is None else scores
        if scores is None:
            return Row(self.popular(self.segment_of(asker.name)), "fallback")
        return Row(scores.cpu().numpy(), "model")

    def _is_isolated(self, asker: Asker) -> bool:
        """Whether the log links the asker's items to no other item."""
        if asker.number >= 0 and not self.isolated_users[asker.number]:
            return False
        if not asker.recent:
            return asker.number >= 0
        return self._needs_links and self.links.isolates(self.scoring.history(asker))

    def _is_silent(self, asker: Asker, row: Row) -> bool:
        """Whether the model has kept none of the links that the log has, as a pruned one may."""
        return row.source == "model" and self.scoring.is_silent(self.scoring.query(asker))[0]

    def _stand_in(self, asker: Asker, rules: Rules) -> Row:
        """Score by the text of the asker's items. If none on offer is like them, by popularity."""
        popular = self.popular(self.segment_of(asker.name))
        history = self.scoring.history(asker)
        likeness = self.text.likeness(self.scoring.scorer, history)
        matches = likeness > 0
        matches[asker.seen] = False
        if rules.ruled_out is not None:
            matches[rules.ruled_out] = False
        if matches.any():
            row = Row(likeness + _TIE_BREAK * (popular / max(popular.max(), 1e-30)), "text")
        else:
            row = Row(popular, "fallback")
        if self.repeats:
            self._lead_with_repeats(asker, row.scores)
        return row

    def _to_repeat(self, asker: Asker) -> np.ndarray:
        """List the items that the model has learned the asker to have."""
        return self.scoring.history(asker._replace(recent=()))

    def _lead_with_repeats(self, asker: Asker, row: np.ndarray) -> None:
        """Put the user's own items first, in the model's order: having had them is evidence."""
        own = self._to_repeat(asker)
        scores = self.scoring.scores(asker) if len(own) else None
        if scores is not None:
            places = np.unique(scores.cpu().numpy()[own], return_inverse=True)[1]
            row[own] = row.max() + 1 + places

    def _model_relates(self, item: int, row: np.ndarray) -> bool:
        """Whether the model's `similarities` of an item rest on evidence."""
        related = row[: len(self.links.buyers)] > 0
        related[item : item + 1] = False
        if not self._needs_links:
            return bool(related.any())
        related &= self.links.buyers > 0
        return bool(related.any()) and not self.links.isolates(np.array([item]))

    def _reasons(self, asker: Asker, items: np.ndarray, rules: Rules, source: str) -> Columns:
        found = ListReasons(items, self.catalogue.items, rules.blocked)
        segment = () if source == "model" else self.segment_of(asker.name)
        found.add_trending(self.popular(segment), self.links)
        if source == "model":
            if self.scoring.trend is not None:
                found.add_trending(self.scoring.trend, self.links)
            found.add_because(self.scoring, asker, self.links)
        if source == "text":
            found.add_text(self.scoring, asker, self.text, np.ones(len(items), bool))
        elif source == "model" and not self._is_baseline:
            found.add_text(self.scoring, asker, self.text, self.links.buyers_of(items) == 0)
        found.add_again(asker)
        return found.columns()
