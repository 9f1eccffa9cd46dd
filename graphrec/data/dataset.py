"""Data that is split into a training part and a test part."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from safetensors.torch import save
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.split import Split, Splitter
from graphrec.data import splits
from graphrec.data.timeline import Timeline
from graphrec.settings.data import DataOptions


@dataclass(frozen=True)
class Dataset:
    """A log in its parts. A model knows only the ids of the training part."""

    name: str
    split: str  # how the test part was chosen, such as `time` or `given test file`
    train: Events
    test: Events | None  # in its own numbering; None if it was left unopened
    whole: Events | None = None  # all rows, if a refit may learn the test part too
    cut: int | None = None  # the instant of a split by time
    horizon: str = ""  # the length of its test part, if the user chose one
    test_is_later: bool = False  # a given test part lies wholly after the training rows
    validation: Tensor | None = None  # marks the training rows that the user has set apart
    validation_cut: int | None = None  # the instant from which those are, if they were cut by time
    sampled: int = 0  # the number of negatives for sampled ranking; 0 means full ranking
    negatives: Events | None = None  # those of the test part, if they are given
    published: dict[str, Any] = field(default_factory=dict)  # figures by model, source and metric
    options: dict[str, Any] = field(default_factory=dict)  # for more files of a named data set
    facts: dict[str, Any] = field(default_factory=dict)  # for the report, besides the sizes
    timeline: Timeline | None = None  # all of the user's own log, which can be rewound
    robots: Events | None = None  # the rows of the users that no model learns from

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
        """The training part less such rows. Only these may shape a model's defaults."""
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
        if (timeline := self.timeline) and is_prefix:
            # The timeline has the test part too, so no instant may lie beyond the rows.
            return lambda cut: timeline.at(min(cut, int(rows.columns["time"].max()) + 1))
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
