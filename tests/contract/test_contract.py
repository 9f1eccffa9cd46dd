"""What holds for every model. Tests in one file share a process, and so its trained runs."""

import json
from pathlib import Path

import faiss
import numpy as np
import pandas as pd
import pytest

import graphrec
from graphrec.models.registry import MODELS
from helpers import frame

IMPERSONAL = {"pop", "trending", "again", "lr"}  # they order new items alike for everyone
ENCODERS = {"ngcf", "lightgcn", "lrgccf", "sgl", "simgcl", "xsimgcl", "ncl"}
WITH_VECTORS = ENCODERS | {
    "mf",
    "gmf",
    "two-tower",
    "directau",
    "ultragcn",
    "lightgcl",
    "mbcgcn",
    "srgnn",
    "sasrec",
    "als",
    "eals",
}
WITH_EXPLANATIONS = ENCODERS | {"gfcf", "chebycf", "hybrid", "itemknn", "ease", "als", "eals"}
WITH_EXPLANATIONS |= {"auto", "srgnn", "sasrec"}


@pytest.fixture(params=MODELS)
def run(request, trained):
    return trained(request.param)


def name_of(run):
    return run.report["model"]


def cluster(item):
    return item.split("-")[0]


def test_it_learns_the_planted_tastes(run):
    gain = run.metrics["recall@20"] / run.report["baselines"]["popularity"]["recall@20"]
    assert gain < 2 if name_of(run) in IMPERSONAL else gain > 3


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        *((model, {"loss": "log"}) for model in ("ngcf", "lightgcn", "mf")),
        *((model, {"loss": "bpr"}) for model in ("gmf", "mlp", "neumf", "two-tower", "deepfm")),
        *((model, {"loss": "softmax"}) for model in ("ngcf", "mf", "gmf", "two-tower", "xsimgcl")),
        ("lightgcn", {"loss": "softmax", "rank_by": "dot", "second_temperature": 0.9}),
        *((model, {"loss": loss}) for model in ("mf", "lightgcn") for loss in ("ccl", "slk")),
        ("mf", {"loss": "hinge"}),
        ("mf", {"loss": "squared", "biases": True}),
        ("gmf", {"hops": 2}),
        ("fm", {"hops": 2}),
        ("mlp", {"hops": 1, "encoder": "ngcf"}),
        ("neumf", {"hops": 2, "encoder": "ngcf"}),
        ("neumf", {"pretrain": False}),
    ],
)
def test_heads_losses_and_hops_combine(shop, model, settings):
    quick = {"epochs": 8, "dim": 16, "patience": 0, "refit": False}
    run = graphrec.train(model, shop, out="run", **quick, **settings)
    assert run.metrics["recall@20"] > 3 * run.report["baselines"]["popularity"]["recall@20"]
    assert graphrec.load("run").recommend().equals(run.recommend())
    if settings.get("hops") and model != "fm":
        assert run.explain("u1", "yarn-0").exact == (model == "gmf")


def test_saved_and_loaded_it_gives_the_same_lists(run):
    run.save("run")
    assert graphrec.load("run").recommend().equals(run.recommend())


def test_a_batch_equals_single_calls(run):
    everyone = run.recommend(k=5)
    for user in ("u0", "u77", "u199"):
        alone, together = run.recommend(user, k=5), everyone[everyone["user"] == user]
        assert alone["item"].tolist() == together["item"].tolist()
        np.testing.assert_allclose(alone["score"], together["score"], atol=1e-4)


def test_a_history_brings_more_of_its_cluster(run):
    history = ["yarn-1", "yarn-7", "yarn-13"]
    found = run.recommend(history=history, k=10)
    assert len(found) == 10
    assert not found["fallback"].any()
    assert not set(history) & set(found["item"])
    if name_of(run) not in IMPERSONAL:
        assert sum(cluster(item) == "yarn" for item in found["item"]) >= 7


def test_similar_items_share_a_cluster(run):
    if name_of(run) in IMPERSONAL:
        with pytest.raises(graphrec.GraphrecError, match="does not relate items"):
            run.similar("yarn-1")
        return
    found = run.similar("yarn-1", k=10)
    assert "yarn-1" not in found["item"].tolist()
    assert found["score"].is_monotonic_decreasing
    assert sum(cluster(item) == "yarn" for item in found["item"]) >= 7


