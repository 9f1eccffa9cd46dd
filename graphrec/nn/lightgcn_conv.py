from torch import Tensor
from torch_geometric.typing import OptPairTensor, OptTensor, Size

from graphrec.nn.neighbor_sum import NeighborSum
from graphrec.ops.sparse import Adjacency


class LightGCNConv(NeighborSum):
    r"""The layer of `"LightGCN: Simplifying and Powering Graph Convolution Network for
    Recommendation" <https://arxiv.org/abs/2002.02126>`_ (He et al., 2020).

    .. math::
        \mathbf{x}'_i = \sum_{j \in \mathcal{N}(i)}
        \frac{e_{j,i}}{\sqrt{\deg(i) \deg(j)}} \mathbf{x}_j

    The degrees are the weighted in-degree of the target and out-degree of the source, so one
    direction of a bipartite graph is enough.

    Args:
        normalize: If :obj:`False`, the edge weights are used as they are.
        **kwargs: Further arguments of :class:`torch_geometric.nn.conv.MessagePassing`.

    Shapes:
        - **input:** features :math:`(|V|, F)` or a pair :math:`((|V_s|, F), (|V_t|, *))`;
          an edge list, an :class:`EdgeIndex` or a CSR ``adj_t``; edge weights :math:`(|E|)`,
          optional
        - **output:** :math:`(|V|, F)` or :math:`(|V_t|, F)`
    """

    def forward(
        self,
        x: Tensor | OptPairTensor,
        edge_index: Tensor | Adjacency,
        edge_weight: OptTensor = None,
        size: Size = None,
    ) -> Tensor:
        if isinstance(x, Tensor):
            x = (x, x)
        return self.sum_neighbors(x, edge_index, edge_weight, size)
