"""A table compares architectures: one recipe, the same search, and notes on what else differs."""

import importlib.util
import pickle
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from scipy import stats
from torch_geometric.data import HeteroData

import graphrec
from commands import call, call_json
from graphrec.data.sources import DataSources
from graphrec.models.registry import MODELS, find_model
from graphrec.runs.job import TrainingJob, load_data
from graphrec.store.migrations import current_settings
from graphrec.training import PositiveSampler
from small_logs import seasons

pytestmark = pytest.mark.usefixtures("in_process")


class Empty(graphrec.EmbeddingModel):
    @dataclass(frozen=True, kw_only=True)
    class Settings(graphrec.EmbeddingSettings):
        pass


class Pulled(graphrec.EmbeddingModel):
    def loss(self, batch, encoded):
        return (encoded.users(batch.users) - encoded.items(batch.positives)).square().mean()


class Penalised(graphrec.EmbeddingModel):
    def loss(self, batch, encoded):
        return self.ranking_part(batch, encoded) + encoded.table.square().mean()

    def ranking_part(self, batch, encoded):
        return super().loss(batch, encoded)


class WithATerm(graphrec.EmbeddingModel):
    Settings = graphrec.EmbeddingSettings

    def loss(self, batch, encoded):
        return super().loss(batch, encoded) + 0 * encoded.table.sum()


class Tempered(Pulled):
    def loss(self, batch, encoded):
        return super().loss(batch, encoded) / self.settings.temperature


def settings_of(model, data, **choices):
    job = TrainingJob.checked(model, DataSources(data), {}, among_others=True, **choices)
    return job.settings_for(load_data(job))


def test_a_model_that_keeps_the_built_in_loss_is_trained_as_lightgcn_is():
    own, built_in = (
        graphrec.train(each, "demo", epochs=2, refit=False) for each in (Empty, "lightgcn")
    )
    assert own.report["settings"]["hardest_of"] > 1
    assert own.metrics == built_in.metrics


def test_settings_follow_what_each_class_does_and_can_be_pickled():
    class Sampling(Empty):
        def sampler(self, events):
            return PositiveSampler(events.graph(), 64)

    assert vars(settings_of(WithATerm, "demo")) == vars(settings_of(Empty, "demo"))
    assert not hasattr(Sampling.Settings, "negatives")
    assert "temperature" in Pulled.Settings().unused().keys() - Tempered.Settings().unused().keys()
    for model in (Empty, Pulled, WithATerm):
        assert pickle.loads(pickle.dumps(model.Settings(dim=3))) == model.Settings(dim=3)


def test_a_search_validates_in_time_if_the_test_file_is_later(in_process):
    log = seasons()
    is_later = log["time"] > log["time"].quantile(0.8)
    graphrec.benchmark(dataset=log[~is_later], test=log[is_later], models="ease", tune=1)
    searches = [task["keywords"] for task in in_process if "trials" in task]
    assert {each["validation_split"] for each in searches} == {"time"}


def test_its_run_from_before_it_had_those_settings_keeps_one_uniform_negative():
    stored = {name: getattr(Empty.Settings, name) for name in vars(graphrec.EmbeddingSettings())}
    drawn = Empty.Settings(**current_settings(Empty.Settings, stored)).ranking
    assert drawn == graphrec.EmbeddingSettings().ranking


def test_a_loss_that_replaces_the_built_in_one_is_reported_as_its_own(shop):
    graphrec.train(Pulled, shop, epochs=1, out="run")
    assert graphrec.load("run", model=Pulled).report["settings"]["loss"] == "own"
    later = pd.DataFrame({"user": ["u1"], "item": ["tea-1"]})
    assert graphrec.update("run", later, model=Pulled).report["settings"]["loss"] == "own"
    with pytest.raises(graphrec.UsageError, match=r"'loss' has no effect .* loss of its own"):
        graphrec.train(Pulled, "absent.csv", loss="hinge")
    assert (
        graphrec.train(Penalised, shop, epochs=1, loss="hinge").report["settings"]["loss"]
        == "hinge"
    )
    rows = graphrec.benchmark(dataset=shop, models=[Pulled, "mf"], loss="hinge", epochs=1).report
    assert [row["settings"]["loss"] for row in rows["results"]] == ["own", "hinge"]


