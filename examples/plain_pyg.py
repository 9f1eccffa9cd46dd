"""A plain PyG training loop, with graphrec's data, layer and loss, and nothing else of it.

python examples/plain_pyg.py
"""

import torch
from torch_geometric.metrics import LinkPredRecall

import graphrec
from graphrec.nn import LightGCNConv, bpr_loss

EDGE = ("user", "interacts", "item")


class Model(torch.nn.Module):
    """LightGCN on a bipartite graph: the mean of the embeddings and of each hop."""

    def __init__(self, users: int, items: int, dim: int = 32, hops: int = 2) -> None:
        super().__init__()
        self.users = torch.nn.Parameter(0.1 * torch.randn(users, dim))
        self.items = torch.nn.Parameter(0.1 * torch.randn(items, dim))
        self.convs = torch.nn.ModuleList(LightGCNConv() for _ in range(hops))

    def forward(self, edge_index: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        users: list[torch.Tensor] = [self.users]
        items: list[torch.Tensor] = [self.items]
        for conv in self.convs:
            to_users = conv((items[-1], users[-1]), edge_index.flip(0))
            to_items = conv((users[-1], items[-1]), edge_index)
            users.append(to_users)
            items.append(to_items)
        return torch.stack(users).mean(0), torch.stack(items).mean(0)


torch.manual_seed(0)
train, _, test = graphrec.load_split("demo")
edge_index = train[EDGE].edge_index
user, item = edge_index
model = Model(train["user"].num_nodes, train["item"].num_nodes)
optimizer = torch.optim.Adam(model.parameters(), lr=0.1)

for _ in range(30):
    users, items = model(edge_index)
    drawn = torch.randint_like(item, len(items))
    positive = (users[user] * items[item]).sum(1)
    negative = (users[user] * items[drawn]).sum(1)
    loss = bpr_loss(positive, negative)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()

with torch.no_grad():
    users, items = model(edge_index)
    scores = users @ items.T
    scores[user, item] = -torch.inf  # leave out what each user has already

metric = LinkPredRecall(k=20)
metric.update(scores.topk(20).indices, test[EDGE].edge_index)
recall = float(metric.compute())
print(f"recall@20 {recall:.4f}")
