"""Lists for any number of users or items, as DataFrames of a bounded size."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from graphrec.errors import UsageError, option, require_bools
from graphrec.evaluation.protocol import cutoffs
from graphrec.evaluation.ranking import rank
from graphrec.files import files_among
from graphrec.ops.pairs import PairSet
from graphrec.serving.catalogue import Id, Ids, id_texts
from graphrec.serving.frames import list_frame
from graphrec.serving.item_table import ItemTable
from graphrec.serving.notes import warn, warn_of_unknown
from graphrec.serving.recommender import NEAR_ZERO, Columns, Event, Recommender
from graphrec.serving.rules import Rules
from graphrec.serving.scoring import Asker
from graphrec.settings.data import DataOptions

_ROWS_IN_A_BLOCK = 100_000
_SCORES_IN_A_BLOCK = 4_000_000
_PLAIN = ("user", "rank", "item", "score", "fallback")
_NONE = np.zeros(0, np.int64)


def recommendations(
    recommender: Recommender,
    users: Ids | None,
    k: int,
    *,
    history: Ids | None = None,
    reasons: bool = False,
    include_seen: bool | None = None,
    max_seen: int | None = None,
    **shared: Any,
) -> Iterator[pd.DataFrame]:
    """Give the lists in the order asked for. Every argument is checked before the first block."""
    require_bools(reasons=reasons, include_seen=include_seen)
    catalogue, repeats = recommender.catalogue, recommender.repeats
    k, marks_seen = min(cutoffs([k])[0], len(catalogue.items)), repeats or max_seen is not None
    include_seen = repeats if include_seen is None else include_seen
    rules, titles = _read(recommender, include_seen=include_seen, max_seen=max_seen, **shared)
    ids: list[Any] = [None] if users is None else id_texts(users)
    ids = catalogue.everyone() if users is None and history is None else ids
    if history is not None and len(ids) != 1:
        raise UsageError(f"{option('history')} is one person's. Give at most one user with it.")
    if len(ids) == 1:
        basket = [] if history is None else catalogue.known_items(history, "in the history")
        asker = recommender.asker(ids[0], [*map(Event, basket)])
        blocks: Iterable[Columns] = [recommender.list_for(asker, k, rules, reasons, marks_seen)]
    else:
        numbers = np.array([catalogue.user_numbers.get(user, -1) for user in ids], np.int64)
        warn_of_unknown("users", [ids[n] for n in (numbers < 0).nonzero()[0]], "get popular items")
        make: Callable[..., Columns] = _one_by_one
        if not (reasons or rules.counts_items):
            make = partial(_all_at_once, recommender.barred(include_seen=rules.max_seen is None))
        blocks = (
            make(recommender, ids[part], numbers[part], k, rules, reasons, marks_seen)
            for part in _blocks(len(ids), k)
        )
    return (_frame(columns, titles) for columns in blocks)


def similar_items(
    recommender: Recommender, item: Id | None, k: int, **shared: Any
) -> Iterator[pd.DataFrame]:
    """Give one item's list. With no `item`, give every item's, and its id as `source`."""
    catalogue, (k,) = recommender.catalogue, cutoffs([k])
    number = 0 if item is None else catalogue.find("item", item)
    rules, titles = _read(recommender, **shared)
    if item is not None:
        return iter([_frame(recommender.list_like(number, k, rules), titles)])
    recommender.alike(number, k, rules)  # a model that relates no items refuses here

    every = range(len(catalogue.items))
    blocks = (_like_each(recommender, every[part], k, rules) for part in _blocks(len(every), k))
    return (_frame(columns, titles) for columns in blocks)


def _like_each(recommender: Recommender, sources: range, k: int, rules: Rules) -> Columns:
    """Join some items' lists, with one warning for all that have nothing alike."""
    lists, lonely = [], []
    for source in sources:
        columns, any_alike = recommender.alike(source, k, rules)
        ids = np.full(len(columns["rank"]), recommender.catalogue.items[source], object)
        lists.append({"source": ids} | columns)
        if not any_alike:
            lonely.append(source)
    if lonely:
        recommender.warn_of_none_alike(lonely)
    return _joined(lists)


def _read(
    recommender: Recommender,
    *,
    items: Any = None,
    titles: Any = None,
    encoding: str = DataOptions.encoding,
    **rules: Any,
) -> tuple[Rules, dict[str, str] | None]:
    """Read the rules, and the titles."""
    catalogue, table = recommender.catalogue, None
    sources = items, titles, rules.get("allow"), rules.get("block")
    if encoding != DataOptions.encoding and not any(files_among(sources)):
        warn(f"No file is read here, so {option('encoding')} does nothing.")
    if rules.get("where") is not None or rules.get("max_per") is not None:
        table = recommender.table if items is None else ItemTable.read(items, catalogue, encoding)
    elif items is not None:
        warn(f"{option('items')} does nothing without {option('where')} or {option('max_per')}.")
    found = Rules.of(catalogue, table, encoding=encoding, **rules)
    return found, None if titles is None else catalogue.titles(titles, encoding)


