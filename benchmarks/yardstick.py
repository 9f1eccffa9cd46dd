"""Y, the unit of our timings: one epoch of PyG's own LightGCN on Gowalla, on this machine.

PyG gets the paper's settings and its fastest input, a CSR matrix that is normalised once. Y is the
median step times the steps in an epoch. The paper's accuracy takes about 780 such epochs.
"""

import math
import statistics
import time
import warnings

import torch
from torch_geometric.nn import LightGCN
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import to_torch_csr_tensor, to_undirected

import graphrec

BATCH_SIZE = 2048
WARM_UP, TIMED = 2, 15


def yardstick() -> float:
    graph = graphrec.train("pop", "gowalla").graph
    users, nodes = graph["user"].num_nodes, graph.num_nodes
    edges = graph["user", "interacts", "item"].edge_index + torch.tensor([[0], [users]])
    both_ways, weights = gcn_norm(to_undirected(edges), num_nodes=nodes, add_self_loops=False)
    matrix = to_torch_csr_tensor(both_ways, weights, nodes)
    model = LightGCN(nodes, embedding_dim=64, num_layers=3, normalize=False)
    adam = torch.optim.Adam(model.parameters(), lr=1e-3)

    def timed_step() -> float:
        started = time.perf_counter()
        user, liked = edges[:, torch.randint(edges.size(1), (BATCH_SIZE,))]
        other = torch.randint(users, nodes, (BATCH_SIZE,))
        pairs = torch.stack([user.repeat(2), torch.cat([liked, other])])
        adam.zero_grad()
        positive, negative = model(matrix, pairs).chunk(2)
        model.recommendation_loss(positive, negative, node_id=pairs.unique()).backward()
        adam.step()
        return time.perf_counter() - started

    steps = [timed_step() for _ in range(WARM_UP + TIMED)]
    return statistics.median(steps[WARM_UP:]) * math.ceil(edges.size(1) / BATCH_SIZE)


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    print(f"{yardstick():.1f}")
