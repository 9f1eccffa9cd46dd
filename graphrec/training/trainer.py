"""The one training loop."""

import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphrec.core.context import FitContext, History
from graphrec.core.state import load_state
from graphrec.errors import GraphrecError, option
from graphrec.ops.machine import is_huge, pick_dtype, reusing_memory
from graphrec.ops.seeds import seeded
from graphrec.progress import Progress
from graphrec.training.division import divide
from graphrec.training.objective import Trainable
from graphrec.training.optimizer import Optimizer
from graphrec.training.sampler import Sampler

# Adam's steps are bounded, so a run that blows up may never reach infinity.
_DIVERGED_LOSS, _DIVERGED_WEIGHT = 1e3, 1e4
_WARM_SHARE = 0.4


class Trainer:
    """Fits a model along its schedule, stopping early if validation stalls or a refit says so.

    A model that is `warm` has been trained before, and gets a whole schedule that is shorter.
    """

    def __init__(
        self, model: Trainable, sampler: Sampler, context: FitContext, warm: bool = False
    ) -> None:
        self.model, self.settings, self.context = model, model.settings, context
        self.device = model.embedding.device
        self.sampler = sampler.to(self.device)
        self.epochs = (context.replay and context.replay.kept_epoch) or self.settings.epochs
        if warm:
            self.epochs = math.ceil(_WARM_SHARE * self.epochs)
        scheduled = self.epochs if warm else self.settings.epochs
        self.dtype = pick_dtype(self.settings.precision, self.device)
        # Blocks that are kept for reuse leave gaps, which raise the peak by half.
        self.allocator = nullcontext if is_huge(model.embedding) else reusing_memory
        self.division = divide(model)
        self.optimizer = Optimizer(model, scheduled * sampler.steps)
        self.history = History()
        self.best: dict[str, Tensor] = {}

    def fit(self, after_epoch: Callable[["Trainer"], None] | None = None) -> History:
        """Leave the model with the weights to keep. Ctrl-C ends early, with the best so far."""
        history, team = self.history, self.division.team
        history.sampler = str(self.sampler)
        if self.dtype == torch.bfloat16:  # otherwise, that of the epochs before a resume stands
            history.precision = "bfloat16"
        team.require_same(self.dtype, "their arithmetic", f"Add {option('precision', 'float32')}.")
        team.require_same(len(history.curve), "their checkpoints", f"All need one {option('out')}.")
        try:
            with self.allocator():
                while not self.finished():
                    self._run_epoch()
                    if after_epoch:
                        after_epoch(self)
        except KeyboardInterrupt:
            history.interrupted = self.context.outcome.interrupted = True
        history.kept_epoch = len(history.curve)
        if self.best and (self.settings.patience or history.interrupted):
            load_state(self.model, self.best)
            history.kept_epoch = history.best_epoch
        self._require_stable(0.0)
        self.model.zero_grad()
        self.optimizer.inner.state.clear()  # room for the whole table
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

    def _run_epoch(self) -> None:
        started = time.perf_counter()
        history, steps = self.history, self.sampler.steps
        epoch = len(history.curve) + 1
        # Seeds depend on the epoch alone, so a checkpoint needs no random state.
        seeds = np.random.SeedSequence([self.settings.seed, epoch]).generate_state(2).tolist()
        generator = torch.Generator(self.device).manual_seed(seeds[1])

        self.model.train()
        total = torch.zeros((), dtype=torch.float64, device=self.device)
        with seeded(seeds[0], self.device):
            self.model.prepare(epoch)
            for done, batch in enumerate(self.sampler.epoch(generator), 1):
                step = (epoch - 1) * steps + done
                total += self.step(step - 1, batch)
                self.division.team.heed_interrupt()
                note = self._note(epoch, total / done)
                self.context.progress(Progress(self.context.name, step, self.epochs * steps, note))
        loss, figures = total.item() / steps, {}
        self._require_stable(loss)

        validate = self.context.validate
        if validate and (epoch % self.settings.check_every == 0 or epoch == self.epochs):
            with self.division.whole_model():
                figures = validate(self.model.frozen())
        seconds = time.perf_counter() - started
        history.curve.append({"epoch": epoch, "loss": loss, **figures, "seconds": seconds})
        if figures:
            history.watched = name = next(iter(figures))
            if not self.best or figures[name] > self._best_figure():
                self.best = {key: value.clone() for key, value in self.model.state_dict().items()}
                history.best_epoch = epoch

    def _best_figure(self) -> float:
        return self.history.curve[self.history.best_epoch - 1][self.history.watched]

    def _note(self, epoch: int, loss: Tensor) -> str:
        history, parts = self.history, [f"epoch {epoch}/{self.epochs}"]
        if loss.is_cpu:
            parts.append(f"loss {loss:.4f}")
        elif history.curve:  # reading this epoch's would make every step wait for the GPU
            parts.append(f"loss {history.curve[-1]['loss']:.4f}")
        if self.best:
            parts.append(f"best validation {history.watched} {self._best_figure():.4f}")
        return ", ".join(parts)

    def _require_stable(self, loss: float) -> None:
        extremes = [end for w in self.model.parameters() for end in w.detach().aminmax()]
        largest = torch.stack(extremes).abs().max()
        largest = self.division.team.max_(largest.nan_to_num(torch.inf, torch.inf))
        if not (loss < _DIVERGED_LOSS and largest < _DIVERGED_WEIGHT):
            raise GraphrecError(
                f"Training diverged (loss {loss:.3g}, largest weight {largest:.3g}), so nothing "
                f"was saved. Lower {option('lr')} from {self.settings.lr:g}."
            )
