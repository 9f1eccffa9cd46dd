"""A user who is forgotten stays forgotten, and is in no file."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

import graphrec
from graphrec.store import engines
from helpers import frame
from servers import serving, until
from small_logs import events_of, files, seasons

LOG = seasons(900, 40).replace({"user": {"u10": "secret-person"}})
PEOPLE = pd.DataFrame({"user": LOG["user"].unique(), "town": "Leeds"})
PLAIN = {"half_life": 0, "trend": 0, "user_features": PEOPLE, "out": "run"}


def traces(word="secret"):
    def text(path):
        is_table = path.suffix == ".parquet"
        return pd.read_parquet(path).to_csv().encode() if is_table else path.read_bytes()

    return [path for path in filter(Path.is_file, Path().rglob("*")) if word.encode() in text(path)]


def users_of(run):
    return {row[0] for row in events_of(run)}


@pytest.mark.parametrize("model", ["ease", "mf", "fm"])
def test_no_export_rollback_or_new_training_brings_a_user_back(model):
    given = PLAIN | ({} if model == "ease" else {"epochs": 1, "patience": 0})
    graphrec.train(model, LOG[:700], **given)
    graphrec.update("run", LOG[700:800], forget_user="secret-person")
    others = LOG.query("user != 'secret-person'")
    steps = [
        (lambda: graphrec.rollback("run"), 700),
        (lambda: graphrec.update("run", LOG, user_features=PEOPLE), 900),
        (lambda: graphrec.rollback("run"), 700),
        (lambda: graphrec.train(model, LOG, overwrite=True, **given), 900),
    ]
    for step, rows in steps:
        assert traces() == []
        assert len(events_of(step())) == (others.index < rows).sum()
    assert traces() == []
    assert len(graphrec.load("run").recommend("u1", 3)) == 3


def test_rows_without_a_time_stay_out_and_later_ones_count():
    graphrec.train("ease", LOG, **PLAIN)
    graphrec.update("run", forget_user="secret-person")
    times = [pd.NaT, pd.Timestamp("2024-03-01"), pd.Timestamp.now("UTC").tz_localize(None)]
    run = graphrec.update("run", frame("secret-person:tea-1,tea-2,tea-3").assign(time=times))
    assert [row[1] for row in events_of(run) if row[0] == "secret-person"] == ["tea-3"]
    assert run.report["update"]["dropped"] == {"erased user": 2}
    assert "secret-person" not in users_of(graphrec.update("run", forget_user="secret-person"))
    assert traces() == []


def test_a_run_that_holds_the_user_cannot_be_saved_over_their_erasure():
    old = graphrec.train("ease", LOG, **PLAIN)
    graphrec.update("run", forget_user="secret-person")
    for folder in ("run", "copy"):
        with pytest.raises(graphrec.GraphrecError, match="forgotten in run"):
            old.save(folder, overwrite=True)
    assert "secret-person" not in users_of(graphrec.update(old, LOG, out="run", overwrite=True))
    assert traces() == []


def test_a_user_who_is_only_in_the_test_part_is_found():
    test = LOG[800:].assign(user=lambda rows: rows["user"].replace("u1", "secret-tester"))
    graphrec.train("pop", LOG[:800], test=test, out="run")
    assert traces("secret-tester")
    run = graphrec.update("run", forget_user="secret-tester")
    assert (run.report["update"]["forgotten_users"], traces("secret-tester")) == (1, [])
    graphrec.train("pop", LOG[:800], test=test, out="run", overwrite=True)
    assert traces("secret-tester") == []


def test_only_the_exact_id_is_erased_where_both_spellings_are_users():
    log = frame("17:a,b 17.0:b,c 18.0:a,c 19:a,b,c")
    graphrec.train("pop", log, out="run")
    for _ in range(2):
        graphrec.update("run", forget_user=["17", "18"])
    run = graphrec.update("run", frame("17:x 18:y 18.0:z 19:w"))
    assert {row[:2] for row in events_of(run)} == {
        *(("17.0", item) for item in "bc"),
        *(("19", item) for item in "abcw"),
    }
    assert run.recommend("17")["fallback"].all()
    with serving() as client:
        client.post("/events", [{"user": "17", "item": "a"}])
        assert client.items(user="17.0") == ["a", "w"]
    assert ("17", "a") in events_of(graphrec.update("run"))


def test_an_erasure_outlasts_the_runs_folder_and_reaches_the_stores_of_out():
    graphrec.train("ease", LOG, **PLAIN | {"out": "green"})
    with serving("green") as client:
        client.post("/events", [{"user": "secret-person", "item": "tea-1"}])
    graphrec.train("ease", LOG, **PLAIN)
    graphrec.update("run", forget_user="secret-person")
    shutil.rmtree("run")
    graphrec.train("ease", LOG, **PLAIN)
    graphrec.update("run", forget_user="secret-person", out="green", overwrite=True)
    assert traces() == []


def test_with_a_reader_on_the_store_the_id_is_gone_or_the_command_fails(monkeypatch):
    graphrec.train("ease", LOG, **PLAIN)
    with serving() as client:
        client.post("/events", [{"user": "secret-person", "item": "tea-1"}] * 50)
    monkeypatch.setattr(engines, "PATIENCE", 0.05)
    with closing(sqlite3.connect("run.events.sqlite")) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM graphrec_events")
        before = files()
        with pytest.raises(graphrec.GraphrecError, match="locked"):
            graphrec.update("run", forget_user="secret-person")
        assert files() == before
        reader.rollback()
        graphrec.update("run", forget_user="secret-person")
        assert traces() == []


def test_an_erasure_reaches_every_run_that_shares_the_store():
    graphrec.train("ease", LOG, **PLAIN)
    with serving() as client:
        graphrec.update("run", forget_user="secret-person", out="newer")
        until(lambda: client.get("/recommend", user="secret-person")[0]["fallback"])
        assert client.get("/page/user", id="secret-person")["events"] == 0
        again = {"user": "secret-person", "item": "tea-1", "time": "2024-07-01"}
        assert client.post("/events", [again]) == {"accepted": 0}
    graphrec.update("run")
    assert traces() == []
