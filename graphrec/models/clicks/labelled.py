"""Batches of labelled rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import torch
from torch import Generator, Tensor

from graphrec.core.features.schema import Bags
from graphrec.training import Sampler


@dataclass(frozen=True)
class LabelledBatch:
    bags: Bags
    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Tensor | slice) -> "LabelledBatch":
        return LabelledBatch(self.bags.select(rows), self.labels[rows])


class LabelledSampler(Sampler):
    def __init__(self, rows: LabelledBatch, batch_size: int) -> None:
        self.rows, self.steps = rows, math.ceil(len(rows) / batch_size)

    def to(self, device: torch.device) -> Self:
        self.rows = LabelledBatch(self.rows.bags.to(device), self.rows.labels.to(device))
        return self

    def epoch(self, generator: Generator) -> Iterator[LabelledBatch]:
        order = torch.randperm(len(self.rows), generator=generator, device=generator.device)
        return (self.rows[part] for part in order.tensor_split(self.steps))

    def __str__(self) -> str:
        return "the labelled rows, shuffled"
