"""The middle of every trained model: hops of a layer over the graph, then a readout."""

import inspect
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing

from graphrec.errors import UsageError, unknown_name
from graphrec.models.embedding.normalized_graph import NormalizedGraph
from graphrec.nn import LightGCNConv
from graphrec.nn.fusion import FusedHops, fusing_skips_own_code
from graphrec.nn.neighbor_sum import NeighborSum
from graphrec.ops.focus import Focus
from graphrec.ops.sparse import Adjacency, csr

_ABILITIES = ("attach", "linear", "by_column", "focus", "fused")
_STEPS = ("forward", "layers", "layers_over", "hop", "readout", "views")


class Encoder(torch.nn.Module):
    """Turns the embeddings into final vectors: a hop for each layer, and then a readout.

    As it stands, it runs any PyG layers on the graph's edge list, and takes the mean of layers 0
    to L. Override `layers`, `readout` or `views`, and return it from a model's `make_encoder`.

    `abilities` declares what else it can do. Each one that it lacks costs a feature or some speed,
    and never a wrong result:

    | Ability | Declares that | And so |
    |---|---|---|
    | `attach` | `attach` gives what the hops would | `explain` works |
    | `linear` | The output is linear in the embeddings | `explain` is exact |
    | `by_column` | It treats each column alone | Processes divide the table, and not the batch |
    | `focus` | `views_at` gives the rows of `views` | A small batch encodes its own nodes alone |
    | `fused` | Its layer's fused path gives the output | It need not run hop by hop |

    A subclass that overrides a step inherits no abilities, and must declare its own.

    Args:
        convs: The layer of each hop. It is called as `conv(x, edge_index)`, with the graph's
            weights if it takes `edge_weight`, and must keep the shape of `x`.

    Attributes:
        convs: The layers.
        hops: Their number, L.
        abilities: Any of the names above.
        loops: The self loops that the layers count towards each degree.

    Example:
        >>> from torch_geometric.nn import SAGEConv
        >>> class LastLayer(graphrec.Encoder):
        ...     def readout(self, layers):
        ...         return layers[0] + layers[-1]
        >>> class SAGE(graphrec.EmbeddingModel):
        ...     def make_encoder(self):
        ...         return LastLayer([SAGEConv(self.settings.dim, self.settings.dim)])
        >>> graphrec.train(SAGE, "demo", epochs=1, dim=8).model.encoder.hops
        1
    """

    abilities: ClassVar[frozenset[str]] = frozenset()
    loops = 0

    def __init__(self, convs: Sequence[torch.nn.Module]) -> None:
        super().__init__()
        if unknown := set(self.abilities) - set(_ABILITIES):
            raise unknown_name(f"ability of {type(self).__name__}", min(unknown), _ABILITIES)
        self.convs = torch.nn.ModuleList(convs)
        self.hops = len(convs)
        for layer in self.convs.modules():
            if isinstance(layer, MessagePassing) and fusing_skips_own_code(layer):
                layer.fuse = False  # PyG would call the inherited `message_and_aggregate`

    def can(self, ability: str) -> bool:
        """Tell whether the ability is declared, and no subclass has overridden a step since."""
        kind = type(self)
        declarer = next(each for each in kind.__mro__ if "abilities" in vars(each))
        same = (getattr(kind, step, None) is getattr(declarer, step, None) for step in _STEPS)
        return ability in self.abilities and all(same)

    def layers(self, x: Tensor, graph: NormalizedGraph) -> list[Tensor]:
        """Compute layers 0 to L from the embeddings `x`, of shape (users + items, dim)."""
        layers, edges = [x], graph.edge_index()
        for conv in self.convs:
            takes_weights = "edge_weight" in inspect.signature(conv.forward).parameters
            if takes_weights and graph.weight is not None:
                layers.append(conv(layers[-1], edges, edge_weight=graph.weight))
            else:
                layers.append(conv(layers[-1], edges))
            if layers[-1].shape != x.shape:
                raise UsageError(
                    f"{type(conv).__name__} must keep its input's shape, {tuple(x.shape)}, and it "
                    f"gave {tuple(layers[-1].shape)}."
                )
        return layers

    def readout(self, layers: list[Tensor]) -> Tensor:
        """Combine a node's rows in layers 0 to L into its final vector. By default, their mean."""
        first, *rest = layers
        return sum(rest, first) / len(layers) if rest else first

    def width(self, dim: int) -> int:
        """Return the width of the final vectors, if each layer has the width `dim`."""
        return self.readout([torch.zeros(2, dim)] * (self.hops + 1)).size(1)

    def forward(self, x: Tensor, graph: NormalizedGraph) -> Tensor:
        """Compute every node's final vector."""
        return self.readout(self.layers(x, graph))

    def frozen(self, x: Tensor, graph: NormalizedGraph) -> Tensor:
        """Compute the same for ranking, where no gradient is needed."""
        return self(x, graph)

    def views(self, x: Tensor, graph: NormalizedGraph) -> list[Tensor]:
        """In training, compute the vectors that rank, and then any `views` for the loss."""
        return [self(x, graph)]

    def views_at(self, x: Tensor, focus: Focus) -> list[Tensor]:
        """With the ability `focus`: compute the rows `focus.nodes` of each of `views`."""
        raise NotImplementedError(f"{type(self).__name__} declares 'focus' without views_at.")

    def attach(
        self, x: Tensor, neighbors: list[Tensor], weights: Tensor, strength: float
    ) -> Tensor:
        """With the ability `attach`: encode n further nodes that all link to the same m neighbours.

        The neighbours stay as they are.

        Args:
            x: The nodes' embeddings, of shape (n, dim).
            neighbors: The neighbours' rows in each layer, each (m, dim).
            weights: The normalised weights of the links, (n, m).
            strength: The sum of a node's weights, before they were normalised.
        """
        raise NotImplementedError(f"{type(self).__name__} declares 'attach' without that method.")


