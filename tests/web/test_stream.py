"""The server of a `next` run: all users' posts count at once, as they did in its evaluation."""

import time

import pandas as pd
import pytest
import torch

import graphrec
from graphrec import Model
from graphrec.core.cases import Cases
from graphrec.evaluation import protocol
from graphrec.models.solved.follows import FollowsScorer
from graphrec.models.solved.trending import LiveTrend, heat
from graphrec.web import stream
from servers import serving, until
from small_logs import steps, with_views

LOG = steps()
CUT = LOG["time"].iloc[-50]
END = LOG["time"].iloc[-1]


class Follows(Model):
    """A live scorer that reads histories and `previous`."""

    accepts = frozenset({"time", "kinds", "features", "text"})

    def __init__(self, settings, events):
        super().__init__(settings, events)
        self.events = events

    def fit(self, events, context):
        pass

    def scorer(self):
        return FollowsScorer(self.events, LiveTrend(heat(self.events.targets(), 0.1), 0.1))


def as_post(row):
    return row | {"time": row["time"].isoformat()}


def clicks(item, users, at=END):
    return [{"user": f"reader-{n}", "item": item, "time": at.isoformat()} for n in range(users)]


def scored_lists(run, monkeypatch):
    """Give the list behind each case of the run's figures, by the case's time."""
    blocks, evaluate = [], protocol.evaluate

    def spy(ranked, *rest):
        blocks.append(list(ranked))
        return evaluate(blocks[-1], *rest)

    monkeypatch.setattr(protocol, "evaluate", spy)
    assert run.evaluate()["metrics"] == pytest.approx(run.metrics)
    cases = Cases(run._contents.seen, run._contents.held_out, repeats=False)
    times = cases.log.time[cases.order[cases.places]].tolist()
    lists = cases.log.items.text.to_numpy()[torch.cat([block.items for block in blocks[0]])]
    return dict(zip(times, lists.tolist(), strict=True))


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("trending", {"half_life": 0.1}),
        ("ease", {"half_life": 0, "trend": 0}),
        ("mf", {"epochs": 2, "half_life": 0, "trend": 0}),
        ("auto", {"cases": 20, "steps": 600, "target": "buy"}),
        (Follows, {}),
        (Follows, {"target": "buy"}),
    ],
)
def test_a_replayed_log_gets_the_lists_that_were_scored(model, options, monkeypatch):
    log = with_views(LOG) if "target" in options else LOG
    given = {"next": True, "cut": str(CUT), "refit": False, "k": 5, "out": "run"}
    expected = scored_lists(graphrec.train(model, log, **given, **options), monkeypatch)
    served = {}
    with serving(model=model) as client:
        for row in log[log["time"] >= CUT].to_dict("records"):
            if row["time"].value in expected:
                served[row["time"].value] = client.items(user=row["user"], k=5)
            client.post("/events", [as_post(row)])
    assert len(expected) > 12
    assert served == expected
    new = {*log["item"]} - {*log[log["time"] < CUT]["item"]}
    assert model in ("ease", "mf") or new & {item for each in served.values() for item in each}


@pytest.fixture(scope="module")
def trained():
    return graphrec.train("itemknn", LOG, next=True, exclude="secret", half_life=0, trend=0)


@pytest.fixture
def run(trained):
    trained.save("run")
    trained._home = None
    return graphrec.load("run")


def test_a_new_item_trends_under_every_rule_until_its_readers_are_forgotten(run):
    table = pd.DataFrame({"item": [*LOG["item"].unique(), "news"], "topic": "old"})
    table.loc[table["item"] == "news", "topic"] = "new"
    with serving(items=table) as client:
        before = client.items(user="stranger")
        assert before == run.recommend("stranger")["item"].tolist()
        dislikes = [each | {"event": "dislike"} for each in clicks("dull", 90)]
        client.post("/events", [*clicks("news", 60), *clicks("secret", 90), *dislikes])
        assert client.items(user="stranger", k=21) == ["news", *before]
        assert client.items(user="stranger", where="topic=new") == ["news"]
        assert client.items(user="stranger", allow="news") == ["news"]
        assert client.items(user="stranger", block="news") == before
        assert client.items(user="stranger", max_per="topic=1") == ["news", before[0]]
        assert client.items(user="reader-0", reasons=True) == before
        assert client.get("/similar", item="news") == []
        assert "news" not in client.items(user="u1", k=1000)  # itemknn has no score for it
        assert client.send("GET", "/explain?user=u1&item=news").status == 404

        graphrec.update("run", forget_user=[f"reader-{n}" for n in range(60)])
        until(lambda: client.get("/health")["updates"] == 1)
        assert "news" not in client.items(user="stranger", k=1000)


