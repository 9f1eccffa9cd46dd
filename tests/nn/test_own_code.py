"""Subclasses, hooks and options change the result on every form of graph."""

import copy
import pickle

import pytest
import torch
from torch.nn.functional import leaky_relu
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.nn import MaxAggregation, MessagePassing
from torch_geometric.typing import OptPairTensor

from graphrec.nn import LightGCNConv, LRGCCFConv, NGCFConv
from nn.graphs import FORMS, LAYERS, SOURCES, TARGETS, build, in_form, sample

every_form = pytest.mark.parametrize("form", FORMS)


def assert_sums(conv, form, sums):
    """The layer's output and gradients are those of its formula, with `sums` for the neighbours."""
    x, matrix = sample()
    expected = sums(matrix, *x)
    if isinstance(conv, LRGCCFConv):
        expected = expected + x[1]
    if isinstance(conv, NGCFConv):
        joined = conv.lin_sum(expected + x[1]) + conv.lin_product(expected * x[1])
        expected = leaky_relu(joined, 0.2)
    actual, pull = conv(x, *in_form(form, matrix)), torch.randn_like(expected)
    torch.testing.assert_close(actual, expected)
    grads = [torch.autograd.grad(y, x, pull, materialize_grads=True) for y in (actual, expected)]
    torch.testing.assert_close(*grads)


def plain(a, src, dst):
    return a @ src


def doubled(a, src, dst):
    return 2 * a @ src


def squashed(a, src, dst):
    return (a.unsqueeze(2) * src).tanh().sum(1)


def gated(a, src, dst):
    return (a * (dst @ src.T).sigmoid()) @ src


def mean(a, src, dst):
    return a @ src / (a != 0).sum(1, keepdim=True).clamp_min(1)


def largest(a, src, dst):
    messages = (a.unsqueeze(2) * src).masked_fill((a == 0).unsqueeze(2), -torch.inf)
    return messages.amax(1).nan_to_num(neginf=0)


def squash(self, x_j, edge_weight):
    return (edge_weight.view(-1, 1) * x_j).tanh()


def gate(self, x_i, x_j, edge_weight):
    return (edge_weight * (x_i * x_j).sum(1).sigmoid()).view(-1, 1) * x_j


def scale(self, x_j, edge_weight, factor=2.0):
    return factor * edge_weight.view(-1, 1) * x_j


def sum_squashed(self, inputs, index, dim_size):
    return inputs.new_zeros(dim_size, inputs.size(1)).index_add(0, index, inputs.tanh())


def times_targets(self, inputs, x: OptPairTensor):
    return inputs * x[1]


def subclass(*bases, **methods):
    """As in a notebook, the class has no source file, and takes the name of the last one."""
    for name, method in methods.items():
        method.__name__ = name  # PyG files a method under this name
    return type("Own", bases, methods)


METHODS = {
    "message": ({"message": squash}, squashed),
    "message with x_i": ({"message": gate}, gated),
    "message with a default": ({"message": scale}, doubled),
    "aggregate": ({"aggregate": sum_squashed}, squashed),
    "update": ({"update": lambda self, inputs: 2 * inputs}, doubled),
    "update with x": ({"update": times_targets}, lambda a, s, d: a @ s * d),
    "update with size_i": (
        {"update": lambda self, inputs, size_i: inputs / size_i},
        lambda a, s, d: a @ s / TARGETS,
    ),
}


@every_form
@pytest.mark.parametrize("change", METHODS)
@pytest.mark.parametrize("kind", LAYERS)
def test_a_subclass_runs_its_methods_and_leaves_its_parent_alone(kind, change, form):
    methods, sums = METHODS[change]
    parent = build(kind, normalize=False)
    child = subclass(kind, **methods)
    assert_sums(build(child, normalize=False), form, sums)
    assert_sums(build(subclass(child), normalize=False), form, sums)
    assert_sums(parent, form, plain)


