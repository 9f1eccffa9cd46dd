"""Which rows are learned from, which choose the epoch, and which are measured."""

import logging
import time
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from graphrec.core.graph import Interactions
from graphrec.data import splits
from graphrec.data.dataset import Dataset
from graphrec.data.examples import Examples, Rows, positives
from graphrec.evaluation.labelled import LabelledRows
from graphrec.evaluation.protocol import FullRanking, Measurement, NothingToScore, Protocol
from graphrec.evaluation.sampled import SampledRanking
from graphrec.models.base import Model
from graphrec.models.field_model import FieldModel
from graphrec.models.popularity import popularity
from graphrec.runs.report import describe_training
from graphrec.store.folder import Contents
from graphrec.training.fitting import Fitter
from graphrec.training.trainer import History

logger = logging.getLogger(__name__)


def choose_protocol(
    known: Interactions,
    held: Rows,
    device: torch.device,
    negatives: Interactions | int,
    seed: int,
    rate: float,
) -> Protocol:
    """The protocol that fits the held-out rows. `rate` is the share of 1s in labelled training."""
    if isinstance(held, Examples):
        return LabelledRows(known, rate, held, device)
    if negatives:
        return SampledRanking(known, held, device, negatives, seed)
    return FullRanking(known, held, device)


def warn_of_overlap(protocol: Protocol) -> None:
    if isinstance(protocol, FullRanking) and protocol.facts["already_seen"]:
        logger.warning(
            "%d of %d test interactions are also in the training data, and are not scored.",
            protocol.facts["already_seen"],
            len(protocol.held),
        )


class Measured(NamedTuple):
    model: Model
    learned: Rows
    history: History
    measurement: Measurement
    train_seconds: float


class Plan:
    """Train, measure and refit, in an order that keeps the test part from steering anything."""

    def __init__(
        self,
        data: Dataset,
        fitter: Fitter,
        ks: list[int] | None,
        seed: int,
        validate: bool,
        refit: bool,
    ) -> None:
        self.data, self.seed, self.device = data, seed, fitter.device
        self.ks = ks or data.usual_cutoffs
        self.validate, self.refit = validate, refit and not validate
        # A published validation part is never learned from, so that figures stay comparable.
        set_apart = data.validation is not None
        self.known: Rows
        self.rows, self.validation = data.train, None
        if validate or set_apart or fitter.settings.needs_validation:
            cut = self._validation_cut()
            rows, self.held = data.train.select(~cut), data.train.select(cut)
            with suppress(*(() if validate else (NothingToScore,))):  # too few rows to spare any
                self.rows, self.validation = rows, self._protocol(rows, self.held, data.sampled)

        # Once it has chosen the epoch, validation is learned too, so that the model is measured on
        # the same rows as its baselines. With a test part that stays apart, that is the refit.
        may_retrain = self.validation and not (validate or set_apart)
        self.retrain = bool(may_retrain and (refit or data.whole is not None))

        # Built now, so that a test part with nothing to score is refused before any training.
        if validate and self.validation:
            self.known, self.protocol = self.rows, self.validation
        else:
            assert data.test is not None
            self.known, self.held = data.train, data.test
            self.protocol = self._protocol(data.train, data.test, data.negatives or data.sampled)
            warn_of_overlap(self.protocol)

    def _validation_cut(self) -> Tensor:
        rows = self.data.train
        if self.data.validation is not None:
            return self.data.validation
        if isinstance(rows, Examples):
            return splits.random_rows(rows.labels, splits.VALIDATION_SHARE, self.seed + 1)
        if self.data.sampled:
            return splits.leave_one_out(rows, self.seed + 1)
        return splits.validation_tenth(rows, self.seed)

    def _protocol(self, known: Rows, held: Rows, negatives: Interactions | int) -> Protocol:
        rate = known.labels.double().mean().item() if isinstance(known, Examples) else 0.0
        return choose_protocol(positives(known), held, self.device, negatives, self.seed, rate)

    def identity(self, fitter: Fitter) -> dict[str, Any]:
        """What must stay the same, besides the settings, for a training to be resumed."""
        return {
            "data": self.data.rows.fingerprint(),
            "features": self.data.feature_checksums(),
            "split": [self.data.split, self.seed, self.data.sampled, self.held.fingerprint()],
            "categorical_cols": list(fitter.categorical),
            "k": self.ks,
            "validate": self.validate,
            "refit": self.refit,
        }

    def measure(self, fitter: Fitter) -> Measured:
        """Fit the model that is measured, and measure it."""
        started, learned = time.perf_counter(), self.rows
        check = self.validation.check if self.validation else None
        model, history = fitter.fit("Training", learned, check)
        if self.retrain and (again := self._again(fitter, "Retraining", self.data.train, history)):
            model, learned = again, self.data.train
        scorer, seconds = model.scorer(), time.perf_counter() - started
        fallback = self._fallback(self.known)
        measurement = self.protocol.measure(scorer, self.ks, fallback, fitter.progress)
        return Measured(model, learned, history, measurement, seconds)

    def _fallback(self, rows: Rows) -> Tensor:
        return popularity(positives(rows), recent=self.data.split == "time")

    def carry_out(self, fitter: Fitter, heading: dict[str, Any]) -> tuple[Model, Contents]:
        data, seen, known = self.data, self.data.train, self.known
        model, learned, history, measurement, _ = self.measure(fitter)
        whole = data.whole if self.refit else None
        if whole and (again := self._again(fitter, "Refitting", whole, history)):
            model, learned, seen, known = again, whole, whole, whole

        if history.interrupted:
            logger.warning("Interrupted. The model is the best one so far.")
        spent = learned is data.whole
        report = heading | measurement.figures
        report["protocol"] |= self.protocol.facts | {"k": self.ks, "before_refit": spent}
        refitted = learned is data.rows and learned is not self.rows
        report["training"] = describe_training(fitter, history, refitted)
        return model, Contents(
            report,
            history.curve,
            seen=positives(seen),
            trained=positives(learned).by_user().contains(*positives(seen).pairs),
            fallback=self._fallback(known),
            held_out=None if spent else self.held,
            negatives=None if spent else self.protocol.negatives,
            schema=model.schema if isinstance(model, FieldModel) else None,
            row_hashes=seen.hashes() if isinstance(seen, Examples) else None,
        )

    def _again(self, fitter: Fitter, stage: str, rows: Rows, history: History) -> Model | None:
        """A model on `rows`, stopped at the epoch that validation chose; None after Ctrl-C."""
        if history.interrupted:
            return None
        try:
            model, again = fitter.fit(stage, rows, like=history)
            history.interrupted = again.interrupted
        except KeyboardInterrupt:
            history.interrupted = True
            return None
        return None if history.interrupted else model
