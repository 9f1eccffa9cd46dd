"""Which rows are learned from, which choose the epoch, and which are measured."""

import copy
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.split import Split
from graphrec.data.dataset import Dataset
from graphrec.evaluation.choice import choose_protocol
from graphrec.evaluation.protocol import NothingToScore, Protocol
from graphrec.settings.data import DataOptions

FURTHER = "validation part or relations"  # a key of the identity


class Parts:
    """The parts of one run. All are made before training, so that a hopeless one is refused early.

    Attributes:
        rows: What the first fit learns from: the training part, less any validation.
        kept: Those rows, as a mask over the training part.
        renumbered: Whether `rows` are as they stood at a cut in time, with only the ids of then.
        rewinds: False only for resuming a training whose first fit had all the part's ids.
        validation: The protocol that steers the first fit, or None.
        protocol: The one whose figures are reported, with the `known` and the `held` rows.
    """

    known: Events
    protocol: Protocol

    def __init__(
        self,
        data: Dataset,
        options: DataOptions,
        device: torch.device,
        needs_validation: bool,
        ks: list[int] | None = None,
        validate: bool = False,
        rewinds: bool = True,
    ) -> None:
        self.options, self.rewinds, self.renumbered = options, rewinds, False
        self.data, self.seed, self.device = data, options.split_seed, device
        self.repeats, self.monitor = options.repeats, options.monitored
        self.fractions = options.fractions
        self.ks, self.validate = ks or data.usual_cutoffs, validate
        self.splitter = data.validation_splitter(options)
        self.rows, self.kept = data.train, torch.tensor(True).expand(len(data.train))
        self.validation: Protocol | None = None
        if validate or needs_validation or data.validation is not None:
            asked_for = validate or data.validation is not None
            with suppress(*(() if asked_for else (NothingToScore,))):  # too few rows to spare any
                self._set_validation_apart()
        if validate and self.validation:
            self.known, self.protocol = self.rows, self.validation
        else:
            assert data.test is not None
            self.known, self.held, negatives = data.train, data.test, data.negatives or data.sampled
            self.protocol = self._protocol(self.known, self.held, negatives, data.cut)
            self.protocol.warn_of_overlap()
            if data.validation is not None:
                self._test_the_first_fit()

    def for_the_first_fit(self) -> "Parts":
        """The parts with which to test a model that has learned only `rows`."""
        parts = copy.copy(self)
        if not self.validate and self.data.validation is None:
            parts._test_the_first_fit()
        return parts

    def seen_by_the_first_fit(self) -> tuple[Events, Tensor]:
        """Give the training part among the first fit's ids, and the mask of what it learns."""
        rows, train = self.rows, self.data.train
        if not self.renumbered:
            return train, self.kept
        later = train.select(~self.kept).numbered_like(rows)
        later = later.select((later.user < len(rows.users)) & (later.item < len(rows.items)))
        seen = rows.append(replace(later, users=rows.users, items=rows.items))
        return seen, torch.arange(len(seen)) < len(rows)

    def _test_the_first_fit(self) -> None:
        """A fit at a cut in time lacks the users and items that came in the validation part."""
        if self.renumbered:
            data, self.known = self.data, self.seen_by_the_first_fit()[0]
            if not self.repeats and self.held.label is None:
                self.held = self.held.without(data.train)
            negatives = data.negatives or data.sampled
            self.protocol = self._protocol(self.known, self.held, negatives, data.cut)

    def _set_validation_apart(self) -> None:
        train, held, cut = self.data.train, self.data.validation, self.data.validation_cut
        if held is None:
            held, cut = self.splitter(train, self.seed)
        rows, self.held = self._before(Split(held, cut)), train.select(held)
        self.validation = self._protocol(rows, self.held, self.data.sampled, cut)
        self.rows, self.kept, self.renumbered = rows, ~held, cut is not None and self.rewinds
        if self.monitor:
            self.validation.watch(self.monitor)

    def _before(self, split: Split) -> Events:
        train = self.data.train
        if split.cut is None or not self.rewinds:
            return train.select(split.train)
        if not len(rows := self.data.rewinder(train, self.options)(split.cut)):
            raise NothingToScore("No rows are left to learn from before the validation part.")
        return rows

    @property
    def for_baselines(self) -> Events:
        return self.rows if self.data.validation_apart else self.known

    def ranking_validation(self, positives: Events) -> tuple[Events, Protocol]:
        """Cut the training part's positives for a baseline, whether or not the model validates."""
        if self.validation and positives is self.data.train:
            return self.rows, self.validation
        held, cut = split = self.splitter(positives, self.seed)
        rows = self._before(split) if positives is self.data.train else positives.select(~held)
        return rows, self._protocol(rows, positives.select(held), self.data.sampled, cut)

    def _protocol(
        self, known: Events, held: Events, negatives: Events | int, cut: int | None
    ) -> Protocol:
        return choose_protocol(
            known, held, self.device, negatives, self.seed, cut, repeats=self.repeats
        )

    def identity(self) -> dict[str, Any]:
        """What must stay the same about the data, for a training or a search to be resumed."""
        data = self.data
        return {
            "data": data.rows.fingerprint(),
            "events": data.rows.checksums(),
            "features": data.feature_checksums(),
            "split": [data.split, self.seed, data.sampled, self.protocol.counted.fingerprint()],
            "validation_split": self.splitter.name,
            "categorical_cols": list(data.train.categorical),
            "question": [self.repeats, data.cut, data.horizon],
            "monitor": self.monitor or None,
            FURTHER: data.further_checksums() or None,
            "k": self.ks,
            "validate": self.validate,
            "rewinds": self.rewinds,
        }