class Gated(LightGCNConv):
    def message(self, x_i, x_j, edge_weight):
        return gate(self, x_i, x_j, edge_weight)


@pytest.mark.parametrize("form", [form for form in FORMS if form != "Adjacency"])
def test_a_message_gets_the_normalised_weights(form):
    def sums(a, src, dst):
        return gated((a / (a.sum(1, keepdim=True) * a.sum(0)).sqrt()).nan_to_num(), src, dst)

    assert_sums(Gated(), form, sums)


def test_copies_keep_their_methods():
    conv = Gated(normalize=False)
    for each in (copy.deepcopy(conv), pickle.loads(pickle.dumps(conv))):
        assert_sums(each, "csr", gated)


@every_form
def test_absent_target_features_reach_a_message_as_none(form):
    def message(self, x_i, x_j, edge_weight):
        assert x_i is None
        return squash(self, x_j, edge_weight)

    (src, _), matrix = sample()
    for methods, sums in (({"message": message}, squashed), ({}, plain)):
        conv = subclass(LightGCNConv, **methods)(normalize=False)
        actual = conv((src, None), *in_form(form, matrix), size=(SOURCES, TARGETS))
        torch.testing.assert_close(actual, sums(matrix, src, None))


def with_hook(name, hook):
    return lambda conv: getattr(conv, f"register_{name}")(hook)


def double_weights(conv, inputs):
    arguments = inputs[-1]
    weight = arguments["edge_weight"]
    return *inputs[:-1], {**arguments, "edge_weight": 2 * weight}


CHANGES = {
    "message hook": (with_hook("message_forward_hook", lambda c, _, out: out.tanh()), squashed),
    "message pre-hook": (with_hook("message_forward_pre_hook", double_weights), doubled),
    "aggregate hook": (with_hook("aggregate_forward_hook", lambda c, _, out: 2 * out), doubled),
    "aggregate pre-hook": (
        with_hook("aggregate_forward_pre_hook", lambda c, a: {**a[0], "index": a[0]["index"] + 1}),
        lambda a, s, d: (a @ s).roll(1, 0),
    ),
    "propagate hook": (with_hook("propagate_forward_hook", lambda c, _, out: 2 * out), doubled),
    "propagate pre-hook": (with_hook("propagate_forward_pre_hook", double_weights), doubled),
    "aggregation hook": (
        lambda conv: conv.aggr_module.register_forward_hook(lambda c, _, out: 2 * out),
        doubled,
    ),
    "message of one object": (lambda c: setattr(c, "message", squash.__get__(c)), squashed),
    "aggr": (lambda conv: setattr(conv, "aggr", "mean"), mean),
    "aggr_module": (lambda conv: setattr(conv, "aggr_module", MaxAggregation()), largest),
}


@every_form
@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("kind", LAYERS)
def test_a_change_to_a_layer_in_use_takes_effect(kind, change, form):
    conv, (apply, sums) = build(kind, normalize=False), CHANGES[change]
    assert_sums(conv, form, plain)
    apply(conv)
    assert_sums(conv, form, sums)


@every_form
@pytest.mark.parametrize(
    ("aggr", "sums"), [("mean", mean), ("max", largest), (MaxAggregation(), largest)]
)
@pytest.mark.parametrize("kind", LAYERS)
def test_another_aggregation(kind, aggr, sums, form):
    assert_sums(build(kind, normalize=False, aggr=aggr), form, sums)


@every_form
@pytest.mark.parametrize("kind", LAYERS)
def test_an_explainers_mask_weighs_the_edges(kind, form):
    conv, matrix = build(kind, normalize=False), sample()[1]
    masks = torch.rand_like(matrix)
    set_masks(conv, masks[matrix != 0], in_form("edge list", matrix)[0], apply_sigmoid=False)
    assert_sums(conv, form, lambda a, src, dst: (a * masks) @ src)
    clear_masks(conv)
    assert_sums(conv, form, plain)


