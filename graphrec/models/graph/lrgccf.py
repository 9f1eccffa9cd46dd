"""LR-GCCF (Chen et al., 2020)."""

import torch
from torch import Tensor

from graphrec.models.embedding.encoder import Encoder
from graphrec.models.embedding.model import EmbeddingModel
from graphrec.nn import LRGCCFConv
from graphrec.ops.sparse import Adjacency


class LRGCCFEncoder(Encoder):
    """Linear propagation with self loops; the output joins layers 0 to L."""

    linear = by_column = True
    loops = 1

    def __init__(self, hops: int) -> None:
        super().__init__([LRGCCFConv(normalize=False) for _ in range(hops)])

    def width(self, dim: int) -> int:
        return dim * (self.hops + 1)

    def hop(
        self,
        number: int,
        x: tuple[Tensor, Tensor],
        links: Tensor | Adjacency,
        degree: Tensor,
        weights: Tensor | None = None,
    ) -> Tensor:
        own = x[1] * (degree + 1).reciprocal().unsqueeze(1).to(x[1].dtype)
        return self.convs[number]((x[0], own), links, weights)

    def readout(self, layers: list[Tensor]) -> Tensor:
        return torch.cat(layers, 1)


class LRGCCF(EmbeddingModel):
    """Linear propagation, with all hops joined."""

    def make_encoder(self) -> Encoder:
        return LRGCCFEncoder(self.settings.hops)
