"""LightGCN (He et al., 2020). With no hops it is matrix factorisation."""

from torch import Tensor
from torch_geometric.data import HeteroData

from graphrec.models.embedding import EmbeddingModel
from graphrec.models.encoder import Encoder, NormalizedGraph
from graphrec.nn import DotHead, LightGCNConv
from graphrec.ops.sparse import mean_of_hops
from graphrec.settings.models import TrainedSettings


class LightGCNEncoder(Encoder):
    """The mean of layers 0 to L."""

    linear = by_column = True

    def __init__(self, hops: int) -> None:
        super().__init__([LightGCNConv(normalize=False) for _ in range(hops)])

    def readout(self, layers: list[Tensor]) -> Tensor:
        return sum(layers[1:], layers[0]) / len(layers) if self.convs else layers[0]

    def forward(self, x: Tensor, graph: NormalizedGraph) -> Tensor:
        return mean_of_hops(graph.adjacency(x.dtype), x, self.hops) if self.hops else x


def lightgcn(settings: TrainedSettings, graph: HeteroData) -> EmbeddingModel:
    return EmbeddingModel(settings, graph, LightGCNEncoder(settings.hops), DotHead())
