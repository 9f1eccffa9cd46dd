"""Which rows a training learns from, validates on, is tested on, and is refitted on.

A log is cut twice, here in time:

    |------------------ fit_on ------------------|- validate_on -|---- test_on ----|
    |------------------------- retrain_on -----------------------|
    |---------------------------------- refit_on ----------------------------------|

Loading has cut the test part off the training part. This module cuts validation off the training
part. It does so before any training, so that a part with nothing to score is refused early.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.query import HistoryIndex
from graphrec.core.split import Splitter
from graphrec.data.dataset import Dataset
from graphrec.evaluation.choice import protocol_for
from graphrec.evaluation.protocol import NothingToScore, Protocol
from graphrec.models.room import device_with_room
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
    """The holdout that chooses the epoch and the settings.

    Attributes:
        is_held: Marks its rows among those of the training part.
        is_rewound: Whether `known` is the log as it stood at a cut in time. It then has a numbering
            of its own, which lacks the users and items that came later.
    """

    is_held: Tensor
    is_rewound: bool


@dataclass(frozen=True, kw_only=True)
class Plan:
    """All that is decided before a model is fitted.

    Attributes:
        ks: The lengths of list that are measured.
        splitter: The way that validation is cut.
        fit_on: The training part, less any validation.
        validate_on: None if the model has nothing to choose, or if no rows can be spared.
        retrain_on: The whole training part, which is learned with validation's choices before the
            test. None if the first fit has learned all that a tested model may.
        may_skip_retraining: Whether a first fit that used validation is tested as it is.
        test_on: What the figures come from. In a job that only validates, it is `validate_on`.
        refit_on: The whole log, which the saved model learns after the test. None if the test part
            must stay unlearned.
    """

    job: TrainingJob
    data: Dataset
    settings: Settings
    device: torch.device
    ks: list[int]
    splitter: Splitter

    fit_on: FitRows
    validate_on: Validation | None
    retrain_on: FitRows | None
    may_skip_retraining: bool
    test_on: Holdout
    refit_on: FitRows | None

    def test_of_first_fit(self) -> Holdout:
        """Give the test for a model that was not retrained, and so has learned only `fit_on`."""
        if self.retrain_on is None:
            return self.test_on
        return _adapted_to(self.validate_on, self.test_on, self.job, self.data)

    def identity(self) -> dict[str, Any]:
        """List what must stay the same about the data, for a training or a search to be resumed."""
        data, options = self.data, self.job.options
        scored = self.test_on.protocol.counted.fingerprint()
        return {
            "data": data.rows.fingerprint(),
            "events": data.rows.checksums(),
            "features": data.feature_checksums(),
            "split": [data.split, options.split_seed, data.sampled, scored],
            "validation_split": self.splitter.name,
            "categorical_cols": list(data.train.categorical),
            "question": [options.repeats, data.cut, data.horizon],
            "monitor": options.monitored or None,
            "validation part or relations": data.further_checksums() or None,
            "k": self.ks,
            "validate": self.job.procedure.validate,
            "rewinds": self.job.rewinds,
        }


def make_plan(job: TrainingJob, data: Dataset, device: torch.device, or_cpu: bool = False) -> Plan:
    """Decide the settings and the rows of each stage. `or_cpu` lets a large model leave the GPU."""
    procedure, options = job.procedure, job.options
    settings = job.settings_for(data)
    refits = procedure.refit and not procedure.validate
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
    if validation and data.validation is None and not procedure.validate:
        retrain_on = training_part
    if refits and data.whole is not None:
        refit_on = FitRows(data.whole, data.rewinder(data.whole, options, is_prefix=True))

    return Plan(
        job=job,
        data=data,
        settings=settings,
        device=device,
        ks=procedure.ks or data.usual_cutoffs,
        splitter=data.validation_splitter(options),
        fit_on=fit_on,
        validate_on=validation,
        retrain_on=retrain_on,
        # Where the test part is never learned, retraining is the last fit, and so is the refit.
        may_skip_retraining=data.whole is None and not procedure.refit,
        test_on=test,
        refit_on=refit_on,
    )


def make_holdouts(
    job: TrainingJob, data: Dataset, device: torch.device, model_validates: bool = False
) -> tuple[Validation | None, Holdout]:
    """Make the validation part, if the user or the model wants one, and the test."""
    user_validates = job.procedure.validate or data.validation is not None
    validation = None
    if user_validates or model_validates:
        try:
            validation = cut_validation(job, data, device)
        except NothingToScore:
            if user_validates:
                raise
    if validation and job.options.monitored:
        validation.protocol.watch(job.options.monitored)
    if validation and job.procedure.validate:
        return validation, validation

    assert data.test is not None
    history = HistoryIndex(data.train, device, data.cut)
    test = make_holdout(job, history, data.test, data.negatives or data.sampled)
    test.protocol.warn_of_overlap()
    if data.validation is not None:  # there is no retraining, so the first fit is tested
        test = _adapted_to(validation, test, job, data)
    return validation, test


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
        history, held, negatives=negatives, seed=options.split_seed, repeats=options.repeats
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


def _adapted_to(
    validation: Validation | None, test: Holdout, job: TrainingJob, data: Dataset
) -> Holdout:
    """Adapt the test to a first fit that lacks the users and items of the validation part."""
    if validation is None or not validation.is_rewound:
        return test
    known, _ = known_to_first_fit(validation, data.train)
    held = test.held
    if not job.options.repeats and held.label is None:
        held = held.without(data.train)  # `known` lacks some of the pairs that are no longer new
    history = HistoryIndex(known, test.protocol.past.device, data.cut)
    return make_holdout(job, history, held, data.negatives or data.sampled)
