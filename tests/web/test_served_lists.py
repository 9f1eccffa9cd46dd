"""Recorded lists, the server's own rules, split tests and their outcomes."""

import json
import re
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import graphrec
from commands import call, call_json
from graphrec.core.clock import DAY
from graphrec.store.event_store import EventStore
from graphrec.store.posted import PostedEvent
from graphrec.store.served_lists import ServedList, ServedLists
from graphrec.web import recorder
from helpers import write
from servers import JSON, serving, until
from small_logs import events_of, seasons, titles

USERS = [f"u{n}" for n in range(40)]
HOUR = DAY // 24
STORE = "run.events.sqlite"


def recorded(place=Path(STORE)):
    with closing(EventStore(place)) as store:
        return [row for block in ServedLists(store).blocks(0) for row in block]


def arm_of(client, user):
    return client.send("GET", f"/recommend?user={user}&k=1").headers["Graphrec-Arm"]


def test_the_rules_are_those_of_python_with_the_servers_own_conditions(run):
    rules = {"k": 4, "offset": 4, "boost": "stock=3:4", "pin": "tea-1:6", "titles": True}
    rules |= {"at_least": "title=Best tent of size 1:1"}
    conditions = ["stock>0", "stock!=2"]
    with serving(where=("stock>0",)) as client:
        answers = [
            client.get("/recommend", user="u1", where="stock!=2", **rules),
            client.get("/recommend", where="stock!=2", **rules),
            client.get("/similar", item="tea-3", where="stock!=2", **rules),
        ]
    expected = [
        run.recommend("u1", where=conditions, **rules),
        run.recommend(anonymous=True, where=conditions, **rules),
        run.similar("tea-3", where=conditions, **rules),
    ]
    for rows, frame in zip(answers, expected, strict=True):
        pd.testing.assert_frame_equal(pd.DataFrame(rows), frame, check_dtype=False)
        assert (rows[1]["item"], rows[1]["title"]) == ("tea-1", "Best tea of size 1")


def test_a_table_that_lacks_the_servers_column_is_never_used(run):
    with pytest.raises(graphrec.UsageError, match="Unknown column"), serving(where=("colour=red",)):
        pass
    write("stock.csv", "item,stock\ntea-1,5\ntea-2,0\n")
    with serving(items="stock.csv", where=("stock>0",)) as client:
        write("stock.csv", "item,left\ntea-1,5\ntea-2,7\n")
        until(lambda: client.get("/health")["items"] == "unreadable")
        assert client.items() == ["tea-1"]


def test_shown_items_are_skipped_by_any_server_and_teach_nothing(run, store):
    best = run.recommend("u1", 9)["item"].tolist()
    asking = {"user": "u1", "k": 3, "skip_shown": "7d"}
    with serving(events=store, log_lists=True) as client:
        assert client.items(**asking) + client.items(**asking, surface="home") == best[:6]
        assert client.items(user="u1", k=3) == best[:3]
        client.items()
    with serving(events=store, log_lists=True) as client:
        assert client.items(**asking) == best[6:]
        assert client.send("GET", "/recommend?user=u1&skip_shown=91d").status == 422
        until(lambda: len(recorded(store)) == 5)
    found = [(row.user_id, row.surface) for row in recorded(store)]
    assert found == [("u1", None), ("u1", "home"), ("u1", None), (None, None), ("u1", None)]
    assert events_of(graphrec.update("run", events=store)) == events_of(run)


def test_old_lists_are_not_skipped_and_expire(run, store):
    best = run.recommend("u1", 3)["item"].tolist()
    with closing(EventStore(store)) as opened:
        opened.create()
        ages = zip((91, 8, 6), best, strict=True)
        old = [ServedList(time.time_ns() - days * DAY, 0, "u1", [item]) for days, item in ages]
        ServedLists(opened).add(old)
        ServedLists(opened).add(old)  # as after a commit that seemed to fail
    with serving(events=store, log_lists=True) as client:
        until(lambda: len(recorded(store)) == 2)
        assert set(best) - set(client.items(user="u1", skip_shown="1w")) == {best[2]}


