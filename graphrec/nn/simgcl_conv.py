from typing import Any

from torch import Tensor
from torch_geometric.typing import OptPairTensor, OptTensor, Size

from graphrec.nn.neighbor_sum import NeighborSum
from graphrec.ops.dense import signed_noise
from graphrec.ops.sparse import Adjacency


class SimGCLConv(NeighborSum):
    r"""The layer of `"Are Graph Augmentations Necessary? Simple Graph Contrastive Learning for
    Recommendation" <https://arxiv.org/abs/2112.08679>`_ (Yu et al., 2022), and of XSimGCL.

    .. math::
        \mathbf{m}_i &= \sum_{j \in \mathcal{N}(i)}
        \frac{e_{j,i}}{\sqrt{\deg(i) \deg(j)}} \mathbf{x}_j

        \mathbf{x}'_i &= \mathbf{m}_i + \epsilon \, \mathrm{sign}(\mathbf{m}_i) \odot
        \mathbf{u}_i / \|\mathbf{u}_i\|, \quad \mathbf{u}_i \sim U(0, 1)^F

    The noise is added in training only. In evaluation this is :class:`LightGCNConv`.

    Args:
        eps: Length of the noise that each node gets.
        normalize: If :obj:`False`, the edge weights are used as they are.
        **kwargs: Further arguments of :class:`torch_geometric.nn.conv.MessagePassing`.

    Shapes:
        - **input:** features :math:`(|V|, F)` or a pair :math:`((|V_s|, F), (|V_t|, *))`;
          an edge list, an :class:`EdgeIndex` or a CSR ``adj_t``; edge weights :math:`(|E|)`,
          optional
        - **output:** :math:`(|V|, F)` or :math:`(|V_t|, F)`
    """

    def __init__(self, eps: float = 0.1, normalize: bool = True, **kwargs: Any) -> None:
        super().__init__(normalize, **kwargs)
        self.eps = eps

    def forward(
        self,
        x: Tensor | OptPairTensor,
        edge_index: Tensor | Adjacency,
        edge_weight: OptTensor = None,
        size: Size = None,
    ) -> Tensor:
        if isinstance(x, Tensor):
            x = (x, x)
        out = self.sum_neighbors(x, edge_index, edge_weight, size)
        return out + signed_noise(out, self.eps) if self.training else out
