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


def epochs_of_each_fit(model, log, **options):
    told = []
    run = graphrec.train(model, log, epochs=10, patience=0, on_epoch=told.append, **options)
    return run, pd.DataFrame(told).groupby("fit").size().tolist()


def test_a_table_of_vectors_is_trained_once_and_carries_on_to_later_rows(log):
    assert epochs_of_each_fit("lightgcn", log, split="time")[1] == [10, 4, 4]
    assert epochs_of_each_fit("ngcf", log, split="time", trend=0)[1] == [10, 10, 10]
    assert epochs_of_each_fit("ncl", log, split="time", trend=0, dim=4)[1] == [10, 10, 10]
    assert epochs_of_each_fit("lightgcn", log, split="random")[1] == [10, 10]


def test_carrying_on_follows_the_ids_although_each_cut_numbers_them_anew(log):
    """With next to no learning, each user's and item's vector must stay their own."""
    newcomers = log.nlargest(40, "time").assign(user=lambda rows: "a" + rows["user"], item="apple")
    log, tables = pd.concat([log, newcomers]), []

    class Noting(graphrec.EmbeddingModel):
        def adjust(self, events, context):
            ids = [*events.users, *events.items]
            tables.append(pd.DataFrame(self.embedding.detach().numpy(), ids))

    graphrec.train(Noting, log, split="time", epochs=1, lr=1e-9, half_life=0, trend=0)
    first, *_, last = tables
    assert "apple" in last.index.difference(first.index)
    pd.testing.assert_frame_equal(last.loc[first.index], first, atol=1e-6)


@pytest.mark.parametrize("tastes_change", [False, True])
def test_a_walk_tells_a_trained_model_whether_to_fade(tastes_change):
    random, rows = np.random.default_rng(0), []
    for user in range(300):
        # With lasting tastes, the latest events are strays, and only the old ones tell.
        for day in range(0, 100, 5):
            aisle = (user + (day >= 60) * (1 + user // 10)) % 10 if tastes_change else user % 10
            is_stray = not tastes_change and 55 <= day < 72
            aisle = random.integers(10) if is_stray else aisle
            rows.append((user, 40 * aisle + random.integers(40), day + random.random() * 5))
    log = pd.DataFrame(rows, columns=["user", "item", "time"])
    log["time"] = pd.to_datetime(log["time"], unit="D", origin="2024-01-01")
    run = graphrec.train("lightgcn", log, epochs=1, trend=0, refit=False)
    assert (run.report["training"]["chosen"]["half_life"] > 0) == tastes_change
