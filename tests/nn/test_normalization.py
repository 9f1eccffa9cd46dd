"""Weights from the whole graph give the layers' own result, on it and on its subgraphs."""

import pytest
import torch
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import k_hop_subgraph, scatter, to_undirected

from graphrec.errors import UsageError
from graphrec.nn import LightGCNConv, LRGCCFConv, normalize_edges
from nn.graphs import FORMS, LAYERS, WIDTH, build, in_form, sample


@pytest.mark.parametrize("loops", [False, True])
@pytest.mark.parametrize("form", [form for form in FORMS if form != "Adjacency"])
def test_the_weights_equal_the_formula(form, loops):
    x, matrix = sample()
    degrees = (matrix.sum(1, keepdim=True) + loops) * (matrix.sum(0) + loops)
    graph = normalize_edges(*in_form(form, matrix), self_loops=loops)
    expected = (matrix / degrees.sqrt()).nan_to_num() @ x[0]
    torch.testing.assert_close(LightGCNConv(normalize=False)(x, *graph), expected)


def test_an_undirected_graph_gets_pygs_weights():
    torch.manual_seed(0)
    edges = to_undirected(torch.randint(9, (2, 20)))
    torch.testing.assert_close(normalize_edges(edges), gcn_norm(edges, add_self_loops=False))


def test_counts_columns_half_precision_and_no_edges():
    star = torch.stack([torch.arange(1024), torch.zeros(1024).long()])
    assert normalize_edges(star, torch.full((1024, 1), 3))[1].tolist() == pytest.approx(
        [1 / 32] * 1024
    )
    rough = normalize_edges(star, dtype=torch.bfloat16)[1]
    assert (rough.dtype, rough.unique().tolist()) == (torch.bfloat16, [1 / 32])
    assert normalize_edges(star[:, :0])[1].shape == (0,)
    with pytest.raises(UsageError, match="one value for each edge"):
        normalize_edges(star, torch.ones(5))


@pytest.mark.parametrize("directed", [True, False])
@pytest.mark.parametrize("hops", [1, 2, 3])
@pytest.mark.parametrize("kind", LAYERS)
def test_a_mini_batch_equals_the_whole_graph(kind, hops, directed):
    torch.manual_seed(hops)
    edges, batch = to_undirected(torch.randint(200, (2, 300))), torch.tensor([150, 3, 77])
    raw = torch.rand(edges.size(1)).double() + 0.5
    x = torch.randn(200, WIDTH).double().requires_grad_()
    loops = kind is LRGCCFConv
    weights = normalize_edges(edges, raw, self_loops=loops)[1]
    own = 1 / (loops * scatter(raw, edges[1], dim_size=200) + 1)
    nodes, part, rows, kept = k_hop_subgraph(batch, hops, edges, True, 200, directed=directed)
    assert len(nodes) < 200

    whole, cut = x, x[nodes]
    for _ in range(hops):
        whole = build(kind)(whole, edges, raw)
        cut = build(kind, normalize=False)((cut, own[nodes, None] * cut), part, weights[kept])
    results = cut[rows], whole[batch]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), x) for y in results))
