"""A researcher's own protocol: `valid`, `fractions`, `monitor` and RecBole's folders."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import graphrec
from commands import call_json
from helpers import same_weights, write

MF = {"dim": 8, "epochs": 6, "check_every": 1, "patience": 0}


@pytest.fixture(scope="module")
def parts(shop):
    place = shop.groupby("user").cumcount()
    return {"dataset": shop[place < 6], "valid": shop[place.isin([6, 7])], "test": shop[place == 8]}


def pairs(frame):
    return set(zip(frame["user"], frame["item"], strict=True))


def test_validation_rows_are_masked_in_the_test_and_never_learned(parts):
    run = graphrec.train("mf", **parts, **MF, out="run")
    alone = graphrec.train("mf", parts["dataset"], test=parts["test"], **MF)
    assert same_weights(run, alone)
    assert run.curve["recall@20"].notna().all()
    loaded = graphrec.load("run")
    assert pairs(loaded.recommend(k=200)).isdisjoint(pairs(parts["valid"]))
    assert [*map(pairs, loaded.split())] == [*map(pairs, parts.values())]

    lists = alone.recommend(k=30).merge(parts["valid"], how="left", indicator=True)
    top = lists[lists["_merge"] == "left_only"].groupby("user").head(20)
    assert run.metrics["recall@20"] == pytest.approx(len(pairs(top) & pairs(parts["test"])) / 200)
    assert loaded.evaluate()["metrics"] == run.metrics


def test_no_baseline_counts_the_validation_rows(parts):
    run = graphrec.train("pop", **parts)
    assert run.report["baselines"] == {"popularity": run.metrics} == run.evaluate()["baselines"]
    counts = parts["dataset"]["item"].value_counts()
    first = run.recommend("nobody", k=1).iloc[0]
    assert first["score"] == counts[first["item"]] == counts.max()


def test_the_given_rows_are_those_that_validate(parts):
    given = {"dataset": parts["dataset"], "valid": parts["valid"]}
    expected = graphrec.train("ease", parts["dataset"], test=parts["valid"]).metrics
    assert graphrec.train("ease", **given, validate=True).metrics == expected
    found = graphrec.tune("ease", **given, monitor="NDCG@20", trials=1, out="best.toml")
    assert (found["metric"], found["value"]) == ("ndcg@20", pytest.approx(expected["ndcg@20"]))


def test_validation_rows_keep_their_times_and_may_lack_them(parts):
    timed = {
        name: rows.assign(time=pd.Timestamp(2024, month, 1) + pd.to_timedelta(rows.index, "min"))
        for month, (name, rows) in enumerate(parts.items(), 1)
    }
    run = graphrec.train("ease", **timed)
    assert {*run.split().valid["time"].dt.month} == {2}
    assert "half_life" in run.report["training"]["chosen"]
    run = graphrec.train("ease", **timed | {"valid": parts["valid"]})
    assert run.report["training"]["chosen"] == {}
    assert graphrec.update(run, timed["test"]).report["dataset"]["interactions"] == 1800


def test_labelled_rows_validate_on_a_given_part(parts):
    def labelled(rows):
        return rows.assign(clicked=rows["item"].str.len() % 2)

    given = {name: labelled(rows) for name, rows in parts.items()}
    run = graphrec.train("lr", **given, label_col="clicked", epochs=3, monitor="logloss")
    assert (run.curve["-logloss"] == -run.curve["logloss"]).all()
    assert run.report["training"]["kept_epoch"] == run.curve["logloss"].idxmin() + 1
    assert [len(part) for part in run.split()] == [1200, 400, 200]


def test_a_training_is_not_resumed_with_another_validation_part(parts):
    graphrec.train("mf", **parts, **MF, out="run")
    both = pd.concat([parts["dataset"], parts["valid"]])
    moved = {"dataset": both[:-50], "valid": both[-50:]}
    with pytest.raises(graphrec.GraphrecError, match="validation part or"):
        graphrec.train("mf", **parts | moved, **MF, out="run", resume=True)


@pytest.mark.parametrize(
    "fractions", ["8:1:1", "0.8:0.1:0.1", "80/10/10", "80%, 10%, 10%", "[8, 1, 1]"]
)
def test_fractions_hold_out_these_shares_of_each_user(fractions):
    log = pd.DataFrame(
        [(u, (u + 3 * n) % 70) for u in range(40) for n in range(20)], columns=["user", "item"]
    )
    run = graphrec.train("ease", log, fractions=fractions)
    assert [{*part.groupby("user").size()} for part in run.split()] == [{16}, {2}, {2}]
    train, valid, test = run.split()
    assert graphrec.train("ease", train, valid=valid, test=test).metrics == run.metrics
    assert run.graph["user", "item"].num_edges == len(log)  # the refit


def test_fractions_cut_in_time_and_may_leave_validation_out(shop):
    days = pd.to_datetime(np.random.default_rng(0).permutation(len(shop)), unit="D")
    log = shop.assign(time=days + pd.Timedelta(days=18000))
    train, valid, test = graphrec.train("pop", log, fractions="6:1:3", split="time").split()
    assert [len(train), len(valid), len(test)] == pytest.approx([1080, 180, 540], abs=1)
    assert train["time"].max() < valid["time"].min() <= valid["time"].max() < test["time"].min()
    sizes = map(len, graphrec.train("mf", shop, fractions="2:1", epochs=1).split())
    assert [*sizes] == [1200, 0, 600]


def test_the_monitored_figure_chooses_the_epoch(shop):
    given = MF | {"epochs": 12, "patience": 12, "lr": 0.3, "validate": True, "k": [1, 20]}
    kept = set()
    for name in ("precision@1", "recall@20"):
        run = graphrec.train("mf", shop, monitor=name, **given)
        assert run.metrics[name] == pytest.approx(run.curve[name].max())
        kept.add(run.report["training"]["kept_epoch"])
    assert len(kept) == 2


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"fractions": "8"}, "such as 8:1:1"),
        ({"fractions": "8:1:0"}, "such as 8:1:1"),
        ({"fractions": "8:-1:1"}, "such as 8:1:1"),
        ({"fractions": "0,8:0,1:0,1"}, "such as 8:1:1"),
        ({"fractions": "8:1:1", "split": "leave-one-out"}, "does not go with"),
        ({"fractions": "8:1:1", "horizon": "2d"}, "does not go with"),
        ({"fractions": "8:1:1", "test": "log.csv"}, "both choose the test part"),
        ({"valid": "log.csv"}, "needs `test`"),
        ({"valid": "log.csv", "test": "log.csv", "validation_split": "random"}, "Give one"),
        ({"monitor": "ndgc@10"}, "Did you mean 'ndcg@20'"),
        ({"monitor": "auc"}, "has no auc"),
        ({"monitor": "recall@5", "sampled_negatives": 9}, "hr@K, ndcg@K, mrr@K"),
    ],
)
def test_a_protocol_that_makes_no_sense_is_refused(shop, given, message):
    shop.to_csv("log.csv", index=False)
    with pytest.raises(graphrec.UsageError, match=message):
        graphrec.train("mf", "log.csv", epochs=1, **given)


def as_recbole(rows, file):
    Path(file).parent.mkdir(exist_ok=True)
    rows.set_axis(["user_id:token", "item_id:token"], axis=1).to_csv(file, sep="\t", index=False)


def test_a_recbole_folder_in_parts_is_its_three_files(parts, in_process):
    for name, rows in zip(("train", "valid", "test"), parts.values(), strict=True):
        as_recbole(rows, f"shop/shop.{name}.inter")
    expected = graphrec.train("ease", **parts).metrics
    assert call_json("train ease --dataset shop")["metrics"] == expected
    (row,) = call_json("bench --model ease --dataset shop")["results"]
    assert row["metrics"]["ndcg@20"] == expected["ndcg@20"]
    assert call_json("data inspect shop")["interactions"] == 1800
    with pytest.raises(graphrec.UsageError, match=r"has shop\.test\.inter"):
        graphrec.train("ease", "shop", test=parts["test"])
    as_recbole(parts["test"], "shop/other.inter")
    with pytest.raises(graphrec.GraphrecError, match=r"one \.inter file"):
        graphrec.train("ease", "shop")


def test_a_recbole_folders_tables_reach_a_click_model_and_the_rest_is_named(shop, caplog):
    caplog.set_level("INFO", "graphrec")
    as_recbole(shop, "shop/shop.inter")
    aisles = (f"{item}\t{item.split('-')[0]} goods\n" for item in shop["item"].unique())
    write("shop/shop.item", "item_id:token\tclass:token_seq\n" + "".join(aisles))
    write("shop/shop.kg", "head_id:token\trelation_id:token\ttail_id:token\n")
    assert graphrec.train("ease", "shop").metrics == graphrec.train("ease", shop).metrics
    assert "shop.item is read only if" in caplog.text
    assert "Not used: shop.kg." in caplog.text
    fields = graphrec.train("fm", "shop", epochs=1).model.schema.fields
    assert (fields[-1].kind, len(fields[-1].values)) == ("list", 9)
