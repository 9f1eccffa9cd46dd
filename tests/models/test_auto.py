import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import graphrec
from commands import call
from graphrec.core.query import HistoryIndex
from graphrec.models.auto import scorer
from graphrec.models.auto.candidates import CandidateGenerator
from graphrec.models.auto.ranker import Ranker
from graphrec.models.auto.retrievers import NeighborTable, WeightedHistories
from graphrec.models.auto.signals import Signals
from helpers import CPU, build, fit_context, frame, read
from small_logs import seasons, titles

LOG, QUICK = seasons(), {"steps": 100, "cases": 300}


@pytest.fixture(scope="module")
def run():
    return graphrec.train("auto", LOG, item_features=titles(1), horizon="15d", **QUICK)


def test_it_beats_the_trend_and_the_graph_where_both_matter(run):
    graph = graphrec.train("ease", LOG, horizon="15d", half_life=0, trend=0).metrics["ndcg@20"]
    assert run.metrics["ndcg@20"] > 1.2 * graph
    assert run.metrics["ndcg@20"] > 1.2 * run.report["baselines"]["trending"]["ndcg@20"]
    chosen = run.report["training"]["chosen"]
    assert chosen["ranking"] == "blend"
    assert chosen["blend_ndcg"] > chosen["best_signal_ndcg"]


def test_a_blend_that_loses_on_validation_gives_way_to_its_best_signal(monkeypatch):
    monkeypatch.setattr(Ranker, "fit", lambda self, *_: self.linear.fill_(-1))
    LOG.to_csv("log.csv", index=False)
    result = call("train auto --dataset log.csv --horizon 15d --set cases=50 --out run")
    report = graphrec.load("run").report
    chosen = report["training"]["chosen"]
    assert chosen["ranking"] == chosen["best_signal"]
    assert f"Chose only '{chosen['best_signal']}'" in result.stdout
    assert report["metrics"]["ndcg@20"] > report["baselines"]["popularity"]["ndcg@20"]


def test_it_works_without_times(trained):
    report = trained("auto").report
    assert report["metrics"]["recall@20"] > 0.9 > report["baselines"]["popularity"]["recall@20"]


def test_it_works_on_a_log_that_is_too_small_to_learn_from():
    run = graphrec.train("auto", frame("u:a,b v:a,b,c w:d"))
    assert run.recommend("u", k=1)["item"].tolist() == ["c"]


def test_the_latest_items_of_a_history_count_most(run):
    early, late = (
        run.recommend(history=history, k=200).set_index("item")["score"]
        for history in (["yarn-22", "tea-22"], ["tea-22", "yarn-22"])
    )
    assert late["yarn-23"] - late["tea-23"] > early["yarn-23"] - early["tea-23"]


def test_an_explanation_adds_up_by_signal_and_by_item(run):
    for item in (run.recommend("u1", k=1)["item"][0], "tea-0", "yarn-25"):
        why = run.explain("u1", item)
        assert sum(why.signals.values()) == pytest.approx(why.score, abs=1e-3)
        parts = sum(each["value"] for each in why.contributions)
        assert parts + why.remainder == pytest.approx(why.score, abs=1e-4)
    why = run.explain("u1", run.recommend("u1", k=1)["item"][0])
    assert {"ease", "trending"} <= why.signals.keys()
    assert why.contributions[0]["item"].startswith("yarn")


def test_its_retrievers_are_the_dense_formulas():
    rows = read(LOG).rows
    signals = Signals(rows, table_items=1000)
    signals.fit(rows)
    query = HistoryIndex(rows, CPU).query(torch.arange(9))
    retrieved = CandidateGenerator(signals, query, repeats=False).retrieved
    ratings = np.zeros((len(rows.users), len(rows.items)))
    ratings[rows.user, rows.item] = 1
    scaled = ratings / np.sqrt(np.outer(ratings.sum(1), ratings.sum(0)))
    walked = ratings[:9] @ scaled.T @ scaled
    np.testing.assert_allclose(retrieved["walk, whole"], walked, atol=1e-5)

    gram = ratings.T @ ratings
    penalty = 5 * gram.diagonal().mean() + 1e-3 * gram.max()
    inverse = np.linalg.inv(gram + penalty * np.eye(len(gram)))
    regressed = ratings[:9] @ (np.eye(len(gram)) - inverse / inverse.diagonal())
    reach = signals.table("ease").reach
    np.testing.assert_allclose(retrieved["ease, whole"], regressed[:, reach], atol=1e-5)


@pytest.mark.parametrize("name", ["walk", "recent walk", "ease", "follows"])
def test_a_retrievers_short_cuts_give_what_the_whole_product_does(name, monkeypatch):
    rows = read(LOG).rows
    signals, items = Signals(rows, table_items=30), torch.arange(len(rows.items))
    signals.fit(rows)
    retriever = signals.retriever(name)
    whole = retriever(WeightedHistories.of_single(items))
    targets = retriever.reach if isinstance(retriever, NeighborTable) else items
    torch.testing.assert_close(retriever.between(items, targets), whole.T)
    monkeypatch.setattr("graphrec.models.auto.retrievers._PUSH_COST", 0)
    row, item, weight = map(torch.tensor, ([0, 0], [3, 40], [1.0, 2.0]))
    alone = retriever(WeightedHistories(row, item, weight, 1))
    torch.testing.assert_close(alone[0], whole[3] + 2 * whole[40])


def test_no_tensor_is_as_large_as_users_by_items(monkeypatch):
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            found = function(*args, **(kwargs or {}))
            if isinstance(found, torch.Tensor) and found.layout == torch.strided:
                self.size = max(self.size, found.numel())
            return found

    monkeypatch.setattr(scorer, "_SCORES_IN_A_BLOCK", 500_000)
    rows = graphrec.Events.from_ids(*np.random.default_rng(0).integers(3000, size=(2, 12_000)))
    with Largest() as largest:
        build("auto", rows, steps=1, cases=1, candidates=20, table_items=100).fit(
            rows, fit_context()
        )
    assert 0 < largest.size < 3000 * 3000 / 8
