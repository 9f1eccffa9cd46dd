"""Every model with hops trains through its layers, and no fused path goes round a user's change."""

import ast
import graphlib
import importlib
from pathlib import Path

import pytest
import torch
from torch_geometric.nn import MessagePassing, SAGEConv

import graphrec
from graphrec.data.named.synthetic import synthetic_shop
from graphrec.models import MODELS, LightGCN, LightGCNEncoder
from graphrec.models.embedding import normalized_graph
from graphrec.models.registry import find_model
from graphrec.nn import LightGCNConv
from graphrec.nn.fusion import FusedHops
from helpers import build, dense_adjacency, fit_context, known

ROWS = synthetic_shop(30, 40, 200)
SMALL = {"dim": 4, "hops": 2, "epochs": 1, "batch_size": 100, "precision": "float32"}
ON_OTHER_GRAPHS = {"mbcgcn", "srgnn", "sasrec"}  # their own files test their layers
WITH_HOPS = [
    name
    for name in MODELS
    if hasattr(find_model(name)[1].Settings, "hops") and name not in ON_OTHER_GRAPHS
]


@pytest.fixture(params=["small", "large", "focused"])
def size(request, monkeypatch):
    """Each size of graph and batch has fused paths of its own."""
    if request.param != "small":
        monkeypatch.setattr(normalized_graph, "_LARGE_FROM", 0)
        monkeypatch.setattr(normalized_graph, "_FEW", 99 if request.param == "focused" else 0)


def small(name):
    return build(name, ROWS, **SMALL)


def layers_of(model):
    return [part for part in model.modules() if isinstance(part, MessagePassing)]


def trained(model):
    model.fit(ROWS, fit_context())
    return model.frozen().scores(known(ROWS))


@pytest.mark.parametrize("name", WITH_HOPS)
def test_a_hook_on_each_layer_fires_in_training_and_changes_nothing(name, size):
    plain, model, fired = trained(small(name)), small(name), set()
    for layer in layers_of(model):
        layer.register_forward_hook(lambda layer, *_: fired.add(layer) if layer.training else None)
    torch.testing.assert_close(trained(model), plain, atol=1e-4, rtol=1e-3)
    assert len(fired) == len(layers_of(model)) >= 2


@pytest.mark.parametrize("encoder", ["lightgcn", "ngcf"])
def test_a_hook_fires_while_neumf_pre_trains(encoder):
    model, stages, fired = build("neumf", ROWS, **SMALL, encoder=encoder), [], []
    for layer in layers_of(model):
        layer.register_forward_hook(lambda *_: fired.append(len(stages)))
    model.fit(ROWS, fit_context(progress=lambda step: stages.append(step.stage)))
    assert {stages[step] for step in fired} == {"Training GMF", "Training MLP", "Training"}


class Silence:
    def message(self, x_j, edge_weight):
        return 0 * x_j


@pytest.mark.parametrize("name", WITH_HOPS)
def test_with_a_subclass_that_sends_no_messages_the_graph_has_no_effect(name, size):
    kind = find_model(name)[1]

    class Silenced(LightGCN if name == "hybrid" else kind):
        def make_conv(self, dim):
            conv = super().make_conv(dim)
            conv.__class__ = type("Silent", (Silence, type(conv)), {})
            return conv

    if name == "hybrid":
        blend = type("Blend", (kind,), {"trained_class": Silenced})
        model = blend(kind.Settings(**SMALL), ROWS).trained
    else:
        model = Silenced(kind.Settings(**SMALL), ROWS)
    model.fit(ROWS, fit_context())

    for training in (True, False):
        encoded = model.train(training).encoded(torch.float32)
        users = encoded.table[: model.num_users].sum()
        (gradient,) = torch.autograd.grad(users, model.embedding)
        assert not gradient[model.num_users : model.num_nodes].any()
    torch.testing.assert_close(model.scorer().users, model()[: model.num_users])


class Squashed(LightGCNConv):
    def message(self, x_j, edge_weight):
        return (edge_weight.view(-1, 1) * x_j).tanh()


class Doubled(LightGCNConv):
    def update(self, inputs):
        return 2 * inputs


class Residual(LightGCNConv):
    def forward(self, x, edge_index, edge_weight=None):
        return x[1] + super().forward(x, edge_index, edge_weight)


def with_layer(conv, **settings):
    class Model(LightGCN):
        def make_conv(self, dim):
            return conv()

    return Model(Model.Settings(**SMALL | settings, init_std=1.0), ROWS)


@pytest.mark.parametrize(
    ("conv", "hop"),
    [
        (Squashed, lambda matrix, x: (matrix.unsqueeze(2) * x).tanh().sum(1)),
        (Doubled, lambda matrix, x: 2 * matrix @ x),
        (Residual, lambda matrix, x: x + matrix @ x),
    ],
)
def test_a_changed_layer_gives_its_own_formula_in_a_step_and_in_ranking(conv, hop, size):
    model, matrix = with_layer(conv), dense_adjacency(ROWS).float()
    first = hop(matrix, model.embedding)
    expected = (model.embedding + first + hop(matrix, first)) / 3
    batch = next(model.sampler(ROWS).epoch(torch.manual_seed(0)))
    loss = model.loss_and_uses(batch, torch.float32)[0]
    torch.testing.assert_close(loss, model.loss(batch, graphrec.training.Encoded(expected, 30)))

    scorer = model.scorer()
    torch.testing.assert_close(torch.cat(scorer.vectors()), expected)
    history = ROWS.graph().by_user().row(0)
    links = scorer._links(history, torch.ones(len(history)))
    attached = model.encoder.attach(model.embedding[:1], *links, len(history))
    torch.testing.assert_close(attached[0], expected[0])
    assert not scorer.contributions(0, history, 3)[1]
    assert not model.by_columns


