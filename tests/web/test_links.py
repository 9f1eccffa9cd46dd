"""A run knows its event store wherever it goes, and an acknowledged event is learned once."""

import json
import os
import shutil
from functools import partial
from pathlib import Path

import pytest

import graphrec
from commands import call
from graphrec.errors import WriteFailed
from graphrec.store import links
from graphrec.store.event_store import EventStore
from servers import JSON, serving, until
from small_logs import events_of, files, seasons


def post(client, *numbers):
    events = [{"user": "ann", "item": f"tea-{n}", "id": n} for n in numbers]
    return client.send("POST", "/events", json.dumps(events), JSON)


def learned(run, **options):
    rows = events_of(graphrec.update(run, **options))
    return sorted(int(item[4:]) for user, item, *_ in rows if user == "ann")


def repoint(link, target):
    Path("new link").symlink_to(target)
    Path("new link").replace(link)


def test_an_update_finds_the_store_unasked_and_the_run_holds_no_password(run, store, monkeypatch):
    password = store.partition("@")[0].rpartition(":")[2] if "@" in store else "no password"
    with serving(events=store) as client:
        post(client, 1)
    assert not any(password.encode() in content for content in files().values())
    monkeypatch.setenv("PGPASSWORD", password)
    with serving() as client:
        post(client, 2)
    assert learned("run") == [1, 2]
    assert not Path("run.events.sqlite").exists()


@pytest.mark.parametrize("flags", ["", "--forget-user ann", "--dry-run"])
def test_an_update_fails_if_the_store_cannot_be_reached(run, store, flags, monkeypatch):
    with serving(events=store) as client:
        post(client, 1)
    monkeypatch.setenv("PGPASSWORD", "wrong")
    if Path("events.db").exists():
        store = f"sqlite:///{shutil.move('events.db', 'moved.db')}"
    before, result = files(), call(f"update run {flags}")
    assert (result.exit_code, files()) == (1, before)
    assert "give its URL as --events" in result.stderr
    assert learned("run", events=store) == [1]


def test_a_store_that_is_lost_takes_no_post_until_it_is_given_up(run):
    with serving() as client:
        post(client, 1)
    assert learned("run") == [1]
    Path("run.events.sqlite").unlink()
    with serving() as client:
        assert (post(client, 2).status, len(client.items(user="u1"))) == (503, 20)
        assert call("update run").exit_code == 1
        assert call("update run --events none").exit_code == 0
        until(lambda: post(client, 2).status == 200)
    assert learned("run") == [1, 2]


@pytest.mark.parametrize("made_by", ["update", "train", "save"])
def test_a_link_that_is_repointed_keeps_one_store(run, made_by):
    Path("current").symlink_to("run")
    with serving("current") as client:
        post(client, 1)
        if made_by == "update":
            graphrec.update("current", out="v2")
        elif made_by == "train":
            graphrec.train("pop", seasons(600), out="v2")
        else:
            graphrec.load("current").save("v2")
        post(client, 2)
        repoint("current", "v2")
        post(client, 3)
    shutil.rmtree("run")
    with serving("current") as client:
        post(client, 4)
    assert learned("v2") == learned("current") == [1, 2, 3, 4]
    assert [path.name for path in Path().glob("*.sqlite")] == ["run.events.sqlite"]


@pytest.mark.parametrize(
    "moves",
    [
        {"run": "far/shop"},
        {"run": "far/run", "run.events.sqlite": "far/run.events.sqlite"},
        {"run": "far/shop", "run.events.sqlite": "far/shop.events.sqlite"},
    ],
)
def test_a_run_that_is_moved_still_learns_its_events(run, moves):
    Path("far").mkdir()
    with serving() as client:
        post(client, 1)
        for source, target in moves.items():
            shutil.move(source, target)
        assert post(client, 9).status == 503
    with serving(moves["run"]) as client:
        post(client, 2)
    assert learned(moves["run"]) == [1, 2]


def test_the_store_of_a_mounted_volume_is_inside_it(run, monkeypatch):
    monkeypatch.setattr(os.path, "ismount", lambda path: Path(path).name == "run")
    with serving() as client:
        post(client, 1)
    graphrec.train("pop", seasons(600), out="run", overwrite=True)
    assert [path.name for path in Path().iterdir()] == ["run"]
    assert learned(shutil.move("run", "on the host")) == [1]


