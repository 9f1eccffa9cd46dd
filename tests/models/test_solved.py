"""The solved models, against dense float64 formulas and against implicit."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from implicit.cpu.als import AlternatingLeastSquares
from threadpoolctl import threadpool_limits

import graphrec
from helpers import build, fit_context, known, newcomer

USERS, ITEMS = 40, 25
RATINGS = (np.random.default_rng(0).random((USERS, ITEMS)) < np.linspace(0.1, 0.5, ITEMS)) * 1.0
ROWS = graphrec.Events.from_ids(*RATINGS.nonzero())


def solved(name, **settings):
    model = build(name, ROWS, **settings)
    model.fit(ROWS, fit_context())
    return model


def all_scores(model):
    return model.scorer().scores(known(ROWS)).double().numpy()


def test_itemknn():
    shared = RATINGS.T @ RATINGS
    cosine = shared / (np.sqrt(np.outer(shared.diagonal(), shared.diagonal())) + 2)
    np.fill_diagonal(cosine, 0)
    dropped = np.argsort(-cosine.round(7), axis=1, kind="stable")[:, 5:]
    np.put_along_axis(cosine, dropped, 0, axis=1)
    actual = all_scores(solved("itemknn", neighbors=5, shrink=2.0))
    np.testing.assert_allclose(actual, RATINGS @ cosine.T, atol=1e-5)


def test_ease_is_a_ridge_regression_of_each_item_on_the_others():
    weights = np.zeros((ITEMS, ITEMS))
    for item in range(ITEMS):
        others = np.arange(ITEMS) != item
        inputs = RATINGS[:, others]
        system = inputs.T @ inputs + 3 * np.eye(ITEMS - 1)
        weights[others, item] = np.linalg.solve(system, inputs.T @ RATINGS[:, item])
    np.testing.assert_allclose(all_scores(solved("ease", l2=3.0)), RATINGS @ weights, atol=1e-5)


def test_the_exact_ease_refuses_a_catalogue_that_cannot_fit_before_it_starts():
    rows = pd.DataFrame({"user": np.arange(600_000) // 100, "item": np.arange(600_000)})
    with pytest.raises(graphrec.GraphrecError, match=r"GB of memory.*`min_count`"):
        graphrec.train("ease", rows, test=pd.DataFrame({"user": [0], "item": [900]}), neighbors=0)


@pytest.mark.parametrize("name", ["als", "eals"])
def test_least_squares_end_where_their_objective_is_flat(name):
    l2 = 0.02 if name == "als" else 0.5
    model = solved(name, dim=3, epochs=150, l2=l2, missing_weight=0.2)
    p, q = (table.double().requires_grad_() for table in (model.users, model.items))
    seen, scores = torch.tensor(RATINGS), p @ q.T
    if name == "als":
        loss = (seen * (scores - 1) ** 2).sum() + 0.2 * scores.square().sum()
        for table, degree, others in ((p, seen.sum(1), ITEMS), (q, seen.sum(0), USERS)):
            loss = loss + l2 * (degree + 0.2 * others) @ table.square().sum(1)
    else:
        share = seen.sum(0) ** 0.25
        missing = (1 - seen) * 0.2 * share / share.mean()
        loss = (seen * (scores - 1) ** 2 + missing * scores**2).sum()
        loss = loss + l2 * (p.square().sum() + q.square().sum())
    assert scores.max() > 0.5
    assert max(grad.abs().max() for grad in torch.autograd.grad(loss, (p, q))) < 1e-2


def test_als_agrees_with_implicit_on_the_same_objective():
    """implicit weighs seen pairs by α and the others by 1: ours, up to a scale of α / (α - 1)."""
    alpha, penalty = 5.0, 4.0
    ours = solved(
        "als", dim=3, epochs=200, l2=penalty / alpha, missing_weight=1 / (alpha - 1), l2_power=0.0
    )
    with threadpool_limits(1, "blas"):
        theirs = AlternatingLeastSquares(
            3, penalty, alpha, iterations=200, use_cg=False, num_threads=1
        )
        theirs.user_factors, theirs.item_factors = (
            ours.users.numpy() * 0.7,
            ours.items.numpy() + 0.05,
        )
        theirs.fit(scipy.sparse.csr_matrix(RATINGS), show_progress=False)
    expected = theirs.user_factors @ theirs.item_factors.T
    np.testing.assert_allclose(all_scores(ours) * alpha / (alpha - 1), expected, atol=5e-3)


@pytest.mark.parametrize("name", ["itemknn", "ease", "als", "eals"])
def test_a_history_and_an_explanation_are_exact(name):
    scorer = solved(name, **({"dim": 4, "l2": 0.05} if "als" in name else {})).scorer()
    history, scores = torch.tensor(RATINGS[3].nonzero()[0]), scorer.scores(known(ROWS, [3]))[0]
    torch.testing.assert_close(scorer.scores(newcomer(ROWS, history))[0], scores, atol=1e-4, rtol=0)
    values, exact, _ = scorer.reasons(known(ROWS, [3]), 20)
    assert exact
    torch.testing.assert_close(values.sum(), scores[20], atol=1e-4, rtol=0)
