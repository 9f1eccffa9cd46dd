"""SGL with edge dropout (Wu et al., 2021): LightGCN, contrasted on two thinned graphs."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from graphrec import Encoder, Range, setting
from graphrec.models import ContrastiveModel, LightGCNEncoder, NormalizedGraph


class SGLEncoder(LightGCNEncoder):
    """Ranks on the whole graph, and gives two views on graphs that each lack some interactions."""

    abilities = frozenset({"attach", "linear", "fused"})

    def __init__(self, convs: Sequence[torch.nn.Module], edge_dropout: float) -> None:
        super().__init__(convs)
        self.edge_dropout = edge_dropout

    def views(self, x: Tensor, graph: NormalizedGraph) -> list[Tensor]:
        thinned = (graph.thinned(x.dtype, self.edge_dropout) for _ in range(2))
        return [self(x, graph), *(self(x, graph, adjacency) for adjacency in thinned)]


class SGL(ContrastiveModel):
    """LightGCN, contrasted on two thinned graphs."""

    @dataclass(frozen=True, kw_only=True)
    class Settings(ContrastiveModel.Settings):
        edge_dropout: float = setting(
            0.1, "Share of the interactions that a view lacks.", most=0.99, search=Range(0.05, 0.5)
        )

    settings: Settings

    def make_encoder(self) -> Encoder:
        return SGLEncoder(self.make_convs(), self.settings.edge_dropout)
