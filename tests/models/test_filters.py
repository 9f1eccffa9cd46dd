"""The graph filters and the blend against dense float64 formulas."""

import numpy as np
import pandas as pd
import pytest
import torch

import graphrec
from graphrec.data.named.synthetic import synthetic_shop
from graphrec.models.solved.graph_filter import plateau_coefficients
from helpers import (
    build,
    dense_adjacency,
    events,
    fit_context,
    frame,
    known,
    newcomer,
    same_weights,
)

SHOP = synthetic_shop(150, 200, 2500)
TINY = events("u1:a,b u2:a,b u3:c u4:c,d,e u5:f")
WITH_ISOLATED = TINY.select(TINY.user < 4)


def solved(name, rows, **settings):
    model = build(name, rows, **settings)
    model.fit(rows, fit_context())
    return model


def item_weights(name, rows, rank, alpha):
    users = len(rows.users)
    normalized = dense_adjacency(rows)[:users, users:].numpy()
    _, values, right = np.linalg.svd(normalized, full_matrices=False)
    top = right[:rank][values[:rank] > 1e-6]
    gram, degree = normalized.T @ normalized, rows.graph().item_degrees().numpy()

    def scaled(matrix, power):
        powers = degree.clip(1) ** power
        return matrix * np.outer((degree > 0) / powers, (degree > 0) * powers)

    if name == "gfcf":
        return gram + alpha * scaled(top.T @ top, 0.5)
    spectrum, vectors = np.linalg.eigh(gram)
    gains = np.polynomial.chebyshev.chebval(1 - 2 * spectrum, plateau_coefficients(8, 1.5))
    return scaled(vectors * gains @ vectors.T + alpha * top.T @ top, 0.4)


@pytest.mark.parametrize("name", ["gfcf", "chebycf"])
@pytest.mark.parametrize(
    ("rows", "rank", "tolerance"), [(SHOP, 4, 2e-3), (SHOP, 0, 1e-5), (WITH_ISOLATED, 256, 1e-5)]
)
def test_scores_histories_and_explanations_equal_the_formula(name, rows, rank, tolerance):
    scorer = solved(name, rows, rank=rank, alpha=0.25).scorer()
    weights, ratings = (
        item_weights(name, rows, rank, 0.25),
        np.zeros((len(rows.users), len(rows.items))),
    )
    ratings[tuple(rows.graph().pairs.numpy())] = 1
    users, history = torch.arange(len(ratings)).flip(0), torch.tensor([0, 2, 3])
    np.testing.assert_allclose(
        scorer.scores(known(rows, users)), (ratings @ weights)[::-1], atol=tolerance
    )
    np.testing.assert_allclose(
        scorer.scores(newcomer(rows, history))[0], weights[history].sum(0), atol=tolerance
    )
    values, exact, _ = scorer.reasons(newcomer(rows, history), 4)
    np.testing.assert_allclose(values, weights[history, 4], atol=tolerance)
    assert exact


def test_chebycfs_coefficients_are_its_authors():
    published = [0.5, -0.49268, 0, -0.03233, 0, 0.02112, 0, -0.00111]
    assert plateau_coefficients(8, 1.5) == pytest.approx(published, abs=5e-4)


def test_a_filter_builds_nothing_of_items_by_items():
    users = torch.arange(100_000)
    pairs = torch.stack([users.repeat(2), torch.cat([users, users // 1000])]).numpy()
    rows = graphrec.Events.from_ids(*pairs)
    scores = solved("chebycf", rows, rank=4).scorer().scores(known(rows, users[-2:]))
    assert set(scores[0].topk(2).indices.tolist()) == {99, 99_998}


def test_the_blend_equals_its_formula_for_users_and_histories():
    model = build("hybrid", SHOP, rank=4, dim=8, encoder_share=(0.3,), sharpness=0.8)
    model.filter.fit(SHOP, fit_context())
    history = SHOP.graph().by_user().row(7)
    parts = model.filter.scorer(), model.trained.scorer()

    def blend(filtered, logits):
        scaled = [filtered.double(), (0.8 * logits.double()).softmax(0)]
        for scores in scaled:
            scores /= np.sort(np.delete(scores.numpy(), history))[-50:].mean()
        return (0.7 * scaled[0] + 0.3 * scaled[1]).float()

    scorer, close = model.scorer(), {"atol": 1e-4, "rtol": 1e-4}
    expected = blend(*(part.scores(known(SHOP, [7]))[0] for part in parts))
    torch.testing.assert_close(scorer.scores(known(SHOP, [3, 7]))[1], expected, **close)
    expected = blend(*(part.scores(newcomer(SHOP, history))[0] for part in parts))
    torch.testing.assert_close(scorer.scores(newcomer(SHOP, history))[0], expected, **close)


def test_validation_chooses_the_share_and_the_refit_keeps_it(shop):
    # Barely trained, the encoder is noise, so the filter alone must win.
    run = graphrec.train(
        "hybrid", shop, epochs=1, lr=1e-9, hops=0, encoder_share=[0, 0.9, 1], out="run"
    )
    assert run.report["training"]["chosen"] == {"encoder_share": 0}
    assert run.report["training"]["refit"]
    assert graphrec.load("run").model.share == 0

    # With one singular vector and no polynomial to speak of, the filter is popularity.
    blunt = {"rank": 1, "alpha": 1e4, "encoder_share": [0, 0.001, 1]}
    bridged = pd.concat([shop, shop.assign(item="bag")])
    run = graphrec.train("hybrid", bridged, epochs=15, patience=0, validate=True, **blunt)
    assert run.report["training"]["chosen"]["encoder_share"] > 0


def test_the_test_file_never_chooses_the_blend(shop):
    runs = [
        graphrec.train("hybrid", shop[10:], test=test, epochs=3)
        for test in (shop[9:10], frame("u5:tea-1 u6:tea-2"))
    ]
    assert same_weights(*runs)


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        *((model, {}) for model in ("gfcf", "chebycf")),
        *((model, {"epochs": 2}) for model in ("lrgccf", "sgl", "simgcl", "xsimgcl", "hybrid")),
        *((model, {"epochs": 2, "loss": "softmax"}) for model in ("lightgcn", "mf")),
    ],
)
@pytest.mark.parametrize("pairs", [[(0, 0), (1, 0), (2, 0)], [(0, 0), (0, 1), (1, 1), (2, 2)]])
def test_isolated_nodes_tiny_graphs_and_one_distinct_item_give_finite_scores(
    model, settings, pairs
):
    ids = (graphrec.Ids(pd.RangeIndex(size).astype(str)) for size in (5, 6))
    rows = graphrec.Events(*ids, *torch.tensor(pairs, dtype=torch.int32).T)
    scorer = solved(model, rows, **settings).frozen()
    assert scorer.scores(known(rows)).isfinite().all()
    assert scorer.scores(newcomer(rows, torch.tensor([0, 5]))).isfinite().all()
