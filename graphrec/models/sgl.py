"""SGL with edge dropout (Wu et al., 2021): LightGCN, contrasted on two thinned graphs."""

from torch import Tensor
from torch_geometric.data import HeteroData

from graphrec.models.embedding import EmbeddingModel
from graphrec.models.encoder import NormalizedGraph
from graphrec.models.lightgcn import LightGCNEncoder
from graphrec.nn import DotHead
from graphrec.ops.sparse import mean_of_hops
from graphrec.settings.models import SGLSettings


class SGLEncoder(LightGCNEncoder):
    by_column = False  # the contrast needs two more tables, whole

    def __init__(self, settings: SGLSettings) -> None:
        super().__init__(settings.hops)
        self.edge_dropout = settings.edge_dropout

    def views(self, x: Tensor, graph: NormalizedGraph) -> list[Tensor]:
        thinned = (graph.thinned(x.dtype, self.edge_dropout) for _ in range(2))
        return [self(x, graph), *(mean_of_hops(each, x, self.hops) for each in thinned)]


def sgl(settings: SGLSettings, graph: HeteroData) -> EmbeddingModel:
    return EmbeddingModel(settings, graph, SGLEncoder(settings), DotHead())
