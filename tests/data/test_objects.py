"""SciPy matrices and PyG graphs."""

import numpy as np
import pytest
import scipy.sparse
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import HeteroData
from torch_geometric.transforms import RandomLinkSplit, ToUndirected

from graphrec import GraphrecError, UsageError
from small_logs import events, frame, load, pairs_of, read

RATES, RATED_BY = ("user", "rates", "film"), ("film", "rated_by", "user")
EDGES, PAIRS = torch.tensor([[0, 1, 1], [2, 0, 2]]), {("0", "2"), ("1", "0"), ("1", "2")}


def graph_of(edges, **attributes):
    graph = HeteroData()
    for kind, edge_index in edges.items():
        graph[kind].edge_index = edge_index
    graph[next(iter(edges))].update(attributes)
    return graph


def spelled(edge_index):
    return {(str(user), str(item)) for user, item in edge_index.T.tolist()}


@pytest.mark.parametrize("kind", [scipy.sparse.csr_matrix, scipy.sparse.coo_array])
def test_a_matrix_has_only_the_rows_and_columns_that_are_used(kind):
    matrix = kind(np.array([[0, 0, 5, 0], [0, 0, 0, 0], [1, -1, 0, 0]], dtype=np.int32))
    assert read(matrix).rows.weight is None
    rows = read(matrix, weight_col="values").rows
    assert pairs_of(rows) == {("0", "2"), ("2", "0")}
    assert (rows.users.tolist(), rows.items.tolist()) == (["0", "2"], ["0", "2"])
    assert rows.weight.tolist() == [5, 1]


def test_a_graph_has_only_the_nodes_that_are_used():
    graph = graph_of({RATES: EDGES.int()})
    graph["user"].num_nodes, graph["film"].ids = 2, list("abcd")
    assert read(graph).rows.items.tolist() == ["a", "c"]
    graph[RATES].edge_index[0, 0] = 2
    with pytest.raises(GraphrecError, match="outside of its 2 nodes"):
        read(graph)


@pytest.mark.parametrize(
    "edges",
    [
        {RATES: EdgeIndex(EDGES)},
        {RATED_BY: EDGES.flip(0)},
        {RATED_BY: EDGES.flip(0, 1), RATES: EDGES},
        {("product", "sold_to", "customer"): EDGES.flip(0)},
        {("film", "has", "genre"): EDGES, RATED_BY: EDGES.flip(0)},
        {("user", "follows", "user"): EDGES, RATES: EDGES},
    ],
)
def test_the_one_relation_between_users_and_items_is_found(edges):
    assert pairs_of(read(graph_of(edges)).rows) == PAIRS


@pytest.mark.parametrize("other", [("user", "in", "club"), ("user", "skips", "film")])
@pytest.mark.parametrize("kind", [RATED_BY, ("film", "rev_rates", "user")])
def test_two_relations_of_users_are_a_question_with_an_answer(kind, other):
    graph = graph_of({kind: EDGES.flip(0), other: torch.tensor([[0], [1]])})
    graph["user"].num_nodes, graph["film"].num_nodes = 2, 3
    if kind[1].startswith("rev_") and other[2] == "film":
        graph["user", "rates", "film"].edge_index = EDGES
    with pytest.raises(GraphrecError, match=f"edge types.*{other[1]}.*edge_type_subgraph"):
        read(graph)
    assert pairs_of(read(graph.edge_type_subgraph([kind])).rows) == PAIRS


def test_the_advised_edge_type_is_the_one_that_leads_to_items():
    graph = graph_of({("user", "in", "club"): EDGES, ("movie", "seen_by", "user"): EDGES.flip(0)})
    with pytest.raises(GraphrecError, match=r"subgraph\(\[\('movie'"):
        read(graph)


def test_our_own_graph_reads_back_without_a_warning(caplog):
    rows = events("u1:a,b u2:b")
    assert pairs_of(read(rows.graph().to_hetero()).rows) == pairs_of(rows)
    assert not caplog.text


def test_all_that_a_graph_holds_is_used_or_named(caplog):
    edges = {RATES: EDGES, ("film", "has", "genre"): EDGES}
    graph = graph_of(edges, stars=torch.tensor([4, 5, 1]), at=1_600_000_000 + torch.arange(3))
    graph["film"].x, graph.note = torch.zeros(3, 2), "mine"
    read(graph)
    for part in ("edges' stars", "edges' at", "x of 'film'", "'has'", "graph's note"):
        assert part in caplog.text
    caplog.clear()
    rows = read(graph, weight_col="stars", time_col="at").rows
    assert (rows.weight.tolist(), int(rows.time[1])) == ([4, 5, 1], 1_600_000_001 * 10**9)
    assert "edges' " not in caplog.text
    with pytest.raises(GraphrecError, match="no attribute 'when'"):
        read(graph, time_col="when")


def test_weights_that_cannot_be_used_are_named(caplog):
    graph = graph_of({RATES: EDGES}, edge_weight=torch.tensor([1.0, -1.0, 2.0]))
    assert read(graph).rows.weight is None
    assert "edges' edge_weight" in caplog.text


@pytest.mark.parametrize("ways", [{}, {"split_labels": True}, {"disjoint_train_ratio": 0.3}])
def test_the_parts_of_a_random_link_split(ways):
    torch.manual_seed(0)
    graph = graph_of({RATES: (torch.rand(12, 15) < 0.3).nonzero().T})
    graph["user"].num_nodes, graph["film"].num_nodes = 12, 15
    split = RandomLinkSplit(edge_types=RATES, rev_edge_types=("film", "rev_rates", "user"), **ways)
    train, validation, test = split(ToUndirected()(graph))
    data = load(train, test=test)
    trained = spelled(validation[RATES].edge_index)
    held = spelled(graph[RATES].edge_index) - spelled(test[RATES].edge_index)
    assert (pairs_of(data.train), pairs_of(data.test)) == (trained, held)
    assert len(data.train) == len(trained)


def test_a_column_can_be_named_only_if_some_part_has_columns():
    matrix = scipy.sparse.eye(3).tocsr()
    with pytest.raises(UsageError, match="matrix, so `user_col` does not apply"):
        load(matrix, user_col="who")
    test = frame("0:1").rename(columns={"user": "who"})
    assert pairs_of(load(matrix, test, user_col="who").test) == {("0", "1")}
