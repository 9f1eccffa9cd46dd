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
    """The base of the heads, which turn a user's and an item's vector into a raw score.

    A subclass defines `forward` for matching rows and `all_pairs` for every pair. The two must
    give the same scores.

    Attributes:
        linear: Whether the score is linear in the user's vector, up to a constant.

    Example:
        >>> class Nearest(Head):
        ...     def forward(self, users, items):
        ...         return -(users - items).norm(dim=-1)
        ...
        ...     def all_pairs(self, users, items):
        ...         return -torch.cdist(users, items)
        >>> Nearest().all_pairs(torch.zeros(1, 2), torch.tensor([[3.0, 4.0], [0.0, 1.0]]))
        tensor([[-5., -1.]])
    """

    linear = False

    @property
    def costly(self) -> bool:
        """Whether each pair runs through a network, so that scoring every pair is slow."""
        return any(isinstance(part, Tower) for part in self.modules())

    @abstractmethod
    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        """Score each user against the item in the matching row.

        Args:
            users: User vectors, of shape (*, F).
            items: Item vectors, (*, F). The leading dimensions of the two broadcast.

        Returns:
            Raw scores, of shape (*).
        """

    @abstractmethod
    def all_pairs(self, users: Tensor, items: Tensor) -> Tensor:
        """Score every user against every item.

        Args:
            users: User vectors, of shape (U, F), or (G, U, F) for G separate groups.
            items: Item vectors, (I, F) or (G, I, F).

        Returns:
            Raw scores, of shape (U, I) or (G, U, I).
        """


class InnerProductHead(Head):
    """A head whose score is an inner product, once each side is mapped on its own.

    A subclass overrides `map_users`, `map_items` or both. The mapped vectors suit a
    nearest-neighbour index.

    Example:
        >>> class Cosine(InnerProductHead):
        ...     def map_users(self, users):
        ...         return torch.nn.functional.normalize(users, dim=-1)
        ...
        ...     map_items = map_users
        >>> Cosine()(torch.tensor([3.0, 4.0]), torch.tensor([2.0, 0.0]))
        tensor(0.6000)
    """

    def map_users(self, users: Tensor) -> Tensor:
        """Map user vectors, of shape (*, F), to their side of the inner product, (*, D)."""
        return users

    def map_items(self, items: Tensor) -> Tensor:
        """Map item vectors, of shape (*, F), to their side of the inner product, (*, D)."""
        return items

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        """Score matching rows of `users` and `items`, each (*, F). The result has shape (*)."""
        return (self.map_users(users) * self.map_items(items)).sum(-1)

    def all_pairs(self, users: Tensor, items: Tensor) -> Tensor:
        """Score every row of `users`, (U, F), against every row of `items`, (I, F): (U, I)."""
        return inner_products(self.map_users(users), self.map_items(items))


class DotHead(InnerProductHead):
    """The inner product p · q of a user's vector p and an item's vector q.

    ```text
    score = p · q
    score = p[:-1] · q[:-1] + p[-1] + q[-1] + b    with biases
    ```

    Args:
        biases: Read the last entry of each vector as its bias, and learn a global bias b, as in
            Rendle et al. (2020).

    Example:
        >>> users, items = torch.tensor([[1.0, 2.0]]), torch.tensor([[3.0, 4.0], [1.0, 0.0]])
        >>> DotHead().all_pairs(users, items)
        tensor([[11.,  1.]])
    """

    linear = True

    def __init__(self, biases: bool = False) -> None:
        super().__init__()
        self.bias = torch.nn.Parameter(torch.zeros(1)) if biases else None

    def map_users(self, users: Tensor) -> Tensor:
        """Return the users as they are, or with `biases` append a 1: (*, F) to (*, F + 1)."""
        return users if self.bias is None else pad(users, (0, 1), value=1.0)

    def map_items(self, items: Tensor) -> Tensor:
        """Return the items as they are, or with `biases` fold those in: (*, F) to (*, F + 1)."""
        if self.bias is None:
            return items
        own = items[..., -1:] + self.bias.to(items.dtype)
        return torch.cat([items[..., :-1], torch.ones_like(own), own], -1)


class GMFHead(InnerProductHead):
    """Generalised matrix factorisation (He et al., 2017): an inner product with learned weights.

    ```text
    score = h · (p ⊙ q) + b
    ```

    p is the user's vector and q the item's. h starts at 1 and b at 0, which is the plain inner
    product. Under an L2 penalty on the embeddings, give h a low learning rate: otherwise the
    embeddings shrink while h grows.

    Args:
        channels: The width of the user's vector, and of the item's.

    Example:
        >>> GMFHead(2)(torch.tensor([1.0, 2.0]), torch.tensor([3.0, 4.0])).item()
        11.0
    """

    linear = True

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(channels))
        self.bias = torch.nn.Parameter(torch.zeros(1))

    def map_users(self, users: Tensor) -> Tensor:
        """Append a 1 to each user's vector, to meet the bias: (*, F) to (*, F + 1)."""
        return pad(users, (0, 1), value=1.0)

    def map_items(self, items: Tensor) -> Tensor:
        """Multiply each item's vector by h, and append the bias: (*, F) to (*, F + 1)."""
        bias = self.bias.to(items.dtype).expand(*items.shape[:-1], 1)
        return torch.cat([items * self.weight.to(items.dtype), bias], -1)


