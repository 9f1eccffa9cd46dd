"""Which rows a training learns from, validates on, is tested on, and is refitted on.

A log is cut twice, here in time:

    |------------------ fit_on ------------------|- validate_on -|---- test_on ----|
    |------------------------- retrain_on -----------------------|
    |---------------------------------- refit_on ----------------------------------|

Loading has cut the test part off the training part. This module cuts validation off the training
part. It does so before any training, so that a part with nothing to score is refused early.
"""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from graphrec.core.context import FitContext
from graphrec.core.events import Events
from graphrec.core.query import HistoryIndex
from graphrec.core.split import Splitter
from graphrec.data.dataset import Dataset
from graphrec.evaluation.choice import protocol_for
from graphrec.evaluation.protocol import NothingToScore, Protocol
from graphrec.models.room import device_with_room
from graphrec.progress import OnProgress, silent
from graphrec.runs.job import TrainingJob
from graphrec.settings.base import Settings


class FitRows(NamedTuple):
    """The rows of one fit. `rewind` gives them at an earlier instant, for a model's own cuts."""

    events: Events
    rewind: Callable[[int], Events]


@dataclass(frozen=True)
class Holdout:
    """Rows that a model is scored on, and the `known` rows, whose items are masked in its lists."""

    known: Events
    held: Events
    protocol: Protocol


@dataclass(frozen=True)
class Validation(Holdout):
    """The holdout that chooses the epoch and the settings."""

    is_held: Tensor  # marks its rows among those of the training part
    is_rewound: bool  # `known` is the log as it stood at a cut, without the ids that came later


@dataclass(frozen=True, kw_only=True)
class Plan:
    """All that is decided before a model is fitted.

    Attributes:
        fit_on: The training part, less any validation.
        validate_on: None if the model has nothing to choose, or if no rows can be spared.
        retrain_on: The whole training part, which is learned with validation's choices before the
            test. None if the first fit has learned all that a tested model may.
        test_on: What the figures come from. In a job that only validates, it is `validate_on`.
        refit_on: The whole log, which the saved model learns after the test. None if the test part
            must stay unlearned.
    """

    job: TrainingJob
    data: Dataset
    settings: Settings
    device: torch.device
    ks: list[int]  # the lengths of list that are measured
    splitter: Splitter  # the way that validation is cut

    fit_on: FitRows
    validate_on: Validation | None
    retrain_on: FitRows | None
    test_on: Holdout
    refit_on: FitRows | None

    def context(self, progress: OnProgress = silent) -> FitContext:
        """Make the first fit's context, without validation. The other fits start from it too."""
        options = self.job.options
        context = FitContext(self.device, self.splitter, progress, rewind=self.fit_on.rewind)
        goes_on = self.refit_on and self.data.train_is_prefix and self.splitter.name == "time"
        kept: dict[str, Any] | None = {} if goes_on else None
        return replace(context, repeats=options.repeats, next=options.asks_next, kept=kept)

    def test_of_first_fit(self) -> Holdout:
        """Give `test_on`, or if a planned retraining was skipped, its form for `fit_on` alone."""
        if self.retrain_on and self.validate_on and self.validate_on.is_rewound:
            return _make_test(self.job, self.data, self.device, unlearned=self.validate_on)
        return self.test_on

    @cached_property
    def identity(self) -> dict[str, Any]:
        """All that two calls must have in common, for one to resume the other's work."""
        job, data, options = self.job, self.data, self.job.options
        scored = self.test_on.protocol.counted.fingerprint()
        return {
            "model": job.model,
            **describe_settings(self.settings),
            "data": data.rows.fingerprint(),
            "events": data.rows.checksums(),
            "features": data.feature_checksums(),
            "split": [data.split, options.split_seed, data.sampled, scored],
            "validation_split": self.splitter.name,
            "categorical_cols": list(data.train.categorical),
            "question": [options.repeats, data.cut, data.horizon],
            "target": list(options.target_kinds) or None,
            "next": options.asks_next or None,
            "monitor": options.monitored or None,
            "validation part or relations": data.further_checksums() or None,
            "k": self.ks,
            "validate": job.validate,
            "rewinds": job.rewinds,
            "refit": job.refit and not job.validate,
        }


