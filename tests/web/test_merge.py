"""A guest who logs in hands their events to a customer: in answers, in updates and in erasures."""

import json
import shutil
import time
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import graphrec
from graphrec.core.events import Events
from graphrec.data.merges import Merge, Merges
from graphrec.store.event_store import EventStore
from helpers import frame
from servers import JSON, serving, until
from small_logs import events_of, files, rows_of

GUEST = "secret-cookie"


def post(client, user, *items, **fields):
    return client.post("/events", [{"user": user, "item": item, **fields} for item in items])


def merge(client, guest, customer):
    return client.post("/merge", {"from": guest, "into": customer})["merged"]


def items_of(run, user):
    return sorted(item for owner, item, *_ in events_of(run) if owner == user)


def history(client, user):
    return sorted(row["item"] for row in client.get("/page/user", id=user)["history"])


def test_the_customer_gets_the_list_of_one_who_had_all_the_events(run, store):
    with serving(events=store, log_lists=True) as client:
        shown = client.items(user=GUEST, k=2)
        for user, item in (("ann", "tea-1"), (GUEST, "yarn-20"), ("ann", "tea-22")):
            post(client, user, item, id=item), post(client, "twin", item)
        (
            post(client, GUEST, "tea-23", event="dislike"),
            post(client, "twin", "tea-23", event="dislike"),
        )
        late = pd.Timestamp.now("UTC").isoformat()
        assert (merge(client, GUEST, "ann"), merge(client, GUEST, "ann")) == (2, 0)
        assert client.items(user="ann", k=100) == client.items(user="twin", k=100)
        assert (history(client, GUEST), post(client, GUEST, "yarn-20", id="yarn-20")) == (
            [],
            {"accepted": 0},
        )

        post(client, GUEST, "tent-1", time=late), post(client, GUEST, "vinyl-1")
        found = client.get("/outcomes")["arms"]["a"]
        assert (found["users"], found["lists"], len(shown)) == (2, 3, 2)
    with serving(events=store) as client:
        assert history(client, "ann") == ["tea-1", "tea-22", "tea-23", "tent-1", "yarn-20"]
        assert history(client, GUEST) == ["vinyl-1"]
    updated = graphrec.update("run", events=store)
    assert items_of(updated, "ann") == ["tea-1", "tea-22", "tent-1", "yarn-20"]
    assert items_of(updated, GUEST) == ["vinyl-1"]


@pytest.mark.parametrize("timed", [True, False])
def test_events_that_an_update_has_learned_move_too_and_count_once(timed):
    log = frame("u1:a,b,c u2:a,b,d u3:b,c,d u4:a,e ann:e")
    times = {"time": pd.date_range("2024-01-01", periods=len(log))} if timed else {}
    graphrec.train("ease", log.assign(**times), out="run")
    with serving() as client:
        post(client, GUEST, "a", "b"), post(client, GUEST, "c", event="dislike")
        exported = frame(f"{GUEST}:a").assign(**{"time": pd.Timestamp.now()} if timed else {})
        graphrec.update("run")
        until(lambda: client.get("/health")["updates"] == 1)
        merge(client, GUEST, "ann")
        for updates in (1, 2, 1):
            until(lambda: client.get("/health")["updates"] == updates)  # noqa: B023
            assert (history(client, "ann"), history(client, GUEST)) == ([*"abce"], [])
            assert (client.items(user="ann"), len(client.items(user=GUEST))) == (["d"], 5)
            assert client.get("/page/search", text="secret")["users"]["total"] == 0
            if updates == 2:
                graphrec.rollback("run")
            elif len(graphrec.update("run").recommend()["user"].unique()) != 5:
                pytest.fail("The guest is still a user of the run.")
    assert items_of(graphrec.update("run", exported, force=True), "ann") == [*"abe"]
    assert not graphrec.update("run").report["update"]["changed"]


def test_two_people_share_a_computer_in_a_run_without_times():
    graphrec.train("ease", frame("u1:a,b,c u2:a,b,d u3:b,c,d ann:e bob:e"), out="run")
    with serving() as client:
        post(client, GUEST, "a"), merge(client, GUEST, "ann"), post(client, GUEST, "b")
        graphrec.update("run")
        post(client, "u1", "d")
        assert items_of(graphrec.update("run"), GUEST) == ["b"]
    with serving() as client:
        assert (history(client, "ann"), history(client, GUEST)) == (["a", "e"], ["b"])
        merge(client, GUEST, "bob")
        assert (history(client, "ann"), history(client, "bob")) == (["a", "e"], ["b", "e"])
    updated = graphrec.update("run")
    assert (items_of(updated, "ann"), items_of(updated, "bob")) == (["a", "e"], ["b", "e"])
    assert items_of(graphrec.rollback("run"), GUEST) == ["b"]