def test_what_an_export_or_an_update_has_brought_is_not_counted_again(run):
    with serving() as client:
        before = client.get("/recommend", user="stranger")
        client.post("/events", [as_post(row) for row in LOG[-30:].to_dict("records")])
        assert client.get("/recommend", user="stranger") == before
        client.post("/events", clicks("news", 60))
        learned = graphrec.update("run").recommend("stranger")
        until(lambda: client.get("/health")["updates"] == 1)
        scores = [row["score"] for row in client.get("/recommend", user="stranger")]
        assert scores == pytest.approx(learned["score"].tolist())


def test_a_flood_or_a_time_far_ahead_does_not_take_over_the_trend(run):
    at = END.isoformat()
    with serving() as client:
        before = client.items(user="stranger", k=3)
        client.post("/events", [{"user": "fan", "item": "spam", "time": at}] * 300)
        crawl = [{"user": "robot", "item": f"spam-{n % 600}", "time": at} for n in range(1200)]
        client.post("/events", crawl)
        assert client.items(user="stranger", k=3) == before
        client.post("/events", [{"user": "seer", "item": "soon", "time": time.time() + 80_000}])
        rows = client.get("/recommend", user="stranger", k=1000)
        scores = {row["item"]: row["score"] for row in rows}
        assert scores.pop("soon") == pytest.approx(1)
        assert list(scores)[:3] == before

        # Many readers bear the silence out. The old order still fills the list.
        client.post("/events", clicks("news", 60, pd.Timestamp("2026-01-01")))
        assert [item for item in client.items(user="stranger") if item[0] == "i"][:3] == before


def test_no_post_waits_for_a_long_stream_and_another_worker_counts_it_too(run, monkeypatch):
    monkeypatch.setattr(stream, "_FEW_POSTS", 10)
    rebuilds, rebuild = [], stream.PostedStream.rebuild
    monkeypatch.setattr("graphrec.web.live._REST_AFTER_A_REBUILD", 1e9)
    monkeypatch.setattr(
        stream.PostedStream, "rebuild", lambda *given: rebuilds.append(given[1]) or rebuild(*given)
    )
    with serving() as client:
        client.post("/events", clicks("news", 60))
        for post in clicks("later", 20):
            client.post("/events", [post])
        assert len([count for count in rebuilds if count]) <= 1
        assert "later" not in client.items(user="reader-0", k=1000)
    monkeypatch.setattr("graphrec.web.live._REST_AFTER_A_REBUILD", 4)
    with serving() as client, serving() as other:
        client.post("/events", clicks("newer", 90))
        until(lambda: client.items(user="stranger", k=2) == ["newer", "news"])
        until(lambda: other.items(user="stranger", k=2) == ["newer", "news"])


def test_items_that_are_posted_with_features_or_with_events_share_the_catalogue():
    table = pd.DataFrame({"item": LOG["item"].unique()}).assign(
        colour=lambda rows: rows.index.map(lambda n: ("red", "blue")[n % 2])
    )
    graphrec.train(Follows, LOG, item_features=table, next=True, out="run")
    with serving(model=Follows) as client:
        client.post("/events", clicks("first", 5))
        client.post("/items", [{"item": item, "colour": "red"} for item in ("idle", "second")])
        client.post("/events", [*clicks("second", 4), *clicks("third", 3)])
        assert client.items(history="first", k=1, reasons=True) == ["second"]
        assert client.items(history=["third", "first", "second"], k=1, max_seen=3) == ["third"]
        red = {*client.items(user="u1", k=1000, where="colour=red")}
        assert red & {"first", "idle", "second", "third"} == {"idle", "second"}


def test_a_posted_view_is_evidence_and_a_post_without_a_kind_is_a_target_event():
    log = with_views(LOG)
    for weights in ({}, {"event_weight": "view=1"}):
        given = {"target": "buy", "half_life": 0, "trend": 0, "overwrite": True}
        run = graphrec.train("ease", log, **given, **weights, out=f"run{len(weights)}")
        with serving(f"run{len(weights)}") as client:
            client.post("/events", [{"user": "new", "item": "i05", "event": "View"}])
            rows = client.get("/recommend", user="new", k=1000)
            assert "i05" in [row["item"] for row in rows]
            assert rows[0]["fallback"] == (not weights)
            client.post("/events", [{"user": "buyer", "item": "i05"}])
            assert client.items(user="buyer") == run.recommend(history="i05")["item"].tolist()
            assert "i05" not in client.items(user="buyer", k=1000)
