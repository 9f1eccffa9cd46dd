"""Events through servers, the store and updates: none is lost, and none counts twice."""

import itertools
import shutil
import socket
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPException
from pathlib import Path

import pytest
import sqlalchemy

import graphrec
from commands import call
from graphrec.data.read.database import address_of
from graphrec.store.event_store import EventStore
from graphrec.store.posted import PostedEvent
from graphrec.web import live
from helpers import write
from servers import JSON, command, serving, until

ONE = '[{"user": "ann", "item": "tea-1"}]'


def history(client, user):
    return [row["item"] for row in client.get("/page/user", id=user)["history"]]


def stored(url):
    with closing(EventStore(url)) as store:
        store.create()
        return [event for _, event in store.events(0, store.state().last)]


def test_servers_share_events_and_skip_an_id_seen_before(run, store):
    events = [{"user": "ann", "item": f"tea-{n}", "id": n % 2} for n in range(3)]
    with serving(events=store) as one, serving(events=store) as other:
        assert one.post("/events", events) == {"accepted": 2}
        until(lambda: history(other, "ann") == ["tea-1", "tea-0"])
        assert other.post("/events", events) == {"accepted": 0}
        assert one.get("/recommend", user="ann") == other.get("/recommend", user="ann")
    with serving(events=store) as restarted:
        assert history(restarted, "ann") == ["tea-1", "tea-0"]


def test_a_reader_misses_no_row_of_writers_that_start_together(store):
    def add(writer):
        with closing(EventStore(store)) as own:
            own.create()
            return sum(own.add_events([PostedEvent(str(writer), str(n), 0)]) for n in range(25))

    read, last = [], 0
    with ThreadPoolExecutor() as pool, closing(EventStore(store)) as reader:
        reader.create()
        jobs = [pool.submit(add, writer) for writer in range(4)]
        for done in iter(lambda: all(job.done() for job in jobs), None):
            read += reader.events(last, last := reader.state().last)
            if done:
                break
    assert len({event for _, event in read}) == len(read) == sum(j.result() for j in jobs) == 100


def test_updates_under_load_fail_no_request_and_count_each_event_once(run, store):
    posted, going = [], True

    def shop():
        while going:
            posted.append(f"tea-{len(posted) % 9}")
            client.post("/events", [{"user": "ann", "item": posted[-1]}])
            assert client.get("/page/user", id="ann")["events"] == len(posted)

    with serving(events=store) as client, ThreadPoolExecutor() as pool:
        load = pool.submit(shop)
        try:
            for number in (1, 2):
                least = len(posted) + 3
                until(lambda least=least: len(posted) > least or load.done())
                graphrec.update("run", events=store)
                until(lambda number=number: client.get("/health")["updates"] == number)
        finally:
            going = False
        load.result()
    seen = graphrec.update("run", events=store)._contents.seen.frame()
    assert seen.query("user == 'ann'")["item"].tolist() == posted


def test_a_forgotten_user_leaves_the_store_and_the_server(run, store):
    with serving(events=store) as client:
        client.post("/events", [{"user": user, "item": "tea-1"} for user in ("u1", "ann", "bo")])
        graphrec.update("run", events=store, forget_user=["u1", "ann"])
        until(lambda: history(client, "u1") == history(client, "ann") == [])
        assert history(client, "bo") == ["tea-1"]
    assert [event.user for event in stored(store)] == ["bo"]


def test_a_damaged_run_leaves_the_old_one_and_an_older_run_gets_its_events_back(run, caplog):
    shutil.copytree("run", "older")
    with serving() as client:
        first = client.get("/health")["run"]
        client.post("/events", [{"user": "ann", "item": "tea-1"}])
        graphrec.update("run")
        until(lambda: client.get("/health")["run"] != first)
        before = client.get("/recommend", user="ann")
        shutil.copy("older/run.json", "run")
        until(lambda: "The earlier run goes on serving" in caplog.text)
        assert client.get("/recommend", user="ann") == before
        shutil.copytree("older", "run", dirs_exist_ok=True)
        until(lambda: client.get("/health")["run"] == first and history(client, "ann") == ["tea-1"])


def test_an_event_that_an_export_has_brought_counts_once(run):
    rows = [{"user": "u1", "item": "tea-1", "time": "2024-07-20T10:00:00+02:00"}]
    graphrec.update("run", write("day.csv", "user,item,time\nu1,tea-1,2024-07-20 08:00\n"))
    with serving() as client:
        before = history(client, "u1")
        client.post("/events", rows)
        assert history(client, "u1") == before


