"""The intervals of a split test, against SciPy and against simulated shops."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from graphrec.evaluation.split_test import Totals, difference


def means(values):
    return Totals(values, np.ones(len(values)))


def test_for_groups_of_one_size_the_interval_is_students():
    a, b = np.random.default_rng(0).lognormal(size=(2, 40))
    expected = stats.ttest_ind(a, b).confidence_interval()
    assert difference(means(a), means(b)).interval == pytest.approx(tuple(expected))


@pytest.mark.parametrize(("share", "lift"), [(0.5, 0), (0.1, 0), (0.1, 0.5), (0.1, -0.5)])
def test_intervals_hold_the_truth_under_skewed_spending_whatever_the_share(share, lift):
    random, held = np.random.default_rng(0), []
    for _ in range(1000):
        is_b, lists = random.uniform(size=1000) < share, random.geometric(0.2, 1000)
        hits = random.binomial(lists, random.beta(0.5, 4.5, 1000) * np.where(is_b, 1, 1 + lift) / 2)
        value, ones = hits * random.lognormal(size=1000), np.ones(1000)
        figures = (hits, lists, 0.05), (hits, ones, 0.25), (value, ones, 0.25 * np.exp(0.5))
        for above, below, mean in figures:
            a, b = (Totals(above[arm], below[arm]) for arm in (~is_b, is_b))
            low, high = difference(a, b).interval
            held.append(low <= lift * mean <= high)
    assert np.reshape(held, (-1, 3)).mean(0) == pytest.approx([0.95] * 3, abs=0.03)


def test_the_interval_of_a_rate_is_that_of_resampling_users():
    random = np.random.default_rng(0)
    lists = random.geometric(0.1, (2, 3000))
    hits = random.binomial(lists, random.beta(0.5, 2, lists.shape))
    a, b = (Totals(*each) for each in zip(hits, lists, strict=True))
    draws = random.integers(3000, size=(2, 1000, 3000))
    rates = [hits[n][draws[n]].sum(1) / lists[n][draws[n]].sum(1) for n in (0, 1)]
    low, high = difference(a, b).interval
    assert high - low == pytest.approx(2 * 1.96 * (rates[0] - rates[1]).std(), rel=0.06)


def test_too_few_users_have_no_interval():
    one, none = means(np.array([3.0])), means(np.zeros(0))
    assert difference(one, none) == (None, None)
    assert difference(one, means(np.array([1.0, 2.0]))) == (1.5, None)
    assert difference(*[means(np.zeros(9))] * 2) == (0, (0, 0))


@pytest.fixture
def simulation(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return import_module("split_tests")


def test_between_equal_arms_a_lead_in_value_is_seldom_declared(simulation):
    found = simulation.trial(200, users=2000, share=0.5, lift=0)
    assert 0.92 <= found["value_per_user"]["covered"] <= 0.98
    assert found["a"] + found["b"] == pytest.approx(1 - found["value_per_user"]["covered"])


@pytest.mark.parametrize(("lift", "ahead"), [(0.5, "a"), (-0.5, "b")])
def test_a_planted_difference_is_found_with_its_sign_and_size(simulation, lift, ahead):
    found = simulation.trial(4, users=30_000, share=0.5, lift=lift)
    assert found[ahead] == 1
    for name in simulation.FIGURES:
        assert found[name]["mean_estimate"] == pytest.approx(found[name]["truth"], rel=0.15)
