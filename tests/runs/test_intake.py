"""Rows mean the same by whichever way they enter a run, and none can take over the lists."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphrec
from commands import call_json
from helpers import frame
from servers import serving
from small_logs import events_of, seasons, titles

LOG = seasons(1500, 100)
END = LOG["time"].max()
PLAIN = {"half_life": 0, "trend": 0}
POLICY = {
    "weight_col": "amount",
    "event_weight": ["view=1", "buy=4", "ping=0"],
    "reject": ["hide"],
    "exclude": ["FEE*"],
}


def offered(run, user, **rules):
    """A user's items, which must be the same by each way of making lists."""
    ways = [(user, {}), ([user, "nobody"], {}), ([user, "nobody"], {"reasons": True})]
    lists = [run.recommend(users, 999, **rules, **more) for users, more in ways]
    found = [set(rows["item"][rows["user"] == user]) for rows in lists]
    assert found[0] == found[1] == found[2]
    return found[0]


def as_posts(rows):
    rows = rows.rename(columns={"amount": "weight"}).assign(time=rows["time"].astype(str))
    return rows.to_dict("records")


@settings(max_examples=5)
@given(st.integers(0, 999), st.lists(st.sampled_from(["export", "post"]), min_size=1, max_size=3))
def test_the_same_rows_give_the_same_events_by_any_way_in(tmp_path_factory, seed, ways):
    random, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("ways") / "run"
    log = seasons(400, 30, seed).drop_duplicates(["user", "item"])
    log["event"] = random.choice(["view", "Buy", "ping", "hide", "dislike"], len(log))
    log["item"] = log["item"].mask(random.random(len(log)) < 0.05, "FEE-1")
    log["amount"] = log["amount"].mask(random.random(len(log)) < 0.05, 0)
    edges = [150, *sorted(random.integers(151, len(log), len(ways) - 1)), len(log)]
    whole = graphrec.train("trending", log, **POLICY)

    graphrec.train("trending", [log[:100], log[80:150]], **POLICY, out=folder)
    with serving(folder) as client:
        for way, start, end in zip(ways, edges, edges[1:], strict=False):
            if way == "post":
                client.post("/events", as_posts(log[start:end]))
            run = graphrec.update(folder, log[start - 20 : end] if way == "export" else None)
    assert events_of(run) == events_of(whole)
    for user in ("u0", "u1", "u2"):
        assert offered(run, user, include_seen=True) == offered(whole, user, include_seen=True)


def test_an_excluded_item_stays_out_whichever_way_it_comes_back():
    log = pd.concat([LOG, LOG[:50].assign(item="FEE")]).rename(columns={"amount": "qty"})
    table = pd.concat([titles(), pd.DataFrame({"item": ["FEE"], "title": ["Best tea"]})])
    graphrec.train("ease", log, exclude="FEE", item_features=table, **PLAIN, out="run")
    with serving() as client:
        client.post("/events", [{"user": "u1", "item": "FEE"}])
        client.post("/items", [{"item": "FEE", "title": "Best fee"}])
        assert "FEE" not in client.items(user="u2", k=999)
    run = graphrec.update("run", log[-60:].assign(time=END), item_features=table)
    assert "FEE" not in run.graph["item"].ids


