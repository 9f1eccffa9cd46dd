import json
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

import graphrec
from graphrec_cli.main import app
from helpers import same_weights, write

COMMAND = [sys.executable, "-m", "graphrec_cli"]


def call(line, *more):
    return CliRunner().invoke(app, [*line.split(), *more], catch_exceptions=False)


def call_json(line):
    result = call(line, "--json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


@pytest.fixture
def log(shop):
    shop.to_csv("shop.csv", index=False)


@pytest.fixture
def saved(trained):
    trained("lightgcn").save("run")


def test_help_answers_without_torch():
    script = (
        "import sys, typer.testing, graphrec_cli.main as m\n"
        "for words in ([], ['train'], ['recommend'], ['data', 'inspect']):\n"
        "    assert typer.testing.CliRunner().invoke(m.app, [*words, '--help']).exit_code == 0\n"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_train_and_evaluate_print_the_promised_keys(log):
    write("my.toml", "dim = 4\nl2 = 0.5\nhops = 1")
    flags = "--config my.toml --set l2=0.01 --hops 2 --loss log --epochs 2 --k 5 --k 20 --no-refit"
    trained = call_json(f"train lightgcn --dataset shop.csv {flags}")
    assert trained["run"] == str(Path("runs/lightgcn-shop"))
    evaluated = call_json(f"evaluate {trained['run']}")
    assert evaluated["metrics"] == trained["metrics"]
    for report in (trained, evaluated):
        assert {"model", "settings", "dataset", "protocol", "metrics", "seconds", "run"} <= set(
            report
        )
        assert [report["settings"][key] for key in ("hops", "dim", "loss", "l2")] == [
            2,
            4,
            "log",
            0.01,
        ]
        assert (report["dataset"]["name"], report["dataset"]["users"]) == ("shop.csv", 200)
        names = ("recall", "ndcg", "precision", "hr", "map", "mrr", "coverage")
        assert set(report["metrics"]) == {f"{name}@{k}" for name in names for k in (5, 20)}


def test_each_training_gets_a_new_folder_and_a_failed_one_leaves_none():
    assert call("train nothing").exit_code == 2
    assert not Path("runs").exists()
    first, second = call("train pop"), call("train pop")
    assert "demo (synthetic)" in first.stdout
    assert "popularity" in second.stdout
    assert sorted(path.name for path in Path("runs").iterdir()) == ["pop-demo", "pop-demo-2"]


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("train lightgnc", 2, "Did you mean 'lightgcn'"),
        ("train mf --set learing_rate=0.1", 2, "learing_rate"),
        ("train mf --set lr", 2, "KEY=VALUE"),
        ("train mf --set out=x", 2, "setting 'out'"),
        ("train mf --set layers=2", 2, "--hops"),
        ("train mf --dataset absent.csv", 1, "no file absent.csv"),
        ("train mf --lr 1e6 --epochs 1", 1, "diverged"),
        ("train pop --out run", 1, "--overwrite"),
        ("train pop --out run/run.json/x", 1, "Check the path"),
        ("evaluate elsewhere", 1, "no run in elsewhere"),
        ("recommend run", 2, "or else --all-users"),
        ("recommend run --user u1 --all-users", 2, "or else --all-users"),
        ("recommend run --user u1 --k 0", 2, "--k"),
        ("recommend run --user u1 --block absent.txt", 1, "no file absent.txt"),
        ("recommend run --all-users --out run/run.json", 2, "is an input"),
        ("recommend run --all-users --titles a.csv --out a.csv", 2, "is an input"),
        ("similar run --item nothing", 1, "no item 'nothing'"),
        ("data fetch gowala", 2, "Did you mean 'gowalla'"),
        ("data fetch gowalla", 1, "by hand"),
        ("models ngfc", 2, "Did you mean 'ngcf'"),
    ],
)
def test_failures_have_a_code_and_a_message(saved, line, code, message):
    Path("a.csv").write_text("item,title\ntea-0,Green\n")
    result = call(line)
    assert (result.exit_code, result.stdout) == (code, "")
    assert message in result.stderr


def test_using_a_run(saved, trained):
    expected = trained("lightgcn").recommend(["u1", "nobody"], k=3)
    rows = call_json("recommend run --user u1 --user nobody --k 3")
    assert [(row["item"], row["fallback"]) for row in rows] == list(
        zip(expected["item"], expected["fallback"], strict=True)
    )
    assert call("recommend run --all-users --out all.csv").exit_code == 0
    assert Path("all.csv").read_text() == call("recommend run --all-users").stdout
    assert len(call_json("recommend run --history tea-0 --history tea-6")) == 20
    assert len(call_json("similar run --item tea-0 --k 4")) == 4
    assert {"score", "contributions", "remainder"} <= set(
        call_json("explain run --user u1 --item tea-0")
    )
    assert "against exact search" in call("export run --out vectors").stdout


