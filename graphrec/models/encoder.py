"""The middle of every trained model: hops of a layer over the graph, then a readout."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from graphrec.core.graph import INTERACTS
from graphrec.errors import TooLarge
from graphrec.ops.sparse import Adjacency, csr, normalized_weights, pointers, spmm

_MOST_ENTRIES = 2**31 - 1


class NormalizedGraph(torch.nn.Module):
    """The bipartite graph as one symmetric matrix over users, then items, normalised once.

    It is a module so that it follows its model to a device; a run does not store it. `loops` self
    loops count towards each degree in the weights, but are not among the edges.
    """

    rowptr: Tensor
    col: Tensor
    value: Tensor
    reverse: Tensor
    degree: Tensor

    def __init__(self, graph: HeteroData, loops: int = 0) -> None:
        super().__init__()
        nodes = graph.num_nodes
        user, item = graph[INTERACTS].edge_index
        if max(2 * len(user), nodes) > _MOST_ENTRIES:
            raise TooLarge(
                f"A graph may have {_MOST_ENTRIES // 2:,} interactions, as its indices have 32 "
                "bits. Leave out some rows, or raise --min-count."
            )
        item = item + graph["user"].num_nodes
        row, col = torch.cat([user, item]), torch.cat([item, user])
        order = (row * nodes + col).argsort()
        row, col = row[order], col[order]
        rowptr = pointers(row, nodes)
        buffers = {
            "rowptr": rowptr.int(),
            "col": col.int(),
            "value": normalized_weights(col, row, torch.ones(len(col)), (nodes, nodes), loops),
            "reverse": col.argsort(stable=True).int(),  # where each edge's opposite is stored
            "degree": rowptr.diff().float(),
        }
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor, persistent=False)

    def spread(self, x: Tensor) -> Tensor:
        """One hop, outside of any layer."""
        return spmm(self.rowptr, self.col, self.value, x)

    def adjacency(self, dtype: torch.dtype, dropout: float = 0.0) -> Adjacency:
        """The matrix, with each directed edge dropped at the rate `dropout` and the rest scaled."""
        value = transposed = self.value.to(dtype)
        if dropout:
            value = torch.nn.functional.dropout(value, dropout)
            transposed = value.index_select(0, self.reverse)
        return Adjacency(self._matrix(value), self._matrix(transposed))

    def thinned(self, dtype: torch.dtype, dropout: float) -> Adjacency:
        """The matrix of the graph less a share of its interactions, normalised afresh."""
        half = len(self.col) // 2  # the users' rows hold each interaction once
        kept = (torch.rand(half, device=self.col.device) >= dropout).float()
        kept = torch.cat([kept, kept.index_select(0, self.reverse[half:])])
        degree = torch.segment_reduce(kept, "sum", offsets=self.rowptr, unsafe=True)
        one_end = degree.clamp_min_(1).rsqrt_().index_select(0, self.col).mul_(kept)
        matrix = self._matrix((one_end * one_end.index_select(0, self.reverse)).to(dtype))
        return Adjacency(matrix, matrix)

    def _matrix(self, value: Tensor) -> Tensor:
        return csr(self.rowptr, self.col, value, len(self.degree))


class Encoder(torch.nn.Module, ABC):
    """A stack of layers and the way that their outputs are read."""

    linear = False  # whether the output is linear in the embeddings
    by_column = False  # whether training treats each column of the embeddings alone
    loops = 0  # self loops that its layers count towards each degree

    def __init__(self, convs: Sequence[torch.nn.Module]) -> None:
        super().__init__()
        self.convs, self.hops = torch.nn.ModuleList(convs), len(convs)

    def width(self, dim: int) -> int:
        """That of the output, for embeddings of width `dim`."""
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
        return self.stack(x, graph.adjacency(x.dtype), graph.degree) if self.hops else [x]

    def forward(self, x: Tensor, graph: NormalizedGraph) -> Tensor:
        return self.readout(self.layers(x, graph))

    def views(self, x: Tensor, graph: NormalizedGraph) -> list[Tensor]:
        """In training: the vectors that rank, then any two views that are to be contrasted."""
        return [self(x, graph)]

    def attach(self, x: Tensor, neighbors: list[Tensor], weights: Tensor) -> Tensor:
        """The final vectors of nodes that all link to the same neighbours, which stay as they are.

        Args:
            x: The nodes' layer-0 rows, n × F.
            neighbors: The neighbours' rows in each layer, m × F.
            weights: The normalised weights of the links, n × m.
        """
        n, m = weights.shape
        rowptr, col = torch.arange(n + 1) * m, torch.arange(m).repeat(n)
        links = csr(rowptr.to(x.device), col.to(x.device), x.new_ones(n * m), m)
        layers, degree = [x], x.new_full((n,), m)
        for number, sources in enumerate(neighbors[: self.hops]):
            layers.append(self.hop(number, (sources, layers[-1]), links, degree, weights.flatten()))
        return self.readout(layers)


class SideBySide(Encoder):
    """Several encoders with the same hops, each on its own columns of the table."""

    def __init__(self, parts: list[Encoder], dims: list[int]) -> None:
        super().__init__([])
        self.parts, self.dims = parts, dims
        self.registered = torch.nn.ModuleList(parts)
        self.hops = parts[0].hops

    def _split(self, layers: list[Tensor]) -> Iterator[tuple[Encoder, list[Tensor]]]:
        columns = [layer.split(self.dims, 1) for layer in layers]
        for number, part in enumerate(self.parts):
            yield part, [layer[number].contiguous() for layer in columns]

    def layers(self, x: Tensor, graph: NormalizedGraph) -> list[Tensor]:
        stacks = [part.layers(own[0], graph) for part, own in self._split([x])]
        return [torch.cat(layer, 1) for layer in zip(*stacks, strict=True)]

    def readout(self, layers: list[Tensor]) -> Tensor:
        return torch.cat([part.readout(own) for part, own in self._split(layers)], 1)

    def attach(self, x: Tensor, neighbors: list[Tensor], weights: Tensor) -> Tensor:
        parts = self._split([x, *neighbors])
        return torch.cat([part.attach(own[0], own[1:], weights) for part, own in parts], 1)
