"""An update refuses what is broken, measures before it learns, and can be undone."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import graphrec
from commands import call, call_json
from helpers import frame, same_weights
from servers import serving
from small_logs import events_of, files, seasons, titles

LOG = seasons(2000, 100).rename(columns={"amount": "qty"}).assign(event="buy")
LOG["order"] = LOG.index // 2
PAST, TODAY = LOG[:1850], LOG[1800:]
PLAIN = {"half_life": 0, "trend": 0}
NUMBERED = LOG.assign(user=pd.factorize(LOG["user"])[0], item=pd.factorize(LOG["item"])[0])


@pytest.fixture(scope="module")
def shop():
    return graphrec.train("ease", PAST, item_features=titles(), weight_col="qty", **PLAIN)


BROKEN = {
    "look swapped": TODAY.rename(columns={"user": "item", "item": "user"}),
    "they have spaces": TODAY.assign(item="Best " + TODAY["item"].str.replace("-", " no. ")),
    "they have an @": TODAY.assign(user=TODAY["user"] + "@example.com"),
    "they have decimals": TODAY.assign(item=TODAY.index / 8 + 0.01),
    "in another spelling": TODAY.assign(item=TODAY["item"].str.upper()),
    "the same id as their user": TODAY.assign(item=TODAY["user"]),
    "are small numbers": TODAY.assign(item=TODAY["qty"]),
    "200 with no item": TODAY.assign(item="undefined"),
    "'event' blank": TODAY.assign(event=""),
    "of nothing bought": TODAY.assign(qty=-1),
    "one user each": TODAY.assign(item=TODAY.index + 50_000),
    "200 with no user": TODAY.assign(user=""),
    "it has 200 with no user": TODAY.assign(user="NULL"),
    "180 with no item": TODAY.assign(item=TODAY["item"].where(TODAY.index % 10 == 0)),
    "lacks the column 'event'": TODAY.drop(columns="event"),
    "new kinds 'refund'": TODAY.assign(event=np.where(TODAY.index % 3, "buy", "Refund")),
    "have no time": TODAY.assign(time=TODAY["time"].where(TODAY.index % 10 == 0)),
    "dated around 2124": TODAY.assign(time=TODAY["time"] + pd.DateOffset(years=100)),
    "usual weight is 5e": TODAY.assign(qty=5 * 10**12),
}


@pytest.mark.parametrize("evidence", BROKEN)
def test_a_broken_export_is_refused_with_the_evidence_unless_forced(shop, evidence):
    shop.save("run")
    BROKEN[evidence].to_csv("today.csv", index=False)
    before, result = files(), call("update run --dataset today.csv")
    assert (result.exit_code, files()) == (1, before)
    assert evidence in result.stderr
    assert call_json("update run --dataset today.csv --force")["update"]["rows"] == len(TODAY)


@pytest.mark.parametrize(
    ("past", "export", "evidence"),
    [
        (PAST, TODAY.drop(columns="qty"), "lacks the column 'qty'"),
        (PAST.assign(qty=1), TODAY.assign(qty=0), "'qty' blank or 0"),
        (PAST.assign(qty=""), TODAY.drop(columns="qty"), "lacks the column 'qty'"),
        (PAST, TODAY[:4].rename(columns={"user": "item", "item": "user"}), "swapped"),
        (
            PAST.assign(user=PAST["user"].where(PAST.index % 9 > 0)),
            TODAY.assign(user=""),
            "no user",
        ),
        (NUMBERED[:1850], NUMBERED[1800:].rename(columns={"user": "item", "item": "user"}), "swap"),
    ],
)
def test_what_would_be_misread_in_silence_is_refused_too(past, export, evidence):
    run = graphrec.train("pop", past, basket_col="order")
    with pytest.raises(graphrec.GraphrecError, match=evidence):
        graphrec.update(run, export)


@pytest.mark.parametrize("cells", [{"user": ""}, {"event": "refund"}])
def test_the_evidence_counts_a_single_row_in_the_singular(shop, cells):
    with pytest.raises(graphrec.GraphrecError, match="of its 1 row,"):
        graphrec.update(shop, TODAY[:1].assign(**cells))


SOUND = {
    "a new season": TODAY.assign(item="SS25/" + TODAY["item"]),
    "new users alone": TODAY.assign(user="new-" + TODAY["user"]),
    "a few odd rows": TODAY.assign(
        user=TODAY["user"].where(TODAY.index % 20 > 0),
        item=TODAY["item"].where(TODAY.index % 20 != 1, "a stray title"),
        event=np.where(TODAY.index % 20 == 2, "by", "buy"),
    ),
    "returns alone": PAST[-200:].assign(qty=-1),
}


@pytest.mark.parametrize("name", SOUND)
def test_an_ordinary_export_passes_and_its_rows_add_up(shop, name):
    update = graphrec.update(shop, SOUND[name]).report["update"]
    assert update["added_rows"] >= 100
    assert sum(update[f"{fate}_rows"] for fate in ("added", "known", "dropped")) == len(TODAY)
    assert update["dropped_rows"] == sum(update["dropped"].values())


def seldom(rows, **cells):
    return rows.assign(**{name: np.where(rows.index % 50, "", cells[name]) for name in cells})


def mostly(rows, column, value):
    return rows.assign(**{column: rows[column].where(rows.index % 5 < 2, value)})


AS_THE_TRAINING_WAS = {
    "seldom a quantity": (seldom(PAST, qty="2"), LOG[1850:].assign(qty="")),
    "no quantity but 0": (PAST.assign(qty=0), LOG[1850:].assign(qty=0)),
    "seldom a kind": (seldom(PAST, event="buy"), LOG[1850:].assign(event="")),
    "one id for guests": tuple(mostly(rows, "user", "anonymous") for rows in (PAST, LOG[1850:])),
    "the next numbers": (NUMBERED[:1850], NUMBERED[1850:].assign(item=LOG.index[1850:] % 9 + 121)),
    "one hit with a space": (
        PAST.assign(item=PAST["item"].str.replace("tea-", "tea ")),
        mostly(LOG[1850:].assign(item=["hit"] + ["tea 1"] * 149), "item", "tea 500"),
    ),
}


@pytest.mark.parametrize("name", AS_THE_TRAINING_WAS)
def test_an_export_that_is_odd_only_as_the_training_was_passes(name):
    past, export = AS_THE_TRAINING_WAS[name]
    update = graphrec.update(graphrec.train("pop", past), export).report["update"]
    assert update["added_rows"] == (export["user"] != "anonymous").sum()


def test_each_update_scores_the_run_on_the_new_rows_before_it_learns_them(shop):
    first = graphrec.update(shop, LOG[1800:1920])
    checks = graphrec.update(graphrec.update(first, LOG[1900:]), LOG[1900:]).report["update"][
        "checks"
    ]
    assert [check["rows"] for check in checks] == [120, 100]
    for check, run, start, end in zip(
        checks, (shop, first), (1850, 1920), (1920, 2000), strict=True
    ):
        parts = {"train": LOG[:start], "test": LOG[start:end]}
        everyone = run.recommend("nobody", 999)["item"].tolist()
        trending = graphrec.score(dict.fromkeys(LOG["user"], everyone), **parts)["metrics"]
        own = graphrec.score(run.recommend(), **parts)["metrics"]
        assert check["metrics"]["ndcg@20"] == pytest.approx(own["ndcg@20"])
        assert check["baselines"]["trending"]["ndcg@20"] == pytest.approx(trending["ndcg@20"])


def test_a_dry_run_tells_what_the_update_would_and_changes_nothing(shop):
    shop.save("run")
    with serving() as client:
        client.post("/events", [{"user": user, "item": "tea-1"} for user in ("ann", "u1")])
    TODAY.to_csv("today.csv", index=False)
    before, line = files("."), "update run --dataset today.csv --forget-user u1"
    dry = call_json(f"{line} --dry-run")["update"]
    assert "nothing is changed" in call(f"{line} --dry-run").stdout
    assert files(".") == before
    real = call_json(line)["update"]
    dry["checks"][0]["date"] = real["checks"][0]["date"]
    assert dry == real | {"dry_run": True}


def test_a_rollback_undoes_the_last_update_but_not_what_was_posted(shop):
    shop.save("run")
    first = graphrec.update("run", LOG[1800:1900])
    with serving() as client:
        client.post("/events", [{"user": "ann", "item": "tea-1", "time": "2024-07-18"}])
    graphrec.update("run", LOG[1900:])
    graphrec.update("run", LOG[1900:])  # which changes nothing, and so is not the last update
    assert "back as update 1 left it" in call("rollback run").stdout
    pd.testing.assert_frame_equal(graphrec.load("run").recommend(), first.recommend())
    assert call("rollback run").exit_code == 1
    assert len(events_of(graphrec.update("run"))) == 1901
    graphrec.train("pop", PAST, out="run", overwrite=True)
    assert not list(Path("run").glob("previous*"))


@pytest.mark.parametrize("columns", [["user", "item"], ["user", "item", "time"]])
def test_auto_keeps_its_ranker_until_the_log_has_grown_or_moved_on(columns):
    log, small = LOG[columns], {"cases": 100, "steps": 40}
    old = graphrec.train("auto", log[:1200], **small)
    soon = graphrec.update(old, log[1190:1215])
    assert torch.equal(soon.model.ranker.linear, old.model.ranker.linear)
    end = 1230 if "time" in columns else 1330
    later, fresh = graphrec.update(soon, log[1190:end]), graphrec.train("auto", log[:end], **small)
    assert not torch.equal(later.model.ranker.centre, old.model.ranker.centre)
    figures = (run.report["training"]["chosen"]["best_signal_ndcg"] for run in (later, fresh))
    assert next(figures) == pytest.approx(next(figures), abs=0.05)


def test_an_update_on_another_device_leaves_the_old_model_where_it_is(monkeypatch):
    old, moved = graphrec.train("mf", PAST, epochs=1, **PLAIN), []
    expected = graphrec.update(old, TODAY)
    monkeypatch.setattr("graphrec.runs.update.pick_device", lambda _: torch.device("cpu", 0))
    monkeypatch.setattr(type(old.model), "to", lambda model, _: moved.append(model) or model)
    assert same_weights(graphrec.update(old, TODAY), expected)
    assert moved
    assert all(model is not old.model for model in moved)


class Crash(Exception):
    pass


def crash(progress):
    if progress.stage == "Training" and progress.done > 0.6 * progress.total:
        raise Crash


@pytest.mark.parametrize("overwrite", [False, True])
def test_the_same_training_resumes_after_a_crash_and_another_needs_overwrite(overwrite):
    log, steps = frame(" ".join(f"u{n}:a{n % 7},b{n % 5},c{n % 3}" for n in range(40))), []
    given = {"epochs": 4, "patience": 0, "refit": False, "out": "run"}
    with pytest.raises(Crash):
        graphrec.train("mf", log, **given, overwrite=overwrite, progress=crash)
    before = files("run.checkpoint")
    with pytest.raises(graphrec.GraphrecError, match=r"another dim.*overwrite=True"):
        graphrec.train("mf", log, **given, dim=3)
    assert files("run.checkpoint") == before
    run = graphrec.train("mf", log, **given, overwrite=overwrite, progress=steps.append)
    assert min(step.done for step in steps if step.stage == "Training") > 1
    assert same_weights(run, graphrec.train("mf", log, **given | {"out": None}))
