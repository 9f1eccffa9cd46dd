"""SGL with edge dropout (Wu et al., 2021): LightGCN, contrasted on two thinned graphs."""

from dataclasses import dataclass

from torch import Tensor

from graphrec.models.embedding.encoder import LightGCNEncoder
from graphrec.models.embedding.normalized_graph import NormalizedGraph
from graphrec.models.graph.contrastive import ContrastiveModel
from graphrec.ops.sparse import mean_of_hops
from graphrec.settings.fields import Range, setting


class SGLEncoder(LightGCNEncoder):
    def __init__(self, settings: "SGL.Settings") -> None:
        super().__init__(settings.hops)
        self.edge_dropout = settings.edge_dropout

    def views(self, x: Tensor, graph: NormalizedGraph) -> list[Tensor]:
        thinned = (graph.thinned(x.dtype, self.edge_dropout) for _ in range(2))
        return [self(x, graph), *(mean_of_hops(each, x, self.hops) for each in thinned)]


class SGL(ContrastiveModel):
    """LightGCN, contrasted on two thinned graphs."""

    @dataclass(frozen=True, kw_only=True)
    class Settings(ContrastiveModel.Settings):
        edge_dropout: float = setting(
            0.1, "Share of the interactions that a view lacks.", most=0.99, search=Range(0.05, 0.5)
        )

    settings: Settings

    def make_encoder(self) -> SGLEncoder:
        return SGLEncoder(self.settings)
