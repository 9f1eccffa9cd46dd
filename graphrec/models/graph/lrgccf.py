"""LR-GCCF (Chen et al., 2020)."""

import torch
from torch import Tensor

from graphrec import EmbeddingModel, Encoder
from graphrec.models import Adjacency, AdjacencyEncoder
from graphrec.nn import LRGCCFConv


class LRGCCFEncoder(AdjacencyEncoder):
    """Linear propagation with self loops; the output joins layers 0 to L."""

    abilities = frozenset({"attach", "linear", "by_column"})
    conv_class = LRGCCFConv
    loops = 1

    def hop(
        self,
        number: int,
        x: tuple[Tensor, Tensor],
        links: Tensor | Adjacency,
        degree: Tensor,
        weights: Tensor | None = None,
    ) -> Tensor:
        sources, targets = x
        self_loop = (degree + 1).reciprocal().unsqueeze(1).to(targets.dtype)
        return self.convs[number]((sources, targets * self_loop), links, weights)

    def readout(self, layers: list[Tensor]) -> Tensor:
        return torch.cat(layers, 1)


class LRGCCF(EmbeddingModel):
    """Linear propagation, with all hops joined."""

    def make_conv(self, dim: int) -> LRGCCFConv:
        return LRGCCFConv()

    def make_encoder(self) -> Encoder:
        return LRGCCFEncoder(self.make_convs())
