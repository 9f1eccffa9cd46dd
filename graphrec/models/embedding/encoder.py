"""The middle of every trained model: hops of a layer over the graph, then a readout."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from graphrec.models.embedding.normalized_graph import NormalizedGraph
from graphrec.nn import LightGCNConv
from graphrec.ops.focus import Focus
from graphrec.ops.sparse import Adjacency, csr


class Encoder(torch.nn.Module, ABC):
    """A stack of layers and the way that their outputs are read."""

    linear = False  # whether the output is linear in the embeddings
    by_column = False  # whether training treats each column of the embeddings alone
    focuses = False  # whether `views_at` holds for it
    loops = 0  # self loops that its layers count towards each degree

    def __init__(self, convs: Sequence[torch.nn.Module]) -> None:
        super().__init__()
        self.convs, self.hops = torch.nn.ModuleList(convs), len(convs)

    def width(self, dim: int) -> int:
        """Return the width of the final vectors, given embeddings of width `dim`."""
        return dim

    @abstractmethod
    def readout(self, layers: list[Tensor]) -> Tensor:
        """Each node's final vector, from its rows in layers 0 to L."""

    def hop(
        self,
        number: int,
        x: tuple[Tensor, Tensor],
        links: Tensor | Adjacency,
        degree: Tensor,
        weights: Tensor | None = None,
    ) -> Tensor:
        """The targets' next layer, from (sources, targets). `degree` is that of the targets."""
        return self.convs[number](x, links, weights)

    def stack(self, x: Tensor, adjacency: Adjacency, degree: Tensor) -> list[Tensor]:
        layers = [x]
        for number in range(self.hops):
            layers.append(self.hop(number, (layers[-1], layers[-1]), adjacency, degree))
        return layers

    def layers(self, x: Tensor, graph: NormalizedGraph) -> list[Tensor]:
        return self.stack(x, graph.adjacency(x.dtype), graph.strength) if self.hops else [x]

    def forward(self, x: Tensor, graph: NormalizedGraph) -> Tensor:
        return self.readout(self.layers(x, graph))

    def frozen(
        self, x: Tensor, graph: NormalizedGraph
    ) -> tuple[Tensor, Callable[[], list[Tensor]]]:
        """For ranking: the final vectors, and a function that gives the layers."""
        layers = self.layers(x, graph)
        return self.readout(layers), lambda: layers

    def views(self, x: Tensor, graph: NormalizedGraph) -> list[Tensor]:
        """In training: the vectors that rank, then any two views that are to be contrasted."""
        return [self(x, graph)]

    def views_at(self, x: Tensor, focus: Focus) -> list[Tensor]:
        """The rows of `views` at a few nodes, if each layer is a plain hop."""
        return [self.readout(list(focus.layers(x, self.hops)[0]))]

    def attach(
        self, x: Tensor, neighbors: list[Tensor], weights: Tensor, strength: float
    ) -> Tensor:
        """The final vectors of nodes that all link to the same neighbours, which stay as they are.

        Args:
            x: The nodes' layer-0 rows, n × F.
            neighbors: The neighbours' rows in each layer, m × F.
            weights: The normalised weights of the links, n × m.
            strength: The sum of a node's weights, before they were normalised.
        """
        n, m = weights.shape
        rowptr, col = torch.arange(n + 1) * m, torch.arange(m).repeat(n)
        links = csr(rowptr.to(x.device), col.to(x.device), x.new_ones(n * m), m)
        layers, degree = [x], x.new_full((n,), strength)
        for number, sources in enumerate(neighbors[: self.hops]):
            layers.append(self.hop(number, (sources, layers[-1]), links, degree, weights.flatten()))
        return self.readout(layers)


class LightGCNEncoder(Encoder):
    """The mean of layers 0 to L."""

    linear = by_column = True

    def __init__(self, hops: int) -> None:
        super().__init__([LightGCNConv(normalize=False) for _ in range(hops)])
        self.focuses = type(self) is LightGCNEncoder and hops > 0

    def readout(self, layers: list[Tensor]) -> Tensor:
        return sum(layers[1:], layers[0]) / len(layers) if self.convs else layers[0]

    def frozen(
        self, x: Tensor, graph: NormalizedGraph
    ) -> tuple[Tensor, Callable[[], list[Tensor]]]:
        """It keeps no layer until one is asked for, which known users never do."""
        return graph.settled_mean(x, self.hops) if self.hops else x, lambda: self.layers(x, graph)

    def forward(self, x: Tensor, graph: NormalizedGraph) -> Tensor:
        return graph.mean_of_hops(x, self.hops) if self.hops else x

    def attach(
        self, x: Tensor, neighbors: list[Tensor], weights: Tensor, strength: float
    ) -> Tensor:
        return self.readout([x, *(weights @ sources for sources in neighbors[: self.hops])])
