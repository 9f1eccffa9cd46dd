"""Leakage, refitting and resuming."""

import os
from pathlib import Path

import pandas as pd
import pytest
import torch

import graphrec
from graphrec.training import checkpoint
from helpers import frame, same_weights, write

QUICK = {"dim": 8, "epochs": 4, "check_every": 1}


@pytest.fixture
def parts(shop):
    """A training log and two different test logs."""
    return shop[shop.index % 5 > 1], shop[shop.index % 5 == 0], shop[shop.index % 5 == 1]


def edges(run):
    return run.graph["user", "interacts", "item"].num_edges


@pytest.mark.parametrize("refit", [True, False])
def test_the_test_file_changes_neither_weights_nor_epoch(parts, refit):
    train, first, second = parts
    second = pd.concat([second, frame("stranger:unheard u1:unheard")])
    runs = [graphrec.train("ngcf", train, test=t, refit=refit, **QUICK) for t in (first, second)]
    assert same_weights(*runs)
    assert runs[0].report["training"] == runs[1].report["training"]
    assert runs[0].metrics != runs[1].metrics


def test_with_a_test_file_the_saved_model_has_all_of_train_and_is_the_one_measured(parts):
    train, test, _ = parts
    run = graphrec.train("lightgcn", train, test=test, **QUICK)
    assert edges(run) == len(train)
    hits = run.recommend().merge(test).groupby("user").size()
    known = test[test["user"].isin(train["user"])]
    recall = (hits / known.groupby("user").size()).fillna(0).mean()
    assert run.metrics["recall@20"] == pytest.approx(recall)
    assert run.evaluate()["metrics"] == run.evaluate(test)["metrics"] == run.metrics


def test_testing_masks_validation_items_and_validating_does_not(parts):
    train, test, _ = parts
    tested = graphrec.train("mf", train, test=test, refit=False, k=1000, **QUICK)
    assert edges(tested) < len(train)
    assert tested.recommend(k=1000).merge(train).empty

    validated = graphrec.train("mf", train, test="never-opened.csv", validate=True, k=1000, **QUICK)
    assert same_weights(tested, validated)
    assert validated.metrics["recall@1000"] == 1
    assert validated.evaluate()["metrics"] == validated.metrics
    assert validated.report["protocol"]["interactions"] == len(train) - edges(validated)


def test_the_refit_learns_every_row_and_changes_no_figure(shop):
    refitted, plain = (graphrec.train("mf", shop, refit=r, **QUICK) for r in (True, False))
    assert refitted.metrics == plain.metrics
    assert edges(refitted) == edges(plain) + plain.report["protocol"]["interactions"] == len(shop)
    assert refitted.recommend(k=1000).merge(shop).empty
    assert plain.evaluate(k=5)["metrics"]["recall@5"] > 0


def test_a_refitted_model_is_never_scored_on_rows_that_it_has_seen(shop, trained):
    run = trained("lightgcn")
    again = run.evaluate()
    assert again["metrics"] == run.metrics
    assert again["protocol"]["before_refit"]
    with pytest.raises(graphrec.GraphrecError, match="refitted on all rows"):
        run.evaluate(k=5)
    with pytest.raises(graphrec.GraphrecError, match="nothing to score"):
        run.evaluate(shop)
    later = run.recommend("u1", k=1)[["user", "item"]]
    report = run.evaluate(pd.concat([shop, later]))
    assert (report["protocol"]["interactions"], report["metrics"]["recall@20"]) == (1, 1)


def test_the_models_seed_is_apart_from_the_splits(shop):
    given = ({}, {"seed": 1}, {"split_seed": 1})
    base, reseeded, resplit = (graphrec.train("mf", shop, **QUICK, **each) for each in given)
    assert not same_weights(base, reseeded)
    assert base.report["baselines"] == reseeded.report["baselines"] != resplit.report["baselines"]


def test_training_leaves_the_callers_random_state_alone(shop):
    before = torch.get_rng_state()
    graphrec.train("ngcf", shop, **QUICK)
    assert torch.equal(before, torch.get_rng_state())


