"""Hops to a batch's nodes alone, held equal to those over the whole graph."""

from dataclasses import replace

import pytest
import torch

from graphrec.data.named.synthetic import synthetic_shop
from graphrec.models.embedding import normalized_graph
from graphrec.models.embedding.normalized_graph import NormalizedGraph
from graphrec.models.graph.lightgcn import LightGCN
from graphrec.models.graph.simgcl import SimGCL
from graphrec.ops.focus import Focus
from helpers import build, dense_adjacency

WHOLE = synthetic_shop(150, 200, 2500)
SHOP = WHOLE.select((WHOLE.user != 3) & (WHOLE.item != 5))  # two nodes have no edge
WEIGHED = replace(SHOP, weight=torch.rand(len(SHOP), generator=torch.manual_seed(0)) * 5)
WIDE = synthetic_shop(600, 700, 6000)  # so many nodes that they share their noise
SMALL_BATCH = {"batch_size": 8, "shared_by": 4, "dim": 6, "precision": "float32"}


@pytest.fixture(autouse=True)
def focused(monkeypatch):
    """Count every graph as large, and list the steps that take the short cut."""
    steps, layers = [], Focus.layers
    monkeypatch.setattr(normalized_graph, "_LARGE_FROM", 0)
    monkeypatch.setattr(Focus, "layers", lambda *given: steps.append(1) or layers(*given))
    return steps


def step(model, rows):
    batch = next(model.sampler(rows).epoch(torch.manual_seed(0)))
    loss, uses = model.train().loss_and_uses(batch, torch.float32)
    return loss, uses, torch.autograd.grad(loss, model.embedding)


@pytest.mark.parametrize("hops", [1, 2, 3])
def test_layers_and_their_gradient_equal_the_dense_powers(hops):
    matrix, nodes = dense_adjacency(SHOP), torch.tensor([7, 3, 200, 7, 155, 0])
    x = torch.randn(len(matrix), 5, generator=torch.manual_seed(0)).requires_grad_()
    focus = NormalizedGraph(SHOP.graph()).focus(nodes, x)
    found = focus.layers(x, hops)[0][:, focus.numbers]
    powers = [matrix.matrix_power(k) @ x.double() for k in range(hops + 1)]
    expected, pull = torch.stack(powers)[:, nodes].float(), torch.randn_like(found)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, pull) for y in (found, expected)))


@pytest.mark.parametrize("rows", [SHOP, WEIGHED, WIDE], ids=["plain", "weighed", "wide"])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("lightgcn", {"negatives": 1, "hardest_of": 8}),
        ("lightgcn", {"loss": "softmax", "hops": 1}),
        ("simgcl", {}),
        ("simgcl", {"hops": 1}),
        ("xsimgcl", {}),
        ("xsimgcl", {"hops": 2, "contrast_layer": 0}),
    ],
)
def test_a_step_has_the_same_noise_loss_and_gradient(monkeypatch, focused, rows, name, settings):
    model = build(name, rows, **SMALL_BATCH, **settings)
    short = step(model, rows)
    monkeypatch.setattr(normalized_graph, "_FEW", 0)
    torch.testing.assert_close(short, step(model, rows))
    assert len(focused) == 1


@pytest.mark.parametrize("base", [LightGCN, SimGCL])
def test_a_loss_of_ones_own_still_gets_every_node(base):
    class Own(base):
        def loss(self, batch, encoded):
            sizes.append(len(encoded.table))
            return super().loss(batch, encoded)

    sizes = []
    step(Own(Own.Settings(**SMALL_BATCH), SHOP), SHOP)
    assert sizes == [len(SHOP.users) + len(SHOP.items)]


@pytest.mark.parametrize(("name", "settings"), [("sgl", {}), ("lightgcn", {"loss": "slk"})])
def test_other_views_and_losses_that_know_their_users_take_the_whole_graph(focused, name, settings):
    step(build(name, SHOP, **SMALL_BATCH, **settings), SHOP)
    assert not focused
