"""The layer of LightGCN."""

from torch import Tensor
from torch_geometric.typing import OptPairTensor, OptTensor, Size

from graphrec.nn.fusion import FusedHops
from graphrec.nn.neighbor_sum import NeighborSum
from graphrec.ops.sparse import Adjacency


class LightGCNConv(NeighborSum):
    """The layer of [LightGCN](https://arxiv.org/abs/2002.02126) (He et al., 2020).

    Each target i takes a weighted sum of its sources j. The layer has no parameters.

    ```text
    x'ᵢ = Σⱼ eⱼᵢ / √(deg(i) · deg(j)) · xⱼ
    ```

    eⱼᵢ is the edge's weight, 1 by default. deg(i) sums the weights into the target and deg(j)
    those out of the source, so one direction of a bipartite graph is enough. A target with no
    edges gets zeros.

    Args:
        normalize: If false, the edge weights are used as they are, without the degrees.
            On a subgraph, set it to false and pass weights from `normalize_edges`.
        **kwargs: Further arguments of PyG's `MessagePassing`, such as `aggr`.

    Example:
        Four users have bought one item, so each edge weighs 1 / √(4 · 1).

        >>> users = torch.tensor([[1.0], [2.0], [3.0], [4.0]])
        >>> buys = torch.tensor([[0, 1, 2, 3], [0, 0, 0, 0]])
        >>> LightGCNConv()((users, None), buys, size=(4, 1))
        tensor([[5.]])
    """

    def forward(
        self,
        x: Tensor | OptPairTensor,
        edge_index: Tensor | Adjacency | FusedHops,
        edge_weight: OptTensor = None,
        size: Size = None,
    ) -> Tensor:
        """Sum each target's neighbours.

        Args:
            x: Node features of shape (N, F), or a pair `(x_src, x_dst)` for a bipartite graph.
                `x_dst` only gives the number of targets, and may be None if `size` gives it.
            edge_index: The graph: an edge list of shape (2, E), an `EdgeIndex`, or a sparse
                `adj_t` of targets by sources.
            edge_weight: A weight for each edge, (E) or (E, 1). With a CSR `adj_t` it multiplies
                the matrix's values, in their order.
            size: The numbers of sources and of targets, where `x` does not tell them.

        Returns:
            A row for each target, of shape (targets, F).

        Raises:
            UsageError: If `edge_weight` does not have one value for each edge, or comes with a
                sparse matrix that is not CSR. If `x` is a pair and `flow` is `"target_to_source"`.
        """
        if isinstance(x, Tensor):
            x = (x, x)
        if isinstance(edge_index, FusedHops):
            self._require_fused_hops()
            return edge_index.graph.mean_of_hops(x[0], edge_index.hops)
        return self.sum_neighbors(x, edge_index, edge_weight, size)
