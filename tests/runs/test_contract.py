"""What holds for every model in the table."""

import json
from pathlib import Path

import faiss
import numpy as np
import pytest

import graphrec
from graphrec.models.table import MODELS

WITHOUT_VECTORS = {"pop"}
WITHOUT_EXPLANATIONS = {"pop", "mf"}


@pytest.fixture(params=MODELS)
def run(request, trained):
    return trained(request.param)


def name_of(run):
    return run.report["model"]


def cluster(item):
    return int(item.split("-")[1]) % 6


def test_it_learns_the_planted_tastes(run):
    gain = run.metrics["recall@20"] / run.report["baselines"]["popularity"]["recall@20"]
    assert gain == 1 if name_of(run) == "pop" else gain > 1.2


@pytest.mark.parametrize("model", ["ngcf", "lightgcn", "mf"])
def test_it_learns_with_the_log_loss(shop, model):
    report = graphrec.train(model, shop, loss="log", epochs=12, dim=16, refit=False).report
    assert report["metrics"]["recall@20"] > 1.2 * report["baselines"]["popularity"]["recall@20"]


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
    if name_of(run) != "pop":
        assert sum(cluster(item) == 1 for item in found["item"]) >= 7


def test_similar_items_share_a_cluster(run):
    if name_of(run) in WITHOUT_VECTORS:
        with pytest.raises(graphrec.GraphrecError, match="no vectors"):
            run.similar("yarn-1")
        return
    found = run.similar("yarn-1", k=10)
    assert "yarn-1" not in found["item"].tolist()
    assert found["score"].is_monotonic_decreasing
    assert sum(cluster(item) == 1 for item in found["item"]) >= 7


def test_an_explanation_covers_the_users_items_and_the_recommended_score(run, shop):
    best = run.recommend("u3", k=1).iloc[0]
    if name_of(run) in WITHOUT_EXPLANATIONS:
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
    if name_of(run) in WITHOUT_VECTORS:
        with pytest.raises(graphrec.GraphrecError, match="no vectors"):
            run.export("out")
        return
    summary = run.export("out")
    users, items = (np.load(f"out/{kind}_vectors.npy") for kind in ("user", "item"))
    user_ids, item_ids = (
        json.loads(Path(f"out/{k}_ids.json").read_text()) for k in ("user", "item")
    )
    exact = np.argsort(-(users @ items.T), axis=1)[:, :20]
    expected = run.recommend(user_ids[5], include_seen=True)["item"].tolist()
    assert [item_ids[number] for number in exact[5]] == expected

    found = faiss.read_index("out/items.faiss").search(users, 20)[1]
    recall = np.mean([np.isin(a, b).mean() for a, b in zip(exact, found, strict=True)])
    assert summary["index"]["recall"] == pytest.approx(recall, abs=0.002)
    with pytest.raises(graphrec.GraphrecError, match="--overwrite"):
        run.export("out")