def test_lightgcn_without_hops_is_mf(shop):
    assert same_weights(
        graphrec.train("lightgcn", shop, hops=0, **QUICK), graphrec.train("mf", shop, **QUICK)
    )


def test_the_report_names_its_protocol(shop):
    protocol = graphrec.train("mf", shop, draw="edges", seed=3, **QUICK).report["protocol"]
    assert (protocol["split"], protocol["ranking"], protocol["seed"]) == ("random", "full", 3)
    assert "uniform over edges" in protocol["sampler"]
    assert len(protocol["fingerprint"]) == 64


def test_a_run_that_did_not_learn_says_so(caplog):
    graphrec.train("mf", "demo", lr=1e-9, **QUICK)
    assert "is not above popularity" in caplog.text


def test_a_rewritten_file_is_read_again():
    path = Path(write("log.csv", "user,item\nu1,a\nu1,b\n"))
    graphrec.train("pop", path)
    before = path.stat()
    write("log.csv", "user,item\nu1,x\nu1,y\n")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert graphrec.train("pop", path).graph["item"].ids == ["x", "y"]


def test_a_diverged_run_replaces_no_good_model(shop):
    good = graphrec.train("mf", shop, out="run", **QUICK)
    with pytest.raises(graphrec.GraphrecError, match="diverged"):
        graphrec.train("mf", shop, out="run", overwrite=True, lr=1e6, **QUICK)
    assert same_weights(good, graphrec.load("run"))
    assert [path.name for path in Path().iterdir()] == ["run"]


class Killed(BaseException):
    pass


def stop_at(stage, share, error):
    def progress(event):
        if event.stage == stage and event.done >= share * event.total:
            raise error

    return progress


@pytest.mark.parametrize("error", [Killed, KeyboardInterrupt])
@pytest.mark.parametrize(
    ("stage", "share"),
    [("Training", 0.1), ("Training", 0.6), ("Retraining", 0.9), ("Ranking", 0), ("Refitting", 0.9)],
)
def test_resuming_gives_the_result_of_an_unbroken_run(shop, monkeypatch, stage, share, error):
    monkeypatch.setattr(checkpoint, "_SECONDS_BETWEEN_SAVES", 0)
    job = {"model": "ngcf", "dataset": shop, "node_dropout": 0.2, **QUICK}
    unbroken = graphrec.train(**job)
    try:
        partial = graphrec.train(**job, out="run", progress=stop_at(stage, share, error))
    except error:
        assert not Path("run").exists()
    else:
        assert partial.report["training"]["interrupted"]
        assert same_weights(partial, graphrec.load("run"))

    events = []
    resumed = graphrec.train(**job, out="run", resume=True, progress=events.append)
    assert same_weights(unbroken, resumed)
    assert unbroken.metrics == resumed.metrics
    assert unbroken.curve["loss"].equals(resumed.curve["loss"])
    assert (events[0][:2] == ("Training", 1)) == (share == 0.1)
    assert [path.name for path in Path().iterdir()] == ["run"]


def test_resuming_a_finished_run_returns_it_untouched(shop):
    first = graphrec.train("mf", shop, out="run", **QUICK)
    assert graphrec.train("mf", shop, out="run", resume=True, **QUICK).report == first.report
    with pytest.raises(graphrec.GraphrecError, match="another lr"):
        graphrec.train("mf", shop, out="run", resume=True, lr=0.5, **QUICK)


def test_resuming_with_other_data_is_refused(shop):
    with pytest.raises(Killed):
        graphrec.train("mf", shop, out="run", progress=stop_at("Ranking", 0, Killed), **QUICK)
    with pytest.raises(graphrec.GraphrecError, match="another data"):
        graphrec.train("mf", shop[1:], out="run", resume=True, **QUICK)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("model", ["ngcf", "lightgcn"])
def test_a_run_from_a_gpu_opens_on_a_cpu(shop, model):
    run = graphrec.train(model, shop, device="cuda", out="run", refit=False, **QUICK)
    assert graphrec.load("run").evaluate()["metrics"] == pytest.approx(run.metrics, abs=0.01)
