"""Click models, from labelled rows to predictions."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss, roc_auc_score

import graphrec
from graphrec.evaluation.metrics import auc, logloss
from helpers import read, write

CLICK_MODELS = ["lr", "fm", "wide-deep", "deepfm"]
QUICK = {"label_col": "clicked", "epochs": 2}


def make_clicks(count, seed):
    """A cheap item is clicked more, and so is one whose genre matches the user's taste."""
    random = np.random.default_rng(seed)
    user, item = random.integers(40, size=count), random.integers(30, size=count)
    price = random.lognormal(size=count).round(2)
    logit = np.where(user % 2 == item % 2, 2.5, -2.5) - 1.5 * np.log(price + 0.01)
    colour = random.choice(["red", "blue"], count)
    clicked = (random.random(count) < 1 / (1 + np.exp(-logit))).astype(int)
    return pd.DataFrame(
        {"user": user, "item": item, "price": price, "colour": colour, "clicked": clicked}
    )


TRAIN, TEST = make_clicks(3000, 0), make_clicks(800, 1)
ITEMS = pd.DataFrame({"item": range(32), "genres": ["war|drama", "comedy"] * 16})


def kinds(run):
    return {field.name: field.kind for field in run.model.schema.fields}


@pytest.fixture(scope="module", params=CLICK_MODELS)
def run(request):
    return graphrec.train(
        request.param, TRAIN, test=TEST, item_features=ITEMS, label_col="clicked", epochs=12
    )


def test_only_models_with_interactions_learn_the_cross(run):
    assert (
        0.6 < run.metrics["auc"] < 0.8 if run.report["model"] == "lr" else run.metrics["auc"] > 0.9
    )
    assert kinds(run) == {
        "user": "id",
        "item": "id",
        "genres": "list",
        "price": "number",
        "colour": "category",
    }


def test_reported_figures_are_scikit_learns_on_the_predictions(run):
    scores = run.predict(TEST.drop(columns="clicked"))["score"]
    assert run.metrics["auc"] == pytest.approx(roc_auc_score(TEST["clicked"], scores))
    assert run.metrics["logloss"] == pytest.approx(log_loss(TEST["clicked"], scores))
    assert "recall@20" in run.metrics


@given(st.lists(st.tuples(st.integers(-4, 4), st.booleans()), max_size=30))
def test_auc_and_log_loss_with_ties(rows):
    logits, labels = map(torch.tensor, zip((0.5, True), (0.5, False), *rows, strict=True))
    assert auc(logits, labels) == pytest.approx(roc_auc_score(labels, logits))
    assert logloss(logits, labels) == pytest.approx(log_loss(labels, logits.double().sigmoid()))


def test_saved_and_loaded_a_batch_equals_single_rows(run):
    run.save("run")
    loaded = graphrec.load("run")
    together = run.predict(TEST[:5])["score"]
    alone = [loaded.predict(TEST[n : n + 1])["score"].item() for n in range(5)]
    np.testing.assert_allclose(alone, together, atol=1e-5)
    assert loaded.evaluate()["metrics"] == loaded.evaluate(TEST)["metrics"] == run.metrics


def test_the_logit_equals_the_formula(run):
    model = run.model
    bags = model.schema.encode(TEST[:1].assign(item=0))[0]
    field, slots, weights = bags.features()
    rows = model.embedding.double()[slots] * weights.unsqueeze(1)
    vectors, expected = rows[:, :-1], rows[:, -1].sum() + model.head.bias
    assert weights.tolist() == [1, 1, 0.5, 0.5, 1, 1]
    if run.report["model"] in ("fm", "deepfm"):
        expected = expected + sum(a @ b for a, b in itertools.combinations(vectors, 2))
    if run.report["model"] in ("wide-deep", "deepfm"):
        x = torch.cat([vectors[field == n].sum(0) for n in range(5)]).float()
        x = model.head.tower.first(x)
        for layer in model.head.tower.rest:
            x = layer(x.relu())
        expected = expected + x[0]
    actual = run.predict(TEST[:1].assign(item=0))["score"].item()
    assert actual == pytest.approx(expected.sigmoid().item(), abs=1e-5)


def test_ranking_scores_are_the_logits_in_the_usual_context(run):
    ranked = run.recommend(3, k=30, include_seen=True)
    usual = {
        field.name: field.usual for field in run.model.schema.fields if field.side == "context"
    }
    predicted = run.predict(ranked[["user", "item"]].assign(**usual))["score"]
    np.testing.assert_allclose(predicted, 1 / (1 + np.exp(-ranked["score"])), atol=1e-5)


