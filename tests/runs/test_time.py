"""Under a split by time, nothing that is learned or chosen comes from after its cut."""

import numpy as np
import pandas as pd
import pytest

import graphrec


@pytest.fixture
def log(shop):
    rows = pd.concat([shop, shop.sample(300, random_state=0)], ignore_index=True)
    hours = pd.to_timedelta(np.random.default_rng(0).permutation(len(rows)), "h")
    return rows.assign(time=pd.Timestamp("2024-01-01") + hours, quantity=np.arange(len(rows)) + 1)


def spied(log, **options):
    """The events of each fit, and the moments that its scorer was asked at."""
    fits = []

    class Spy(graphrec.Model):
        accepts = frozenset({"weight"})

        def fit(self, events, context):
            fits.append((events, asked := set()))
            self.asked, self.counts = asked, events.graph().item_degrees()
            context.choose("nothing", [1, 2], lambda _: self.scorer())

        def scorer(self):
            model = self

            class Asked(graphrec.SharedScorer):
                def scores(self, query, items=None):
                    model.asked.update(query.time.tolist())
                    assert (query.history.times < query.time[0]).all()
                    return super().scores(query, items)

            return Asked(self.counts)

    return graphrec.train(Spy, log, split="time", weight_col="quantity", **options), fits


def test_each_fit_has_every_event_before_its_cut_and_is_asked_at_it(log):
    run, (first, second, refit) = spied(log)
    times = log["time"].astype("datetime64[ns]").astype("int64")
    for events, (cut,) in (first, second):
        assert sorted(events.weight.tolist()) == sorted(log["quantity"][times < cut])
    assert min(first[1]) < min(second[1])
    assert second[1] == {pd.Timestamp(run.report["protocol"]["cut"]).value}
    assert len(refit[0]) == len(log)


def test_validation_can_be_drawn_at_random_instead(log):
    first, second, _ = (events for events, _ in spied(log, validation_split="time")[1])
    assert first.time.max() < second.time.max()
    report = graphrec.train(
        "ease", log, split="time", validate=True, validation_split="random"
    ).report
    assert report["protocol"]["cut"] is None


def test_a_saved_run_keeps_its_events_and_measures_the_same(log):
    options = {"split": "time", "weight_col": "quantity", "half_life": 5, "refit": False}
    run = graphrec.train("trending", log, out="run", **options)
    events = pd.read_parquet("run/events.parquet")
    before = log[log["time"] < pd.Timestamp(run.report["protocol"]["cut"])]
    assert events["weight"].tolist() == before["quantity"].tolist()
    assert events["time"].tolist() == before["time"].tolist()
    assert len(pd.read_parquet("run/held_out.parquet")) == len(log) - len(before)
    again = graphrec.load("run").evaluate()
    assert (again["metrics"], again["protocol"]) == (run.metrics, run.report["protocol"])
    assert run.report["protocol"]["already_seen"] == 0
