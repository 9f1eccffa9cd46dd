"""The training loop, and the batches and samplers that a model's own loss works with."""

from graphrec.training.batch import Batch, Encoded, rows_of
from graphrec.training.sampler import NegativeSampler, PositiveSampler, Sampler

__all__ = ["Batch", "Encoded", "NegativeSampler", "PositiveSampler", "Sampler", "rows_of"]