def _blocks(lists: int, k: int) -> Iterator[slice]:
    step = max(1, _ROWS_IN_A_BLOCK // k)
    return (slice(start, start + step) for start in range(0, max(lists, 1), step))


def _one_by_one(
    recommender: Recommender,
    ids: list[str],
    numbers: np.ndarray,
    k: int,
    rules: Rules,
    reasons: bool,
    marks_seen: bool,
) -> Columns:
    """Score users in blocks, and make each list apart."""
    scoring, known = recommender.scoring, torch.from_numpy(numbers[numbers >= 0])
    blocks = known.split(max(1, _SCORES_IN_A_BLOCK // scoring.width))
    rows = (row for block in blocks for row in scoring.of_known(block))
    nobody = recommender.asker(None)

    def unknown(user: str) -> Asker:
        has_rows = recommender.has_outside_rows(user)
        return recommender.asker(user) if has_rows else nobody._replace(name=user)

    make = partial(recommender.list_for, rules=rules, reasons=reasons, marks_seen=marks_seen)
    lists = [
        make(recommender.asker(user), k, scores=next(rows))
        if number >= 0
        else make(unknown(user), k)
        for user, number in zip(ids, numbers, strict=True)
    ]
    return _joined(lists or [make(nobody, 0)])


def _all_at_once(
    barred: PairSet | None,
    recommender: Recommender,
    ids: list[str],
    numbers: np.ndarray,
    k: int,
    rules: Rules,
    reasons: bool,
    marks_seen: bool,
) -> Columns:
    """Rank whole blocks of users, as the rules allow if they only leave items out."""
    past, unknown = recommender.past, numbers < 0
    seen = recommender.seen.resized(recommender.seen.rows, len(recommender.catalogue.items))
    items, scores = np.full((len(ids), k), -1), np.zeros((len(ids), k), np.float32)
    popular = cache(lambda segment: rules.pick(recommender.popular(segment), k, _NONE))
    for row in unknown.nonzero()[0]:
        theirs, values = popular(recommender.segment_of(ids[row]))
        items[row, : len(theirs)], scores[row, : len(theirs)] = theirs, values
    places, out = (~unknown).nonzero()[0], rules.ruled_out
    for ranked in rank(
        recommender.scoring.scorer,
        past,
        torch.from_numpy(numbers[places]),
        k,
        barred or seen,
        include_seen=barred is None,
        ruled_out=None if out is None else torch.from_numpy(out).to(past.device),
    ):
        rows, places = places[: len(ranked.users)], places[len(ranked.users) :]
        items[rows], scores[rows] = ranked.items.numpy(), ranked.scores.numpy()
    fallback = np.repeat(unknown[:, None], k, 1)
    with_rows = [row for row in unknown.nonzero()[0] if recommender.has_outside_rows(ids[row])]
    for row in (*_without_evidence(recommender, numbers, scores[:, 0]), *with_rows):
        own = recommender.list_for(recommender.asker(ids[row]), k, rules)
        count, items[row] = len(own["item"]), -1
        items[row, :count] = [recommender.catalogue.item_numbers[item] for item in own["item"]]
        scores[row, :count], fallback[row, :count] = own["score"], own["fallback"]
    rows, place = filled = (items >= 0).nonzero()
    users, listed = np.array(ids, object)[rows], recommender.catalogue.items[items[filled]]
    columns: Columns = dict(
        zip(_PLAIN, (users, place + 1, listed, scores[filled], fallback[filled]), strict=True)
    )
    if marks_seen:
        pairs = (torch.from_numpy(each).to(past.device) for each in (numbers[rows], items[filled]))
        columns["seen"] = seen.contains(*pairs).cpu().numpy() & ~unknown[rows]
    return columns


def _without_evidence(
    recommender: Recommender, numbers: np.ndarray, best_scores: np.ndarray
) -> np.ndarray:
    """Find the places of the known users for whom the model's ranking means nothing."""
    known = (numbers >= 0).nonzero()[0]
    lacking = recommender.isolated_users[numbers[known]]
    doubtful = (~lacking & (np.abs(best_scores[known]) < NEAR_ZERO)).nonzero()[0]
    step = max(1, _SCORES_IN_A_BLOCK // recommender.scoring.width)
    for start in range(0, len(doubtful), step):
        part = doubtful[start : start + step]
        query = recommender.past.query(torch.from_numpy(numbers[known[part]]))
        lacking[part] = recommender.scoring.is_silent(query)
    return known[lacking]


def _joined(lists: list[Columns]) -> Columns:
    return {name: np.concatenate([each[name] for each in lists]) for name in lists[0]}


def _frame(columns: Columns, titles: dict[str, str] | None) -> pd.DataFrame:
    if tuple(columns) == _PLAIN and titles is None:
        return list_frame(*columns.values())
    frame = pd.DataFrame(columns)
    for prefix, after in (
        ("", "fallback" if "user" in frame else "score"),
        ("reason_", "reason_item"),
    ):
        if titles is not None and after in frame:
            cells = np.array([titles.get(item, "") for item in columns[f"{prefix}item"]], object)
            frame.insert(list(frame).index(after) + 1, f"{prefix}title", cells)
    return frame.astype({name: str for name in frame if frame[name].dtype == object})
