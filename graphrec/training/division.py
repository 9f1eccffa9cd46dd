"""How a team divides a step. All processes draw the same batch, and the same dropout."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import compress
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from graphrec.errors import UsageError
from graphrec.ops.sparse import summed_rows
from graphrec.ops.team import Team, current_team
from graphrec.training.batch import Batch, Encoded
from graphrec.training.objective import Trainable, TrainableOnPairs, uses_in

_PAIRS_AT_ONCE = 32_768  # whose whole rows a process holds


class Division:
    """How a step is divided among processes. In this base class, one process does it all."""

    def __init__(self, model: Trainable, team: Team) -> None:
        self.model, self.team = model, team
        self.sharers = Team()  # the processes that hold equal shares of the table's columns

    def backward(self, batch: Any, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """Put the whole batch's gradient on this process's weights. Return `loss_and_uses`."""
        loss, uses = self.model.loss_and_uses(batch, dtype)
        if not (isinstance(loss, Tensor) and loss.dim() == 0):
            raise UsageError("A loss must be a tensor of one number. Take the mean of its terms.")
        loss.backward()
        return loss.detach(), uses

    def own(self, state: Tensor) -> Tensor:
        """Take this process's part of a weight, or of the optimiser's state for one."""
        return state

    def joined(self, state: Tensor) -> Tensor:
        """Join the processes' parts, which undoes `own`."""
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

    model: TrainableOnPairs

    def __init__(self, model: TrainableOnPairs, team: Team) -> None:
        super().__init__(model, team)
        self.dim = self.model.embedding.size(1)
        self.model.embedding.data = self.own(self.model.embedding.data)
        if self.dim % team.size == 0:
            self.sharers = team

    def own(self, state: Tensor) -> Tensor:
        return state[:, self.team.part(self.dim)].contiguous() if state.dim() == 2 else state

    def joined(self, state: Tensor) -> Tensor:
        return self.team.join(state, self.dim) if state.dim() == 2 else state

    def backward(self, batch: Any, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        encoded, step = self.model.encoded(dtype), max(1, _PAIRS_AT_ONCE // batch.users.size(1))
        parts = [batch[start : start + step] for start in range(0, len(batch), step)]
        indices = [torch.cat([n.flatten() for n in encoded.nodes(part)]) for part in parts]
        index = torch.cat(indices)
        slopes = encoded.table.detach().index_select(0, index)  # each row, until it has its slope
        # The backward pass needs only the table's place in the graph, so its values can go.
        table, count, losses, uses = get_gradient_edge(encoded.table), len(encoded.table), [], []
        del encoded
        for part, rows in zip(parts, slopes.split([*map(len, indices)]), strict=True):
            loss, used = self._turn_into_slopes(rows, part, len(part) / len(batch))
            losses.append(loss)
            uses.append(used)
        del rows
        slopes = summed_rows(slopes, index, count)
        torch.autograd.backward([table], [slopes])
        total = uses[0].new_zeros(len(self.model.embedding)).index_add_(0, index, torch.cat(uses))
        return torch.stack(losses).sum(), total

    def _turn_into_slopes(self, own: Tensor, part: Batch, share: float) -> tuple[Tensor, Tensor]:
        """Replace the final rows of part of a batch by their gradient. Return loss and uses."""
        # An encoder that joins its layers has this process's columns once in each of them.
        own = own.unflatten(1, (-1, self.model.embedding.size(1)))
        rows = self.team.join(own, self.dim).requires_grad_()
        batch = part.renumbered(torch.arange(len(own), device=own.device))
        encoded = Encoded(rows.flatten(1), 0)
        loss = share * self.model.loss(batch, encoded)
        # Everyone has the same loss, so the gradient needs no exchange.
        own.copy_(torch.autograd.grad(loss, rows)[0][..., self.team.part(self.dim)])
        return loss.detach(), share * uses_in(batch, encoded, len(own))


def divide(model: Trainable) -> Division:
    team = current_team()
    if team.size == 1:
        return Division(model, team)
    is_wide = model.embedding.size(1) >= team.size
    if is_wide and isinstance(model, TrainableOnPairs) and model.by_columns:
        return ByColumns(model, team)
    return ByExamples(model, team)