class TwoTowerHead(InnerProductHead):
    """The inner product of one MLP over the user's vector and another over the item's.

    ```text
    score = MLP₁(p) · MLP₂(q)
    ```

    p is the user's vector and q the item's. The two towers start with the same weights, and are
    trained apart.

    Args:
        channels: The width of the user's vector, and of the item's.
        hidden: The widths of each tower's layers, with a ReLU between each two.

    Example:
        >>> head = TwoTowerHead(8, hidden=(16, 4))
        >>> head.map_items(torch.randn(5, 8)).shape
        torch.Size([5, 4])
        >>> head.all_pairs(torch.randn(3, 8), torch.randn(5, 8)).shape
        torch.Size([3, 5])
    """

    def __init__(self, channels: int, hidden: Sequence[int] = (128, 64)) -> None:
        super().__init__()
        self.user_tower = _stack([channels, *hidden])
        self.item_tower = deepcopy(self.user_tower)  # like vectors then score high from the start

    def map_users(self, users: Tensor) -> Tensor:
        """Run the users' tower: (*, `channels`) to (*, the last of `hidden`)."""
        return self.user_tower(users)

    def map_items(self, items: Tensor) -> Tensor:
        """Run the items' tower: (*, `channels`) to (*, the last of `hidden`)."""
        return self.item_tower(items)


class MLPHead(Head):
    """A ReLU network over the user's and the item's vector side by side (He et al., 2017).

    ```text
    score = h · ReLU(Wₙ … ReLU(W₁ [p; q] + b₁) … + bₙ) + b
    ```

    p is the user's vector and q the item's.

    Args:
        channels: The width of the user's vector, and of the item's.
        hidden: The widths of the hidden layers, at least one. A last layer gives the score.

    Example:
        >>> head = MLPHead(8, hidden=(16, 4))
        >>> head(torch.randn(3, 8), torch.randn(3, 8)).shape
        torch.Size([3])
    """

    def __init__(self, channels: int, hidden: Sequence[int] = (64, 32, 16)) -> None:
        super().__init__()
        self.tower = Tower(2 * channels, hidden)

    def _first_layer(self, users: Tensor, items: Tensor) -> tuple[Tensor, Tensor]:
        for_users, for_items = self.tower.first.weight.chunk(2, dim=1)
        return linear(users, for_users, self.tower.first.bias), linear(items, for_items)

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        """Score matching rows of `users` and `items`, each (*, F). The result has shape (*)."""
        return self.tower.finish(torch.add(*self._first_layer(users, items)))

    def all_pairs(self, users: Tensor, items: Tensor) -> Tensor:
        """Score every row of `users`, (U, F), against every row of `items`, (I, F): (U, I)."""
        return self.tower.finish_all_pairs(*self._first_layer(users, items))


class NeuMFHead(Head):
    """NeuMF (He et al., 2017): `GMFHead` and `MLPHead`, each on its own part of the vectors.

    ```text
    score = GMF(p₁, q₁) + MLP(p₂, q₂),  for a user [p₁; p₂] and an item [q₁; q₂]
    ```

    The paper joins their last layers. A linear layer over two joined parts is the sum of one over
    each, so the two scores are added. Vectors are `gmf_channels + mlp_channels` wide.

    Args:
        gmf_channels: How many entries, from the start of a vector, go to GMF.
        mlp_channels: How many entries, after those, go to the MLP.
        hidden: The widths of the MLP's hidden layers.

    Example:
        >>> head = NeuMFHead(4, 8)
        >>> head.all_pairs(torch.randn(3, 12), torch.randn(5, 12)).shape
        torch.Size([3, 5])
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
        """Score matching rows of `users` and `items`, each (*, F). The result has shape (*)."""
        for_gmf, for_mlp = self._parts(users, items)
        return self.gmf(*for_gmf) + self.mlp(*for_mlp)

    def all_pairs(self, users: Tensor, items: Tensor) -> Tensor:
        """Score every row of `users`, (U, F), against every row of `items`, (I, F): (U, I)."""
        for_gmf, for_mlp = self._parts(users, items)
        return self.gmf.all_pairs(*for_gmf) + self.mlp.all_pairs(*for_mlp)


def _stack(widths: Sequence[int]) -> torch.nn.Sequential:
    layers = [torch.nn.Linear(*size) for size in pairwise(widths)]
    for layer in layers:  # torch's own biases would drown the small embeddings
        torch.nn.init.kaiming_normal_(layer.weight)
        torch.nn.init.zeros_(layer.bias)
    with_relus = [part for layer in layers for part in (layer, torch.nn.ReLU())]
    return torch.nn.Sequential(*with_relus[:-1])
