"""Drawing the training pairs of an epoch."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, Self

import torch
from torch import Generator, Tensor

from graphrec.core.graph import Graph
from graphrec.ops.masks import Mask
from graphrec.ops.team import current_team
from graphrec.training.batch import Batch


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
        """Evenly spaced points on the summed weights, so that each pair gets its share ± 1."""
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