def test_an_explanation_covers_the_users_items_and_the_recommended_score(run, shop):
    best = run.recommend("u3", k=1).iloc[0]
    if name_of(run) not in WITH_EXPLANATIONS:
        with pytest.raises(graphrec.GraphrecError, match="cannot be traced"):
            run.explain("u3", best["item"])
        return
    found = run.explain("u3", best["item"])
    assert found.score == pytest.approx(best["score"], abs=1e-5)
    assert {each["item"] for each in found.contributions} == set(shop[shop["user"] == "u3"]["item"])
    assert cluster(found.contributions[0]["item"]) == cluster(best["item"])
    weights = found.to_networkx().in_degree(("item", best["item"]), weight="weight")
    assert weights == pytest.approx(found.score)
    with pytest.raises(graphrec.GraphrecError, match="no user 'nobody'"):
        run.explain("nobody", best["item"])


def test_exported_vectors_give_the_runs_own_lists(run):
    if name_of(run) not in WITH_VECTORS:
        with pytest.raises(graphrec.GraphrecError, match="no vectors"):
            run.export("out")
        return
    summary = run.export("out")
    users, items = (np.load(f"out/{kind}_vectors.npy") for kind in ("user", "item"))
    user_ids, item_ids = (
        json.loads(Path(f"out/{k}_ids.json").read_text()) for k in ("user", "item")
    )
    exact = np.argsort(-(users @ items.T), axis=1)[:, :20]
    expected = run.recommend(user_ids[5], include_seen=True)
    numbers = [item_ids.index(item) for item in expected["item"]]
    np.testing.assert_allclose(items[numbers] @ users[5], expected["score"], atol=1e-5)
    np.testing.assert_allclose(items[exact[5]] @ users[5], expected["score"], atol=1e-5)

    found = faiss.read_index("out/items.faiss").search(users, 20)[1]
    recall = np.mean([np.isin(a, b).mean() for a, b in zip(exact, found, strict=True)])
    assert summary["index"]["recall"] == pytest.approx(recall, abs=0.002)
    with pytest.raises(graphrec.GraphrecError, match="overwrite=True"):
        run.export("out")


@pytest.mark.parametrize("model", MODELS)
def test_every_model_learns_new_users_and_items(trained, model):
    old = trained(model)
    new = pd.concat([frame("ann:a-new,tea-0,tea-1,tea-2"), frame("u0:a-new u8:a-new u16:a-new")])
    new = new.assign(event="buy") if old.report["protocol"].get("target") else new
    before = old.recommend("u0")
    run = graphrec.update(old, new.assign(time="2025-01-01"), out="run")
    for side, added in (("user", "ann"), ("item", "a-new")):
        assert list(run.graph[side].ids) == [*old.graph[side].ids, added]
    rows = graphrec.load("run").recommend("ann", k=999)
    pd.testing.assert_frame_equal(rows, run.recommend("ann", k=999))
    assert not rows["fallback"].any()
    assert "a-new" not in set(run.recommend("u0", k=999)["item"])
    if model in ("lightgcn", "ngcf", "mf", "als", "ease", "hybrid", "auto"):
        assert rows["item"][:5].str.startswith("tea").all()
    pd.testing.assert_frame_equal(old.recommend("u0"), before)


@pytest.mark.parametrize("model", MODELS)
def test_every_model_gives_reasons_takes_a_basket_and_scores_pairs(trained, shop, model):
    run, own = trained(model), set(shop.query("user == 'u1'")["item"])
    before = run.recommend("u1", k=5, reasons=True)
    assert set(before["reason"]) <= {"because", "trending", ""}
    assert set(before["reason_item"]) <= {*own, ""}

    basket = [before["item"][0], "tent-1"]
    after = run.recommend("u1", k=5, history=basket, reasons=True)
    assert (len(after), set(after["user"])) == (5, {"u1"})
    assert not set(after["item"]) & {*own, *basket}
    assert set(after["reason_item"]) <= {*own, *basket, ""}

    scores = run.predict(before[["user", "item"]][::-1])["score"]
    if model not in ("lr", "fm", "wide-deep", "deepfm"):
        np.testing.assert_allclose(scores, before["score"][::-1], rtol=1e-4, atol=1e-5)
