"""A lower bound on the memory that training takes, to refuse early what cannot fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import torch

from graphrec.errors import option
from graphrec.ops.machine import require_memory
from graphrec.ops.team import current_team
from graphrec.settings.base import EmbeddingSettings, Shape


@dataclass(frozen=True)
class Footprint:
    """How many numbers a model holds in training.

    Attributes:
        dim: In each node's embedding.
        weights: In all other weights.
        for_each_row: In a step, for each positive pair.
        for_each_pair: In a step, for each user and candidate that meet.
    """

    dim: int
    weights: int = 0
    for_each_row: float = 0
    for_each_pair: int = 1

    def with_tower(self, hidden: Sequence[int], on_pairs: bool = True) -> Self:
        """Add an MLP with these widths, which runs on each pair or else on each node."""
        weights = self.weights + sum(a * b for a, b in pairwise([self.dim, *hidden]))
        return replace(self, weights=weights, for_each_pair=1 + on_pairs * sum(hidden))

    def require_room(self, settings: EmbeddingSettings, shape: Shape, device: torch.device) -> None:
        table = (shape.users + shape.items) * self.dim
        rows = min(settings.batch_size, shape.rows)
        # Weights, gradients, Adam's two moments and the best copy; then an output and its gradient
        # for each layer.
        model = 5 * (table + self.weights) + 2 * (settings.hops + 1) * table
        drawn = settings.ranking
        candidates = drawn.negatives * drawn.hardest_of
        if drawn.contrasts_positives:
            candidates = min(drawn.shared_by, rows)
        pairs = candidates * (self.for_each_pair + self.dim / drawn.shared_by)
        step = 2 * rows * (pairs + 2 * self.dim + min(self.for_each_row, rows / 2))
        sizes = f"{option('dim')}, {option('hops')} or any hidden widths"
        cure = f"Lower {sizes if model > step else option('batch_size')}."
        require_memory(4 * (model + step) / current_team().size, device, cure)