def make_plan(job: TrainingJob, data: Dataset, device: torch.device, or_cpu: bool = False) -> Plan:
    """Decide the settings and the rows of each stage. `or_cpu` lets a large model leave the GPU."""
    settings, options = job.settings_for(data), job.options
    refits = job.refit and not job.validate
    if or_cpu:
        largest = data.rows if refits else data.train
        device = device_with_room(job.model_class, settings, largest, device)

    validation, test = make_holdouts(job, data, device, settings.needs_validation)

    training_part = FitRows(data.train, data.rewinder(data.train, options, data.train_is_prefix))
    fit_on, retrain_on, refit_on = training_part, None, None
    if validation:
        is_prefix = validation.is_rewound and data.train_is_prefix
        fit_on = FitRows(validation.known, data.rewinder(validation.known, options, is_prefix))
    # Validation that the user gave is never learned, so that figures compare with other toolkits'.
    if validation and data.validation is None and not job.validate:
        retrain_on = training_part
    if refits and data.whole is not None:
        refit_on = FitRows(data.whole, data.rewinder(data.whole, options, is_prefix=True))

    return Plan(
        job=job,
        data=data,
        settings=settings,
        device=device,
        ks=job.ks or data.usual_cutoffs,
        splitter=data.validation_splitter(options),
        fit_on=fit_on,
        validate_on=validation,
        retrain_on=retrain_on,
        test_on=test,
        refit_on=refit_on,
    )


def make_holdouts(
    job: TrainingJob, data: Dataset, device: torch.device, model_validates: bool = False
) -> tuple[Validation | None, Holdout]:
    """Make the validation part, if the user or the model wants one, and the test."""
    user_validates = job.validate or data.validation is not None
    validation = None
    if user_validates or model_validates:
        try:
            validation = cut_validation(job, data, device)
        except NothingToScore:
            if user_validates:
                raise
    if validation and job.options.monitored:
        validation.protocol.watch(job.options.monitored)
    if validation and job.validate:
        return validation, validation

    unlearned = None if data.validation is None else validation
    test = _make_test(job, data, device, unlearned)
    test.protocol.warn_of_overlap()
    return validation, test


def _make_test(
    job: TrainingJob, data: Dataset, device: torch.device, unlearned: Validation | None
) -> Holdout:
    """Prepare the test, for a model that has learned the training part less any `unlearned`."""
    assert data.test is not None
    known, held = data.train, data.test
    if unlearned and unlearned.is_rewound:  # the model lacks the ids that came after the cut
        known, _ = known_to_first_fit(unlearned, data.train)
        if not (job.options.repeats or job.options.asks_next) and held.label is None:
            held = held.without(data.train)  # `known` lacks some pairs that are no longer new
    history = HistoryIndex(known, device, data.cut)
    return make_holdout(job, history, held, data.negatives or data.sampled)


def cut_validation(job: TrainingJob, data: Dataset, device: torch.device) -> Validation:
    """Cut validation off the training part, and prepare to score it."""
    train, split = data.train, data.validation_split(job.options)
    known = data.train_before(split, job.options) if job.rewinds else train.select(split.train)
    is_rewound = split.cut is not None and job.rewinds
    if is_rewound and not len(known):
        raise NothingToScore("No rows are left to learn from before the validation part.")

    history = HistoryIndex(known, device, split.cut)
    holdout = make_holdout(job, history, train.select(split.held), data.sampled)
    return Validation(known, holdout.held, holdout.protocol, split.held, is_rewound)


def make_holdout(
    job: TrainingJob, history: HistoryIndex, held: Events, negatives: Events | int
) -> Holdout:
    """Prepare to score `held`, for users who are known to have the events of `history`."""
    options = job.options
    protocol = protocol_for(
        history.seeing(job.model_class.reads_all_kinds(history.events)),
        held,
        negatives=negatives,
        seed=options.split_seed,
        repeats=options.repeats,
        asks_next=options.asks_next,
    )
    return Holdout(history.events, held, protocol)


def known_to_first_fit(validation: Validation | None, train: Events) -> tuple[Events, Tensor]:
    """Give the training part in the first fit's numbering, and mark the rows that it learned."""
    if validation is None:
        return train, torch.ones(len(train), dtype=torch.bool)
    if not validation.is_rewound:
        return train, ~validation.is_held

    learned = validation.known
    later = validation.held.numbered_like(learned)
    later = later.select((later.user < len(learned.users)) & (later.item < len(learned.items)))
    known = learned.append(replace(later, users=learned.users, items=learned.items))
    return known, torch.arange(len(known)) < len(learned)


def describe_settings(settings: Settings) -> dict[str, Any]:
    """Give settings as JSON values, in which a tuple is a list."""
    return json.loads(json.dumps(asdict(settings)))
