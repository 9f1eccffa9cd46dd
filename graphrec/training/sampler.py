"""Drawing the training pairs of an epoch, and their candidates for negatives."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, Self, cast

import torch
from torch import Generator, Tensor

from graphrec.core.graph import Graph
from graphrec.ops.masks import Mask, Places
from graphrec.ops.pairs import by_column, expand_ranges
from graphrec.ops.sorting import stable_sort
from graphrec.ops.sparse import pointers
from graphrec.ops.team import current_team
from graphrec.settings.base import RankingSettings
from graphrec.training.batch import Batch

_PAIRS_AT_ONCE, _FILTER_SIZE = 1 << 15, 1 << 20  # so that the filter is sparse, and in the cache


class Sampler(ABC):
    """Makes the batches of an epoch.

    Attributes:
        steps: The number of batches in an epoch.
    """

    steps: int

    @abstractmethod
    def epoch(self, generator: Generator) -> Iterable[Any]:
        """Yield `steps` of `Batch`, on the generator's device, drawing all chance from it."""

    def to(self, device: torch.device) -> Self:
        """Move any tensors to the device that trains. The trainer calls this once."""
        return self

    def weighted_by(self, edges: Graph) -> Self:
        """Draw heavier pairs more often, given the model's `edges`. By default nothing changes."""
        return self

    def __str__(self) -> str:
        """Say how batches are drawn, for a result's protocol."""
        return type(self).__name__


class PositiveSampler(Sampler):
    """Full groups of training pairs, with no negatives. An epoch has as many pairs as the graph.

    Args:
        graph: The training pairs.
        batch_size: The pairs in a step. It is rounded up to whole groups.
        group_size: The pairs in a group. It shrinks if a batch has fewer.
        draw: `edges` shuffles the pairs. `users` draws a user, and then one of their items.

    Example:
        >>> graph = graphrec.Events.from_ids(list("aabbcc"), list("xyxzyz")).graph()
        >>> [batch.users.shape for batch in PositiveSampler(graph, 6, 3).epoch(torch.Generator())]
        [torch.Size([2, 3])]
    """

    def __init__(self, graph: Graph, batch_size: int, group_size: int = 1, draw: str = "edges"):
        self.graph, self.draw = graph, draw
        self.steps = math.ceil(len(graph) / batch_size)
        self.group_size = min(group_size, math.ceil(len(graph) / self.steps))
        self.groups = math.ceil(min(batch_size, len(graph)) / self.group_size)
        self.to(torch.device("cpu"))

    def to(self, device: torch.device) -> Self:
        if device != getattr(self, "device", None):
            self.device, self.train = device, self.graph.by_user(device)
        return self

    def weighted_by(self, edges: Graph) -> Self:
        if edges.item is self.graph.item:
            self.graph = edges
        return self

    def epoch(self, generator: Generator) -> Iterator[Batch]:
        shape = (self.groups, self.group_size)
        count, team = self.steps * math.prod(shape), current_team()
        for drawn in team.in_turn(self._draw_edges(count, generator).view(self.steps, -1)):
            edges = drawn.view(shape)
            users = torch.searchsorted(self.train.rowptr, edges.long(), right=True) - 1
            positives = self.train.col[edges].long()
            candidates, masked = self.candidates(users, positives, generator)
            yield Batch(users, positives, candidates, masked=masked)

    def candidates(
        self, users: Tensor, positives: Tensor, generator: Generator
    ) -> tuple[Tensor, Mask]:
        """Return a batch's candidates for negatives, and their mask. Here there are none."""
        return users[:, :0], users.new_zeros(*users.shape, 0, dtype=torch.bool)

    def __str__(self) -> str:
        return f"{self._positives()}, in groups of {self.group_size}, no negatives"

    def _positives(self) -> str:
        weighted = "" if self.graph.weight is None else ", by weight"
        return f"positives uniform over {self.draw}{weighted}"

    def _draw_edges(self, count: int, generator: Generator) -> Tensor:
        if self.graph.weight is not None:
            return self._draw_by_weight(self.graph.weight.to(self.device), count, generator)
        if self.draw == "edges":
            size, device = len(self.graph), self.device
            shuffled = torch.randperm(size, generator=generator, device=device, dtype=torch.int32)
            return torch.cat([*[shuffled] * (count // size), shuffled[: count % size]])
        active = self.train.degree.nonzero().flatten()
        users = active[self._below(len(active), (count,), generator)]
        return self.train.rowptr[users] + self._below(self.train.degree[users], (count,), generator)

    def _draw_by_weight(self, weight: Tensor, count: int, generator: Generator) -> Tensor:
        """Draw evenly spaced points on the summed weights, so each pair gets its share ± 1."""
        weight = weight.double()
        if self.draw == "users":
            users = self._edge_users()
            totals = weight.new_zeros(self.train.rows).index_add_(0, users, weight)
            weight = weight / totals[users].clamp_min(1e-300)
        bounds, device = weight.cumsum(0), self.device
        start = torch.rand(1, dtype=torch.float64, generator=generator, device=device)
        points = start + torch.randperm(count, generator=generator, device=device)
        edges = torch.searchsorted(bounds, points * (bounds[-1] / count), right=True)
        return edges.clamp_max_(len(bounds) - 1)

    def _edge_users(self) -> Tensor:
        return torch.repeat_interleave(self.train.degree, output_size=len(self.graph))

    def _below(self, bound: Tensor | int, shape: tuple[int, ...], generator: Generator) -> Tensor:
        return torch.randint(2**62, shape, generator=generator, device=self.device) % bound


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
        """Draw uniformly from each user's unseen items, with no retries however few they are."""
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
        """Mark where a candidate is a training item of a user in its group.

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
        width, keys = candidates.size(1), len(users) * self.train.rows
        offsets = torch.arange(len(users), device=self.device).unsqueeze(1) * self.train.rows
        members, slots = stable_sort((users + offsets).flatten(), keys)
        (starts, of_items), items = self._by_item, candidates.flatten()
        candidate, places = expand_ranges(starts[items], (starts[items + 1] - starts[items]).long())
        buyers = offsets.expand_as(candidates).flatten().index_select(0, candidate)
        buyers += of_items.index_select(0, places)

        # A hashed filter spares most of the searches.
        present = torch.zeros(_FILTER_SIZE, dtype=torch.bool, device=self.device)
        present[members & (_FILTER_SIZE - 1)] = True
        maybe = present.index_select(0, buyers & (_FILTER_SIZE - 1)).nonzero().flatten()
        candidate, buyers = candidate.index_select(0, maybe), buyers.index_select(0, maybe)

        if keys <= _FILTER_SIZE:  # with few users, many match, and a table is quicker than a search
            bounds = pointers(members, keys)
            first, end = bounds.index_select(0, buyers), bounds[1:].index_select(0, buyers)
        else:
            first, end = (torch.searchsorted(members, buyers, right=r) for r in (False, True))
        match, place = expand_ranges(first, end - first)
        # Dividing each slot and candidate before they are gathered is far less work.
        group, member = skipped + slots // self.group_size, slots % self.group_size
        columns = torch.arange(width, device=self.device).repeat(len(users))
        column = columns.index_select(0, candidate.index_select(0, match))
        return group.index_select(0, place), member.index_select(0, place), column
