"""An event store that an earlier version wrote is still read whole, and can be added to."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy

import graphrec
from graphrec.data.read.database import address_of
from graphrec.store.event_store import EventStore
from graphrec.store.posted import PostedEvent
from promise.answers import differences
from promise.record_served import FRESH, LEARNED
from servers import JSON, serving, until
from small_logs import events_of, files

HERE = Path(__file__).parent
SERVED = sorted(path.name for path in HERE.glob("served-*"))
EVENTS = [
    PostedEvent("Zoë", "café-2", 1_709_294_400_000_000_001, "purchase", 2.5, "order-1"),
    PostedEvent("007", "tea-0", 1_709_294_401_000_000_000),
]


def copy_to_postgres(file, url):
    """Give PostgreSQL the same tables and rows."""
    engine = sqlalchemy.create_engine(address_of(url), poolclass=sqlalchemy.NullPool)
    with closing(sqlite3.connect(file)) as source, engine.begin() as target:
        for statement in list(source.iterdump())[1:-1]:
            target.exec_driver_sql(statement.replace("DOUBLE", "DOUBLE PRECISION"))


def test_a_store_of_format_1_keeps_its_rows_and_its_ids(store):
    shutil.copy(HERE / "events-format-1.sqlite", "events.db")
    if store.startswith("postgres"):
        copy_to_postgres("events.db", store)
    with closing(EventStore(store)) as opened:
        (cells,) = opened.items(0, 3).values()
        assert {name: cell.text for name, cell in cells.items()} == {
            "genres": "calm|warm",
            "stock": "3",
        }
        assert opened.add_events(EVENTS) == 1
        found = [event for _, event in opened.events(0, opened.state().last)]
    assert [event._replace(key=None) for event in found] == [*EVENTS, EVENTS[1]]
    assert len({event.key for event in found}) == 3


@pytest.mark.parametrize("version", SERVED)
def test_a_served_run_answers_as_it_did_and_learns_each_event_once(version):
    shutil.copytree(HERE / version, Path(), dirs_exist_ok=True)
    before, old = files("."), graphrec.load("run")
    assert graphrec.update("run", dry_run=True).report["update"]["added_rows"] == len(FRESH)
    assert files(".") == before
    with serving() as client:
        for asked, answer in json.loads(Path("answers.json").read_bytes()):
            right = [[row["item"], row["score"]] for row in answer if row["item"] != "POST"]
            found = [[row["item"], row["score"]] for row in client.get("/recommend", **asked)]
            assert list(differences(right, found[: len(right)], "", 2e-5)) == []
        assert client.post("/events", LEARNED[:1]) == {"accepted": 0}
    run = graphrec.update("run", "orders.csv")
    assert len(events_of(run)) == len(events_of(old)) + len(FRESH)
    assert not graphrec.update("run").report["update"]["changed"]
    assert events_of(graphrec.rollback("run")) == events_of(old)
    assert len(events_of(graphrec.update("run"))) == len(events_of(run))


def test_a_store_of_format_2_keeps_its_lists_merges_erasures_and_earlier_run():
    shutil.copytree(HERE / "served-2", Path(), dirs_exist_ok=True)
    outcomes = json.loads(Path("outcomes.json").read_bytes())
    assert sum(arm["lists"] for arm in outcomes["arms"].values()) == 8
    with serving() as client:
        assert list(differences(outcomes, client.get("/outcomes"), "", 1e-9)) == []
    shutil.copytree("run", "earlier")
    assert "kettle" not in graphrec.rollback("earlier").graph["item"].ids
    run = graphrec.update("run", "orders.csv")
    assert {"cookie-1", "cookie-2", "u9"} & set(run.graph["user"].ids) == set()
    assert "tent-22" not in set(run.recommend("u2", 999)["item"])


def test_what_format_2_answered_wrongly_is_right_now():
    shutil.copytree(HERE / "served-1", Path(), dirs_exist_ok=True)
    run = graphrec.load("run")
    assert "POST" in run.graph["item"].ids  # which its update had brought back
    assert {"POST", "mug"} & set(run.recommend("u3", 999)["item"]) == set()
    assert "mug" in set(run.recommend("u4", 999)["item"])


def test_a_run_that_kept_no_kinds_takes_any_until_it_is_given_them():
    def is_accepted(kind):
        body = json.dumps([{"user": "ann", "item": "tea-1", "event": kind}])
        return client.send("POST", "/events", body, JSON).status == 200

    shutil.copytree(HERE / "served-1", Path(), dirs_exist_ok=True)
    with serving() as client:
        graphrec.update("run")
        until(lambda: client.get("/health")["updates"] == 2)
        assert is_accepted("share")
        assert graphrec.update("run", reject="hide").report["update"]["added_rows"] == 1
        until(lambda: client.get("/health")["updates"] == 3)
        assert [*map(is_accepted, ("share", "wish", "hide", "shar"))] == [True, True, True, False]


def test_a_run_that_has_learned_from_a_store_is_not_updated_without_it():
    shutil.copytree(HERE / "served-1" / "run", "run")
    with pytest.raises(graphrec.GraphrecError, match="event store that is not here"):
        graphrec.update("run", forget_user="ann")
