import shutil
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import graphrec
from graphrec.store import folder
from graphrec.store.links import default_file, open_store
from graphrec.store.posted import Cell, PostedEvent
from helpers import frame, write
from small_logs import events_of, files, rows_of, seasons, titles

LOG = seasons(1200, 60)
STORED = Path(__file__).parents[1] / "store" / "stored" / "format-1"
PLAIN = {"half_life": 0, "trend": 0}


def scores(run):
    return run.recommend(k=999).set_index(["user", "item"])["score"].sort_index()


def post(events=(), items=()):
    with closing(open_store(default_file(Path("run")))) as store:
        store.create()
        store.add_events([PostedEvent(*each) for each in events])
        now = time.time_ns()
        store.add_items({i: {k: Cell(v, now) for k, v in row.items()} for i, row in items})


def test_a_solved_model_ends_as_if_trained_on_all_rows():
    graphrec.train("ease", LOG[:900], l2=20, half_life=30, trend=0, out="run")
    run, whole = (
        graphrec.update("run", LOG[700:]),
        graphrec.train("ease", LOG, l2=20, half_life=30, trend=0),
    )
    pd.testing.assert_series_equal(scores(run), scores(whole), atol=1e-5)
    update = run.report["update"]
    assert (update["added_rows"], update["known_rows"], update["number"]) == (300, 200, 1)
    assert "metrics" in update["predating"]
    assert run.report["dataset"]["interactions"] == whole.report["dataset"]["interactions"]
    assert run.evaluate()["metrics"] == run.metrics


def test_a_trained_model_starts_from_its_weights_and_takes_fewer_steps():
    old, steps = graphrec.train("mf", LOG[:900], epochs=10, patience=0, lr=1e-6, **PLAIN), []
    old.model.embedding.data += 1
    run = graphrec.update(old, LOG[900:].assign(user="zed"), progress=steps.append)
    users, items = (len(old.graph[side].ids) for side in ("user", "item"))
    kept = torch.cat([torch.arange(users), users + 1 + torch.arange(items)])
    torch.testing.assert_close(run.model.embedding[kept], old.model.embedding, atol=1e-3, rtol=0)
    assert steps[-1].note.startswith("epoch 4/4")


@settings(max_examples=12)
@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)), max_size=2), st.integers(0, 9))
def test_overlapping_exports_count_each_row_once(spans, seed):
    random = np.random.default_rng(seed)
    log = pd.DataFrame(
        {name: random.integers(size, size=150) for name, size in (("user", 5), ("item", 6))}
    )
    log["day"] = np.arange(150) // 5  # so that some rows are the same in all columns
    log["qty"] = np.where(random.random(150) < 0.2, -1, 1) * random.integers(1, 4, 150)
    log["time"] = pd.to_datetime(log["day"], unit="D", origin="2024-01-01")

    def days(first, last):
        return log[log["day"].between(first, last)].drop(columns="day")

    run, end = graphrec.train("again", days(0, 15), split="random", half_life=0), 15
    for start, length in (*spans, (16, 30)):
        run = graphrec.update(run, days(min(start, end + 1, 29), end := max(end, start + length)))
    assert events_of(run) == events_of(graphrec.train("again", days(0, 99), split="random"))


def test_the_same_update_twice_changes_nothing():
    graphrec.train("lightgcn", LOG[:900], epochs=2, **PLAIN, out="run")
    post([("u1", "tea-9", 10**18)])
    graphrec.update("run", LOG[800:], forget_user="u2")
    before, again = files(), graphrec.update("run", LOG[800:1000].query("user != 'u2'"))
    assert (files(), again.report["update"]["changed"]) == (before, False)
    graphrec.update("run", LOG[800:], forget_user="u2")
    assert files() == before


def test_a_later_return_cancels_a_purchase_that_the_run_has():
    log = frame("u1:a,b u2:a,b,c u3:c,a").assign(qty=2)
    graphrec.train("pop", log, out="run")
    for _ in range(2):
        run = graphrec.update("run", frame("u1:a u2:b").assign(qty=[-2, -1]))
        assert rows_of(run._contents.seen) == rows_of(
            graphrec.Events.from_ids(*log[1:].T.values[:2])
        )


