"""Two processes on loopback, against one."""

import json
import os
import shutil
import signal
import socket
import sys
import time
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file

import graphrec
from forked import Forked
from graphrec.ops.team import Team

QUICK = {"epochs": 2, "check_every": 1, "refit": False, "dim": 7, "precision": "float32"}
UNMASKED = {"mask_seen": False, "shared_by": 16}  # so that a mean of means is the mean
JOBS = {
    "lightgcn": ("lightgcn", QUICK | {"hardest_of": 8, "degree_power": 0.3}),
    "in-parts": ("lightgcn", QUICK | UNMASKED | {"dim": 8, "batch_size": 400, "degree_power": 0.3}),
    "lrgccf": ("lrgccf", QUICK | {"loss": "softmax", "shared_by": 32}),
    "ngcf": ("ngcf", QUICK | UNMASKED | {"batch_size": 48, "epochs": 1, "node_dropout": 0.1}),
    "own-layer": ("own.py:Mixing", QUICK | UNMASKED | {"hops": 1, "epochs": 1, "batch_size": 400}),
    "directau": ("directau", QUICK | {"hops": 1, "group_size": 32, "epochs": 1}),
    "one-group": ("gmf", QUICK | {"shared_by": 4096, "batch_size": 4096}),
    "fm": ("fm", QUICK | {"positive_from": 1}),
    "sampled": ("ease", {"split": "leave-one-out", "sampled_negatives": 20}),
}
OWN_CODE = """
import graphrec

class Conv(graphrec.nn.LightGCNConv):
    def message(self, x_j, edge_weight):  # it mixes the columns
        return edge_weight.view(-1, 1) * x_j.roll(1, 1)

class Mixing(graphrec.models.LightGCN):
    def make_conv(self, dim):
        return Conv()
"""
PROGRAM = """
import json, os, sys, torch, graphrec
from graphrec.data.read import parquet
from graphrec.ops import pairs as pair_ops
from graphrec.training import division
from graphrec.training.optimizer import Optimizer
from graphrec_cli.main import app

torch.distributed.init_process_group("gloo")
step, held = Optimizer.step, {}

def watched_step(self, *arguments):
    step(self, *arguments)
    held[name] = [self.embedding.size(1), self.state()["0.exp_avg"].size(1)]

Optimizer.step = watched_step
for name, (model, given) in json.loads(sys.argv[1]).items():
    division._PAIRS_AT_ONCE = 100 if name == "in-parts" else 10**6
    graphrec.train(model, "shop.csv", out=name, distributed=True, **given)
for out in ("lists", "lists.csv", "lightgcn"):
    words = ["recommend", "lightgcn", "--all-users", "--k", "7", "--out", out]
    held[out + "'s exit"] = app(words, standalone_mode=False)

def watched(module, name, rows_of):
    call = getattr(module, name)
    def counting(*arguments):
        held.setdefault(name, []).append(rows_of(result := call(*arguments)))
        return result
    setattr(module, name, counting)

watched(parquet, "_read_share", lambda columns: [len(each) for each in columns.values()])
watched(pair_ops, "_sorted", lambda pairs: len(pairs[1]))
for log in ("log.parquet", "parts", "damaged.parquet", f"other-{os.environ['RANK']}.parquet"):
    try:
        graphrec.train("pop", log, out=f"of-{log.split('-')[0]}", distributed=True)
    except graphrec.GraphrecError as error:
        held[log] = str(error)
with open(f"held-{os.environ['RANK']}.json", "w") as file:
    json.dump(held, file)
torch.distributed.destroy_process_group()  # or its threads may abort the exit
"""
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
ONE_THREAD = {"OMP_NUM_THREADS": "1"}
TRAIN = ["-m", "graphrec_cli", "train", "lightgcn", "--dataset", "shop.csv", "--json", "--no-refit"]
ENDLESS = ["--epochs", "9999", "--set", "patience=0", "--out", "run"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return str(probe.getsockname()[1])


def start_two(arguments, folder=".", **environment):
    """As on two machines, where no torchrun ends the one that survives."""
    team = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": "2"}
    team |= LOOPBACK | ONE_THREAD | environment
    return [Forked(arguments, folder, os.environ | team | {"RANK": rank}) for rank in "01"]


def write_parquet_logs(shop, folder):
    """Whole numbers with blanks and padded text as ids, with times and repeats, in no order."""
    log = pd.concat([shop, shop[:200]]).sample(frac=1, random_state=0, ignore_index=True)
    log["user"] = log["user"].str[1:].astype("Int64").mask(log.index % 97 == 0)
    log["item"] = log["item"].mask(log.index % 5 == 0, log["item"] + " ")
    log["time"] = pd.to_datetime(log.index % 301, unit="D", origin="2020-01-01")
    log.to_parquet(folder / "log.parquet", row_group_size=500)
    (folder / "parts").mkdir()
    for n, rows in enumerate(
        (log[:900], log[:0], log[900:1000], log[1000:].astype({"user": "string"}))
    ):
        rows.to_parquet(folder / "parts" / f"{n}.parquet", index=False)
        log[n:].to_parquet(folder / f"other-{n}.parquet", index=False)
    content = bytearray((folder / "log.parquet").read_bytes())
    start = pq.read_metadata(folder / "log.parquet").row_group(3).column(0).data_page_offset
    content[start : start + 40] = b"\xff" * 40
    (folder / "damaged.parquet").write_bytes(content)


@pytest.fixture(scope="module")
def shared(shop, tmp_path_factory):
    folder = tmp_path_factory.mktemp("team")
    shop.assign(rating=shop.index % 3).to_csv(folder / "shop.csv", index=False)
    write_parquet_logs(shop, folder)
    (folder / "lists").mkdir()
    (folder / "lists" / "part-00002.parquet").write_text("of an earlier team of three")
    (folder / "own.py").write_text(OWN_CODE)
    for each in start_two(["-c", PROGRAM, json.dumps(JOBS)], folder):
        errors = each.errors()
        assert each.process.exitcode == 0, errors
    return folder


@pytest.mark.parametrize("name", JOBS)
def test_two_processes_learn_and_measure_what_one_does(shared, name):
    model, given = JOBS[name]
    Path("own.py").write_text(OWN_CODE)
    one = graphrec.train(model, shared / "shop.csv", **given)
    two = graphrec.load(shared / name, model=model)
    assert [run.report["training"]["processes"] for run in (one, two)] == [1, 2]
    torch.testing.assert_close(two.model.state_dict(), one.model.state_dict(), atol=1e-4, rtol=0)
    assert two.metrics == pytest.approx(one.metrics, abs=1e-4)
    losses = [list(run.curve.get("loss", [])) for run in (one, two)]
    assert losses[1] == pytest.approx(losses[0], abs=1e-5)


def test_each_process_holds_its_own_columns_of_a_linear_model(shared):
    first, second = (json.loads((shared / f"held-{n}.json").read_text()) for n in (0, 1))
    assert (first["lightgcn"], second["lightgcn"]) == ([3, 3], [4, 4])
    assert first["ngcf"] == second["ngcf"] == first["own-layer"] == [7, 7]


@pytest.mark.parametrize("log", ["log.parquet", "parts"])
def test_a_log_that_two_processes_read_is_that_of_one(shared, log):
    graphrec.train("pop", shared / log, out="alone")
    one, two = (graphrec.load(each).report for each in ("alone", shared / f"of-{log}"))
    for key in ("protocol", "metrics", "baselines"):
        assert two[key] == one[key]
    assert two["dataset"]["reading"] == one["dataset"]["reading"]
    for name in ("events.parquet", "ids.json", "weights.safetensors"):
        assert (shared / f"of-{log}" / name).read_bytes() == Path("alone", name).read_bytes()


def test_each_process_reads_and_sorts_its_own_share(shared):
    both = [json.loads((shared / f"held-{n}.json").read_text()) for n in (0, 1)]
    assert [held["_read_share"][0] for held in both] == [[1000, 1000]] * 2
    pairs = graphrec.load(shared / "of-log.parquet").report["dataset"]["interactions"]
    shares = [held["_sorted"][0] for held in both]
    assert sum(shares) == pairs
    assert min(shares) > 0.45 * pairs


def test_a_damaged_share_and_different_files_are_named_by_both(shared):
    for n in (0, 1):
        held = json.loads((shared / f"held-{n}.json").read_text())
        assert "Cannot read damaged.parquet as Parquet" in held["damaged.parquet"]
        assert "differ in their data" in held[f"other-{n}.parquet"]


def test_each_process_writes_a_part_of_everyones_lists(shared):
    parts = sorted((shared / "lists").iterdir())
    assert [len(pd.read_parquet(part)) for part in parts] == [700, 700]
    alone = graphrec.load(shared / "lightgcn").recommend(k=7)
    pd.testing.assert_frame_equal(pd.read_parquet(shared / "lists"), alone)


def test_parts_go_neither_into_a_file_nor_among_other_files(shared):
    first, second = (json.loads((shared / f"held-{n}.json").read_text()) for n in (0, 1))
    for out in ("lists.csv", "lightgcn"):
        assert (first[f"{out}'s exit"], second[f"{out}'s exit"]) == (2, 1)
    assert not [*shared.glob("lists.csv"), *shared.glob("lightgcn/part-*")]


@pytest.mark.parametrize(("count", "size"), [(0, 2), (1, 3), (7, 2), (64, 5)])
def test_the_parts_cover_everything_once(count, size):
    parts = [range(count)[Team(rank, size).part(count)] for rank in range(size)]
    assert [number for part in parts for number in part] == list(range(count))
    assert max(map(len, parts)) - min(map(len, parts)) <= 1


def start_nodes(arguments):
    torchrun = ["-m", "torch.distributed.run", "--nnodes", "2"]
    torchrun += ["--master-addr", "127.0.0.1", "--master-port", free_port()]
    environment = os.environ | LOOPBACK | ONE_THREAD
    return [Forked([*torchrun, "--node-rank", n, *arguments], ".", environment) for n in "01"]


def wait_for_checkpoint(forked, folder=""):
    while not list(Path().glob(f"{folder}*.checkpoint/*.safetensors")):
        assert forked.process.is_alive(), forked.errors()
        time.sleep(0.005)


def test_a_silent_process_ends_the_job(shop):
    shop.to_csv("shop.csv", index=False)
    first, second = start_two([*TRAIN, *ENDLESS], GRAPHREC_TIMEOUT="6")
    try:
        wait_for_checkpoint(first)
        os.kill(second.process.pid, signal.SIGSTOP)
        errors = first.errors()
    finally:
        first.kill()
        second.kill()
    assert first.process.exitcode == 1
    assert "does not answer. Repeat the command with --resume" in errors
    assert "Traceback" not in errors


def test_after_a_node_is_killed_two_nodes_or_one_process_resume(shop, caplog):
    shop.to_csv("shop.csv", index=False)
    train = [*TRAIN, "--epochs", "15", "--set", "patience=0", "--set", "precision=float32"]
    first, second = start_two(train)
    try:
        wait_for_checkpoint(first, "runs/")
    finally:
        second.kill()
    errors = first.errors()
    assert first.process.exitcode == 1
    assert "has ended, or does not answer. Repeat the command with --resume" in errors

    (begun,) = Path("runs").glob("*.checkpoint")
    named = safe_open(begun / "training.safetensors", "pt").metadata()["shards"]
    shards = [each for each in (begun / named).iterdir() if "model/embedding" in load_file(each)]
    assert [load_file(each)["model/embedding"].size(1) for each in shards] == [32, 32]
    for copy in ("alone", "damaged"):
        shutil.copytree(begun, f"{copy}.checkpoint")
    Path("damaged.checkpoint", named, shards[1].name).unlink()

    nodes = start_nodes([*train, "--resume"])
    errors, _ = (node.errors() for node in nodes)
    assert errors.count("Resuming after epoch") == 1, errors
    run = graphrec.load("runs/lightgcn-shop")
    assert [path.name for path in Path("runs").iterdir()] == ["lightgcn-shop"]
    given = {"epochs": 15, "patience": 0, "precision": "float32", "refit": False}
    unbroken = graphrec.train("lightgcn", "shop.csv", **given)
    with caplog.at_level("INFO", "graphrec"):
        alone = graphrec.train("lightgcn", "shop.csv", out="alone", resume=True, **given)
    assert "Resuming after epoch" in caplog.text
    for each in (run, alone):
        torch.testing.assert_close(
            each.model.embedding, unbroken.model.embedding, atol=1e-3, rtol=0
        )
    with pytest.raises(graphrec.GraphrecError, match="is damaged"):
        graphrec.train("lightgcn", "shop.csv", out="damaged", resume=True, **given)


def test_ctrl_c_in_one_process_stops_both_and_saves_the_run(shop):
    shop.to_csv("shop.csv", index=False)
    first, second = start_two([*TRAIN, *ENDLESS])
    try:
        wait_for_checkpoint(first)
        os.kill(second.process.pid, signal.SIGINT)
        errors = [first.errors(), second.errors()]
    finally:
        first.kill()
        second.kill()
    assert [text.count("Add --resume") for text in errors] == [1, 0]
    assert (first.process.exitcode, second.process.exitcode) == (1, 1)
    assert graphrec.load("run").report["training"]["interrupted"]


def test_a_stray_world_size_is_named(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.delenv("RANK", raising=False)
    with pytest.raises(graphrec.GraphrecError, match="unset WORLD_SIZE"):
        graphrec.train("pop", distributed=True)