def test_plain_is_one_recipe_with_no_additions():
    log = seasons()
    first, *others = (
        vars(settings_of(model, log, preset="plain"))
        for model in ("lightgcn", "mf", "ngcf", "mlp", Empty)
    )
    for settings in others:
        assert {
            name for name in first.keys() & settings.keys() if first[name] != settings[name]
        } <= {"hops", "loss"}
    assert first["patience"] > 0
    off = {"hardest_of": 1, "init_hops": 0, "degree_power": 0, "half_life": 0, "trend": 0}
    off |= {"in_batch": False, "layer_init": "xavier", "tower_init": "random"}
    for model in (name for name in MODELS if not (find_model(name)[1].needs or name == "again")):
        settings = vars(settings_of(model, log, preset="plain"))
        assert {name: settings.get(name, value) for name, value in off.items()} == off, model


def test_plain_trains_and_yields_to_the_users_settings(shop, caplog):
    report = graphrec.train("ngcf", shop, preset="plain", epochs=30, hardest_of=2).report
    assert (report["preset"], report["settings"]["hardest_of"]) == ("plain", 2)
    assert report["metrics"]["recall@20"] > 3 * report["baselines"]["popularity"]["recall@20"]
    graphrec.train("pop", shop, preset="plain")
    assert "pop has nothing that" in caplog.text


def test_the_notes_name_each_rows_negatives_and_any_start_and_time_terms_that_differ():
    seasons().to_csv("log.csv", index=False)
    line = "bench --dataset log.csv --set epochs=1 --model 'mf preset=plain'"
    call(line)
    alone = Path("bench/log/results.md").read_text()
    assert "Negatives of mf preset=plain: positives uniform over users, 16 negatives each" in alone
    assert "Start of" not in alone
    assert "Time terms of" not in alone
    call(f"{line} --model 'lightgcn init_hops=4 trend=2' --model 'ease half_life=9 trend=0'")
    notes = Path("bench/log/results.md").read_text()
    for note in (
        "Negatives of lightgcn",
        "Start of mf preset=plain: random.",
        "trend=2: smoothed over 4 hops.",
        "Time terms of mf preset=plain: none.",
        "trend=0: a half-life of 9 days.",
    ):
        assert note in notes
    assert "=-1" not in notes


def test_a_note_does_not_repeat_a_rows_label(log):
    call(f"bench --dataset {log} --set epochs=1 --model 'mf dim=4' --model mf")
    notes = Path("bench/shop/results.md").read_text()
    assert "mf was trained with dim=64." in notes
    assert "mf dim=4 was trained with" not in notes


def test_every_row_gets_the_same_trials_and_is_tested_once_with_the_best(log, in_process):
    line = f"bench --dataset {log} --model pop --model ease --model 'mf epochs=2 l2=0.01' --tune 3"
    assert call_json(f"{line} --no-run")["results"][1]["status"] == "not run"
    pop, ease, mf = call_json(f"{line} --seeds 2")["results"]
    assert [row["tuning"]["trials"] for row in (pop, ease, mf)] == [0, 3, 3]
    assert [task["validate"] for task in in_process] == [True] * 2 + [False] * 6
    assert "l2" not in mf["tuning"]["settings"]
    assert mf["tuning"]["settings"].items() <= mf["settings"].items()

    best = graphrec.tune("ease", log, trials=3, out="best.toml")["settings"]
    assert ease["metrics"]["ndcg@20"] == graphrec.train("ease", log, config=best).metrics["ndcg@20"]
    in_process.clear()
    assert "ease had 3 trials on validation, which chose l2=" in " ".join(call(line).stdout.split())
    assert not in_process


