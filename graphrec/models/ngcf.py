"""Neural graph collaborative filtering (Wang et al., 2019)."""

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from graphrec.models.embedding import EmbeddingModel
from graphrec.models.encoder import Encoder, NormalizedGraph
from graphrec.nn import DotHead, NGCFConv
from graphrec.ops.dense import dropout, join_normalized
from graphrec.settings.models import NGCFSettings


class NGCFEncoder(Encoder):
    """Joins layer 0 with a unit-length copy of each layer; the raw layer feeds the next."""

    def __init__(self, settings: NGCFSettings) -> None:
        convs = [
            NGCFConv(settings.dim, settings.dim, normalize=False) for _ in range(settings.hops)
        ]
        if settings.layer_init == "identity":
            for conv in convs:
                torch.nn.init.eye_(conv.lin_sum.weight)
                conv.lin_product.weight.data.mul_(0.1)
        super().__init__(convs)
        self.settings = settings

    def width(self, dim: int) -> int:
        return dim * (len(self.convs) + 1)

    def layers(self, x: Tensor, graph: NormalizedGraph) -> list[Tensor]:
        if not self.training:
            return super().layers(x, graph)
        adjacency = graph.adjacency(x.dtype, self.settings.node_dropout)
        layers = [x]
        for conv in self.convs:
            layers.append(dropout(conv(layers[-1], adjacency), self.settings.message_dropout))
        return layers

    def readout(self, layers: list[Tensor]) -> Tensor:
        return join_normalized(*layers)


def ngcf(settings: NGCFSettings, graph: HeteroData) -> EmbeddingModel:
    return EmbeddingModel(settings, graph, NGCFEncoder(settings), DotHead())
