"""Ids, and what becomes of each row."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import HeteroData

from graphrec import GraphrecError
from small_logs import events, frame, pairs_of, read

IDS = st.text(st.characters(exclude_categories=["Cc", "Cs"]), min_size=1).filter(
    lambda text: text == text.strip() and text not in ("user", "item")
)


def test_ids_that_look_like_equal_numbers_stay_apart():
    users = ["007", "7", "1e3", "1000", "9007199254740992", "9007199254740993"]
    log = read("log.csv", "user,item\n" + "".join(f"{user},a\n" for user in users))
    assert sorted(log.rows.users) == sorted(users)


def test_only_an_empty_field_is_missing():
    log = read("log.csv", "user,item\nu,NA\nu,null\nu,None\nu,nan\nu,\n")
    assert set(log.rows.items) == {"NA", "null", "None", "nan"}
    assert log.reading["dropped"] == {"no item": 1}


def test_tables_grow_with_the_number_of_ids_and_users_are_not_items():
    assert len(read("a.csv", "user,item\n5,a\n4000000000,a\n-1,a\n").rows.users) == 3
    assert read("b.csv", "user,item\n1,1\n1,2\n2,1\n").rows.graph().to_hetero().num_nodes == 4


@given(st.lists(st.tuples(IDS, IDS), min_size=1, max_size=8), st.sampled_from([",", ";", "\t"]))
def test_any_ids_come_back_as_written(tmp_path_factory, pairs, separator):
    path = tmp_path_factory.getbasetemp() / "ids.csv"
    pd.DataFrame(pairs, columns=["user", "item"]).to_csv(path, sep=separator, index=False)
    assert pairs_of(read(path).rows) == set(pairs)


def test_the_order_of_rows_changes_nothing(shop):
    shuffled = shop.sample(frac=1, random_state=0)
    assert read(shop).rows.fingerprint() == read(shuffled).rows.fingerprint()


def test_repeats_stay_and_their_pair_has_the_first_time():
    log = read("log.csv", "user,item,time\nu1,a,5\nu1,a,2\nu1,b,3\nu1,a,9\n")
    assert (log.reading["kept"], log.reading["merged"]) == (2, 2)
    assert (log.rows.time // 10**9).tolist() == [5, 2, 3, 9]
    assert log.rows.graph().time.tolist() == [2 * 10**9, 3 * 10**9]


def test_a_date_and_a_time_in_two_columns_are_one():
    log = read(
        "log.csv", "user,item,Date,Time\n,c,x,y\nu,a,2011-04-03,5:00 PM\nu,b,2011-04-03,9:05\n"
    )
    assert [row["time"] for row in log.first_rows] == ["2011-04-03 17:00:00", "2011-04-03 09:05:00"]


def test_every_dropped_row_is_counted_by_cause(caplog):
    rows = ["u1,a,1,5,1", "u1,b", ",c,1,5,1", "u2,d,-2,5,1", "u2,e,(2),5,1", "u3,f,1,2,1"]
    rows += ["u3,g,1,,1", "u4,h,1,5,", "u4,i,1,4,2"]
    log = read("log.csv", "\n".join(["user,item,qty,rating,time", *rows]), min_rating=4)
    assert pairs_of(log.rows) == {("u1", "a"), ("u4", "i")}
    assert log.reading["dropped"] == {
        "wrong number of fields": 1,
        "no user": 1,
        "negative quantity": 2,
        "no rating": 1,
        "below --min-rating": 1,
        "no time": 1,
    }
    assert "left out 1 malformed rows" in caplog.text


@pytest.mark.parametrize("flag", ["label_col", "rating_col"])
def test_a_named_label_keeps_its_ones(flag, caplog):
    log = read("log.csv", "user,item,clicked\nu1,a,1\nu1,b,0\n", **{flag: "clicked"})
    assert pairs_of(log.rows) == {("u1", "a")}
    assert "looks like a label" not in caplog.text


def test_an_unnamed_label_gets_a_warning(caplog):
    assert len(read("log.csv", "user,item,clicked\nu1,a,1\nu1,b,0\n").rows) == 2
    assert 'label_col="clicked"' in caplog.text


@pytest.mark.parametrize("flags", [{}, {"rating_col": "rating"}])
def test_a_rating_of_zero_is_kept(flags):
    assert len(read("log.csv", "user,item,rating\nu1,a,0\nu1,b,4\n", **flags).rows) == 2


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("user,item\nu1,a\n", {"min_rating": 3}, "`rating_col`"),
        ("user,item,rating\nu1,a,good\n", {"min_rating": 3}, "'good' in column 'rating'"),
        ('user,item,rating\nu1,a,"1,234"\n', {"min_rating": 3}, "'1,234' in column"),
        ("user,item,rating\nu1,a,2\n", {"min_rating": 3}, r"1 dropped \(below `min_rating`"),
        ("user,item,n\nu1,a,2\n", {"label_col": "n"}, "not binary"),
        ("user,item\nu1,a\n", {"time_col": "when"}, "no column 'when'"),
        ("user,item\nu1,a\n", {"item_col": "user", "user_col": "1"}, "same column"),
    ],
)
def test_filters_that_cannot_apply(content, flags, message):
    with pytest.raises(GraphrecError, match=message):
        read("log.csv", content, **flags)


def test_min_count_repeats_until_it_holds():
    rows = frame("u1:a,b u2:a,b u3:b,c")
    log = read(rows, min_count=2)
    assert pairs_of(log.rows) == pairs_of(events("u1:a,b u2:a,b"))
    assert log.reading["dropped"] == {"below --min-count": 2}
    with pytest.raises(GraphrecError, match="leaves 0 of 6 interactions"):
        read(rows, min_count=3)


def test_float_ids_that_have_lost_digits_are_refused():
    with pytest.raises(GraphrecError, match="floats too large"):
        read(pd.DataFrame({"user": [2.0**53], "item": [1]}))


@pytest.mark.parametrize("kind", [scipy.sparse.csr_matrix, scipy.sparse.coo_array])
def test_a_matrix_keeps_its_rows_and_columns(kind):
    rows = read(kind(np.array([[0, 5, 0], [0, 0, 0], [1, -1, 0]], dtype=np.int32))).rows
    assert pairs_of(rows) == {("0", "1"), ("2", "0")}
    assert (len(rows.users), len(rows.items)) == (3, 3)


def test_a_graph_with_its_own_names_and_int32_edges():
    graph = HeteroData()
    graph["user"].num_nodes, graph["movie"].x = 2, torch.zeros(4, 1)
    graph["user", "rates", "movie"].edge_index = torch.tensor([[0, 1], [2, 0]], dtype=torch.int32)
    assert pairs_of(read(graph).rows) == {("0", "2"), ("1", "0")}
    graph["user", "rates", "movie"].edge_index[0, 0] = 2
    with pytest.raises(GraphrecError, match="outside of its 2 nodes"):
        read(graph)
    graph["user", "skips", "movie"].edge_index = torch.tensor([[0], [1]])
    with pytest.raises(GraphrecError, match="which of the edge types"):
        read(graph)


def test_our_own_graph_reads_back_with_its_ids():
    rows = events("u1:a,b u2:b")
    assert pairs_of(read(rows.graph().to_hetero()).rows) == pairs_of(rows)


def test_other_objects_are_refused():
    with pytest.raises(GraphrecError, match="not list"):
        read([("u1", "a")])
