"""Each layer against its dense float64 formula, and inside PyG's own tools."""

import copy

import pytest
import torch
from torch.autograd import gradcheck
from torch.nn.functional import leaky_relu
from torch_geometric import EdgeIndex
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.nn import GCNConv, HeteroConv, LGConv, MessagePassing, to_hetero
from torch_geometric.utils import remove_self_loops, to_undirected

from graphrec.errors import UsageError
from graphrec.nn import LightGCNConv, LRGCCFConv, NGCFConv, SimGCLConv

SOURCES, TARGETS, WIDTH = 6, 5, 4
BUYS, BOUGHT = ("user", "buys", "item"), ("item", "rev_buys", "user")


@pytest.fixture(params=["lightgcn", "ngcf", "lrgccf", "simgcl"])
def conv(request):
    torch.manual_seed(0)
    plain = {"lightgcn": LightGCNConv(), "lrgccf": LRGCCFConv(), "simgcl": SimGCLConv().eval()}
    if request.param in plain:
        return plain[request.param]
    layer = NGCFConv(WIDTH, WIDTH).double()
    torch.nn.init.normal_(layer.lin_sum.bias)
    return layer


@pytest.fixture
def graph():
    """Features, and edges sorted by target. The last node on each side is isolated."""
    torch.manual_seed(1)
    linked = torch.rand(TARGETS, SOURCES) < 0.6
    linked[-1], linked[:, -1] = False, False
    edges = linked.nonzero().T.flip(0)
    x = [torch.randn(n, WIDTH).double().requires_grad_() for n in (SOURCES, TARGETS)]
    return tuple(x), edges, (torch.rand(edges.size(1)).double() + 0.5).requires_grad_()


def formula(conv, x, edges, weight):
    matrix = torch.zeros(len(x[1]), len(x[0]), dtype=torch.float64)
    matrix = matrix.index_put((edges[1], edges[0]), weight, accumulate=True)
    if isinstance(conv, LRGCCFConv):
        # The whole graph as one matrix, with real self loops.
        sources = len(x[0])
        full = torch.eye(sources + len(x[1]), dtype=torch.float64)
        full[sources:, :sources], full[:sources, sources:] = matrix, matrix.T
        scale = full.sum(1).rsqrt() if conv.normalize else torch.ones(len(full))
        return ((scale.unsqueeze(1) * full * scale) @ torch.cat(x))[sources:]
    if conv.normalize:
        degrees = matrix.sum(1, keepdim=True) * matrix.sum(0)
        matrix = matrix / degrees.masked_fill(degrees == 0, 1).sqrt()
    if isinstance(conv, LightGCNConv | SimGCLConv):
        return matrix @ x[0]
    # The paper's form: a message for every edge, and one from the node itself.
    w1, w2 = conv.lin_sum.weight.T, conv.lin_product.weight.T
    messages = x[0] @ w1 + (x[0] * x[1].unsqueeze(1)) @ w2
    return leaky_relu(x[1] @ w1 + (matrix.unsqueeze(2) * messages).sum(1) + conv.lin_sum.bias, 0.2)


def as_csr(edges, values=None):
    values = torch.ones(edges.size(1)).double() if values is None else values
    return torch.sparse_coo_tensor(edges.flip(0), values, (TARGETS, SOURCES)).to_sparse_csr()


FORMS = {
    "edge list": lambda edges: edges,
    "int32": lambda edges: edges.int(),
    "EdgeIndex": lambda edges: EdgeIndex(edges, sparse_size=(SOURCES, TARGETS), sort_order="col"),
    "unsized EdgeIndex": lambda edges: EdgeIndex(edges, sort_order="col"),
    "unsorted EdgeIndex": EdgeIndex,
    "int32 EdgeIndex": lambda edges: EdgeIndex(edges.int(), sort_order="col"),
    "csr": as_csr,
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("normalize", [True, False])
def test_forward_and_backward_equal_the_formula(conv, graph, form, weighted, normalize):
    x, edges, weight = graph
    conv.normalize = normalize
    actual = conv(x, FORMS[form](edges), weight if weighted else None)
    expected = formula(conv, x, edges, weight if weighted else torch.ones_like(weight))
    torch.testing.assert_close(actual, expected)

    inputs, pull = [*x, weight, *conv.parameters()], torch.randn_like(expected)
    grads = [
        torch.autograd.grad(y, inputs, pull, materialize_grads=True) for y in (actual, expected)
    ]
    torch.testing.assert_close(*grads)


@pytest.mark.parametrize("form", ["edge list", "EdgeIndex", "csr"])
def test_gradcheck(conv, graph, form):
    x, edges, weight = graph
    assert gradcheck(lambda a, b, w: conv((a, b), FORMS[form](edges), w), (*x, weight))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("normalize", [True, False])
def test_weights_may_be_a_column_but_not_a_table(conv, graph, form, normalize):
    x, edges, weight = graph
    conv.normalize = normalize
    results = conv(x, FORMS[form](edges), weight.unsqueeze(1)), formula(conv, x, edges, weight)
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), weight) for y in results))
    for wrong in (weight[1:], weight.expand(2, -1).T):
        with pytest.raises(UsageError, match="one value for each edge"):
            conv(x, FORMS[form](edges), wrong)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("normalize", [True, False])
