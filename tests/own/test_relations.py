"""A given graph's node attributes and further edges reach a model that declares them."""

from pathlib import Path

import pandas as pd
import pytest
import torch
import torch_geometric.transforms as T
from torch_geometric.data import HeteroData

import graphrec
from graphrec.training import Encoded


class Tagged(graphrec.EmbeddingModel):
    needs = frozenset({"relations"})

    def __init__(self, settings, events):
        super().__init__(settings, events)
        self.given = events.graph().to_hetero()
        self.tags = torch.nn.Embedding(self.given["tag"].num_nodes, settings.dim)

    def encode(self, table):
        item, tag = self.given["item", "has", "tag"].edge_index
        return Encoded(table.index_add(0, item + self.num_users, self.tags(tag)), self.num_users)


class Described(graphrec.Model):
    Settings = graphrec.SolvedSettings
    needs = frozenset({"features"})

    def fit(self, events, context):
        column = events.items.features["x0"].reindex(events.items.text).astype(float)
        self.register_buffer("sizes", torch.tensor(column.to_numpy()).float())

    def scorer(self):
        return graphrec.SharedScorer(self.sizes)


@pytest.fixture
def graph(shop):
    """Its nodes are in no sorted order, and its last movie has no interaction."""
    shop = shop.sample(frac=1, random_state=0)
    (user, users), (item, items) = (pd.factorize(shop[side]) for side in ("user", "item"))
    items = [*items, "tea-99"]
    graph = HeteroData()
    graph["user"].ids, graph["movie"].ids = list(users), items
    graph["user"].x = torch.tensor([[float(name[1:])] for name in users])
    graph["movie"].x = torch.tensor([[float(name.split("-")[1]), 1] for name in items])
    graph["user", "rates", "movie"].edge_index = torch.stack([*map(torch.tensor, (user, item))])
    tags = torch.tensor([len(name.split("-")[0]) for name in items])
    graph["tag"].num_nodes = 7
    graph["movie", "has", "tag"].edge_index = torch.stack([torch.arange(len(items)), tags])
    graph["movie", "has", "tag"].strength = graph["movie"].x[:, 0] / 2
    follows = [users.get_indexer([f"u{n + step}" for n in range(199)]) for step in (0, 1)]
    graph["user", "follows", "user"].edge_index = torch.stack([*map(torch.tensor, follows)])
    return graph


def assert_aligned(given):
    users, items = given["user"].ids, given["item"].ids
    assert given["user"].x[:, 0].tolist() == [float(u[1:]) if u[0] == "u" else 0 for u in users]
    has = given["item", "has", "tag"]
    for (item, tag), strength in zip(has.edge_index.T, has.strength, strict=True):
        aisle, number = items[item].split("-")
        assert (tag, strength, given["item"].x[item, 0]) == (
            len(aisle),
            int(number) / 2,
            int(number),
        )
    follows = given["user", "follows", "user"].edge_index.T
    assert {int(users[b][1:]) - int(users[a][1:]) for a, b in follows} == {1}
    return has.num_edges, len(follows)


def test_they_follow_the_models_numbering_and_are_saved(graph, caplog):
    run = graphrec.train(Tagged, graph, epochs=2, out="run")
    assert "Not used" not in caplog.text
    assert assert_aligned(run.model.given) == (129, 199)
    assert "x" in graph["movie"]
    loaded = graphrec.load("run", model=Tagged)
    assert assert_aligned(loaded.graph) == (129, 199)
    assert loaded.recommend().equals(run.recommend())


def test_the_reversed_interactions_are_no_further_relation(graph):
    given = graphrec.train(Tagged, T.ToUndirected()(graph), epochs=1, refit=False).model.given
    assert {kind[1] for kind in given.edge_types} == {
        "interacts",
        "rev_interacts",
        "has",
        "rev_has",
        "follows",
    }


def test_an_update_places_new_ids_and_erases_forgotten_ones(graph):
    graphrec.train(Tagged, graph, epochs=1, out="run")
    new = pd.DataFrame({"user": ["ann"], "item": ["tea-99"]})
    graphrec.update("run", new, model=Tagged, forget_user="u17")
    assert assert_aligned(graphrec.load("run", model=Tagged).graph) == (129, 197)
    assert not [file for file in Path("run").iterdir() if b'"u17"' in file.read_bytes()]


def test_a_benchmark_hands_them_on(graph, in_process, caplog):
    class Checking(Tagged):
        def prepare(self, epoch):
            assert assert_aligned(self.given) == (129, 199)

    found = graphrec.benchmark(dataset=graph, models=[Checking, "pop"], epochs=2).results
    assert found["status"].tolist() == ["ok", "ok"]
    assert "pop uses the graph's interactions and features, and nothing else" in caplog.text


def test_a_model_that_declares_features_gets_the_nodes_x(graph):
    assert graphrec.train(Described, graph).recommend("u1", k=1)["score"][0] == 15


def test_in_a_benchmark_it_gets_them_too(graph, in_process):
    del graph["user"].ids, graph["movie"].ids  # numbers are in sorted order, so both split alike
    found = graphrec.benchmark(dataset=graph, models=["lr", Described], epochs=1).results
    alone = [graphrec.train("lr", graph, epochs=1), graphrec.train(Described, graph)]
    assert found["ndcg@20"].tolist() == [run.metrics["ndcg@20"] for run in alone]


def test_data_without_them_is_refused(shop):
    with pytest.raises(graphrec.GraphrecError, match="Tagged needs further edges"):
        graphrec.train(Tagged, shop)
