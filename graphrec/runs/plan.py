"""Which rows are learned from, which choose the epoch, and which are measured."""

import logging
from typing import Any

import torch

from graphrec.data.dataset import Dataset
from graphrec.data.interactions import Interactions
from graphrec.data.splits import validation_tenth
from graphrec.evaluation.protocol import HeldOut
from graphrec.models.base import Model
from graphrec.models.popularity import popularity
from graphrec.runs.folder import Contents
from graphrec.runs.report import describe_training
from graphrec.settings.models import Settings, TrainedSettings
from graphrec.training.fitting import Fitter
from graphrec.training.trainer import History

logger = logging.getLogger(__name__)


class Plan:
    """Train, measure and refit, in an order that keeps the test part from steering anything."""

    def __init__(
        self,
        data: Dataset,
        settings: Settings,
        ks: list[int],
        split_seed: int,
        validate: bool,
        refit: bool,
    ) -> None:
        self.data, self.ks, self.validate = data, ks, validate
        self.refit = refit and not validate
        stops_early = isinstance(settings, TrainedSettings) and settings.patience > 0
        self.trained = torch.ones(len(data.train), dtype=torch.bool)
        if validate or stops_early:
            self.trained = ~validation_tenth(data.train, split_seed)
        self.rows, self.validation = (
            data.train.select(self.trained),
            data.train.select(~self.trained),
        )
        self.split_seed = split_seed

        # Built now, so that a test part with nothing to score is refused before any training.
        self.held = self.validation if validate or data.test is None else data.test
        self.held_out = HeldOut(self.rows if validate else data.train, self.held)

    def identity(self) -> dict[str, Any]:
        """What must stay the same, besides the settings, for a training to be resumed."""
        return {
            "data": self.data.rows.fingerprint(),
            "split": [self.data.split, self.split_seed, self.held.fingerprint()],
            "k": self.ks,
            "validate": self.validate,
            "refit": self.refit,
        }

    def carry_out(self, fitter: Fitter, heading: dict[str, Any]) -> tuple[Model, Contents]:
        data, recent = self.data, self.data.split == "time"
        validation = self.validation if len(self.validation) else None
        model, history = fitter.fit("Training", self.rows, validation)
        seen, trained, refitted = data.train, self.trained, None

        # A test file stays apart for good, so the model to keep is also the one to measure.
        if data.whole is None and validation is not None:
            refitted = self._refit(fitter, data.train, history)
            if refitted is not None:
                model, trained = refitted, torch.ones_like(trained)
        fallback = popularity(self.held_out.known, recent)
        figures = self.held_out.measure(
            model.scorer(), self.ks, fitter.device, fallback, fitter.progress
        )
        held: Interactions | None = self.held
        if data.whole is not None:
            refitted = self._refit(fitter, data.whole, history)
            if refitted is not None:
                model, seen, held = refitted, data.whole, None
                trained, fallback = (
                    torch.ones(len(seen), dtype=torch.bool),
                    popularity(seen, recent),
                )

        if history.interrupted:
            logger.warning("Interrupted. The model is the best one so far.")
        report = heading | figures
        report["protocol"] = heading["protocol"] | self.held_out.counts
        report["protocol"] |= {"k": self.ks, "before_refit": held is None}
        report["training"] = describe_training(
            fitter.settings, history, fitter.device, refitted is not None
        )
        return model, Contents(report, history.curve, seen, trained, held, fallback)

    def _refit(self, fitter: Fitter, rows: Interactions, history: History) -> Model | None:
        """A model on `rows`, stopped at the epoch that validation chose; None if there is none."""
        if not self.refit or history.interrupted:
            return None
        try:
            model, again = fitter.fit("Refitting", rows, epochs=history.kept_epoch)
            history.interrupted = again.interrupted
        except KeyboardInterrupt:
            history.interrupted = True
            return None
        return None if history.interrupted else model
