"""Drawing candidates for negatives."""

from functools import cached_property
from typing import cast

import torch
from torch import Generator, Tensor

from graphrec.core.graph import Graph
from graphrec.ops.masks import Mask, Places
from graphrec.ops.pairs import by_column, expand_ranges
from graphrec.ops.sorting import stable_sort
from graphrec.ops.team import current_team
from graphrec.settings.base import RankingSettings
from graphrec.training.sampler import PositiveSampler

_PAIRS_AT_ONCE, _FILTER_SIZE = 1 << 15, 1 << 20  # so that the filter is sparse, and in the cache


class NegativeSampler(PositiveSampler):
    """Groups of training pairs, each group with its own candidates for negatives.

    Args:
        graph: The training pairs.
        settings: A group has `shared_by` pairs and `negatives` × `hardest_of` candidates, drawn
            uniformly. With an in-batch softmax, the candidates are the group's own positives.

    Example:
        >>> graph = graphrec.Events.from_ids(list("aabbcc"), list("xyxzyz")).graph()
        >>> settings = graphrec.RankingSettings(shared_by=3, negatives=5)
        >>> next(NegativeSampler(graph, settings).epoch(torch.Generator())).candidates.shape
        torch.Size([2, 5])
    """

    def __init__(self, graph: Graph, settings: RankingSettings) -> None:
        super().__init__(graph, settings.batch_size, settings.shared_by, settings.draw)
        self.settings = settings

    @property
    def dense_masks(self) -> bool:
        return self.device.type != "cpu"

    def candidates(
        self, users: Tensor, positives: Tensor, generator: Generator
    ) -> tuple[Tensor, Mask]:
        if self.settings.contrasts_positives:
            return positives, self._own_positives(users, positives)
        return self._draw_candidates(users, generator)

    def __str__(self) -> str:
        settings = self.settings
        parts = [self._positives()]
        if settings.contrasts_positives:
            parts.append(f"in-batch negatives in groups of {settings.shared_by}")
        else:
            parts.append(f"{settings.negatives} negatives each")
            if settings.hardest_of > 1:
                parts.append(f"each the hardest of {settings.hardest_of}")
            parts.append(f"shared by {settings.shared_by}" if settings.shared_by > 1 else "uniform")
        parts.append("seen items masked" if settings.mask_seen else "seen items not masked")
        return ", ".join(parts)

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
        place = torch.arange(len(self.graph), device=self.device)
        return self.train.keys - (place - self.train.rowptr[self._edge_users()])

    @cached_property
    def _by_item(self) -> tuple[Tensor, Tensor]:
        """Where each item's users start, and those users. A process has its part of the items."""
        starts, users = by_column(self.train.rowptr, self.train.col, self.train.columns)[:2]
        own = current_team().part(self.train.columns)
        first, last = starts[[own.start, own.stop]].tolist()
        return starts.clamp(first, last).sub_(first), users[first:last].clone()

    def _find_seen(self, users: Tensor, candidates: Tensor) -> Mask:
        """Where a candidate is a training item of a user in its group.

        On a CPU, going through the candidates' users costs far less than testing every pair.
        """
        if self.dense_masks:
            return self.train.contains(users.unsqueeze(2), candidates.unsqueeze(1))
        step = max(1, _PAIRS_AT_ONCE // self.group_size)
        parts = [
            self._seen_in_groups(
                users[first : first + step], candidates[first : first + step], first
            )
            for first in range(0, self.groups, step)
        ]
        found = map(torch.cat, zip(*parts, strict=True))
        group, member, candidate = map(current_team().stacked, found)
        return group, member, candidate

    def _seen_in_groups(self, users: Tensor, candidates: Tensor, skipped: int) -> Places:
        width = candidates.size(1)
        offsets = torch.arange(len(users), device=self.device).unsqueeze(1) * self.train.rows
        members, slots = stable_sort((users + offsets).flatten(), len(users) * self.train.rows)
        (starts, of_items), items = self._by_item, candidates.flatten()
        candidate, places = expand_ranges(starts[items], (starts[items + 1] - starts[items]).long())
        buyers = offsets.expand_as(candidates).flatten().index_select(0, candidate)
        buyers += of_items.index_select(0, places)

        # A hashed filter spares most of the binary searches.
        present = torch.zeros(_FILTER_SIZE, dtype=torch.bool, device=self.device)
        present[members & (_FILTER_SIZE - 1)] = True
        maybe = present.index_select(0, buyers & (_FILTER_SIZE - 1)).nonzero().flatten()
        candidate, buyers = candidate[maybe], buyers[maybe]

        first = torch.searchsorted(members, buyers)
        match, place = expand_ranges(first, torch.searchsorted(members, buyers, right=True) - first)
        slot = slots[place]
        return skipped + slot // self.group_size, slot % self.group_size, candidate[match] % width