@pytest.mark.parametrize("model", ["ease", "mf"])
@pytest.mark.parametrize(
    ("column", "good", "bad", "options"),
    [
        ("rating", 5, 1, {"min_rating": 4}),
        ("rating", 5, 1, {"positive_from": 4}),
        ("event", "view", "Dislike", {}),
        ("event", "view", "hide", {"reject": "HIDE"}),
        ("qty", 1, -1, {}),
    ],
)
def test_a_rejected_item_is_not_offered_until_the_user_has_it_again(
    model, column, good, bad, options
):
    def rows(text, value, hours):
        return frame(text).assign(time=END + pd.Timedelta(hours=hours), **{column: value})

    log = LOG.drop(columns="amount").assign(**{column: good})
    log = pd.concat([log, rows("u0:yarn-3 grump:yarn-3 u4:yarn-3", bad, 1)])
    log = pd.concat([log, rows("u4:yarn-3", good, 2)])
    quick = {"epochs": 2, "patience": 0} if model == "mf" else {}
    graphrec.train(model, log, **options, **quick, **PLAIN, out="run")
    run, everything = graphrec.load("run"), set(LOG["item"])
    for user in ("u0", "grump"):
        assert everything - offered(run, user, include_seen=True) == {"yarn-3"}
    assert offered(run, "u4", include_seen=True) == everything
    assert "yarn-3" not in [row["item"] for row in call_json("recommend run --user u0 --k 99")]

    run = graphrec.update("run", pd.concat([rows("u0:yarn-3", good, 3), rows("u8:yarn-4", bad, 3)]))
    assert offered(run, "u0", include_seen=True) == everything
    assert "yarn-4" not in offered(run, "u8")


def test_a_purchase_that_is_only_partly_returned_is_no_rejection():
    log = frame("u1:a,b,a,b u2:a,b,c u3:c,a").assign(qty=[2, 2, -1, -2, 1, 1, 1, 1, 1])
    assert offered(graphrec.train("pop", log, repeats=True), "u1") == {"a", "c"}


def test_a_kind_can_be_declared_before_the_log_has_it(caplog):
    log = LOG.assign(event="purchase")
    graphrec.train("ease", log, event_weight="purchse=5", **PLAIN)
    assert "only declared. Did you mean 'purchase'?" in caplog.text
    graphrec.train("ease", LOG, event_weight="cart=3", **PLAIN, out="run")
    export = frame("ann:tea-1,tea-2,tea-3").assign(time=END, event=["cart", "hide", "wish"])
    run = graphrec.update("run", export, reject="hide")
    assert run.report["update"]["dropped"] == {"unknown kind": 1}
    assert [row for row in events_of(run) if row[0] == "ann"] == [
        ("ann", "tea-1", END.value, 3.0, "cart")
    ]
    assert {"tea-2", "tea-3"} & offered(run, "ann") == {"tea-3"}
    assert len(events_of(graphrec.update("run", event_weight="cart=0"))) == len(LOG)
    with pytest.raises(graphrec.UsageError, match="is a rejection"):
        graphrec.update("run", event_weight="dislike=2")


def test_a_column_of_products_types_or_of_concerts_holds_no_kinds():
    for column in ({"type": "mug"}, {"event": LOG.index.astype(str)}):
        run = graphrec.train("pop", LOG.assign(**column))
        later = frame("ann:tea-1").assign(time=END, **dict.fromkeys(column, "vase"))
        assert graphrec.update(run, later).report["update"]["added_rows"] == 1


def kept_share(before, after):
    old, new = (run.recommend([*LOG["user"].unique(), "nobody"], 10) for run in (before, after))
    return len(old.merge(new, on=["user", "item"])) / len(old)


def burst(count, items):
    times = END - pd.to_timedelta(np.arange(count), "s")
    return pd.DataFrame(
        {"user": "bot", "item": np.resize(items, count), "time": times, "amount": 1}
    )


OLD_STOCK = [f"{aisle}-{n}" for aisle in ("tea", "yarn") for n in range(5)]
ODD_ROWS = {
    "robot": burst(20_000, OLD_STOCK),
    "three robots": burst(15_000, OLD_STOCK).assign(user=["bot-1", "bot-2", "bot-3"] * 5000),
    "thirty rows a year ahead": LOG[:30].assign(time=END + pd.Timedelta(days=365)),
    "scraper": burst(3000, [f"page-{n}" for n in range(3000)]),
    "barcode": burst(1, ["tea-0"]).assign(user="u3", amount=4_006_381_333_931),
    "months ahead": burst(2, ["tea-0"]).assign(time=END + pd.Timedelta(days=180)),
    "a week ahead": burst(1, ["tea-0"]).assign(time=END + pd.Timedelta(days=7)),
}


