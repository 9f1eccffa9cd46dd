"""A saved run with a `target`, or for the `next` event, gives the lists that it was measured on."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import graphrec
from commands import call
from graphrec.serving.quick import quick_list
from small_logs import steps, with_views

LOG = steps()
BROWSERS = pd.DataFrame({"user": list("aabb"), "item": ["i20", "i21", "i21", "i22"]})
SHOP = pd.concat([BROWSERS.assign(event="view", time=LOG["time"][0]), with_views(LOG)])
PAIRS = SHOP.drop(columns="time").drop_duplicates(["user", "item"])
TEST = pd.DataFrame({"user": ["a", "b", "u20"], "item": ["i21", "i30", "i40"], "event": "buy"})


def listed(rows):
    return rows.groupby("user")["item"].agg(list).to_dict()


@pytest.mark.parametrize("model", ["mf", "ease"])
@pytest.mark.parametrize("weights", [{}, {"event_weight": "view=0.5"}])
def test_a_target_run_lists_what_it_was_scored_on(model, weights):
    settings = {"epochs": 2, "patience": 0} if model == "mf" else {}
    given = {"test": TEST, "target": "buy", "k": 50, "out": "run"}
    graphrec.train(model, PAIRS, **given, **settings, **weights)
    run = graphrec.load("run")
    rows = run.recommend(k=50)
    train, _, test = run.split()
    assert sorted(train.to_numpy()[:, [0, 1, -1]].tolist()) == sorted(PAIRS.to_numpy().tolist())
    found = graphrec.score(rows, train=train, test=test, target="buy", k=50)["metrics"]
    assert found == pytest.approx(run.metrics)

    assert rows[rows["user"] == "a"]["fallback"].tolist() == [not weights] * 50
    assert np.isnan(run.predict(TEST)["score"]).tolist() == [not weights] * 2 + [False]
    assert listed(rows) == listed(run.recommend(k=50, reasons=True))  # which is made one by one
    for user in ("a", "u20"):
        bought = PAIRS[(PAIRS["user"] == user) & (PAIRS["event"] == "buy")]["item"]
        assert {*run.recommend(user, k=99)["item"]} == {*PAIRS["item"]} - {*bought}
        printed = json.loads(call(f"recommend run --user {user} --k 50 --json").stdout)
        assert [row["item"] for row in printed] == listed(rows)[user]
    if model == "ease":
        own = PAIRS[(PAIRS["user"] == "u20") & ((PAIRS["event"] == "buy") | bool(weights))]
        why = run.explain("u20", "i40")
        assert {each["item"] for each in why.contributions} == {*own["item"]}
        assert why.remainder == pytest.approx(0, abs=1e-5)


def test_a_new_test_has_its_own_figures_by_familiarity():
    run = graphrec.train("itemknn", PAIRS, test=TEST, target="buy")
    assert list(run.report["metrics_by_familiarity"]) == ["visited", "unvisited"]
    with_a_view = pd.concat([TEST[1:], TEST[:1].assign(event="view", item="i40")])
    for test in (with_a_view, TEST[1:].drop(columns="event")):
        report = run.evaluate(test)
        assert list(report["metrics_by_familiarity"]) == ["unvisited"]
        assert report["protocol"]["users"] == 2


@pytest.mark.parametrize("model", ["mf", "ease"])
@pytest.mark.parametrize("target", [{}, {"target": "buy"}])
def test_the_validation_event_is_a_users_first_fresh_one(model, target):
    settings = {"epochs": 2, "patience": 0} if model == "mf" else {}
    log = PAIRS if target else PAIRS.drop(columns="event")
    given = {"split": "last", "refit": False, "k": 5, "out": "run"}
    graphrec.train(model, log, **given, **settings, **target)
    run = graphrec.load("run")
    rows, test = run.recommend(k=5), run.split().test.drop_duplicates("user")
    hits = rows.merge(test, on=["user", "item"]).set_index("user")["rank"]
    measured = run.per_user().set_index("user")["mrr@5"]
    if model == "ease":  # where it scores every item 0, the fallback is served instead
        silent = rows[rows["fallback"]]["user"]
        hits, measured = (each.drop(silent, errors="ignore") for each in (hits, measured))
    assert (1 / hits).to_dict() == pytest.approx(measured[measured > 0].to_dict())
    assert len(hits) > 3

    own = rows[rows["user"] == "u20"]
    assert quick_list(Path("run"), "u20", 5) is None
    assert run.recommend("u20", k=5)["item"].tolist() == own["item"].tolist()
    assert run.predict(own[["user", "item"]])["score"].tolist() == own["score"].tolist()


def test_a_history_counts_in_its_order_with_its_repeats():
    run = graphrec.train("again", LOG, next=True, repeats=True)
    for history, first in (("i30 i31", "i31"), ("i31 i30", "i30"), ("i30 i30 i31", "i30")):
        assert run.recommend(history=history.split(), k=1)["item"].tolist() == [first]


@pytest.mark.parametrize("question", [{}, {"next": True}, {"split": "last"}])
def test_a_target_run_forgets_a_user_and_goes_back(question):
    given = {"target": "buy", "half_life": 0, "trend": 0, **question}
    graphrec.train("ease", SHOP[:-60], **given, out="run")
    SHOP[-60:].to_csv("new.csv", index=False)
    assert "buy interactions" in call("update run --dataset new.csv --forget-user u20").stdout
    assert "metrics_by_familiarity" in graphrec.load("run").report["update"]["predating"]
    fresh = graphrec.train("ease", SHOP[:-60].query("user != 'u20'"), **given)
    back = graphrec.rollback("run")
    assert back.recommend("u20")["fallback"].all()
    ours, theirs = (run.recommend(k=3).query("not fallback") for run in (back, fresh))
    assert listed(ours) == listed(theirs)


def test_load_split_has_the_kinds_and_the_order():
    train, _, test = graphrec.load_split(PAIRS, test=TEST, target="buy", next=True)
    counts = PAIRS["event"].value_counts()
    assert train["interacts"].num_edges == train["buy"].num_edges == counts["buy"]
    assert (train["view"].num_edges, test["interacts"].num_edges) == (counts["view"], 3)
    assert train["next"].edge_weight.sum() == len(PAIRS) - PAIRS["user"].nunique()


def test_live_baselines_know_the_validation_events_as_a_live_model_does():
    run = graphrec.train("trending", LOG, next=True, fractions="6:2:2", refit=False, k=5)
    baseline = run.report["baselines"]["trending"]
    assert baseline["hr@5"] == pytest.approx(run.metrics["hr@5"], abs=0.02)
    assert run.evaluate()["baselines"]["trending"] == pytest.approx(baseline)
