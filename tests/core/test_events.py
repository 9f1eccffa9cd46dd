"""Events, their ids, and the graph that is a view of them."""

from collections import Counter
from dataclasses import replace

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from graphrec import GraphrecError, UsageError
from graphrec.core.events import Events
from graphrec.core.graph import INTERACTS, REV_INTERACTS
from graphrec.core.ids import IdLookup, Ids, own_spellings
from graphrec.core.query import HistoryIndex
from graphrec.settings.data import DataOptions
from small_logs import events, load, pairs_of, read, rows_of

IDS = st.sampled_from(["2", "10", "007", "a", "b", "B", "é"])
LOGS = st.lists(st.tuples(IDS, IDS, st.integers(0, 9), st.integers(0, 4)), min_size=1, max_size=30)


def logged(rows):
    users, items, times, weights = zip(*rows, strict=True)
    weight = torch.tensor(weights, dtype=torch.float32)
    return Events.from_ids(users, items, time=torch.tensor(times), weight=weight)


def labelled(users, items, places, labels):
    rows = pd.DataFrame({"user": users, "item": items, "place": places}, dtype="category")
    return Events.from_frame(rows, label=torch.tensor(labels, dtype=torch.bool))


def spelled(graph):
    return [(graph.users.text[u], graph.items.text[i]) for u, i in graph.pairs.T.tolist()]


def test_ids_are_numbered_digits_by_size_and_then_text():
    ids, numbers = Ids.number(pd.Series(["b", "10", "", "9", "B", "b"]))
    assert ids.tolist() == ["9", "10", "B", "b"]
    assert numbers.tolist() == [3, 1, -1, 0, 2, 3]


def test_a_missing_id_is_a_blank_and_not_another_id():
    ids, numbers = Ids.number(pd.Series(["b", None, "a"]))
    assert (ids.tolist(), numbers.tolist()) == (["a", "b"], [1, -1, 0])


@given(LOGS)
def test_the_graph_has_each_pair_once_with_its_first_time_and_summed_weight(rows):
    log, first, sums = logged(rows), {}, Counter()
    for user, item, time, weight in rows:
        first[user, item] = min(time, first.get((user, item), time))
        sums[user, item] += weight
    graph = log.graph(log.weight)
    assert rows_of(log) == [row[:2] for row in rows]
    assert graph.pairs.T.tolist() == sorted(graph.pairs.T.tolist())
    assert len(graph) == len(first)
    assert dict(zip(spelled(graph), graph.time.tolist(), strict=True)) == first
    assert dict(zip(spelled(graph), graph.weight.tolist(), strict=True)) == sums
    assert log.graph().weight is None
    degrees = dict(zip(graph.users, graph.user_degrees().tolist(), strict=True))
    assert degrees == Counter(user for user, _ in first)


@given(LOGS, LOGS)
def test_appending_keeps_every_number_and_every_row(earlier, later):
    old = logged(earlier)
    both = old.append(logged(later))
    assert both.users.tolist()[: len(old.users)] == old.users.tolist()
    assert both.items.tolist()[: len(old.items)] == old.items.tolist()
    assert both.users.text.is_unique
    assert rows_of(both) == [row[:2] for row in earlier + later]
    assert both.time.tolist() == [row[2] for row in earlier + later]
    assert both.weight.tolist() == [row[3] for row in earlier + later]


def test_appending_needs_the_same_columns():
    with pytest.raises(UsageError, match="same columns"):
        events("u:a").append(events("u:b", time=torch.tensor([1])))


def test_appending_labelled_rows_keeps_their_context():
    many = [f"p{number}" for number in range(300)]
    first = labelled(["u"], ["a"], ["home"], [1])
    both = first.append(labelled([""] * 300, ["a"] * 300, many, [0] * 300))
    assert both.frame()["place"].tolist() == ["home", *many]
    assert both.user.tolist() == [0] + [-1] * 300


@given(LOGS, LOGS)
def test_without_drops_just_the_known_pairs(rows, known):
    seen = {row[:2] for row in known}
    left = logged(rows).without(logged(known))
    assert rows_of(left) == [row[:2] for row in rows if row[:2] not in seen]


def test_selecting_keeps_the_numbering_and_compacting_drops_unused_ids():
    part = events("u1:a u2:b u3:c").select(torch.tensor([False, True, True]))
    assert (part.users.tolist(), part.user.tolist()) == (["u1", "u2", "u3"], [1, 2])
    assert (part.compact().users.tolist(), part.compact().user.tolist()) == (["u2", "u3"], [0, 1])
    assert rows_of(part.compact()) == rows_of(part)


