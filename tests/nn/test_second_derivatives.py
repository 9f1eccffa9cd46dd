"""A gradient that keeps its graph equals the usual one, and has the right derivative itself."""

import pytest
import torch
from torch.autograd import grad, gradgradcheck
from torch_geometric.nn import LGConv

from graphrec import nn
from nn.graphs import FORMS, LAYERS, build, in_form, sample

LOSSES = [nn.bpr_loss, nn.hinge_loss, nn.log_loss, nn.softmax_loss, nn.squared_loss]
HEADS = {
    nn.DotHead: (True,),
    nn.GMFHead: (4,),
    nn.MLPHead: (4, (5, 3)),
    nn.NeuMFHead: (2, 2, (5, 3)),
    nn.TwoTowerHead: (4, (5, 3)),
}


def random(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def assert_twice_differentiable(function, *inputs):
    """`gradgradcheck` alone would pass a wrong gradient, or one that is cut from the graph."""
    out = function(*inputs)
    pull = torch.randn_like(out).requires_grad_()
    usual = grad(out, inputs, pull, retain_graph=True, materialize_grads=True)
    kept = grad(out, inputs, pull, create_graph=True, materialize_grads=True)
    torch.testing.assert_close(kept, usual)
    assert all(each.requires_grad for each in kept if each.any())
    assert gradgradcheck(function, inputs, pull, fast_mode=True)


def test_every_public_name_is_checked_here():
    checked = [
        *LAYERS,
        *HEADS,
        *LOSSES,
        nn.SRGNNConv,
        nn.contrastive_loss,
        nn.contrast_with_all,
        nn.normalize_edges,
        nn.join_normalized,
        nn.table_dropout,
    ]
    checked += [nn.Head, nn.InnerProductHead]  # bases, which the heads above stand for
    assert sorted(each.__name__ for each in checked) == sorted(nn.__all__)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("normalize", [True, False])
@pytest.mark.parametrize("kind", LAYERS)
def test_layers(kind, normalize, form):
    conv, (x, matrix) = build(kind, normalize=normalize).train(), sample()
    graph, weight = in_form(form, matrix)
    if form == "csr":
        weight = matrix[matrix != 0]
    weights = [] if weight is None else [weight.requires_grad_()]

    def function(src, dst, *learned):  # the checks change the parameters in place
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            return conv((src, dst), graph, *learned[: len(weights)])

    assert_twice_differentiable(function, *x, *weights, *conv.parameters())


def test_the_gated_layer():
    conv, edges = nn.SRGNNConv(2).double(), torch.tensor([[0, 1, 2, 2], [1, 2, 1, 0]])
    weight = (torch.rand(4).double() + 0.5).requires_grad_()
    inputs = random(4, 2), weight, *conv.parameters()
    assert_twice_differentiable(lambda x, weight, *_: conv(x, edges, weight), *inputs)


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_coo])
def test_a_gradient_that_torch_cuts_at_a_matrixs_values_warns(layout, caplog):
    x, matrix = sample()
    values = matrix[matrix != 0].requires_grad_()
    graph = torch.sparse_coo_tensor(matrix.nonzero().T, values, matrix.shape).coalesce()
    loss = nn.LightGCNConv()(x, graph.to_sparse(layout=layout)).square().sum()
    grad(loss, values, retain_graph=True)
    grad(loss, x[0], create_graph=True)
    assert caplog.messages == []
    assert not grad(loss, values, create_graph=True)[0].requires_grad
    assert "as 'edge_weight'" in caplog.text


@pytest.mark.parametrize("form", ["EdgeIndex", "csr", "Adjacency"])
def test_a_gradient_penalty_equals_that_of_pygs_layer(form):
    torch.manual_seed(0)
    matrix, x = (torch.rand(6, 6) < 0.5).double(), random(6, 3)

    def slope_of_penalty(conv, graph):
        (slope,) = grad(conv(conv(x, graph), graph).tanh().sum(), x, create_graph=True)
        return grad(slope.square().sum(), x)

    actual = slope_of_penalty(nn.LightGCNConv(normalize=False), in_form(form, matrix)[0])
    expected = slope_of_penalty(LGConv(normalize=False), in_form("edge list", matrix)[0])
    torch.testing.assert_close(actual, expected)


def test_the_joined_readout():
    assert_twice_differentiable(nn.join_normalized, random(3, 2), random(3, 4), random(3, 2))


@pytest.mark.parametrize("rows", [5, 1100])  # the larger table's rows share their masks
def test_table_dropout(rows):
    def dropped(x):
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(0)
            return nn.table_dropout(x, 0.5)

    assert_twice_differentiable(dropped, random(rows, 2))


def test_the_normaliser():
    edges, weight = in_form("edge list", sample()[1])
    assert_twice_differentiable(lambda w: nn.normalize_edges(edges, w)[1], weight.requires_grad_())


@pytest.mark.parametrize("groups", [(), (2,)])
@pytest.mark.parametrize("kind", HEADS)
def test_heads(kind, groups):
    torch.manual_seed(0)
    head = kind(*HEADS[kind]).double()
    inputs = random(*groups, 3, 4), random(*groups, 3, 4), *head.parameters()
    for score in (head, head.all_pairs):
        assert_twice_differentiable(lambda p, q, *_, score=score: score(p, q), *inputs)


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("loss", LOSSES)
def test_ranking_losses(loss, masked):
    torch.manual_seed(0)
    out = torch.tensor([[0, 0], [1, 0], [1, 1]]).bool() & masked
    assert_twice_differentiable(
        lambda p, n: loss(p, n.masked_fill(out, -torch.inf)), random(3), random(3, 2)
    )


@pytest.mark.parametrize(
    ("shape", "mask"),
    [((4,), None), ((2, 3), None), ((4,), [1, 0, 1, 1]), ((2, 3), [[1, 1, 0], [0, 0, 0]])],
)
def test_contrastive_loss(shape, mask):
    torch.manual_seed(0)
    mask = None if mask is None else torch.tensor(mask).bool()
    views = random(*shape, 3), random(*shape, 3)
    assert_twice_differentiable(lambda a, b: nn.contrastive_loss(a, b, 0.5, mask), *views)


def test_contrast_with_all():
    torch.manual_seed(0)
    own = torch.tensor([[0, 4, 4], [2, 1, 3]])
    assert_twice_differentiable(
        lambda q, k: nn.contrast_with_all(q, k, own), random(2, 3, 3), random(5, 3)
    )