def test_plain_layers_run_all_hops_in_one_call(monkeypatch, size):
    calls, forward = [], LightGCNConv.forward

    def counted(self, x, edge_index):
        calls.append(edge_index)
        return forward(self, x, edge_index)

    counted.__module__ = forward.__module__  # so that the layer still counts as unchanged
    monkeypatch.setattr(LightGCNConv, "forward", counted)
    model = small("lightgcn")
    model.loss_and_uses(next(model.sampler(ROWS).epoch(torch.manual_seed(0))), torch.float32)
    assert [each.hops for each in calls] == [2]


def test_a_changed_layer_refuses_fused_hops():
    model = small("lightgcn")
    with pytest.raises(graphrec.UsageError, match="call it for each hop"):
        Squashed()(model.embedding, FusedHops(model.graph, 2))


def test_a_layer_of_another_family_is_sent_to_encoder():
    with pytest.raises(graphrec.UsageError, match=r"For SAGEConv.*graphrec\.Encoder"):
        with_layer(lambda: SAGEConv(4, 4))


def test_an_encoder_that_overrides_a_step_inherits_no_abilities():
    class Last(LightGCNEncoder):
        def readout(self, layers):
            return layers[-1]

    class Declared(Last):
        abilities = frozenset({"attach", "linear"})

    class Misspelt(Last):
        abilities = frozenset({"lineal"})

    model, matrix = small("lightgcn"), dense_adjacency(ROWS).float()
    history = ROWS.graph().by_user().row(0)
    model.encoder = Last(model.make_convs())
    expected = matrix @ matrix @ model.embedding
    torch.testing.assert_close(model(), expected)
    torch.testing.assert_close(torch.cat(model.scorer().vectors()), expected)
    with pytest.raises(graphrec.GraphrecError, match="ability 'attach'"):
        model.scorer().contributions(0, history, 3)

    model.encoder = Declared(model.make_convs())
    terms, exact = model.scorer().contributions(0, history, 3)
    assert exact
    torch.testing.assert_close(terms.sum(), expected[0] @ expected[30 + 3])
    with pytest.raises(graphrec.UsageError, match="Did you mean 'linear'"):
        Misspelt([])


@pytest.mark.parametrize("name", MODELS)
def test_each_built_in_class_is_public(name):
    kind = find_model(name)[1]
    assert getattr(graphrec.models, kind.__name__) is kind
    assert kind.__name__ in graphrec.models.__all__
    assert find_model(kind)[0] == name


PUBLIC_MODULES = ("graphrec", "graphrec.models", "graphrec.nn", "graphrec.training")
HOME = Path(graphrec.models.__file__).parent
PUBLIC_ONLY = [
    *sorted(HOME.glob("graph/[a-z]*.py")),
    *(
        HOME / name
        for name in ("sequence/srgnn.py", "sequence/sasrec.py", "embedding/losses/ccl.py")
    ),
]


@pytest.mark.parametrize("file", PUBLIC_ONLY, ids=lambda file: file.name)
def test_a_graph_model_uses_public_names_only(file):
    nodes = list(ast.walk(ast.parse(file.read_text("utf-8"))))
    for node in nodes:
        if isinstance(node, ast.Import):
            assert not any(each.name.startswith("graphrec") for each in node.names)
        if isinstance(node, ast.ImportFrom) and node.module.startswith("graphrec"):
            assert node.module in PUBLIC_MODULES
            public = importlib.import_module(node.module).__all__
            assert {each.name for each in node.names} <= set(public)

    defined = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    inherited = {*dir(graphrec.EmbeddingModel), *dir(LightGCNEncoder), *dir(graphrec.Loss)}
    private = {name for name in used | defined if name[0] == "_" and name[:2] != "__"}
    assert private <= defined - inherited


def test_the_modules_of_the_models_import_each_other_in_no_circle():
    """A public name counts as an import of its own module, and of the packages around that."""
    files = {
        ".".join(("graphrec.models", *file.relative_to(HOME).with_suffix("").parts)): file
        for file in HOME.rglob("*.py")
    }
    imports = {name.removesuffix(".__init__"): set() for name in files}
    for name, file in files.items():
        name = name.removesuffix(".__init__")
        for node in ast.parse(file.read_text("utf-8")).body:
            if not (isinstance(node, ast.ImportFrom) and node.module.startswith("graphrec")):
                continue
            source = importlib.import_module(node.module)
            for each in node.names:
                home = getattr(getattr(source, each.name), "__module__", node.module)
                imports[name] |= {home, node.module, home.rpartition(".")[0]} - {name}
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) >= len(files)