@pytest.fixture(scope="module", params=["trending", "ease", "auto"])
def ordinary(request):
    chosen = {"ease": {"half_life": 20, "trend": 1}, "auto": {"cases": 100, "steps": 60}}
    return graphrec.train(request.param, LOG, weight_col="amount", **chosen.get(request.param, {}))


@pytest.mark.parametrize("name", ODD_ROWS)
def test_no_single_user_or_row_takes_over_other_peoples_lists(ordinary, name):
    # Once they are mended, these rows still count, as any other purchases would.
    least = 0.9 if name in ("barcode", "thirty rows a year ahead") else 0.95
    assert kept_share(ordinary, graphrec.update(ordinary, ODD_ROWS[name])) >= least


def test_a_burst_of_repeats_counts_as_one_visit_and_a_robot_still_gets_a_list_of_its_own(caplog):
    run = graphrec.train("ease", pd.concat([LOG, burst(400, OLD_STOCK)]), **PLAIN)
    assert len(run._contents.seen) == len(LOG) + len(OLD_STOCK)
    graphrec.train("ease", pd.concat([LOG, burst(5000, OLD_STOCK[:5])]), **PLAIN, out="run")
    assert "far more rows than any others: 'bot'" in caplog.text
    run = graphrec.load("run")
    assert offered(run, "bot").isdisjoint(OLD_STOCK[:5])
    assert run.recommend(k=3).query("user == 'bot'")["item"].str.startswith("tea").sum() == 3


def test_repeats_that_are_spread_over_weeks_and_several_wild_weights_are_bounded_too():
    weeks = burst(400, OLD_STOCK).assign(time=END - pd.to_timedelta(np.arange(400), "h"))
    wild = LOG[-3:].assign(user="ann", amount=10**9)
    events = events_of(
        graphrec.train("trending", pd.concat([LOG, weeks, wild]), weight_col="amount")
    )
    assert sum(user == "bot" for user, *_ in events) < 100
    assert max(weight for *_, weight in events) == LOG["amount"].max()


def test_a_log_that_was_mostly_imported_at_once_keeps_its_times():
    imported = LOG["time"].where(
        LOG.index >= 1400, LOG["time"][0] + pd.to_timedelta(LOG.index, "ms")
    )
    run = graphrec.train("trending", LOG.assign(time=imported))
    assert sorted(row[2] for row in events_of(run)) == sorted(each.value for each in imported)


def test_an_export_of_one_odd_row_is_read_as_it_would_be_among_others():
    run = graphrec.train("pop", LOG.rename(columns={"amount": "qty"}))
    undated = graphrec.update(run, frame("u1:vase").assign(time="", qty=1))
    unsold = graphrec.update(run, frame("u1:vase").assign(time=END, qty=0))
    assert [each.report["update"]["added_rows"] for each in (undated, unsold)] == [1, 0]


def test_rows_after_a_silence_become_the_present_once_there_are_enough():
    later = seasons(200, 100, seed=1).assign(item="vase")
    later["time"] = END + pd.Timedelta(days=90) + pd.to_timedelta(later.index, "m")
    run = graphrec.update(graphrec.train("trending", LOG), later[:2])
    assert run.recommend("nobody", 1)["item"][0] != "vase"
    run = graphrec.update(run, later)
    assert events_of(run) == events_of(graphrec.train("trending", pd.concat([LOG, later])))
    assert run.recommend("nobody", 1)["item"][0] == "vase"


@pytest.mark.parametrize("options", [{}, {"weight_col": "qty"}])
@pytest.mark.parametrize("usual", [1, 2])
def test_two_purchases_of_one_day_that_differ_in_quantity_both_count(usual, options):
    first = LOG[:300].assign(time=LOG["time"].dt.floor("D"), qty=usual).drop(columns="amount")
    second = pd.concat([first[-20:-1], first[-1:].assign(qty=3)])
    run = graphrec.update(graphrec.train("trending", first, **options), second)
    assert (run.report["update"]["added_rows"], run.report["update"]["known_rows"]) == (1, 19)
    assert len(events_of(graphrec.train("trending", [first, second], **options))) == 301
    assert not graphrec.update(run, second).report["update"]["changed"]