def test_blanks_and_unseen_values_are_scored_and_counted(run, caplog):
    write(
        "new.csv",
        "Colour;PRICE;item;user\ngreen;1,5;30;1\n;1.5;31;nobody\nred;;99;1\nred;1e9;1;1\n",
    )
    rows = run.predict("new.csv")
    assert rows["score"].between(0, 1).all()
    assert rows.attrs["unknown_values"] == {
        "user": {"blank": 0, "unseen": 1},
        "item": {"blank": 0, "unseen": 3},
        "genres": {"blank": 1, "unseen": 0},
        "price": {"blank": 1, "unseen": 0},
        "colour": {"blank": 1, "unseen": 1},
    }
    assert "'colour': 1 blank, 1 unseen" in caplog.text


def test_an_item_known_only_to_the_feature_file_is_scored_by_its_features(run):
    rows = run.predict(pd.DataFrame({"user": 0, "item": [30, 31], "price": 1.0, "colour": "red"}))
    assert rows["score"].nunique() == 2


def test_rows_that_were_trained_on_are_not_scored(run):
    run.save("run")
    with pytest.raises(graphrec.GraphrecError, match="nothing to score"):
        graphrec.load("run").evaluate(TRAIN)
    report = run.evaluate(pd.concat([TRAIN, TEST]))
    assert len(TEST) - 10 <= report["protocol"]["rows"] <= len(TEST)


def test_predict_refuses_a_file_with_broken_rows(run):
    row = TEST[:1].to_json(orient="records", lines=True)
    with pytest.raises(graphrec.GraphrecError, match="would not line up"):
        run.predict(write("new.jsonl", row + row[:9] + "\n" + row))


def test_a_feature_file_joins_on_its_id_and_a_weight_is_a_feature():
    items = pd.DataFrame({"artist": "x", "stock": range(30, 0, -1), "id": range(30)})
    run = graphrec.train(
        "lr", TRAIN.rename(columns={"price": "weight"}), item_features=items, **QUICK
    )
    assert list(kinds(run)) == ["user", "item", "artist", "stock", "weight", "colour"]


def test_the_vocabulary_comes_from_training_alone():
    run = graphrec.train("lr", TRAIN, test=TEST.assign(colour="green"), **QUICK)
    assert run.model.schema.fields[-1].values == ["blue", "red"]
    assert run.report["unknown_values"] == {"colour": {"blank": 0, "unseen": len(TEST)}}


def test_rows_are_never_merged_and_only_positives_carry_messages():
    rows = read(TRAIN, label_col="clicked", clicks=True).rows
    assert rows.label.tolist() == TRAIN["clicked"].tolist()
    assert [rows.user.tolist(), rows.item.tolist()] == TRAIN[["user", "item"]].to_numpy().T.tolist()
    edges = rows.graph().to_hetero()["user", "interacts", "item"]
    clicked = TRAIN[TRAIN["clicked"] == 1]
    assert set(map(tuple, edges.edge_index.T.tolist())) == set(
        zip(clicked["user"], clicked["item"], strict=True)
    )


def test_what_gives_the_label_away_is_no_feature(caplog):
    liked = TRAIN["clicked"] == 1
    rows = TRAIN.drop(columns="clicked").assign(
        rating=np.where(liked, 4 + TRAIN["user"] % 2, 1 + TRAIN["user"] % 3),
        verdict=np.where(liked, "good", "bad"),
        spent=np.where(liked, TRAIN.index + 0.5, np.nan),
    )
    run = graphrec.train("lr", rows, positive_from=4, epochs=2)
    assert list(kinds(run)) == ["user", "item", "price", "colour"]
    assert "'verdict' gives the label away" in caplog.text


def test_columns_can_be_ignored_or_made_categorical():
    run = graphrec.train("lr", TRAIN, ignore_cols="colour", categorical_cols=["Price"], **QUICK)
    assert kinds(run) == {"user": "id", "item": "id", "price": "category"}


def test_ids_missing_from_a_feature_file_are_counted():
    write("users.dat", "".join(f"{user}::{'FM'[user % 2]}::{user}\n" for user in range(30)))
    run = graphrec.train("fm", TRAIN, user_features="users.dat", **QUICK)
    assert run.report["dataset"]["ids_without_features"] == {"user": 10}


