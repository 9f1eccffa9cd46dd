"""`cut` and `horizon` hold out the stretch of time that the user asks for."""

from datetime import date

import pandas as pd
import pytest

import graphrec
from commands import call
from small_logs import load, seasons

LOG, MAY = seasons(), pd.Timestamp("2024-05-01")
END = LOG["time"].max() + pd.Timedelta("1s")


def times(events):
    return sorted(pd.to_datetime(events.time.numpy()))


@pytest.mark.parametrize(
    ("options", "start", "end"),
    [
        ({"cut": "2024-05-01"}, MAY, END),
        ({"cut": "1 May 2024"}, MAY, END),
        ({"cut": "2024-05-01T02:00+02:00"}, MAY, END),
        ({"cut": "2024-05-01", "horizon": "2w"}, MAY, MAY + pd.Timedelta("14D")),
        ({"horizon": "30d"}, END - pd.Timedelta("30D"), END),
        ({"horizon": "36 Hours"}, END - pd.Timedelta("36h"), END),
    ],
)
def test_the_parts_are_the_rows_before_and_in_the_window(options, start, end):
    data = load(LOG, **options)
    assert times(data.train) == LOG["time"][LOG["time"] < start].tolist()
    assert times(data.test) == LOG["time"][LOG["time"].between(start, end, "left")].tolist()
    assert len(data.whole) == len(LOG)


def test_the_output_states_the_cut_as_a_date():
    LOG.to_csv("log.csv", index=False)
    assert "2024-05-01" in call("train pop --dataset log.csv --cut 2024-05-01").stdout
    report = graphrec.train("pop", LOG, cut=date(2024, 5, 1)).report
    assert pd.Timestamp(report["protocol"]["cut"]) == MAY


def test_validation_is_as_long_as_the_horizon():
    report = graphrec.train("pop", LOG, cut="2024-05-01", horizon="10d", validate=True).report
    length = MAY - pd.Timestamp(report["protocol"]["cut"])
    assert pd.Timedelta("10D") <= length < pd.Timedelta("11D")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cut": "03/04/2024"}, "like 2024-03-01"),
        ({"cut": "soon"}, "like 2024-03-01"),
        ({"cut": "2030-01-01"}, "the log runs from 2024-01-01"),
        ({"horizon": "900d"}, "the log runs from"),
        ({"horizon": "30"}, "hours, days or weeks"),
        ({"horizon": "1m"}, "hours, days or weeks"),
        ({"horizon": "0d"}, "hours, days or weeks"),
        ({"horizon": "30d", "split": "random"}, "cuts in time"),
        ({"horizon": "30d", "test": LOG}, "both choose the test part"),
        ({"horizon": "30d", "time_col": "none"}, "needs times"),
        ({"repeats": True, "split": "leave-one-out"}, "does not go with"),
    ],
)
def test_a_question_that_cannot_be_asked_names_the_cause(options, message):
    with pytest.raises(graphrec.GraphrecError, match=message):
        load(LOG, **options)


@pytest.mark.parametrize("model", ["ease", "auto"])
def test_rows_after_the_cut_change_nothing_that_is_learned(model):
    later = LOG["time"] >= MAY
    other = LOG.assign(item=LOG["item"].mask(later, LOG["item"][::-1].to_numpy()))
    quick = {"steps": 20, "cases": 50} if model == "auto" else {}
    first, second = (
        graphrec.train(model, log, cut="2024-05-01", refit=False, **quick) for log in (LOG, other)
    )
    assert first.report["training"]["chosen"] == second.report["training"]["chosen"]
    pd.testing.assert_frame_equal(first.recommend(["u1", "new"]), second.recommend(["u1", "new"]))
    assert first.metrics != second.metrics
