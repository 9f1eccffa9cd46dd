import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from scipy import stats

import graphrec
from commands import call
from graphrec.bench.suite import shipped_suites
from helpers import frame, write

QUICK = "mf epochs=3 dim=8"

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.fixture
def quick_retries(monkeypatch):
    """No data set can be downloaded here, and each attempt is followed by a pause."""
    monkeypatch.setattr("time.sleep", lambda seconds: None)


def by_label(bench):
    return {result["label"]: result for result in bench.report["results"]}


def invoke(*arguments):
    return call(shlex.join(["bench", *arguments]))


def test_a_row_has_the_figures_of_train_over_its_seeds(log):
    row = by_label(graphrec.benchmark(dataset=log, models=QUICK, seeds=2))[QUICK]
    runs = [graphrec.train("mf", log, epochs=3, dim=8, seed=seed) for seed in (0, 1)]
    for name in runs[0].metrics:
        values = [run.metrics[name] for run in runs]
        assert row["metrics"][name] == pytest.approx(np.mean(values))
        assert row["spread"][name] == pytest.approx(np.std(values, ddof=1))


def test_the_interval_and_the_test_follow_from_the_per_user_file(log):
    rows = by_label(graphrec.benchmark(dataset=log, models=["pop", "itemknn"], k=3))
    values = pd.read_csv("bench/shop/per-user.csv").pivot(index="user", columns="label")["recall@3"]
    assert len(values) == 200
    assert rows["pop"]["metrics"]["recall@3"] == pytest.approx(values["pop"].mean())
    bounds = stats.ttest_1samp(values["pop"], 0).confidence_interval()
    assert rows["pop"]["interval"]["recall@3"] == pytest.approx(tuple(bounds))
    expected = stats.ttest_rel(values["pop"], values["itemknn"]).pvalue
    assert rows["pop"]["p_value"]["recall@3"] == pytest.approx(expected, rel=1e-6, abs=0)
    assert rows["itemknn"]["p_value"]["recall@3"] is None


def test_popularity_bias_compares_the_listed_items_with_the_held_out_ones():
    train, test = frame("u1:a,b u2:a,b u3:a,c u4:d"), frame("u3:d u4:b,c")
    row = by_label(graphrec.benchmark(dataset=train, test=test, models="pop", k=1))["pop"]
    # u3 gets b, of 2 users, and u4 gets a, of 3. Their held-out items have 1, and 1.5.
    assert row["metrics"]["popularity_bias@1"] == pytest.approx((2 + 3) / (1 + 1.5))


def test_finished_runs_are_skipped_until_what_they_depend_on_changes(
    log, shop, in_process, monkeypatch
):
    def runs_of(**changes):
        before = len(in_process)
        graphrec.benchmark(**{"dataset": log, "models": "ease"} | changes)
        return len(in_process) - before

    assert [runs_of(), runs_of(), runs_of(dataset=shop), runs_of(k=20)] == [1, 0, 0, 0]
    assert [runs_of(seeds=3), runs_of(l2=3), runs_of(k=5), runs_of(split_seed=1)] == [2, 1, 1, 1]
    assert runs_of(out="elsewhere") == 1
    for file in Path("bench/runs").glob("*/cases.parquet"):
        file.write_bytes(b"cut")
    assert [runs_of(), runs_of()] == [1, 0]
    shop[1:].to_csv(log, index=False)
    assert runs_of() == 1
    monkeypatch.setattr("graphrec.bench.fingerprints.version", lambda library: "99")
    assert runs_of() == 1


def test_a_rows_recipe_names_no_setting_that_had_no_effect(log):
    models = [QUICK, f"{QUICK} loss=ccl", f"{QUICK} loss=ccl ccl_margin=0.5"]
    rows = by_label(graphrec.benchmark(dataset=log, models=models))
    assert [rows[model]["differs"].get("ccl_margin") for model in models] == [None, 0.85, 0.5]


def test_a_matrix_is_data_too():
    matrix = scipy.sparse.random(60, 40, 0.3, random_state=0)
    results = graphrec.benchmark(dataset=matrix, models="ease").results
    assert results["recall@20"][0] == graphrec.train("ease", matrix).metrics["recall@20"]


def test_a_failure_is_one_marked_row_and_a_failing_exit(log):
    models = ["--model", "mf lr=1e9 epochs=2", "--model", "pop", "--model", "mf dim=1000000000"]
    result = invoke("--dataset", log, *models, "--json")
    rows = json.loads(result.stdout)["results"]
    assert result.exit_code == 1
    assert [row["status"] for row in rows] == ["failed", "ok", "does not fit"]
    assert "diverged" in rows[0]["note"]
    assert "| failed |" in Path("bench/shop/results.md").read_text()
    assert len(list(Path("bench/runs").iterdir())) == 1


