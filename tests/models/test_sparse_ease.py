"""The sparse EASE, against the dense formula in float64."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import graphrec
from graphrec.data.named.synthetic import synthetic_shop
from graphrec.models.solved.ease import EASE
from graphrec.models.solved.item_weights import interaction_matrix
from helpers import build, fit_context, known

SHOP = synthetic_shop(900, 600, 15_000)


def exact_and_sparse(rows, neighbors):
    (model := build("ease", rows, l2=30.0, neighbors=neighbors)).fit(rows, fit_context())
    ratings = interaction_matrix(model.edges).toarray().astype(float)
    inverse = np.linalg.inv(ratings.T @ ratings + 30 * np.eye(ratings.shape[1]))
    exact = ratings @ (np.eye(len(inverse)) - inverse / inverse.diagonal())
    return exact, model.scorer().scores(known(rows)).numpy(), ratings > 0


@pytest.mark.parametrize("weighted", [False, True])
def test_with_room_for_all_items_that_share_a_user_it_is_exact(weighted):
    rows = SHOP.append(graphrec.Events.from_ids(["has all"] * len(SHOP.items), SHOP.items.text))
    rows = rows.select(rows.item != 5)
    weight = torch.rand(len(rows), generator=torch.manual_seed(0)) * 4 if weighted else None
    exact, sparse, _ = exact_and_sparse(replace(rows, weight=weight), 10_000)
    np.testing.assert_allclose(sparse, exact, atol=1e-3, rtol=1e-3)  # weights have 16 bits


def test_among_a_third_of_the_items_it_lists_nearly_the_same():
    *both, seen = exact_and_sparse(SHOP, 200)
    exact, sparse = (np.argsort(np.where(seen, 9, -each))[:, :10] for each in both)
    shared = np.mean([len({*a} & {*b}) for a, b in zip(exact, sparse, strict=True)])
    assert 8 < shared < 10


def test_it_is_the_default_above_20_000_items():
    sizes = 20_000, 20_001, 100_000, 10**6
    found = [EASE.defaults(graphrec.Shape(9, n, 10**6), {})["neighbors"] for n in sizes]
    assert found == [0, 5120, 2048, 1024]


def test_a_run_of_it_opens_and_explains_exactly(shop):
    run = graphrec.train("ease", shop, neighbors=20, out="run")
    opened = graphrec.load("run")
    assert opened.recommend().equals(run.recommend())
    assert opened.model.blocks.weights.shape == (64, 20, 2)
    why = opened.explain("u1", opened.recommend("u1")["item"][0])
    assert why.score == pytest.approx(sum(each["value"] for each in why.contributions))
    assert why.score > 0