def test_held_out_ids_are_numbered_after_the_known_ones():
    held = events("u0:a u2:z").numbered_like(events("u1:a u2:b"))
    assert (held.users.tolist(), held.items.tolist()) == (["u1", "u2", "u0"], ["a", "b", "z"])
    assert pairs_of(held) == {("u0", "a"), ("u2", "z")}


def test_only_positive_rows_with_both_ids_are_edges():
    log = labelled(["u", "u", "", "v"], ["a", "b", "a", "b"], list("wxyz"), [1, 0, 1, 1])
    assert spelled(log.graph()) == [("u", "a"), ("v", "b")]
    assert log.rows_of(torch.tensor([False, True])).tolist() == [False, False, False, True]
    assert log.shape.rows == 4


def test_the_hetero_graph_has_each_pair_in_both_directions():
    log = logged([("u", "b", 5, 1), ("u", "b", 3, 2), ("v", "a", 4, 1)])
    graph = log.graph(log.weight).to_hetero()
    assert graph.validate()
    assert graph[INTERACTS].edge_index.tolist() == [[0, 1], [1, 0]]
    assert graph[REV_INTERACTS].edge_index.tolist() == [[1, 0], [0, 1]]
    assert (graph[INTERACTS].time.tolist(), graph[INTERACTS].edge_weight.tolist()) == (
        [3, 4],
        [3, 1],
    )
    assert "time" not in events("u:a").graph().to_hetero()[INTERACTS]


def test_logs_with_the_same_graph_differ_in_their_checksums():
    log = logged([("u", "a", 1, 1), ("u", "b", 2, 1)])
    heavier = replace(log, weight=log.weight * 2)
    assert log.fingerprint() == heavier.fingerprint() != events("u:a,c").fingerprint()
    assert log.checksums() != heavier.checksums()


def test_a_column_of_weights_reaches_the_events():
    log = read("log.csv", "user,item,plays\nu,a,2\nu,b,0.5\nu,a,3\n", weight_col="plays").rows
    assert log.weight.tolist() == [2, 0.5, 3]
    assert log.graph(log.weight).weight.tolist() == [5, 0.5]
    with pytest.raises(GraphrecError, match="negative"):
        read("log.csv", "user,item,plays\nu,a,-2\n", weight_col="plays")


@pytest.mark.parametrize(("choice", "by_time"), [("", True), ("random", False)])
def test_under_a_time_split_validation_is_a_cut_in_time(choice, by_time):
    rows = [(user, item, 1 + item) for user in range(20) for item in range(25)]
    data = load(pd.DataFrame(rows, columns=["user", "item", "time"]), split="time")
    held = data.validation_splitter(DataOptions(validation_split=choice))(data.train, 0).held
    assert held.float().mean() == pytest.approx(0.1, abs=0.02)
    assert (data.train.time[~held].max() < data.train.time[held].min()) == by_time
    assert data.train.time.max() < data.cut <= data.test.time.min()


def test_only_a_whole_number_has_a_second_spelling():
    known = {"7": 0, "8.0": 1, "9": 2, "9.0": 3, "phone 2": 4, "v1.0": 5, "-3": 6}
    asked = ["7.0", "8", "9", "9.0", "phone 2.0", "v1", "-3.0", "7.00", "new"]
    assert [IdLookup(known).get(text) for text in asked] == [0, 1, 2, 3, None, None, 6, None, None]
    spelled = own_spellings(pd.Index(asked), pd.Index(known)).tolist()
    assert spelled == ["7", "8.0", "9", "9.0", "phone 2.0", "v1", "-3", "7.00", "new"]


@given(LOGS)
def test_a_history_folds_its_events_into_its_pairs(rows):
    log = logged(rows)
    users = torch.arange(len(log.users)).flip(0)
    history = HistoryIndex(log, torch.device("cpu")).query(users).history
    table = pd.DataFrame({"row": len(users) - 1 - log.user, "item": log.item, "weight": log.weight})
    for ours, theirs in (("sum", "sum"), ("amin", "min"), ("amax", "max")):
        expected = table.groupby(["row", "item"])["weight"].agg(theirs)
        assert history.by_pair(history.weights, ours).tolist() == expected.tolist()
