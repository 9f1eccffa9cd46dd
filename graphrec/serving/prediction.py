"""Scoring given rows: with a click model's probability, or any other model's score."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import torch

from graphrec.core.events import Events
from graphrec.core.features.values import feature_texts
from graphrec.core.query import HistoryIndex
from graphrec.core.scorer import Scorer
from graphrec.data.schema.clicks import read_unlabelled
from graphrec.evaluation.ranking import require_finite, scores_of
from graphrec.serving.scoring import SCORES_IN_A_BLOCK, bare
from graphrec.settings.data import DataOptions

logger = logging.getLogger(__name__)

ScoreUsers = Callable[[torch.Tensor], torch.Tensor]  # gives all items' scores for some users
UnknownCounts = dict[str, dict[str, int]]  # by field, the numbers of `blank` and `unseen` values


@torch.no_grad()
def predict(
    scorer: Scorer,
    past: HistoryIndex,
    source: Any,
    options: DataOptions,
    with_fresh_events: ScoreUsers | None = None,
) -> pd.DataFrame:
    """Return the rows as text, in their order, with a `score`."""

    def as_learned(users: torch.Tensor) -> torch.Tensor:
        return scores_of(scorer, past.query(users), len(past.events.items))

    learned, clicks = past.events, type(bare(scorer)).logits is not Scorer.logits
    context, paired = learned.context_names if clicks else (), len(learned.users) > 0
    table, events = read_unlabelled(source, options, context, paired)
    if clicks:
        events = events.numbered_like(learned)
        scores = require_finite(scorer.logits(events).cpu()).double().sigmoid().numpy()
        unknown = scorer.unknown_values(events)
    else:
        scores, unknown = _scores(with_fresh_events or as_learned, events, past)
    for field, counts in unknown.items():
        outcome = "" if clicks else " Those rows get no score."
        counted = "{blank:,} blank, {unseen:,} unseen in training.".format(**counts)
        logger.warning("%r: %s%s", field, counted, outcome)

    header = ["score (given)" if each == "score" else each for each in table.names]
    given = {header[n]: feature_texts(column).astype(str) for n, column in table.frame.items()}
    rows = pd.DataFrame(given).assign(score=scores)
    if isinstance(source, pd.DataFrame):
        rows.index = source.index
    rows.attrs["unknown_values"] = unknown
    return rows


def _scores(ask: ScoreUsers, rows: Events, past: HistoryIndex) -> tuple[np.ndarray, UnknownCounts]:
    """Give each pair the score that `recommend` would, or NaN if the run lacks one of its ids."""
    learned, unknown = past.events, UnknownCounts()
    rows = rows.spelled_like(learned).numbered_like(learned)
    known = torch.ones(len(rows), dtype=torch.bool)
    for side, ids in (("user", learned.users), ("item", learned.items)):
        blank, unseen = rows.columns[side] < 0, rows.columns[side] >= len(ids)
        if side == "user" and learned.target:
            unseen |= ~blank & (past.pairs.degree.cpu()[rows.user.clamp_max(len(ids))] == 0)
        if (lost := blank | unseen).any():
            unknown[side] = {"blank": int(blank.sum()), "unseen": int(unseen.sum())}
            known &= ~lost

    # The rows are sorted by user, so that each user is scored once, in a block with others.
    scores, width = torch.full((len(rows),), torch.nan), len(learned.items)
    places = known.nonzero().flatten()
    places = places[rows.user[places].argsort(stable=True)]
    users, row = rows.user[places].long().unique_consecutive(return_inverse=True)
    step = max(1, SCORES_IN_A_BLOCK // width)
    for start in range(0, len(users), step):
        part = slice(*torch.searchsorted(row, torch.tensor([start, start + step])).tolist())
        block = require_finite(ask(users[start : start + step]))
        scores[places[part]] = block.cpu()[row[part] - start, rows.item[places[part]]]
    return scores.numpy(), unknown
