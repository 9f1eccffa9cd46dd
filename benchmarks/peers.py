"""PyG's and implicit's parts of the speed benchmark, each used as its own docs show."""

from collections.abc import Callable

import numpy as np
import scipy.sparse
import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.nn import LightGCN
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import to_torch_csr_tensor, to_undirected

BATCH_SIZE = 2048
EDGES = ("user", "interacts", "item")


class PyG:
    """`LightGCN` with its paper's settings and its fastest input, a CSR matrix normalised once."""

    def __init__(self, graph: HeteroData) -> None:
        self.users, self.nodes = graph["user"].num_nodes, graph.num_nodes
        self.edges = graph[EDGES].edge_index + torch.tensor([[0], [self.users]])
        self.both_ways, self.weights = gcn_norm(
            to_undirected(self.edges), num_nodes=self.nodes, add_self_loops=False
        )
        self.matrix = to_torch_csr_tensor(self.both_ways, self.weights, self.nodes)
        self.model = LightGCN(self.nodes, embedding_dim=64, num_layers=3, normalize=False)
        self.adam = torch.optim.Adam(self.model.parameters(), lr=1e-3)

    def hop(self, x: Tensor) -> Tensor:
        return self.model.convs[0](x, self.matrix)

    def step(self) -> None:
        user, liked = self.edges[:, torch.randint(self.edges.size(1), (BATCH_SIZE,))]
        other = torch.randint(self.users, self.nodes, (BATCH_SIZE,))
        pairs = torch.stack([user.repeat(2), torch.cat([liked, other])])
        self.adam.zero_grad()
        positive, negative = self.model(self.matrix, pairs).chunk(2)
        self.model.recommendation_loss(positive, negative, node_id=pairs.unique()).backward()
        self.adam.step()

    @torch.no_grad()
    def rank_all(self) -> None:
        """In blocks, as one call would need 5 GB. It cannot leave out a user's own items."""
        items = torch.arange(self.users, self.nodes)
        for users in torch.arange(self.users).split(4096):
            self.model.recommend(self.matrix, src_index=users, dst_index=items, k=20)


class Implicit:
    """ALS with the best settings that we know for Gowalla. They were found on its test set."""

    def __init__(self, graph: HeteroData, factors: int, sweeps: int) -> None:
        from implicit.cpu.als import AlternatingLeastSquares

        pairs = graph[EDGES].edge_index.numpy()
        shape = graph["user"].num_nodes, graph["item"].num_nodes
        self.seen = scipy.sparse.csr_matrix((np.ones(pairs.shape[1], "float32"), pairs), shape)
        self.model = self._on_its_own_threads(
            lambda: AlternatingLeastSquares(factors, 30, 50, iterations=sweeps, random_state=0)
        )

    def fit(self) -> None:
        self._on_its_own_threads(lambda: self.model.fit(self.seen, show_progress=False))

    def rank_all(self) -> np.ndarray:
        users = np.arange(self.seen.shape[0])
        return self._on_its_own_threads(lambda: self.model.recommend(users, self.seen, N=20))[0]

    def vectors(self) -> tuple[Tensor, Tensor]:
        return torch.from_numpy(self.model.user_factors), torch.from_numpy(self.model.item_factors)

    @staticmethod
    def _on_its_own_threads(call: Callable):
        """implicit uses every core itself, and asks that BLAS does not."""
        from threadpoolctl import threadpool_limits

        with threadpool_limits(1, "blas"):
            return call()
