"""A user's own loss works with any built-in encoder, and a run never imports it."""

import inspect
import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
from torch_geometric.nn import SAGEConv
from typer.testing import CliRunner

import graphrec
from graphrec.models.embedding.losses.builtin import LOSSES
from graphrec.settings.base import OwnLoss
from graphrec.testing import check_model
from graphrec_cli.main import app
from helpers import same_weights

QUICK = {"epochs": 2, "dim": 8, "patience": 0, "batch_size": 512, "refit": False}
SOURCE = """
import pathlib, graphrec
pathlib.Path("imported").touch()

class Mine(graphrec.Loss):
    def __call__(self, batch, encoded):
        return graphrec.nn.hinge_loss(*self.scores(batch, encoded))
"""


class Hinge(graphrec.Loss):
    def __call__(self, batch, encoded):
        return graphrec.nn.hinge_loss(*self.scores(batch, encoded))


def command(line, code=0):
    result = CliRunner().invoke(app, [*line.split(), "--json"], catch_exceptions=False)
    assert result.exit_code == code, result.stderr
    return result.stderr if code else json.loads(result.stdout)


@pytest.mark.parametrize(
    "model", ["ngcf", "lightgcn", "xsimgcl", "ncl", "hybrid", "mlp", "neumf", "fm", SAGEConv]
)
def test_it_trains_as_the_same_built_in_loss_does(shop, model):
    own, usual = (graphrec.train(model, shop, loss=loss, **QUICK) for loss in (Hinge, "hinge"))
    assert own.report["settings"]["loss"] == "Hinge"
    assert same_weights(own, usual)


@pytest.mark.parametrize(
    ("name", "settings"), [("ccl", {"ccl_margin": 0.5}), ("slk", {"slk_k": 5})]
)
def test_a_copy_of_a_built_in_file_is_the_same_loss_and_its_run_opens_alone(shop, name, settings):
    shutil.copy(inspect.getfile(LOSSES[name]), "copied.py")
    reference = f"copied.py:{LOSSES[name].__name__}"
    own = graphrec.train("lightgcn", shop, loss=reference, out="run", **QUICK, **settings)
    usual = graphrec.train("lightgcn", shop, loss=name, **QUICK, **settings)
    assert same_weights(own, usual)
    Path("copied.py").unlink()
    again = graphrec.load("run")
    assert again.recommend("u1")["item"].equals(usual.recommend("u1")["item"])
    assert again.recommend(history=["tea-1"]).equals(own.recommend(history=["tea-1"]))


def test_opening_a_run_never_imports_its_loss_and_an_update_takes_it_again(shop):
    Path("mine.py").write_text(SOURCE)
    shop.to_csv("shop.csv", index=False)
    shop.assign(user="new-" + shop["user"])[:90].to_csv("more.csv", index=False)
    command("train ngcf --dataset shop.csv --epochs 1 --dim 8 --loss mine.py:Mine --out run")
    Path("imported").unlink()
    del sys.modules["graphrec_own_mine"]

    assert not [file for file in Path("run").glob("*.json") if "mine.py" in file.read_text("utf-8")]
    assert len(graphrec.load("run").recommend(history=["tea-1"], k=3)) == 3
    assert "--loss file.py:Mine" in command("update run --dataset more.csv", code=1)
    assert "trained with the loss Mine" in command(
        "update run --dataset more.csv --loss bpr", code=2
    )
    assert not Path("imported").exists()

    command("update run --dataset more.csv --loss mine.py:Mine")
    assert not graphrec.load("run").recommend("new-u1")["fallback"].any()


