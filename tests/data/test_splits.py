import networkx
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import graphrec
from graphrec.core.events import Events
from graphrec.data.inspection import inspect
from graphrec.data.splits import AtRandom, ByTime, InOrder
from graphrec.settings.data import DataOptions
from small_logs import frame, load, pairs_of

LOGS = st.lists(st.tuples(*[st.integers(0, n) for n in (6, 30, 9)]), min_size=1, max_size=120)


def timed(rows):
    return pd.DataFrame(rows, columns=["user", "item", "time"])


@given(LOGS, st.sampled_from(["random", "leave-one-out"]), st.integers(0, 5))
def test_a_split_for_each_user_is_a_partition_that_leaves_everyone_in_train(rows, split, seed):
    data = load(timed(rows), split=split, split_seed=seed)
    train, test = pairs_of(data.train), pairs_of(data.test)
    assert train | test == {(str(user), str(item)) for user, item, _ in rows}
    assert not train & test
    for total, held in zip(
        data.whole.graph().user_degrees().tolist(), data.test.graph().user_degrees(), strict=True
    ):
        wanted = max(1, round(total / 5)) if split == "random" else 1
        assert held == min(wanted, total - 1)


@given(LOGS)
def test_a_time_cut_puts_every_held_event_after_every_training_event(rows):
    users, items, times = zip(*rows, strict=True)
    log = Events.from_ids(users, items, time=torch.tensor(times))
    held, cut = ByTime()(log, 0)
    assert held.tolist() == [time >= cut for time in times]
    assert len(pairs_of(log) - pairs_of(log.select(~held))) >= len(pairs_of(log)) // 5


def test_nothing_from_the_cut_on_is_trained_on_and_late_users_are_new():
    early = [(f"e{n}", item, 1 + n % 3) for n in range(6) for item in "ab"]
    late = [("u1", "a", 3), ("u1", "b", 11), ("u2", "a", 10), ("u2", "b", 11), ("u2", "c", 12)]
    rows = timed([*early, *late])
    data = load(rows, split="time")
    assert data.train.time.max() < 10 * 10**9
    assert "u2" not in data.train.users
    assert "c" not in data.train.items
    protocol = graphrec.train("pop", rows, split="time").report["protocol"]
    assert (protocol["users"], protocol["new_users"]) == (1, 1)


def test_leave_one_out_tells_seconds_apart():
    rows = timed([("u1", "c", 1700000060), ("u1", "a", 1700000001), ("u1", "b", 1700000030)])
    assert pairs_of(load(rows, split="leave-one-out").test) == {("u1", "c")}


def test_among_equal_last_times_the_split_seed_picks():
    rows = timed([("u1", "a", 1), ("u1", "b", 2), ("u1", "c", 2)])
    held = [pairs_of(load(rows, split="leave-one-out", split_seed=n).test) for n in range(12)]
    assert set.union(*held) == {("u1", "b"), ("u1", "c")}


@pytest.mark.parametrize(("returning", "split"), [(0, "random"), (1, "time")])
def test_a_log_with_times_is_cut_in_time_if_anyone_can_be_scored(returning, split, caplog):
    rows = [(user, item, user) for user in range(10) for item in range(5)]
    assert load(timed(rows + [(0, 7, 9)] * returning)).split == split
    assert ("No user acts on both sides" in caplog.text) == (split == "random")


def test_without_trending_recent_popularity_is_the_fallback_of_a_time_cut():
    rows = [(user, f"old{n}", n) for user in range(300) for n in range(4)]
    rows += [(user, "stale", 4) for user in range(200)]
    rows += [(user, "trend", 5 if user < 180 else 6) for user in range(300)]
    rows += [(user, f"rare{user}", 6) for user in range(300)]
    run = graphrec.train("pop", timed(rows), k=1, refit=False, trending=False)
    hit_rates = {name: figures["hr@1"] for name, figures in run.report["baselines"].items()}
    assert hit_rates == pytest.approx({"popularity": 20 / 300, "recent_popularity": 120 / 300})
    assert run.recommend("nobody", k=1)["item"].tolist() == ["trend"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "time"}, "needs times"),
        ({"split": "random", "test": frame("u:a")}, "one of them"),
    ],
)
def test_splits_that_cannot_be_made(options, message):
    with pytest.raises(graphrec.UsageError, match=message):
        load(frame("u1:a,b"), **options)


def test_validation_is_a_tenth_even_of_light_users():
    users = pd.Series(range(5000)).repeat(3)
    rows = Events.from_ids(users, pd.Series([0, 1, 2] * 5000))
    assert AtRandom(validation=True)(rows, 0).held.float().mean() == pytest.approx(0.1, abs=0.01)


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 12)), min_size=1, max_size=20))
def test_inspect_finds_the_components_of_the_whole_graph(pairs):
    found = inspect(pd.DataFrame(pairs, columns=["user", "item"]), DataOptions())["components"]
    graph = networkx.Graph((("user", user), ("item", item)) for user, item in pairs)
    sizes = [len(part) for part in networkx.connected_components(graph)]
    assert found == {"count": len(sizes), "largest_share": max(sizes) / len(graph)}


def test_inspect_warns_of_thin_data_only(shop, caplog):
    assert not inspect(shop, DataOptions())["thin"]
    assert not caplog.text
    visitors = pd.DataFrame({"user": range(2000), "item": [n % 50 for n in range(2000)]})
    assert inspect(visitors, DataOptions())["thin"]
    assert "too thin" in caplog.text


def test_validation_in_order_takes_the_last_tenth_of_each_users_rows():
    items = np.random.default_rng(0).permutation(30)
    rows = Events.from_ids(np.tile(["a", "b"], 30), items.repeat(2))
    again = rows.append(
        Events.from_ids(["a", "a"], items[[0, -1]])
    )  # a pair counts where it first is
    assert InOrder()(again, 0).held.nonzero().flatten().tolist() == [*range(54, 60), 61]
    assert InOrder(None)(rows, 0).held.nonzero().flatten().tolist() == [58, 59]
    assert InOrder(1 / 16, repeats=True)(again, 0).held[::2].tolist()[-2:] == [False, True]


def test_a_named_data_set_takes_validation_in_order():
    at_random, in_order = (
        graphrec.train("pop", "demo", validate=True, validation_split=way)
        .split()
        .test.drop_duplicates()
        for way in ("random", "order")
    )
    assert len(in_order) == pytest.approx(len(at_random), rel=0.05)
    assert not in_order.equals(at_random)
