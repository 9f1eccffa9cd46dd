"""Ids, and what becomes of each row."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphrec
from graphrec import GraphrecError
from graphrec.data.timeline import THINNED
from small_logs import events, frame, load, pairs_of, read, write

IDS = st.text(st.characters(exclude_categories=["Cc", "Cs"]), min_size=1).filter(
    lambda text: text == text.strip() and text not in ("user", "item", r"\N")
)


def test_ids_that_look_like_equal_numbers_stay_apart():
    users = ["007", "7", "1e3", "1000", "9007199254740992", "9007199254740993"]
    log = read("log.csv", "user,item\n" + "".join(f"{user},a\n" for user in users))
    assert sorted(log.rows.users) == sorted(users)


def test_only_an_empty_field_is_missing():
    log = read("log.csv", "user,item\nu,NA\nu,null\nu,None\nu,nan\nu,\n")
    assert set(log.rows.items) == {"NA", "null", "None", "nan"}
    assert log.reading["dropped"] == {"no item": 1}


def test_tables_grow_with_the_number_of_ids_and_users_are_not_items():
    assert len(read("a.csv", "user,item\n5,a\n4000000000,a\n-1,a\n").rows.users) == 3
    assert read("b.csv", "user,item\n1,1\n1,2\n2,1\n").rows.graph().to_hetero().num_nodes == 4


@given(st.lists(st.tuples(IDS, IDS), min_size=1, max_size=8), st.sampled_from([",", ";", "\t"]))
def test_any_ids_come_back_as_written(tmp_path_factory, pairs, separator):
    path = tmp_path_factory.getbasetemp() / "ids.csv"
    pd.DataFrame(pairs, columns=["user", "item"]).to_csv(path, sep=separator, index=False)
    assert pairs_of(read(path).rows) == set(pairs)


def test_the_order_of_rows_changes_nothing(shop):
    shuffled = shop.sample(frac=1, random_state=0)
    assert read(shop).rows.fingerprint() == read(shuffled).rows.fingerprint()


def test_repeats_stay_and_their_pair_has_the_first_time():
    log = read("log.csv", "user,item,time\nu1,a,5\nu1,a,2\nu1,b,3\nu1,a,9\n")
    assert (log.reading["kept"], log.reading["merged"]) == (2, 2)
    assert (log.rows.time // 10**9).tolist() == [5, 2, 3, 9]
    assert log.rows.graph().time.tolist() == [2 * 10**9, 3 * 10**9]


def test_a_date_and_a_time_in_two_columns_are_one():
    log = read(
        "log.csv", "user,item,Date,Time\n,c,x,y\nu,a,2011-04-03,5:00 PM\nu,b,2011-04-03,9:05\n"
    )
    assert [row["time"] for row in log.first_rows] == ["2011-04-03 17:00:00", "2011-04-03 09:05:00"]


def test_every_dropped_row_is_counted_by_cause(caplog):
    rows = ["u1,a,1,5,1", "u1,b", ",c,1,5,1", "u2,d,-2,5,1", "u2,e,(2),5,1", "u3,f,1,2,1"]
    rows += ["u3,g,1,,1", "u4,h,1,5,", "u4,i,1,4,2"]
    log = read("log.csv", "\n".join(["user,item,qty,rating,time", *rows]), min_rating=4)
    assert pairs_of(log.rows) == {("u1", "a"), ("u4", "h"), ("u4", "i")}
    assert log.reading["dropped"] == {
        "wrong number of fields": 1,
        "no user": 1,
        "negative quantity": 2,
        "no rating": 1,
        "rating too low": 1,
    }
    assert "left out 1 malformed row." in caplog.text


@pytest.mark.parametrize("flag", ["label_col", "rating_col"])
def test_a_named_label_keeps_its_ones(flag, caplog):
    log = read("log.csv", "user,item,clicked\nu1,a,1\nu1,b,0\n", **{flag: "clicked"})
    assert pairs_of(log.rows) == {("u1", "a")}
    assert "looks like a label" not in caplog.text


def test_an_unnamed_label_gets_a_warning(caplog):
    assert len(read("log.csv", "user,item,clicked\nu1,a,1\nu1,b,0\n").rows) == 2
    assert 'label_col="clicked"' in caplog.text


@pytest.mark.parametrize("flags", [{}, {"rating_col": "rating"}])
def test_a_rating_of_zero_is_kept(flags):
    assert len(read("log.csv", "user,item,rating\nu1,a,0\nu1,b,4\n", **flags).rows) == 2


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("user,item\nu1,a\n", {"min_rating": 3}, "`rating_col`"),
        ("user,item,rating\nu1,a,good\n", {"min_rating": 3}, "'good' in column 'rating'"),
        ('user,item,rating\nu1,a,"1,234"\n', {"min_rating": 3}, "'1,234' in column"),
        ("user,item,rating\nu1,a,2\n", {"min_rating": 3}, r"1 dropped \(rating too low"),
        ("user,item,n\nu1,a,2\n", {"label_col": "n"}, "not binary"),
        ("user,item\nu1,a\n", {"time_col": "when"}, "no column 'when'"),
        ("user,item\nu1,a\n", {"item_col": "user", "user_col": "1"}, "same column"),
    ],
)
def test_filters_that_cannot_apply(content, flags, message):
    with pytest.raises(GraphrecError, match=message):
        read("log.csv", content, **flags)


def test_min_count_repeats_until_it_holds():
    rows = frame("u1:a,b u2:a,b u3:b,c")
    log = read(rows, min_count=2)
    assert pairs_of(log.rows) == pairs_of(events("u1:a,b u2:a,b"))
    assert log.reading["dropped"] == {THINNED: 2}
    with pytest.raises(GraphrecError, match="leaves 0 of 6 interactions"):
        read(rows, min_count=3)


def test_float_ids_that_have_lost_digits_are_refused():
    with pytest.raises(GraphrecError, match="floats too large"):
        read(pd.DataFrame({"user": [2.0**53], "item": [1]}))


@pytest.mark.parametrize("zero", ["0", "0.0", '"0,00"', "-0"])
@pytest.mark.parametrize("options", [{}, {"rating_col": "qty"}, {"weight_col": "qty"}])
def test_only_a_quantity_above_zero_is_a_purchase(zero, options):
    log = read("log.csv", f"user,item,qty\nu,a,2\nu,b,{zero}\nv,a,0.5\nv,b,-1\n", **options)
    assert pairs_of(log.rows) == {("u", "a"), ("v", "a")}
    assert log.reading["dropped"] == {"negative quantity": 1, "zero quantity": 1}


def test_a_quantity_that_is_always_zero_is_not_in_use():
    assert len(read("log.csv", "user,item,qty\nu,a,0\nu,b,\n").rows) == 2


@pytest.mark.parametrize(
    ("column", "ids", "likeness"),
    [
        ("user", ["TOTAL"], "row of totals"),
        ("user", ["ann Total", "Subtotal"], "row of totals"),
        ("user", ["Subtotal ann", "Total (12 rows)"], "row of totals"),
        ("user", ["(blank)", "None", "undefined"], "missing value"),
        ("item", ["#N/A"], "missing value"),
        ("item", ["jam;tea"], "several items"),
        ("item", ["['x', 'y']"], "several items"),
        ("item", ["jam, rye", "rye, tea, jam"], "several items"),
        ("item", ["11 12", "12 13 11"], "several items"),
        ("item", ["k1 k2", "k2 k3 k1"], "several items"),
    ],
)
def test_a_suspect_id_is_kept_and_named(column, ids, likeness, caplog):
    rows = pd.DataFrame({"user": "ann", "item": "tea", column: ["plain", *ids]})
    assert set(read(rows).rows.frame()[column]) == {"plain", *ids}
    (warning,) = caplog.messages
    assert likeness in warning
    assert all(repr(each) in warning for each in ids)


def test_titles_and_codes_are_no_suspects(caplog):
    titles = ["Wharf, The", "Orchard, The", "Total Eclipse", "Salt, Ash and Snow", "1e3", "9E12"]
    titles += ["green tea small", "green tea large", "black tea small", "black tea large"]
    read(pd.DataFrame({"user": "Nan Goode", "item": titles}))
    assert not caplog.text


@pytest.mark.parametrize(("blank", "warns"), [(1, False), (6, True)])
def test_losing_a_large_share_of_the_rows_warns(blank, warns, caplog):
    rows = [f"u{n},{'' if n < blank else 'a'},2022-03-1{n}\n" for n in range(10)]
    read("log.csv", "user,item,time\n" + "".join(rows) + ",,\n" * 50)
    assert ("60% of the 10 rows are dropped: 6 (no item)" in caplog.text) == warns
    assert ("Check column 'item'" in caplog.text) == warns


def test_rows_that_the_user_filters_out_are_no_loss(caplog):
    read("log.csv", "user,item,rating\nu,a,1\nu,b,2\nu,c,5\n", min_rating=4)
    assert not caplog.text


@pytest.mark.parametrize("role", ["user", "item", "time", "rating", "weight", "label"])
@pytest.mark.parametrize("way", [{}, {"split": "random"}, {"test": frame("u:c")}])
def test_a_named_column_must_exist_whatever_the_split(role, way):
    with pytest.raises(GraphrecError, match="no column 'absent'"):
        load(frame("u:a,b"), **way, **{f"{role}_col": "absent"})


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        ({"rating_col": "n"}, "ratings in column 'n' are not used"),
        ({"rating_col": "n", "min_rating": 1}, ""),
        ({"rating_col": "n", "weight_col": "n"}, ""),
        ({"time_format": "%Y"}, "`time_format` is not used"),
        ({"time_col": "None"}, ""),
    ],
)
def test_an_option_without_effect_warns(options, warning, caplog):
    read("log.csv", "user,item,n\nu,a,3\nu,b,7\n", **options)
    assert warning in caplog.text
    assert bool(caplog.text) == bool(warning)


def test_other_objects_are_refused():
    with pytest.raises(GraphrecError, match="not dict"):
        read({"u1": "a"})


@pytest.mark.parametrize("rounded", ["4,00638E+12", "5E+11", "9.1e+15"])
def test_ids_that_a_spreadsheet_has_rounded_are_refused(rounded):
    with pytest.raises(GraphrecError, match="'item' has ids that a spreadsheet has rounded"):
        read(pd.DataFrame({"user": "ann", "item": ["tea", rounded]}))


def test_a_dumps_null_is_blank_and_a_formula_is_its_text():
    log = read(pd.DataFrame({"user": ["\\N", '="007"', "007"], "item": ["a", "b", '="c"']}))
    assert pairs_of(log.rows) == {("007", "b"), ("007", "c")}
    assert log.reading["dropped"] == {"no user": 1}


def test_the_advised_option_makes_guests_of_a_missing_user(caplog):
    rows = "order,user,item\no1,ann,a\no2,n/a,a\no2,n/a,b\no3,n/a,b\nn/a,n/a,c\n"
    read("log.csv", rows, basket_col="order")
    assert 'pass missing="n/a"' in caplog.text
    log = read("log.csv", basket_col="order", missing=("n/a",))
    assert log.rows.users.guests.tolist() == [True, True, False]
    assert log.reading["dropped"] == {"no user": 1}


def test_missing_ids_are_blank_in_a_test_file_and_in_an_update():
    test = frame("u:c NA:a v:NA")
    run = graphrec.train("pop", frame("u:a v:a,b,c NA:b"), test=test, missing="NA")
    assert (run.report["dataset"]["users"], run.report["protocol"]["interactions"]) == (2, 1)
    later = graphrec.update(run, frame("w:a,NA NA:c"))
    assert later.graph["user"].ids == ["u", "v", "w"]
    assert later.graph["item"].ids == ["a", "b", "c"]


def test_missing_ids_are_blank_in_labelled_rows():
    rows = frame("u:a,b NA:a,b").assign(label=[1, 0, 0, 1])
    log = read(rows, clicks=True, label_col="label", missing=("NA",))
    assert log.rows.user.tolist() == [0, 0, -1, -1]


@pytest.mark.parametrize(
    ("amounts", "weights"),
    [
        (["0,5", "2,375"], [0.5, 2.375]),
        (["7", "2,375"], None),
        (["0.5", "2,375"], None),
        (["0,5", "2.375"], None),
    ],
)
def test_the_whole_column_tells_a_decimal_comma_from_thousands(amounts, weights):
    rows = frame("u:a,b").assign(paid=amounts)
    if weights:
        assert read(rows, weight_col="paid").rows.weight.tolist() == weights
    else:
        with pytest.raises(GraphrecError, match=r"'2[.,]375' in column 'paid'"):
            read(rows, weight_col="paid")


def test_missing_ids_are_blank_in_an_item_table():
    table = pd.DataFrame({"item": ["a", "NA", "NA", "b", "c"], "shelf": list("xyyxy")})
    run = graphrec.train("ease", frame("u:a,b v:a,b"), item_features=table, missing="NA")
    later = graphrec.update(run, frame("w:a"), item_features=table)
    assert later.recommend("u", items=table, where="shelf=y")["item"].tolist() == ["c"]


def test_missing_ids_are_no_negatives():
    data = load(frame("u:a v:b,c"), write("test.negative", "(u,b) c NA\n"), missing=("NA",))
    assert pairs_of(data.negatives) == {("u", "c")}
