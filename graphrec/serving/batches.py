"""Lists for any number of users or items, as DataFrames of a bounded size."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
import torch

from graphrec.errors import UsageError, option
from graphrec.evaluation.ranking import rank
from graphrec.ops.pairs import PairSet
from graphrec.serving.builder import Columns, ListBuilder, joined, warn_of_unknown_users
from graphrec.serving.catalogue import Id, IdsLike, id_texts
from graphrec.serving.output import list_frame
from graphrec.serving.recommender import NEAR_ZERO, Recommender
from graphrec.serving.users import Users

_ROWS_IN_A_BLOCK = 100_000

# `_all_at_once` is a shortcut that does not call `ListRules.pick`, and obeys only these options.
# With any other, such as one that is added later, each list is made by the builder.
_FILTERS = ("allow", "block", "items", "where", "include_seen")
_SHORTCUT_OBEYS = ("k", *_FILTERS, "titles", "title_col", "encoding")


def recommendations(builder: ListBuilder, users: IdsLike | None) -> Iterator[pd.DataFrame]:
    """Give the lists of some users in their order, or of all. Faults are raised at the call."""
    recommender, request = builder.recommender, builder.request
    if request.anonymous and users is not None:
        raise UsageError(
            f"{option('anonymous')} is for a visitor with no id. Give no user with it."
        )
    if users is None and (request.anonymous or request.history is not None):
        return iter([list_frame(builder.recommend(recommender.profile(None, builder.basket)))])
    ids = recommender.users.everyone() if users is None else id_texts(users)
    if len(ids) == 1:
        user = recommender.profile(ids[0], builder.basket)
        warn_of_unknown_users(ids if user.is_unknown else [])
        return iter([list_frame(builder.recommend(user))])
    if request.history is not None:
        raise UsageError(f"{option('history')} is one person's. Give at most one user with it.")

    numbers = np.array([*map(recommender.users.number_of, ids)], np.int64)
    warn_of_unknown_users([ids[place] for place in np.flatnonzero(numbers < 0)])
    make = partial(_one_by_one, builder)
    if recommender.users.have_unlearned_rows:  # both shortcuts score from the learned rows alone
        numbers[:] = -1
    elif request.uses_only(_SHORTCUT_OBEYS):
        include_seen = builder.rules.max_seen is None
        barred = recommender.users.barred(recommender.catalogue, include_seen)
        make = partial(_all_at_once, builder, barred)
    return (list_frame(make(ids[part], numbers[part])) for part in _blocks(len(ids), builder))


def similar_items(builder: ListBuilder, item: Id | None) -> Iterator[pd.DataFrame]:
    """Give one item's list. With no `item`, give every item's, and its id as `source`."""
    recommender = builder.recommender
    if item is not None:
        return iter([list_frame(builder.similar([recommender.catalogue.find(item)]))])
    recommender.similarities(0)  # a model that relates no items refuses here, before any block
    every = range(len(recommender.catalogue.items))
    parts = _blocks(len(every), builder)
    return (list_frame(builder.similar(every[part], with_source=True)) for part in parts)


def _blocks(lists: int, builder: ListBuilder) -> Iterator[slice]:
    """Divide the lists into blocks. There is always one, so that an empty result has columns."""
    step = max(1, _ROWS_IN_A_BLOCK // builder.rules.length)
    return (slice(start, start + step) for start in range(0, max(lists, 1), step))


def _one_by_one(builder: ListBuilder, ids: list[str], numbers: np.ndarray) -> Columns:
    """Score the users who have `numbers` in blocks, and let the builder make each list."""
    recommender, scoring = builder.recommender, builder.recommender.scoring
    if not ids:
        any_list = builder.recommend(recommender.profile(None))
        return {name: cells[:0] for name, cells in any_list.items()}
    blocks = torch.from_numpy(numbers[numbers >= 0]).split(scoring.users_in_a_block)
    rows = (row for block in blocks for row in scoring.of_known(block))
    lists = [
        builder.recommend(recommender.profile(user), next(rows) if number >= 0 else None)
        for user, number in zip(ids, numbers, strict=True)
    ]
    return joined(lists)


def _all_at_once(
    builder: ListBuilder, barred: PairSet, ids: list[str], numbers: np.ndarray
) -> Columns:
    """Rank whole blocks of users on the model's device, which is far faster than one by one."""
    recommender, rules, past = builder.recommender, builder.rules, builder.recommender.past
    items = np.full((len(ids), rules.length), -1)  # -1 fills a list that has run out
    scores = np.zeros(items.shape, np.float32)
    fallback = np.zeros(items.shape, bool)

    known, done = np.flatnonzero(numbers >= 0), 0
    users, ruled_out = torch.from_numpy(numbers[known]), torch.from_numpy(rules.ruled_out)
    scorer = recommender.scoring.scorer
    for ranked in rank(scorer, past, users, rules.length, barred, ruled_out.to(past.device)):
        rows = known[done : done + len(ranked.users)]
        items[rows], scores[rows] = ranked.items.numpy(), ranked.scores.numpy()
        done += len(rows)

    # The builder makes the lists that are not the model's.
    no_evidence = known[_lack_evidence(recommender, numbers[known], scores[known, 0])]
    for group in (*no_evidence[:, None], *_alike_strangers(recommender.users, ids, numbers)):
        own = builder.rank(recommender.profile(ids[group[0]]))
        count = len(own.items)
        items[group, count:] = -1
        items[group, :count], scores[group, :count] = own.items, own.scores
        fallback[group, :count] = own.fallback

    rows, places = filled = (items >= 0).nonzero()
    columns = {
        "user": np.array(ids, object)[rows],
        "rank": places + 1,
        "item": recommender.catalogue.items[items[filled]],
        "score": scores[filled],
        "fallback": fallback[filled],
    }
    columns |= builder.titled("title", columns["item"])
    if builder.marks_seen:
        seen = recommender.users.seen.resized(barred.rows, barred.columns)
        pairs = (torch.from_numpy(each).to(past.device) for each in (numbers[rows], items[filled]))
        columns["seen"] = seen.contains(*pairs).cpu().numpy() & (numbers[rows] >= 0)
    return columns


def _alike_strangers(users: Users, ids: list[str], numbers: np.ndarray) -> list[list[int]]:
    """Group the places of the unknown users who get the same list: those of one segment."""
    groups = defaultdict(list)
    for place in np.flatnonzero(numbers < 0).tolist():
        user = ids[place]
        groups[user if users.has_outside_rows(user) else users.segment_of(user)].append(place)
    return list(groups.values())


def _lack_evidence(recommender: Recommender, users: np.ndarray, best: np.ndarray) -> np.ndarray:
    """Mark the known users for whom the model's ranking means nothing, given its `best` scores."""
    scoring = recommender.scoring
    lacking = recommender.isolated_users[users]
    if scoring.scorer.live:
        return lacking
    doubtful = np.flatnonzero(~lacking & (np.abs(best) < NEAR_ZERO))
    for start in range(0, len(doubtful), scoring.users_in_a_block):
        part = doubtful[start : start + scoring.users_in_a_block]
        lacking[part] = scoring.is_silent(recommender.past.query(torch.from_numpy(users[part])))
    return lacking