def test_features_help_to_rank_unlabelled_interactions(shop):
    items = pd.DataFrame({"item": shop["item"].unique()})
    items["tags:token_seq"] = items["item"].str.replace(r"-\d+", " thing", regex=True)
    run = graphrec.train("fm", shop, item_features=items, epochs=20, refit=False)
    assert kinds(run)["tags:token_seq"] == "list"
    assert run.metrics["recall@20"] > 0.9


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dataset": TRAIN.assign(clicked=1)}, "of one class"),
        ({"dataset": TRAIN.assign(clicked=TRAIN["user"] % 3)}, "not binary.*positive_from"),
        ({"dataset": TRAIN.assign(clicked=TRAIN["user"] % 3 - 1)}, "not binary"),
        ({"item_features": pd.concat([ITEMS, ITEMS[3:4]])}, "repeated ids.*'3'"),
        ({"item_features": ITEMS.assign(item=ITEMS["item"] + 100)}, "none of the data's items"),
        (
            {
                "dataset": TRAIN.assign(
                    time=TRAIN.index, clicked=(TRAIN.index > 2900) & (TRAIN["user"] > 9)
                )
            },
            "training part.*one class",
        ),
        ({"test": TRAIN}, "nothing to score"),
        ({"loss": "bpr"}, "log loss, not bpr"),
        ({"negatives": 4}, "draw no negatives"),
        ({"split": "leave-one-out"}, "by time or at random"),
        ({"ignore_cols": "color"}, "Did you mean 'colour'"),
        ({"test": TEST.drop(columns="price")}, "no column 'price'"),
        ({"dataset": TRAIN.drop(columns="user"), "hops": 1}, "needs users and items"),
    ],
)
def test_bad_input_is_refused_before_training(change, message):
    events = []
    with pytest.raises(graphrec.GraphrecError, match=message):
        graphrec.train("fm", **{"dataset": TRAIN, **QUICK, **change}, progress=events.append)
    assert not events


def criteo_lines(labelled=True):
    for row in TRAIN[:600].itertuples():
        counts = [int(row.price * 10) - 3, *[""] * 11, row.user]
        hashes = [f"{row.item:08x}", *[""] * 24, "0000beef"]
        yield "\t".join(map(str, [*[row.clicked] * labelled, *counts, *hashes])) + "\n"


def test_criteos_layout_is_a_table_of_fields():
    run = graphrec.train("deepfm", write("day.txt", "".join(criteo_lines())), epochs=2, out="run")
    assert (run.report["dataset"]["users"], list(run.metrics)) == (None, ["auc", "logloss"])
    assert (len(kinds(run)), kinds(run)["I1"], kinds(run)["C1:token"]) == (39, "number", "category")
    scored = graphrec.load("run").predict(write("new.txt", "".join(criteo_lines(labelled=False))))
    assert scored["score"].equals(run.predict("day.txt")["score"])
    with pytest.raises(graphrec.GraphrecError, match="no users and items"):
        run.recommend()
    with pytest.raises(graphrec.UsageError, match="no users and items"):
        graphrec.train("lightgcn", "day.txt")


@pytest.mark.parametrize(
    ("features", "fields"),
    [
        (lambda row: f"{row.user}:1 {100 + row.item}:1", 2),
        (lambda row: f"{row.user}:1 {100 + row.item}:1" + f" 200:{row.price}" * (row.price < 9), 1),
    ],
)
def test_libfm_rows_with_or_without_fields(features, fields):
    lines = [f"{2 * row.clicked - 1} {features(row)}\n" for row in TRAIN.itertuples()]
    run = graphrec.train("fm", write("rows.libfm", "".join(lines)), epochs=12)
    assert (len(kinds(run)), run.metrics["auc"] > 0.8) == (fields, True)
    together = run.predict("rows.libfm")["score"]
    assert run.predict(write("one.libfm", lines[7]))["score"].item() == pytest.approx(
        together[7], abs=1e-5
    )


def test_few_rows_of_many_fields_are_not_just_memorised():
    random = np.random.default_rng(0)
    cells = random.zipf(1.5, (3000, 30)).clip(max=200)
    rows = pd.DataFrame(cells).map("v{}".format).add_prefix("f")
    rows["clicked"] = random.random(3000) < 0.1 + 0.15 * (cells[:, :3] == 1).sum(1)
    usual, loose = (
        graphrec.train("deepfm", rows, label_col="clicked", refit=False, **given).metrics
        for given in ({}, {"weight_decay": 1e-3, "check_every": 3})
    )
    assert usual["logloss"] < 0.95 * loose["logloss"]