def test_without_recording_nothing_is_kept_and_a_surface_is_warned_about(run):
    with serving() as client:
        reply = client.send("GET", "/recommend?user=u1&surface=home")
        assert "`surface` does nothing" in reply.headers["Graphrec-Warning"]
        assert "Graphrec-Arm" not in reply.headers
    assert recorded() == []
    assert "--log-lists" in call("outcomes run").stderr


def test_while_the_store_is_locked_lists_are_served_and_wait_within_a_bound(
    run, monkeypatch, caplog
):
    monkeypatch.setattr("graphrec.store.engines.PATIENCE", 0.05)
    monkeypatch.setattr(recorder, "_MOST_WAITING_LISTS", 3)
    best = run.recommend("u1", 3)["item"].tolist()
    with serving(log_lists=True) as client, closing(sqlite3.connect(STORE, timeout=60)) as other:
        client.get("/health")
        other.execute("BEGIN EXCLUSIVE")
        replies = [client.send("GET", "/recommend?user=u1&k=1&skip_shown=1d") for _ in range(4)]
        assert [reply.value[0]["item"] for reply in replies[:3]] == best
        assert "may come again" in replies[0].headers["Graphrec-Warning"]
        assert client.get("/health")["store"] == "down"
        other.rollback()
        until(lambda: client.get("/health")["status"] == "ok")
    assert len(recorded()) == 3
    assert "1 list could not be recorded" in caplog.text


def test_an_erasure_covers_lists_each_time_that_it_is_asked_for(run, caplog):
    with serving(log_lists=True) as client:
        for _ in range(2):
            client.items(user="secret-person"), client.items(user="u1")
            until(lambda: "secret-person" in [row.user_id for row in recorded()])
            late = ServedList(time.time_ns(), 0, "secret-person", [])
            graphrec.update("run", forget_user="secret-person")
            with closing(EventStore(Path(STORE))) as store:  # as one that a worker still held
                ServedLists(store).add([late])
            assert b"secret-person" not in Path(STORE).read_bytes()
    assert [row.user_id for row in recorded()] == ["u1", "u1"]
    assert "no user" not in caplog.text


def test_against_trending_each_user_keeps_an_arm(run):
    with serving(against="trending", share=0.25) as client:
        arms = {user: arm_of(client, user) for user in USERS}
        in_b = next(user for user in USERS if arms[user] == "b")
        trending, unseen = client.items(k=100), set(run.recommend(in_b, 100)["item"])
        assert client.items(user=in_b, k=5) == [item for item in trending if item in unseen][:5]
        many = client.send("POST", "/recommend", json.dumps({"users": USERS, "k": 1}), JSON)
        assert many.headers["Graphrec-Arm"] == ",".join(arms.values())
        assert all(row["fallback"] == (arms[row["user"]] == "b") for row in many.value)
        assert len({(arm_of(client, n), arm_of(client, f"{n}.0")) for n in range(20)}) == 2
    assert 5 <= list(arms.values()).count("b") <= 15
    with serving(Path("run").absolute(), against="trending", share=0.25) as client:
        assert {user: arm_of(client, user) for user in USERS} == arms
        found = client.get("/outcomes")
        assert call_json("outcomes run") == found
    assert found["arms"]["a"]["users"] + found["arms"]["b"]["users"] == 60


def test_another_run_gets_the_same_posts_and_table_and_is_updated_from_them(run):
    other = graphrec.train("itemknn", seasons(), out="other")
    table = titles().assign(stock=lambda rows: rows.index % 4)
    with serving(against="other", where=("stock>0",)) as client:
        user = next(user for user in USERS if arm_of(client, user) == "b")
        expected = other.recommend(user, 3, items=table, where="stock>0", titles=table)
        rows = client.get("/recommend", user=user, k=3, titles=True)
        pd.testing.assert_frame_equal(pd.DataFrame(rows), expected, check_dtype=False)
        bought, sold_out, _ = expected["item"]
        client.post("/events", [{"user": user, "item": bought}])
        client.post("/items", [{"item": sold_out, "stock": 0}])
        assert not {bought, sold_out} & set(client.items(user=user, k=100))
        assert graphrec.update("other").report["update"]["added_rows"] == 1

        gone = table.assign(stock=table["item"].eq("yarn-24").astype(int))
        graphrec.update("run", item_features=gone)
        until(lambda: set(client.items(user=user, include_seen=True)) == {"yarn-24"})
        shutil.rmtree("other")
        until(lambda: client.get("/health")["against"] == "unreadable")
        assert client.get("/health")["status"] == "degraded"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--share 0.2", "--against"),
        ("--against trending --share 50", "from 0 to 1"),
        ("--against trending --share nan", "from 0 to 1"),
        ("--against nosuch", "no run in"),
        ("--where stock", "condition of --where"),
    ],
)
def test_a_faulty_start_is_refused(run, flags, cause):
    result = call(f"serve run --port 0 {flags}")
    assert result.exit_code
    assert cause in result.stderr