class AdjacencyEncoder(Encoder):
    """An encoder of graphrec's own layers, which it runs on a sparse matrix, normalised once.

    That is far faster than an edge list, and it has `attach`. While a layer has a hook or an
    overridden step, it is called for each hop, and `attach` is the only ability that holds.

    Attributes:
        conv_class: The class that its layers must derive from.

    Raises:
        UsageError: If a layer is of another class.

    Example:
        >>> class Joined(AdjacencyEncoder):
        ...     abilities = frozenset({"attach", "linear"})
        ...
        ...     def readout(self, layers):
        ...         return torch.cat(layers, 1)
        >>> Joined([LightGCNConv(), LightGCNConv()]).width(8)
        24
    """

    abilities = frozenset({"attach"})
    conv_class: ClassVar[type[NeighborSum]] = NeighborSum

    def __init__(self, convs: Sequence[torch.nn.Module]) -> None:
        super().__init__(convs)
        for conv in convs:
            if not isinstance(conv, self.conv_class):
                raise UsageError(
                    f"{type(self).__name__} takes layers that derive from "
                    f"{self.conv_class.__name__}. For {type(conv).__name__}, let make_encoder "
                    "return a graphrec.Encoder."
                )
            conv.normalize = False  # every weight that it gets is normalised already

    def can(self, ability: str) -> bool:
        return super().can(ability) and (ability == "attach" or self.has_plain_layers())

    def has_plain_layers(self) -> bool:
        """Tell whether every layer is as graphrec wrote it, with no hook and no overridden step."""
        return all(isinstance(conv, self.conv_class) and conv.fuses_hops for conv in self.convs)

    def layers(self, x: Tensor, graph: NormalizedGraph) -> list[Tensor]:
        return self.layers_over(x, graph.adjacency(x.dtype), graph.strength) if self.hops else [x]

    def layers_over(self, x: Tensor, adjacency: Adjacency, degree: Tensor) -> list[Tensor]:
        """Compute layers 0 to L over this matrix, whose nodes have these degrees."""
        layers = [x]
        for number in range(self.hops):
            layers.append(self.hop(number, (layers[-1], layers[-1]), adjacency, degree))
        return layers

    def hop(
        self,
        number: int,
        x: tuple[Tensor, Tensor],
        links: Tensor | Adjacency,
        degree: Tensor,
        weights: Tensor | None = None,
    ) -> Tensor:
        """Compute the targets' next layer with `convs[number]`.

        Args:
            number: The hop, from 0.
            x: The rows of the sources and of the targets.
            links: A sparse matrix of targets by sources.
            degree: The targets' degrees.
            weights: The normalised weights of the links, unless the matrix holds them.
        """
        return self.convs[number](x, links, weights)

    def attach(
        self, x: Tensor, neighbors: list[Tensor], weights: Tensor, strength: float
    ) -> Tensor:
        n, m = weights.shape
        rowptr = torch.arange(n + 1, device=x.device) * m
        col = torch.arange(m, device=x.device).repeat(n)
        links = csr(rowptr, col, x.new_ones(n * m), m)
        layers, degree = [x], x.new_full((n,), strength)
        for number, sources in enumerate(neighbors[: self.hops]):
            layers.append(self.hop(number, (sources, layers[-1]), links, degree, weights.flatten()))
        return self.readout(layers)


class LightGCNEncoder(AdjacencyEncoder):
    """The mean of the embeddings and of each hop of `LightGCNConv`.

    Plain layers are all the same, so the first of them runs all hops as one operation.
    """

    abilities = frozenset(_ABILITIES)
    conv_class = LightGCNConv

    def forward(
        self, x: Tensor, graph: NormalizedGraph, adjacency: Adjacency | None = None
    ) -> Tensor:
        """Compute every node's final vector. An `adjacency` takes the place of the graph's own."""
        if self._fuses():
            return self.convs[0](x, FusedHops(adjacency or graph, self.hops))
        if adjacency:
            return self.readout(self.layers_over(x, adjacency, graph.strength))
        return super().forward(x, graph)

    def frozen(self, x: Tensor, graph: NormalizedGraph) -> Tensor:
        return graph.settled_mean(x, self.hops) if self._fuses() else self(x, graph)

    def views_at(self, x: Tensor, focus: Focus) -> list[Tensor]:
        return [self.convs[0](x, FusedHops(focus, self.hops))]

    def attach(
        self, x: Tensor, neighbors: list[Tensor], weights: Tensor, strength: float
    ) -> Tensor:
        if self._fuses():
            return self.readout([x, *(weights @ sources for sources in neighbors[: self.hops])])
        return super().attach(x, neighbors, weights, strength)

    def _fuses(self) -> bool:
        return self.hops > 0 and self.can("fused")
