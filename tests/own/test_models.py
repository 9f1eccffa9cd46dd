"""A user's own model class goes wherever a name does."""

import inspect
import json
import random
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

import graphrec
from graphrec import EmbeddingModel, Events, RankingSettings, setting
from graphrec.core.model import fitted_defaults
from graphrec.models.registry import find_model
from graphrec.training import Encoded
from graphrec_cli.main import app
from helpers import dense_adjacency, same_weights

QUICK = {"epochs": 2, "dim": 8, "patience": 0, "refit": False}


def copy_of(model):
    kind = find_model(model)[1]
    source = Path(inspect.getfile(kind)).read_text("utf-8")
    Path("mine.py").write_text(source.replace(f"class {kind.__name__}(", "class Mine("), "utf-8")
    return "mine.py:Mine"


def command(line, code=0):
    result = CliRunner().invoke(app, [*line.split(), "--json"], catch_exceptions=False)
    assert result.exit_code == code, result.stderr
    return result.stderr if code else json.loads(result.stdout)


@pytest.fixture
def log(shop):
    hours = pd.to_timedelta(np.random.default_rng(0).permutation(len(shop)), "h")
    shop.assign(time=pd.Timestamp("2024-01-01") + hours).to_csv("log.csv", index=False)
    return "--dataset log.csv --split time"


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        ("directau", "--set gamma=0.5 --set epochs=1 --set half_life=0"),
        ("trending", "--set half_life=3"),
    ],
)
def test_a_copy_of_a_built_in_file_works_as_the_original_does(log, model, flags, in_process):
    mine = copy_of(model)
    ours = command(f"train {model} {log} {flags} --out ours")
    theirs = command(f"train {mine} {log} {flags} --out run")
    assert (theirs["model"], theirs["settings"]) == ("Mine", ours["settings"])
    assert theirs["metrics"] == ours["metrics"]
    users = "--user u1 --user u2"
    assert command(f"recommend run {users} --model {mine}") == command(f"recommend ours {users}")
    assert command(f"evaluate run --model {mine}")["metrics"] == ours["metrics"]
    assert command(f"train {mine} {log} {flags} --out run --resume")["seconds"] == theirs["seconds"]
    assert "--model file.py:Mine" in command("recommend run --user u1", code=1)
    assert command(f"models {mine}")["settings"] == command(f"models {model}")["settings"]

    searched = "gamma" if model == "directau" else "half_life"
    epochs = "--set epochs=1 --set half_life=0 --set trend=0" * (model == "directau")
    command(f"tune {mine} {log} {epochs} --trials 2 --out best.toml")
    assert searched in Path("best.toml").read_text()
    command(f"train {mine} {log} --config best.toml --no-refit")


def test_the_other_commands_that_open_a_run_take_the_class(log):
    mine = copy_of("directau")
    command(f"train {mine} {log} --epochs 1 --hops 1 --set half_life=0 --no-refit --out run")
    for line in ("similar run --item tea-1", "explain run --user u0 --item tea-1"):
        assert command(f"{line} --model {mine}")
    assert command(f"export run --out vectors --model {mine}")["dim"] == 64
    assert command(f"predict run log.csv --model {mine}")[0]["score"]


class TwoHops(EmbeddingModel):
    def encode(self, table):
        return Encoded(self.graph.spread(self.graph.spread(table)), self.num_users)


def test_an_own_readout_trains_and_ranks(shop):
    run = graphrec.train(TwoHops, shop, **QUICK)
    learned = run._contents.learned
    adjacency, table = dense_adjacency(learned), run.model.embedding.detach().double()
    users, items = (adjacency @ adjacency @ table).tensor_split([200])
    found = run.recommend("u0", k=500, include_seen=True).set_index("item")["score"]
    np.testing.assert_allclose(found[learned.items.tolist()], items @ users[0], atol=1e-5)

    (slope,) = torch.autograd.grad(run.model().sum(), run.model.embedding)
    torch.testing.assert_close(
        slope[:, 0].double(), (adjacency @ adjacency).sum(0), atol=1e-5, rtol=0
    )
    assert run.report["training"]["precision"] == "float32"
    with pytest.raises(graphrec.GraphrecError, match="cannot be traced"):
        run.explain("u0", "tea-1")


def test_prepare_comes_before_each_epoch_with_its_seed(shop):
    calls = []

    class Prepared(EmbeddingModel):
        def prepare(self, epoch):
            calls.append((epoch, torch.rand(()).item()))

    for _ in range(2):
        graphrec.train(Prepared, shop, **QUICK)
    assert [epoch for epoch, _ in calls] == [1, 2, 1, 2]
    assert calls[:2] == calls[2:]
    assert calls[0][1] != calls[1][1]


def test_a_declared_default_beats_an_inherited_recipe(shop):
    class Slow(EmbeddingModel):
        @dataclass(frozen=True, kw_only=True)
        class Settings(RankingSettings):
            lr: float = 0.0007
            batch_size: int = graphrec.redefault(RankingSettings, "batch_size", 1000)

    settings = graphrec.train(Slow, shop, epochs=1).report["settings"]
    assert (settings["lr"], settings["batch_size"], settings["shared_by"]) == (0.0007, 1000, 256)


