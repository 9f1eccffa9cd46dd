"""What a loss is given: a batch of numbers, and the vectors that they stand for."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor

from graphrec.ops.masks import Mask, of_groups, rule_out
from graphrec.ops.sparse import gather_rows


@dataclass(frozen=True)
class Batch:
    """Full groups of training pairs. Users and items are each numbered from 0.

    Several processes may each take some of the groups, so a loss must be a mean over them.
    To give your loss more, such as a weight for each pair, subclass it as a frozen dataclass whose
    added tensors have the groups first.

    Attributes:
        users: int64, of shape (groups, group size).
        positives: An item that each of those users has, of the same shape.
        candidates: The items that a group shares as negatives, of shape (groups, n). n may be 0.
        masked: The users and candidates that may not meet. `rule_out` applies it. From your own
            sampler it is a bool tensor of shape (groups, group size, n), or left out.
    """

    users: Tensor
    positives: Tensor
    candidates: Tensor
    masked: Mask = field(default=None, kw_only=True)  # type: ignore[assignment]

    def __post_init__(self) -> None:
        if self.masked is None:
            shape = (*self.users.shape, self.candidates.size(-1))
            object.__setattr__(self, "masked", self.users.new_zeros(shape, dtype=torch.bool))

    def __len__(self) -> int:
        return len(self.users)

    def __getitem__(self, groups: slice) -> Self:
        parts = {name: x[groups] for name, x in vars(self).items() if isinstance(x, Tensor)}
        return replace(replace(self, **parts), masked=of_groups(self.masked, groups))

    def renumbered(self, numbers: Tensor) -> "Batch":
        """Put these flat numbers in place of the users, then the positives, then the candidates."""
        nodes = self.users, self.positives, self.candidates
        parts = numbers.split([part.numel() for part in nodes])
        return Batch(*map(Tensor.view_as, parts, nodes), masked=self.masked)

    def rule_out(self, scores: Tensor) -> Tensor:
        """Copy scores of shape (groups, group size, n), with -inf where a user has a candidate."""
        return self.rule_out_(scores.clone())

    def rule_out_(self, scores: Tensor) -> Tensor:
        """Do the same in place."""
        rule_out(scores, self.masked)
        return scores


@dataclass
class Encoded:
    """The final vectors of all users and items.

    Attributes:
        table: Of shape (users + items, width), with the users first.
        first_item: The row of item 0, which is the number of users.
        views: Any other tables of that shape that the loss needs, as a contrastive one does.
        negatives: A loss that uses only some candidates may name them here, so that the L2
            penalty falls on those alone.
    """

    table: Tensor
    first_item: int
    views: Sequence[Tensor] = ()
    negatives: Tensor | None = None

    def users(self, numbers: Tensor) -> Tensor:
        """Look users up: numbers of shape (*) give float32 vectors of shape (*, width)."""
        return rows_of(self.table, [numbers])[0].float()

    def items(self, numbers: Tensor) -> Tensor:
        """Look items up, likewise."""
        return self.users(numbers + self.first_item)

    def nodes(self, batch: Batch) -> list[Tensor]:
        """Return the table's row numbers for a batch's users, positives and candidates."""
        return [batch.users, batch.positives + self.first_item, batch.candidates + self.first_item]


def rows_of(table: Tensor, nodes: list[Tensor]) -> list[Tensor]:
    """Look up `table[index]` for each index in `nodes`, with one fast backward pass for all.

    Example:
        >>> rows_of(torch.tensor([[5.0], [7.0]]), [torch.tensor([1]), torch.tensor([[0, 0]])])
        [tensor([[7.]]), tensor([[[5.],
                 [5.]]])]
    """
    rows = gather_rows(table, torch.cat([index.flatten() for index in nodes]))
    parts = rows.split([index.numel() for index in nodes])
    return [part.unflatten(0, index.shape) for part, index in zip(parts, nodes, strict=True)]
