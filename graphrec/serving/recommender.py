"""One list at a time: for a user, for someone new, or of the items that are like one."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import torch

from graphrec.core.query import Fresh, Past
from graphrec.core.scorer import Scorer, SharedScorer
from graphrec.evaluation.ranking import require_finite
from graphrec.models.solved.again import AgainScorer
from graphrec.serving.catalogue import Catalogue
from graphrec.serving.item_table import ItemTable
from graphrec.serving.links import Links
from graphrec.serving.notes import some_of, warn, warn_of_unknown
from graphrec.serving.reasons import ListReasons
from graphrec.serving.rules import Rules
from graphrec.serving.scoring import Asker, Scoring
from graphrec.serving.segments import Segments
from graphrec.serving.text import ItemText
from graphrec.store.contents import Contents

NEWCOMER = "(history)"  # the `user` of a list made from a history alone
NEAR_ZERO = 1e-4  # the trend lifts no item further where the model itself gives only zeros
_TIE_BREAK = 1e-4  # the most that popularity adds to a score from text

Columns = dict[str, np.ndarray]


class Event(NamedTuple):
    """Something that a user has had since the run learned. With no `time`, it is the latest."""

    item: int
    time: int | None = None
    weight: float = 1.0


class Row(NamedTuple):
    """Every item's score for one asker, and whether they come from the model, text or fallback."""

    scores: np.ndarray
    source: Literal["model", "text", "fallback"]


class Recommender:
    def __init__(self, scorer: Scorer, contents: Contents, past: Past) -> None:
        self.contents, self.past, self.catalogue = contents, past, Catalogue(contents)
        self.scoring = Scoring(scorer, past, len(self.catalogue.items))
        self.seen = contents.seen.graph().by_user(past.device)
        self._starts, self._seen_items = self.seen.rowptr.cpu().numpy(), self.seen.col.cpu().numpy()
        self.repeats = contents.report["protocol"].get("repeats", False)
        self.links, self.text = Links(past.events.graph()), ItemText(past.events)
        # The baselines use no links between items. Further relations add links that the log lacks.
        self._is_baseline = isinstance(self.scoring.bare, SharedScorer | AgainScorer)
        self._needs_links = not self._is_baseline and past.events.relations is None

    @cached_property
    def table(self) -> ItemTable | None:
        """The item table that the run was trained with."""
        features = self.contents.seen.items.features
        return None if features is None else ItemTable(features, self.catalogue)

    @cached_property
    def segments(self) -> Segments | None:
        """Runs of format 1 gave all unknown users one list, and still do."""
        contents = self.contents
        if contents.seen.users.features is None or contents.merged:
            return None
        validated = contents.report["protocol"]["part"] == "validation"
        known = contents.learned if validated else contents.seen
        return Segments(known, contents.trending_half_life or 0.0)

    def asker(self, user: str | None, events: Sequence[Event] = ()) -> Asker:
        """Look a user up, and add their fresh events. With no `user`, it is someone new."""
        number = -1 if user is None else self.catalogue.user_numbers.get(user, -1)
        start, end = self._starts[number : number + 2] if number >= 0 else (0, 0)
        seen = self._seen_items[start:end].astype(np.int64)
        if events:
            seen = np.union1d(seen, [event.item for event in events])
        elif number < 0 and user is not None:
            warn_of_unknown("users", [user], "get popular items")
        learnable = [event for event in events if event.item < len(self.past.events.items)]
        fresh = Fresh.of(*zip(*learnable, strict=True)) if learnable else None
        recent = tuple(event.item for event in events)
        return Asker(NEWCOMER if user is None else user, number, seen, fresh, recent)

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
