"""Users' events in order, and the batches in which a model learns to foresee each next one."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Generator, Tensor

from graphrec.core.events import Events
from graphrec.errors import GraphrecError
from graphrec.ops.pairs import expand_ranges
from graphrec.training.sampler import Sampler

_POPULARITY_POWER = 0.5  # of a candidate's chance: between a uniform draw and one by popularity


@dataclass(frozen=True)
class Sequences:
    """Sequences of items, laid end to end with no padding. An event is a place in `items`.

    Attributes:
        items: int64, of shape (events): each sequence's items in turn, the oldest first.
        lengths: int64, of shape (sequences). A length may be 0.

    Example:
        >>> sequences = Sequences(torch.tensor([7, 8, 9, 5]), torch.tensor([3, 1]))
        >>> sequences.rows, sequences.steps_back
        (tensor([0, 0, 0, 1]), tensor([2, 1, 0, 0]))
        >>> sequences.prefixes(torch.tensor([1, 3]))
        (tensor([0, 0, 1]), tensor([0, 1, 3]))
    """

    items: Tensor
    lengths: Tensor

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def rows(self) -> Tensor:
        """Each event's sequence."""
        return torch.repeat_interleave(self.lengths, output_size=len(self.items))

    @cached_property
    def starts(self) -> Tensor:
        """Each sequence's first event."""
        return self.lengths.cumsum(0) - self.lengths

    @cached_property
    def ends(self) -> Tensor:
        """Each sequence's last event."""
        return self.starts + self.lengths - 1

    @property
    def events(self) -> Tensor:
        """The numbers of all events."""
        return torch.arange(len(self.items), device=self.items.device)

    @property
    def steps_back(self) -> Tensor:
        """For each event, the number of later ones in its sequence."""
        return self.ends[self.rows] - self.events

    def prefixes(self, ends: Tensor) -> tuple[Tensor, Tensor]:
        """List a sequence's events up to and with each of `ends`, as (place in `ends`, event)."""
        starts = self.starts[self.rows[ends]]
        return expand_ranges(starts, ends + 1 - starts)

    def latest(self, most: int) -> "Sequences":
        """Keep the last `most` events of each sequence."""
        return Sequences(self.items[self.steps_back < most], self.lengths.clamp_max(most))

    def __getitem__(self, rows: Tensor | slice) -> "Sequences":
        events = expand_ranges(self.starts[rows], self.lengths[rows])[1]
        return Sequences(self.items[events], self.lengths[rows])


@dataclass(frozen=True)
class SequenceBatch:
    """Some sequences, the item that followed each of their events, and shared negatives.

    Attributes:
        sequences: What the model reads.
        positives: int64, of shape (events): the item that came next.
        weights: Each event's weight in the loss. On average, a sequence's add up to 1.
        candidates: int64, of shape (n): distinct items, which all events share as negatives.
        chances: The chance that each candidate had of being drawn.
    """

    sequences: Sequences
    positives: Tensor
    weights: Tensor
    candidates: Tensor
    chances: Tensor

    def __len__(self) -> int:
        return len(self.sequences)

    def __getitem__(self, rows: slice) -> Self:
        """Take some of the sequences, as each of several processes does."""
        sequences = self.sequences
        events = expand_ranges(sequences.starts[rows], sequences.lengths[rows])[1]
        positives, weights = self.positives[events], self.weights[events]
        return replace(self, sequences=sequences[rows], positives=positives, weights=weights)


class SequenceSampler(Sampler):
    """Cuts each user's events into windows. In an epoch, each but their first is foreseen once.

    Args:
        events: The log.
        batch_size: The events that a step foresees, on average.
        max_length: The most events in a window. They are cut from the end, so the latest is full.
        negatives: The candidates of a step, on average. With as many as there are items, all are.
        weights: A weight for each row of the log, with which it counts as the one to foresee.

    Raises:
        GraphrecError: If no user has two events.

    Example:
        >>> events = graphrec.Events.from_ids(list("aaaa"), list("wxyz"))
        >>> (batch,) = SequenceSampler(events, 8, 3, 4).epoch(torch.Generator())
        >>> batch.sequences.items, batch.positives
        (tensor([0, 1, 2]), tensor([1, 2, 3]))
    """

    def __init__(
        self,
        events: Events,
        batch_size: int,
        max_length: int,
        negatives: int,
        weights: Tensor | None = None,
    ) -> None:
        order = events.order()
        self.items = events.item[order].long()
        users = Sequences(self.items, events.user[order].bincount())
        # An event is read if it has a next one. Windows are counted off from the last of those.
        steps_back = users.steps_back
        ends = users.events[(steps_back > 0) & ((steps_back - 1) % max_length == 0)]
        if not len(ends):
            raise GraphrecError(
                "No user has two events, so there is no order to learn. Train pop instead."
            )
        self.starts = torch.maximum(ends + 1 - max_length, users.starts[users.rows[ends]])
        self.lengths = ends + 1 - self.starts

        weights = torch.ones(len(order)) if weights is None else weights[order].float()
        total = weights[users.events[steps_back > 0] + 1].sum().clamp_min(1e-30)
        self.weights = weights * (len(ends) / total)
        self.chances = _chances(self.items.bincount(minlength=len(events.items)), negatives)
        self.steps = min(len(ends), math.ceil(int(self.lengths.sum()) / batch_size))
        self.max_length = max_length

    def to(self, device: torch.device) -> Self:
        tensors = {name: x.to(device) for name, x in vars(self).items() if isinstance(x, Tensor)}
        vars(self).update(tensors)
        return self

    def epoch(self, generator: Generator) -> Iterator[SequenceBatch]:
        device, chances = self.items.device, self.chances
        shuffled = torch.randperm(len(self.starts), generator=generator, device=device)
        for windows in shuffled.tensor_split(self.steps):
            lengths = self.lengths[windows]
            read = expand_ranges(self.starts[windows], lengths)[1]
            is_drawn = torch.rand(len(chances), generator=generator, device=device) < chances
            yield SequenceBatch(
                Sequences(self.items[read], lengths),
                positives=self.items[read + 1],
                weights=self.weights[read + 1],
                candidates=is_drawn.nonzero().flatten(),
                chances=chances[is_drawn],
            )

    def __str__(self) -> str:
        windows = f"every event of windows of {self.max_length}"
        if self.chances.min() == 1:
            return f"{windows}, against all items"
        return f"{windows}, against about {self.chances.sum():.0f} shared negatives"


def _chances(counts: Tensor, negatives: int) -> Tensor:
    """Give each item its chance of being among a step's candidates."""
    if negatives >= len(counts):
        return torch.ones(len(counts))
    appeal = (counts + 1.0) ** _POPULARITY_POWER
    return (negatives * appeal / appeal.sum()).clamp_max(1)
