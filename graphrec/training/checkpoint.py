"""Saving a trainer between epochs, so that a killed run can go on to the same result."""

import glob
import json
import logging
import math
import secrets
import shutil
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open

from graphrec.core.context import History
from graphrec.core.state import load_state, restored_state, stored_state, write_state
from graphrec.errors import DamagedCheckpoint, starting_afresh
from graphrec.files import staged
from graphrec.training.trainer import Trainer

logger = logging.getLogger(__name__)

_SECONDS_BETWEEN_SAVES = 5.0


class Checkpoint:
    """One file that holds one trainer's weights, best weights, optimiser and history.

    Processes that divide the table evenly each write their own columns, into a folder that the file
    names. Any number of processes can read it.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.saved_at = -math.inf
        self.failing = False

    def save_if_due(self, trainer: Trainer) -> None:
        team = trainer.division.team
        due = trainer.finished() or time.monotonic() - self.saved_at >= _SECONDS_BETWEEN_SAVES
        if not team.max_(torch.tensor(int(due))):
            return
        parts = {
            "model": stored_state(trainer.model.state_dict()),
            "best": stored_state(trainer.best),
            "optimizer": trainer.optimizer.state(),
        }
        tensors = {f"{part}/{name}": x for part in parts for name, x in parts[part].items()}
        try:
            self._write(tensors, trainer)
            self.failing = False
        except (OSError, SafetensorError) as error:
            # A checkpoint is only a safeguard, so training goes on without one that fails.
            if not self.failing:
                logger.warning(
                    "Cannot write the checkpoint %s: %s. Training goes on. Make room there before "
                    "it ends, so that the run can be saved.",
                    *(self.path, getattr(error, "strerror", None) or error),
                )
            self.failing = True
        self.saved_at = time.monotonic()

    def _write(self, tensors: dict[str, torch.Tensor], trainer: Trainer) -> None:
        division, team = trainer.division, trainer.division.team
        notes = {"history": json.dumps(asdict(trainer.history))}
        shards = team.first_says(f"{self.path.stem}.shards-{secrets.token_hex(4)}")
        if division.sharers.size > 1:
            from graphrec.training.shards import save_shards

            tables = {key: tensors.pop(key) for key in list(tensors) if tensors[key].dim() == 2}
            try:
                save_shards(tables, self.path.with_name(shards), team)
            except OSError:
                shutil.rmtree(self.path.with_name(shards), ignore_errors=True)
                raise
            shapes = {key: [len(x), x.size(1) * team.size] for key, x in tables.items()}
            notes |= {"shards": shards, "shapes": json.dumps(shapes)}
        whole = ((key, division.joined(tensor)) for key, tensor in tensors.items())
        tensors = {key: tensor for key, tensor in whole if team.first}
        if not team.first:
            return
        with staged(self.path) as draft:
            write_state(tensors, draft, notes)
        for folder in self.path.parent.glob(f"{glob.escape(self.path.stem)}.shards-*"):
            if folder.name != shards:
                shutil.rmtree(folder, ignore_errors=True)

    def _read(self, trainer: Trainer) -> tuple[dict[str, torch.Tensor], dict]:
        """Read this process's part of each tensor, and the history."""
        division, sharers = trainer.division, trainer.division.sharers
        with safe_open(self.path, "pt", str(trainer.device)) as file:
            notes = file.metadata()
            tensors = {key: division.own(file.get_tensor(key)).clone() for key in list(file.keys())}
        if "shards" in notes:
            from graphrec.training.shards import load_shards

            folder, shapes = self.path.with_name(notes["shards"]), json.loads(notes["shapes"])
            for key, table in load_shards(shapes, folder, sharers, trainer.device).items():
                tensors[key] = table if sharers.size > 1 else division.own(table)
        return tensors, json.loads(notes["history"])

    def restore(self, trainer: Trainer) -> None:
        """Put the trainer where the checkpoint left it, if there is one."""
        if not self.path.exists():
            return
        parts: dict[str, dict] = {"model": {}, "best": {}, "optimizer": {}}
        try:
            tensors, history = self._read(trainer)
            for key, tensor in tensors.items():
                part, name = key.split("/", 1)
                parts[part][name] = tensor
            load_state(trainer.model, restored_state(parts["model"]))
            trainer.optimizer.restore(parts["optimizer"])
            trainer.best, trainer.history = restored_state(parts["best"]), History(**history)
        except (torch.OutOfMemoryError, torch.AcceleratorError):
            raise
        except (SafetensorError, ValueError, LookupError, TypeError, AttributeError, RuntimeError):
            raise DamagedCheckpoint(f"{self.path} is damaged. {starting_afresh()}") from None
        logger.info("Resuming after epoch %d.", len(trainer.history.curve))


def fit_resumably(
    trainer: Trainer, after_epoch: Callable[[History], None] | None = None
) -> History:
    """Fit from the context's checkpoint, if it has one, and tell the context of each epoch.

    `after_epoch` runs before each checkpoint, which so holds whatever it changes.
    """
    context, checkpoint = trainer.context, None
    if context.checkpoints:
        checkpoint = Checkpoint(context.checkpoints / f"{context.name.lower()}.safetensors")
        checkpoint.restore(trainer)

    def end_epoch(trainer: Trainer) -> None:
        if after_epoch:
            after_epoch(trainer.history)
        if checkpoint:
            checkpoint.save_if_due(trainer)
        context.tell_epoch(trainer.history.curve[-1])

    return trainer.fit(end_epoch)
