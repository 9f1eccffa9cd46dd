"""Whole models against dense float64 formulas."""

from itertools import product

import pytest
import torch
from torch.nn.functional import leaky_relu, normalize

from graphrec.errors import TooLarge
from graphrec.models.embedding import normalized_graph
from helpers import build, dense_adjacency, events, known

ROWS = events("u1:a,b,c u2:a,d u3:b,d,e u4:e")


def small(name, **settings):
    return build(name, ROWS, dim=4, **settings)


def views(model):
    """In training: the vectors that rank, and then the two that are contrasted."""
    encoded = model.encoded(torch.float32)
    return [encoded.table, *encoded.views]


def formula(name, model, matrix):
    layers = [model.embedding.double()]
    if name == "lrgccf":
        looped = (matrix > 0) + torch.eye(len(matrix)).double()
        matrix = looped / looped.sum(1).outer(looped.sum(1)).sqrt()
    for conv in model.encoder.convs:
        own, near = layers[-1], matrix @ layers[-1]
        if name == "ngcf":
            w1, w2 = conv.lin_sum.weight.double().T, conv.lin_product.weight.double().T
            near = leaky_relu((near + own) @ w1 + (near * own) @ w2 + conv.lin_sum.bias, 0.2)
        layers.append(near)
    if name == "ngcf":
        return torch.cat([layers[0], *map(normalize, layers[1:])], 1)
    if name == "lrgccf":
        return torch.cat(layers, 1)
    return torch.stack(layers[1:] if name.endswith("simgcl") else layers).mean(0)


@pytest.mark.parametrize(
    ("name", "hops"),
    [
        *product(["ngcf", "lightgcn", "mf", "lrgccf"], [0, 1, 3]),
        *product(["sgl", "simgcl", "xsimgcl"], [1, 3]),
    ],
)
def test_vectors_and_gradients_equal_the_formula(name, hops):
    model = small(name, hops=hops).eval()
    actual, expected = model(), formula(name, model, dense_adjacency(ROWS)).float()
    torch.testing.assert_close(actual, expected)
    pull = torch.randn_like(actual)
    grads = [torch.autograd.grad(y, list(model.parameters()), pull) for y in (actual, expected)]
    torch.testing.assert_close(*grads, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["ngcf", "lightgcn"])
def test_bfloat16_stays_close_to_float32(name):
    model = small(name).eval()
    torch.testing.assert_close(model(torch.bfloat16).float(), model(), atol=0.02, rtol=0)


def test_node_dropout_drops_edges_rescales_the_rest_and_keeps_the_transpose_true():
    adjacency = small("ngcf").graph.adjacency(torch.float64, dropout=0.5)
    matrix, full = adjacency.matrix.to_dense(), dense_adjacency(ROWS)
    kept = matrix > 0
    assert 0 < kept.sum() < (full > 0).sum()
    torch.testing.assert_close(matrix[kept], 2 * full[kept], atol=1e-6, rtol=0)
    assert torch.equal(adjacency.transpose.to_dense(), matrix.T)


@pytest.mark.parametrize("kind", ["message_dropout", "node_dropout"])
def test_dropout_acts_in_training_only(kind):
    model = small("ngcf", **{"message_dropout": 0.0, kind: 0.5})
    assert not torch.equal(model.train()(), model())
    assert torch.equal(model.eval()(), model())


def test_the_graph_has_each_training_pair_in_both_directions():
    graph = events("u1:a u2:a,b u3:c").graph().to_hetero()
    assert graph.validate()
    assert graph.num_edges == 8
    forward = graph["user", "interacts", "item"].edge_index
    assert forward.tolist() == [[0, 1, 1, 2], [0, 0, 1, 2]]
    assert torch.equal(graph["item", "rev_interacts", "user"].edge_index, forward.flip(0))


def test_linear_contributions_leave_just_the_users_own_embedding():
    model, matrix = small("lightgcn"), dense_adjacency(ROWS)
    user, history, item = 0, torch.tensor([0, 1, 2]), 3
    values, exact = model.scorer().contributions(user, history, item)

    table, target = model.embedding.double(), formula("lightgcn", model, matrix)[4 + item]
    below = sum(torch.matrix_power(matrix, n) for n in range(3)) @ table
    expected = matrix[user, 4 + history] * (below[4 + history] @ target) / 4
    assert exact
    torch.testing.assert_close(values, expected.float())
    score = model.scorer().scores(known(ROWS, [user]))[0, item]
    torch.testing.assert_close(score - values.sum(), (table[user] @ target / 4).float())


