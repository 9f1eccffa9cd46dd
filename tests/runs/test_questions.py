"""`target`, `next` and `split="last"`, against a scorer that is written apart, in plain Python."""

import math
from collections import Counter, defaultdict
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import graphrec
from graphrec import UsageError
from small_logs import bought_later, viewed_and_bought

MINUTE = pd.Timedelta(minutes=1)


def sessions(seed=0, users=150, items=60, timed=True):
    """Users mostly step to the next item. Later items appear later, and users interleave."""
    random, rows = np.random.default_rng(seed), []
    for user in range(users):
        start = random.integers(0, 3000)
        item = random.integers(0, 20 + start * (items - 20) // 3000)
        for _ in range(random.integers(1, 9)):
            rows.append((f"u{user}", f"i{item:02}", start))
            start += random.integers(0, 200)
            item = (item + 1) % items if random.random() < 0.7 else random.integers(0, 20)
    log = pd.DataFrame(rows, columns=["user", "item", "time"]).sort_values("time", kind="stable")
    log["time"] = pd.Timestamp("2024-01-01") + log["time"] * MINUTE
    return log.reset_index(drop=True)[["user", "item", "time"][: 2 + timed]]


def replayed(log, first_held, score, repeats=False, k=20):
    """Ask for each row from `first_held` on. `score` maps the earlier rows to items' scores."""
    rows, gains = list(log.itertuples(index=False)), []
    known = sorted({row.item for row in rows[:first_held]})
    order = known + sorted({row.item for row in rows} - {*known})
    for place in range(first_held, len(rows)):
        own = [row.item for row in rows[:place] if row.user == rows[place].user]
        if own and (repeats or rows[place].item not in own):
            scores = score(rows[:place], own)
            offered = [item for item in order if item in scores and (repeats or item not in own)]
            listed = sorted(offered, key=lambda item: -scores[item])[:k]
            hit = rows[place].item in listed
            gains.append(1 / math.log2(2 + listed.index(rows[place].item)) if hit else 0)
    return len(gains), np.mean(gains)


@pytest.mark.parametrize("repeats", [False, True])
def test_without_times_the_last_rows_are_asked_for_in_turn(repeats):
    log = sessions(timed=False)
    report = graphrec.train("pop", log, next=True, repeats=repeats).report
    cut = int(0.8 * len(log))
    popular = Counter(log[:cut].drop_duplicates()["item"])
    after = defaultdict(Counter)
    for _, items in log[:cut].groupby("user")["item"]:
        for one, other in pairwise(items):
            after[one][other] += 1

    def follows(rows, own):
        last = next((item for item in reversed(own) if item in popular), None)
        return {item: after[last][item] + popular[item] / 1000 for item in popular}

    cases, ndcg = replayed(log, cut, lambda *_: popular, repeats)
    assert (report["protocol"]["cases"], report["protocol"]["next"]) == (cases, True)
    assert report["metrics"]["ndcg@20"] == pytest.approx(ndcg)
    expected = replayed(log, cut, follows, repeats)[1]
    assert report["baselines"]["follows"]["ndcg@20"] == pytest.approx(expected)
    assert expected > 2 * ndcg


def test_under_a_cut_in_time_trending_counts_every_earlier_event_and_no_later_one():
    log, cut = sessions(), pd.Timestamp("2024-01-02 12:00")
    run = graphrec.train("trending", log, next=True, cut=str(cut), half_life=0.125, k=5)

    def trending(rows, own):
        scores = Counter()
        for row in rows:
            scores[row.item] += 2 ** ((row.time - rows[-1].time) / MINUTE / 180)
        return scores

    first_held = int((log["time"] < cut).sum())
    cases, ndcg = replayed(log, first_held, trending, k=5)
    protocol = run.report["protocol"]
    assert (protocol["cases"], protocol["live"]) == (cases, True)
    assert protocol["unknown_items"] > 0
    assert run.metrics["ndcg@5"] == pytest.approx(ndcg, abs=2e-3)  # equal counts round apart


def test_the_last_event_is_the_test_and_the_one_before_it_is_history_but_is_not_learned():
    log = sessions(timed=False)
    back = log.groupby("user").cumcount(ascending=False)
    is_first = log.groupby("user").cumcount() == 0
    run = graphrec.train("again", log, split="last", repeats=True, refit=False)
    train, valid, test = run.split()
    for part, rows in ((test, back == 0), (valid, back == 1)):
        assert part.to_numpy().tolist() == log[rows & ~is_first].to_numpy().tolist()
    assert len(train) == ((back > 1) | is_first).sum()
    assert run.report["protocol"]["cases"] == len(test)

    # Each user's last item is their one before, so only a history that has it can be right.
    distinct = log.drop_duplicates()
    echoed = pd.concat([distinct, distinct.groupby("user").tail(1)])
    assert graphrec.train("again", echoed, split="last", repeats=True, k=1).metrics["hr@1"] > 0.9


@pytest.mark.parametrize("model", ["mf", "lightgcn", "itemknn", "als"])
def test_a_model_of_users_gains_from_the_events_since_its_fit(model):
    settings = {"epochs": 15, "patience": 0} if model in ("mf", "lightgcn") else {}
    run = graphrec.train(model, sessions(users=400, timed=False), next=True, k=5, **settings)
    assert run.metrics["hr@5"] > 1.5 * run.report["baselines"]["popularity"]["hr@5"]


def test_a_users_cases_are_one_unit_of_the_interval_and_a_saved_run_measures_alike():
    run = graphrec.train("itemknn", sessions(), next=True, refit=False, out="run")
    users = run.per_user()
    assert users["cases"].sum() == run.report["protocol"]["cases"] > len(users)
    assert np.average(users["ndcg@20"], weights=users["cases"]) == pytest.approx(
        run.metrics["ndcg@20"]
    )
    low, high = run.report["intervals"]["ndcg@20"]
    assert (low + high) / 2 == pytest.approx(run.metrics["ndcg@20"])
    assert graphrec.load("run").evaluate()["metrics"] == pytest.approx(run.metrics)


def test_a_given_test_part_is_asked_for_in_the_order_of_its_times():
    log, cut = sessions(), pd.Timestamp("2024-01-02 12:00")
    log["time"] += log.index * pd.Timedelta(seconds=1)  # with no ties, the file's order is idle
    past, future = log[log["time"] < cut], log[log["time"] >= cut]
    options = {"next": True, "half_life": 0.125}
    given = graphrec.train("trending", past, test=future[::-1], **options)
    assert given.metrics == graphrec.train("trending", log, cut=str(cut), **options).metrics


def test_only_the_target_counts_and_makes_an_item_seen():
    train, test = bought_later(viewed_and_bought())
    report = graphrec.train("pop", train, test=test, target="BUY", k=3).report
    buys, views = (train[train["event"] == kind].drop_duplicates() for kind in ("Buy", "View"))
    buyers, viewers = Counter(buys["item"]), Counter(views["item"])
    hits = defaultdict(list)
    for user, item, _ in test.itertuples(index=False):
        had, seen = (set(rows[rows["user"] == user]["item"]) for rows in (buys, views))
        offered = sorted({*train["item"]} - had)
        rate = {i: 1000 * (buyers[i] + 0.5) / (viewers[i] + 10) + 1000 for i in seen}
        by_rate = sorted(offered, key=lambda i: -rate.get(i, buyers[i]))[:3]
        hits["baseline"].append(item in by_rate)
        hit = item in sorted(offered, key=lambda i: -buyers[i])[:3]
        hits["all"].append(hit)
        hits["visited" if item in seen else "unvisited"].append(hit)

    assert (report["protocol"]["target"], report["protocol"]["users"]) == (["buy"], len(test))
    assert report["metrics"]["hr@3"] == pytest.approx(np.mean(hits["all"]))
    assert report["baselines"]["visited"]["hr@3"] == pytest.approx(np.mean(hits["baseline"]))
    for part, figures in report["metrics_by_familiarity"].items():
        assert figures["users"] == len(hits[part])
        assert figures["hr@3"] == pytest.approx(np.mean(hits[part]))
    assert list(report["metrics_by_familiarity"]) == ["visited", "unvisited"]


def test_a_model_without_kinds_learns_the_target_or_with_weights_all_kinds():
    train, test = bought_later(viewed_and_bought())
    alone = graphrec.train("itemknn", train, test=test, target="buy")
    weighed = graphrec.train("itemknn", train, test=test, target="buy", event_weight="view=0.5")
    purchases = len(train[train["event"] == "Buy"].drop_duplicates())
    assert len(alone.model.edges) == purchases
    assert len(weighed.model.edges) == len(train.drop_duplicates(["user", "item"]))
    assert weighed.metrics["ndcg@20"] > alone.metrics["ndcg@20"]
    for run in (alone, weighed):
        assert run.graph["interacts"].num_edges == purchases


def test_the_typed_graph_has_each_kind_and_the_order():
    log = viewed_and_bought(timed=True)
    graphrec.train("pop", log, target="buy", out="run")
    run = graphrec.load("run")
    graph, in_order = run.typed_graph, log.sort_values("time", kind="stable")

    def spelled(edge_type):
        ends = (np.array(graph[side].ids) for side in edge_type[::2])
        cells = (ids[row] for ids, row in zip(ends, graph[edge_type].edge_index, strict=True))
        return list(zip(*cells, strict=True))

    for kind, name in (("View", "view"), ("Buy", "buy"), ("Buy", "interacts")):
        rows = log[log["event"] == kind]
        pairs = set(zip(rows["user"], rows["item"], strict=True))
        assert set(spelled(("user", name, "item"))) == pairs
        assert {pair[::-1] for pair in spelled(("item", f"rev_{name}", "user"))} == pairs
    steps = Counter(zip(in_order.groupby("user")["item"].shift(), in_order["item"], strict=True))
    steps = {pair: count for pair, count in steps.items() if isinstance(pair[0], str)}
    counts = graph["next"].edge_weight.tolist()
    assert dict(zip(spelled(("item", "next", "item")), counts, strict=True)) == steps
    assert len(run.graph.edge_types) == 2


@pytest.mark.parametrize("question", [{}, {"next": True}, {"split": "last"}])
def test_a_target_run_is_updated_and_checked_on_its_own_question(question):
    log = viewed_and_bought(timed=True).sort_values("time", kind="stable")
    graphrec.train("itemknn", log[:-150], target="buy", out="run", **question)
    run = graphrec.update("run", log[-150:])
    (check,) = run.report["update"]["checks"]
    assert 0 < check["users"] <= (log[-150:]["event"] == "Buy").sum()
    assert "visited" in check["baselines"]
    assert ("follows" in check["baselines"]) == bool(question)
    purchases = log[log["event"] == "Buy"].drop_duplicates(["user", "item"])
    assert run.graph["interacts"].num_edges == len(purchases)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"target": "by"}, "buy"),
        ({"target": "buy", "event_col": "none"}, "does not go with"),
        ({"target": "buy", "reject": "buy"}, "no rejection"),
        ({"target": "buy", "event_weight": "buy=0"}, "has a weight"),
        ({"next": True, "split": "random"}, "does not go with"),
        ({"next": True, "sampled_negatives": 9}, "does not go with"),
        ({"split": "last", "validation_split": "random"}, "does not go with"),
        ({"split": "last", "fractions": "8:1:1"}, "does not go with"),
        ({"split": "last", "horizon": "1d"}, "cuts in time"),
    ],
)
def test_a_question_that_cannot_be_asked_is_refused(options, cause):
    with pytest.raises(UsageError, match=cause):
        graphrec.train("pop", viewed_and_bought(timed=True), **options)


def test_a_target_needs_kinds():
    with pytest.raises(UsageError, match="event_col"):
        graphrec.train("pop", sessions(), target="buy")
