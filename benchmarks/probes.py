"""Timing one operation at a time, for speed.py and scale.py."""

import itertools
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

from graphrec import EmbeddingModel, Events, FitContext
from graphrec.data.splits import AtRandom
from graphrec.ops.machine import reusing_memory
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


def step_seconds(model: EmbeddingModel, rows: Events, repeats: int) -> float:
    """A step of the trainer, with the drawing of its batch."""
    context = FitContext(model.embedding.device, AtRandom(validation=True))
    trainer = Trainer(model, model.sampler(rows), context)
    generator = torch.Generator(trainer.device).manual_seed(0)
    batches = itertools.chain.from_iterable(map(trainer.sampler.epoch, itertools.repeat(generator)))
    with reusing_memory():
        return median_seconds(lambda: trainer.step(0, next(batches)), repeats)
