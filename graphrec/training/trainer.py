"""The one training loop."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphrec.errors import GraphrecError
from graphrec.models.base import Scorer
from graphrec.ops.machine import pick_dtype, reusing_memory
from graphrec.progress import OnProgress, Progress, silent
from graphrec.settings.models import TrainedSettings
from graphrec.training.objective import Objective
from graphrec.training.optimizer import Optimizer

# Adam's steps are bounded, so a run that blows up may never reach infinity.
_DIVERGED_LOSS, _DIVERGED_WEIGHT = 1e3, 1e4

Validate = Callable[[Scorer], dict[str, float]]  # the first figure is watched; higher is better


@dataclass
class History:
    """How training went. `curve` has a row for each finished epoch."""

    curve: list[dict[str, Any]] = field(default_factory=list)
    watched: str = ""
    best_epoch: int = 0  # by validation; 0 before the first check
    kept_epoch: int = 0
    interrupted: bool = False
    chosen: dict[str, float] = field(default_factory=dict)  # what else validation picked

    def best_figure(self) -> float:
        return self.curve[self.best_epoch - 1][self.watched]


class Trainer:
    """Fits a model for `epochs` of its schedule, stopping early if `validate` stalls."""

    def __init__(
        self,
        objective: Objective,
        settings: TrainedSettings,
        validate: Validate | None = None,
        epochs: int | None = None,
    ) -> None:
        self.objective, self.settings, self.validate = objective, settings, validate
        self.model, self.epochs = objective.model, epochs or settings.epochs
        self.device = self.model.embedding.device
        self.dtype = pick_dtype(settings.precision, self.device)
        self.optimizer = Optimizer(self.model, settings, settings.epochs * objective.steps)
        self.history = History()
        self.best: dict[str, Tensor] = {}

    def fit(
        self,
        stage: str = "Training",
        progress: OnProgress = silent,
        after_epoch: Callable[["Trainer"], None] | None = None,
    ) -> History:
        """Leave the model with the weights to keep. Ctrl-C ends early, with the best so far."""
        history = self.history
        try:
            with reusing_memory():
                while not self.finished():
                    self._run_epoch(stage, progress)
                    if after_epoch:
                        after_epoch(self)
        except KeyboardInterrupt:
            history.interrupted = True
        history.kept_epoch = len(history.curve)
        if self.best and (self.settings.patience or history.interrupted):
            self.model.load_state_dict(self.best)
            history.kept_epoch = history.best_epoch
        self._require_stable(0.0)
        self.model.zero_grad()
        return history

    def finished(self) -> bool:
        """Whether the schedule is over, or validation has stalled for too long."""
        epoch, allowed = len(self.history.curve), self.settings.patience * self.settings.check_every
        stalled = bool(self.best) and 0 < allowed <= epoch - self.history.best_epoch
        return stalled or epoch >= self.epochs

    def _run_epoch(self, stage: str, progress: OnProgress) -> None:
        started = time.perf_counter()
        history, steps = self.history, self.objective.steps
        epoch = len(history.curve) + 1
        # Seeds depend on the epoch alone, so a checkpoint needs no random state.
        seeds = np.random.SeedSequence([self.settings.seed, epoch]).generate_state(2).tolist()
        torch.manual_seed(seeds[0])
        generator = torch.Generator(self.device).manual_seed(seeds[1])

        self.model.train()
        total = 0.0
        for done, batch in enumerate(self.objective.epoch(generator), 1):
            step = (epoch - 1) * steps + done
            loss, uses = self.objective.loss(batch, self.dtype)
            loss.backward()
            self.optimizer.step(step - 1, uses)
            total += loss.item()
            note = f"epoch {epoch}/{self.epochs}, loss {total / done:.4f}{self._best_note()}"
            progress(Progress(stage, step, self.epochs * steps, note))
        self._require_stable(total / steps)

        due = epoch % self.settings.check_every == 0 or epoch == self.epochs
        figures = self.validate(self.model.scorer()) if self.validate and due else {}
        seconds = time.perf_counter() - started
        history.curve.append({"epoch": epoch, "loss": total / steps, **figures, "seconds": seconds})
        if figures:
            history.watched = name = next(iter(figures))
            if not self.best or figures[name] > history.best_figure():
                self.best = {key: value.clone() for key, value in self.model.state_dict().items()}
                history.best_epoch = epoch

    def _best_note(self) -> str:
        history = self.history
        return (
            f", best validation {history.watched} {history.best_figure():.4f}" if self.best else ""
        )

    def _require_stable(self, loss: float) -> None:
        largest = torch.stack([w.detach().abs().max() for w in self.model.parameters()]).max()
        if not (loss < _DIVERGED_LOSS and largest < _DIVERGED_WEIGHT):
            raise GraphrecError(
                f"Training diverged (loss {loss:.3g}, largest weight {largest:.3g}), so nothing "
                f"was saved. Try a --lr below {self.settings.lr:g}."
            )
