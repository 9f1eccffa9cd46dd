"""The training loop, and the batches and samplers that a model's own loss works with."""

from graphrec.training.batch import Batch, Encoded, rows_of
from graphrec.training.sampler import NegativeSampler, PositiveSampler, Sampler
from graphrec.training.sequences import SequenceBatch, Sequences, SequenceSampler

__all__ = [
    "Batch",
    "Encoded",
    "NegativeSampler",
    "PositiveSampler",
    "Sampler",
    "SequenceBatch",
    "SequenceSampler",
    "Sequences",
    "rows_of",
]
