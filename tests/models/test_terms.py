"""The trend term, and the scores of items that nobody has had."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import HeteroData

import graphrec
from graphrec.core.features.terms import Vocabulary
from small_logs import seasons, titles

LOG = seasons()
QUICK = {"epochs": 8, "patience": 0, "half_life": 0}


def scores(run, user):
    rows = run.recommend(user, k=1000, include_seen=True)
    return rows.set_index("item")["score"].sort_index().astype(float)


def test_the_trend_adds_each_items_lift_in_units_of_the_users_spread():
    plain, run = (graphrec.train("ease", LOG, half_life=0, trend=weight) for weight in (0, 2))
    days, discount = map(
        run.report["training"]["chosen"].get, ("trend_half_life", "trend_discount")
    )
    ages = (LOG["time"].max() - LOG["time"]) / pd.Timedelta("1D")
    lately, ever = (0.5 ** (ages / days)).groupby(LOG["item"]).sum(), LOG.groupby("item").size()
    lift = np.log1p(lately / lately.mean()) - discount * np.log1p(ever / ever.mean())
    before = scores(plain, "u1")
    np.testing.assert_allclose(scores(run, "u1"), before + 2 * lift * before.std(ddof=0), atol=1e-5)


def test_validation_uses_time_where_it_helps():
    plain, timed = (
        graphrec.train("ease", LOG, horizon="20d", **given)
        for given in ({"half_life": 0, "trend": 0}, {})
    )
    assert timed.report["training"]["chosen"]["trend"] > 0
    assert timed.metrics["ndcg@20"] > 1.2 * plain.metrics["ndcg@20"]


def test_validation_may_choose_no_trend():
    """Users go on to the items of their aisle that were least often had of late."""
    rows = [(u, f"{u % 4}-{(u + day) % 8}", day) for day in range(6) for u in range(160)]
    rows += [(f"passer {n}", f"fad-{n % 30}", 4.5) for n in range(900)]
    log = pd.DataFrame(rows, columns=["user", "item", "time"])
    log["time"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(log["time"], "D")
    log.loc[len(log)] = [0, "last", pd.Timestamp("2024-01-07")]
    run = graphrec.train("itemknn", log, cut="2024-01-07", repeats=True, validate=True)
    assert run.report["training"]["chosen"]["trend"] == 0
    assert "trend" not in run.explain(0, "0-1").signals


def test_a_random_split_uses_no_times_unasked():
    report = graphrec.train("ease", LOG, split="random").report
    assert (report["settings"]["half_life"], report["settings"]["trend"]) == (0, 0)
    with pytest.raises(graphrec.GraphrecError, match="half_life` needs times"):
        graphrec.train("ease", LOG[["user", "item"]], half_life=3)


@pytest.mark.parametrize("model", ["lightgcn", "als"])
def test_vectors_explanations_and_a_reopened_run_give_the_score(model):
    quick = {"epochs": 2, "dim": 8, "half_life": -1, "trend": 1.5, "out": "run"}
    run = graphrec.train(model, LOG, item_features=titles(2), weight_col="amount", **quick)
    expected = scores(run, "u1")
    pd.testing.assert_series_equal(scores(graphrec.load("run"), "u1"), expected)

    run.export("vectors", index=False)
    users, items = (
        pd.DataFrame(
            np.load(f"vectors/{side}_vectors.npy"),
            json.loads(Path(f"vectors/{side}_ids.json").read_text()),
        )
        for side in ("user", "item")
    )
    np.testing.assert_allclose((items @ users.loc["u1"]).sort_index(), expected, atol=1e-4)
    for item in ("yarn-20", "yarn-26"):
        why = run.explain("u1", item)
        assert sum(why.signals.values()) == pytest.approx(expected[item], abs=1e-4)
        assert why.signals["trend"] != 0 or item == "yarn-26"


def test_a_cold_item_scores_the_ridge_regression_of_the_others():
    run = graphrec.train("ease", LOG, item_features=titles(2), split="random")
    ids = graphrec.Ids(pd.Index(run.graph["item"].ids), titles(2).set_index("item"))
    terms, found = Vocabulary(ids).vectors.toarray().astype(float), scores(run, "u1")[ids.text]
    warm = found.index.isin(LOG["item"])
    mean, known = found[warm].mean(), terms[warm]
    ridge = np.linalg.solve(
        known.T @ known + 2.5 * np.eye(terms.shape[1]), known.T @ (found[warm] - mean)
    )
    assert (~warm).sum() == 8
    np.testing.assert_allclose(found[~warm], mean + terms[~warm] @ ridge, atol=1e-5)


@pytest.mark.parametrize("model", ["auto", "lightgcn", "ngcf", "two-tower"])
def test_an_item_that_is_only_in_the_table_is_recommended_and_compared(model):
    quick = {"steps": 50, "cases": 100} if model == "auto" else QUICK
    run = graphrec.train(model, LOG, item_features=titles(1), split="random", **quick)
    new = [f"{aisle}-25" for aisle in ("tea", "yarn", "tent", "vinyl")]
    best = run.recommend([f"u{n}" for n in range(40)], k=1, allow=new)["item"]
    assert (best == new * 10).mean() > 0.9
    assert run.similar("tea-25", k=3)["item"].str.startswith("tea").all()
    from_warm = run.similar("tea-3", k=200)["item"]
    assert from_warm[from_warm.isin(new)].tolist()[0] == "tea-25"


def test_features_live_on_the_nodes_of_a_graph(caplog):
    graph = HeteroData()
    graph["user", "buys", "item"].edge_index = torch.tensor(
        [(user, user % 2 * 5 + n) for user in range(20) for n in range(4) if n != user % 3]
    ).T
    graph["item"].x = torch.eye(2).repeat_interleave(5, 0)
    run = graphrec.train("itemknn", graph)
    assert run.recommend([0, 1], k=1, allow=[4, 9])["item"].tolist() == ["4", "9"]
    assert "item.x" not in caplog.text
    assert "x" in graph["item"]
    again = graphrec.train("itemknn", run.graph)
    pd.testing.assert_frame_equal(again.recommend([0, 1]), run.recommend([0, 1]))
