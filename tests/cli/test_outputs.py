"""No output replaces an input, each is checked before the long work, and each has one writer."""

import io
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import graphrec
from commands import call, call_json
from graphrec.files import sole_writer
from graphrec_cli.main import main
from helpers import frame, write

FORMAT_1 = Path(__file__).parents[1] / "promise" / "format-1"


def snapshot():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def refused(line, message):
    before, result = snapshot(), call(line)
    assert result.exit_code in (1, 2)
    assert message in result.stderr
    assert snapshot() == before


@pytest.fixture
def run(shop):
    shop[::2].to_csv("log.csv", index=False)
    shop[1::2].to_csv("later.csv", index=False)
    graphrec.train("als", "log.csv", test="later.csv", dim=2, out="run")


@pytest.mark.parametrize(
    "out", ["log.csv", "later.csv", "run/../log.csv", "soft.csv", "hard.csv", "run/events.parquet"]
)
def test_lists_replace_no_input_under_any_name(run, out):
    Path("soft.csv").symlink_to("log.csv")
    os.link("log.csv", "hard.csv")
    refused(f"recommend run --all-users --out {out}", "is an input")


def test_a_log_is_known_after_it_has_moved_and_grown_or_been_edited(run):
    text = Path("log.csv").read_text()
    write("moved.csv", text + "u1,tea-1\n")
    write("log.csv", text.replace("u0,", "someone,"))
    for out in ("moved.csv", "log.csv"):
        refused(f"recommend run --all-users --out {out}", "is an input of the training")


def test_the_log_of_a_run_in_format_1_is_known_by_its_name():
    shutil.copytree(FORMAT_1 / "ease", "run")
    shutil.copy(FORMAT_1 / "inputs" / "pairs.csv", ".")
    refused("recommend run --all-users --out pairs.csv", "is an input of the training")


def test_earlier_lists_are_replaced_even_if_named_like_the_log(run):
    for k in (1, 2):
        assert call_json(f"recommend run --all-users --k {k} --out new/log.csv")["rows"] == 200 * k


def test_scores_replace_neither_their_rows_nor_the_features(shop):
    shop.assign(clicked=shop.index % 2).to_csv("clicks.csv", index=False)
    write("items.csv", "item,colour\ntea-0,red\ntea-1,blue\n")
    write("rows.csv", "user,item\nu1,tea-0\n")
    given = {"label_col": "clicked", "item_features": "items.csv", "epochs": 1}
    graphrec.train("lr", "clicks.csv", out="run", **given)
    for out in ("rows.csv", "items.csv", "clicks.csv"):
        refused(f"predict run rows.csv --out {out}", "is an input")


def test_an_export_does_not_replace_a_log_that_is_named_like_its_files(shop):
    shop.to_json("export.json", orient="records")
    graphrec.train("als", "export.json", dim=2, out="run")
    refused("export run --out . --overwrite", "is an input")
    for _ in range(2):
        assert call_json("export run --out vectors --overwrite --no-index")["index"] is None


def test_a_run_does_not_replace_the_events_that_it_is_trained_on(run):
    refused("train pop --dataset run/events.parquet --out run --overwrite", "is an input")
    with pytest.raises(graphrec.UsageError, match="is an input"):
        graphrec.train("pop", "run/events.parquet").save("run", overwrite=True)


def test_tables_and_settings_replace_no_input(run):
    Path("results").mkdir()
    shutil.copy("log.csv", "results/results.csv")
    refused("bench --dataset results/results.csv --model pop --out .", "is an input")
    refused("tune ease --dataset log.csv --out log.csv", "is an input")
    call_json("tune ease --dataset log.csv --trials 1 --out best.toml")
    refused("tune ease --dataset log.csv --config best.toml --out best.toml", "is an input")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("recommend absent --all-users --out lists.txt", "Cannot tell the format"),
        ("recommend absent --all-users --out folder.csv", "is a folder"),
        ("recommend absent --all-users --out file/lists.csv", "Cannot write"),
        ("predict absent rows.csv --out file/scores.csv", "Cannot write"),
        ("tune ease --dataset absent.csv --out file/best.toml", "Cannot write"),
        ("tune ease --dataset absent.csv --out file", "is not from tune"),
        ("tune ease --dataset absent.csv --out folder.csv", "is not from tune"),
        ("bench --dataset absent.csv --out file/tables", "Cannot write"),
        ("bench --dataset absent.csv --out file", "is a file"),
    ],
)
def test_an_output_is_checked_before_any_input_is_opened(line, message):
    write("file", "mine")
    Path("folder.csv").mkdir()
    refused(line, message)


@pytest.mark.parametrize(
    ("line", "held"),
    [
        ("recommend run --all-users --out lists.csv", "lists.csv"),
        ("export run --out vectors", "vectors"),
        ("tune ease --dataset log.csv", "ease-log.toml"),
    ],
)
def test_a_second_writer_is_refused(run, line, held):
    with sole_writer(Path(held)):
        refused(line, f"Another job is writing {held}")


def test_a_running_benchmark_refuses_a_second_but_can_be_tabulated(run, in_process):
    others = []

    def intrude(_):
        if not others:
            others.append(None)
            line = "bench --dataset log.csv --model pop"
            others[:] = call(line), call(f"{line} --no-run")

    graphrec.benchmark(dataset="log.csv", models="mf epochs=1", seeds=1, progress=intrude)
    assert f"Another job is writing {Path('bench/log')}" in others[0].stderr
    assert [other.exit_code for other in others] == [1, 0]


def test_tables_with_figures_are_not_replaced_by_tables_without(run, in_process):
    call_json("bench --dataset log.csv --model pop")
    before = Path("bench/log/results.json").read_bytes()
    shutil.rmtree("bench/runs")
    report = call_json("bench --dataset log.csv --model pop --no-run")
    assert report["out"] == str(Path("bench/log.incomplete"))
    assert Path("bench/log/results.json").read_bytes() == before


def test_the_vectors_are_whole_before_faiss_is_loaded(run, monkeypatch):
    def abort(_):
        raise SystemExit(134)

    assert call_json("export run --out vectors")["index"]["file"] == "items.faiss"
    Path("vectors/item_vectors.npy").unlink()
    monkeypatch.setattr("graphrec.serving.export.import_module", abort)
    assert call("export run --out vectors --overwrite").exit_code == 134
    summary = json.loads(Path("vectors/export.json").read_bytes())
    assert np.load("vectors/item_vectors.npy").shape == (summary["items"], 2)
    assert (summary["index"], Path("vectors/items.faiss").exists()) == (None, False)
    assert call("export run --out vectors --overwrite --no-index").exit_code == 0


@pytest.mark.parametrize("words", ["recommend run --all-users", "recommend run --user b"])
def test_piped_output_is_utf_8(monkeypatch, words):
    graphrec.train("pop", frame("a:東京,é b:é,x c:東京,x"), out="run")
    monkeypatch.setattr(sys, "stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    monkeypatch.setattr(sys, "argv", ["graphrec", *words.split()])
    with pytest.raises(SystemExit, match="0"):
        main()
    pipe.flush()
    assert "東京" in pipe.buffer.getvalue().decode()
