import math

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import ndcg_score
from torch_geometric import metrics as pyg

import graphrec
from graphrec.core.query import HistoryIndex
from graphrec.evaluation.metrics import evaluate, user_metrics
from graphrec.evaluation.protocol import FullRanking
from graphrec.evaluation.ranking import best_items, rank
from graphrec.models.solved.pop import popularity
from graphrec.ops.pairs import PairSet
from helpers import CPU, FixedScores, build, events, frame


def pair_set(table):
    return PairSet.of(table.nonzero().T, *table.shape)


def measure(known, held, scores, k=20):
    past = HistoryIndex(events(known), CPU)
    protocol = FullRanking(past, events(held))
    baselines = {"popularity": graphrec.SharedScorer(popularity(past.events))}
    return protocol.measure(FixedScores(scores), past, [k], baselines).figures | protocol.facts


def figures_of(scores, seen, truth, ks):
    """The metrics of a table of scores, given tables of the seen and of the held-out pairs."""
    users, items = (graphrec.Ids(pd.RangeIndex(size).astype(str)) for size in seen.shape)
    past = HistoryIndex(graphrec.Events(users, items, *seen.nonzero().T.int()), CPU)
    scored = truth.any(1).nonzero().flatten()
    lists = rank(FixedScores(scores), past, scored, max(ks), pair_set(seen))
    return evaluate(lists, len(scored), pair_set(truth), seen.sum(0), ks).metrics()


def test_ndcg_divides_by_the_ideal_list_of_all_held_out_items():
    hits = torch.tensor([[True, False, False], [True, False, True]])
    ndcg = user_metrics(hits, torch.tensor([3, 3]), 3)["ndcg@3"]
    assert ndcg.tolist() == pytest.approx([0.469279, 0.703918], abs=1e-6)


def test_more_held_out_items_than_places():
    found = user_metrics(torch.tensor([[True, True]]), torch.tensor([5]), 2)
    assert [found[f"{name}@2"].item() for name in ("recall", "ndcg", "precision")] == [0.4, 1, 1]


def test_equal_scores_earn_what_chance_would():
    found = figures_of(torch.ones(100, 100), torch.zeros(100, 100), torch.eye(100), [20])
    assert found["recall@20"] == pytest.approx(0.2)


def test_an_empty_list_counts_and_a_user_without_truth_is_skipped():
    found = measure("u1:a u2:a,b u3:b", "u1:b u2:z", torch.zeros(3, 2))
    assert found["metrics"]["recall@20"] == 0.5
    assert (found["users"], found["skipped_users"]) == (2, 1)


def test_an_item_never_trained_on_is_a_reported_miss():
    found = measure("u1:b u2:a", "u1:a,z", torch.zeros(2, 2))
    assert (found["metrics"]["recall@20"], found["unknown_items"]) == (0.5, 1)


def test_new_users_are_scored_apart_by_the_fallback():
    found = measure("u1:a u2:a,b u3:c", "u1:c u9:a", [[0, 1, 0]] * 3, k=1)
    assert (found["users"], found["new_users"]) == (1, 1)
    assert (found["metrics"]["recall@1"], found["new_user_metrics"]["recall@1"]) == (0, 1)


def test_test_rows_that_were_trained_on_are_reported_and_not_scored(caplog):
    found = measure("u1:a u2:b", "u1:a,b", torch.zeros(2, 2))
    assert (found["already_seen"], found["metrics"]["recall@20"]) == (1, 1)
    graphrec.train("pop", frame("u1:a u2:b"), test=frame("u1:a,b"))
    assert "1 of 2 test interactions are also in the training data" in caplog.text


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_a_score_that_is_not_finite_is_an_error(bad):
    with pytest.raises(graphrec.GraphrecError, match="not finite"):
        best_items(torch.tensor([[1, bad, 3]]), 2)


def test_large_logits_keep_distinct_ranks():
    assert best_items(torch.tensor([[17.0, 18.0, 30.0]]), 3)[1].tolist() == [[2, 1, 0]]


@given(seed=st.integers(0, 1000), k=st.integers(1, 12))
def test_metrics_equal_those_of_pyg_and_scikit_learn(seed, k):
    torch.manual_seed(seed)
    scores, draw = torch.randn(15, 40), torch.rand(15, 40)
    seen, truth = draw < 0.2, draw > 0.85
    found = figures_of(scores, seen, truth, [k, 13])

    scored = truth.any(1)
    scores, truth = scores.masked_fill(seen, -99)[scored], truth[scored]
    assert found[f"ndcg@{k}"] == pytest.approx(ndcg_score(truth, scores, k=k))
    oracles = {
        "recall": pyg.LinkPredRecall(k),
        "ndcg": pyg.LinkPredNDCG(k),
        "precision": pyg.LinkPredPrecision(k),
        "hr": pyg.LinkPredHitRatio(k),
        "map": pyg.LinkPredMAP(k),
        "mrr": pyg.LinkPredMRR(k),
        "coverage": pyg.LinkPredCoverage(k, num_dst_nodes=40),
    }
    for name, oracle in oracles.items():
        oracle.update(scores.topk(k).indices, truth.nonzero().T)
        assert found[f"{name}@{k}"] == pytest.approx(oracle.compute().item(), abs=1e-6), name


def test_blocks_of_any_size_give_equal_metrics_from_one_propagation(monkeypatch):
    rows = events(" ".join(f"u{n}:i{n % 9},i{n % 7},i{n}" for n in range(30)))
    held = events(" ".join(f"u{n}:i{n % 5},i{29 - n}" for n in range(30)))
    protocol, model = FullRanking(HistoryIndex(rows, CPU), held), build("lightgcn", rows)
    scorer, found = model.scorer(), []
    monkeypatch.setattr("graphrec.ops.sparse.embedding_bag", None)  # any further hop would fail
    for users in (1, 7, 30):
        monkeypatch.setattr("graphrec.evaluation.ranking._SCORES_IN_A_BLOCK", 30 * users)
        found.append(protocol.figures(scorer, [5], protocol.users))
    assert found[0] == pytest.approx(found[1], abs=1e-12)
    assert found[0] == pytest.approx(found[2], abs=1e-12)