def fill(store, lists, events):
    with closing(EventStore(store)) as opened:
        opened.create()
        ServedLists(opened).add(lists)
        opened.add_events(events)


def test_outcomes_are_those_of_a_plain_count(run, store, monkeypatch):
    monkeypatch.setattr("graphrec.store.served_lists._ROWS_AT_ONCE", 70)
    random, start = np.random.default_rng(0), time.time_ns() - 9 * DAY
    lists, events = [], []
    for n in range(400):
        user, at = int(random.integers(90)), start + n // 2 * HOUR + 1
        items, surface = list(map(str, random.permutation(9)[:3])), [None, "home", "<b>"][n % 3]
        lists.append(ServedList(at, n, str(user), items, surface, "ab"[user % 2], "trending", 0.5))
        user, item = f"{random.integers(99)}{'.0' * (n % 2)}", f"{random.integers(9)}.0"
        value = float(random.integers(-5, 50)) if n % 4 else None
        at = start + int(random.integers(-9, 210)) * HOUR + 1
        events.append(PostedEvent(user, item, at, rejects=n % 9 == 0, value=value))
    earlier = [each._replace(time=each.time - DAY * 9, against="other") for each in lists[:7]]
    fill(store, [*lists, *earlier, lists[5]._replace(worker=999, user=None)], events)

    def figures(its_lists):
        starts = {each.user: each.time for each in reversed(lists)}
        users = {each.user for each in its_lists}
        own = [e._replace(user=e.user.removesuffix(".0"), item=e.item[0]) for e in events]
        own = [e for e in own if e.user in users and e.time >= starts[e.user]]
        had = [e for e in own if not e.rejects]

        def is_hit(each):
            soon = (e for e in had if e.user == each.user and 0 <= e.time - each.time <= 2 * DAY)
            return any(e.item in each.items for e in soon)

        return {
            "users": len(users),
            "lists": len(its_lists),
            "hit_rate": np.mean([*map(is_hit, its_lists)]),
            "events_per_user": len(had) / len(users),
            "value_per_user": sum(e.value or 0 for e in own) / len(users),
        }

    found = graphrec.outcomes("run", window="48h", events=store)
    for name, arm in found["arms"].items():
        own = [each for each in lists if each.arm == name]
        assert list(arm["surface"]) == ["<b>", "home"]
        for surface, figures_there in arm.pop("surface").items():
            assert figures_there == pytest.approx(figures([e for e in own if e.surface == surface]))
        assert arm == pytest.approx(figures(own))
    for name, each in found["difference"].items():
        assert each["estimate"] == pytest.approx(
            found["arms"]["a"][name] - found["arms"]["b"][name]
        )
    assert (found["other_lists"], found["anonymous_lists"]) == (7, 1)
    later = graphrec.outcomes("run", since=pd.Timestamp(lists[300].time - 1), events=store)
    assert sum(arm["lists"] for arm in later["arms"].values()) == 100