def test_a_class_keeps_its_own_recipe_for_a_setting_that_is_new():
    class Few(EmbeddingModel):
        @dataclass(frozen=True, kw_only=True)
        class Settings(graphrec.EmbeddingSettings):
            negatives: int = 256

        @classmethod
        def recipe(cls, settings, shape):
            return super().recipe(settings, shape) | {"negatives": shape.items // 64}

    assert fitted_defaults(Few, graphrec.Shape(100, 640, 5000), {})["negatives"] == 10


def test_a_declared_default_also_shapes_the_schedule_and_turns_fading_off():
    class Fixed(EmbeddingModel):
        @dataclass(frozen=True, kw_only=True)
        class Settings(RankingSettings):
            batch_size: int = 100
            half_life: float = 0.0

    found = fitted_defaults(Fixed, graphrec.Shape(100, 640, 5000, timed=True), {})
    assert found["epochs"] == 600 / (5000 / 100)
    assert (found["half_life"], found["trend"]) == (0, -1)


def version(declared=None, tilt=0.0):
    """One class as its author edits it."""

    class Mine(EmbeddingModel):
        if declared:

            @dataclass(frozen=True, kw_only=True)
            class Settings(RankingSettings):
                gain: float = setting(3.0, "Added later.", **declared)

        def __init__(self, settings, events, tilt=tilt):
            super().__init__(settings, events)
            self.tilt = tilt

        def encode(self, table):
            return Encoded(table * getattr(self.settings, "gain", 1.0) + self.tilt, self.num_users)

    return Mine


def test_an_old_run_never_takes_todays_default(shop):
    before = graphrec.train(version(), shop, out="run", **QUICK).recommend("u1")
    for edited in (version({"before": 1.0}), version(tilt=0.5)):
        assert graphrec.load("run", model=edited).recommend("u1").equals(before)
    with pytest.raises(graphrec.GraphrecError, match="older than the setting 'gain'"):
        graphrec.load("run", model=version({"least": 0}))

    graphrec.train(version({"before": 1.0}), shop, out="later", **QUICK)
    with pytest.raises(graphrec.GraphrecError, match="'gain', which Mine lacks"):
        graphrec.load("later", model=version())


def test_a_training_from_before_a_setting_resumes_without_it(shop):
    def interrupt(progress):
        if progress.stage == "Training" and progress.done > progress.total / 2:
            raise KeyboardInterrupt

    graphrec.train(version(), shop, out="run", progress=interrupt, **QUICK)
    resumed = graphrec.train(version({"before": 1.0}), shop, out="run", resume=True, **QUICK)
    assert resumed.report["settings"]["gain"] == 1.0
    assert same_weights(resumed, graphrec.train(version(), shop, **QUICK))


def test_a_model_that_ignores_validation_still_learns_from_all_training_rows():
    class Counts(graphrec.Model):
        def fit(self, events, context):
            self.register_buffer("counts", events.graph().item_degrees())

        def scorer(self):
            return graphrec.SharedScorer(self.counts)

    run = graphrec.train(Counts, "demo", refit=False, out="run")
    assert run.metrics == run.report["baselines"]["popularity"]
    assert graphrec.load("run", model=Counts).recommend("u1").equals(run.recommend("u1"))


def test_a_warm_start_keeps_each_ids_row():
    old_events = Events.from_ids(["a", "b"], ["x", "y"])
    events = old_events.append(Events.from_ids(["c"], ["w"]))
    old, new = (EmbeddingModel(RankingSettings(), each) for each in (old_events, events))
    fresh = new.embedding.detach().clone()
    new.warm_start(old)
    assert torch.equal(new.embedding[[0, 1, 3, 4]], old.embedding)
    assert torch.equal(new.embedding[[2, 5]], fresh[[2, 5]])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("class Mine(graphrec.Model): pass", "must define fit and scorer"),
        ("class Mine(Base):\n  class Settings(graphrec.RankingSettings): x: int = 1", "@dataclass"),
        ("class Mine(Base): needs = frozenset({'times'})", "Did you mean 'time'"),
        ("class Mine(Base):\n  def encode(self, table): return table", "must return Encoded"),
    ],
)
def test_a_slip_in_a_class_is_named(shop, body, message):
    Path("mine.py").write_text(f"import graphrec\nBase = graphrec.EmbeddingModel\n{body}\n")
    with pytest.raises(graphrec.UsageError, match=message):
        graphrec.train("mine.py:Mine", shop)


@pytest.mark.parametrize("model", ["ngcf", "als", "chebycf", TwoHops])
def test_the_callers_random_state_is_left_alone(shop, model):
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    before = states()
    run = graphrec.train(model, shop, out="run", **({} if model == "chebycf" else {"epochs": 1}))
    graphrec.load("run", model=model).recommend(history=["tea-1"])
    run.evaluate(shop.assign(item=shop["item"].shift(9)).dropna())
    assert states() == before
