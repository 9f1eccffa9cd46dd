"""Data that is split for training, and the splitting of a user's own log."""

import logging
import zlib
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.split import Split, Splitter
from graphrec.data import splits
from graphrec.data.logs.clicks import require_both_classes, without_seen
from graphrec.data.logs.kinds import options_of
from graphrec.data.logs.log import read_log, read_test
from graphrec.data.logs.negative_file import is_negative_file
from graphrec.errors import GraphrecError, UsageError, option
from graphrec.settings.data import DataOptions

logger = logging.getLogger(__name__)

USERS_FOR_A_TIME_CUT = 200


@dataclass(frozen=True)
class Dataset:
    """Data in a training part and a test part. A model knows only the ids of the training part."""

    name: str
    split: str
    train: Events
    test: Events | None  # in its own numbering; None if it was left unopened
    whole: Events | None = None  # all rows, if a refit may take the test part too
    cut: int | None = None  # the instant of a split by time
    validation: Tensor | None = None  # which training rows, if the data comes with such a part
    sampled: int = 0  # the number of negatives for sampled ranking; 0 is full ranking
    negatives: Events | None = None  # those of the test part, if they are given
    published: dict[str, dict[str, dict[str, float]]] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)  # to read more files of a named set
    facts: dict[str, Any] = field(default_factory=dict)

    @property
    def rows(self) -> Events:
        """The rows that the final model may learn from, once it has been measured."""
        return self.train if self.whole is None else self.whole

    @property
    def usual_cutoffs(self) -> list[int]:
        """The lengths of list that the metrics are given for, unless the user chooses."""
        return [10 if self.sampled else 20]

    def validation_splitter(self, choice: str) -> Splitter:
        """Pick the way to cut validation: the user's `choice`, or else that of the test part."""
        if choice == "time" and self.train.time is None:
            raise UsageError(f"{option('validation_split', 'time')} needs a log with times.")
        if self.sampled:
            timed = (choice or self.split) in ("time", "leave-one-out")
            return splits.LeaveOneOut(validation=True, timed=timed)
        if (choice or self.split) == "time":
            return splits.ByTime(splits.VALIDATION_SHARE)
        return splits.AtRandom(validation=True)

    def feature_checksums(self) -> dict[str, int]:
        """Compute the CRC-32 of each side's table of features."""
        tables = {"user": self.train.users.features, "item": self.train.items.features}
        return {k: zlib.crc32(v.to_csv().encode()) for k, v in tables.items() if v is not None}

    def identity(self) -> dict[str, Any]:
        """Compute fingerprints of all the data that a result depends on, to compare two runs."""
        parts = {"train": self.train, "test": self.test, "negatives": self.negatives}
        return {
            name: None if part is None else part.fingerprint() for name, part in parts.items()
        } | {
            "events": self.train.checksums(),
            "features": self.feature_checksums(),
            "split": [self.split, self.sampled],
        }


def load_own(
    source: Any, options: DataOptions, test: Any, takes: Collection[str], open_test: bool
) -> Dataset:
    """Read a user's log and split it. Rows keep their labels only if the model `takes` them."""
    if test is not None and options.split:
        raise UsageError(
            f"{option('test')} and {option('split')} both choose the test part. Give one of them."
        )
    timed = "time" in takes or (test is None and options.split != "random")
    log = read_log(source, options_of(source, test, options), timed, "label" in takes)
    columns = ", ".join(f"{role} = {name!r}" for role, name in log.reading["columns"].items())
    logger.info("%s: %s%s", log.name, log.summary, columns and f" Columns: {columns}.")
    rows, sampled, facts = log.rows, options.sampled_negatives, {"reading": log.reading}
    if rows.label is not None and (sampled or options.split == "leave-one-out"):
        raise UsageError("Labelled rows are split by time or at random, with no sampled negatives.")
    if test is None:
        name, (held, cut) = _split(rows, options)
        train = rows.select(~held).compact()
        if train.label is not None:
            require_both_classes(train.label.numpy(), f"the training part of {log.name}")
        parts = train, rows.select(held), rows
        return Dataset(log.name, name, *parts, cut=cut, sampled=sampled, facts=facts)
    context = None if rows.label is None else rows.context_names
    reading = options_of(test, source, options)
    given, negatives = read_test(test, reading, context) if open_test else (None, None)
    if given and rows.label is not None:
        given = without_seen(given, rows.hashes())
    if is_negative_file(test):
        sampled = sampled or splits.USUAL_NEGATIVES
    return Dataset(
        log.name, "given test file", rows, given, sampled=sampled, negatives=negatives, facts=facts
    )


def _split(whole: Events, options: DataOptions) -> tuple[str, Split]:
    """Choose a way to split the log. Return its name, and the rows that it holds out."""
    name, seed, timed = options.split, options.split_seed, whole.time is not None
    name = name or ("leave-one-out" if options.sampled_negatives else "")
    if name == "leave-one-out":
        if not timed:
            logger.warning("There are no times, so each user's held-out item is drawn at random.")
        return name, splits.LeaveOneOut()(whole, seed)
    if name == "time" and not timed:
        raise UsageError(
            f"{option('split', 'time')} needs times that differ. "
            f"Name them with {option('time_col')}."
        )
    if options.sampled_negatives:
        raise UsageError(
            f"{option('sampled_negatives')} ranks one item a user. "
            f"Use {option('split', 'leave-one-out')}."
        )
    if name != "random" and timed:
        split = splits.ByTime()(whole, seed)
        later = whole.select(split.held).without(whole.select(split.train))
        users = int(torch.isin(later.user.unique(), whole.user[split.train]).sum())
        if whole.label is not None or users >= (1 if name == "time" else USERS_FOR_A_TIME_CUT):
            return "time", split
        if name == "time":
            raise GraphrecError(
                f"No user acts on both sides of the time cut. Use {option('split', 'random')}."
            )
        logger.info(
            "Splitting each user's items at random: a cut in time would leave only %d users to "
            "score. %s insists on it.",
            users,
            option("split", "time"),
        )
    elif not name and whole.label is None:
        logger.info("Splitting each user's items at random, as there are no times to cut by.")
    return "random", splits.AtRandom()(whole, seed)
