"""Heads turn a user's and an item's vector into a raw score, with no sigmoid."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import deepcopy
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import linear, pad

from graphrec.nn.tower import Tower
from graphrec.ops.dense import inner_products


class Head(torch.nn.Module, ABC):
    linear = False  # whether the score is linear in the user's vector, up to a constant

    @property
    def costly(self) -> bool:
        """Whether each pair runs through a network."""
        return any(isinstance(part, Tower) for part in self.modules())

    @abstractmethod
    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        """Scores of matching rows, which broadcast: (*, F) and (*, F) give (*)."""

    @abstractmethod
    def all_pairs(self, users: Tensor, items: Tensor) -> Tensor:
        """Scores of every user for every item: (*, U, F) and (*, I, F) give (*, U, I)."""


class InnerProductHead(Head):
    """A head whose score is an inner product, once each side is mapped on its own."""

    def map_users(self, users: Tensor) -> Tensor:
        return users

    def map_items(self, items: Tensor) -> Tensor:
        return items

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        return (self.map_users(users) * self.map_items(items)).sum(-1)

    def all_pairs(self, users: Tensor, items: Tensor) -> Tensor:
        return inner_products(self.map_users(users), self.map_items(items))


class DotHead(InnerProductHead):
    """The inner product p · q.

    Args:
        biases: Read the last entry of each vector as its bias, and learn a global one, as in
            Rendle et al. (2020). The score is then b + b_u + b_i + the product of the rest.
    """

    linear = True

    def __init__(self, biases: bool = False) -> None:
        super().__init__()
        self.bias = torch.nn.Parameter(torch.zeros(1)) if biases else None

    def map_users(self, users: Tensor) -> Tensor:
        return users if self.bias is None else pad(users, (0, 1), value=1.0)

    def map_items(self, items: Tensor) -> Tensor:
        if self.bias is None:
            return items
        own = items[..., -1:] + self.bias.to(items.dtype)
        return torch.cat([items[..., :-1], torch.ones_like(own), own], -1)


class GMFHead(InnerProductHead):
    """Generalised matrix factorisation (He et al., 2017): h · (p ⊙ q) + b.

    h starts at 1, where this is the inner product. Under an L2 penalty on the embeddings, move it
    slowly: otherwise the embeddings shrink while h grows.
    """

    linear = True

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(channels))
        self.bias = torch.nn.Parameter(torch.zeros(1))

    def map_users(self, users: Tensor) -> Tensor:
        return pad(users, (0, 1), value=1.0)

    def map_items(self, items: Tensor) -> Tensor:
        bias = self.bias.to(items.dtype).expand(*items.shape[:-1], 1)
        return torch.cat([items * self.weight.to(items.dtype), bias], -1)


class TwoTowerHead(InnerProductHead):
    """The inner product of one MLP over the user and another over the item.

    Args:
        channels: Width of the input vectors.
        hidden: Widths of each tower's layers, with a ReLU between each two.
    """

    def __init__(self, channels: int, hidden: Sequence[int] = (128, 64)) -> None:
        super().__init__()
        self.user_tower = _stack([channels, *hidden])
        self.item_tower = deepcopy(self.user_tower)  # like vectors then score high from the start

    def map_users(self, users: Tensor) -> Tensor:
        return self.user_tower(users)

    def map_items(self, items: Tensor) -> Tensor:
        return self.item_tower(items)


class MLPHead(Head):
    """A ReLU tower over [p; q] that ends in one score (He et al., 2017).

    Args:
        channels: Width of the user's vector, and of the item's.
        hidden: Widths of the tower's layers.
    """

    def __init__(self, channels: int, hidden: Sequence[int] = (64, 32, 16)) -> None:
        super().__init__()
        self.tower = Tower(2 * channels, hidden)

    def _first_layer(self, users: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
        for_users, for_items = self.tower.first.weight.chunk(2, dim=1)
        return linear(users, for_users, self.tower.first.bias), linear(items, for_items)

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        return self.tower.finish(torch.add(*self._first_layer(users, items)))

    def all_pairs(self, users: Tensor, items: Tensor) -> Tensor:
        return self.tower.finish_all_pairs(*self._first_layer(users, items))


class NeuMFHead(Head):
    """GMF and an MLP, each on its own part of the vectors, with their last layers joined.

    A linear layer over two joined parts is the sum of one over each, so the scores are added.

    Args:
        gmf_channels: The first entries of a vector, which go to GMF.
        mlp_channels: The remaining entries, which go to the MLP.
        hidden: Widths of the MLP's layers.
    """

    def __init__(
        self, gmf_channels: int, mlp_channels: int, hidden: Sequence[int] = (64, 32, 16)
    ) -> None:
        super().__init__()
        self.gmf, self.mlp = GMFHead(gmf_channels), MLPHead(mlp_channels, hidden)
        self.widths = [gmf_channels, mlp_channels]

    def _parts(self, users: Tensor, items: Tensor) -> tuple[tuple[Tensor, Tensor], ...]:
        return tuple(zip(users.split(self.widths, -1), items.split(self.widths, -1), strict=True))

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        for_gmf, for_mlp = self._parts(users, items)
        return self.gmf(*for_gmf) + self.mlp(*for_mlp)

    def all_pairs(self, users: Tensor, items: Tensor) -> Tensor:
        for_gmf, for_mlp = self._parts(users, items)
        return self.gmf.all_pairs(*for_gmf) + self.mlp.all_pairs(*for_mlp)


def _stack(widths: Sequence[int]) -> torch.nn.Sequential:
    layers = [torch.nn.Linear(*size) for size in pairwise(widths)]
    for layer in layers:  # torch's own biases would drown the small embeddings
        torch.nn.init.kaiming_normal_(layer.weight)
        torch.nn.init.zeros_(layer.bias)
    with_relus = [part for layer in layers for part in (layer, torch.nn.ReLU())]
    return torch.nn.Sequential(*with_relus[:-1])
