"""Names suggest which column is which, and content decides."""

import numpy as np
import pandas as pd
import pytest

from graphrec import GraphrecError
from small_logs import load, pairs_of, read

ROWS = np.arange(20)
USERS, SKUS = [f"c{n % 5}" for n in ROWS], [f"K-{n % 4}" for n in ROWS]
PAIRS = set(zip(USERS, SKUS, strict=True))
DAYS = pd.date_range("2022-03-01 08:00", periods=20, freq="D")
COUNTS = 1 + ROWS % 7


def saved(form, **columns):
    """Save a table. Parquet gets many rows, since its columns are chosen from the first ones."""
    rows = pd.DataFrame(columns)
    if form == "parquet":
        pd.concat([rows] * 15).to_parquet("log.parquet", index=False)
    else:
        rows.to_csv("log.csv", index=False)
    return f"log.{form}"


@pytest.mark.parametrize("form", ["csv", "parquet"])
@pytest.mark.parametrize(
    "columns",
    [
        {"customer": USERS, "products": COUNTS, "items": COUNTS, "product": SKUS},
        {"customer": USERS, "item_id": SKUS, "items": COUNTS},
        {"customer": USERS, "sku": SKUS, "items": ROWS % 4},
        {"customer": USERS, "users": COUNTS, "isbn": SKUS},
        {"customer": USERS, "product_id": None, "product": SKUS},
        {"Buyer Email": USERS, "Variant SKU": SKUS, "Lineitem name": "Mug"},
        {"Email": USERS, "Lineitem sku": None, "Lineitem name": SKUS},
    ],
)
def test_counts_and_blanks_are_no_ids(form, columns):
    assert pairs_of(read(saved(form, **columns)).rows) == PAIRS


def test_a_row_number_is_no_user(caplog):
    assert pairs_of(read(saved("csv", user_no=ROWS + 1, buyer=USERS, sku=SKUS)).rows) == PAIRS
    assert 'pass user_col="user_no"' in caplog.text
    assert len(read("log.csv", user_col="user_no").rows.users) == 20


def test_times_are_no_items_beside_users_that_count_up():
    log = read("log.txt", "".join(f"{n}\t{n % 2}\t{1_650_000_000 + n}\n" for n in range(4)))
    assert pairs_of(log.rows) == {("0", "0"), ("1", "1"), ("2", "0"), ("3", "1")}


def test_a_first_row_of_words_is_no_header_below_a_plain_one():
    log = read("log.csv", "user,item,shelf\nguest,postage,till\n7,k1,a1\n8,k2,a2\n")
    assert pairs_of(log.rows) == {("guest", "postage"), ("7", "k1"), ("8", "k2")}


@pytest.mark.parametrize(
    "columns",
    [
        {"item": COUNTS, "sku": SKUS},
        {"items": COUNTS, "ware": SKUS},
        {"items": ROWS % 4, "title": SKUS},
    ],
)
def test_small_numbers_that_may_be_ids_are_a_question(columns):
    file, rival = saved("csv", customer=USERS, **columns), list(columns)[1]
    with pytest.raises(GraphrecError, match=f"item could be 'item.*'{rival}'.*`item_col`"):
        read(file)
    assert pairs_of(read(file, item_col=rival).rows) == PAIRS


@pytest.mark.parametrize(
    "columns",
    [
        {"user": USERS, "item": ROWS % 4, "product_name": SKUS},
        {"user": USERS, "product_id": ROWS % 4, "sku": [f"v{n}" for n in ROWS]},
        {"user": USERS, "item": ROWS % 4, "note": [f"fine {n}" for n in ROWS]},
        {"user": USERS, "items": ROWS % 4, "event": ["view"] * 9 + ["buy"] * 11, "row": ROWS},
        {"user": USERS, "song": ROWS % 4, "Album SKU": USERS},
        {"customer": COUNTS, "item": ROWS % 4, "Seller email": USERS},
        {"users": COUNTS, "item": ROWS % 4, "country": USERS},
        {"users": USERS, "items": ROWS % 4, "note": [f"fine {n}" for n in ROWS]},
    ],
)
def test_small_numbers_can_be_ids(columns):
    assert read(saved("csv", **columns)).rows.items.tolist() == ["0", "1", "2", "3"]


