from typing import Any

from torch import Tensor
from torch.nn.functional import leaky_relu
from torch_geometric.nn import Linear
from torch_geometric.typing import OptPairTensor, OptTensor, Size

from graphrec.nn.neighbor_sum import NeighborSum
from graphrec.ops.sparse import Adjacency


class NGCFConv(NeighborSum):
    r"""The layer of `"Neural Graph Collaborative Filtering" <https://arxiv.org/abs/1905.08108>`_
    (Wang et al., 2019).

    .. math::
        \mathbf{m}_i &= \sum_{j \in \mathcal{N}(i)}
        \frac{e_{j,i}}{\sqrt{\deg(i) \deg(j)}} \mathbf{x}_j

        \mathbf{x}'_i &= \mathrm{LeakyReLU}\left(\mathbf{W}_1 (\mathbf{m}_i + \mathbf{x}_i)
        + \mathbf{W}_2 (\mathbf{m}_i \odot \mathbf{x}_i) + \mathbf{b}\right)

    The paper writes a message for each edge. Both of its terms are linear in the neighbour, so
    summing first gives the same result from one sparse product. Dropout and L2 normalisation are
    left to the caller.

    Args:
        in_channels: Width of the source and of the target features, or :obj:`-1` to take it from
            the first input.
        out_channels: Width of the output.
        negative_slope: Slope of the LeakyReLU below zero.
        normalize: If :obj:`False`, the edge weights are used as they are.
        bias: If :obj:`False`, the layer learns no bias.
        **kwargs: Further arguments of :class:`torch_geometric.nn.conv.MessagePassing`.

    Shapes:
        - **input:** features :math:`(|V|, F_{in})` or a pair
          :math:`((|V_s|, F_{in}), (|V_t|, F_{in}))`; an edge list, an :class:`EdgeIndex` or a CSR
          ``adj_t``; edge weights :math:`(|E|)`, optional
        - **output:** :math:`(|V|, F_{out})` or :math:`(|V_t|, F_{out})`
    """

    def __init__(
        self,
        in_channels: int,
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

        start = {"weight_initializer": "glorot", "bias_initializer": "zeros"}
        self.lin_sum = Linear(in_channels, out_channels, bias=bias, **start)
        self.lin_product = Linear(in_channels, out_channels, bias=False, **start)

    def reset_parameters(self) -> None:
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
        if isinstance(x, Tensor):
            x = (x, x)
        if x[1] is None or x[0].size(-1) != x[1].size(-1):
            raise ValueError("NGCFConv needs target features 'x_dst' as wide as 'x_src'")

        neighbors = self.sum_neighbors(x, edge_index, edge_weight, size)
        out = self.lin_sum(neighbors + x[1]) + self.lin_product(neighbors * x[1])
        return leaky_relu(out, self.negative_slope)
