"""Noticing when lists are scored against rows that their own run has learned."""

import logging
from weakref import WeakValueDictionary

import pandas as pd
import torch

from graphrec.core.events import Events
from graphrec.errors import GraphrecError, option
from graphrec.evaluation.protocol import FullRanking

logger = logging.getLogger(__name__)

# pandas copies `attrs` and writes them to Parquet, so a table holds only a key to the rows.
_MARK = "graphrec_run"
_LEARNED = WeakValueDictionary[str, Events]()
_SURE_HITS = 15  # that lists drawn at random would have, above which none at all is no chance


def marked(lists: pd.DataFrame, key: str, learned: Events) -> pd.DataFrame:
    """Let `refuse_learned` find the rows that lists were made from, while their run exists."""
    lists.attrs[_MARK] = key
    _LEARNED[key] = learned
    return lists


def refuse_learned(lists: object, protocol: FullRanking) -> None:
    """Refuse a test of which the lists' run has learned most. A few pairs may just be repeats."""
    key = lists.attrs.get(_MARK) if isinstance(lists, pd.DataFrame) else None
    if (learned := _LEARNED.get(key or "")) is None:
        return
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