def test_clicks_from_training_to_predictions(shop):
    shop.assign(stars=shop.index % 5 + 1, day=shop.index % 7).to_csv("ratings.csv", index=False)
    result = call(
        "train deepfm --dataset ratings.csv --positive-from 4 --epochs 1 --set hidden=8,4 --out run"
    )
    assert all(text in result.stdout for text in ("labelled rows", "auc", "constant", "recall@20"))
    rows = call_json("predict run ratings.csv")
    assert (len(rows), list(rows[0])) == (len(shop), ["user", "item", "stars", "day", "score"])
    assert call_json("data inspect ratings.csv --positive-from 4")["labelled_rows"] == len(shop)


def test_a_sampled_figure_is_labelled(log):
    output = call("train pop --dataset shop.csv --sampled-negatives 20").stdout
    assert "Sampled ranking against 20 negatives" in output


def test_an_ngcf_explanation_says_that_it_is_approximate(trained):
    trained("ngcf").save("run")
    assert "approximate" in call("explain run --user u1 --item tea-0 --k 2").stdout


def test_listing_and_inspecting(log, shop):
    assert {"ngcf", "lightgcn", "mf", "pop"} <= {each["name"] for each in call_json("models")}
    assert "node_dropout" in call("models ngcf").stdout
    assert "amazon-book" in call("data list").stdout
    assert call_json("data inspect demo")["users"] == 1500
    found = call_json("data inspect shop.csv")
    assert (found["users"], found["interactions"]) == (200, len(shop))
    assert "Connected components: 8" in call("data inspect shop.csv").stdout


def test_ids_stay_text_in_the_terminal():
    write("log.csv", "user,item\nu1,[red]x\nu1,\x1b[2Jy\nu2,[/]:smile:\nu2,<b>\n")
    call("train pop --dataset log.csv --out run")
    for result in (call("recommend run --user [bold]"), call("data inspect log.csv")):
        assert all(text in result.stdout for text in ("[red]x", r"\x1b[2Jy", "[/]:smile:", "<b>"))
        assert "\x1b" not in result.output


NGCF = "train ngcf --dim 8 --set patience=0 --epochs 20 --dataset"


def start(hash_seed, *flags):
    """Train in another process, under an ASCII locale, on a path with spaces and accents."""
    environment = {"PYTHONHASHSEED": hash_seed, "LC_ALL": "C", "PYTHONUTF8": "0"}
    environment |= {"PYTHONCOERCECLOCALE": "0", "OMP_NUM_THREADS": "1"}
    return subprocess.Popen(
        [*COMMAND, *NGCF.split(), "mes données.csv", "--out", "broken", *flags],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell that runs the tests in the background passes on an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
def test_other_processes_and_killed_ones_reach_the_same_weights(shop, request):
    shop.assign(item="é" + shop["item"]).to_csv("mes données.csv", index=False)
    saved = Path("broken.checkpoint/training.safetensors")
    for stop, hash_seed, flags in ((signal.SIGINT, "1", []), (signal.SIGKILL, "2", ["--resume"])):
        process = start(hash_seed, *flags)
        before = saved.exists() and saved.stat().st_ino
        while (saved.exists() and saved.stat().st_ino) == before:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.005)
        process.send_signal(stop)
        assert "Traceback" not in process.communicate()[1]
        assert process.returncode == (1 if stop == signal.SIGINT else -stop)
        assert graphrec.load("broken").report["training"]["interrupted"]
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    resumed = call(NGCF, "mes données.csv", "--out", "broken", "--resume")
    assert "Resuming after epoch" in resumed.stderr
    assert "recall@20" in call(NGCF, "mes données.csv", "--out", "unbroken").stdout
    assert same_weights(graphrec.load("unbroken"), graphrec.load("broken"))


def test_running_out_of_memory_in_a_step_names_the_setting_to_lower(log, monkeypatch):
    monkeypatch.setattr("graphrec.training.trainer.Trainer.step", lambda *_: torch.empty(2**60))
    result = call("train lightgcn --dataset shop.csv --out run")
    assert result.exit_code == 1
    assert "Out of memory. Lower --batch-size" in result.stderr
    assert not Path("run").exists()
