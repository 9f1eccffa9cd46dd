"""The layer of SimGCL and XSimGCL."""

from functools import partial
from typing import Any

from torch import Tensor
from torch_geometric.typing import OptPairTensor, OptTensor, Size

from graphrec.nn.fusion import PreparedGraph
from graphrec.nn.neighbor_sum import NeighborSum
from graphrec.ops.dense import add_shared_noise, signed_noise, with_gradient_of
from graphrec.ops.focus import Focus
from graphrec.ops.sparse import Adjacency


class SimGCLConv(NeighborSum):
    """The layer of [SimGCL](https://arxiv.org/abs/2112.08679) (Yu et al., 2022) and XSimGCL.

    In training it adds noise to the output of `LightGCNConv`, so that two calls give two views of
    each node for `contrastive_loss`. After `eval()` it adds none.

    ```text
    mᵢ  = Σⱼ eⱼᵢ / √(deg(i) · deg(j)) · xⱼ
    x'ᵢ = mᵢ + ε · sign(mᵢ) ⊙ uᵢ / ‖uᵢ‖,  each entry of uᵢ uniform in [0, 1)
    ```

    Args:
        eps: ε, the length of the noise that each node gets.
        normalize: If false, the edge weights are used as they are, without the degrees.
            On a subgraph, set it to false and pass weights from `normalize_edges`.
        shared_noise: If true, each call draws at most 1,024 vectors u, and each node takes one of
            them at random. That is faster on a large graph, but nodes then share their noise,
            which departs from the formula.
        **kwargs: Further arguments of PyG's `MessagePassing`, such as `aggr`.

    Example:
        >>> x, edges = torch.ones(2, 8), torch.tensor([[0, 1], [1, 0]])
        >>> conv = SimGCLConv(eps=0.1)
        >>> noisy = conv(x, edges)
        >>> (noisy - conv.eval()(x, edges)).norm(dim=1)
        tensor([0.1000, 0.1000])
    """

    def __init__(
        self, eps: float = 0.1, normalize: bool = True, *, shared_noise: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(normalize, **kwargs)
        self.eps = eps
        self.shared_noise = shared_noise

    def forward(
        self,
        x: Tensor | OptPairTensor,
        edge_index: Tensor | Adjacency,
        edge_weight: OptTensor = None,
        size: Size = None,
    ) -> Tensor:
        """Sum each target's neighbours, and in training add noise.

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
        out = self.sum_neighbors(x, edge_index, edge_weight, size)
        if not self.training:
            return out
        return out + signed_noise(out, self.eps, shared=self.shared_noise)

    @property
    def fuses_hops(self) -> bool:
        """Whether `fused_views` and `fused_layers` may run. They need `shared_noise` too."""
        return self.shared_noise and super().fuses_hops

    def fused_views(
        self, x: Tensor, graph: PreparedGraph, adjacency: Adjacency, hops: int
    ) -> list[Tensor]:
        """Run SimGCL's three passes: the mean of layers 1 to `hops` without noise, then twice with.

        The passes share their first hop. Noise has no gradient, so they share one backward pass
        too. `graph` and `adjacency` are two forms of one graph.
        """
        self._require_fused_hops()
        first = self.sum_neighbors((x, x), adjacency, None, None)
        clean = graph.mean_of_hops(first, hops - 1)
        first, views = first.detach(), [clean]
        for _ in range(2):
            total = layer = signed_noise(first, self.eps, shared=True).add_(first)
            for _ in range(hops - 1):
                layer = self(layer, adjacency)
                total += layer
            views.append(with_gradient_of(clean, total.div_(hops)))
        return views

    def fused_layers(self, x: Tensor, focus: Focus, hops: int, noisy: list[bool]) -> Tensor:
        """Run a pass for each of `noisy`, at the nodes of `focus` alone.

        Returns:
            Layers 0 to `hops` of each pass, of shape (passes, hops + 1, nodes, width).
        """
        self._require_fused_hops()
        add_noise = partial(add_shared_noise, length=self.eps, size=len(x))
        return focus.layers(x, hops, [add_noise if each else None for each in noisy])
