"""What a posted event or item means, and what a server says when something is wrong."""

import json
import os
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest

import graphrec
from graphrec.core.features.terms import Vocabulary
from graphrec.store import engines
from graphrec.store.folder import stamp
from helpers import frame, write
from servers import JSON, serving, until
from small_logs import events_of, seasons, titles

LOG = seasons(900, 40).rename(columns={"amount": "qty"}).assign(event="buy")
NOON = pd.Timestamp("2024-07-19 12:00")
EVENT = {"user": "u1", "item": "tea-1"}


def status(client, *events):
    reply = client.send("POST", "/events", json.dumps(events), JSON)
    return reply.status, reply.value.get("detail", "")


@pytest.fixture
def shop():
    given = {"weight_col": "qty", "event_weight": "view=1", "reject": "hide", "repeats": True}
    return graphrec.train("ease", LOG, half_life=0, trend=0, **given, out="run")


def test_a_time_that_is_ahead_a_placeholder_or_unclear_is_refused(run):
    now = time.time()
    wrong = [now + 90_000, "1970-01-01", "1899-12-30T00:00", 0, -1, 202612301200, "20240301"]
    wrong += ["20240301120000", "01/03/2024", "1.7e9", True]
    right = [now + 80_000, int(now), int(now * 1000), "2024-03-01", "2024-03-01 10:00+02:00"]
    with serving() as client:
        assert {status(client, EVENT | {"time": each})[0] for each in wrong} == {422}
        assert {status(client, EVENT | {"time": each})[0] for each in right} == {200}


def test_an_unknown_kind_is_refused_until_it_is_declared(shop):
    with serving() as client:
        code, cause = status(client, EVENT, EVENT | {"event": "purchse"})
        assert code == 422
        assert "'buy', 'dislike', 'hide', 'view'" in cause
        assert 'event_weight="KIND=1" or reject="KIND"' in cause
        assert not graphrec.update("run").report["update"]["changed"]
        graphrec.update("run", event_weight="purchse=2")
        until(lambda: status(client, EVENT | {"event": "Purchse"})[0] == 200)
    # What was acknowledged is learned, even by a run that does not know its kind.
    graphrec.train("pop", LOG, out="run", overwrite=True)
    assert graphrec.update("run").report["update"]["added_rows"] == 1


def test_a_rejection_only_takes_its_item_off_the_list_and_weight_0_teaches_nothing(shop):
    with serving() as client:
        first, second, *rest = before = client.items(user="u1", k=22)
        client.post("/events", [{"user": "u1", "item": "tent-3", "weight": 0}])
        assert client.items(user="u1", k=22) == before
        kinds = {first: "Dislike", second: "hide"}
        client.post("/events", [{"user": "u1", "item": i, "event": k} for i, k in kinds.items()])
        assert client.items(user="u1") == rest
        assert graphrec.update("run").recommend("u1")["item"].tolist() == rest
        until(lambda: client.get("/health")["updates"] == 1)
        client.post("/events", [{"user": "u1", "item": first}])
        assert set(kinds) & set(client.items(user="u1", k=999)) == {first}
    graphrec.train("pop", LOG, repeats=True, out="run", overwrite=True)
    assert second not in set(graphrec.update("run").recommend("u1", 999)["item"])


@pytest.mark.parametrize("learned_first", [False, True])
@pytest.mark.parametrize("late_by", ["0s", "3s", "11h"])
def test_an_exports_row_takes_the_place_of_its_post(shop, learned_first, late_by):
    def anns(run):
        return [(item, weight) for user, item, _, weight, _ in events_of(run) if user == "ann"]

    posted = {"user": "ann", "time": str(NOON + pd.Timedelta(late_by))}
    with serving() as client:
        client.post("/events", [posted | {"item": item} for item in ("tea-1", "tea-2", "tea-2")])
        client.post("/events", [posted | {"item": "tea-1", "event": "view"}])
    if learned_first:
        graphrec.update("run")
    export = frame("ann:tea-1,tea-2").assign(time=NOON, qty=[4, 1], event="buy")
    run = graphrec.update("run", export)
    assert sorted(anns(run)) == [("tea-1", 1), ("tea-1", 4), ("tea-2", 1), ("tea-2", 1)]
    update = run.report["update"]
    assert (update["added_rows"], update["known_rows"]) == (0 if learned_first else 4, 2)
    returned = export[:1].assign(time=NOON + pd.Timedelta("5m"), qty=-1)
    assert sum(weight for _, weight in anns(graphrec.update("run", returned))) == 6


def test_a_post_after_the_exports_end_is_a_new_event_and_a_new_training_counts_none_twice(shop):
    last = LOG.iloc[-1]
    graphrec.update("run", LOG[:1].assign(time=NOON + pd.Timedelta(days=180)))  # which ends nothing
    again = {"user": last["user"], "item": last["item"]}
    times = [last["time"] + pd.Timedelta(later) for later in ("2s", "3h")]
    with serving() as client:
        client.post("/events", [again | {"time": str(each)} for each in times])
    assert len(events_of(graphrec.update("run"))) == len(LOG) + 2
    graphrec.train("pop", LOG, out="run", overwrite=True)
    assert len(events_of(graphrec.update("run"))) == len(LOG) + 1


