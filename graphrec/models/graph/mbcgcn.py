"""MB-CGCN (Cheng et al., 2023; arXiv:2303.15720). A copy of this file works as your own model.

`Cascade` is plain PyG, and also works alone on a `HeteroData` with an edge type for each kind.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import HeteroConv

from graphrec import (
    EmbeddingModel,
    Encoder,
    Events,
    Graph,
    RankingSettings,
    Shape,
    UsageError,
    redefault,
    setting,
)
from graphrec.models import Adjacency
from graphrec.nn import LightGCNConv, normalize_edges
from graphrec.training import Encoded

SIDES = ("user", "item")
EdgeType = tuple[str, str, str]


def edge_types(kind: str) -> tuple[EdgeType, EdgeType]:
    return ("user", kind, "item"), ("item", f"rev_{kind}", "user")


class Cascade(torch.nn.Module):
    """A LightGCN block for each kind in turn. The output is the sum of the blocks' outputs.

    A block's output, times a matrix for users and another for items, is the next block's input.

    Example:
        >>> x = {"user": torch.randn(2, 8), "item": torch.randn(3, 8)}
        >>> views, buys = torch.tensor([[0, 0, 1], [0, 1, 2]]), torch.tensor([[0], [1]])
        >>> edges = {("user", "view", "item"): views, ("item", "rev_view", "user"): views.flip(0)}
        >>> edges |= {("user", "buy", "item"): buys, ("item", "rev_buy", "user"): buys.flip(0)}
        >>> Cascade(["view", "buy"], dim=8, hops=2)(x, edges)["item"].shape
        torch.Size([3, 8])
    """

    def __init__(
        self,
        kinds: Sequence[str],
        dim: int,
        hops: int,
        make_conv: Callable[[], Any] = LightGCNConv,
    ) -> None:
        super().__init__()
        self.hops = hops
        self.convs = torch.nn.ModuleList(
            HeteroConv({edge_type: make_conv() for edge_type in edge_types(kind)}) for kind in kinds
        )
        # As the identity, each matrix starts by handing on all that the block before has found.
        self.transforms = torch.nn.ParameterDict(
            {side: torch.eye(dim).repeat(len(kinds) - 1, 1, 1) for side in SIDES}
        )

    def forward(
        self, x_dict: dict[str, Tensor], edge_index_dict: dict[EdgeType, Any]
    ) -> dict[str, Tensor]:
        outputs = [self._block(self.convs[0], x_dict, edge_index_dict)]
        for number, conv in enumerate(self.convs[1:]):
            x_dict = {side: outputs[-1][side] @ self.transforms[side][number] for side in SIDES}
            outputs.append(self._block(conv, x_dict, edge_index_dict))
        return _sum(outputs)

    def _block(
        self, conv: torch.nn.Module, x_dict: dict[str, Tensor], edge_index_dict: dict[EdgeType, Any]
    ) -> dict[str, Tensor]:
        """Run LightGCN on one kind's edges: the mean of layers 0 to `hops`."""
        layers = [x_dict]
        for _ in range(self.hops):
            layers.append(conv(layers[-1], edge_index_dict))
        return {side: total / len(layers) for side, total in _sum(layers).items()}


def _sum(parts: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {side: sum((part[side] for part in parts[1:]), parts[0][side]) for side in SIDES}


class MBCGCN(EmbeddingModel):
    """A cascade of LightGCNs, along a chain of kinds of event that ends in the target.

    Attributes:
        chain: The kinds before the target, in their order.
    """

    @dataclass(frozen=True, kw_only=True)
    class Settings(RankingSettings):
        dim: int = redefault(RankingSettings, "dim", 128)
        hops: int = redefault(RankingSettings, "hops", 3, least=1, about="Hops for each kind.")
        chain: tuple[str, ...] = setting(
            (), "The kinds that lead to the target, in order; by default all, the commonest first."
        )

        @property
        def learns_layers(self) -> bool:
            return True

    settings: Settings
    needs = frozenset({"kinds", "target"})

    def __init__(self, settings: Any, events: Events) -> None:
        super().__init__(settings, events)
        self.chain = chain_of(events, settings.chain)
        evidence = (events.all_kinds.select(events.of_kinds({kind})) for kind in self.chain)
        graphs = [*(rows.graph() for rows in evidence), self.edges]
        # A log may call a kind anything, which a module may not be called.
        self.graphs = {f"kind{number}": graph for number, graph in enumerate(graphs)}
        dim, hops = settings.dim, settings.hops
        self.cascade = Cascade(list(self.graphs), dim, hops, lambda: self.make_conv(dim))
        self.links: dict[tuple[torch.device, torch.dtype], dict[EdgeType, Adjacency]] = {}

    def make_conv(self, dim: int) -> torch.nn.Module:
        return LightGCNConv(normalize=False)

    def make_encoder(self) -> Encoder:
        return Encoder([])  # the cascade has the hops

    @classmethod
    def defaults(cls, shape: Shape, given: Mapping[str, Any]) -> dict[str, Any]:
        # The target's few rows are soon memorised, and the matrices with them.
        epochs = given.get("epochs", max(6, super().defaults(shape, given)["epochs"] // 4))
        return super().defaults(shape, {**given, "epochs": epochs}) | {"layer_lr": 0.01}

    def encode(self, table: Tensor) -> Encoded:
        x_dict = dict(zip(SIDES, table.tensor_split([self.num_users]), strict=True))
        out = self.cascade(x_dict, self._links_like(table))
        return Encoded(torch.cat([out[side] for side in SIDES]), self.num_users)

    def _links_like(self, table: Tensor) -> dict[EdgeType, Adjacency]:
        """Give each edge type as a sparse matrix, which is far faster than its edge list."""
        key = table.device, table.dtype
        if key not in self.links:
            links = {}
            for kind, graph in self.graphs.items():
                forwards, backwards = edge_types(kind)
                links[forwards] = _normalized(graph, table)
                links[backwards] = links[forwards].flipped()
            self.links[key] = links
        return self.links[key]


def _normalized(graph: Graph, like: Tensor) -> Adjacency:
    """Build LightGCN's matrix from the users to the items."""
    pairs, weights = normalize_edges(graph.pairs, graph.weight, dtype=like.dtype)
    assert weights is not None
    size = len(graph.users), len(graph.items)
    return Adjacency.of(pairs.to(like.device), weights.to(like.device), size)


def chain_of(events: Events, given: Sequence[str]) -> list[str]:
    """Order the kinds that come before the target: as given, or else the commonest first."""
    others = [kind for kind in events.kinds if kind and kind not in events.target]
    if not given:
        counts = {kind: int(events.of_kinds({kind}).sum()) for kind in sorted(others)}
        return sorted(filter(counts.get, counts), key=lambda kind: -counts[kind])

    chain = [kind.strip().lower() for kind in given]
    while chain and chain[-1] in events.target:  # it ends there, whether or not it says so
        chain.pop()
    if len(set(chain)) < len(chain) or not set(chain) <= set(others):
        raise UsageError(
            f"chain is {','.join(given)}. Before the target, it may name each of these kinds "
            f"once: {', '.join(others) or 'none'}."
        )
    return chain