def test_a_server_that_cannot_tell_the_run_of_its_store_takes_no_post(run, store, monkeypatch):
    def read_only(target):
        raise WriteFailed(f"Cannot write {target}.")

    with monkeypatch.context() as patch:
        patch.setattr(links, "writing", read_only)
        with serving(events=store) as client:
            reply = post(client, 1)
            assert (reply.status, "no update would learn" in reply.value["detail"]) == (503, True)
    graphrec.update("run", events=store)
    with monkeypatch.context() as patch:
        patch.setattr(links, "writing", read_only)
        with serving(events=store) as client:
            assert post(client, 1).status == 200


@pytest.mark.parametrize("accident", ["deleted", "overwritten", "replaced"])
def test_a_running_server_puts_back_what_its_store_has_lost(run, accident):
    with serving() as client:
        post(client, 1)
        backup = shutil.copy("run.events.sqlite", "backup")
        post(client, 2)
        graphrec.update("run", forget_user="u1")
        post(client, 3)
        client.post("/items", [{"item": "tea-1", "colour": "red"}])
        until(lambda: client.get("/health")["updates"] == 1)
        if accident == "deleted":
            Path("run.events.sqlite").unlink()
        else:
            (shutil.copy if accident == "overwritten" else shutil.move)(backup, "run.events.sqlite")
        until(lambda: post(client, 2, 3, 4).status == 200)
        assert client.get("/page/user", id="ann")["events"] == 4
    assert learned("run") == [1, 2, 3, 4]
    with serving() as client:
        assert client.items(user="u2", where="colour=red", include_seen=True) == ["tea-1"]


def test_a_store_from_a_backup_neither_hides_new_events_nor_counts_retried_ones_twice(run):
    with serving() as client:
        post(client, 1)
    shutil.copy("run.events.sqlite", "backup")
    shutil.copytree("run", "stale")
    with serving() as client:
        post(client, 2, 3, 4)
    graphrec.update("run")
    shutil.copy("backup", "run.events.sqlite")
    with serving("stale") as client:  # a server that knows nothing of that update
        assert post(client, 5, 3, 6, 7).value == {"accepted": 4}
    assert learned("run") == [1, 2, 3, 4, 5, 6, 7]


def test_a_post_is_not_acknowledged_if_the_store_is_lost_before_it_is_read_back(run, monkeypatch):
    def add_and_lose(store, events):
        monkeypatch.setattr(EventStore, "add_events", add)
        count = add(store, events)
        Path("run.events.sqlite").unlink()
        return count

    add = EventStore.add_events
    with serving() as client:
        post(client, 1)
        monkeypatch.setattr(EventStore, "add_events", add_and_lose)
        assert post(client, 2).status == 503
        until(lambda: post(client, 2).status == 200)
    assert learned("run") == [1, 2]


def test_a_link_that_is_pointed_at_a_new_training_while_no_server_runs_keeps_its_store(run):
    Path("current").symlink_to("run")
    graphrec.update("current", forget_user="u1")
    with serving("current") as client:
        post(client, 1)
    graphrec.train("pop", seasons(600), out="v2")
    repoint("current", "v2")
    assert learned("current") == [1]
    assert "u1" not in graphrec.load("v2").graph["user"].ids


def test_a_renamed_run_does_not_take_up_the_store_of_the_next_run_of_its_name(run):
    with serving() as client:
        post(client, 1)
    for name in ("run", "run.events.sqlite"):
        shutil.move(name, name.replace("run", "shop"))
    graphrec.train("pop", seasons(600), out="run")
    for folder, number in (("run", 2), ("shop", 3)):
        with serving(folder) as client:
            post(client, number)
    assert (learned("shop"), learned("run")) == ([1, 3], [2])


@pytest.mark.parametrize("lose", [partial(shutil.copy, "backup"), os.remove])
def test_no_rollback_loses_events_that_only_the_present_run_has(run, lose):
    with serving() as client:
        shutil.copy("run.events.sqlite", "backup")
        post(client, 1)
    graphrec.update("run")
    lose("run.events.sqlite")
    with pytest.raises(graphrec.GraphrecError, match="a rollback would lose them"):
        graphrec.rollback("run")


def test_a_rollback_does_not_miss_the_events_that_an_erasure_deleted(run):
    with serving() as client:
        post(client, 1)
        graphrec.update("run", forget_user="ann")
        client.post("/items", [{"item": "tea-1", "stock": 0}])
    graphrec.update("run")
    assert events_of(graphrec.rollback("run")) == events_of(run)
