import itertools

import pandas as pd
import pytest
import torch

import graphrec
from graphrec.core.query import HistoryIndex
from graphrec.evaluation.sampled import SampledRanking
from helpers import CPU, FixedScores, events, frame, pairs_of, write


def figures(known, held, negatives, scores, k):
    protocol = SampledRanking(HistoryIndex(events(known), CPU), events(held), events(negatives), 0)
    return protocol.figures(FixedScores(scores), [k], protocol.users)


def test_equal_scores_earn_what_chance_would():
    known = " ".join(f"{n}:own" for n in range(100)) + " all:" + ",".join(map(str, range(100)))
    held = " ".join(f"{n}:{n}" for n in range(100))
    negatives = " ".join(f"{n}:{m}" for n in range(100) for m in range(100) if m != n)
    assert figures(known, held, negatives, torch.ones(101, 101), 20)["hr@20"] == pytest.approx(0.2)


@pytest.mark.parametrize("order", list(itertools.permutations("xpy")))
def test_repeated_candidates_count_once_in_any_order(order):
    negatives = "u1:" + ",".join([*order, "x"])
    found = figures("u1:a u2:p,x,y", "u1:p", negatives, [[0, 2, 3, 1]] * 2, 10)
    assert found == pytest.approx({"hr@10": 1, "ndcg@10": 0.630930, "mrr@10": 0.5}, abs=1e-6)


def test_a_candidate_never_trained_on_ranks_last():
    scores = [[-9.0, -5.0, -7.0]] * 2
    assert figures("u1:a u2:p,x", "u1:p", "u1:new,x", scores, 5)["mrr@5"] == 1
    assert figures("u1:a u2:p,x", "u1:new", "u1:p,x", scores, 5)["mrr@5"] == pytest.approx(1 / 3)


def test_with_every_item_as_a_negative_it_equals_full_ranking(shop):
    full = graphrec.train("ease", shop, split="leave-one-out", k=5).metrics
    sampled = graphrec.train("ease", shop, sampled_negatives=1000, k=5).metrics
    assert sampled == pytest.approx({name: full[name] for name in ("hr@5", "ndcg@5", "mrr@5")})


def test_drawn_negatives_are_unseen_distinct_and_the_same_for_every_model(shop):
    jobs = (("pop", {}), ("mf", {"seed": 5, "epochs": 2}), ("pop", {"split_seed": 1}))
    for number, (model, given) in enumerate(jobs):
        graphrec.train(model, shop, sampled_negatives=30, refit=False, out=str(number), **given)
    runs = [graphrec.load(str(number)) for number in range(3)]
    drawn = [pairs_of(run._contents.negatives) for run in runs]
    assert drawn[0] == drawn[1] != drawn[2]
    assert len(drawn[0]) == 200 * 30
    assert not drawn[0] & set(shop.itertuples(index=False, name=None))

    report = runs[1].evaluate()
    assert report["metrics"] == runs[1].metrics
    assert list(report["metrics"]) == ["hr@10", "ndcg@10", "mrr@10"]
    assert (report["protocol"]["ranking"], report["protocol"]["negatives"]) == ("sampled", 30)


def test_a_negative_file_as_the_test_part():
    write("x.negative", "(u1,b)\tc\td\n\n(u2,d)\tc\n")
    run = graphrec.train("pop", frame("u1:a u2:a,b u3:b,c u4:c,d u5:c"), test="x.negative")
    assert run.metrics["mrr@10"] == 0.5
    assert run.evaluate(frame("u1:b"))["protocol"]["ranking"] == "full"
    with pytest.raises(graphrec.GraphrecError, match="Line 1 of"):
        run.evaluate(write("y.negative", "u1 b c"))


def test_sampled_ranking_needs_one_held_out_item_a_user(shop):
    with pytest.raises(graphrec.UsageError, match="leave-one-out"):
        graphrec.train("pop", shop, sampled_negatives=9, split="random")
    test = pd.DataFrame({"user": "u0", "item": ["yarn-0", "yarn-1"]})
    with pytest.raises(graphrec.GraphrecError, match="one held-out item for each user"):
        graphrec.train("pop", shop, sampled_negatives=9, test=test)