@every_form
def test_a_propagate_of_ones_own_is_inherited(form):
    class Twice(LightGCNConv):
        def propagate(self, *args, **kwargs):
            return 2 * super().propagate(*args, **kwargs)

    class Child(Twice):
        pass

    assert_sums(Child(normalize=False), form, doubled)


@pytest.mark.parametrize("form", ["edge list", "EdgeIndex", "csr"])
def test_a_forward_of_ones_own_passes_its_own_arguments(form):
    class Scaled(LightGCNConv):
        def forward(self, x, edge_index, edge_weight):
            return self.propagate(edge_index, x=x, edge_weight=edge_weight, factor=2)

        def message(self, x_j, edge_weight, factor):
            return factor * super().message(x_j, edge_weight)

    assert_sums(Scaled(), form, doubled)


@pytest.mark.parametrize("form", ["edge list", "EdgeIndex", "csr"])
def test_a_subclass_may_weigh_edges_with_edge_update(form):
    class Attending(LightGCNConv):
        def forward(self, x, edge_index, edge_weight):
            gates = self.edge_updater(edge_index, x=x)
            return super().forward(x, edge_index, gates * (1 if form == "csr" else edge_weight))

        def edge_update(self, x_i, x_j):
            return (x_i * x_j).sum(1).sigmoid()

    assert_sums(Attending(normalize=False), form, gated)


@every_form
def test_a_mixin_behind_the_layer_supplies_its_aggregate(form):
    mixin = subclass(MessagePassing, aggregate=sum_squashed)
    assert_sums(subclass(LightGCNConv, mixin)(normalize=False), form, squashed)


class OnlyFused(LightGCNConv):
    def message_and_aggregate(self, edge_index, x, edge_weight, transpose):
        return super().message_and_aggregate(edge_index, x, 2 * edge_weight, transpose)


Both = subclass(OnlyFused, message=scale, message_and_aggregate=OnlyFused.message_and_aggregate)


def count_fused_calls(conv):
    calls = []
    conv.register_message_and_aggregate_forward_hook(lambda *_: calls.append(1))
    return calls


@pytest.mark.filterwarnings("error:.*message_and_aggregate")
@pytest.mark.parametrize("form", ["edge list", "EdgeIndex", "csr", "Adjacency"])
def test_a_fused_step_of_ones_own_runs_until_a_subclass_changes_the_message(form):
    conv = Both(normalize=False)
    calls = count_fused_calls(conv)
    assert_sums(conv, form, doubled)
    assert len(calls) == (form != "edge list")
    assert_sums(subclass(Both, message=squash)(normalize=False), form, squashed)


def test_skipping_a_fused_step_that_has_no_matching_message_warns():
    assert_sums(OnlyFused(normalize=False), "csr", doubled)
    with pytest.warns(UserWarning, match="OnlyFused defines 'message_and_aggregate'"):
        assert_sums(OnlyFused(normalize=False), "edge list", plain)


@pytest.mark.parametrize("form", ["EdgeIndex", "csr", "Adjacency"])
def test_the_sparse_product_serves_an_update_and_returns_once_a_hook_is_removed(form):
    methods, sums = METHODS["update"]
    conv = subclass(LightGCNConv, **methods)(normalize=False)
    calls = count_fused_calls(conv)
    with conv.register_message_forward_hook(lambda *_: None):
        assert_sums(conv, form, sums)
    assert calls == []
    assert_sums(conv, form, sums)
    assert calls == [1]


@every_form
@pytest.mark.parametrize("kind", LAYERS)
def test_nodes_may_lie_along_another_dimension(kind, form):
    x, matrix = sample()
    stacked = tuple(torch.stack([each, each.square()], 1) for each in x)
    actual = build(kind, node_dim=0)(stacked, *in_form(form, matrix))
    expected = build(kind)(tuple(each.square() for each in x), *in_form(form, matrix))
    torch.testing.assert_close(actual[:, 1], expected)
