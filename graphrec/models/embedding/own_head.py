"""Any module that scores pairs of rows, as a `Head`."""

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from graphrec.errors import UsageError
from graphrec.nn.heads import Head
from graphrec.nn.tower import VALUES_IN_A_CHUNK, all_pairs_in_chunks


def as_head(module: torch.nn.Module) -> Head:
    return module if isinstance(module, Head) else _AnyModule(module)


class _AnyModule(Head):
    """Wraps a module, and gives it two tables of matching rows, so that it need not broadcast."""

    costly = True

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        users, items = torch.broadcast_tensors(users, items)
        scores = self.module(*(side.reshape(-1, side.size(-1)) for side in (users, items)))
        if scores.numel() != users.shape[:-1].numel():
            raise UsageError(
                f"{type(self.module).__name__} must give one score for each pair of rows, and it "
                f"gave the shape {tuple(scores.shape)}."
            )
        return scores.reshape(users.shape[:-1])

    def all_pairs(self, users: Tensor, items: Tensor) -> Tensor:
        if users.dim() == 2:
            return all_pairs_in_chunks(self, users, items)
        # A step's pairs are too many to keep, so the backward pass scores each chunk again.
        users, items = users.unsqueeze(-2), items.unsqueeze(-3)
        step = max(1, VALUES_IN_A_CHUNK // (users.size(1) * items[0].numel()))
        if step >= len(users):
            return self(users, items)
        chunks = zip(users.split(step), items.split(step), strict=True)
        return torch.cat([checkpoint(self, *chunk, use_reentrant=False) for chunk in chunks])
