"""One list at a time: for a user, for someone new, or of the items that are like one."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from graphrec.core.query import Fresh, Past
from graphrec.core.scorer import Scorer
from graphrec.serving.catalogue import Catalogue
from graphrec.serving.item_table import ItemTable
from graphrec.serving.notes import warn_of_unknown
from graphrec.serving.rules import Rules
from graphrec.serving.scoring import Asker, Scoring
from graphrec.serving.segments import Segments
from graphrec.store.contents import Contents

NEWCOMER = "(history)"  # the `user` of a list made from a history alone

Columns = dict[str, np.ndarray]


class Event(NamedTuple):
    """Something that a user has had since the run learned. With no `time`, it is the latest."""

    item: int
    time: int | None = None
    weight: float = 1.0


class Recommender:
    def __init__(self, scorer: Scorer, contents: Contents, past: Past) -> None:
        self.contents, self.past, self.catalogue = contents, past, Catalogue(contents)
        self.scoring = Scoring(scorer, past, len(self.catalogue.items))
        self.seen = contents.seen.graph().by_user(past.device)
        self._starts, self._seen_items = self.seen.rowptr.cpu().numpy(), self.seen.col.cpu().numpy()
        self.repeats = contents.report["protocol"].get("repeats", False)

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
        return Asker(NEWCOMER if user is None else user, number, seen, fresh)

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
        scores = self.scoring.scores(asker) if scores is None else scores
        row = self.popular(self.segment_of(asker.name)) if scores is None else scores.cpu().numpy()
        items, values = rules.pick(row, k, asker.seen)
        columns = {
            "user": np.full(len(items), asker.name, object),
            "rank": np.arange(1, len(items) + 1),
            "item": self.catalogue.items[items],
            "score": values,
            "fallback": np.full(len(items), scores is None),
        }
        if reasons:
            columns |= self._reasons(asker, items, rules, fallback=scores is None)
        return columns | ({"seen": np.isin(items, asker.seen)} if marks_seen else {})

    def list_like(self, item: int, k: int, rules: Rules) -> Columns:
        """Make one list, as the columns of `similar`."""
        row = self.scoring.scorer.similarities(item).detach().cpu().numpy().copy()
        items, values = rules.pick(row, k, np.array([item]))
        ranks = np.arange(1, len(items) + 1)
        return {"rank": ranks, "item": self.catalogue.items[items], "score": values}

    def segment_of(self, user: str) -> tuple:
        return self.segments.key(user) if self.segments else ()

    def popular(self, segment: tuple = ()) -> np.ndarray:
        """Return a new row with each item's score for an unknown user."""
        in_segment = self.segments.scores(segment) if self.segments and segment else None
        row = (self.contents.fallback if in_segment is None else in_segment).numpy()
        return np.pad(row, (0, len(self.catalogue.items) - len(row)))

    @cached_property
    def _described_only(self) -> np.ndarray:
        """Mark the items that the model knows by their features alone."""
        learned = self.past.events
        cold = (learned.graph().item_degrees() == 0).numpy() & (learned.items.features is not None)
        return np.append(cold, True)  # the last stands for any that came after the run

    def _reasons(self, asker: Asker, items: np.ndarray, rules: Rules, fallback: bool) -> Columns:
        """The reason is the user's item that speaks most for an item, and else `trending`."""
        reason, source = np.full(len(items), "trending", object), np.full(len(items), "", object)
        if len(items) and not fallback:
            cold, device = self._described_only.take(items, mode="clip"), self.past.device
            asked = (torch.from_numpy(each).to(device) for each in (items, cold))
            history, support = (each.cpu().numpy() for each in self.scoring.support(asker, *asked))
            support[:, np.isin(history, [*rules.blocked])] = 0
            if (traced := (support > 0).any(1)).any():
                reason[traced] = "because"
                source[traced] = self.catalogue.items[history[support[traced].argmax(1)]]
            reason[cold & traced] = "similar-text"
        again = np.isin(items, asker.seen)
        reason[again], source[again] = "again", ""
        return {"reason": reason, "reason_item": source}