def test_a_store_from_a_backup_gives_no_number_twice(run):
    with serving():
        pass
    shutil.copy("run.events.sqlite", "backup")
    with serving() as client:
        client.post("/events", [{"user": "ann", "item": "tea-1"}])
    graphrec.update("run")
    shutil.copy("backup", "run.events.sqlite")
    with serving() as client:
        client.post("/events", [{"user": "ann", "item": "tea-2"}])
        assert history(client, "ann") == ["tea-2", "tea-1"]


def test_while_the_store_is_down_reads_go_on_and_writes_are_refused(run, store):
    def rename(old, new):
        with engine.begin() as connection:
            connection.exec_driver_sql(f"ALTER TABLE {old} RENAME TO {new}")

    engine = sqlalchemy.create_engine(address_of(store), poolclass=sqlalchemy.NullPool)
    with serving(events=store) as client:
        client.post("/events", [{"user": "ann", "item": "tea-0"}])
        rename("graphrec_state", "away")
        assert client.send("POST", "/events", ONE, JSON).status == 503
        until(lambda: client.get("/health")["store"] == "down")
        assert history(client, "ann") == ["tea-0"]
        rename("away", "graphrec_state")
        assert client.send("POST", "/events", ONE, JSON).status == 200
        assert history(client, "ann") == ["tea-1", "tea-0"]


def test_a_store_that_hangs_counts_as_down(run, monkeypatch):
    thawed, state = threading.Event(), EventStore.state
    with serving() as client:
        assert client.get("/health")["store"] == "up"  # so the server has started
        monkeypatch.setattr(live, "_PATIENCE", 0.1)
        monkeypatch.setattr(EventStore, "state", lambda store: thawed.wait() and state(store))
        monkeypatch.setattr(EventStore, "add_events", lambda *_: thawed.wait())
        try:
            assert client.send("POST", "/events", ONE, JSON).status == 503
            until(lambda: client.get("/health")["store"] == "down")
            assert len(client.items(user="u1")) == 20
        finally:
            thawed.set()


def test_a_server_starts_without_its_database_and_shows_no_password(run, caplog):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"postgresql://shop:Zx9secret@127.0.0.1:{closed.getsockname()[1]}/shop"
        with serving(events=url) as client:
            assert len(client.items(user="u1")) == 20
            reply = client.send("POST", "/events", ONE, JSON)
    assert reply.status == 503
    assert "cannot be used" in caplog.text
    assert "Zx9secret" not in caplog.text + reply.value["detail"]


def test_a_kill_loses_no_acknowledged_event(run, store):
    acknowledged = []

    def stream():
        with suppress(OSError, HTTPException):
            for number in map(str, itertools.count()):
                client.post("/events", [{"user": "ann", "item": "tea-1", "id": number}])
                acknowledged.append(number)

    with command("run", "--events", store) as (process, client), ThreadPoolExecutor() as pool:
        posting = pool.submit(stream)
        until(lambda: len(acknowledged) > 20 or posting.done())
        process.kill()
        posting.result()
    assert {event.id for event in stored(store)} >= {*acknowledged, "20"}


def test_a_changed_item_table_is_read_again(run):
    with serving(items=write("stock.csv", "item,stock\ntea-1,1\ntea-2,0\n")) as client:
        assert client.items(user="ann", where="stock>0") == ["tea-1"]
        write("stock.csv", "item,stock\ntea-1,0\ntea-2,10\n")
        until(lambda: client.items(user="ann", where="stock>0") == ["tea-2"])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("run --host 0.0.0.0", "GRAPHREC_API_KEY"),
        ("run --host ''", "GRAPHREC_API_KEY"),
        ("nosuch", "no run in nosuch"),
        ("run --port {taken}", "Cannot listen"),
        ("run --events mysql://me:secret@127.0.0.1/shop", "takes a URL"),
        ("run --events sqlite:///no/such/folder.db", "cannot be used"),
        ("run --events sqlite:///newer.db", "Upgrade graphrec"),
        ("run --items nosuch.csv", "nosuch.csv"),
        ("run --device cuda:99", "cuda:99"),
        ("run --model torch_geometric.nn:LGConv", "is a run of ease"),
    ],
)
def test_a_server_that_cannot_work_does_not_start(run, monkeypatch, flags, cause):
    monkeypatch.setenv("GRAPHREC_API_KEY", " ")
    stored("sqlite:///newer.db")
    with closing(sqlite3.connect("newer.db")) as connection, connection:
        connection.execute("UPDATE graphrec_state SET format = 3")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = call(f"serve --port 0 {flags.format(taken=taken.getsockname()[1])}")
    assert result.exit_code
    assert cause in result.stderr
    assert "secret" not in result.stderr
    assert not Path("run.events.sqlite").exists()