def test_bench_and_tune_take_it(shop, in_process):
    Path("mine.py").write_text(SOURCE)
    rows = ["mf loss=mine.py:Mine", "mf loss=hinge"]
    results = graphrec.benchmark(dataset=shop, models=rows, epochs=1, dim=8).results
    by_class = graphrec.benchmark(dataset=shop, models=["mf"], loss=Hinge, epochs=1, dim=8).results
    assert results["ndcg@20"][0] == results["ndcg@20"][1] == by_class["ndcg@20"][0]

    graphrec.tune("mf", shop, loss="mine.py:Mine", trials=2, epochs=1, out="best.toml")
    assert graphrec.train("mf", shop, config="best.toml").report["settings"]["loss"] == "Mine"


def test_the_commands_take_it_with_a_users_own_layer(shop, in_process):
    Path("mine.py").write_text(SOURCE)
    shop.to_csv("shop.csv", index=False)
    shop.assign(user="new-" + shop["user"])[:90].to_csv("more.csv", index=False)
    layer, loss = "torch_geometric.nn:SAGEConv", "--loss mine.py:Mine"
    given = f"--dataset shop.csv {loss} --set epochs=1 --set dim=8 --set hops=1"

    (result,) = command(f"bench --model {layer} {given}")["results"]
    report = command(f"train {layer} {given} --out run")
    assert result["metrics"]["ndcg@20"] == pytest.approx(report["metrics"]["ndcg@20"])
    updated = command(f"update run --dataset more.csv --model {layer} {loss}")
    assert report["settings"]["loss"] == updated["settings"]["loss"] == "Mine"
    command(f"tune {layer} {given} --trials 1 --out best.toml")
    assert "mine.py:Mine" in Path("best.toml").read_text("utf-8")


def test_it_keeps_the_contract_of_seeds_saving_and_resuming():
    check_model("mf", loss=Hinge, dim=8, trend=0)


@pytest.mark.parametrize("name", LOSSES)
def test_the_settings_know_what_each_built_in_class_declares(name):
    declared = OwnLoss("Declared")
    declared.kind = LOSSES[name]
    by_class, by_name = (graphrec.RankingSettings(loss=x, in_batch=False) for x in (declared, name))
    assert by_class.unused().keys() == by_name.unused().keys()


class Learning(Hinge):
    def __init__(self, model):
        super().__init__(model)
        self.margin = torch.nn.Parameter(torch.ones(()))


class Unreduced(graphrec.Loss):
    def __call__(self, batch, encoded):
        return self.scores(batch, encoded)[0]


@pytest.mark.parametrize(
    ("model", "given", "message"),
    [
        ("mf", {"loss": Hinge, "temperature": 0.1}, "no effect with the Hinge loss"),
        ("mf", {"loss": Hinge, "rank_by": "cosine"}, "no effect with the Hinge loss"),
        ("mf", {"loss": Hinge, "preset": "paper"}, "no paper preset"),
        ("mlp", {"loss": LOSSES["ccl"]}, "scores by a dot product"),
        ("ease", {"loss": Hinge}, "ease setting 'loss'"),
        ("mf", {"loss": "Hinge"}, "Did you mean 'hinge'"),
        ("mf", {"loss": "mine.py"}, "Name the class too"),
        ("mf", {"loss": "absent.py:Mine"}, "no file"),
        ("mf", {"loss": torch.nn.MSELoss}, "must derive from graphrec.Loss"),
        ("mf", {"loss": graphrec.nn.bpr_loss}, "a name or a class"),
        ("mf", {"loss": graphrec.Loss}, "must define __call__"),
        ("mf", {"loss": type("bpr", (Hinge,), {})}, "another name"),
        ("mf", {"loss": type("Mine", (Hinge,), {"reads": ("temprature",)})}, "'temperature'"),
        ("mf", {"loss": type("Mine", (Hinge,), {"reads": "temperature"})}, "must be a tuple"),
        ("mf", {"loss": Learning}, "would not be trained"),
        ("mf", {"loss": Unreduced}, "one number"),
        (Hinge, {}, "the class of a model, a layer or a head"),
    ],
)
def test_a_slip_is_named(shop, model, given, message):
    with pytest.raises(graphrec.UsageError, match=message):
        graphrec.train(model, shop, **given)
