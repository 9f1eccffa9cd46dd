"""A validation part that the user gives. Its items are masked in the test, and never learned."""

import logging
from dataclasses import replace
from typing import Any

import pandas as pd
import torch

from graphrec.core.events import Events
from graphrec.core.ids import Ids
from graphrec.core.ledger import Ledger
from graphrec.data.dataset import Dataset
from graphrec.data.read.negative_file import is_negative_file
from graphrec.data.schema.clicks import without_seen
from graphrec.data.schema.log import read_in_full, read_test
from graphrec.errors import UsageError, option
from graphrec.settings.data import DataOptions

logger = logging.getLogger(__name__)


def require_room_for_valid(options: DataOptions, valid: Any, needs_test: bool) -> None:
    """Refuse what would cut the parts in another way."""
    for name in ("fractions", "validation_split", "split", "cut", "horizon"):
        if getattr(options, name):
            raise UsageError(f"{option('valid')} and {option(name)} do not go together. Give one.")
    if needs_test:
        raise UsageError(
            f"{option('valid')} needs {option('test')} too, or {option('validate', True)}."
        )
    if is_negative_file(valid):
        raise UsageError(
            f"{option('valid')} takes interactions, and no negatives. Give the .rating file."
        )


def with_validation(data: Dataset, source: Any, options: DataOptions) -> Dataset:
    """Add the rows of `source` to the training part, marked as its validation."""
    train = data.train
    assert data.timeline
    context = None if train.label is None else train.context_names
    held, _ = read_test(source, options, context, data.timeline.policy.erasures)
    held, later = _with_columns_of(train, held, source, options)
    if train.label is not None:
        held = without_seen(held, train.hashes())
    elif not options.repeats and (repeated := len(held) - len(held := held.without(train))):
        logger.warning(
            "%d validation rows are also in the training data, and are left out.", repeated
        )
    both = _in_sorted_order(train.append(held))
    # These rows are weighed already, so in the ledger they must not get their kinds' weights.
    ledger = data.timeline.ledger.append(Ledger.of(replace(held, kind=None, kinds=())))
    mask = torch.arange(len(both)) >= len(train)
    timeline = replace(data.timeline, ledger=ledger)
    return replace(data, train=both, validation=mask, test_is_later=later, timeline=timeline)


def _with_columns_of(
    train: Events, held: Events, source: Any, options: DataOptions
) -> tuple[Events, bool]:
    """Give the rows the times and weights that `train` has, and say if all are known to be later.

    Only an update learns from them, so where they are missing the latest time and 1 stand in.
    """
    wanted = train.time is not None or train.weight is not None
    full = read_in_full(source, options) if wanted else None
    given = full.columns if full and len(full) == len(held) else {}
    time, weight, later = None, None, False
    if train.time is not None:
        time = given.get("time", train.time.max().repeat(len(held)))
        later = "time" in given and bool(time.min() >= train.time.max())
    if train.weight is not None:
        weight = given.get("weight", torch.ones(len(held)))
    return replace(held, time=time, weight=weight), later


def _in_sorted_order(rows: Events) -> Events:
    users, items = (Ids.number(pd.Series(ids.text))[0] for ids in (rows.users, rows.items))
    user, item = users.translate(rows.user, rows.users), items.translate(rows.item, rows.items)
    return replace(rows, users=users, items=items, user=user, item=item)
