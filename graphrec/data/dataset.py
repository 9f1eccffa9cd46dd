"""Data that is ready for training, and the way there from a user's own file or object."""

import logging
import zlib
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from graphrec.core.features.schema import Features
from graphrec.core.graph import Interactions
from graphrec.data import splits
from graphrec.data.examples import Examples, Rows, without_seen
from graphrec.data.logs.clicks import require_both_classes
from graphrec.data.logs.log import read_log, read_test
from graphrec.errors import GraphrecError, UsageError
from graphrec.settings.data import DataOptions

logger = logging.getLogger(__name__)

USERS_FOR_A_TIME_CUT = 200


@dataclass(frozen=True)
class Dataset:
    """`train` alone decides the model's users and items."""

    name: str
    split: str
    train: Rows
    test: Rows | None  # in its own numbering; None if it was left unopened
    whole: Rows | None = None  # all rows, if a refit may take the test part too
    validation: Tensor | None = None  # which training rows, if the data comes with such a part
    sampled: int = 0  # the number of negatives for sampled ranking; 0 is full ranking
    negatives: Interactions | None = None  # those of the test part, if they are given
    features: Features = field(default_factory=dict)
    published: dict[str, dict[str, dict[str, float]]] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)  # to read more files of a named set
    facts: dict[str, Any] = field(default_factory=dict)

    @property
    def rows(self) -> Rows:
        """All that a refitted model may learn from."""
        return self.train if self.whole is None else self.whole

    @property
    def usual_cutoffs(self) -> list[int]:
        return [10 if self.sampled else 20]

    def feature_checksums(self) -> dict[str, int]:
        return {side: zlib.crc32(table.to_csv().encode()) for side, table in self.features.items()}

    def identity(self) -> dict[str, Any]:
        """All about the data that a result depends on, as fingerprints."""
        parts = {"train": self.train, "test": self.test, "negatives": self.negatives}
        times = self.train.times
        return {name: part and part.fingerprint() for name, part in parts.items()} | {
            "times": None if times is None else zlib.crc32(times.numpy().tobytes()),
            "features": self.feature_checksums(),
            "split": [self.split, self.sampled],
        }


def load_own(
    source: Any, options: DataOptions, test: Any, clicks: bool, open_test: bool
) -> Dataset:
    """Read and split. Rows keep their labels only for a model of `clicks`."""
    if test is not None and options.split:
        raise UsageError("--test and --split both choose the test part. Give one of them.")
    log = read_log(source, options, test is None and options.split != "random", clicks)
    columns = ", ".join(f"{role} = {name!r}" for role, name in log.reading["columns"].items())
    logger.info("%s: %s%s", log.name, log.reading["summary"], columns and f" Columns: {columns}.")
    rows, sampled, facts = log.rows, options.sampled_negatives, {"reading": log.reading}
    if isinstance(rows, Examples) and (sampled or options.split == "leave-one-out"):
        raise UsageError("Labelled rows are split by time or at random, with no sampled negatives.")
    if test is None:
        split, held = _split(rows, options)
        train = rows.select(~held).compact()
        if isinstance(train, Examples):
            require_both_classes(train.labels.numpy(), f"the training part of {log.name}")
        return Dataset(log.name, split, train, rows.select(held), rows, None, sampled, facts=facts)
    context = tuple(rows.context) if isinstance(rows, Examples) else None
    given, negatives = read_test(test, options, context) if open_test else (None, None)
    if isinstance(rows, Examples) and isinstance(given, Examples):
        given = without_seen(given, rows.hashes())
    if str(test).endswith(".negative"):
        sampled = sampled or splits.USUAL_NEGATIVES
    return Dataset(
        log.name, "given test file", rows, given, None, None, sampled, negatives, facts=facts
    )


def _split(whole: Rows, options: DataOptions) -> tuple[str, Tensor]:
    """The name of the split, and which rows it holds out."""
    split, times = options.split, whole.times
    if split == "time" and times is None:
        raise UsageError("--split time needs times that differ. Name them with --time-col.")
    if isinstance(whole, Examples):
        if times is not None:
            return "time", splits.from_time_cut(times)
        return "random", splits.random_rows(whole.labels, splits.TEST_SHARE, options.split_seed)
    split = split or ("leave-one-out" if options.sampled_negatives else "")
    if split == "leave-one-out":
        if times is None:
            logger.warning("There are no times, so each user's held-out item is drawn at random.")
        return split, splits.leave_one_out(whole, options.split_seed)
    if options.sampled_negatives:
        raise UsageError("--sampled-negatives ranks one item a user. Use --split leave-one-out.")
    if split != "random" and times is not None:
        held = splits.from_time_cut(times)
        users = int(torch.isin(whole.pairs[0, held].unique(), whole.pairs[0, ~held]).sum())
        if users >= (1 if split == "time" else USERS_FOR_A_TIME_CUT):
            return "time", held
        if split == "time":
            raise GraphrecError("No user acts on both sides of the time cut. Use --split random.")
        logger.info(
            "Splitting each user's items at random: a cut in time would leave only %d users to "
            "score. --split time insists on it.",
            users,
        )
    elif not split:
        logger.info("Splitting each user's items at random, as there are no times to cut by.")
    return "random", splits.random_fifth(whole, options.split_seed)