def test_ngcf_attributions_add_up_to_what_the_users_edges_change():
    model, matrix = small("ngcf").eval(), dense_adjacency(ROWS)
    values, exact = model.scorer().contributions(0, torch.tensor([0, 1, 2]), 3)
    vectors, alone = formula("ngcf", model, matrix), formula("ngcf", model, 0 * matrix)
    assert not exact
    assert values.sum().item() == pytest.approx(
        ((vectors[0] - alone[0]) @ vectors[7]).item(), abs=0.03
    )


@pytest.mark.parametrize("name", ["lightgcn", "lrgccf", "simgcl"])
def test_a_node_attached_to_a_users_items_gets_that_users_vector(name):
    model = small(name)
    scorer = model.scorer()
    links = scorer._links(torch.tensor([0, 1, 2]), torch.ones(3))
    attached = model.encoder.attach(scorer.layers[0][:1], *links, 3)
    torch.testing.assert_close(attached[0], formula(name, model, dense_adjacency(ROWS))[0].float())


def test_a_thinned_graph_is_the_normalised_graph_of_the_remaining_interactions():
    matrix = small("sgl").graph.thinned(torch.float64, 0.4).matrix.to_dense()
    kept = matrix[ROWS.user, ROWS.item + len(ROWS.users)] > 0
    assert 0 < kept.sum() < len(ROWS)
    torch.testing.assert_close(matrix, dense_adjacency(ROWS.select(kept)), atol=1e-6, rtol=0)


def test_sgl_ranks_on_the_whole_graph_and_contrasts_two_others():
    model = small("sgl", edge_dropout=0.5)
    whole, first, second = views(model)
    torch.testing.assert_close(whole, formula("sgl", model, dense_adjacency(ROWS)).float())
    assert not torch.allclose(first, second)
    assert not torch.allclose(first, whole)


def test_simgcls_shared_backward_pass_equals_three_separate_ones():
    model = small("simgcl")
    torch.manual_seed(1)
    shared = torch.stack(views(model))
    torch.manual_seed(1)
    separate = torch.stack(
        [model.encoder.train(noisy)(model.embedding, model.graph) for noisy in (False, True, True)]
    )
    torch.testing.assert_close(shared, separate)
    assert not torch.allclose(shared[1], shared[2])
    pull = torch.randn_like(shared)
    torch.testing.assert_close(
        *(torch.autograd.grad(y, model.embedding, pull) for y in (shared, separate))
    )


def test_xsimgcl_contrasts_its_noisy_output_with_a_layer_of_the_same_pass():
    model = small("xsimgcl", hops=2, noise=0.2)
    output, again, layer = views(model)
    matrix = dense_adjacency(ROWS).float()
    noises = [layer - matrix @ model.embedding, (2 * output - layer) - matrix @ layer]
    assert torch.equal(output, again)
    assert torch.cat(noises).norm(dim=1).tolist() == pytest.approx([0.2] * 18, abs=1e-5)


@pytest.mark.parametrize(("in_batch", "weight"), [(True, 0.7), (False, 0.0)])
def test_a_softmax_model_ranks_by_its_logits_and_explains_them(in_batch, weight):
    model = small("simgcl", loss="softmax", popularity_weight=0.7, in_batch=in_batch)
    vectors = normalize(formula("simgcl", model, dense_adjacency(ROWS))).float()
    taste, prior = vectors[:4] @ vectors[4:].T / 0.15, weight * ROWS.graph().item_degrees().log()
    scorer = model.scorer()
    torch.testing.assert_close(scorer.scores(known(ROWS)), taste + prior)
    picked = torch.tensor([[4, 0]])
    torch.testing.assert_close(scorer.scores(known(ROWS, [2]), picked), (taste + prior)[2, picked])
    values, exact = scorer.contributions(0, torch.tensor([0, 1, 2]), 3)
    assert exact
    torch.testing.assert_close(values.sum(), taste[0, 3])  # SimGCL's output has no layer 0


def test_a_graph_past_its_indices_is_refused(monkeypatch):
    monkeypatch.setattr(normalized_graph, "_MOST_ENTRIES", 2 * len(ROWS))
    small("lightgcn")
    monkeypatch.setattr(normalized_graph, "_MOST_ENTRIES", 2 * len(ROWS) - 1)
    with pytest.raises(TooLarge, match="32 bits"):
        small("lightgcn")
