"""A user's own classes. Stored runs hold their weights, so they must stay as they are."""

import torch
from torch_geometric.nn import APPNP, MessagePassing

import graphrec
from graphrec.training import Encoded


class GatedConv(MessagePassing):
    def __init__(self, channels, keep=0.25):
        super().__init__(aggr="mean")
        self.gate, self.keep = torch.nn.Parameter(torch.randn(channels)), keep

    def forward(self, x, edge_index):
        return self.keep * x + self.propagate(edge_index, x=x) * self.gate.sigmoid()


class Distance(torch.nn.Module):
    def __init__(self, width, scale=2.0):
        super().__init__()
        self.project, self.scale = torch.nn.Linear(width, width, bias=False), scale

    def forward(self, users, items):
        return -self.scale * (self.project(users) - items).square().sum(1)


class Tagged(graphrec.EmbeddingModel):
    needs = frozenset({"relations"})

    def __init__(self, settings, events):
        super().__init__(settings, events)
        given = events.graph().to_hetero()
        self.has, self.x = given["item", "has", "tag"].edge_index, given["tag"].x

    def encode(self, table):
        item, tag = self.has
        return Encoded(table.index_add(0, item + self.num_users, self.x[tag]), self.num_users)


CLASSES = {kind.__name__: kind for kind in (GatedConv, Distance, APPNP, Tagged)}
