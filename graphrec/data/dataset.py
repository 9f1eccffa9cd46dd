"""Data that is split for training, and the splitting of a user's own log."""

import logging
import zlib
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

from safetensors.torch import save
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.split import Split, Splitter
from graphrec.data import splits
from graphrec.data.erasures import Erasures
from graphrec.data.holding_out import hold_out, require_one_question
from graphrec.data.read.negative_file import is_negative_file
from graphrec.data.read.source_kinds import options_of
from graphrec.data.schema.clicks import require_both_classes, without_seen
from graphrec.data.schema.log import Log, read_log, read_test, starts_after, too_thin
from graphrec.data.timeline import Timeline
from graphrec.data.windows import Window
from graphrec.errors import UsageError, option
from graphrec.settings.data import DataOptions

logger = logging.getLogger(__name__)

_MANY_REPEATS = 0.2


@dataclass(frozen=True)
class Dataset:
    """Data in a training part and a test part. A model knows only the ids of the training part."""

    name: str
    split: str
    train: Events
    test: Events | None  # in its own numbering; None if it was left unopened
    whole: Events | None = None  # all rows, if a refit may take the test part too
    cut: int | None = None  # the instant of a split by time
    horizon: str = ""  # the length of its test part, if the user chose one
    test_is_later: bool = False  # a test file lies wholly after the training rows
    validation: Tensor | None = None  # which training rows, if they are never to be learned
    validation_cut: int | None = None  # the instant from which they are, if cut by time
    sampled: int = 0  # the number of negatives for sampled ranking; 0 is full ranking
    negatives: Events | None = None  # those of the test part, if they are given
    published: dict[str, dict[str, dict[str, float]]] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)  # to read more files of a named set
    facts: dict[str, Any] = field(default_factory=dict)
    timeline: Timeline | None = None  # of the user's own log, all of it
    robots: Events | None = None  # the rows of users that no model learns from

    @property
    def rows(self) -> Events:
        """The rows that the final model may learn from, once it has been measured."""
        return self.train if self.whole is None else self.whole

    @property
    def validation_apart(self) -> bool:
        """Whether a ranking has validation rows that are only to be masked in the test."""
        return self.validation is not None and self.train.label is None

    @cached_property
    def learnable(self) -> Events:
        """The training part less those, which is all that defaults and baselines may count."""
        apart = self.validation if self.validation_apart else None
        return self.train if apart is None else self.train.select(~apart)

    @property
    def train_is_prefix(self) -> bool:
        """Whether the training part is all of the log up to some instant."""
        has_no_gaps = self.validation is None or self.validation_cut is not None
        return has_no_gaps and self.split in ("time", "given test file")

    def rewinder(
        self, rows: Events, options: DataOptions, is_prefix: bool
    ) -> Callable[[int], Events]:
        """Return the function that gives some of this data's `rows` as they stood at an instant.

        If they are a prefix of the log, the log itself is rewound, with its returns and counts.
        Otherwise that would bring back the rows that are held out all along it.
        """
        if self.timeline and is_prefix:
            return self.timeline.at
        adds_items = bool(self.timeline and self.timeline.side.adds_items)
        return lambda cut: Timeline.of(rows, options, adds_items).at(cut)

    @property
    def side_cut(self) -> int | None:
        """The instant at which the tables and further edges are cut for the test, if any."""
        if self.test_is_later and self.validation is None:
            return int(self.train.columns["time"].max()) + 1
        return self.cut

    @property
    def usual_cutoffs(self) -> list[int]:
        """The lengths of list that the metrics are given for, unless the user chooses."""
        return [10 if self.sampled else 20]

    def validation_splitter(self, options: DataOptions) -> Splitter:
        """Pick the way to cut validation: the user's choice, or else that of the test part."""
        like = "time" if self.test_is_later else self.split
        return splits.for_validation(options, like, self.train, self.sampled)

    def validation_split(self, options: DataOptions) -> Split:
        """Cut validation off the training part: as the user gave it, or else by the splitter."""
        if self.validation is not None:
            return Split(self.validation, self.validation_cut)
        return self.validation_splitter(options)(self.train, options.split_seed)

    def train_before(self, split: Split, options: DataOptions) -> Events:
        """Give what a fit may see of the training part, when a validation `split` is held out."""
        if split.cut is None:
            return self.train.select(split.train)
        return self.rewinder(self.train, options, self.train_is_prefix)(split.cut)

    def feature_checksums(self) -> dict[str, int]:
        """Compute the CRC-32 of each side's table of features."""
        tables = {"user": self.train.users.features, "item": self.train.items.features}
        return {k: zlib.crc32(v.to_csv().encode()) for k, v in tables.items() if v is not None}

    def further_checksums(self) -> dict[str, int]:
        """Compute the CRC-32 of any validation part and any relations."""
        found = {} if self.validation is None else {"valid": self.validation.numpy().tobytes()}
        if self.train.relations:
            ids, tensors = self.train.relations.stored()
            found["relations"] = repr(ids).encode() + save(tensors)
        return {name: zlib.crc32(content) for name, content in found.items()}

    def identity(self) -> dict[str, Any]:
        """Compute fingerprints of all the data that a result depends on, to compare two runs."""
        parts = {"train": self.train, "test": self.test, "negatives": self.negatives}
        return {
            name: None if part is None else part.fingerprint() for name, part in parts.items()
        } | {
            "events": self.train.checksums(),
            "features": self.feature_checksums(),
            "further": self.further_checksums(),
            "split": [self.split, self.sampled, self.cut, self.horizon, self.test_is_later],
        }