def test_a_message_of_ones_own_gets_a_column_as_a_column(graph, form, normalize):
    class Own(LightGCNConv):
        def message(self, x_j, edge_weight):
            return edge_weight * x_j

    (x, edges, weight), conv = graph, Own(normalize)
    actual = conv(x, FORMS[form](edges), weight.unsqueeze(1))
    torch.testing.assert_close(actual, formula(conv, x, edges, weight))


@pytest.mark.parametrize("form", ["EdgeIndex", "csr"])
def test_sorted_input_takes_the_sparse_product(conv, graph, form):
    x, edges, _ = graph
    calls = []
    conv.register_message_and_aggregate_forward_hook(lambda *_: calls.append("fused"))
    conv(x, FORMS[form](edges))
    assert isinstance(conv, MessagePassing)
    assert calls == ["fused"]


def test_a_sparse_matrix_brings_its_own_values(conv, graph):
    x, edges, weight = graph
    matrix, expected = as_csr(edges, weight.detach()), formula(conv, x, edges, weight)
    torch.testing.assert_close(conv(x, matrix), expected)
    torch.testing.assert_close(conv(x, matrix.to_sparse_coo()), expected)
    with pytest.raises(ValueError, match="edge_weight"):
        conv(x, matrix.to_sparse_coo(), weight)


def test_one_hop_by_hand():
    users, items = torch.tensor([[1.0], [2.0]]), torch.tensor([[3.0], [4.0], [5.0]])
    edges = torch.tensor([[0, 0, 1], [0, 1, 0]])
    conv = LightGCNConv()
    hop = torch.cat([conv((items, users), edges.flip(0)), conv((users, items), edges)])
    assert hop.flatten().tolist() == pytest.approx([4.3284, 2.1213, 1.9142, 0.7071, 0], abs=1e-4)


def test_one_tensor_on_an_undirected_graph_equals_pygs_layer():
    torch.manual_seed(0)
    x, edges = torch.randn(9, 3), to_undirected(torch.randint(9, (2, 20)))
    torch.testing.assert_close(LightGCNConv()(x, edges), LGConv()(x, edges))


@pytest.mark.parametrize("form", ["edge list", "EdgeIndex", "csr"])
def test_lightgcn_needs_no_target_features(graph, form):
    x, edges, _ = graph
    conv = LightGCNConv()
    actual = conv((x[0], None), FORMS[form](edges), size=(SOURCES, TARGETS))
    torch.testing.assert_close(actual, conv(x, edges))


@pytest.mark.parametrize("form", ["edge list", "csr"])
def test_leading_batch_dimensions(conv, graph, form):
    x, edges, _ = graph
    batched = conv(tuple(torch.stack([each, 2 * each]) for each in x), FORMS[form](edges))
    torch.testing.assert_close(batched[1], conv((2 * x[0], 2 * x[1]), edges))


def test_no_edges(conv, graph):
    x, edges, weight = graph
    torch.testing.assert_close(conv(x, edges[:, :0]), formula(conv, x, edges[:, :0], weight[:0]))


@pytest.mark.parametrize(("kind", "sizes"), [(NGCFConv, (4, 3)), (LRGCCFConv, ())])
def test_the_reverse_flow(graph, kind, sizes):
    x, edges, _ = graph
    forward, backward = kind(*sizes).double(), kind(*sizes, flow="target_to_source").double()
    backward.load_state_dict(forward.state_dict())
    torch.testing.assert_close(backward(x[0], edges.flip(0)), forward(x[0], edges))
    with pytest.raises(ValueError, match="flip the edges"):
        backward(x, edges)


@pytest.mark.parametrize("form", ["edge list", "EdgeIndex", "csr"])
def test_max_aggregation(graph, form):
    x, edges, _ = graph
    out = LightGCNConv(normalize=False, aggr="max")(x, FORMS[form](edges))
    torch.testing.assert_close(out[0], x[0][edges[0, edges[1] == 0]].amax(0))


def test_ngcf_refuses_two_widths():
    with pytest.raises(UsageError, match="one width"):
        NGCFConv((4, 8), 7)


def test_lazy_ngcf_under_to_hetero(graph):
    model = to_hetero(Wrapped(NGCFConv((-1, -1), 7)), (["user", "item"], [BUYS, BOUGHT]))
    assert model.double()(*as_hetero(graph))["user"].shape == (SOURCES, 7)


