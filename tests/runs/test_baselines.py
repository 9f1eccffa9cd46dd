"""`repeats`, and the simple lists that stand beside each result and serve unknown users."""

import logging

import numpy as np
import pandas as pd
import pytest

import graphrec
from small_logs import frame, seasons

LOG, CUT = seasons(), "2024-06-15"
PAST, FUTURE = LOG[LOG["time"] < CUT], LOG[LOG["time"] >= CUT]


@pytest.mark.parametrize("repeats", [False, True])
def test_the_figure_is_that_of_the_lists_that_the_run_gives(repeats):
    graphrec.train("ease", LOG, cut=CUT, repeats=repeats, refit=False, k=5, out="run")
    run = graphrec.load("run")
    had, wanted = (rows.groupby("user")["item"].agg(set) for rows in (PAST, FUTURE))
    wanted = wanted if repeats else (wanted - had[wanted.index])[lambda sets: sets.map(len) > 0]
    rows = run.recommend(list(wanted.index), k=5)
    lists = rows.groupby("user")["item"].agg(set)
    recall = np.mean([len(lists[user] & items) / len(items) for user, items in wanted.items()])
    assert run.metrics["recall@5"] == pytest.approx(recall)
    assert run.evaluate()["metrics"] == run.metrics
    assert run.report["protocol"]["repeats"] is repeats
    if repeats:
        seen = [item in had[user] for user, item in zip(rows["user"], rows["item"], strict=True)]
        assert rows.iloc[:, -1].tolist() == rows["seen"].tolist() == seen
    else:
        assert "seen" not in run.recommend("u1", include_seen=True)


def test_many_repeats_point_to_the_flag(caplog, shop):
    caplog.set_level(logging.INFO)
    graphrec.train("pop", shop)
    graphrec.train("pop", LOG, repeats=True)
    assert "repeat an item" not in caplog.text
    graphrec.train("pop", LOG)
    share = LOG.duplicated(["user", "item"]).mean()
    assert f"{share:.0%} of the rows repeat an item" in caplog.text


@pytest.mark.parametrize(
    "data", [{"dataset": LOG, "cut": CUT}, {"dataset": PAST, "test": FUTURE}], ids=["cut", "test"]
)
def test_the_baselines_have_the_figures_of_their_models(data):
    beside = graphrec.train("pop", repeats=True, **data).report["baselines"]
    for name in ("trending", "again"):
        own = graphrec.train(name, repeats=True, **data).metrics
        assert beside[name] == pytest.approx({key: own[key] for key in beside[name]})
    assert "again" not in graphrec.train("pop", **data).report["baselines"]


def test_again_lists_the_most_frequent_then_the_latest_then_the_trending():
    log = frame("u:a,b,b,c v:d,e,e").assign(time=pd.date_range("2024-01-01", periods=7))
    run = graphrec.train("again", log, test=frame("u:a"), repeats=True, half_life=1)
    assert run.recommend("u")["item"].tolist() == list("bcaed")


def test_an_unknown_user_gets_trending():
    theirs = graphrec.train("ease", LOG, cut=CUT).recommend("nobody")
    trending = graphrec.train("trending", LOG, cut=CUT).recommend("u1", include_seen=True)
    assert theirs["item"].tolist() == trending["item"].tolist()
    assert theirs["fallback"].all()


def test_an_unknown_user_with_features_gets_their_segments_list():
    people = pd.DataFrame({"user": [f"u{n}" for n in range(154)]})
    people["town"] = [f"town {n % 4}" for n in range(154)]
    graphrec.train("ease", LOG, user_features=people, out="run")
    run = graphrec.load("run")
    rows = run.recommend(["u152", "u153", "nobody"], k=2)
    assert rows["item"].str.split("-").str[0].tolist()[:4] == ["tea", "tea", "yarn", "yarn"]
    assert rows["fallback"].all()
    assert run.recommend("u153", k=2)["item"].tolist() == rows["item"].tolist()[2:4]
