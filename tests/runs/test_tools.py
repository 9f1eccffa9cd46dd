"""`Run.per_user`, `Run.split`, `graphrec.score` and `on_epoch`."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from implicit.nearest_neighbours import CosineRecommender
from scipy.sparse import csr_matrix
from sklearn.metrics import ndcg_score
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import graphrec

TRAIN = pd.DataFrame({"user": list("aabbc"), "item": list("xyxzw")})
TEST = pd.DataFrame({"user": list("aab"), "item": list("zwy")})


def score(lists, **given):
    return graphrec.score(lists, train=TRAIN, test=TEST, k=2, **given)["metrics"]


@pytest.mark.parametrize(
    "given", [{}, {"refit": False}, {"validate": True}, {"fractions": "7:1:2"}]
)
def test_users_and_split_are_those_behind_the_figures(shop, given):
    graphrec.train("mf", shop, epochs=3, dim=8, k=[5, 20], out="run", **given)
    run = graphrec.load("run")
    users, (train, valid, test) = run.per_user().set_index("user"), run.split()
    assert users["ndcg@5"].mean() == pytest.approx(run.metrics["ndcg@5"])
    assert users["held_out_items"].to_dict() == test["user"].value_counts().to_dict()
    had = pd.concat([train, valid])["user"].value_counts()
    assert users["training_items"].to_dict() == had[users.index].to_dict()
    assert "recall@20" not in run.per_user(k=5)


def test_users_are_measured_anew_for_another_k_or_test(shop):
    run = graphrec.train("ease", shop, refit=False)
    assert run.per_user(k=3)["hr@3"].mean() == pytest.approx(run.evaluate(k=3)["metrics"]["hr@3"])
    assert run.per_user(run.split().test[:4]).equals(run.per_user()[:2])


def test_an_update_that_forgets_someone_keeps_no_figure_or_row_of_theirs(shop):
    graphrec.train("ease", shop, out="run")
    graphrec.update("run", forget_user="u17")
    run = graphrec.load("run")
    for ask in (run.per_user, run.split):
        with pytest.raises(graphrec.GraphrecError, match="it was updated"):
            ask()


@pytest.mark.parametrize("given", [{}, {"fractions": "7:1:2"}, {"repeats": True, "split": "time"}])
def test_a_runs_own_lists_score_its_own_figures(shop, given):
    log = pd.concat([shop, shop[::3]]).sample(frac=1, random_state=0)
    log["time"] = pd.date_range("2024-01-01", periods=len(log), freq="h")
    run = graphrec.train("ease", log, refit=False, k=[3, 20], out="run", **given)
    run.recommend().sample(frac=1, random_state=0).to_csv("lists.csv", sep=";", index=False)
    found = graphrec.score(
        "lists.csv", **run.split()._asdict(), k=[3, 20], per_user=True, repeats="repeats" in given
    )
    assert found["metrics"] == pytest.approx(run.metrics)
    pd.testing.assert_frame_equal(found["per_user"], run.per_user())


def test_another_librarys_lists_get_scikit_learns_ndcg(shop):
    train, _, test = graphrec.train("pop", shop).split()
    users, items = (pd.Index(train[side].unique()) for side in ("user", "item"))

    def matrix(rows):
        places = users.get_indexer(rows["user"]), items.get_indexer(rows["item"])
        return csr_matrix((np.ones(len(rows)), places), (len(users), len(items)))

    model = CosineRecommender()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("warnings.warn", lambda *_, **__: None)
        model.fit(matrix(train), show_progress=False)
    best = model.recommend(np.arange(len(users)), matrix(train), N=5)[0]
    lists = {user: items[row] for user, row in zip(users, best, strict=True)}
    scores = np.zeros(matrix(test).shape)
    np.put_along_axis(scores, best, np.arange(5, 0, -1), 1)
    found = graphrec.score(lists, train=train, test=test, k=5)["metrics"]["ndcg@5"]
    assert found == pytest.approx(ndcg_score(matrix(test).toarray(), scores, k=5))


def test_flawed_lists_are_mended_aloud(caplog):
    assert score({"a": ["x", "z", "z", "q", "w"]})["recall@2"] == (0.5 + 0) / 2
    for words in (
        "1 rows repeat",
        "1 listed items are ones",
        "1 listed items are in none",
        "1 users have no",
    ):
        assert words in caplog.text


def test_a_table_is_ordered_by_rank_or_else_by_score():
    table = pd.DataFrame({"User ID": "a", "Item ID": ["q", "r", "z"], "Score": [0.1, 0.2, 0.3]})
    assert score(table)["mrr@2"] == 1 / 2
    assert score(table.assign(Rank=[1, 10, 2]))["mrr@2"] == 1 / 4


@pytest.mark.parametrize(
    ("lists", "given", "message"),
    [
        ({0: ["z"]}, {}, "none of the users"),
        ({"a": [0, 1]}, {}, "none of the items"),
        ({"a": {"z", "w"}}, {}, "best first"),
        (TEST.set_axis(["p", "q"], axis=1), {}, "Call one of them 'user'"),
        (TEST.assign(score=[1, None, 2]), {}, "have no score"),
        (TEST, {"split": "time"}, "split already"),
    ],
)
def test_lists_that_cannot_be_scored_are_refused(lists, given, message):
    with pytest.raises(graphrec.GraphrecError, match=message):
        score(lists, **given)


def test_on_epoch_gets_each_fits_curve_as_plain_numbers(shop):
    told = []
    run = graphrec.train("mf", shop, epochs=4, check_every=2, on_epoch=told.append)
    assert {type(value) for row in told for value in row.values()} == {int, float}
    rows = pd.DataFrame(told)
    pd.testing.assert_frame_equal(rows[rows["fit"] == 1][list(run.curve)], run.curve)
    kept = run.report["training"]["kept_epoch"]
    assert rows["fit"].tolist() == [1] * 4 + [2] * kept + [3] * kept


def test_the_docs_tensorboard_example_writes_the_curve():
    page = (Path(__file__).parents[2] / "docs" / "runs.md").read_text("utf-8")
    exec(
        next(code for code in re.findall(r"```python\n(.*?)```", page, re.S) if "board" in code), {}
    )
    written = EventAccumulator("board").Reload().Scalars("fit 1/loss")
    curve = graphrec.train("mf", "demo", epochs=2).curve
    assert [each.step for each in written] == [1, 2]
    assert [each.value for each in written] == pytest.approx(curve["loss"].tolist())
