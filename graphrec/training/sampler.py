"""Drawing positives, and candidates for their negatives."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple, cast

import torch
from torch import Generator, Tensor

from graphrec.ops.masks import Mask, Places
from graphrec.ops.pairs import PairSet, expand_ranges
from graphrec.settings.models import TrainedSettings

_FILTER_SIZE = 1 << 20


class Batch(NamedTuple):
    """Groups of positives, each group with its own candidates for negatives."""

    users: Tensor  # groups × positives
    positives: Tensor  # groups × positives
    candidates: Tensor  # groups × candidates
    masked: Mask  # the positives and candidates that may not meet


class Sampler:
    def __init__(self, train: PairSet, settings: TrainedSettings) -> None:
        self.train, self.settings = train, settings
        self.device = train.col.device
        self.dense_masks = self.device.type != "cpu"
        self.edge_users = torch.repeat_interleave(train.degree)
        self.active_users = train.degree.nonzero().flatten()
        edges = len(train.col)
        self.steps = math.ceil(edges / settings.batch_size)
        self.group_size = min(settings.shared_by, math.ceil(edges / self.steps))
        self.groups = math.ceil(min(settings.batch_size, edges) / self.group_size)

    def epoch(self, generator: Generator) -> Iterator[Batch]:
        """Equal batches of whole groups, which hold at least as many positives as the graph."""
        shape = (self.steps, self.groups, self.group_size)
        for edges in self._draw_edges(math.prod(shape), generator).view(shape):
            users, positives = self.edge_users[edges], self.train.col[edges]
            if self.settings.contrasts_positives:
                yield Batch(users, positives, positives, self._own_positives(users, positives))
            else:
                yield Batch(users, positives, *self._draw_candidates(users, generator))

    def _draw_edges(self, count: int, generator: Generator) -> Tensor:
        if self.settings.draw == "edges":
            edges = len(self.edge_users)
            shuffled = torch.randperm(edges, generator=generator, device=self.device)
            return shuffled.repeat(math.ceil(count / edges))[:count]
        users = self.active_users[self._below(len(self.active_users), (count,), generator)]
        return self.train.rowptr[users] + self._below(self.train.degree[users], (count,), generator)

    def _draw_candidates(self, users: Tensor, generator: Generator) -> tuple[Tensor, Mask]:
        shape = (self.groups, self.settings.negatives * self.settings.hardest_of)
        if self.settings.mask_seen and self.group_size == 1:
            return self._draw_unseen(users, shape, generator)
        candidates = self._below(self.train.columns, shape, generator)
        if self.settings.mask_seen:
            return candidates, self._find_seen(users, candidates)
        return candidates, self._mask(users.new_zeros(self.groups, 1, 1, dtype=torch.bool))

    def _own_positives(self, users: Tensor, positives: Tensor) -> Mask:
        if self.settings.mask_seen:
            return self._find_seen(users, positives)
        if self.dense_masks:
            own = torch.eye(self.group_size, dtype=torch.bool, device=self.device)
            return own.expand(self.groups, -1, -1)
        group, place = torch.ones_like(users).nonzero().T.contiguous()
        return group, place, place

    def _mask(self, dense: Tensor) -> Mask:
        return dense if self.dense_masks else cast(Places, dense.nonzero(as_tuple=True))

    def _below(self, bound: Tensor | int, shape: tuple[int, ...], generator: Generator) -> Tensor:
        return torch.randint(2**62, shape, generator=generator, device=self.device) % bound

    def _draw_unseen(
        self, users: Tensor, shape: tuple[int, int], generator: Generator
    ) -> tuple[Tensor, Mask]:
        """Uniform over each user's unseen items, with no retries however few those are."""
        train = self.train
        unseen = train.columns - train.degree[users]
        nth = self._below(unseen.clamp_min(1), shape, generator)
        passed = torch.searchsorted(self._gaps, users * train.columns + nth, right=True)
        items = (nth + passed - train.rowptr[users]).clamp_max_(train.columns - 1)
        return items, self._mask((unseen == 0).expand(shape).unsqueeze(1))

    @cached_property
    def _gaps(self) -> Tensor:
        """For each edge, a sorted key of its user and the number of unseen items below its item."""
        place = torch.arange(len(self.edge_users), device=self.device)
        return self.train.keys - (place - self.train.rowptr[self.edge_users])

    @cached_property
    def _by_item(self) -> PairSet:
        pairs = torch.stack([self.train.col, self.edge_users])
        return PairSet(pairs, self.train.columns, self.train.rows)

    def _find_seen(self, users: Tensor, candidates: Tensor) -> Mask:
        """Where a candidate is a training item of a user in its group.

        On a CPU, going through the candidates' users costs far less than testing every pair.
        """
        if self.dense_masks:
            return self.train.contains(users.unsqueeze(2), candidates.unsqueeze(1))
        width = candidates.size(1)
        offsets = torch.arange(self.groups, device=self.device).unsqueeze(1) * self.train.rows
        members, slots = (users + offsets).flatten().sort()
        candidate, buyers = self._by_item.select(candidates.flatten())
        buyers += offsets.expand_as(candidates).flatten().index_select(0, candidate)

        # A hashed filter spares most of the binary searches.
        present = torch.zeros(_FILTER_SIZE, dtype=torch.bool, device=self.device)
        present[members & (_FILTER_SIZE - 1)] = True
        maybe = present.index_select(0, buyers & (_FILTER_SIZE - 1)).nonzero().flatten()
        candidate, buyers = candidate[maybe], buyers[maybe]

        first = torch.searchsorted(members, buyers)
        match, place = expand_ranges(first, torch.searchsorted(members, buyers, right=True) - first)
        slot = slots[place]
        return slot // self.group_size, slot % self.group_size, candidate[match] % width


def describe_sampler(settings: TrainedSettings) -> str:
    """The sampler in words, for a result's protocol."""
    parts = [f"positives uniform over {settings.draw}"]
    if settings.contrasts_positives:
        parts.append(f"in-batch negatives in groups of {settings.shared_by}")
    else:
        parts.append(f"{settings.negatives} negatives each")
        if settings.hardest_of > 1:
            parts.append(f"each the hardest of {settings.hardest_of}")
        parts.append(f"shared by {settings.shared_by}" if settings.shared_by > 1 else "uniform")
    parts.append("seen items masked" if settings.mask_seen else "seen items not masked")
    return ", ".join(parts)
