"""`bench` and `tune` with a `target`, or for the `next` event."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import graphrec
from graphrec.bench.layout import figure, sheets
from small_logs import steps, with_views

pytestmark = pytest.mark.usefixtures("in_process")

SHOP = with_views(steps())
MODELS = ["ease half_life=0 trend=0", "pop"]


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    monkeypatch.setattr("graphrec.bench.outputs.find_spec", lambda name: None)


def test_a_user_is_the_unit_of_the_tests_and_a_case_that_of_the_figures():
    report = graphrec.benchmark(dataset=SHOP, models=MODELS, next=True, baseline="pop").report
    ease, pop = report["results"][:2]
    runs = [
        graphrec.train("ease", SHOP, next=True, half_life=0, trend=0),
        graphrec.train("pop", SHOP, next=True),
    ]
    assert ease["interval"]["hr@20"] == pytest.approx(runs[0].report["intervals"]["hr@20"])
    ours, theirs = (run.per_user() for run in runs)
    lead, weights = ours["hr@20"] - theirs["hr@20"], ours["cases"] / ours["cases"].mean()
    mean = np.average(lead, weights=weights)
    p = stats.ttest_1samp(mean + weights * (lead - mean), 0).pvalue
    assert p <= ease["p_against_baseline"]["hr@20"] * 1.0001 <= 2.001 * p  # Holm's, of two rows
    written = pd.read_csv(next(Path("bench").glob("*/per-user.csv")))
    assert written.filter(like="hr@20").stack().between(0, 1).all()

    (_, beside) = sheets(report)
    assert beside.rows[0][:2] == ["all", "hr@20"]
    assert beside.rows[0][beside.header.index("follows")] == figure(
        pop["baselines"]["follows"]["hr@20"]
    )


def test_another_question_reuses_no_run(in_process):
    for question in ({}, {"next": True}):
        graphrec.benchmark(dataset=SHOP, models="pop", cut="2024-01-02 12:00", **question)
    assert [task["model"] for task in in_process].count("pop") == 2


@pytest.mark.parametrize("question", [{}, {"next": True}])
def test_folds_pool_the_visited_and_the_unvisited_items(question):
    given = {"target": "buy", "horizon": "8h", **question}
    report = graphrec.benchmark(dataset=SHOP, models="pop", folds=2, **given).report
    result = report["results"][0]
    folds = [graphrec.train("pop", SHOP, cut=cut, **given) for cut in result["protocol"]["folds"]]
    parts = [run.report["metrics_by_familiarity"]["unvisited"] for run in folds]
    pooled = np.average([part["hr@20"] for part in parts], weights=[p["users"] for p in parts])
    assert result["metrics_by_familiarity"]["unvisited"]["hr@20"] == pytest.approx(pooled)
    each = [fold["metrics"]["hr@20"] for fold in result["folds"]]
    assert each == pytest.approx([run.metrics["hr@20"] for run in folds])
    beside = sheets(report)[1]
    assert "visited" in beside.header
    assert "unvisited" in [row[0] for row in beside.rows]


@pytest.mark.parametrize("question", [{"target": "buy"}, {"next": True}, {"split": "last"}])
def test_tune_and_bench_validate_on_the_question(question):
    pytest.importorskip("optuna")
    log = SHOP.drop(columns="time")
    found = graphrec.tune("ease", log, trials=2, out="best.toml", **question)
    bench = graphrec.benchmark(dataset=log, models="ease", validate=True, **question)
    (result,) = bench.report["results"]
    watched = "recall@20" if "target" in question else "ndcg@20"
    assert found["defaults"] == pytest.approx(result["metrics"][watched])
