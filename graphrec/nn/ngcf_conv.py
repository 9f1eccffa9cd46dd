"""The layer of NGCF."""

from typing import Any

from torch import Tensor
from torch.nn.functional import leaky_relu
from torch_geometric.nn import Linear
from torch_geometric.typing import OptPairTensor, OptTensor, Size

from graphrec.errors import UsageError
from graphrec.nn.neighbor_sum import NeighborSum
from graphrec.ops.sparse import Adjacency


class NGCFConv(NeighborSum):
    """The layer of [NGCF](https://arxiv.org/abs/1905.08108) (Wang et al., 2019).

    Each target i sums its sources j as in `LightGCNConv`, then mixes that sum with its own
    features.

    ```text
    mᵢ  = Σⱼ eⱼᵢ / √(deg(i) · deg(j)) · xⱼ
    x'ᵢ = LeakyReLU(W₁ (mᵢ + xᵢ) + W₂ (mᵢ ⊙ xᵢ) + b)
    ```

    ⊙ multiplies entry by entry, and W₁, W₂ and b are learned.

    The paper writes a message for each edge. Both of its terms are linear in the neighbour, so
    summing first gives the same result from one sparse product. Dropout and L2 normalisation are
    left to the caller.

    Args:
        in_channels: The width of the source and of the target features, or -1 to take it from the
            first input. A pair, such as `(-1, -1)`, gives it for sources and for targets.
        out_channels: The width of the output.
        negative_slope: The slope of the LeakyReLU below zero.
        normalize: If false, the edge weights are used as they are, without the degrees.
            On a subgraph, set it to false and pass weights from `normalize_edges`.
        bias: If false, the layer learns no bias b.
        **kwargs: Further arguments of PyG's `MessagePassing`, such as `aggr`.

    Raises:
        UsageError: If `in_channels` holds two different widths, which ⊙ cannot multiply.

    Example:
        >>> users, items = torch.randn(3, 8), torch.randn(2, 8)
        >>> buys = torch.tensor([[0, 1, 2], [0, 0, 1]])
        >>> NGCFConv(8, 16)((users, items), buys).shape
        torch.Size([2, 16])
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        negative_slope: float = 0.2,
        normalize: bool = True,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(normalize, **kwargs)
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.negative_slope = negative_slope

        width = _common_width(in_channels)
        start = {"weight_initializer": "glorot", "bias_initializer": "zeros"}
        self.lin_sum = Linear(width, out_channels, bias=bias, **start)
        self.lin_product = Linear(width, out_channels, bias=False, **start)

    def reset_parameters(self) -> None:
        """Draw the weights afresh, and set the bias to zero."""
        super().reset_parameters()
        self.lin_sum.reset_parameters()
        self.lin_product.reset_parameters()

    def forward(
        self,
        x: Tensor | OptPairTensor,
        edge_index: Tensor | Adjacency,
        edge_weight: OptTensor = None,
        size: Size = None,
    ) -> Tensor:
        """Mix each target's features with the sum of its neighbours.

        Args:
            x: Node features of shape (N, F), or a pair `(x_src, x_dst)` of the same width for a
                bipartite graph.
            edge_index: The graph: an edge list of shape (2, E), an `EdgeIndex`, or a sparse
                `adj_t` of targets by sources.
            edge_weight: A weight for each edge, (E) or (E, 1). With a CSR `adj_t` it multiplies
                the matrix's values, in their order.
            size: The numbers of sources and of targets, where `x` does not tell them.

        Returns:
            A row for each target, of shape (targets, `out_channels`).

        Raises:
            UsageError: If `edge_weight` does not have one value for each edge, or comes with a
                sparse matrix that is not CSR. If `x` is a pair and `flow` is `"target_to_source"`.
                If `x_dst` is missing, or is not as wide as `x_src`.
        """
        if isinstance(x, Tensor):
            x = (x, x)
        if x[1] is None or x[0].size(-1) != x[1].size(-1):
            raise UsageError("NGCFConv needs target features 'x_dst' as wide as 'x_src'")

        neighbors = self.sum_neighbors(x, edge_index, edge_weight, size)
        out = self.lin_sum(neighbors + x[1]) + self.lin_product(neighbors * x[1])
        return leaky_relu(out, self.negative_slope)


def _common_width(in_channels: int | tuple[int, int]) -> int:
    """Return the width that sources and targets share, or -1 if neither states it."""
    if not isinstance(in_channels, tuple | list):
        return in_channels
    stated = {width for width in in_channels if width > 0}
    if len(in_channels) != 2 or len(stated) > 1:
        raise UsageError(
            f"NGCFConv needs sources and targets of one width, and 'in_channels' is {in_channels}. "
            "Map both to the same width first, as with a Linear layer for each"
        )
    return max(stated, default=-1)
