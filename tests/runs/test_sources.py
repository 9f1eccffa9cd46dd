"""Each kind of source, from training to a run's answers."""

import sqlite3

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse

import graphrec
from small_logs import frame, write

LOG = frame("u1:a,b u2:a,c u3:a,b,d u4:b,c")


def test_an_empty_column_of_a_matrix_is_never_offered():
    matrix = scipy.sparse.csr_array(np.array([[1, 0, 1, 0], [1, 0, 0, 1], [0, 0, 1, 1]]))
    run = graphrec.train("itemknn", matrix)
    assert set(run.recommend(include_seen=True)["item"]) == {"0", "2", "3"}
    with pytest.raises(graphrec.GraphrecError, match="no interactions"):
        run.similar(1)


def test_an_unknown_id_to_block_is_no_file(caplog):
    run = graphrec.train("pop", LOG)
    assert run.recommend("u1", block="FREIGHT").equals(run.recommend("u1"))
    assert "Unknown items to block are ignored: 'FREIGHT'" in caplog.text


def test_titles_from_the_log_skip_the_rows_without_its_users():
    rows = "who,item,name\n,c,lost\n,c,lost\nu1,a,A\nu1,b,B\nu2,a,A\nu2,c,C\n"
    run = graphrec.train("pop", write("log.csv", rows), user_col="who")
    assert run.recommend("u1", titles="log.csv")["title"].tolist() == ["C"]


def test_a_run_from_a_query_is_measured_on_other_kinds_of_source():
    with sqlite3.connect("shop.db") as connection:
        LOG.to_sql("orders", connection, index=False)
    run = graphrec.train("pop", "sqlite:///shop.db", query="SELECT * FROM orders")
    assert run.recommend().equals(graphrec.train("pop", LOG).recommend())
    later = frame("u1:c u2:d")
    assert run.evaluate(pa.table(later), k=1)["metrics"]["recall@1"] == 0.5
    query = "SELECT 'u1' AS user, 'c' AS item"
    assert run.evaluate("sqlite:///shop.db", k=1, query=query)["metrics"]["recall@1"] == 1