NUMBERED = pd.DataFrame({0: 300 + ROWS % 5, 1: 700 + ROWS % 4, 2: 15 + 3 * ROWS})


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (NUMBERED, {}),
        (NUMBERED, {"index": False}),
        (NUMBERED, {"header": False}),
        (NUMBERED, {"index_label": "Unnamed: 0"}),
        (NUMBERED.reset_index(), {"index": False}),
        (NUMBERED[[0, 1]], {}),
        (NUMBERED.set_axis(ROWS[::-1] * 3), {"sep": "\t"}),
        (NUMBERED.set_axis(["V1", "V2", "V3"], axis=1).set_axis(ROWS + 1), {}),
        (NUMBERED.set_axis(["_c0", "_c1", "_c2"], axis=1), {"index": False}),
    ],
)
def test_a_table_saved_without_names(rows, options, caplog):
    rows.to_csv("log.csv", **options)
    log = read("log.csv").rows
    assert pairs_of(log) == set(map(tuple, NUMBERED[[0, 1]].astype(str).to_numpy()))
    assert log.time is None
    assert "'user': '300', 'item': '700'" in caplog.text


def test_positions_skip_a_made_up_header_and_find_the_dates():
    pd.DataFrame({0: USERS, 1: SKUS, 2: "web", 3: DAYS}).to_csv("log.csv")
    with pytest.raises(GraphrecError, match="positions"):
        read("log.csv")
    log = read("log.csv", user_col="2", item_col="3").rows
    assert (pairs_of(log), log.time[0]) == (PAIRS, DAYS[0].value)


def test_a_test_file_with_one_row_for_each_user_keeps_its_users():
    held = pd.DataFrame({0: ROWS, 1: 700 + ROWS % 4, 2: 1 + ROWS % 5, 3: 978_000_000 + ROWS})
    held.to_csv("held.tsv", sep="\t", header=False, index=False)
    assert len(read("held.tsv").rows.users) == 20
    held.assign(**{"2": 50 + ROWS}).drop(columns=[2, 3]).to_csv(
        "plays.csv", header=False, index=False
    )
    assert len(load("held.tsv", test="plays.csv").test.users) == 20


@pytest.mark.parametrize("form", ["csv", "parquet"])
@pytest.mark.parametrize(
    "columns",
    [
        {"wann": DAYS},
        {"seen": DAYS.strftime("%d %b %Y %H:%M")},
        {"listenedAt": DAYS.as_unit("ms").asi8},
        {"key": DAYS.strftime("%Y%m%d%H%M").astype(int)},
        {"played_at": DAYS, "time": COUNTS * 30},
        {"day": DAYS.strftime("%m/%d/%Y"), "time": "8:00"},
        {"bought": DAYS, "birthday": [f"198{n % 5}-01-02" for n in ROWS]},
        {"bought": DAYS, "listed": [f"202{n % 4}-01-02" for n in ROWS]},
        {"bought": DAYS, "refunded": [None] * 19 + ["2022-04-01"]},
    ],
)
def test_a_column_of_dates_is_the_time(form, columns):
    log = read(saved(form, user=USERS, sku=SKUS, **columns)).rows
    assert log.time[:20].tolist() == DAYS.as_unit("ns").asi8.tolist()


@pytest.mark.parametrize(
    ("columns", "warning"),
    [
        ({"order": 1_600_000_000 + ROWS, "price": 45_000 + ROWS}, ""),
        ({"app": [f"1.{n % 9}.1{n % 3}" for n in ROWS], "bin": "55-70-81"}, ""),
        ({"release_date": [f"199{n % 4}-01-02" for n in ROWS]}, "describes the user or item"),
        ({"cancelled_at": [None] * 18 + ["2022-04-01", "2022-04-02"]}, "many rows have none"),
    ],
)
def test_what_is_not_the_time(columns, warning, caplog):
    log = read(saved("csv", user=USERS, sku=SKUS, **columns)).rows
    assert (len(log), log.time) == (20, None)
    assert warning in caplog.text
    assert bool(caplog.text) == bool(warning)


def test_two_columns_of_dates_are_a_question_if_the_split_needs_times(caplog):
    file = saved("csv", user=USERS, sku=SKUS, paid=DAYS, sent=DAYS + pd.Timedelta("2D"))
    with pytest.raises(GraphrecError, match=r"time could be 'paid'.*'sent'.*`time_col`"):
        load(file)
    assert read(file, time_col="paid").rows.time[0] == DAYS[0].value
    assert load(file, split="random").train.time is None
    assert "Going on without times" in caplog.text


