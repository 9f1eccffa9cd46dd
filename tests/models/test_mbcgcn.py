"""MB-CGCN against its dense float64 formula, and the chain of kinds."""

from dataclasses import replace

import pytest
import torch
from torch_geometric.nn import MessagePassing

import graphrec
from graphrec.models.graph.mbcgcn import Cascade
from helpers import build, dense_adjacency, fit_context, read
from small_logs import bought_later, viewed_and_bought

LOG = viewed_and_bought()
LOG.loc[LOG.index[LOG["event"] == "View"][::4], "event"] = "Add to.Cart"
ROWS = replace(read(LOG).rows, target=("buy",))
CART = "add to.cart"


def formula(table, transforms, kinds, hops):
    users, total = len(ROWS.users), 0
    for number, kind in enumerate(kinds):
        adjacency = dense_adjacency(ROWS.select(ROWS.of_kinds({kind})))
        output = sum(adjacency.matrix_power(hop) @ table for hop in range(hops + 1)) / (hops + 1)
        total = total + output
        if number < len(kinds) - 1:
            of_users, of_items = (transforms[side][number] for side in ("user", "item"))
            table = torch.cat([output[:users] @ of_users, output[users:] @ of_items])
    return total


@pytest.mark.parametrize(
    ("chain", "kinds"),
    [
        ((), ["view", CART]),
        (("Add to.Cart", "view", "buy"), [CART, "view"]),
        (("buy",), []),
    ],
)
def test_its_vectors_and_gradients_are_the_dense_formulas(chain, kinds):
    model = build("mbcgcn", ROWS, dim=4, hops=2, chain=chain).double()
    for matrices in model.cascade.transforms.values():
        torch.nn.init.normal_(matrices)
    found = model(torch.float64)
    expected = formula(model.embedding, model.cascade.transforms, [*kinds, "buy"], hops=2)
    torch.testing.assert_close(found, expected)

    weights = [weight for weight in model.parameters() if weight.numel()]
    gradients = (torch.autograd.grad(each.square().sum(), weights) for each in (found, expected))
    torch.testing.assert_close(*gradients)


def test_the_cascade_works_alone_on_a_typed_graph():
    graph = graphrec.train("pop", LOG[LOG["event"] != "Add to.Cart"], target="buy").typed_graph
    cascade = Cascade(["view", "buy"], dim=4, hops=2).double()
    x = {side: torch.randn(graph[side].num_nodes, 4).double() for side in ("user", "item")}
    assert [graph[side].num_nodes for side in x] == [len(ROWS.users), len(ROWS.items)]
    found = torch.cat([*cascade(x, graph.edge_index_dict).values()])
    expected = formula(torch.cat([*x.values()]), cascade.transforms, ["view", "buy"], hops=2)
    torch.testing.assert_close(found, expected)


def test_a_hook_on_each_layer_fires_in_training():
    model, fired = build("mbcgcn", ROWS, dim=4, epochs=1), set()
    layers = {part for part in model.modules() if isinstance(part, MessagePassing)}
    for layer in layers:
        layer.register_forward_hook(lambda layer, *_: fired.add(layer))
    model.fit(ROWS, fit_context())
    assert (fired, len(layers)) == (layers, 6)


def test_the_other_kinds_make_it_better_than_lightgcn_on_the_target():
    train, test = bought_later(viewed_and_bought())
    cascade, plain = (
        graphrec.train(model, train, test=test, target="buy", k=5, epochs=10, patience=0).metrics
        for model in ("mbcgcn", "lightgcn")
    )
    assert cascade["ndcg@5"] > 1.2 * plain["ndcg@5"]


@pytest.mark.parametrize(
    ("log", "options", "cause"),
    [
        (LOG, {}, "needs target events"),
        (LOG[["user", "item"]], {}, "needs kinds of event"),
        (LOG, {"target": "buy", "chain": "view,view"}, "once"),
        (LOG, {"target": "buy", "chain": "buy,view"}, "Before the target"),
        (LOG, {"target": "buy", "chain": "wish"}, "view"),
    ],
)
def test_a_chain_that_cannot_be_built_is_refused(log, options, cause):
    with pytest.raises(graphrec.GraphrecError, match=cause):
        graphrec.train("mbcgcn", log, **options)
