"""The layer of SR-GNN."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import GRUCell, Linear
from torch_geometric.typing import OptTensor

from graphrec.errors import UsageError
from graphrec.nn.edges import countable_weights, edge_ends, edge_values, list_or_csr
from graphrec.nn.neighbor_sum import NeighborSum


class SRGNNConv(NeighborSum):
    """The layer of [SR-GNN](https://arxiv.org/abs/1811.00855) (Wu et al., 2019).

    One gated step on a directed graph, such as a session's. Each node i hears from the nodes that
    lead to it and from those that it leads to, and a GRU cell updates its state.

    ```text
    aᵢ  = Σⱼ eⱼᵢ (W_in xⱼ + b_in) / Σⱼ eⱼᵢ
    bᵢ  = Σⱼ eᵢⱼ (W_out xⱼ + b_out) / Σⱼ eᵢⱼ
    x'ᵢ = GRU([aᵢ ; bᵢ], xᵢ)
    ```

    eⱼᵢ is the weight of the edge from j to i, 1 by default. A mean over no edges is zero.

    Args:
        channels: The width of the states.
        **kwargs: Further arguments of PyG's `MessagePassing`.

    Example:
        A session went from item 0 to 1, to 2, and back to 1.

        >>> clicks = torch.tensor([[0, 1, 2], [1, 2, 1]])
        >>> SRGNNConv(8)(torch.randn(3, 8), clicks).shape
        torch.Size([3, 8])
    """

    def __init__(self, channels: int, **kwargs: Any) -> None:
        super().__init__(normalize=False, **kwargs)
        self.channels = channels
        self.lin_in, self.lin_out = Linear(channels, channels), Linear(channels, channels)
        self.cell = GRUCell(2 * channels, channels)

    def reset_parameters(self) -> None:
        """Draw the weights afresh."""
        super().reset_parameters()
        for part in (self.lin_in, self.lin_out, self.cell):
            part.reset_parameters()

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: OptTensor = None) -> Tensor:
        """Update each node's state from its neighbours in both directions.

        Args:
            x: The nodes' states, of shape (N, `channels`).
            edge_index: The graph, with each edge in its own direction alone: an edge list of shape
                (2, E), an `EdgeIndex`, or a sparse `adj_t` of targets by sources.
            edge_weight: A weight for each edge, (E) or (E, 1). With a CSR `adj_t` it multiplies
                the matrix's values, in their order.

        Returns:
            The new states, in the shape of `x`.

        Raises:
            UsageError: If `x` is not one table of that width. If `edge_weight` does not have one
                value for each edge, or comes with a sparse matrix that is not CSR.
        """
        if not isinstance(x, Tensor) or x.shape[1:] != (self.channels,):
            raise UsageError(f"SRGNNConv needs 'x' as one table of shape (nodes, {self.channels})")
        graph = list_or_csr(edge_index, edge_weight)
        edges = torch.stack(edge_ends(graph)).long()
        weight = countable_weights(edges[0], edge_values(graph, edge_weight), x.dtype)
        incoming = self._mean(self.lin_in(x), edges, weight)
        outgoing = self._mean(self.lin_out(x), edges.flip(0), weight)
        return self.cell(torch.cat([incoming, outgoing], 1), x)

    def _mean(self, x: Tensor, edges: Tensor, weight: Tensor) -> Tensor:
        targets = edges[1 if self.flow == "source_to_target" else 0]
        totals = weight.new_zeros(len(x)).index_add(0, targets, weight)
        shares = weight / totals.masked_fill(totals == 0, 1)[targets]
        return self.sum_neighbors((x, x), edges, shares.to(x.dtype), None)
