import csv
import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import graphrec
from graphrec.serving import batches, output
from graphrec.serving.output import write_rows
from helpers import frame, write

AWKWARD = ["[red]x", "<b>", "=1+1", 'a,"b"', "007", "é"]


@pytest.fixture(scope="module")
def small():
    return graphrec.train("pop", frame("u1:a,b u2:a,c u3:a,b,c 7:a"))


def items(rows):
    return rows["item"].tolist()


def test_lists_end_when_items_run_out(small):
    assert items(small.recommend(["u1"], k=20)) == ["c"]
    assert items(small.recommend(["u1"], k=10**9)) == ["c"]
    for nobody in (["u3"], []):
        empty = small.recommend(nobody)
        assert (len(empty), list(empty)) == (0, ["user", "rank", "item", "score", "fallback"])
    with pytest.raises(graphrec.UsageError, match="`k` should be greater than or equal to 1"):
        small.recommend(["u1"], k=0)


@pytest.mark.parametrize("rows_in_a_block", [1, 1000])
def test_an_unknown_user_gets_popular_items_in_their_turn(small, monkeypatch, rows_in_a_block):
    monkeypatch.setattr(batches, "_ROWS_IN_A_BLOCK", rows_in_a_block)
    assert small.recommend(["u1", "nobody", "u2"], k=2).to_numpy().tolist() == [
        ["u1", 1, "c", 2, False],
        ["nobody", 1, "a", 4, True],
        ["nobody", 2, "b", 2, True],
        ["u2", 1, "b", 2, False],
    ]


@pytest.mark.parametrize("seven", [7, "7", [np.int32(7)], np.array([7]), pd.Series([7.0])])
def test_a_number_finds_the_id_that_is_written_the_same(small, seven):
    assert small.recommend(seven, k=1).to_numpy().tolist() == [["7", 1, "b", 2, False]]


def test_ids_saved_with_a_decimal_point_are_found_without_it():
    run = graphrec.train("pop", frame("7.0:1.0,2.0 8.0:1.0,3.0"))
    assert run.recommend(7)[["item", "fallback"]].to_numpy().tolist() == [["3.0", False]]


def test_allow_block_and_include_seen(small, caplog):
    assert items(small.recommend("u1", include_seen=True)) == ["a", "b", "c"]
    assert items(small.recommend(["7", "nobody"], allow=["b", "c", "z"], block="b")) == ["c", "c"]
    assert "Unknown items to allow are ignored: 'z'" in caplog.text
    with pytest.raises(graphrec.GraphrecError, match="knows no item to allow"):
        small.recommend("u1", allow=["z"])


@pytest.mark.parametrize(
    "content",
    [
        "a\nc",
        "\ufeffItem ID\r\n a \r\n\r\nc\r\n",
        '"a"\n"c"\n',
        "left;sku\n1;a\n0;c\n",
        '{"item": "a"}\n{"item": "c"}',
    ],
)
def test_files_of_items(small, content, caplog):
    assert items(small.recommend("u1", include_seen=True, block=write("list.txt", content))) == [
        "b"
    ]
    assert "Unknown" not in caplog.text


@pytest.mark.parametrize(
    "content",
    [
        'movieId,title,genres\nb,"Up, Up",x\n',
        "9::Nine::y\nb::Up, Up::x\n",
        "Description;StockCode\n;b\nUp, Up;b\nDamaged;b\n",
        'id,title,artist\nb,"Up, Up",c\n',
        "id\tname\nb\tUp, Up\n",
    ],
)
def test_files_of_titles(small, content):
    assert small.recommend("7", titles=write("titles.txt", content))["title"].tolist() == [
        "Up, Up",
        "",
    ]


def test_titles_follow_the_logs_column_and_must_match_something(small):
    rows = pd.DataFrame({"name": ["A", "B", "C"], "who": ["u", "u", "v"], "thing": ["a", "b", "c"]})
    run = graphrec.train("pop", rows, user_col="who", item_col="thing")
    assert run.recommend("u", titles=rows)["title"].tolist() == ["C"]
    with pytest.raises(graphrec.GraphrecError, match="none of this run's items"):
        small.recommend("u1", titles={"z": "Z"})
    with pytest.raises(graphrec.UsageError, match="one column"):
        small.recommend("u1", block=rows)


def test_a_workbook_of_bare_ids(small):
    pd.DataFrame(["a", "c"]).to_excel("list.xlsx", header=False, index=False)
    assert items(small.recommend("u1", include_seen=True, block="list.xlsx")) == ["b"]


def test_a_history_of_unknown_items_falls_back(small):
    assert small.recommend(history=["z"])["fallback"].all()
    assert items(small.recommend(history=["a", "z"])) == ["b", "c"]
    with pytest.raises(graphrec.UsageError, match="at most one user"):
        small.recommend(["u1", "u2"], history=["a"])


@pytest.fixture(scope="module")
def awkward():
    rows = pd.DataFrame({"user": AWKWARD * 2, "item": AWKWARD + AWKWARD[1:] + AWKWARD[:1]})
    return graphrec.train("pop", rows).recommend()


READERS = {
    ".csv": lambda path: csv.DictReader(path.read_text("utf-8").splitlines()),
    ".tsv": lambda path: csv.DictReader(path.read_text("utf-8").splitlines(), delimiter="\t"),
    ".jsonl": lambda path: map(json.loads, path.read_text().splitlines()),
    ".json": lambda path: json.loads(path.read_text()),
    ".parquet": lambda path: pd.read_parquet(path).to_dict("records"),
    ".xlsx": lambda path: pd.read_excel(path, dtype=str).to_dict("records"),
}


@pytest.mark.parametrize("suffix", READERS)
def test_every_format_gives_ids_back_unchanged(awkward, suffix, caplog):
    path = Path("out" + suffix)
    assert write_rows([awkward[:0], awkward[:5], awkward[5:]], path) == len(awkward)
    rows = [(row["user"], int(row["rank"]), row["item"]) for row in READERS[suffix](path)]
    assert rows == list(awkward[["user", "rank", "item"]].itertuples(index=False, name=None))
    assert ("'=1+1' as a formula" in caplog.text) == (suffix in (".csv", ".tsv"))


def test_a_workbook_holds_no_formula(awkward):
    write_rows([awkward], Path("out.xlsx"))
    cells = [cell for row in openpyxl.load_workbook("out.xlsx").active for cell in row]
    assert {cell.data_type for cell in cells if cell.value == "=1+1"} == {"s"}


def test_what_cannot_be_written_leaves_no_file(awkward, monkeypatch):
    with pytest.raises(graphrec.UsageError, match=r"End it in \.csv"):
        write_rows([awkward], Path("out.doc"))
    with pytest.raises(graphrec.GraphrecError, match="cannot hold"):
        write_rows([awkward.assign(item="\x1b")], Path("out.xlsx"))
    monkeypatch.setattr(output, "_XLSX_ROWS", 3)
    with pytest.raises(graphrec.GraphrecError, match="holds 3 rows"):
        write_rows([awkward], Path("out.xlsx"))
    assert not list(Path().iterdir())
