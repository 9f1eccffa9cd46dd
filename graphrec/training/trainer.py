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
from graphrec.training.division import divide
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
        self.division = divide(objective)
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
        history, team = self.history, self.division.team
        team.require_same(self.dtype, "their arithmetic", "Add --set precision=float32.")
        team.require_same(len(history.curve), "their checkpoints", "All must see the same --out.")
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
        self.model.embedding.data = self.division.joined(self.model.embedding.data)
        return history

    def finished(self) -> bool:
        """Whether the schedule is over, or validation has stalled for too long."""
        epoch, allowed = len(self.history.curve), self.settings.patience * self.settings.check_every
        stalled = bool(self.best) and 0 < allowed <= epoch - self.history.best_epoch
        return stalled or epoch >= self.epochs

    def step(self, number: int, batch: Any) -> Tensor:
        """Learn from one batch, and give its loss."""
        loss, uses = self.division.backward(batch, self.dtype)
        self.optimizer.step(number, uses)
        return loss

    def _run_epoch(self, stage: str, progress: OnProgress) -> None:
        started = time.perf_counter()
        history, steps = self.history, self.objective.steps
        epoch = len(history.curve) + 1
        # Seeds depend on the epoch alone, so a checkpoint needs no random state.
        seeds = np.random.SeedSequence([self.settings.seed, epoch]).generate_state(2).tolist()
        torch.manual_seed(seeds[0])
        generator = torch.Generator(self.device).manual_seed(seeds[1])

        self.model.train()
        total = torch.zeros((), dtype=torch.float64, device=self.device)
        for done, batch in enumerate(self.objective.epoch(generator), 1):
            step = (epoch - 1) * steps + done
            total += self.step(step - 1, batch)
            progress(Progress(stage, step, self.epochs * steps, self._note(epoch, total / done)))
        loss, figures = total.item() / steps, {}
        self._require_stable(loss)

        if self.validate and (epoch % self.settings.check_every == 0 or epoch == self.epochs):
            with self.division.whole_model():
                figures = self.validate(self.model.scorer())
        seconds = time.perf_counter() - started
        history.curve.append({"epoch": epoch, "loss": loss, **figures, "seconds": seconds})
        if figures:
            history.watched = name = next(iter(figures))
            if not self.best or figures[name] > history.best_figure():
                self.best = {key: value.clone() for key, value in self.model.state_dict().items()}
                history.best_epoch = epoch

    def _note(self, epoch: int, loss: Tensor) -> str:
        history, parts = self.history, [f"epoch {epoch}/{self.epochs}"]
        if loss.is_cpu:
            parts.append(f"loss {loss:.4f}")
        elif history.curve:  # reading this epoch's would make every step wait for the GPU
            parts.append(f"loss {history.curve[-1]['loss']:.4f}")
        if self.best:
            parts.append(f"best validation {history.watched} {history.best_figure():.4f}")
        return ", ".join(parts)

    def _require_stable(self, loss: float) -> None:
        largest = torch.stack([w.detach().abs().max() for w in self.model.parameters()]).max()
        largest = self.division.team.max_(largest.nan_to_num(torch.inf, torch.inf))
        if not (loss < _DIVERGED_LOSS and largest < _DIVERGED_WEIGHT):
            raise GraphrecError(
                f"Training diverged (loss {loss:.3g}, largest weight {largest:.3g}), so nothing "
                f"was saved. Try a --lr below {self.settings.lr:g}."
            )
