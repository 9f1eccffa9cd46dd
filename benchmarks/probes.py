"""Timing one operation at a time, for speed.py and scale.py."""

import itertools
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from graphrec.settings.models import TrainedSettings

from graphrec.core.graph import Interactions
from graphrec.models.embedding import EmbeddingModel
from graphrec.ops.machine import reusing_memory
from graphrec.training.objective import RankingObjective
from graphrec.training.trainer import Trainer


def timed(call: Callable[[], Any]) -> tuple[Any, float]:
    """What a call gives, and its seconds, with those of any work that it left on a GPU."""
    started = time.perf_counter()
    result = call()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return result, time.perf_counter() - started


def median_seconds(call: Callable[[], Any], repeats: int) -> float:
    call()
    return statistics.median(timed(call)[1] for _ in range(repeats))


def step_seconds(
    model: EmbeddingModel, rows: Interactions, settings: TrainedSettings, repeats: int
) -> float:
    """A step of the trainer, with the drawing of its batch."""
    trainer = Trainer(RankingObjective(model, rows, settings), settings)
    generator = torch.Generator(trainer.device).manual_seed(0)
    batches = itertools.chain.from_iterable(
        map(trainer.objective.epoch, itertools.repeat(generator))
    )
    with reusing_memory():
        return median_seconds(lambda: trainer.step(0, next(batches)), repeats)