@pytest.mark.parametrize(
    ("users", "values", "verdict"),
    [
        (200, (9, 2), "Arm a is ahead of b ([bold]x), with 9.50 in value per user against 2.50"),
        (200, (2, 9), "Arm b ([bold]x) is ahead"),
        (200, (5, 5), "It is too early to tell: a has 5.50 in value per user and b 5.50"),
        (58, (9, 2), "It is too early to tell: each arm needs at least 30 users"),
    ],
)
def test_the_command_ends_with_a_verdict_on_value_and_not_on_hits(run, users, values, verdict):
    at = time.time_ns() - HOUR
    test = "[bold]x", 0.5
    lists = [ServedList(at, n, f"u{n}", ["a"], "\x1b[2J", "ab"[n % 2], *test) for n in range(users)]
    events = [
        PostedEvent(f"u{n}", "ba"[n % 2], at + 5, value=values[n % 2] + n // 2 % 2)
        for n in range(users)
    ]
    afterwards = ServedList(at + 9, 0, "u0", ["a"]), PostedEvent("u0", "a", at + 10, value=1e6)
    fill(Path(STORE), [*lists, afterwards[0]], [*events, afterwards[1]])
    printed = call("outcomes run").stdout
    assert printed.splitlines()[-1].startswith(verdict)
    assert "\x1b[2J" not in printed


def test_an_event_in_whole_seconds_still_answers_its_list_and_a_value_must_be_a_number(run):
    with serving(log_lists=True) as client:
        event = {"user": "u1", "item": client.items(user="u1")[0], "time": int(time.time())}
        refund = {"user": "u1", "item": "tea-0", "value": -2}
        client.post("/events", [event | {"value": 14.5}, refund])
        for value in ('"12"', "NaN", "1e13", "true"):
            body = f'[{{"user": "u1", "item": "a", "value": {value}}}]'
            assert client.send("POST", "/events", body, JSON).status == 422
        found = client.get("/outcomes")
    figures = {"users": 1, "lists": 1, "hit_rate": 1, "events_per_user": 1, "value_per_user": 12.5}
    assert found["arms"] == {"a": figures | {"surface": {}}}
    assert (found["difference"], "only a split test" in found["summary"]) == (None, True)


def test_the_calls_of_the_docs_page_on_surfaces_give_full_lists():
    log = seasons().assign(item=lambda rows: rows["item"].factorize()[0] + 22_600)
    log["user"] = log["user"].factorize()[0] + 17_800
    table = pd.DataFrame({"item": 22_600 + np.arange(100), "stock": np.arange(100) % 10})
    table["category"] = np.where(table.index < 70, "tea", table.index.astype(str))
    graphrec.train("ease", log, item_features=table, out="run")
    text = Path(__file__).parents[2].joinpath("docs/surfaces.md").read_text("utf-8")
    calls = re.findall(r"`(GET|POST) (/\S+)`(?: with `(.*?)`)?", text)
    assert len(calls) == 7
    with serving(where=("stock>0",), log_lists=True) as client:
        for method, path, body in calls:
            reply = client.send(method, path, body or None, JSON)
            rows = 10 if body else int(re.search(r"\bk=(\d+)", path)[1])
            assert (len(reply.value), reply.headers["Graphrec-Warning"]) == (rows, None)


def test_a_new_run_against_the_live_one_keeps_to_the_live_store(run):
    for name in ("new", "other"):
        graphrec.train("itemknn", seasons(), out=name)
    for name in ("other", "run"):
        with serving(name) as client:
            client.post("/events", [{"user": "ann", "item": f"from {name}"}])
    with serving("new", against="run") as client:
        assert client.get("/page/user", id="ann")["history"][0]["item"] == "from run"
    with pytest.raises(graphrec.UsageError, match="different event stores"):
        serving("other", against="run").__enter__()
    with serving("run", f"sqlite:///{STORE}", against="other") as client:
        client.get("/health")
    with serving("other") as client:
        assert client.get("/page/user", id="ann")["history"][0]["item"] == "from other"


@pytest.mark.parametrize(
    ("served", "users"),
    [("1t 1t 2p 3t 3t", 2), ("1t 1t 2- 3t", 1), ("1t 2t 3- 2t 3-", 3), ("1t 1t 2t", 3)],
)
def test_a_test_begins_anew_after_a_break_but_not_after_a_restart(run, served, users):
    """Each list is a worker's number, and t for this test, p for another, or - for none."""
    setups = {"t": ("a", "trending", 0.5), "p": ("a", "pop", 0.5), "-": ()}
    lists = [
        ServedList(time.time_ns() + n, int(worker), f"u{n}", [], None, *setups[setup])
        for n, (worker, setup) in enumerate(served.split())
    ]
    fill(Path(STORE), lists, [])
    assert graphrec.outcomes("run")["arms"]["a"]["users"] == users