def test_a_days_export_is_read_as_the_log_was():
    dated = LOG.assign(time=LOG["time"].dt.strftime("%d/%m/%Y"), user=LOG["user"].str[1:] + ".0")
    graphrec.train("trending", dated, weight_col="amount", exclude=["POST*"], out="run")
    text = "ITEM;Amount;User;Time\ntea-1;3;7;02/07/2024\nPOSTAGE;1;7;02/07/2024\n"
    run = graphrec.update("run", write("day.csv", text))
    assert ("7.0", "tea-1", pd.Timestamp("2024-07-02").value, 3) in events_of(run)
    assert (run.report["update"]["added_rows"], run.report["update"]["new_users"]) == (1, 0)


def test_min_count_thins_only_new_ids():
    old = graphrec.train("pop", frame("u1:a,b u2:a,b u3:a,c u4:c,a u5:a"), min_count=2)
    run = graphrec.update(old, frame("u1:c,z u5:a u6:a,b u7:a,y"))
    assert set(rows_of(run._contents.seen)) - set(rows_of(old._contents.seen)) == {
        ("u1", "c"),
        ("u6", "a"),
        ("u6", "b"),
    }


def test_a_run_that_was_not_refitted_loses_none_of_its_log():
    old = graphrec.train("trending", LOG[:1000], split="time", refit=False)
    assert events_of(graphrec.update(old, LOG[1000:])) == events_of(graphrec.train("trending", LOG))


def test_the_id_that_sorts_first_still_wins_a_tie():
    run = graphrec.update(graphrec.train("pop", frame("u1:m,z u2:m,x u3:m")), frame("u4:a,m u5:y"))
    for users in ("u3", ["u3", "nobody"]):
        for rules in ({}, {"max_seen": 1}):
            rows = run.recommend(users, **rules).query("user == 'u3' and item != 'm'")
            assert "".join(rows["item"]) == "axyz"


def test_posted_events_and_items_are_learned_once():
    kinds = {"event_weight": ["buy=4", "spam=0"], "item_features": titles()}
    graphrec.train(
        "ease", LOG.assign(event=["buy", "spam", "view"] * 400), **kinds, **PLAIN, out="run"
    )
    time = pd.Timestamp("2024-07-20").value
    post(
        [("ann", "tea-1", time, "Buy", 2.0), ("ann", "tea-2", time, "spam"), ("bo", "tea-1", time)],
        [("kettle", {"Title": "Best tea kettle", "stock": "3"})],
    )
    export = frame("bo:tea-1").assign(time="2024-07-20", event="view")
    run = graphrec.update("run", export)
    new = [each for each in events_of(run) if each[2] == time]
    assert new == [("ann", "tea-1", time, 8, "buy"), ("bo", "tea-1", time, 1, "view")]
    assert run.similar("kettle", k=1)["item"][0].startswith("tea")
    assert list(run._contents.seen.items.features) == ["title"]
    assert not graphrec.update("run").report["update"]["changed"]


def test_a_few_events_from_long_after_leave_the_log_its_weight(caplog):
    old = graphrec.train("trending", LOG)
    run = graphrec.update(old, frame("ann:tea-0").assign(time="2090-01-01"))
    assert "dated long after" in caplog.text
    lists = [each.recommend("nobody", block="tea-0")["item"].tolist() for each in (old, run)]
    assert lists[0] == lists[1]


def test_an_item_table_replaces_rows_and_adds_items():
    old = graphrec.train("ease", LOG, item_features=titles(), **PLAIN)
    table = pd.DataFrame({"item": ["tea-0", "a-pot"], "Title": ["Renamed", "Best tea pot"]})
    run = graphrec.update(old, item_features=table)
    found = run._contents.seen.items.features["title"]
    assert (found["tea-0"], found["tea-1"]) == ("Renamed", "Best tea of size 1")
    assert run.graph["item"].ids[-1] == "a-pot"


