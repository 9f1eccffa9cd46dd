"""Raw ids in, ranked lists of raw ids out."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from graphrec.data.item_files import read_item_list, read_titles
from graphrec.data.values import id_text
from graphrec.errors import GraphrecError, UsageError
from graphrec.evaluation.protocol import cutoffs
from graphrec.evaluation.ranking import best_items, rank
from graphrec.models.base import Scorer
from graphrec.models.popularity import CountScorer
from graphrec.runs.folder import Contents
from graphrec.settings.data import DataOptions

logger = logging.getLogger(__name__)

Id = str | int
Ids = Id | Path | Iterable[Id]

NEWCOMER = "(history)"  # the `user` of a list made from a history
_ROWS_IN_A_BLOCK = 100_000
_COLUMNS = pd.Index(["user", "rank", "item", "score", "fallback"])


class Recommender:
    def __init__(self, scorer: Scorer, contents: Contents, device: torch.device) -> None:
        self.scorer, self.contents, self.device = scorer, contents, device
        self.users, self.items = contents.seen.users, contents.seen.items
        self.seen = contents.seen.by_user(device)

    @cached_property
    def user_numbers(self) -> dict[str, int]:
        """Users with no interactions, such as a matrix's empty rows, count as unknown."""
        degrees = self.seen.degree.tolist()
        return {user: n for n, user in enumerate(self.users.tolist()) if degrees[n]}

    @cached_property
    def item_numbers(self) -> dict[str, int]:
        return {item: number for number, item in enumerate(self.items.tolist())}

    def find(self, kind: str, given: Id) -> int:
        """The number of a user or an item that must be known."""
        numbers = self.user_numbers if kind == "user" else self.item_numbers
        if (text := id_text(given)) not in numbers:
            raise GraphrecError(
                f"This run has no {kind} {text!r}. Its ids look like {next(iter(numbers))!r}."
            )
        return numbers[text]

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
        k = min(cutoffs([k])[0], len(self.items))
        allow, block = (self._listed(items, encoding) for items in (allow, block))
        ruled_out, names = self._ruled_out(allow, block), _titles(titles, encoding)
        if history is not None:
            frames: Iterable = [self._for_history(history, k, ruled_out, include_seen)]
        else:
            ids = self.users.tolist() if users is None else _texts(users)
            frames = self._for_users(ids, k, ruled_out, include_seen)
        return (_with_titles(frame, names) for frame in frames)

    def similar(self, item: Id, k: int, titles: Any, encoding: str) -> pd.DataFrame:
        number, (k,) = self.find("item", item), cutoffs([k])
        likeness = self.scorer.similarities(number).unsqueeze(0)
        scores, items = best_items(likeness, k, ruled_out=self._tensor([number]))
        frame = self._frame([""], items.numpy(), scores.numpy(), np.array([False]))
        return _with_titles(frame[["rank", "item", "score"]], _titles(titles, encoding))

    def _for_users(
        self, ids: list[str], k: int, ruled_out: Tensor | None, include_seen: bool
    ) -> Iterator[pd.DataFrame]:
        numbers = np.array([self.user_numbers.get(user, -1) for user in ids], dtype=np.int64)
        unknown = numbers < 0
        if unknown.any():
            _warn_unknown("users", [ids[n] for n in unknown.nonzero()[0]], "get popular items")
            popular = self._popular(k, ruled_out)
        step = max(1, _ROWS_IN_A_BLOCK // k)
        for start in range(0, max(len(ids), 1), step):
            part = slice(start, start + step)
            fallback = unknown[part]
            items = np.empty((len(fallback), k), np.int64)
            scores = np.empty((len(fallback), k), np.float32)
            if fallback.any():
                scores[fallback], items[fallback] = popular
            places = (~fallback).nonzero()[0]
            known = torch.from_numpy(numbers[part][places])
            for ranked in rank(
                self.scorer, known, k, self.seen, include_seen=include_seen, ruled_out=ruled_out
            ):
                rows, places = places[: len(ranked.users)], places[len(ranked.users) :]
                items[rows], scores[rows] = ranked.items.numpy(), ranked.scores.numpy()
            yield self._frame(ids[part], items, scores, fallback)

    def _for_history(
        self, history: Ids, k: int, ruled_out: Tensor | None, include_seen: bool
    ) -> pd.DataFrame:
        known = self._known_items(history, "in the history")
        if len(known):
            seen = None if include_seen else (torch.zeros_like(known), known)
            all_scores = self.scorer.history_scores(known).unsqueeze(0)
            scores, items = (part.numpy() for part in best_items(all_scores, k, seen, ruled_out))
        else:
            scores, items = self._popular(k, ruled_out)
        return self._frame([NEWCOMER], items, scores, np.array([not len(known)]))

    def _popular(self, k: int, ruled_out: Tensor | None) -> tuple[np.ndarray, np.ndarray]:
        counts = CountScorer(self.contents.fallback.to(self.device)).scores(self._tensor([0]))
        scores, items = best_items(counts, k, ruled_out=ruled_out)
        return scores.numpy(), items.numpy()

    def _listed(self, items: Ids | None, encoding: str) -> Ids | None:
        """The ids in a file, if `items` is a path and not an item's id."""
        if isinstance(items, Path) or (isinstance(items, str) and items not in self.item_numbers):
            return read_item_list(Path(items), self.item_numbers, encoding)
        return items

    def _ruled_out(self, allow: Ids | None, block: Ids | None) -> Tensor | None:
        if allow is None and block is None:
            return None
        out = torch.full((len(self.items),), allow is not None, device=self.device)
        if allow is not None:
            out[self._known_items(allow, "to allow")] = False
            if out.all():
                raise GraphrecError(
                    f"This run knows none of the items to allow. Its ids look like {self.items[0]!r}."
                )
        if block is not None:
            out[self._known_items(block, "to block")] = True
        return out.nonzero().flatten()

    def _known_items(self, given: Ids, role: str) -> Tensor:
        numbers, ids = self.item_numbers, _texts(given)
        if unknown := [item for item in ids if item not in numbers]:
            _warn_unknown(f"items {role}", unknown, "are ignored")
        return self._tensor(sorted({numbers[item] for item in ids if item in numbers}))

    def _tensor(self, numbers: list[int]) -> Tensor:
        return torch.tensor(numbers, dtype=torch.long, device=self.device)

    def _frame(
        self, users: list[str], items: np.ndarray, scores: np.ndarray, fallback: np.ndarray
    ) -> pd.DataFrame:
        filled = items >= 0
        row, place = filled.nonzero()
        columns = (
            pd.array(users, dtype=self.users.dtype).take(row),
            place + 1,
            self.items.array.take(items[filled]),
            scores[filled],
            fallback[row],
        )
        return pd.DataFrame(dict(zip(_COLUMNS, columns, strict=True)), copy=False)


def _texts(ids: Any) -> list[str]:
    several = isinstance(ids, Iterable) and not isinstance(ids, str)
    return [id_text(each) for each in (ids if several else [ids])]


def _titles(titles: Any, encoding: str) -> dict[str, str] | None:
    if isinstance(titles, Mapping | pd.Series):
        return {id_text(item): title for item, title in titles.items()}
    return None if titles is None else read_titles(Path(titles), encoding)


def _with_titles(frame: pd.DataFrame, titles: dict[str, str] | None) -> pd.DataFrame:
    if titles is None:
        return frame
    return frame.assign(title=pd.array([titles.get(item, "") for item in frame["item"]], dtype=str))


def _warn_unknown(what: str, ids: list[str], outcome: str) -> None:
    more = f" and {len(ids) - 3:,} more" if len(ids) > 3 else ""
    logger.warning("Unknown %s %s: %s%s.", what, outcome, ", ".join(map(repr, ids[:3])), more)
