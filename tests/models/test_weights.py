"""Weights and fading reach the layers, the sampler and the solved models, as dense formulas say."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch

import graphrec
from graphrec.training import PositiveSampler
from small_logs import seasons

LOG = seasons(rows=900, users=40)
USING = {"weight_col": "amount", "half_life": 30, "trend": 0}


def dense(run):
    """The edges' weights, users × items, from their definition."""
    ages = (LOG["time"].max() - LOG["time"]) / pd.Timedelta("1D")
    faded = LOG["amount"] * (0.5 ** (ages / 30)).clip(1 / 32)
    sums = np.log2(1 + faded.groupby([LOG["user"], LOG["item"]]).sum())
    table = (sums / sums.mean()).unstack(fill_value=0)
    return table.loc[list(run.graph["user"].ids), list(run.graph["item"].ids)].to_numpy()


def scores(run):
    users, items = (list(run.graph[side].ids) for side in ("user", "item"))
    rows = run.recommend(users, k=len(items), include_seen=True)
    return rows.pivot(index="user", columns="item", values="score").loc[users, items].to_numpy()


def test_the_graph_of_a_run_carries_the_weights():
    run = graphrec.train("ease", LOG, **USING)
    edges = run.graph["user", "interacts", "item"]
    np.testing.assert_allclose(edges.edge_weight, dense(run)[*edges.edge_index], rtol=1e-5)


def test_fading_rounds_as_in_stored_runs_so_that_a_seed_keeps_its_result():
    rows = graphrec.Events.from_ids(range(99), range(99), time=torch.arange(99) ** 2 * 10**12)
    model = graphrec.models.EASE(graphrec.models.EASE.Settings(half_life=30.0), rows)
    clock = graphrec.Clock.of(rows)
    days = clock.ages(rows.time) * (clock.period / 86_400e9)  # in float32
    weights = torch.log2(1 + torch.exp2(-days / 30))
    assert torch.equal(model.edges.weight, weights / weights.mean().item())


def test_ease_regresses_the_weighted_matrix():
    run = graphrec.train("ease", LOG, l2=20, **USING)
    ratings = dense(run)
    inverse = np.linalg.inv(ratings.T @ ratings + 20 * np.eye(ratings.shape[1]))
    expected = ratings @ (np.eye(len(inverse)) - inverse / inverse.diagonal())
    np.testing.assert_allclose(scores(run), expected, atol=1e-4)


def test_gfcf_filters_the_weighted_graph():
    run = graphrec.train("gfcf", LOG, rank=0, **USING)
    ratings = dense(run)
    scaled = ratings / np.sqrt(np.outer(ratings.sum(1), ratings.sum(0)))
    np.testing.assert_allclose(scores(run), ratings @ scaled.T @ scaled, atol=1e-4)


def test_lightgcn_hops_over_the_weighted_graph():
    run = graphrec.train("lightgcn", LOG, hops=1, epochs=1, patience=0, **USING)
    ratings, table = dense(run), run.model.embedding.detach().double().numpy()
    scaled = ratings / np.sqrt(np.outer(ratings.sum(1), ratings.sum(0)))
    users, items = table[: len(ratings)], table[len(ratings) :]
    expected = (users + scaled @ items) @ (items + scaled.T @ users).T / 4
    np.testing.assert_allclose(scores(run), expected, atol=1e-4)


@pytest.mark.parametrize("model", ["ease", "itemknn", "gfcf", "chebycf", "als", "eals"])
def test_an_exact_explanation_leaves_no_remainder(model):
    why = graphrec.train(model, LOG, **USING).explain("u1", "yarn-3")
    assert why.exact
    assert why.remainder == pytest.approx(0, abs=2e-3)


@pytest.mark.parametrize("model", ["mf", "ngcf", "sgl", "hybrid", "als", "itemknn", "auto"])
def test_weights_of_nothing_leave_scores_finite(model):
    log = LOG.assign(amount=LOG["amount"] * (LOG["user"] != "u1") * (LOG["item"] != "tea-3"))
    quick = {"auto": {"steps": 5, "cases": 9}, "itemknn": {}}.get(model, {"epochs": 1})
    assert np.isfinite(scores(graphrec.train(model, log, weight_col="amount", **quick))).all()


def test_a_pair_is_drawn_as_often_as_it_weighs():
    rows = graphrec.Events.from_ids(list("uuvv"), list("abac"))
    edges = rows.graph(torch.tensor([1.0, 2.0, 5.0, 0.0]))
    sampler = PositiveSampler(rows.graph(), 4).weighted_by(edges)
    generator = torch.Generator().manual_seed(0)
    batches = [batch for _ in range(500) for batch in sampler.epoch(generator)]
    drawn = torch.cat([(3 * batch.users + batch.positives).flatten() for batch in batches])
    assert (drawn.bincount(minlength=6) / 250).tolist() == pytest.approx([1, 2, 0, 5, 0, 0], 0.1)


def test_a_matrix_weighs_by_its_values_only_if_asked(caplog):
    matrix = scipy.sparse.random_array((30, 20), density=0.3, random_state=0)
    plain, weighted = (graphrec.train("ease", matrix, weight_col=name) for name in ("", "values"))
    assert "Each entry of the matrix counts as 1" in caplog.text
    np.testing.assert_allclose(scores(plain), scores(graphrec.train("ease", matrix > 0)))
    assert not np.allclose(scores(plain), scores(weighted))