def test_labelled_rows_of_one_class_are_added(shop):
    log = shop.assign(hour=shop.index % 5, clicked=shop.index % 3 == 0)
    graphrec.train("fm", log, label_col="clicked", epochs=1, out="run")
    post([("u1", "tent-1", 0)])
    run = graphrec.update("run", pd.concat([log[:5], log[1:3].assign(user="ann")]))
    assert (len(run._contents.seen), run.report["update"]["known_rows"]) == (len(log) + 3, 5)
    assert graphrec.load("run").predict(log[:2].assign(user="ann")).attrs["unknown_values"] == {}


def test_a_forgotten_user_is_in_no_file_and_their_number_stays_unused(caplog):
    log = LOG.replace({"user": {"u10": "secret-person"}}).assign(qty=1)
    people = pd.DataFrame({"user": log["user"].unique(), "town": "Leeds"})
    chosen = {"epochs": 3, "refit": False, "user_features": people}
    old = graphrec.train("lightgcn", log, **chosen, **PLAIN, out="run")
    post([("secret-person", "tea-1", 10**18), ("secret-guest", "tea-1", 10**18)])
    run = graphrec.update("run", forget_user=["secret-person", "secret-guest", "typo"])
    assert "no user 'typo'" in caplog.text
    assert "no user 'secret" not in caplog.text
    for path in filter(Path.is_file, Path().rglob("*")):
        text = (
            pd.read_parquet(path).to_csv().encode()
            if path.suffix == ".parquet"
            else path.read_bytes()
        )
        assert b"secret" not in text, path
    ids, number = list(old.graph["user"].ids), list(old.graph["user"].ids).index("secret-person")
    assert list(run.graph["user"].ids)[number + 1 : len(ids)] == ids[number + 1 :]
    assert number not in run._contents.seen.user
    assert torch.cosine_similarity(*(r.model.embedding[number] for r in (old, run)), dim=0) < 0.9
    assert set(run.recommend(k=1)["user"]) == set(ids) - {"secret-person"}
    assert run.export("vectors", index=False)["users"] == len(ids) - 1
    assert run.recommend("secret-person")["fallback"].all()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({}, "nothing to update from"),
        ({"dataset": frame("u1:a")}, "trained with times"),
        ({"dataset": "missing.csv"}, "missing.csv"),
        ({"dataset": LOG, "min_count": 2}, "keeps the run's"),
        ({"dataset": LOG, "weight_col": "amount"}, "has no weights"),
        ({"events": "sqlite:///typo.db"}, "no event store"),
        ({"events": "events.db"}, "takes a URL"),
        ({"forget_user": LOG["user"]}, "No row would be left"),
        ({"dataset": LOG, "out": "."}, "not a run"),
    ],
)
def test_a_refused_update_leaves_the_run(given, cause):
    graphrec.train("trending", LOG[:900], out="run")
    before = files()
    with pytest.raises(graphrec.GraphrecError, match=cause):
        graphrec.update("run", **given)
    assert (files(), [path.name for path in Path().iterdir()]) == (before, ["run"])


def test_an_update_that_is_cut_short_leaves_the_run(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    graphrec.train("mf", LOG[:900], epochs=2, **PLAIN, out="run")
    before = files()
    with pytest.raises(KeyboardInterrupt):
        graphrec.update("run", LOG, progress=interrupt)
    graphrec.update("run", LOG, out="other")
    monkeypatch.setattr(folder.Path, "write_bytes", interrupt)
    with pytest.raises(KeyboardInterrupt):
        graphrec.update("run", LOG)
    assert files() == before != files("other")


@pytest.mark.parametrize("model", ["als", "itemknn", "neumf", "ngcf"])
def test_a_run_of_format_1_is_updated(model):
    old = graphrec.load(shutil.copytree(STORED / model, "run"))
    item = old.graph["item"].ids[0]
    graphrec.update("run", pd.DataFrame({"user": ["ann"], "item": [item], "time": ["2024-01-01"]}))
    run = graphrec.load("run")
    assert set(rows_of(run._contents.seen)) >= {*rows_of(old._contents.seen), ("ann", item)}
    assert not run.recommend("ann")["fallback"].any()
    assert "interactions.safetensors" not in files()


def test_labelled_rows_of_format_1_are_said_to_be_lacking():
    with pytest.raises(graphrec.GraphrecError, match="neither the rows labelled 0"):
        graphrec.update(shutil.copytree(STORED / "deepfm", "run"), frame("u1:a"))