def test_a_time_format_finds_its_column():
    file = saved("csv", user=USERS, sku=SKUS, tag=DAYS.strftime("%Y year, day %j, %Hh"))
    assert read(file, time_format="%Y year, day %j, %Hh").rows.time[0] == DAYS[0].value


def test_dates_stay_a_feature_if_the_user_says_so():
    file = saved("csv", label=ROWS % 2, shown=DAYS[ROWS % 5], place=SKUS[:3] * 6 + SKUS[:2])
    assert read(file, clicks=True, label_col="label").rows.context_names == ("place",)
    for options in ({"time_col": "none"}, {"categorical_cols": ("shown",)}):
        rows = read(file, clicks=True, label_col="label", **options).rows
        assert rows.context_names == ("shown", "place")


@pytest.mark.parametrize(
    "spelling",
    ["%B %d, %Y at %I:%M %p", "%Y%m%dT%H%M%SZ", "%Y-%b-%d %H:%M", "%d%b%Y:%H:%M:%S", "%Y-%m-%dT%H"],
)
def test_dates_in_a_rarer_spelling_are_the_time_under_any_name(spelling):
    log = read(saved("csv", user=USERS, sku=SKUS, seen=DAYS.strftime(spelling)))
    assert log.rows.time.tolist() == DAYS.as_unit("ns").asi8.tolist()


def test_seconds_under_a_past_tense_are_the_time():
    log = read(saved("csv", user=USERS, sku=SKUS, last_played=DAYS.as_unit("s").asi8))
    assert log.rows.time.tolist() == DAYS.as_unit("ns").asi8.tolist()


def test_counts_in_the_hundreds_are_no_items():
    assert pairs_of(read(saved("csv", user=USERS, items=COUNTS * 90, sku=SKUS)).rows) == PAIRS


@pytest.mark.parametrize("later", [{}, {2: COUNTS}, {2: COUNTS, 3: DAYS}])
def test_a_saved_index_is_no_user_beside_ids_of_text(later):
    pd.DataFrame({0: USERS, 1: SKUS} | later).to_csv("log.csv")
    assert pairs_of(read("log.csv").rows) == PAIRS


@pytest.mark.parametrize("name", ["OrderQty", "quantity-purchased", "Units"])
def test_nothing_is_bought_under_any_name_for_the_quantity(name):
    log = read(saved("csv", user=USERS, sku=SKUS, **{name: ROWS - 1}))
    assert log.reading["dropped"] == {"negative quantity": 1, "zero quantity": 1}


@pytest.mark.parametrize("odd", [",,\n,,\nTotal,,\n", "cy,jam,\n"])
def test_a_few_rows_without_a_date_do_not_hide_the_time(odd):
    rows = "user,sku,seen\nann,tea,2022-03-01\nbob,mug,2022-03-02\n"
    times = read("log.csv", rows + odd).rows.time.tolist()
    assert times[:2] == [pd.Timestamp(2022, 3, day).value for day in (1, 2)]


@pytest.mark.parametrize("form", ["csv", "parquet"])
@pytest.mark.parametrize("unit", ["s", "ms"])
def test_seconds_under_an_unknown_name_are_a_question(form, unit):
    file = saved(form, user=USERS, sku=SKUS, kiedy=DAYS.as_unit(unit).asi8)
    with pytest.raises(GraphrecError, match='Pass time_col="kiedy", or time_col="none"'):
        read(file)
    assert read(file, time_col="kiedy").rows.time[1] == DAYS[1].value
    assert read(file, time_col="none").rows.time is None


def test_large_numbers_under_the_name_of_an_id_are_no_question():
    assert read(saved("csv", user=USERS, sku=SKUS, order_no=10**9 + ROWS * 999)).rows.time is None


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_names_of_items_beside_their_ids_are_a_question(form):
    names = [*SKUS[:-1], "K-3, now larger"]
    file = saved(form, buyer=USERS, order_id=ROWS // 2, item_name=names, offer_id=800 + ROWS % 4)
    with pytest.raises(GraphrecError, match=r"'item_name' \(column 3\) or 'offer_id' .*`item_col`"):
        read(file)
    assert len(read(file, item_col="offer_id").rows.items) == 4
    assert len(read(saved(form, buyer=USERS, order_id=ROWS // 2, item_name=names)).rows.items) == 5


def test_a_nested_name_counts_by_its_last_part():
    rows = pd.DataFrame({"userId": USERS, "properties.product_id": SKUS, "context.id": 1})
    assert pairs_of(read(rows).rows) == PAIRS
