"""Saving a trainer between epochs, so that a killed run can go on to the same result."""

import json
import logging
import math
import time
from dataclasses import asdict
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from graphrec.core.context import History
from graphrec.core.state import load_state, restored_state, stored_state
from graphrec.errors import GraphrecError, starting_afresh
from graphrec.files import staged
from graphrec.training.trainer import Trainer

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_SAVES = 5.0


class Checkpoint:
    """One file that holds one trainer's weights, best weights, optimiser and history.

    It is the same for any number of processes. The first one writes it, and all read it.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.saved_at = -math.inf
        self.failing = False

    def save_if_due(self, trainer: Trainer) -> None:
        division, team = trainer.division, trainer.division.team
        due = trainer.finished() or time.monotonic() - self.saved_at >= _SECONDS_BETWEEN_SAVES
        if not team.max_(torch.tensor(int(due))):
            return
        parts = {
            "model": stored_state(trainer.model.state_dict()),
            "best": stored_state(trainer.best),
            "optimizer": trainer.optimizer.state(),
        }
        whole = (
            (f"{part}/{name}", division.joined(tensor))
            for part in parts
            for name, tensor in parts[part].items()
        )
        tensors = {key: tensor for key, tensor in whole if team.first}
        if team.first:
            self._write(tensors, json.dumps(asdict(trainer.history)))
        self.saved_at = time.monotonic()

    def _write(self, tensors: dict[str, torch.Tensor], history: str) -> None:
        """A checkpoint is only a safeguard, so training goes on without one that fails."""
        try:
            with staged(self.path) as draft:
                draft.touch()
                usual = draft.stat().st_mode
                save_file(tensors, draft, {"history": history})
                draft.chmod(usual)  # safetensors may leave it to its owner alone
        except (OSError, SafetensorError) as error:
            if not self.failing:
                logger.warning(
                    "Cannot write the checkpoint %s: %s. Training goes on. Make room there before "
                    "it ends, so that the run can be saved.",
                    *(self.path, getattr(error, "strerror", None) or error),
                )
            self.failing = True
        else:
            self.failing = False

    def restore(self, trainer: Trainer) -> None:
        """Put the trainer where the checkpoint left it, if there is one."""
        if not self.path.exists():
            return
        parts: dict[str, dict] = {"model": {}, "best": {}, "optimizer": {}}
        try:
            with safe_open(self.path, "pt", str(trainer.device)) as file:
                history = json.loads(file.metadata()["history"])
                for key in list(file.keys()):
                    part, name = key.split("/", 1)
                    parts[part][name] = trainer.division.own(file.get_tensor(key)).clone()
            load_state(trainer.model, restored_state(parts["model"]))
            trainer.optimizer.restore(parts["optimizer"])
            trainer.best, trainer.history = restored_state(parts["best"]), History(**history)
        except (torch.OutOfMemoryError, torch.AcceleratorError):
            raise
        except (SafetensorError, ValueError, LookupError, TypeError, AttributeError, RuntimeError):
            raise GraphrecError(f"{self.path} is damaged. {starting_afresh()}") from None
        logger.info("Resuming after epoch %d.", len(trainer.history.curve))
