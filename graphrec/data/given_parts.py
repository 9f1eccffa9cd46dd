"""The test and validation parts that a user gives beside their log. Neither is ever learned."""

import logging
from dataclasses import replace
from typing import Any

import pandas as pd
import torch

from graphrec.core.events import Events
from graphrec.core.ids import Ids
from graphrec.core.ledger import Ledger
from graphrec.data import splits
from graphrec.data.dataset import Dataset
from graphrec.data.intake import IntakePolicy
from graphrec.data.read.lists import is_negative_file
from graphrec.data.read.source_kinds import options_for_source
from graphrec.data.schema.clicks import without_seen
from graphrec.data.schema.log import Log, read_in_full, read_test
from graphrec.data.sources import DataSources
from graphrec.errors import UsageError, option
from graphrec.settings.data import DataOptions

logger = logging.getLogger(__name__)


def with_test(log: Log, sources: DataSources, policy: IntakePolicy, open_test: bool) -> Dataset:
    """Make all of a log the training part, beside the given test part."""
    rows, options = log.rows, policy.options
    reading = options_for_source(sources.test, sources.dataset, options)
    sampled = options.sampled_negatives
    if is_negative_file(sources.test):
        sampled = sampled or splits.USUAL_NEGATIVES
    data = Dataset(log.name, "given test file", rows, None, sampled=sampled)

    # Unless something else decides it, validation is cut in time if the test part comes later.
    is_decided = sampled or sources.valid is not None or options.validation_split
    may_cut_in_time = rows.time is not None and rows.label is None and not is_decided
    if not open_test:
        if may_cut_in_time and not options.next:
            logger.info(
                "Validation is cut at random. If the test part comes later in time, pass %s.",
                option("validation_split", "time"),
            )
        return data

    context = None if rows.label is None else rows.context_names
    test, negatives = read_test(sources.test, reading, context, policy.erasures)
    if rows.label is not None:
        test = without_seen(test, rows.hashes())
    timed = read_in_full(sources.test, replace(reading, weight_col="")) if may_cut_in_time else None
    is_later = _comes_after(timed, rows)
    return replace(data, test=test, negatives=negatives, test_is_later=is_later)


def require_room_for_valid(options: DataOptions, sources: DataSources, open_test: bool) -> None:
    """Refuse a given validation part beside options that would cut the parts in another way."""
    for name in ("fractions", "validation_split", "split", "cut", "horizon"):
        if getattr(options, name):
            raise UsageError(f"{option('valid')} and {option(name)} do not go together. Give one.")
    if open_test and sources.test is None:
        raise UsageError(
            f"{option('valid')} needs {option('test')} too, or {option('validate', True)}."
        )
    if is_negative_file(sources.valid):
        raise UsageError(
            f"{option('valid')} takes interactions, and no negatives. Give the .rating file."
        )


def with_validation(data: Dataset, source: Any, options: DataOptions) -> Dataset:
    """Add the rows of `source` to the training part, marked as its validation."""
    train = data.train
    assert data.timeline
    context = None if train.label is None else train.context_names
    held, _ = read_test(source, options, context, data.timeline.policy.erasures)
    has_columns = train.time is not None or train.weight is not None
    full = read_in_full(source, options) if has_columns else None
    full = full if full and len(full) == len(held) else None
    held, later = _with_columns_of(train, held, full), _comes_after(full, train)
    if train.label is not None:
        held = without_seen(held, train.hashes())
    elif not (options.repeats or options.next):
        given, held = held, held.without(train)
        if repeated := len(given) - len(held):
            message = "%d validation rows are also in the training data, and are left out."
            logger.warning(message, repeated)
    both = _in_sorted_order(train.append(held))
    # These rows are weighed already, so in the ledger they must not get their kinds' weights.
    ledger = data.timeline.ledger.append(Ledger.of(replace(held.targets(), kind=None, kinds=())))
    mask = torch.arange(len(both)) >= len(train)
    timeline = replace(data.timeline, ledger=ledger)
    return replace(data, train=both, validation=mask, test_is_later=later, timeline=timeline)


def _with_columns_of(train: Events, held: Events, full: Events | None) -> Events:
    """Give validation rows the times and weights that `train` has, from their `full` reading.

    Only an update learns from them, so where they are missing the latest time and 1 stand in.
    """
    given = full.columns if full else {}
    time, weight = None, None
    if train.time is not None:
        time = given.get("time", train.time.max().repeat(len(held)))
    if train.weight is not None:
        weight = given.get("weight", torch.ones(len(held)))
    return replace(held, time=time, weight=weight)


def _comes_after(held: Events | None, train: Events) -> bool:
    """Tell whether both parts have times, and no held-out row is before a training row."""
    if held is None or held.time is None or train.time is None:
        return False
    return bool(held.time.min() >= train.time.max())


def _in_sorted_order(rows: Events) -> Events:
    users, items = (Ids.number(pd.Series(ids.text))[0] for ids in (rows.users, rows.items))
    user, item = users.translate(rows.user, rows.users), items.translate(rows.item, rows.items)
    return replace(rows, users=users, items=items, user=user, item=item)
