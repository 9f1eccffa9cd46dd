"""`load_split` gives the parts that `train` uses, as graphs on one numbering."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import HeteroData

import graphrec
from graphrec.runs.load_split import load_split

EDGE = ("user", "interacts", "item")
_DRAW = np.random.default_rng(0)
LOG = pd.DataFrame(
    {
        "user": [f"u{n}" for n in _DRAW.integers(0, 30, 400)],
        "item": [f"i{n}" for n in _DRAW.integers(0, 40, 400)],
        "time": pd.date_range("2024-01-01", periods=400, freq="h"),
    }
)
LOG.loc[395:, "item"] = "late"
LOG.loc[398:, "user"] = "newcomer"


def pairs(part):
    if isinstance(part, pd.DataFrame):
        return set(zip(part["user"], part["item"], strict=True))
    users, items = part["user"].ids, part["item"].ids
    return {(users[user], items[item]) for user, item in part[EDGE].edge_index.T.tolist()}


@pytest.mark.parametrize(
    "options",
    [{}, {"split": "random"}, {"fractions": "8:1:1"}, {"split": "leave-one-out"}],
    ids=str,
)
def test_the_parts_are_those_of_a_training(options):
    graphs = load_split(LOG, **options)
    train, valid, test = map(pairs, graphrec.train("pop", LOG, **options).split())
    assert pairs(graphs[0]) == train
    assert (graphs[1] is None) == ("fractions" not in options)
    assert (pairs(graphs[1]) if graphs[1] else set()) == valid - train
    assert pairs(graphs[2]) == test - train - valid
    for graph in filter(None, graphs):
        assert graph.validate()
        for side in ("user", "item"):
            assert graph[side].ids == graphs[0][side].ids
        assert graph["item", "rev_interacts", "user"].edge_index.equal(
            graph[EDGE].edge_index.flip(0)
        )


def test_what_comes_after_the_cut_is_a_node_with_no_edge_and_no_features():
    items = pd.DataFrame({"item": LOG["item"].unique(), "colour": "red"})
    train, _, test = load_split(LOG, item_features=items)
    late = train["item"].ids.index("late")
    assert late not in train[EDGE].edge_index[1]
    assert late in test[EDGE].edge_index[1]
    assert train[EDGE].time.max() < test[EDGE].time.min()
    assert set(train["item"].features["colour"].drop("late")) == {"red"}
    assert train["item"].features.loc["late", "colour"] == ""


def test_repeats_stay_in_the_test_only_when_asked_for():
    train, _, test = load_split(LOG, repeats=True)
    assert pairs(train) & pairs(test)


def test_a_validation_split_gives_a_validation_part():
    whole = load_split(LOG)[0]
    train, valid, _ = load_split(LOG, validation_split="time")
    assert pairs(train) | pairs(valid) == pairs(whole)
    assert train[EDGE].time.max() < valid[EDGE].time.min()


def test_given_parts_keep_their_pairs_and_weights():
    log = pd.DataFrame({"user": list("aabb"), "item": list("xyxz"), "plays": [1, 2, 3, 4]})
    valid, test = (pd.DataFrame({"user": [u], "item": [i]}) for u, i in ("az", "cw"))
    graphs = load_split(log, valid=valid, test=test, weight_col="plays")
    assert list(map(pairs, graphs)) == list(map(pairs, (log, valid, test)))
    assert graphs[0][EDGE].edge_weight.tolist() == [1, 2, 3, 4]


def test_a_graphs_further_edges_stay_with_the_training_part():
    graph = HeteroData()
    graph["user"].num_nodes, graph["item"].num_nodes = 30, 40
    graph[EDGE].edge_index = torch.tensor(_DRAW.integers(0, 30, (2, 300)))
    graph["user", "follows", "user"].edge_index = torch.tensor([[0, 1], [2, 3]])
    train, _, test = load_split(graph)
    assert train["user", "follows", "user"].edge_index.tolist() == [[0, 1], [2, 3]]
    assert len(test.edge_types) == 2


@pytest.mark.parametrize("option", [{"monitor": "ndcg@10"}, {"epochs": 3}])
def test_an_option_that_could_do_nothing_is_refused(option):
    with pytest.raises(graphrec.UsageError, match=next(iter(option))):
        load_split(LOG, **option)
