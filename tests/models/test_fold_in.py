"""Someone new, and fresh events, under the models that score by a dot product."""

import pandas as pd
import pytest
import torch

import graphrec
from graphrec.core.query import Fresh, HistoryIndex
from graphrec.models.embedding import fold_in
from graphrec.store.migrations import added_since
from helpers import CPU, build, dense_adjacency, events, frame, known, newcomer
from small_logs import seasons

LOG = "u:a,b,c v:b,c,d w:d,e x:a,e,f,g y:g,h z:c,f,h idle:unsold"
LISTED = events(LOG)
ROWS = LISTED.select(torch.arange(len(LISTED) - 1))  # the last pair's user and item have no events
UNSOLD = int(LISTED.item[-1])
HISTORY = torch.tensor([0, 3, 6])


def expected_scores(scorer, history, weights=1.0):
    """The fold-in from its definition, in float64. The ridge is a further block of rows."""
    users, items = (table.double() for table in scorer.vectors())
    graph = dense_adjacency(ROWS)[: len(users), len(users) :]
    active, sold = graph.any(1), graph.any(0)
    table = users @ items.T
    usual = table[active][:, sold].std(1, correction=0).median()

    def rescaled(scores):
        return (scores - scores[sold].mean()) / scores[sold].std(correction=0) * usual

    centred = items - items[sold].mean(0)
    target = torch.zeros(len(items), dtype=torch.float64)
    target[history] = torch.as_tensor(weights, dtype=torch.float64)
    width = items.size(1)
    ridge = centred[sold].square().sum() / width
    system = torch.cat([centred[sold], ridge.sqrt() * torch.eye(width)])
    wanted = torch.cat([target[sold], torch.zeros(width)])
    fitted = centred @ torch.linalg.pinv(system) @ wanted

    shares = graph[:, history].sum(1).square()
    prior = (shares @ table / shares.sum() + table[active].mean(0)) / 2
    trust = len(history) / (len(history) + 8)
    blend = trust * rescaled(fitted) + (1 - trust) * prior
    return (rescaled(blend) + prior[sold].mean()).float()


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("lightgcn", {}),
        ("lightgcn", {"loss": "softmax", "rank_by": "dot"}),
        ("ngcf", {}),
        ("mf", {"biases": True}),
        ("gmf", {}),
    ],
)
def test_someone_new_gets_the_scores_of_the_formula(name, settings, monkeypatch):
    monkeypatch.setattr(fold_in, "_ITEMS_IN_A_BLOCK", 3)
    scorer = build(name, ROWS, dim=4, init_std=1.0, **settings).scorer()
    found = scorer.scores(newcomer(ROWS, HISTORY))[0]
    torch.testing.assert_close(found, expected_scores(scorer, HISTORY), atol=1e-4, rtol=1e-4)


def test_the_weights_of_a_history_are_the_targets_of_the_fit():
    rows = events(LOG, weight=torch.ones(len(LISTED))).select(torch.arange(len(ROWS)))
    scorer = build("mf", rows, dim=4).scorer()
    query = HistoryIndex(rows, CPU).continued(
        -1, Fresh(HISTORY, [None] * 3, [1.0, 7.0, 3.0], [""] * 3)
    )
    expected = expected_scores(scorer, HISTORY, weights=[1, 3, 2])  # log₂(1 + weight)
    torch.testing.assert_close(scorer.scores(query)[0], expected)


@pytest.mark.parametrize("length", [1, 7])
def test_a_history_of_any_length_is_on_the_scale_of_the_known_users(length):
    scorer = build("lightgcn", ROWS, dim=4).scorer()
    usual = scorer.scores(known(ROWS, ROWS.user.unique().long()))[:, :UNSOLD].std(1).median()
    found = scorer.scores(newcomer(ROWS, torch.arange(length)))[0, :UNSOLD]
    torch.testing.assert_close(found.std(), usual)


def test_an_item_with_no_events_says_nothing():
    scorer = build("lightgcn", ROWS, dim=4).scorer()
    longer = torch.cat([HISTORY, torch.tensor([UNSOLD])])
    assert scorer.scores(newcomer(ROWS, longer)).equal(scorer.scores(newcomer(ROWS, HISTORY)))
    assert not scorer.scores(newcomer(ROWS, longer[-1:])).any()


@pytest.mark.parametrize("log", ["u:a", "u:a,b v:a,b"])
def test_a_log_that_tells_no_items_apart_gives_finite_scores(log):
    rows = events(log)
    scores = build("lightgcn", rows).scorer().scores(newcomer(rows, torch.tensor([0])))
    assert scores.isfinite().all()


def test_stored_runs_keep_the_similar_users():
    settings = build("ngcf", ROWS).settings
    stored = {name: value for name, value in vars(settings).items() if name != "fold_in"}
    scorer = build("ngcf", ROWS, **added_since(type(settings), stored)).scorer()
    shares = dense_adjacency(ROWS)[: len(ROWS.users), len(ROWS.users) + HISTORY].sum(1).square()
    expected = shares @ scorer.scores(known(ROWS)).double() / shares.sum()
    torch.testing.assert_close(scorer.scores(newcomer(ROWS, HISTORY))[0], expected.float())


@pytest.mark.parametrize(
    ("name", "settings"),
    [("lightgcn", {"loss": "softmax"}), ("two-tower", {}), ("mlp", {}), ("neumf", {}), ("fm", {})],
)
def test_the_setting_is_refused_where_it_has_no_effect(name, settings):
    first, second = (
        build(name, ROWS, fold_in=way, **settings).scorer().scores(newcomer(ROWS, HISTORY))
        for way in ("least_squares", "similar_users")
    )
    assert first.equal(second)
    with pytest.raises(graphrec.UsageError, match="'fold_in' has no effect"):
        graphrec.train(name, frame("u:a,b v:b"), fold_in="least_squares", **settings)


def test_fresh_events_and_the_trend_join_a_known_users_taste():
    log = seasons()
    run = graphrec.train("lightgcn", log, epochs=15, dim=16, half_life=0, trend=0.25)
    aisles = pd.crosstab(log["user"], log["item"].str.partition("-")[0])
    user = (aisles["tea"] - aisles["yarn"]).idxmax()
    basket = ["yarn-10", "yarn-11", "yarn-12"]

    def mean_scores(*users, **given):
        found = run.recommend(*users, k=1000, **given)
        return found["score"].groupby(found["item"].str.partition("-")[0]).mean()

    before, after = mean_scores(user), mean_scores(user, history=basket)
    assert mean_scores(history=basket).idxmax() == "yarn"
    assert after.idxmax() == "tea"
    assert after["yarn"] - after["tent"] > before["yarn"] - before["tent"]
