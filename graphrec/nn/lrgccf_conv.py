"""The layer of LR-GCCF."""

from torch import Tensor
from torch_geometric.typing import OptPairTensor, OptTensor, Size

from graphrec.errors import UsageError
from graphrec.nn.neighbor_sum import NeighborSum
from graphrec.ops.sparse import Adjacency


class LRGCCFConv(NeighborSum):
    """The layer of [LR-GCCF](https://arxiv.org/abs/2001.10167) (Chen et al., 2020).

    Each target i takes a weighted sum of its sources j and of itself. The layer has no parameters.

    ```text
    x'ᵢ = xᵢ / (deg(i) + 1) + Σⱼ eⱼᵢ / √((deg(i) + 1) · (deg(j) + 1)) · xⱼ
    ```

    Weights and degrees are those of `LightGCNConv`. The self loops are implied, so add none to
    the graph; one direction of a bipartite graph is enough.

    Args:
        normalize: If false, the edge weights are used as they are, and a self loop weighs 1.
            On a subgraph, set it to false and pass weights from `normalize_edges` with
            `self_loops=True`, and divide `x_dst` by its degree in the whole graph plus 1.
        **kwargs: Further arguments of PyG's `MessagePassing`, such as `aggr`.

    Example:
        With one edge, the user and the item itself each count half.

        >>> user, item = torch.tensor([[2.0]]), torch.tensor([[10.0]])
        >>> LRGCCFConv()((user, item), torch.tensor([[0], [0]]))
        tensor([[6.]])
    """

    loops = 1

    def forward(
        self,
        x: Tensor | OptPairTensor,
        edge_index: Tensor | Adjacency,
        edge_weight: OptTensor = None,
        size: Size = None,
    ) -> Tensor:
        """Sum each target's neighbours and the target itself.

        Args:
            x: Node features of shape (N, F), or a pair `(x_src, x_dst)` of the same width for a
                bipartite graph.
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
                If `x_dst` is missing, or is not as wide as `x_src`.
        """
        if isinstance(x, Tensor):
            x = (x, x)
        if x[1] is None or x[0].size(-1) != x[1].size(-1):
            raise UsageError("LRGCCFConv needs target features 'x_dst' as wide as 'x_src'")

        neighbors = self.sum_neighbors(x, edge_index, edge_weight, size)
        if not self.normalize or isinstance(edge_index, Adjacency):
            return neighbors + x[1]
        degree = self.target_degree(x[1], edge_index, edge_weight)
        return neighbors + x[1] / self._along_nodes(degree + 1, x[1]).to(x[1].dtype)