def test_under_plain_a_search_chooses_only_the_rate_and_the_penalty(log):
    given = {"preset": "plain", "epochs": 1}
    (row,) = graphrec.benchmark(dataset=log, models="ngcf", tune=2, **given).report["results"]
    alone = graphrec.tune("ngcf", log, trials=1, out="best.toml", **given)
    assert row["tuning"]["settings"].keys() == alone["settings"].keys() - {"epochs"} == {"lr", "l2"}


def test_a_search_that_fails_marks_its_row_and_no_test_is_run(log, in_process):
    found = graphrec.benchmark(dataset=log, models=["mf lr=1e9 epochs=2", "pop"], tune=2)
    assert found.results["status"].tolist() == ["failed", "ok"]
    assert [task["model"] for task in in_process] == ["mf", "pop"]
    with pytest.raises(graphrec.UsageError, match="number of trials"):
        graphrec.benchmark(dataset=log, tune=0)


def test_with_folds_the_search_ends_before_the_first_and_a_user_counts_once(in_process):
    given = {"models": ["ease half_life=0 trend=0", "pop"], "folds": 3, "horizon": "10d", "tune": 1}
    report = graphrec.benchmark(dataset=seasons(), **given).report
    cuts = {task["keywords"]["cut"] for task in in_process if "trials" in task}
    assert cuts == {min(task["keywords"]["cut"] for task in in_process)}

    cases = pd.read_csv(Path(report["out"], "per-user.csv"))
    assert cases.groupby(["label", "user"]).size().max() > 1
    means = cases.pivot_table("recall@20", "user", "label")
    p = stats.ttest_rel(means["pop"], means[given["models"][0]]).pvalue
    (found,) = graphrec.benchmark(dataset=seasons(), **given, baseline="pop").report["results"][:1]
    assert p * (1 - 1e-6) <= found["p_against_baseline"]["recall@20"] <= 2 * p * (1 + 1e-6)
    assert np.mean(found["interval"]["recall@20"]) == pytest.approx(found["metrics"]["recall@20"])


@pytest.mark.parametrize("form", ["graph", "timed graph", "matrix"])
def test_a_benchmark_has_the_split_and_the_weights_that_train_has(shop, form):
    user, users = pd.factorize(shop["user"])
    item, items = pd.factorize(shop["item"])
    weights = torch.rand(len(shop), generator=torch.Generator().manual_seed(0)) ** 4 * 50
    data, given = scipy.sparse.csr_array((weights, (user, item))), {"weight_col": "values"}
    if form != "matrix":
        data, given = HeteroData(), {}
        data["user"].ids, data["item"].ids = list(users), list(items)
        data["user"].num_nodes, data["item"].num_nodes = len(users), len(items)
        edges = data["user", "buys", "item"]
        edges.edge_index, edges.edge_weight = torch.tensor(np.stack([user, item])), weights
        edges.time = torch.arange(len(shop)) * 7 % 100 + 10**9 if "timed" in form else None
    trained = graphrec.train("ease", data, k=3, refit=False, **given)
    row = graphrec.benchmark(dataset=data, models="ease", k=3, **given).report["results"][0]
    assert row["protocol"]["fingerprint"] == trained.report["protocol"]["fingerprint"]
    assert row["metrics"]["ndcg@3"] == trained.metrics["ndcg@3"]


def test_a_table_says_what_its_marks_and_columns_belong_to(log, monkeypatch):
    monkeypatch.setattr(
        "graphrec_cli.comparing.find_spec",
        lambda name: name != "matplotlib" and importlib.util.find_spec(name),
    )
    told = call(f"bench --dataset {log} --model ease --model pop --baseline ease").stdout
    assert "plots" not in told
    (row,) = (
        line
        for line in Path("bench/shop/results.tex").read_text().splitlines()[:16]
        if line.startswith("pop &")
    )
    assert r"$^{\dagger\dagger}$" in row
    assert "*" not in row
    assert "| recall@20 | 95% interval | p |" in Path("bench/shop/results.md").read_text()