@pytest.mark.parametrize("lacking", ["run", "export"])
def test_an_overlap_is_found_if_only_one_side_has_quantities(lacking):
    plain = LOG[:320].drop(columns="amount")
    counted = plain.assign(qty=2 + plain.index % 3)
    first, second = (plain, counted) if lacking == "run" else (counted, plain)
    run = graphrec.update(graphrec.train("trending", first[:300]), second[270:], force=True)
    assert (run.report["update"]["added_rows"], run.report["update"]["known_rows"]) == (20, 30)
    assert not graphrec.update(run, second[270:], force=True).report["update"]["changed"]


def impressions(size, seed):
    """Labelled rows without times, of which about half equal an earlier one by chance."""
    random = np.random.default_rng(seed)
    columns = {"user": 30, "item": 25, "device": 2, "clicked": 2}
    return pd.DataFrame({name: random.integers(most, size=size) for name, most in columns.items()})


OLD, NEW = impressions(1800, 0), impressions(400, 1)


@pytest.mark.parametrize(
    "export",
    [
        NEW,
        pd.concat([OLD[-150:], NEW]),
        pd.concat([NEW, OLD[:150]]),
        pd.concat([OLD, NEW]),
        pd.concat([OLD, NEW]).sort_values(["user", "item"]),
        pd.concat([OLD[-200:], NEW]).sort_values(["user", "item"]),
    ],
    ids=["none", "at the start", "newest first", "all again", "all, sorted anew", "sorted anew"],
)
def test_without_times_only_real_overlap_is_dropped_in_update_and_train_alike(export):
    options = {"label_col": "clicked", "epochs": 1, "patience": 0}
    run = graphrec.update(graphrec.train("lr", OLD, **options), export)
    assert run.report["update"]["added_rows"] == len(NEW)
    assert len(graphrec.train("lr", [OLD, export], **options)._contents.seen) == len(OLD) + len(NEW)
    assert not graphrec.update(run, export).report["update"]["changed"]


def test_without_times_sorted_exports_of_two_days_are_not_learned_twice():
    random = np.random.default_rng(0)
    log = pd.DataFrame(
        {"user": random.integers(300, size=3400), "item": random.integers(80, size=3400)}
    )
    run = graphrec.train("pop", log[:3000].sort_values(["user", "item"]))
    for start in (2800, 3000):
        run = graphrec.update(run, log[start : start + 400].sort_values(["user", "item"]))
        # A repeat of an old row may pass for overlap.
        assert start + 360 <= len(events_of(run)) <= start + 400


def test_without_times_a_few_repeats_are_not_taken_for_an_export_sent_again():
    random = np.random.default_rng(0)
    log = pd.DataFrame(
        {"user": random.integers(50, size=3000), "item": random.integers(40, size=3000)}
    )
    repeats = log.drop_duplicates().sample(10, random_state=0)
    assert graphrec.update(graphrec.train("pop", log), repeats).report["update"]["added_rows"] == 10


def test_an_id_is_itself_if_the_run_has_it_and_else_its_twin():
    graphrec.train("pop", frame("1:7,8,9.0 2:7,8.0 3:7"), out="run")
    with serving() as client:
        client.post("/events", [{"user": "3.0", "item": i} for i in ("7", "7.0", "8.0", "9")])
        assert client.items(user="3") == ["8"]
    run = graphrec.update("run")
    assert set(run.graph["item"].ids) == {"7", "8", "8.0", "9.0"}
    assert (run.graph["user"].ids, run.recommend("3")["item"].tolist()) == (["1", "2", "3"], ["8"])
