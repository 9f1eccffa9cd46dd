from torch import Tensor
from torch_geometric.typing import OptPairTensor, OptTensor, Size

from graphrec.nn.neighbor_sum import NeighborSum
from graphrec.ops.sparse import Adjacency


class LRGCCFConv(NeighborSum):
    r"""The layer of `"Revisiting Graph based Collaborative Filtering: A Linear Residual Graph
    Convolutional Network Approach" <https://arxiv.org/abs/2001.10167>`_ (Chen et al., 2020).

    .. math::
        \mathbf{x}'_i = \frac{\mathbf{x}_i}{\deg(i) + 1} + \sum_{j \in \mathcal{N}(i)}
        \frac{e_{j,i}}{\sqrt{(\deg(i) + 1) (\deg(j) + 1)}} \mathbf{x}_j

    The self loops are implied, so it works on one direction of a bipartite graph. It has no
    weight matrix and no activation.

    Args:
        normalize: If :obj:`False`, the edge weights are used as they are, and a self loop weighs 1.
        **kwargs: Further arguments of :class:`torch_geometric.nn.conv.MessagePassing`.

    Shapes:
        - **input:** features :math:`(|V|, F)` or a pair :math:`((|V_s|, F), (|V_t|, F))`;
          an edge list, an :class:`EdgeIndex` or a CSR ``adj_t``; edge weights :math:`(|E|)`,
          optional
        - **output:** :math:`(|V|, F)` or :math:`(|V_t|, F)`
    """

    loops = 1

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
            raise ValueError("LRGCCFConv needs target features 'x_dst' as wide as 'x_src'")

        neighbors = self.sum_neighbors(x, edge_index, edge_weight, size)
        if not self.normalize or isinstance(edge_index, Adjacency):
            return neighbors + x[1]
        degree = self.target_degree(x[1], edge_index, edge_weight)
        return neighbors + x[1] / self._along_nodes(degree + 1, x[1]).to(x[1].dtype)
