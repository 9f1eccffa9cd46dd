"""Folds, segments, the baselines' rows, and what a table says besides accuracy."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import graphrec
from small_logs import frame, seasons

pytestmark = pytest.mark.usefixtures("in_process")

LOG = seasons().assign(town=lambda log: "town " + log["user"].str[-1])


def rows(**given):
    return {row["label"]: row for row in graphrec.benchmark(**given).report["results"]}


@pytest.mark.usefixtures("with_plots")
def test_folds_pool_the_users_of_each_window_and_name_an_empty_one():
    log = LOG[~LOG["time"].between("2024-06-08", "2024-06-15")]
    log.to_csv("log.csv", index=False)
    window = {"dataset": "log.csv", "horizon": "7d", "repeats": True}
    found = rows(models="pop", folds=3, cut="2024-06-01", **window)
    assert list(found) == ["pop", "trending", "again"]

    runs = [graphrec.train("pop", cut=cut, **window) for cut in ("2024-06-01", "2024-06-15")]
    users = [run.report["protocol"]["users"] for run in runs]
    each = [run.metrics["ndcg@20"] for run in runs]
    pop = found["pop"]
    assert [fold["metrics"]["ndcg@20"] for fold in pop["folds"]] == pytest.approx(each)
    assert pop["metrics"]["ndcg@20"] == pytest.approx(np.average(each, weights=users))
    page = Path("bench/log/results.html").read_text("utf-8")
    assert "nothing to score: 2024-06-08" in page
    assert "Accuracy in each fold" in page

    cases = pd.read_csv("bench/log/per-user.csv")
    values = cases.pivot(index=["fold", "user"], columns="label")["recall@20"]
    by_user = values.groupby("user").mean()
    p = stats.ttest_rel(by_user["pop"], by_user[values.mean().idxmax()]).pvalue
    assert len(values) == sum(users)
    assert p <= pop["p_value"]["recall@20"] <= 3.001 * p  # Holm, over three pairs


@pytest.mark.parametrize("given", [{"folds": 2}, {"folds": 0, "horizon": "1d"}])
def test_folds_need_a_number_and_a_length(given):
    with pytest.raises(graphrec.UsageError, match="folds"):
        rows(dataset=LOG, models="pop", **given)


@pytest.mark.parametrize("place", ["log", "user features"])
def test_a_segment_has_the_mean_of_its_users(place):
    LOG.drop(columns=[] if place == "log" else "town").to_csv("log.csv", index=False)
    towns = LOG.groupby("user", as_index=False)["town"].first()
    features = None if place == "log" else towns
    found = rows(dataset="log.csv", models="pop", segment_by="Town", user_features=features)
    cases = pd.read_csv("bench/log/per-user.csv").query("label == 'pop'").merge(towns)
    figures = {each["value"]: each["metrics"]["recall@20"] for each in found["pop"]["segments"]}
    assert figures == pytest.approx(cases.groupby("town")["recall@20"].mean().to_dict())
    with pytest.raises(graphrec.UsageError, match="'age' is neither"):
        rows(dataset="log.csv", models="pop", segment_by="age", user_features=features)


def test_novelty_and_diversity_follow_their_definitions():
    train = frame("u1:a,b,c u2:a,b u3:a,c u4:a,d u5:d,e u6:e")
    metrics = rows(dataset=train, test=frame("u6:a"), models="pop", k=3)["pop"]["metrics"]
    buyers = [set(train["user"][train["item"] == item]) for item in "abc"]
    cosines = [len(a & b) / (len(a) * len(b)) ** 0.5 for a, b in combinations(buyers, 2)]
    assert metrics["diversity@3"] == pytest.approx(1 - np.mean(cosines))
    assert metrics["novelty@3"] == pytest.approx(-np.log2(np.array([5, 3, 3]) / 7).mean())
