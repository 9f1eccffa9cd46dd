"""Raw ids in, ranked lists of raw ids out."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from graphrec.core.features.values import id_text
from graphrec.core.query import Past
from graphrec.core.scorer import Scorer
from graphrec.data.logs.item_files import listed_items, read_titles
from graphrec.errors import GraphrecError, UsageError, option, require_bools
from graphrec.evaluation.protocol import cutoffs
from graphrec.evaluation.ranking import rank, require_finite, scores_of
from graphrec.files import files_among
from graphrec.ops.topk import top_k_of_row
from graphrec.serving.frames import list_frame
from graphrec.serving.segments import Segments
from graphrec.settings.data import DataOptions
from graphrec.store.contents import Contents

logger = logging.getLogger(__name__)

Id = str | int
Ids = Id | Path | Iterable[Id]

NEWCOMER = "(history)"  # the `user` of a list made from a history
_ROWS_IN_A_BLOCK = 100_000


class Recommender:
    def __init__(self, scorer: Scorer, contents: Contents, past: Past) -> None:
        self.scorer, self.contents, self.past, self.device = scorer, contents, past, past.device
        self.users, self.items = contents.seen.users.text, contents.seen.items.text
        self.seen = contents.seen.graph().by_user(self.device)
        self._starts, self._seen_items = self.seen.rowptr.cpu().numpy(), self.seen.col.cpu().numpy()
        self._item_ids = self.items.to_numpy(object)
        self.repeats = contents.report["protocol"].get("repeats", False)

    @cached_property
    def segments(self) -> Segments | None:
        """Runs of format 1 gave all unknown users one list, and still do."""
        contents = self.contents
        if contents.seen.users.features is None or contents.merged:
            return None
        validated = contents.report["protocol"]["part"] == "validation"
        known = contents.learned if validated else contents.seen
        return Segments(known, contents.trending_half_life or 0.0)

    @cached_property
    def user_numbers(self) -> dict[str, int]:
        """Users with no interactions, such as a matrix's empty rows, count as unknown."""
        degrees = self.seen.degree.tolist()
        return _with_aliases({user: n for n, user in enumerate(self.users.tolist()) if degrees[n]})

    @cached_property
    def item_numbers(self) -> dict[str, int]:
        return _with_aliases({item: number for number, item in enumerate(self.items.tolist())})

    def find(self, kind: str, given: Id) -> int:
        """The number of a user or an item that must be known."""
        numbers = self.user_numbers if kind == "user" else self.item_numbers
        if (text := id_text(given)) not in numbers:
            raise GraphrecError(
                f"This run has no {kind} {text!r}: that {kind} has no interactions in it. Its ids "
                f"look like {next(iter(numbers))!r}."
            )
        return numbers[text]

    def scores(self, user: int) -> Tensor:
        """One known user's score for every item."""
        return scores_of(self.scorer, self.past.query(torch.tensor([user])), len(self.items))[0]

    def blocks(
        self,
        users: Ids | None,
        k: int,
        history: Ids | None = None,
        allow: Ids | None = None,
        block: Ids | None = None,
        include_seen: bool = False,
        titles: Any = None,
        encoding: str = DataOptions.encoding,
    ) -> Iterator[pd.DataFrame]:
        """The lists, in the order asked for. Every argument is checked before the first block."""
        if users is not None and history is not None:
            raise UsageError("Give users or a history, not both.")
        require_bools(include_seen=include_seen)
        _warn_unless_read(encoding, allow, block, titles)
        k, include_seen = min(cutoffs([k])[0], len(self._item_ids)), include_seen or self.repeats
        allow, block = (self._listed(items, encoding) for items in (allow, block))
        ruled_out, names = self._ruled_out(allow, block), self._titles(titles, encoding)
        known: list[int] | None = None
        if history is not None:
            known = self._known_items(history, "in the history")
            frames: Iterable = [self._for_history(known, k, ruled_out, include_seen)]
        elif len(ids := self._everyone() if users is None else _texts(users)) == 1:
            frames = [self._for_one(ids[0], k, ruled_out, include_seen)]
        else:
            frames = self._for_many(ids, k, ruled_out, include_seen)
        frames = frames if names is None else (_with_titles(frame, names) for frame in frames)
        return (self._with_seen(frame, known) for frame in frames) if self.repeats else iter(frames)

    def similar(self, item: Id, k: int, titles: Any, encoding: str) -> pd.DataFrame:
        number, (k,) = self.find("item", item), cutoffs([k])
        _warn_unless_read(encoding, titles)
        scores = self.scorer.similarities(number).detach().clone()
        frame = self._list("", *_best(scores, k, [number]))
        return _with_titles(frame[["rank", "item", "score"]], self._titles(titles, encoding))

    def _everyone(self) -> list[str]:
        return self.users[~self.contents.seen.users.guests.numpy()].tolist()

    def _with_seen(self, frame: pd.DataFrame, history: list[int] | None) -> pd.DataFrame:
        items = self.items.get_indexer(frame["item"])
        if history is not None:
            return frame.assign(seen=np.isin(items, history))
        users = np.array([self.user_numbers.get(user, -1) for user in frame["user"]], np.int64)
        pairs = (torch.from_numpy(numbers).to(self.device) for numbers in (users, items))
        return frame.assign(seen=self.seen.contains(*pairs).cpu().numpy() & (users >= 0))

    def _for_one(self, user: str, k: int, ruled_out: Any, include_seen: bool) -> pd.DataFrame:
        if (number := self.user_numbers.get(user)) is None:
            _warn_unknown("users", [user], "get popular items")
            return self._list(
                user, *self._popular(k, ruled_out, self._segment(user)), fallback=True
            )
        seen = (
            None
            if include_seen
            else self._seen_items[self._starts[number] : self._starts[number + 1]]
        )
        return self._list(user, *_best(self.scores(number), k, seen, ruled_out))

    def _for_history(
        self, known: list[int], k: int, ruled_out: Any, include_seen: bool
    ) -> pd.DataFrame:
        if not known or (scores := self._newcomers_scores(known)) is None:
            return self._list(NEWCOMER, *self._popular(k, ruled_out), fallback=True)
        return self._list(NEWCOMER, *_best(scores, k, None if include_seen else known, ruled_out))

    def _newcomers_scores(self, items: list[int]) -> Tensor | None:
        query = self.past.newcomer(torch.tensor(items))
        scores = scores_of(self.scorer, query, len(self.items))[0]
        # A scorer that only looks its users up would take -1 for the last one.
        ends = (0, len(self.users) - 1)
        if query.history.was_read or all(torch.equal(scores, self.scores(n)) for n in ends):
            return scores
        logger.warning("This model does not read histories, so someone new gets popular items.")
        return None

    def _for_many(
        self, ids: list[str], k: int, ruled_out: Any, include_seen: bool
    ) -> Iterator[pd.DataFrame]:
        numbers = np.array([self.user_numbers.get(user, -1) for user in ids], dtype=np.int64)
        if (unknown := numbers < 0).any():
            _warn_unknown("users", [ids[n] for n in unknown.nonzero()[0]], "get popular items")
        popular = cache(lambda segment: self._popular(k, ruled_out, segment))
        excluded = None if ruled_out is None else torch.from_numpy(ruled_out).to(self.device)
        step = max(1, _ROWS_IN_A_BLOCK // k)
        for start in range(0, max(len(ids), 1), step):
            part = slice(start, start + step)
            fallback = unknown[part]
            items, scores = (
                np.full((len(fallback), k), -1),
                np.zeros((len(fallback), k), np.float32),
            )
            for row in fallback.nonzero()[0]:
                theirs, values = popular(self._segment(ids[start + row]))
                items[row, : len(theirs)], scores[row, : len(theirs)] = theirs, values
            places = (~fallback).nonzero()[0]
            known = torch.from_numpy(numbers[part][places])
            for ranked in rank(
                self.scorer,
                self.past,
                known,
                k,
                self.seen,
                include_seen=include_seen,
                ruled_out=excluded,
            ):
                rows, places = places[: len(ranked.users)], places[len(ranked.users) :]
                items[rows], scores[rows] = ranked.items.numpy(), ranked.scores.numpy()
            rows, place = filled = (items >= 0).nonzero()
            users = np.array(ids[part], dtype=object)[rows]
            yield self._frame(users, place + 1, items[filled], scores[filled], fallback[rows])

    def _segment(self, user: str) -> tuple:
        return self.segments.key(user) if self.segments else ()

    def _popular(
        self, k: int, ruled_out: Any, segment: tuple = ()
    ) -> tuple[np.ndarray, np.ndarray]:
        in_segment = self.segments.scores(segment) if self.segments and segment else None
        return _best(
            self.contents.fallback.clone() if in_segment is None else in_segment, k, ruled_out
        )

    def _column(self, side: str) -> str:
        """Name the training log's column of users or of items."""
        return self.contents.report["dataset"].get("reading", {}).get("columns", {}).get(side, "")

    def _titles(self, given: Any, encoding: str) -> dict[str, str] | None:
        if given is None:
            return None
        if not isinstance(given, Mapping | pd.Series):
            items, users = self._column("item"), self._column("user")
            given = read_titles(given, encoding, items, self.item_numbers, users)
        numbers = self.item_numbers
        known = ((numbers.get(id_text(item)), title) for item, title in given.items())
        titles = {self._item_ids[number]: title for number, title in known if number is not None}
        if not titles:
            raise GraphrecError(
                f"The titles are of none of this run's items, whose ids look like "
                f"{self.items[0]!r}. Call their column of ids 'id'."
            )
        return titles

    def _listed(self, items: Ids | None, encoding: str) -> Ids | None:
        return listed_items(items, self.item_numbers, encoding, self._column("item"))

    def _ruled_out(self, allow: Ids | None, block: Ids | None) -> np.ndarray | None:
        if allow is None and block is None:
            return None
        out = np.full(len(self.items), allow is not None)
        if allow is not None:
            out[self._known_items(allow, "to allow")] = False
            if out.all():
                raise GraphrecError(
                    f"This run knows no item to allow. Its ids look like {self.items[0]!r}."
                )
        if block is not None:
            out[self._known_items(block, "to block")] = True
        return out.nonzero()[0]

    def _known_items(self, given: Ids, role: str) -> list[int]:
        numbers, ids = self.item_numbers, _texts(given)
        if unknown := [item for item in ids if item not in numbers]:
            _warn_unknown(f"items {role}", unknown, "are ignored")
        return [numbers[item] for item in ids if item in numbers]

    def _list(
        self, user: str, items: np.ndarray, scores: np.ndarray, fallback: bool = False
    ) -> pd.DataFrame:
        length = len(items)
        ranks, marks = np.arange(1, length + 1), np.full(length, fallback)
        return self._frame([user] * length, ranks, items, scores, marks)

    def _frame(
        self,
        users: Any,
        ranks: np.ndarray,
        items: np.ndarray,
        scores: np.ndarray,
        marks: np.ndarray,
    ) -> pd.DataFrame:
        return list_frame(users, ranks, self._item_ids[items], scores, marks)


def _with_aliases(numbers: dict[str, int]) -> dict[str, int]:
    """pandas saves a column of ids that has blanks as `17850.0`, so `17850` finds that too."""
    return {text[:-2]: n for text, n in numbers.items() if text.endswith(".0")} | numbers


def _best(scores: Tensor, k: int, *excluded: Any) -> tuple[np.ndarray, np.ndarray]:
    """The best items of one row of scores, which it writes into, and their scores."""
    row = require_finite(scores.cpu().numpy())
    for items in excluded:
        if items is not None:
            row[items] = -np.inf
    best = top_k_of_row(row, k)
    return best, row[best]


def _warn_unless_read(encoding: str, *sources: Any) -> None:
    if encoding != DataOptions.encoding and not any(files_among(sources)):
        logger.warning("No file is read here, so %s does nothing.", option("encoding"))


def _texts(ids: Any) -> list[str]:
    if isinstance(ids, pd.DataFrame):
        raise UsageError("Give one column of the DataFrame as the ids, such as frame['item'].")
    several = isinstance(ids, Iterable) and not isinstance(ids, str)
    return [id_text(each) for each in (ids if several else [ids])]


def _with_titles(frame: pd.DataFrame, titles: dict[str, str] | None) -> pd.DataFrame:
    if titles is None:
        return frame
    return frame.assign(title=pd.array([titles.get(item, "") for item in frame["item"]], dtype=str))


def _warn_unknown(what: str, ids: list[str], outcome: str) -> None:
    more = f" and {len(ids) - 3:,} more" if len(ids) > 3 else ""
    logger.warning("Unknown %s %s: %s%s.", what, outcome, ", ".join(map(repr, ids[:3])), more)
