"""Neural graph collaborative filtering (Wang et al., 2019)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from graphrec import EmbeddingModel, Encoder, Range, RankingSettings, Shape, setting
from graphrec.models import AdjacencyEncoder, Footprint, NormalizedGraph
from graphrec.nn import NGCFConv, join_normalized, table_dropout

RECIPE: dict[str, Any] = {"lr": 0.01, "layer_lr": 0.15, "degree_power": 0.5, "l2": 2e-2}
RECIPE |= {"init_std": 0.01, "layer_init": "identity", "message_dropout": 0.05}


class NGCFEncoder(AdjacencyEncoder):
    """Joins layer 0 with a unit-length copy of each layer; the raw layer feeds the next."""

    abilities = frozenset({"attach"})
    conv_class = NGCFConv

    def __init__(self, convs: Sequence[Any], settings: "NGCF.Settings") -> None:
        super().__init__(convs)
        self.settings = settings
        if settings.layer_init == "identity":
            for conv in convs:
                torch.nn.init.eye_(conv.lin_sum.weight)
                conv.lin_product.weight.data.mul_(0.1)

    def layers(self, x: Tensor, graph: NormalizedGraph) -> list[Tensor]:
        if not self.training:
            return super().layers(x, graph)
        adjacency = graph.adjacency(x.dtype, self.settings.node_dropout)
        layers = [x]
        for conv in self.convs:
            layer = conv(layers[-1], adjacency)
            layers.append(table_dropout(layer, self.settings.message_dropout))
        return layers

    def readout(self, layers: list[Tensor]) -> Tensor:
        return join_normalized(*layers)


class NGCF(EmbeddingModel):
    """Neural graph collaborative filtering."""

    @dataclass(frozen=True, kw_only=True)
    class Settings(RankingSettings):
        message_dropout: float = setting(
            0.1, "Share of each NGCF layer's output dropped.", most=0.99, search=Range(0, 0.3)
        )
        node_dropout: float = setting(0.0, "Share of NGCF's edges dropped in a step.", most=0.99)
        layer_init: str = setting(
            "xavier",
            "NGCF's first weights: xavier, or identity (W1 = I and W2 small).",
            choices=("xavier", "identity"),
        )

        @property
        def uses_ngcf(self) -> bool:
            return self.hops > 0

        @property
        def learns_layers(self) -> bool:
            return self.uses_ngcf

    settings: Settings

    def make_conv(self, dim: int) -> NGCFConv:
        return NGCFConv(dim, dim)

    def make_encoder(self) -> Encoder:
        return NGCFEncoder(self.make_convs(), self.settings)

    @classmethod
    def recipe(cls, settings: Any, shape: Shape) -> dict[str, Any]:
        return super().recipe(settings, shape) | (RECIPE if settings.uses_ngcf else {})

    @classmethod
    def footprint(cls, settings: Any) -> Footprint:
        return Footprint(settings.dim, settings.uses_ngcf * 2 * settings.hops * settings.dim**2)
