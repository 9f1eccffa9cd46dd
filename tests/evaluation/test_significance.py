import numpy as np
import pytest
import torch
from scipy import stats

from graphrec.evaluation.metrics import auc, logloss, row_metrics
from graphrec.evaluation.significance import against_best, holm, interval, paired_p


def recalls(random, leads, users=400):
    """Models that share each user's difficulty; a lead is added to the chance of each hit."""
    held, ease = random.integers(1, 8, users), random.beta(2, 8, users)
    return [random.binomial(held, ease + lead) / held for lead in leads]


def rejections(leads, rounds):
    random, count = np.random.default_rng(0), 0
    for _ in range(rounds):
        values = recalls(random, leads)
        best = int(np.argmax([each.mean() for each in values]))
        count += any(p is not None and p < 0.05 for p in against_best(values, best))
    return count / rounds


def test_two_equally_good_models_differ_one_time_in_twenty():
    assert rejections([0, 0], 800) == pytest.approx(0.05, abs=0.018)


def test_picking_the_best_of_many_equal_models_adds_no_false_findings():
    assert 0.01 < rejections([0] * 4, 200) < 0.07


def test_a_planted_difference_is_found():
    assert rejections([0, 0.08], 60) > 0.95


def test_the_paired_test_is_scipys_and_has_an_answer_without_variance():
    first, second = recalls(np.random.default_rng(1), [0, 0.02])
    assert paired_p(first, second) == pytest.approx(stats.ttest_rel(first, second).pvalue)
    assert paired_p(first, first) == 1
    assert paired_p(np.ones(3), np.zeros(3)) == 0.25
    assert paired_p(np.ones(1), np.zeros(1)) == 1


def test_holms_correction():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.6, 0.7]) == [1, 1]
    assert holm([]) == []


def test_the_interval_holds_the_true_mean_19_times_in_20():
    random = np.random.default_rng(0)
    bounds = np.array([interval(recalls(random, [0])[0]) for _ in range(600)])
    assert ((bounds[:, 0] < 0.2) & (bounds[:, 1] > 0.2)).mean() == pytest.approx(0.95, abs=0.02)
    assert interval(np.ones(1)) is None


def test_the_rows_values_give_auc_and_its_spread_over_fresh_samples():
    torch.manual_seed(0)
    labels = torch.arange(600) < 150
    samples = [(torch.randn(600) + labels).round(decimals=1) for _ in range(400)]
    rows = row_metrics(samples[0], labels)
    assert rows["auc"].mean().item() == pytest.approx(auc(samples[0], labels))
    assert rows["logloss"].mean().item() == pytest.approx(logloss(samples[0], labels))
    spread = np.std([auc(logits, labels) for logits in samples])
    assert stats.sem(rows["auc"].numpy()) == pytest.approx(spread, rel=0.15)
