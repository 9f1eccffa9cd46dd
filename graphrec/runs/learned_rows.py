"""Noticing when lists are scored against rows that their own run has learned."""

import logging
from typing import Any, Self

import pandas as pd
import torch

from graphrec.core.events import Events
from graphrec.errors import GraphrecError, option
from graphrec.evaluation.protocol import FullRanking

logger = logging.getLogger(__name__)

_MARK = "graphrec"
_SURE_HITS = 15  # that lists drawn at random would have, above which none at all is no chance


class _Learned(str):
    """Carries rows in a table's `attrs`, which pandas copies at each step and saves as JSON."""

    rows: Events

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str(self),)  # a pickle of lists must not hold the log


def marked(lists: pd.DataFrame, learned: Events) -> pd.DataFrame:
    """Let `refuse_learned` find the rows that lists were made from, even once their run is gone."""
    # Joined tables keep a mark only if all have an equal one, as runs of the same rows do.
    lists.attrs[_MARK] = mark = _Learned(f"{len(learned)} rows of {len(learned.users)} users")
    mark.rows = learned
    return lists


def refuse_learned(lists: object, protocol: FullRanking) -> None:
    """Refuse a test of which the lists' run has learned most. A few pairs may just be repeats."""
    mark = lists.attrs.get(_MARK) if isinstance(lists, pd.DataFrame) else None
    if not isinstance(mark, _Learned):
        return
    learned = mark.rows
    user, item = protocol.truth.select(protocol.users)
    user = protocol.users[user]
    is_new = ~protocol.seen.contains(user, item.where(item < protocol.seen.columns, -1))
    user = learned.users.translate(user[is_new], protocol.held.users).long()
    item = learned.items.translate(item[is_new], protocol.held.items).long()
    count = int((learned.graph().by_user().contains(user, item) & (user >= 0)).sum())
    if 2 * count > len(user):
        raise GraphrecError(
            f"The run that made these lists has learned {count:,} of the {len(user):,} pairs to "
            f"score, so the figures would mean nothing. Train it with {option('refit', False)}."
        )


def warn_of_no_hit(hits: torch.Tensor, listed: torch.Tensor, protocol: FullRanking) -> None:
    """Lists from a file have no mark, but they avoid every test item if their model has those."""
    by_chance = listed.sum(1) @ protocol.truth.degree[protocol.users] / protocol.truth.columns
    if not hits.any() and by_chance > _SURE_HITS:
        logger.warning(
            "No list has any of its user's test items, though chance alone would give %d. Has the "
            "model learned the test rows? Train a run of graphrec's with %s.",
            *(by_chance, option("refit", False)),
        )
