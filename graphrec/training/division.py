"""How a team divides a step. All processes draw the same batch, and the same dropout."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from graphrec.ops.sparse import gather_rows
from graphrec.ops.team import Team, current_team
from graphrec.training.objective import Objective, RankingObjective


class Division:
    """One process does it all."""

    def __init__(self, objective: Objective, team: Team) -> None:
        self.objective, self.model, self.team = objective, objective.model, team

    def backward(self, batch: Any, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """Leave the whole batch's gradient on this process's weights. Gives its loss and uses."""
        loss, uses = self.objective.loss(batch, dtype)
        loss.backward()
        return loss.detach(), uses

    def own(self, state: Tensor) -> Tensor:
        """This process's part of a weight, or of the optimiser's state for one."""
        return state

    def joined(self, state: Tensor) -> Tensor:
        """The reverse of `own`."""
        return state

    @contextmanager
    def whole_model(self) -> Iterator[None]:
        embedding, own = self.model.embedding, self.model.embedding.data
        embedding.data = self.joined(own)
        try:
            yield
        finally:
            embedding.data = own


class ByExamples(Division):
    """Data parallelism: each process has the whole model, and a share of the batch."""

    def backward(self, batch: Any, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        count = self.objective.count(batch)
        own = self.team.part(count)
        share = (own.stop - own.start) / count
        # With nothing of its own, a process still needs gradients to add: zeros.
        part = self.objective.select(batch, own if share else slice(0, 1))
        loss, uses = self.objective.loss(part, dtype)
        (share * loss).backward()
        for weight in self.model.parameters():
            if weight.grad is not None:
                self.team.sum_(weight.grad)
        return self.team.sum_(share * loss.detach()), self.team.sum_(share * uses)


class ByColumns(Division):
    """Each process has some columns of the table. They exchange only the batch's final rows."""

    objective: RankingObjective

    def __init__(self, objective: RankingObjective, team: Team) -> None:
        super().__init__(objective, team)
        self.dim = self.model.embedding.size(1)
        self.model.embedding.data = self.own(self.model.embedding.data)

    def own(self, state: Tensor) -> Tensor:
        return state[:, self.team.part(self.dim)].contiguous() if state.dim() == 2 else state

    def joined(self, state: Tensor) -> Tensor:
        return self.team.join(state, self.dim) if state.dim() == 2 else state

    def backward(self, batch: Any, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        nodes = self.objective.nodes(batch)
        index = torch.cat([part.flatten() for part in nodes])
        # An encoder that joins its layers has this process's columns once in each of them.
        own = gather_rows(self.model(dtype), index).unflatten(1, (-1, self.model.embedding.size(1)))
        rows = self.team.join(own.detach(), self.dim).requires_grad_()

        numbers = torch.arange(len(index), device=index.device).split([n.numel() for n in nodes])
        places = [number.view_as(part) for number, part in zip(numbers, nodes, strict=True)]
        loss, uses = self.objective.loss_over([rows.flatten(1)], places, batch.masked)
        # Everyone has the same loss, so the gradient needs no exchange.
        (slopes,) = torch.autograd.grad(loss, rows)
        own.backward(slopes[..., self.team.part(self.dim)])
        return loss.detach(), uses.new_zeros(len(self.model.embedding)).index_add_(0, index, uses)


def divide(objective: Objective) -> Division:
    team, model = current_team(), objective.model
    if team.size == 1:
        return Division(objective, team)
    separable = model.encoder.by_column and model.embedding.size(1) >= team.size
    if separable and isinstance(objective, RankingObjective) and objective.plain_product:
        return ByColumns(objective, team)
    return ByExamples(objective, team)
