"""The commands take every kind of source, and none of them shows or stores a password."""

import json
import sqlite3
from pathlib import Path

import pyarrow as pa
import pytest
import sqlalchemy
import torch
from torch_geometric.data import HeteroData
from typer.testing import CliRunner

import graphrec
from graphrec.bench import jobs, worker
from graphrec_cli.main import app

QUERY = "SELECT * FROM orders"


def call(*words):
    return CliRunner().invoke(app, list(words), catch_exceptions=False)


def answer(*words):
    result = call(*words, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


@pytest.fixture(autouse=True)
def tasks(monkeypatch):
    """What a benchmark tells its workers. They run in this process."""
    told = []

    def ask(task, progress):
        told.append(json.dumps(task))
        return json.loads(json.dumps(worker.run_task(json.loads(told[-1]), progress)))

    monkeypatch.setattr(jobs, "_ask_worker", ask)
    return told


@pytest.fixture(params=["files", "folder", "database"])
def source(request, shop):
    """The sources and the flags that stand for shop.csv."""
    shop.to_csv("shop.csv", index=False)
    if request.param == "files":
        shop[:700].to_csv("a.csv", index=False), shop[700:].to_parquet("b.parquet")
        return ["a.csv", "b.parquet"], []
    if request.param == "folder":
        Path("parts").mkdir()
        shop[:700].to_parquet("parts/0.parquet"), shop[700:].to_parquet("parts/1.parquet")
        return ["parts"], []
    shop.to_sql("orders", sqlite3.connect("shop.db"), index=False)
    return ["sqlite:///shop.db"], ["--query", QUERY]


def test_each_command_reads_a_source_as_it_does_the_csv_file(source):
    sources, flags = source
    inspected = answer("data", "inspect", *sources, *flags)
    assert [inspected[key] for key in ("users", "items", "interactions")] == [200, 128, 1800]
    flags = [*(f"--dataset={each}" for each in sources), *flags]
    expected = graphrec.train("itemknn", "shop.csv").metrics
    assert answer("train", "itemknn", *flags)["metrics"] == expected
    (row,) = answer("bench", "--model", "itemknn", *flags)["results"]
    assert {name: row["metrics"][name] for name in expected} == pytest.approx(expected)


def test_a_run_is_measured_on_a_query(trained, shop):
    trained("pop").save("run")
    later = shop[:1].assign(item="paint-1")
    later.to_sql("orders", sqlite3.connect("later.db"), index=False)
    report = answer("evaluate", "run", "--test", "sqlite:///later.db", "--query", QUERY, "--k=128")
    assert report["metrics"]["recall@128"] == 1


def test_a_benchmark_takes_what_train_takes_in_memory(shop):
    def graph(**edges):
        data = HeteroData()
        data["user", "buys", "item"].update({k: torch.tensor(v) for k, v in edges.items()})
        return data

    train = graph(edge_index=[[0, 1, 1, 2, 2, 2], [0, 0, 1, 0, 1, 2]])
    test = graph(edge_index=[[0], [2]], edge_label_index=[[0, 0], [1, 2]], edge_label=[1, 0])
    for given in ({"dataset": pa.table(shop)}, {"dataset": train, "test": test}):
        (row,) = graphrec.benchmark(models="pop", k=1, **given).report["results"]
        assert row["metrics"]["recall@1"] == graphrec.train("pop", k=1, **given).metrics["recall@1"]


@pytest.mark.parametrize("place", ["in the address", "in a parameter"])
def test_no_command_shows_or_stores_a_password(postgres, tasks, place):
    address = sqlalchemy.make_url(postgres)
    secret = address.password
    if place == "in a parameter":
        postgres = f"{postgres.replace(f':{secret}', '')}?password={secret}"
    query = "SELECT n % 7 AS user, n % 11 AS item FROM generate_series(1, 50) AS n"
    data, shown = ["--dataset", postgres, "--query", query], ""
    for words in (
        ["data", "inspect", postgres, "--query", query],
        ["train", "mf", "--epochs=1", *data],
        ["train", "pop", "--out=run", "--json", *data],
        ["evaluate", "run", "--test", postgres, "--query", "SELECT 1 AS user, 99 AS item"],
        ["tune", "itemknn", "--trials=1", "--json", *data],
        ["bench", "--model=pop", "--json", *data],
    ):
        result = call(*words)
        assert result.exit_code == 0, result.stderr
        shown += result.stdout + result.stderr
    for words in (
        ["train", "pop", *data[:2]],
        ["bench", *data[:2], "--query", "SELECT nothing"],
        ["bench", postgres],
        ["data", "fetch", postgres],
        ["recommend", "run", "--user=1", "--block", postgres],
        ["recommend", "run", "--user=1", "--titles", postgres],
        ["train", "fm", *data, "--item-features", postgres],
    ):
        result = call(*words)
        assert result.exit_code in (1, 2)
        shown += result.stdout + result.stderr
    assert secret not in shown + str(tasks)
    for path in Path().rglob("*"):
        assert secret not in str(path)
        assert path.is_dir() or secret.encode() not in path.read_bytes(), path


def test_an_encoding_for_a_named_data_set_is_a_warning():
    assert (
        "--encoding does not apply" in call("data", "inspect", "demo", "--encoding=cp1252").stderr
    )


def test_times_that_go_unused_are_not_reported_as_read(shop):
    shop.assign(date="03/04/2021").to_csv("shop.csv", index=False)
    report = answer("train", "pop", "--dataset=shop.csv", "--split=random")
    assert list(report["dataset"]["reading"]["columns"]) == ["user", "item"]
