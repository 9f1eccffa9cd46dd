"""Validation that resembles the test, and no figure from rows that a run has learned."""

import gc
import pickle

import pandas as pd
import pytest
import torch

import graphrec
from graphrec.testing import check_model
from small_logs import seasons, titles


def test_under_leave_one_out_validation_is_each_users_latest_remaining_item():
    log = seasons().drop_duplicates(["user", "item"])
    run = graphrec.train("pop", log, split="leave-one-out", validate=True)
    held = run.split()[2]
    latest_but_one = log.sort_values("time").groupby("user").nth(-2)
    assert {*zip(held["user"], held["item"], strict=True)} == {
        *zip(latest_but_one["user"], latest_but_one["item"], strict=True)
    }


@pytest.mark.parametrize("repeats", [False, True])
def test_lists_are_not_scored_against_rows_that_their_run_has_learned(repeats):
    log = seasons()
    is_later = log["time"] > log["time"].quantile(0.9)
    run = graphrec.train("ease", log[~is_later], repeats=repeats, half_life=0, trend=0)
    (train, _, test), lists = run.split(), run.recommend()
    del run
    gc.collect()
    for given in (lists, lists[lists["rank"] <= 5]):
        with pytest.raises(graphrec.GraphrecError, match="refit=False"):
            graphrec.score(given, train=train, test=test, repeats=repeats)
    later = graphrec.score(lists, train=train, test=log[is_later], repeats=repeats)
    assert later["metrics"]["recall@20"] > 0


def test_joined_lists_do_not_pass_for_those_of_the_first_run(shop):
    refitted, fair = (graphrec.train("ease", shop, refit=refit) for refit in (True, False))
    (train, _, test), lists = fair.split(), fair.recommend()
    first = lists["user"].iloc[0]
    joined = pd.concat([refitted.recommend(first), lists[lists["user"] != first]])
    assert graphrec.score(joined, train=train, test=test)["metrics"]["recall@20"] > 0


def test_joined_lists_of_runs_that_have_both_learned_the_test_are_refused(shop):
    one, other = (graphrec.train(model, shop) for model in ("ease", "pop"))
    (train, _, test), lists = one.split(), other.recommend()
    first = lists["user"].iloc[0]
    joined = pd.concat([one.recommend(first), lists[lists["user"] != first]])
    with pytest.raises(graphrec.GraphrecError, match="refit=False"):
        graphrec.score(joined, train=train, test=test)


def test_a_validation_split_is_not_called_idle_where_a_baseline_is_tuned_on_it(caplog):
    graphrec.train("pop", seasons(), validation_split="random")
    assert "no validation part" in caplog.text
    assert "does nothing" not in caplog.text


def test_lists_are_saved_without_the_rows_that_their_run_has_learned(shop):
    lists = graphrec.train("pop", shop).recommend(k=1)
    lists.to_parquet("lists.parquet")
    for saved in (pd.read_parquet("lists.parquet"), pickle.loads(pickle.dumps(lists))):
        assert saved.equals(lists)
        assert [type(mark) for mark in saved.attrs.values()] == [str]


def test_lists_from_a_file_that_avoid_every_test_item_get_a_warning(shop, caplog):
    run = graphrec.train("ease", shop)
    run.recommend().to_csv("lists.csv", index=False)
    train, _, test = run.split()
    assert graphrec.score("lists.csv", train=train, test=test)["metrics"]["recall@20"] == 0
    assert "Has the model learned the test rows?" in caplog.text


@pytest.mark.parametrize("as_mask", [False, True])
def test_a_subgraph_keeps_its_nodes_ids_and_features(as_mask):
    run = graphrec.train("trending", seasons(), item_features=titles(2))
    graph, items = run.graph, torch.tensor([3, 8, 40])
    mask = torch.zeros(graph["item"].num_nodes, dtype=torch.bool).index_fill_(0, items, True)
    part = graph.subgraph({"item": mask if as_mask else items, "user": torch.arange(50)})

    def pairs(of):
        user, item = of["user", "interacts", "item"].edge_index.tolist()
        return (
            pd.DataFrame({"user": of["user"].ids})
            .iloc[user]
            .assign(item=[of["item"].ids[n] for n in item])
        )

    whole = pairs(graph)
    expected = whole[whole["item"].isin(part["item"].ids) & (whole.index < 50)]
    pd.testing.assert_frame_equal(pairs(part), expected)
    assert (
        part["item"].ids == [*part["item"].features.index] == [graph["item"].ids[n] for n in items]
    )
    assert torch.equal(part["item"].x.to_dense(), graph["item"].x.to_dense()[items])
    assert len(graph["item"].ids) == len(mask)


def test_a_model_that_passes_its_checks_is_not_said_to_be_interrupted(caplog):
    check_model("mf", dim=4)
    assert "Interrupted" not in caplog.text
