"""How a team divides a step. All processes draw the same batch, and the same dropout."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from graphrec.ops.sparse import gather_rows
from graphrec.ops.team import Team, current_team
from graphrec.training.batch import Batch, Encoded
from graphrec.training.objective import Trainable, uses_in


class Division:
    """One process does it all."""

    def __init__(self, model: Trainable, team: Team) -> None:
        self.model, self.team = model, team

    def backward(self, batch: Any, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """Leave the whole batch's gradient on this process's weights. Gives its loss and uses."""
        loss, uses = self.model.loss_and_uses(batch, dtype)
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
        count = len(batch)
        own = self.team.part(count)
        share = (own.stop - own.start) / count
        # With nothing of its own, a process still needs gradients to add: zeros.
        part = batch[own if share else slice(0, 1)]
        loss, uses = self.model.loss_and_uses(part, dtype)
        (share * loss).backward()
        weights = list(self.model.parameters())
        # A weight that only another process's groups used still takes part in the sum.
        used = self.team.max_(torch.tensor([int(weight.grad is not None) for weight in weights]))
        for weight in compress(weights, used):
            weight.grad = torch.zeros_like(weight) if weight.grad is None else weight.grad
            self.team.sum_(weight.grad)
        return self.team.sum_(share * loss.detach()), self.team.sum_(share * uses)


class ByColumns(Division):
    """Each process has some columns of the table. They exchange only the batch's final rows."""

    def __init__(self, model: Trainable, team: Team) -> None:
        super().__init__(model, team)
        self.dim = self.model.embedding.size(1)
        self.model.embedding.data = self.own(self.model.embedding.data)

    def own(self, state: Tensor) -> Tensor:
        return state[:, self.team.part(self.dim)].contiguous() if state.dim() == 2 else state

    def joined(self, state: Tensor) -> Tensor:
        return self.team.join(state, self.dim) if state.dim() == 2 else state

    def backward(self, batch: Any, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        encoded = self.model.encoded(dtype)
        nodes = encoded.nodes(batch)
        index = torch.cat([part.flatten() for part in nodes])
        # An encoder that joins its layers has this process's columns once in each of them.
        own = gather_rows(encoded.table, index).unflatten(1, (-1, self.model.embedding.size(1)))
        rows = self.team.join(own.detach(), self.dim).requires_grad_()

        numbers = torch.arange(len(index), device=index.device).split([n.numel() for n in nodes])
        users, positives, candidates = map(Tensor.view_as, numbers, nodes)
        batch, encoded = (
            Batch(users, positives, candidates, masked=batch.masked),
            Encoded(rows.flatten(1), 0),
        )
        loss, uses = self.model.loss(batch, encoded), uses_in(batch, encoded, len(index))
        # Everyone has the same loss, so the gradient needs no exchange.
        (slopes,) = torch.autograd.grad(loss, rows)
        own.backward(slopes[..., self.team.part(self.dim)])
        return loss.detach(), uses.new_zeros(len(self.model.embedding)).index_add_(0, index, uses)


def divide(model: Trainable) -> Division:
    team = current_team()
    if team.size == 1:
        return Division(model, team)
    separable = model.by_columns and model.embedding.size(1) >= team.size
    return (ByColumns if separable else ByExamples)(model, team)