def test_a_post_with_no_kind_is_a_purchase_and_no_view_replaces_it():
    graphrec.train("trending", LOG, event_weight="view=0.1", out="run")
    with serving() as client:
        client.post(
            "/events", [{"user": "ann", "item": f"tea-{n}", "time": str(NOON)} for n in "12"]
        )
    run = graphrec.update(
        "run",
        frame("ann:tea-1,tea-2").assign(
            time=NOON - pd.Timedelta("30m"), qty=1, event=["view", "buy"]
        ),
    )
    found = {(item, kind) for user, item, _, _, kind in events_of(run) if user == "ann"}
    assert found == {("tea-1", ""), ("tea-1", "view"), ("tea-2", "buy")}


def test_without_times_a_new_training_counts_an_earlier_post_once():
    graphrec.train("pop", frame("u1:a,b u2:a,c"), out="run")
    with serving() as client:
        client.post("/events", [{"user": "u1", "item": "c"}])
        graphrec.train("pop", frame("u1:a,b,c u2:a,c"), out="run", overwrite=True)
        until(lambda: client.get("/health")["run"] == stamp(Path("run")))
        client.post("/events", [{"user": "u2", "item": "c"}])
        assert [client.get("/page/user", id=user)["events"] for user in ("u1", "u2")] == [3, 3]
    assert events_of(graphrec.update("run")) == events_of_text("u1:a,b,c u2:a,c,c")


def events_of_text(text):
    return sorted(frame(text).itertuples(index=False, name=None))


def in_stock(client):
    return set(client.items(user="ann", where="stock>0", allow=["tea-1", "tea-2"]))


def test_the_newer_source_of_a_value_wins_and_null_clears_a_posted_one(run):
    stock = "item,stock\ntea-1,5\ntea-2,5\n"
    with serving(items=write("stock.csv", stock)) as client:
        client.post("/items", [{"item": "tea-1", "stock": 0}, {"item": "tea-2", "Stock": "sold"}])
        assert in_stock(client) == set()
        client.post("/items", [{"item": "tea-2", "stock": None}])
        assert in_stock(client) == {"tea-2"}
        os.utime(write("stock.csv", stock), ns=(time.time_ns(), time.time_ns()))
        until(lambda: in_stock(client) == {"tea-1", "tea-2"})
        client.post("/items", [{"item": "tea-2", "stock": 0}])
    with serving(items="stock.csv") as client:
        assert in_stock(client) == {"tea-1"}


def test_the_same_holds_against_the_runs_own_table(run):
    with serving() as client:
        client.post("/items", [{"item": item, "stock": 0} for item in ("tea-1", "tea-2")])
    graphrec.update("run")
    updated = graphrec.update("run", item_features=pd.DataFrame({"item": ["tea-1"], "stock": 9}))
    assert updated.recommend("x", where="stock>0", allow=["tea-1", "tea-2"])["item"].tolist() == [
        "tea-1"
    ]
    with serving() as client:
        assert in_stock(client) == {"tea-1"}
        client.post("/items", [{"item": "tea-2", "stock": None}])
        assert in_stock(client) == {"tea-1", "tea-2"}
        client.post("/items", [{"item": "tea-2", "stock": 0}])
    graphrec.train("pop", LOG, item_features=titles().assign(stock=1), out="run", overwrite=True)
    with serving() as client:
        assert in_stock(client) == {"tea-1", "tea-2"}


def test_a_post_of_items_describes_only_its_own_and_ends_as_one_post_would(run, monkeypatch):
    described, describe = [], Vocabulary.describe
    monkeypatch.setattr(
        Vocabulary, "describe", lambda own, rows: described.append(len(rows)) or describe(own, rows)
    )
    items = [{"item": f"pot-{n}", "title": f"Best tent of size {n % 3}"} for n in range(30)]
    asked = {"user": "u0", "allow": [item["item"] for item in items], "k": 30}
    with serving() as client:
        client.post("/items", items[:29])
        client.post("/items", [items[29], {"item": "pot-7", "title": "Best tea"}])
        assert described == [29, 2]
        scores = {row["item"]: row["score"] for row in client.get("/recommend", **asked)}
    assert max(scores, key=scores.get) == "pot-7"
    with serving() as client:
        again = {row["item"]: row["score"] for row in client.get("/recommend", **asked)}
    assert again == pytest.approx(scores, abs=1e-5)


@pytest.mark.parametrize("begin", ["BEGIN IMMEDIATE", "BEGIN"])
def test_health_tells_of_a_locked_store_before_any_post_fails(run, monkeypatch, caplog, begin):
    monkeypatch.setattr(engines, "PATIENCE", 0.05)
    with serving() as client, closing(sqlite3.connect("run.events.sqlite")) as other:
        other.execute(begin)
        other.execute("SELECT * FROM graphrec_state")
        until(lambda: client.get("/health")["store"] == "down")
        assert (client.get("/health")["status"], status(client, EVENT)[0]) == ("degraded", 503)
        assert "database is locked" in caplog.text
        other.rollback()
        until(lambda: client.get("/health")["status"] == "ok")


