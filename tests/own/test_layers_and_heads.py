"""Nothing in a user's own layer or head is silently ignored."""

import pytest
import torch
from torch_geometric.nn import APPNP, GraphConv, LGConv, SAGEConv

import graphrec
from graphrec.nn import LightGCNConv
from helpers import same_weights

QUICK = {"epochs": 2, "dim": 8, "patience": 0, "refit": False, "precision": "float32"}


@pytest.mark.parametrize("base", [LightGCNConv, LGConv, GraphConv])
def test_an_overridden_message_is_used(shop, base):
    class Silent(base):
        def message(self, x_j, edge_weight=None):
            return 0 * x_j

    model = graphrec.train(Silent, shop, hops=1, **QUICK).model
    with torch.no_grad():
        before = model()
        model.embedding[model.num_users :] += 1
        # With no messages, the items tell the users nothing.
        assert torch.equal(model()[: model.num_users], before[: model.num_users])


def test_only_widths_follow_dim_and_other_arguments_are_asked_for(shop):
    conv = graphrec.train(SAGEConv, shop, aggr="max", **QUICK).model.encoder.convs[0]
    assert (conv.in_channels, conv.out_channels, conv.aggr) == (8, 8, "max")
    with pytest.raises(
        graphrec.UsageError, match=r"APPNP has no default for K and alpha.*K=\.\.\."
    ):
        graphrec.train(APPNP, shop, **QUICK)
    graphrec.train(APPNP, shop, K="2", alpha="0.25", out="run", **QUICK)
    conv = graphrec.load("run", model=APPNP).model.encoder.convs[0]
    assert (conv.K, conv.alpha) == (2, 0.25)


def head(default):
    class Scaled(torch.nn.Module):
        def __init__(self, scale=default, k=1):
            super().__init__()
            self.scale = scale * k

        def forward(self, users, items):
            return self.scale * (users * items).sum(1)

    return Scaled


def test_a_run_keeps_the_constructors_defaults(shop):
    run = graphrec.train(head(2.0), shop, own_k=3, out="run", **QUICK)
    again = graphrec.load("run", model=head(-5.0))
    assert again.model.head.module.scale == 6
    assert again.recommend("u1").equals(run.recommend("u1"))


@pytest.mark.parametrize("more", [{}, {"hardest_of": 8, "negatives": 64, "batch_size": 1024}])
def test_a_dot_product_head_trains_as_mf_does(shop, more):
    own, mf = (graphrec.train(model, shop, **QUICK, **more) for model in (head(1.0), "mf"))
    shared = own.report["settings"].keys() & mf.report["settings"].keys()
    assert all(own.report["settings"][name] == mf.report["settings"][name] for name in shared)
    torch.testing.assert_close(own.model.embedding, mf.model.embedding, atol=2e-3, rtol=0)


@pytest.mark.parametrize("argument", ["edge_index", "links"])
def test_a_module_that_wraps_a_layer_is_a_layer(shop, argument):
    class Wrapper(torch.nn.Module):
        def __init__(self, channels):
            super().__init__()
            self.conv = SAGEConv(channels, channels)

        def forward(self, x, edge_index):
            return self.conv(x, edge_index)

    class Renamed(Wrapper):
        def forward(self, x, links):
            return self.conv(x, links)

    wrapped = graphrec.train(Wrapper if argument == "edge_index" else Renamed, shop, **QUICK)
    assert torch.equal(
        wrapped.model.embedding, graphrec.train(SAGEConv, shop, **QUICK).model.embedding
    )
    assert not same_weights(wrapped, graphrec.train("lightgcn", shop, **QUICK))
