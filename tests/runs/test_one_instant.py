"""Nothing that comes after a cut in time reaches a fit."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.data import HeteroData

import graphrec
from commands import call
from graphrec.models.registry import MODELS, find_model
from helpers import frame, same_weights
from small_logs import seasons, titles, with_views

CUT = pd.Timestamp("2024-06-01")
LOG = seasons(900, 40).rename(columns={"amount": "qty"})
PEOPLE = pd.DataFrame({"user": [f"u{n}" for n in range(40)], "age": np.arange(40) + 20})
TINY = {"dim": 4, "epochs": 2, "mlp_dim": 4, "hidden": [4], "rank": 4, "clusters": 2, "steps": 5}


def with_another_future(seed):
    """The same past, and then other rows, returns, users, items and rows of both tables."""
    random, past = np.random.default_rng(seed), LOG[LOG["time"] < CUT]
    size = int(random.integers(60, 300))
    future = pd.DataFrame(
        {
            "user": [f"u{n}" for n in random.integers(60, size=size)],
            "item": random.choice([*titles(more=5)["item"], "a-first"], size),
            "time": CUT + pd.to_timedelta(random.uniform(0, 50, size), "D").round("s"),
            "qty": random.integers(1, 5000, size),
        }
    )
    returns = past.sample(30, random_state=seed).assign(time=CUT, qty=-9)
    items = titles(more=int(random.integers(9)))
    items.loc[~items["item"].isin(past["item"]), "title"] = f"Best tea of size {seed}"
    later_people = pd.DataFrame({"user": [f"u{n}" for n in range(40, 60)], "age": 99 + seed})
    tables = {"item_features": items, "user_features": pd.concat([PEOPLE, later_people])}
    return pd.concat([past, future, returns]), tables


def trained_at_the_cut(model, seed, **more):
    kind, (log, tables) = find_model(model)[1], with_another_future(seed)
    given = {key: value for key, value in TINY.items() if hasattr(kind.Settings, key)}
    given.pop("dim" if model == "lr" else "", None)
    given |= {"weight_col": "qty"} if "weight" in kind.accepts else {}
    if "kinds" in kind.needs:
        log, given["target"] = with_views(log), "buy"
    return graphrec.train(model, log, cut=str(CUT), refit=False, **tables, **given, **more)


@pytest.mark.parametrize("model", MODELS)
def test_nothing_after_the_cut_changes_any_models_weights(model):
    one, other = (trained_at_the_cut(model, seed, min_count=3) for seed in (1, 2))
    assert same_weights(one, other)
    assert one.report["training"]["chosen"] == other.report["training"]["chosen"]
    assert one.metrics != other.metrics


class Witness(graphrec.Model):
    """Writes down all that each fit, and each cut of its own, is shown."""

    accepts, shown = frozenset({"features", "text", "relations", "weight"}), None

    def fit(self, events, context):
        split = context.splitter(events, 0)
        self.shown.extend([events, context.before(events, split)])
        self.size = len(events.items)

    def scorer(self):
        return graphrec.SharedScorer(torch.arange(float(self.size)))


def shown_for(data, **options):
    Witness.shown = []
    graphrec.train(Witness, data, **options)
    return Witness.shown


@settings(max_examples=6)
@given(st.integers(0, 999), st.sampled_from([1, 3]))
def test_validation_and_a_models_own_cuts_see_the_log_as_it_then_stood(seed, min_count):
    log, tables = with_another_future(seed)
    log.iloc[::40, log.columns.get_loc("qty")] = -1
    *at_cuts, refit, _ = shown_for(log, min_count=min_count, **tables)
    assert set(refit.items) >= set(tables["item_features"]["item"])
    assert len({len(events) for events in at_cuts}) >= 3
    for events in at_cuts:
        # The cut lies somewhere between the last row that is shown and the next one that stands.
        last = pd.Timestamp(int(events.time.max()))
        until = log["time"][log["time"] > last].nsmallest(12).max()
        logged = log[log["time"] <= until]
        assert set(events.items) | set(events.items.features.index) <= set(logged["item"])
        assert set(events.users) | set(events.users.features.index) <= set(logged["user"])
        graph = events.graph()
        assert graph.user_degrees().min() >= min_count
        assert graph.item_degrees()[graph.item_degrees() > 0].min() >= min_count


def test_a_model_cannot_wind_the_log_forwards_into_the_test_part():
    class Curious(Witness):
        def fit(self, events, context):
            assert len(context.rewind(pd.Timestamp("2030-01-01").value)) == len(events)
            super().fit(events, context)

    Witness.shown = []
    graphrec.train(Curious, LOG, cut=str(CUT), refit=False)
    assert len(Witness.shown[0]) < len(LOG)


def test_a_return_after_the_validation_cut_cancels_nothing_before_it():
    bought = LOG.iloc[[5]].assign(item="vase")
    validation_cut = pd.Timestamp(int(shown_for(LOG, cut=str(CUT))[0].time.max()))
    returned = bought.assign(qty=-99, time=validation_cut + pd.Timedelta(days=5))
    first_fit, _, retrained, *_ = shown_for(pd.concat([LOG, bought, returned]), cut=str(CUT))
    assert ("vase" in set(first_fit.items), "vase" in set(retrained.items)) == (True, False)


def test_an_item_is_in_the_table_from_its_listing_date_or_its_first_event():
    table = titles(more=1).assign(Listed="")
    table.loc[table["item"] == "tea-25", "Listed"] = "2024-05-31"
    table.loc[table["item"].isin(["yarn-25", "tea-0"]), "Listed"] = "2024-06-01"
    options = {"item_features": table, "listed_col": "listed", "cut": str(CUT)}
    first_fit, _, tested, _, refit, _ = shown_for(LOG, **options)
    assert set(tested.items) == {*LOG["item"][LOG["time"] < CUT], "tea-25"}
    assert "tea-25" not in set(first_fit.items)
    assert set(refit.items) == set(table["item"])
    assert set(shown_for(LOG, item_features=table, split="random")[0].items) == set(table["item"])
    with pytest.raises(graphrec.UsageError, match="Did you mean 'Listed'"):
        shown_for(LOG, **options | {"listed_col": "listd"})


@pytest.mark.parametrize("options", [{}, {"validate": True}, {"fractions": "6:2:2"}])
def test_a_run_that_was_not_refitted_still_serves_the_whole_table(options):
    table = titles(more=1)
    run = graphrec.train("ease", LOG, item_features=table, refit=False, out="run", **options)
    assert len(run.graph["item"].ids) < len(table)
    for each in (run, graphrec.load("run")):
        one, many = (each.recommend(users, 999, include_seen=True) for users in ("u1", ["u1", "x"]))
        assert set(one["item"]) == set(many.query("user == 'u1'")["item"]) == set(table["item"])
        assert each.similar("tea-25", k=1)["item"][0].startswith("tea")
        assert each.evaluate()["metrics"] == pytest.approx(run.metrics)
    updated = graphrec.update("run", LOG[-5:])
    assert (len(updated._contents.seen), len(updated.graph["item"].ids)) == (len(LOG), len(table))


def news(days=60):
    """Each day's five articles are read for three days. Another thirty never are."""
    random, size = np.random.default_rng(0), 40 * days
    day = np.sort(random.uniform(3, days, size))
    article = (day - random.uniform(0, 3, size)).astype(int) * 5 + random.integers(5, size=size)
    log = pd.DataFrame({"user": random.integers(60, size=size), "item": article})
    log["time"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D").round("s")
    items = np.arange(5 * days + 30)
    return log, pd.DataFrame({"item": items, "title": [f"story on topic{n % 7}" for n in items]})


def test_auto_does_not_learn_that_an_item_without_events_is_about_to_be_popular():
    log, table = news()
    small = {"cases": 150, "steps": 60, "horizon": "2d"}
    whole = graphrec.train("auto", log, item_features=table, **small)
    read = table[table["item"].isin(log["item"][log["time"] < whole.report["protocol"]["cut"]])]
    assert graphrec.train("auto", log, item_features=read, refit=False, **small).metrics == (
        whole.metrics
    )
    never_read = set(map(str, table["item"][-30:]))
    assert never_read.isdisjoint(whole.recommend(k=10)["item"])
    assert set(whole.recommend("1", k=30, allow=never_read)["item"]) == never_read


def timed_graph():
    (user, users), (item, items) = (pd.factorize(LOG[side]) for side in ("user", "item"))
    graph, seconds = HeteroData(), torch.tensor(LOG["time"].to_numpy("M8[s]").astype(int))
    graph["user"].ids, graph["item"].ids = [*users, "lurker"], [*items, "unsold"]
    graph["user", "interacts", "item"].edge_index = torch.tensor(np.stack([user, item]))
    graph["user", "interacts", "item"].time = seconds
    viewed = torch.tensor(np.stack([[len(users), *user], [len(items), *item]]))
    graph["user", "views", "item"].edge_index = viewed
    graph["user", "views", "item"].time = torch.cat([seconds[:1], seconds]) - 60
    graph["item", "rev_views", "user"].edge_index = viewed.flip(0)
    return graph


def test_further_edges_are_cut_with_the_log_and_their_nodes_stay():
    shown = shown_for(timed_graph())
    for events in shown:
        graph = events.graph().to_hetero()
        views = graph["user", "views", "item"]
        assert len(events) + 1 <= views.num_edges <= len(events) + 2
        assert graph["item", "rev_views", "user"].num_edges == views.num_edges
        assert "lurker" in graph["user"].ids
        assert "unsold" in graph["item"].ids
    assert len(shown[0]) < len(shown[2]) < len(shown[4]) == len(LOG)


def test_a_test_file_that_comes_later_is_a_cut_too():
    run = graphrec.train("ease", LOG[:600], test=LOG[600:], item_features=titles())
    assert set(run.graph["item"].ids) == set(LOG["item"][:600])
    assert len(run.recommend("nobody", 999)) == len(titles())


def test_a_log_is_split_at_random_if_min_count_leaves_nobody_to_score_at_the_cut(caplog):
    log = pd.DataFrame({"user": np.arange(202).repeat(5), "item": np.arange(1010) % 13})
    log["time"] = pd.date_range("2024-01-01", periods=len(log), freq="h")
    assert graphrec.train("pop", log, min_count=4).report["protocol"]["split"] == "random"
    assert "No user acts on both sides" in caplog.text


def test_min_count_does_not_move_the_usual_cut():
    rare_later = LOG.assign(item=LOG["item"].mask(LOG.index >= 880, "one-off"))
    rarer_later = rare_later.assign(user=LOG["user"].mask(LOG.index >= 880, LOG.index.astype(str)))
    runs = [graphrec.train("pop", log, min_count=4, repeats=True) for log in (LOG, rarer_later)]
    pd.testing.assert_frame_equal(*(run.split().train for run in runs))


def test_few_users_are_cut_in_time_and_the_wide_interval_is_shown():
    LOG.to_csv("log.csv", index=False)
    result = call("train ease --dataset log.csv --out run")
    run = graphrec.load("run")
    figures, (low, high) = run.per_user()["recall@20"], run.report["intervals"]["recall@20"]
    assert run.report["protocol"]["split"] == "time"
    assert (high - low) / 2 == pytest.approx(2.02 * figures.sem(), rel=0.02)
    assert f"interval of ease's recall@20 is {low:.4f} to {high:.4f}" in result.stdout


def test_a_row_without_a_time_is_in_no_cut_but_the_saved_model_learns_it():
    undated = frame("u1:vase u2:vase").assign(qty=1)
    *at_cuts, refit, its_own_cut = shown_for(pd.concat([LOG, undated]))
    assert ["vase" in set(events.items) for events in (*at_cuts, its_own_cut)] == [False] * 5
    assert len(refit) == len(LOG) + 2