def test_a_table_never_mixes_protocols(shop):
    liked = shop.assign(click=1)
    others = liked.assign(item=np.roll(shop["item"], 9), click=0)
    models = ["lr epochs=1", "pop", "fm epochs=1"]
    bench = graphrec.benchmark(dataset=pd.concat([liked, others]), label_col="click", models=models)
    tables = [(row["table"], row["model"]) for row in bench.report["results"]]
    assert tables == [(0, "lr"), (0, "fm"), (1, "pop")]
    assert [table["metrics"][0] for table in bench.report["tables"]] == ["auc", "recall@20"]
    lr, fm, _ = bench.results["logloss"]
    assert bench.report["results"][int(fm < lr)]["p_value"]["logloss"] is None


def test_a_sampled_table_says_so(log):
    result = invoke("--dataset", log, "--model", "ease", "--sampled-negatives", "20")
    assert "Sampled ranking against 20 negatives" in result.stdout
    assert "hr@10" in result.stdout


@pytest.mark.usefixtures("quick_retries")
def test_a_suite_of_ones_own(log):
    suite = write(
        "mine.toml",
        f"""
        [[table]]
        datasets = ["{log}", "gowalla", "--dataset"]
        metrics = ["precision@5"]
        time_against = "ease"
        models = ["ease", "{QUICK} seeds=2"]
        [[experiment]]
        name = "cost-of-top-10"
        runs = [{{ items = 300 }}]
        """,
    )
    rows = graphrec.benchmark(suite).report["results"]
    assert [row["status"] for row in rows] == ["ok"] * 2 + ["no data"] * 4 + ["ok"]
    assert [row["seeds"] for row in rows[:2]] == [1, 2]
    assert rows[1]["time_ratio"] == rows[1]["train_seconds"] / rows[0]["train_seconds"]
    assert rows[-1]["figures"]["Faiss's recall"] > 0.9
    assert "| precision@5 |" in Path("bench/mine/results.md").read_text()
    picked = graphrec.benchmark(suite, dataset=log, models="mf", add_models="pop", run=False)
    assert picked.results[["label", "status"]].values.tolist() == [
        [QUICK, "ok"],
        ["pop", "not run"],
    ]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('models = ["pop", "lightgnc"]', "Did you mean 'lightgcn'"),
        ('models = ["pop", "ngcf hop=2"]', "Did you mean 'hops'"),
        ('models = ["pop", "ngcf hops"]', "Write a model like"),
        ('models = ["pop", "mf split=time"]', "the same data"),
        ('models = ["pop", "mf seed=3"]', "seeds=N"),
        ('models = ["pop", "pop"]', "twice"),
        ('modles = ["pop"]', "Did you mean 'models'"),
        ('models = "pop"', "must be a list"),
        ("", "needs the key 'models'"),
        ("models = []", "models must be a list that is not empty"),
        ("models = [3]", "models must be text, not 3"),
        ('models = ["pop"]\ngrid = 3', "grid must be a table"),
        ('models = ["pop"]\n[[tabel]]', "Did you mean 'table'"),
        ('models = ["pop"]\nmetrics = ["recal@20"]', "Did you mean 'recall@20'"),
        ('models = ["pop"]\ntime_against = "mf"', "time_against"),
        ('models = ["pop"]\n[[table]]\nmodels = ["pop"]\ndatasets = ["gowala"]', "'gowalla'"),
        ('models = ["pop"]\n[[experiment]]\nname = "cost-of-top-10"\nruns = [{ n = 1 }]', "items"),
    ],
)
def test_a_faulty_suite_is_refused_before_anything_runs(lines, message, in_process):
    suite = write("mine.toml", f'[[table]]\ndatasets = ["demo"]\n{lines}')
    with pytest.raises(graphrec.UsageError, match=message):
        graphrec.benchmark(suite)
    assert not in_process
    assert not Path("bench").exists()


@pytest.mark.parametrize("suite", shipped_suites())
@pytest.mark.usefixtures("quick_retries")
def test_a_shipped_suite_is_sound_and_says_what_it_lacks(suite):
    results = graphrec.benchmark(suite, run=False).results
    assert len(results) >= 5
    assert set(results["status"]) <= {"no data", "not run"}
    assert suite in invoke("--help").stdout


def test_an_mlp_comes_nearer_to_the_dot_product_than_a_constant_does():
    from graphrec.bench.experiments import learn_dot_product

    found = learn_dot_product(dim=4, users=200, width=4, epochs=12, batch_size=128)
    assert all(0 < excess < (1.13 - 0.85) / 3 for excess in found.values())


def test_data_with_nothing_to_score_is_refused_before_any_run(in_process):
    log = pd.DataFrame({"user": ["u1", "u2"], "item": ["a", "b"]})
    with pytest.raises(graphrec.GraphrecError, match="nothing to score"):
        graphrec.benchmark(dataset=log, models=["pop"])
    assert in_process == []


def test_a_file_that_calls_benchmark_when_it_is_imported_is_told_of_the_guard():
    Path("study.py").write_text("import graphrec\ngraphrec.benchmark(models=['study.py:Mine'])\n")
    with pytest.raises(graphrec.UsageError, match="__name__ == '__main__'"):
        graphrec.benchmark(models=["study.py:Mine"])
    assert len(graphrec.benchmark(models=["pop"], run=False).results) == 1
