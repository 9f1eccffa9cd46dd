import pandas as pd
import pytest

from graphrec import GraphrecError
from graphrec.data.logs.times import MISSING, parse_times

EXPECTED = [pd.Timestamp("2011-04-03 09:05").value, pd.Timestamp("2011-04-25 17:00").value]


def parse(cells, spelling=""):
    return parse_times(pd.Series(cells), "when", spelling).tolist()


@pytest.mark.parametrize(
    "cells",
    [
        ["2011-04-03 09:05:00", "2011-04-25T17:00"],
        ["2011-04-03T11:05:00+02:00", "2011-04-25T17:00:00Z"],
        ["2011/04/03 9:05", "2011/04/25 17:00"],
        ["03.04.2011 9:05", "25.04.2011 17:00"],
        ["3/4/2011 9:05", "25/4/2011 17:00"],
        ["4/3/2011 9:05", "4/25/2011 17:00"],
        ["4/3/11 9:05 AM", "4/25/11 5:00 PM"],
        ["Sun 03/04/2011 09:05", "Monday, 25/04/2011 17:00"],
        ["03/04/11 09:05", "25/04/11 17:00"],
        ["2011-04-03 11:05 GMT+2", "25 Apr 2011 12:00 UTC-05:00"],
        ["03-04-2011 09:05", "25-04-2011 17:00"],
        ["3 Apr 2011 09:05", "April 25, 2011 5:00 PM"],
        ["1301821500", "1303750800"],
        ["1301821500.0", "1303750800.0"],
        ["1301821500000", "1303750800000"],
        [1301821500000000, 1303750800000000],
        ["40636.37847222222", "40658.70833333333"],
        ["20110403090500", "20110425170000"],
        pd.to_datetime(["2011-04-03 11:05", "2011-04-25 19:00"]).tz_localize("Europe/Paris"),
    ],
)
def test_spellings(cells):
    assert parse(cells) == EXPECTED


def test_a_blank_is_missing():
    assert (
        parse(["1301821500", "N/A"]) == parse(["2011-04-03 09:05", None]) == [EXPECTED[0], MISSING]
    )


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        (["03.04.2011 9:05", "05.04.2011 9:05"], "day and month cannot be told apart"),
        (["13/04/2011", "04/13/2011"], "differ in order"),
        (["11-04-25", "11-04-26"], "day and year"),
        (["23/12/30", "24/01/05", "24/02/01"], "day and year"),
        (["09:05 03/04/2011", "09:05 13/04/2011"], "order of day and month"),
        (["31012011", "01022011"], "run together"),
        (["1301821500", "1303750800000"], "mix units"),
        (["2011-04-03", "soon"], "'soon'"),
        (["2011-04-03", "2011-25-04"], "'2011-25-04'"),
        (["09:05", "17:00"], "'09:05' is not a date"),
    ],
)
def test_doubt_names_the_column_and_the_option(cells, reason):
    with pytest.raises(GraphrecError, match=f"'when'.*{reason}.*`time_format`"):
        parse(cells)


def test_a_given_format_settles_it():
    assert parse(["03.04.2011 9:05"], "%d.%m.%Y %H:%M") == EXPECTED[:1]
    with pytest.raises(GraphrecError, match="`time_format`"):
        parse(["03.04.2011 9:05"], "%d.%m.%Y %H:%m")