@pytest.mark.parametrize("widths", [-1, (-1, -1), (WIDTH, -1), [-1, WIDTH], (WIDTH, WIDTH)])
def test_ngcf_takes_its_width_from_a_pair_or_the_first_input(graph, widths):
    x, edges, weight = graph
    conv = NGCFConv(widths, 7).double()
    torch.testing.assert_close(conv(x, edges, weight), formula(conv, x, edges, weight))
    assert conv.lin_sum.weight.shape == (7, WIDTH)
    before = conv.lin_product.weight.clone()
    conv.reset_parameters()
    assert not torch.equal(before, conv.lin_product.weight)


@pytest.mark.parametrize("targets", [None, torch.ones(TARGETS, 1)])
@pytest.mark.parametrize("layer", [NGCFConv(WIDTH, 2), LRGCCFConv()])
def test_a_self_term_needs_target_features_of_the_same_width(graph, layer, targets):
    x, edges, _ = graph
    with pytest.raises(ValueError, match="x_dst"):
        layer((x[0], targets), edges)


def test_lrgccf_equals_pygs_gcn_without_weights():
    torch.manual_seed(0)
    x, edges = torch.randn(9, 3), remove_self_loops(to_undirected(torch.randint(9, (2, 20))))[0]
    gcn = GCNConv(3, 3, bias=False)
    torch.nn.init.eye_(gcn.lin.weight)
    torch.testing.assert_close(LRGCCFConv()(x, edges), gcn(x, edges))


def test_simgcl_draws_for_every_node_unless_the_noise_is_shared():
    x, loops = torch.ones(5000, 8), torch.arange(5000).repeat(2, 1)
    torch.manual_seed(0)
    drawn = torch.rand(5000, 8)
    torch.manual_seed(0)
    torch.testing.assert_close(
        SimGCLConv(0.3)(x, loops), x + 0.3 * drawn / drawn.norm(dim=1, keepdim=True)
    )
    assert 1000 < len(SimGCLConv(0.3, shared_noise=True)(x, loops).unique(dim=0)) <= 1024


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("nodes", [30, 3000])
def test_simgcl_adds_fresh_noise_of_one_length_that_keeps_signs_and_gradients(nodes, shared):
    torch.manual_seed(0)
    x = torch.randn(nodes + 1, 8).double().requires_grad_()
    edges = torch.stack([torch.randperm(nodes), torch.arange(nodes)])  # the last node is isolated
    conv = SimGCLConv(eps=0.3, shared_noise=shared)
    noisy, clean = conv(x, edges), LightGCNConv()(x, edges)
    noise = (noisy - clean).detach()
    assert noise.norm(dim=1).tolist() == pytest.approx([0.3] * nodes + [0], abs=1e-6)
    assert torch.equal(noise.sign(), clean.sign())
    assert not torch.equal(noisy, conv(x, edges))
    pull = torch.randn_like(clean)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, pull) for y in (noisy, clean)))


def test_simgcl_compiles_with_its_noise(graph):
    compiled = torch.compile(Wrapped(SimGCLConv(0.3)), backend="aot_eager", fullgraph=True)
    noise = compiled(*graph[:2]) - LightGCNConv()(*graph[:2])
    assert noise[0].norm().item() == pytest.approx(0.3)


class Wrapped(torch.nn.Module):
    def __init__(self, conv):
        super().__init__()
        self.conv = conv

    def forward(self, x, edge_index):
        return self.conv(x, edge_index)


def as_hetero(graph):
    (users, items), edges, _ = graph
    return {"user": users, "item": items}, {BUYS: edges, BOUGHT: edges.flip(0)}


def test_hetero_conv(conv, graph):
    x, edges, weight = graph
    out = HeteroConv({BUYS: conv, BOUGHT: conv})(*as_hetero(graph))
    ones = torch.ones_like(weight)
    torch.testing.assert_close(out["item"], formula(conv, x, edges, ones))
    torch.testing.assert_close(out["user"], formula(conv, x[::-1], edges.flip(0), ones))


def test_to_hetero(conv, graph):
    x, edges, weight = graph
    model = to_hetero(Wrapped(conv), (["user", "item"], [BUYS, BOUGHT]))
    expected = formula(model.conv["user__buys__item"], x, edges, torch.ones_like(weight))
    torch.testing.assert_close(model(*as_hetero(graph))["item"], expected)


def test_compiles_as_one_graph(conv, graph):
    compiled = torch.compile(Wrapped(conv), backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(compiled(*graph[:2]), conv(*graph[:2]))


def test_gnn_explainer_credits_only_the_edges_into_the_node(conv, graph):
    class ItemScores(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.convs = HeteroConv({BUYS: conv, BOUGHT: copy.deepcopy(conv)})

        def forward(self, x, edges):
            out = self.convs(x, edges)
            return out["item"].sum(1) + 0 * out["user"].sum()

    config = {"mode": "regression", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(ItemScores(), GNNExplainer(epochs=3), "model", config, None, "object")
    x, edges = as_hetero(graph)
    found = explainer({kind: each.detach() for kind, each in x.items()}, edges, index=0)
    assert torch.equal(found[BUYS].edge_mask > 0, edges[BUYS][1] == 0)
