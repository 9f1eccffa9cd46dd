"""From a name, a file or an object in memory to training and test interactions."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from graphrec.data import splits
from graphrec.data.catalogue import CATALOGUE, Entry, find_entry
from graphrec.data.download import read_file
from graphrec.data.interactions import Interactions
from graphrec.data.log import read_log, read_test_log
from graphrec.data.synthetic import synthetic_shop
from graphrec.errors import GraphrecError, UsageError
from graphrec.progress import OnProgress, silent
from graphrec.settings.data import DataOptions

logger = logging.getLogger(__name__)

USERS_FOR_A_TIME_CUT = 200
_DEMO_PURCHASES = 36_000


@dataclass(frozen=True)
class Dataset:
    """Data ready for training. `train` alone decides the model's users and items."""

    name: str
    train: Interactions
    test: Interactions | None  # in its own numbering; None if it was left unopened
    split: str
    whole: Interactions | None = None  # all rows, if the test part was cut from them
    entry: Entry | None = None
    facts: dict[str, Any] = field(default_factory=dict)

    @property
    def rows(self) -> Interactions:
        """All that a refitted model may learn from."""
        return self.train if self.whole is None else self.whole


def entry_for(source: Any) -> Entry | None:
    """The catalogue's entry if `source` is a name in it, and None for a user's own data."""
    if not isinstance(source, str) or (source not in CATALOGUE and Path(source).exists()):
        return None
    looks_like_a_name = not Path(source).suffix and Path(source).name == source
    return find_entry(source) if looks_like_a_name else None


def load_dataset(
    source: Any,
    options: DataOptions,
    test: Any = None,
    *,
    open_test: bool = True,
    progress: OnProgress = silent,
) -> Dataset:
    """Read and split. With `open_test` false, no test file is downloaded or read."""
    if entry := entry_for(source):
        if test is not None or options != DataOptions():
            raise UsageError(
                f"{entry.name} has one fixed split, so --test and the flags for your own file do "
                "not apply. Pass a file's path to use them."
            )
        return _load_published(entry, open_test, progress) if entry.files else _load_demo(entry)

    if test is not None and options.split:
        raise UsageError("--test and --split both choose the test part. Give one of them.")
    log = read_log(source, options, timed=test is None and options.split != "random")
    logger.info("%s: %s", log.name, log.reading["summary"])
    facts = {"reading": log.reading}
    if test is not None:
        given = read_test_log(test, options) if open_test else None
        return Dataset(log.name, log.interactions, given, "given test file", facts=facts)
    whole = log.interactions
    split, held = _split(whole, options)
    return Dataset(
        log.name, whole.select(~held).compact(), whole.select(held), split, whole, facts=facts
    )


def _load_published(entry: Entry, open_test: bool, progress: OnProgress) -> Dataset:
    train, same_train = read_file(entry, "train.txt", progress)
    test, same_test = read_file(entry, "test.txt", progress) if open_test else (None, True)
    differs = not (same_train and same_test)
    if differs:
        logger.warning(
            "The files in %s differ from the published ones, so results do not compare with "
            "published figures. Delete them to download them again.",
            entry.folder,
        )
    if not len(train):
        raise GraphrecError(
            f"{entry.folder / 'train.txt'} is empty. Delete it to download it again."
        )
    facts = {"differs_from_published": differs}
    return Dataset(entry.name, train, test, "published", entry=entry, facts=facts)


def _load_demo(entry: Entry) -> Dataset:
    shop = synthetic_shop(entry.users, entry.items, _DEMO_PURCHASES)
    held = splits.random_fifth(shop, seed=0)
    train, test = shop.select(~held).compact(), shop.select(held)
    return Dataset(entry.name, train, test, "random", entry=entry, facts={"synthetic": True})


def _split(whole: Interactions, options: DataOptions) -> tuple[str, Tensor]:
    split, times = options.split, whole.times
    if split == "leave-one-out":
        if times is None:
            logger.warning("There are no times, so each user's held-out item is drawn at random.")
        return split, splits.leave_one_out(whole, options.split_seed)
    if split == "time" and times is None:
        raise UsageError("--split time needs times that differ. Name them with --time-col.")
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