def load_own(
    source: Any,
    options: DataOptions,
    test: Any,
    takes: Collection[str],
    open_test: bool,
    has_valid: bool = False,
    erasures: Erasures | None = None,
) -> Dataset:
    """Read a user's log and split it. Rows keep their labels only if the model `takes` them."""
    is_split = test is not None or has_valid
    require_one_question(options, is_split)
    timed = "time" in takes or (not is_split and options.split != "random")
    erasures, labelled = erasures or Erasures(), "label" in takes
    log = read_log(source, options_of(source, test, options), timed, labelled, erasures=erasures)
    columns = ", ".join(f"{role} = {name!r}" for role, name in log.reading["columns"].items())
    logger.info("%s: %s%s", log.name, log.summary, columns and f" Columns: {columns}.")
    rows, sampled, facts = log.rows, options.sampled_negatives, {"reading": log.reading}
    if rows.label is not None and (sampled or options.split == "leave-one-out"):
        raise UsageError("Labelled rows are split by time or at random, with no sampled negatives.")
    if options.repeats and (rows.label is not None or is_negative_file(test)):
        raise UsageError(f"{option('repeats')} is for ranking all items. Leave it out.")
    if not options.repeats and log.reading["merged"] >= _MANY_REPEATS * len(rows):
        logger.info(
            "%.0f%% of the rows repeat an item that the user already had. Only new items are "
            "scored and recommended. To foresee the repeats too, pass %s.",
            *(100 * log.reading["merged"] / len(rows), option("repeats", True)),
        )
    robots = log.timeline.robots(log.settled)
    if not is_split:
        data = _split(log, options)
        return replace(data, sampled=sampled, facts=facts, timeline=log.timeline, robots=robots)
    context = None if rows.label is None else rows.context_names
    reading = options_of(test, source, options)
    given, negatives = read_test(test, reading, context, erasures) if open_test else (None, None)
    if given and rows.label is not None:
        given = without_seen(given, rows.hashes())
    if is_negative_file(test):
        sampled = sampled or splits.USUAL_NEGATIVES
    data = Dataset(log.name, "given test file", rows, given, sampled=sampled, negatives=negatives)
    is_settled = sampled or has_valid or options.validation_split
    if rows.time is not None and rows.label is None and not is_settled:
        if open_test:
            data = replace(data, test_is_later=starts_after(test, reading, int(rows.time.max())))
        else:
            logger.info(
                "Validation is cut at random. If the test part comes later in time, pass %s.",
                option("validation_split", "time"),
            )
    return replace(data, facts=facts, timeline=log.timeline, robots=robots)


def _split(log: Log, options: DataOptions) -> Dataset:
    # Counts over the whole log must decide neither where it is cut in time, nor who is tested.
    every = log.timeline.unthinned().settle().events if options.min_count > 1 else log.rows
    known_at = cache(log.timeline.at)
    name, (held, cut) = hold_out(log.rows, every, known_at, options)
    rows = log.rows if cut is None else every
    train = rows.select(~held).compact() if cut is None else known_at(cut)
    if not len(train) and options.min_count > 1:
        raise too_thin(log.timeline.rewound(cut))
    if train.label is not None:
        require_both_classes(train.label.numpy(), f"the training part of {log.name}")
    if cut is not None and (length := Window.of(options).length):
        held = held & (rows.columns["time"] < cut + length)
    data = Dataset(log.name, name, train, rows.select(held), log.rows, cut, options.horizon)
    if options.shares and options.shares[0]:
        validation, earlier = data.validation_split(options)
        data = replace(data, validation=validation, validation_cut=earlier)
    return data