def test_health_tells_of_a_full_disk(run, monkeypatch):
    def on_a_full_disk(*arguments):
        connection = connect(*arguments)
        connection.execute("PRAGMA max_page_count = 1")  # no page more than it has
        return connection

    connect, many = engines._connect, [EVENT | {"id": f"{n:200}."} for n in range(99)]
    with serving() as client:
        monkeypatch.setattr(engines, "_connect", on_a_full_disk)
        code, cause = status(client, *many)
        assert (code, "disk is full" in cause) == (503, True)
        assert client.get("/health")["store"] == "down"
        monkeypatch.setattr(engines, "_connect", connect)
        assert status(client, *many)[0] == 200
        assert client.get("/health")["store"] == "up"


def test_a_bad_item_table_is_told_of_and_does_not_keep_an_old_run_serving(run, caplog):
    with serving(items=write("stock.csv", "item,stock\ntea-1,1\ntea-2,0\n")) as client:
        write("stock.csv", "")
        until(lambda: client.get("/health")["items"] == "unreadable")
        graphrec.update("run", forget_user="u1")
        until(lambda: client.get("/health")["updates"] == 1)
        assert (client.get("/health")["status"], in_stock(client)) == ("degraded", {"tea-1"})
        assert "The last good item table stays" in caplog.text
        write("stock.csv", "item,stock\ntea-1,0\ntea-2,10\n")
        until(lambda: client.get("/health")["status"] == "ok")
        until(lambda: in_stock(client) == {"tea-2"})


def test_posted_events_never_vanish_while_a_new_training_takes_over(run):
    with serving() as client:
        client.post("/events", [{"user": "ann", "item": "tea-1"}])
        graphrec.update("run")
        until(lambda: client.get("/health")["updates"] == 1)
        graphrec.train("itemknn", LOG, out="run", overwrite=True)

        def has_switched():
            model = client.get("/health")["model"]
            assert client.get("/page/user", id="ann")["events"] == 1
            return model == "itemknn"

        until(has_switched)


def test_the_store_uses_nothing_that_an_old_sqlite_or_a_network_disk_lacks(run, monkeypatch):
    def traced(*arguments):
        connection = connect(*arguments)
        settings = ("journal_mode", "fullfsync", "synchronous")
        modes.add(tuple(connection.execute(f"PRAGMA {each}").fetchone()[0] for each in settings))
        connection.set_trace_callback(statements.append)
        connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
        return connection

    connect, statements, modes = engines._connect, [], set()
    monkeypatch.setattr(engines, "_connect", traced)
    shutil.copy(Path(__file__).parents[1] / "promise/events-format-1.sqlite", "run.events.sqlite")
    with serving() as client:
        client.post("/events", [EVENT | {"id": n} for n in range(1200)])
        client.post("/items", [{"item": "kettle", "stock": 1}])
    graphrec.update("run", forget_user="u1")
    assert modes == {("delete", 1, 3)}
    assert any(each.startswith("DELETE") for each in statements)
    assert not any("RETURNING" in each for each in statements)


def post_all(rows):
    with serving() as client:
        client.post("/events", rows.astype({"time": str}).to_dict("records"))


def test_a_row_without_a_kind_replaces_a_post_of_any_kind_at_the_very_same_time():
    log = LOG[["user", "item", "time"]]
    graphrec.train("ease", log[:880], event_weight=["buy=1", "wish=3"], out="run")
    post_all(log[880:].assign(event="buy"))
    assert len(events_of(graphrec.update("run", log[880:]))) == len(log)


def test_posts_that_the_training_had_count_once_even_after_a_pause():
    log = seasons(3000)[["user", "item", "time"]]
    log.loc[2980:, "time"] += pd.Timedelta("60D")
    graphrec.train("pop", log, out="run")
    users = log["user"][2980:].unique()
    with serving() as client:
        client.post("/events", log[2980:].astype({"time": str}).to_dict("records"))
        live = [client.get("/page/user", id=user)["events"] for user in users]
        client.post("/events", [{"user": users[0], "item": log["item"][2980]}])
        assert client.get("/page/user", id=users[0])["events"] == live[0] + 1
    assert live == log["user"].value_counts()[users].tolist()
    assert len(events_of(graphrec.update("run"))) == len(log) + 1


def test_a_spelling_of_a_missing_id_is_refused():
    graphrec.train("pop", frame("u1:a,b u2:a,c"), missing="NA", out="run")
    with serving() as client:
        for blank in ({"user": "NA"}, {"item": "NA"}, {"user": "\\N"}):
            code, cause = status(client, EVENT | blank)
            assert (code, "missing id" in cause) == (422, True)
        assert client.send("POST", "/items", '[{"item": "NA", "stock": 1}]', JSON).status == 422
        assert status(client, EVENT | {"user": "na"})[0] == 200
