"""SimGCL (Yu et al., 2022) and XSimGCL (Yu et al., 2023): noise in place of dropped edges."""

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from graphrec.models.embedding import EmbeddingModel
from graphrec.models.encoder import Encoder, NormalizedGraph
from graphrec.nn import DotHead, SimGCLConv
from graphrec.ops.sparse import mean_of_hops
from graphrec.settings.models import SimGCLSettings, XSimGCLSettings


class SimGCLEncoder(Encoder):
    """The mean of layers 1 to L. It ranks by a pass without noise, and contrasts two with it."""

    linear = True

    def __init__(self, settings: SimGCLSettings) -> None:
        super().__init__(
            [SimGCLConv(settings.noise, normalize=False) for _ in range(settings.hops)]
        )

    def readout(self, layers: list[Tensor]) -> Tensor:
        return sum(layers[2:], layers[1]) / self.hops

    def views(self, x: Tensor, graph: NormalizedGraph) -> list[Tensor]:
        """Noise has no slope, so all three passes share the backward pass of the clean one."""
        clean = mean_of_hops(graph.adjacency(x.dtype), x, self.hops, first=1)
        with torch.no_grad():
            shifts = [self(x, graph).sub_(clean) for _ in range(2)]
        return [clean, *(clean + shift for shift in shifts)]


class XSimGCLEncoder(SimGCLEncoder):
    """One noisy pass does both: its output ranks, and is contrasted with one of its layers."""

    def __init__(self, settings: XSimGCLSettings) -> None:
        super().__init__(settings)
        self.contrast_layer = settings.contrast_layer

    def views(self, x: Tensor, graph: NormalizedGraph) -> list[Tensor]:
        layers = self.layers(x, graph)
        output = self.readout(layers)
        return [output, output, layers[self.contrast_layer]]


def simgcl(settings: SimGCLSettings, graph: HeteroData) -> EmbeddingModel:
    return EmbeddingModel(settings, graph, SimGCLEncoder(settings), DotHead())


def xsimgcl(settings: XSimGCLSettings, graph: HeteroData) -> EmbeddingModel:
    return EmbeddingModel(settings, graph, XSimGCLEncoder(settings), DotHead())