def test_forgetting_the_customer_forgets_the_guest_that_they_were(run):
    with serving(log_lists=True) as client:
        post(client, GUEST, "tea-1"), client.items(user=GUEST)
        graphrec.update("run")
        shutil.copytree("run", "copy")
        post(client, GUEST, "tea-2"), merge(client, GUEST, "secret-middle")
        merge(client, "secret-middle", "secret-person")
        graphrec.update("run", forget_user="secret-person")
        until(lambda: history(client, "secret-person") == [])
    graphrec.update("copy")
    stored = [
        *files("run").values(),
        *files("copy").values(),
        Path("run.events.sqlite").read_bytes(),
    ]
    assert not any(b"secret" in content for content in stored)
    old_export = frame(f"{GUEST}:tea-1").assign(time="2024-07-01")
    assert events_of(graphrec.update("run", old_export, force=True)) == events_of(run)


def test_a_lost_store_gets_its_merges_back(run):
    with serving() as client:
        post(client, GUEST, "tea-1"), merge(client, GUEST, "ann")
        Path("run.events.sqlite").unlink()
        body = json.dumps([{"user": "ann", "item": "tea-2", "id": "once"}])
        until(lambda: client.send("POST", "/events", body, JSON).status == 200)
        assert history(client, "ann") == ["tea-1", "tea-2"]
    assert items_of(graphrec.update("run"), "ann") == ["tea-1", "tea-2"]


def test_a_guest_who_changes_arms_is_one_user_of_the_first(run):
    with serving(against="trending") as client:
        arms = {f"g{n}": client.send("GET", f"/recommend?user=g{n}") for n in range(8)}
        arms = {reply.headers["Graphrec-Arm"]: user for user, reply in arms.items()}
        before = client.get("/outcomes")["arms"]
        merge(client, arms["a"], arms["b"])
        after = client.get("/outcomes")
    first, second = sorted(arms, key=arms.get)
    assert after["users_in_both_arms"] == 1
    assert after["arms"][first]["users"] == before[first]["users"]
    assert after["arms"][second]["users"] == before[second]["users"] - 1


def test_a_bad_merge_is_refused(run):
    with serving() as client:
        merge(client, "a", "b")
        for body, cause in (
            ({"from": "b", "into": "a"}, "has been merged into 'b'"),
            ({"from": 7, "into": "7.0"}, "two different ids"),
            ({"from": "a"}, "into"),
            ({"from": "", "into": "b"}, "from"),
            ({"from": "a", "into": "\\N"}, "missing id"),
        ):
            reply = client.send("POST", "/merge", json.dumps(body), JSON)
            assert (reply.status, cause in reply.value["detail"]) == (422, True)
        assert client.get("/health")["status"] == "ok"


def test_an_event_of_format_1_keeps_its_key(run):
    with serving() as client:
        post(client, GUEST, "tea-1", id="first")
    with closing(EventStore(Path("run.events.sqlite"))) as store:
        with store.transaction() as db:
            db.exec_driver_sql("UPDATE graphrec_events SET key = NULL")
        ((_, before),) = store.events(0, store.state().last)
        store.merge(Merge(GUEST, "ann", time.time_ns()))
        ((_, after),) = store.events(0, store.state().last)
    assert after == before._replace(user="ann")


@given(
    st.lists(st.tuples(st.sampled_from("abcd"), st.none() | st.sampled_from("abcd")), min_size=1)
)
def test_rows_end_where_moving_them_at_each_merge_would_take_them(steps):
    """A step is a user's event, or their merge into another."""
    rows, merges = [], []
    for now, (user, into) in enumerate(steps):
        if into is None:
            rows.append([user, now, user])
        elif into != user and all(each.guest != into for each in merges):
            merges.append(Merge(user, into, now))
            rows = [[first, at, into if owner == user else owner] for first, at, owner in rows]
    users, times, owners = zip(["z", 0, "z"], *rows, strict=True)
    merged = Merges(merges).applied(Events.from_ids(users, users, time=torch.tensor(times)))
    assert rows_of(merged) == list(zip(owners, users, strict=True))
    assert Merges(merges).applied(merged) is merged


def test_forgetting_only_the_guest_leaves_the_customer_what_was_merged_and_says_so(run, caplog):
    with serving(log_lists=True) as client:
        post(client, GUEST, "tea-1")
        graphrec.update("run")
        shown = client.items(user=GUEST, k=3)
        merge(client, GUEST, "ann"), post(client, GUEST, "tea-2")
        assert not {*shown} & {*client.items(user="ann", k=100, skip_shown="1d")}
    updated = graphrec.update("run", forget_user=GUEST)
    assert (items_of(updated, "ann"), items_of(updated, GUEST)) == (["tea-1"], [])
    assert "was merged into 'ann'" in caplog.text
