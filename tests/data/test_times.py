import re
from datetime import datetime

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphrec import GraphrecError
from graphrec.data.schema.times import MISSING, parse_times
from small_logs import read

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
        ["09:05 03/04/2011", "17:00 25/04/2011"],
        ["2011-04-03 14:35 IST", "2011-04-26 03:00 AEST"],
        ["03/04/11 09:05", "25/04/11 17:00"],
        ["2011-04-03 11:05 GMT+2", "25 Apr 2011 12:00 UTC-05:00"],
        ["03-04-2011 09:05", "25-04-2011 17:00"],
        ["3 Apr 2011 09:05", "April 25, 2011 5:00 PM"],
        ["2011-04-03 05:05:00 EDT", "2011-04-25 09:00:00 PST"],
        ["03.04.2011 11:05 CEST", "25.04.2011 17:00 UTC"],
        ["Sun Apr 3 18:05:00 JST 2011", "Mon Apr 25 18:00:00 BST 2011"],
        ["2011-04-03 11:05 Europe/Paris", "4/25/2011 1:00 PM America/New_York"],
        ["2011-04-03T11:05+02:00[Europe/Paris]", "Mon Apr 25 2011 19:00:00 GMT+0200 (Summer Time)"],
        ["4/3/2011 9:05\u202fa.m.", "4/25/2011 5:00:00pm"],
        ["9:05 AM, 3 Apr 2011", "25 Apr 2011 5 PM"],
        ["9:05 AM, 3 Apr 2011", "5:00 PM, 25 Apr 2011"],
        ["2011-04-03 11:05:00 +0200 CEST", "2011-04-25 17:00:00 +0000 UTC"],
        ["2011-04-03 09:05 (UTC)", "2011-04-25 13:00 US/Eastern"],
        ["03/Apr/2011:11:05:00 +0200", "25/Apr/2011:17:00:00 +0000"],
        ["2011年4月3日 9:05", "2011年04月25日 17:00"],
        [20110403090500.0, 20110425170000.0],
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
        (["22.11.30", "23.01.04", "23.02.17"], "day and year"),
        (["20.03.15", "21.07.15", "22.11.14"], "day and year"),
        (["2011-04-03 09:05 XYZ"], "zone 'XYZ' is unknown"),
        (["09:05 03/04/2011", "09:05 05/04/2011"], "day and month cannot be told apart"),
        (["31/04/11", "25/04/11", "02/05/11"], "'31/04/11' is not a date"),
        (["3 Apr 2011", "Apr-11"], "'Apr-11'"),
        (["3 Apr 2011", "today"], "'today'"),
        (["3 Apr 2011 25:00"], "'3 Apr 2011 25:00'"),
        (["31012011", "01022011"], "run together"),
        (["1301821500", "1303750800000"], "mix units"),
        (["2011-04-03", "soon"], "'soon'"),
        (["2011-04-03", "2011-25-04"], "'2011-25-04'"),
        (["09:05", "17:00"], "'09:05' is not a date"),
    ],
)
def test_doubt_names_the_column_and_the_option(cells, reason):
    with pytest.raises(GraphrecError, match=f"'when'.*{reason}.*time_format"):
        parse(cells)


def test_a_given_format_settles_it():
    assert parse(["03.04.2011 9:05"], "%d.%m.%Y %H:%M") == EXPECTED[:1]
    with pytest.raises(GraphrecError, match="`time_format`"):
        parse(["03.04.2011 9:05"], "%d.%m.%Y %H:%m")


@pytest.mark.parametrize(
    "spelling",
    [
        "%H:%M %d/%m/%Y",
        "%y.%m.%d",
        "%y/%m/%d %H:%M",
        "%y-%m-%d %I:%M:%S %p",
        "%a %d.%m.%Y %H:%M UTC",
        "%m/%d/%Y",
        "%d.%m.%y",
    ],
)
def test_one_of_the_advised_formats_gives_the_dates_back(spelling):
    cells = [datetime(2023, 2, day, 15, 30).strftime(spelling) for day in (1, 7, 9)]
    with pytest.raises(GraphrecError, match="cannot be told apart") as refusal:
        parse(cells)
    readings = [parse(cells, each) for each in re.findall('format="(.*?)"', str(refusal.value))]
    assert [pd.Timestamp(datetime.strptime(c, spelling)).value for c in cells] in readings


@pytest.mark.parametrize("last", ["25.04.99", "25-04-99"])
def test_a_number_that_is_no_day_is_the_year(last):
    assert parse([last]) == [pd.Timestamp("1999-04-25").value]


@given(
    st.lists(st.datetimes(datetime(1990, 1, 1), datetime(2040, 1, 1)), max_size=8),
    st.sampled_from(["%m/%d/%Y %I:%M:%S %p", "%Y-%m-%d %I:%M%p", "%b %d, %Y %I:%M %p"]),
)
def test_am_and_pm_are_read_as_strptime_reads_them(times, spelling):
    times += [datetime(2020, 1, 30, 0, 12), datetime(2020, 1, 30, 12, 12, 12)]
    cells = [time.strftime(spelling) for time in times]
    assert parse(cells) == [pd.Timestamp(datetime.strptime(c, spelling)).value for c in cells]


@pytest.mark.parametrize(
    "cells",
    [
        *(
            [placeholder, "2021-05-06", "2021-05-07"]
            for placeholder in ("0000-00-00", "0001-01-01T00:00:00", "9999-12-31", "\\N", "0")
        ),
        ["1970-01-01 01:00:00", "2021-05-06", "2021-05-07"],
        ["00.00.0000", "06.05.2021", "27.05.2021"],
        ["1/0/1900", "5/6/2021", "5/27/2021"],
        ["2999-12-31", "2021-05-06", "2021-05-07"],
        [0, 2021050600, 2021050713],
        ["12/30/1899", "5/6/2021", "5/27/2021"],
        [0, 1620259200, 1620259260],
        [0, 20210506, 20210507],
        [-1, 44322, 44323],
        ["infinity", "2021-05-06", "2021-05-07"],
        *(
            pd.Series(
                [datetime(year, 1, 1), datetime(2021, 5, 6), datetime(2021, 5, 7)], dtype="M8[s]"
            )
            for year in (1, 2999, 9999)
        ),
    ],
)
def test_a_placeholder_is_no_time(cells):
    log = read(pd.DataFrame({"user": "u", "item": list("abc"), "time": cells}))
    assert log.reading["undated"] == 1
    assert [row["time"] for row in log.first_rows[:2]] == [None, "2021-05-06 00:00:00"]


@pytest.mark.parametrize("cells", [[3, 1, 2], [2019, 2020, 2021], [77, 1620259200, 99_000]])
def test_nothing_lands_in_1970_without_a_word(cells, caplog):
    read(pd.DataFrame({"user": "u", "item": list("abc"), "time": cells}))
    assert "land around 1970" in caplog.text


@pytest.mark.parametrize(("other", "warns"), [("CDT", False), ("CST", True)])
def test_a_zone_name_that_countries_share_is_pointed_out(other, warns, caplog):
    assert parse(["2011-04-03 03:05 CST", f"2011-04-25 12:00 {other}"])[0] == EXPECTED[0]
    assert ("CST names several zones. It is taken as UTC-06:00" in caplog.text) == warns


def test_numbers_decades_apart_are_days_and_not_years():
    days = [pd.Timestamp(day).value for day in ("2021-12-29", "2022-01-03")]
    assert parse(["29.12.21", "03.01.22"]) == days
