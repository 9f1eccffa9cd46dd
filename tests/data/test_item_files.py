"""Lists of items to allow or block, titles, and tables of features."""

from pathlib import Path

import pandas as pd
import pytest

from graphrec import GraphrecError
from graphrec.data.schema.feature_files import read_features
from graphrec.data.schema.item_files import listed_items, read_titles
from small_logs import frame, load, write

KNOWN = {"jam", "rye", "oat", "1"}


def listed(given):
    return listed_items(given, KNOWN, "utf-8", "item")


@pytest.mark.parametrize(
    ("content", "unused"),
    [
        ("item,available\njam,1\nrye,0\n", "'available'"),
        ("id,sku\n7,jam\n8,rye\n", "'id'"),
        ("shelf,code,left\nA1,jam,1\nA2,rye,1\n", "'shelf', 'left'"),
        ("17,jam\n18,rye\n", "'item'"),
    ],
)
def test_the_column_with_the_runs_ids_is_used_and_the_others_are_named(content, unused, caplog):
    assert listed(write("list.csv", content)) == ["jam", "rye"]
    assert f"Not used: {unused}." in caplog.text


def test_a_flag_that_equals_an_id_is_not_taken_for_it():
    assert listed(write("list.csv", "sku,left\nfig,1\nkiwi,1\n")) == ["fig", "kiwi"]


def test_ids_side_by_side_are_refused():
    with pytest.raises(GraphrecError, match="one item on each line"):
        listed(write("list.csv", "jam,rye\njam,oat\n"))


@pytest.mark.parametrize("text", ["jam", "POSTAGE", "A/B 1.5", "x" * 5000, "nul\0", "."])
def test_text_that_names_no_file_is_an_id(text):
    assert listed(text) == text


def test_text_that_names_a_file_is_read_and_a_mistyped_name_is_an_error():
    assert listed(write("blocked", "jam\n")) == ["jam"]
    for absent in ("blocked.csv", Path("absent")):
        with pytest.raises(GraphrecError, match="no file"):
            listed(absent)


def test_the_title_is_the_commonest_among_the_rows_that_a_log_keeps():
    rows = [
        *[("", "jam", "lost", 4), ("u", "jam", "broken", -1), ("u", "jam", "recount", 0)] * 3,
        *[("u", "jam", "Jam (old)", 1), ("v", "jam", "Jam", 1), ("w", "jam", "Jam", 2)],
        *[("u", "rye", "Rye", 1), ("v", "rye", "Rye loaf", 1), ("", "oat", "Oats", 0)],
    ]
    table = pd.DataFrame(rows, columns=["who", "item", "description", "qty"])
    titles = read_titles(table, "utf-8", "item", KNOWN, users_in_log="who")
    assert titles == {"jam": "Jam", "rye": "Rye", "oat": "Oats"}


def test_titles_and_features_are_keyed_by_the_column_with_the_logs_ids():
    table = pd.DataFrame({"id": [31, 32], "code": ["jam", "rye"], "name": ["Jam", "Rye"]})
    assert read_titles(table, "utf-8", "item", KNOWN) == {"jam": "Jam", "rye": "Rye"}
    data = load(frame("u:jam,rye v:jam,rye"), features={"item": table})
    assert data.train.items.features.index.tolist() == ["jam", "rye"]


@pytest.mark.parametrize("content", ["", "sku,reason\n"])
def test_an_empty_list_is_a_warning(content, caplog):
    assert listed_items(write("gone.csv", content), {"a"}, "utf-8", "sku") == []
    assert "gone.csv lists no items" in caplog.text


@pytest.mark.parametrize("price", ["1,250.5", "1.250,5", "1\xa0250", "2,500", "1250,5", "1.250"])
def test_a_feature_that_marks_thousands_is_a_warning(price, caplog):
    read_features(write("items.csv", f"id;price\na;7\nb;{price}\n"), "item", "utf-8")
    assert (repr(price) in caplog.text) == (price not in ("1250,5", "1.250"))


@pytest.mark.parametrize(
    "content",
    [
        "11::Item::Drama\n12::Rye::Crime\n13::Oat::War\n",
        "11,2003,Item\n12,1998,Rye\n13,2003,Oat\n",
        "Name,Email,Lineitem name,sku\n#1,a@x,Item,11\n#1,a@x,Rye,12\n#2,b@x,Oat,13\n",
        "user,name,sku,description\n"
        + "".join(f"{u},{u},11,Item\n{u},{u},12,Rye\n{u},{u},13,Oat\n" for u in ("ann", "bob")),
    ],
)
def test_the_titles_are_the_words_that_go_with_the_items(content):
    titles = {"11": "Item", "12": "Rye", "13": "Oat"}
    assert read_titles(write("titles.txt", content), "utf-8", "item", titles) == titles


def test_a_log_without_titles_is_refused_as_titles():
    with pytest.raises(GraphrecError, match="needs a column of titles"):
        read_titles(frame("u:jam,rye v:jam,rye"), "utf-8", "item", KNOWN)


@pytest.mark.parametrize("columns", [["sku"], ["ref", "left"]])
def test_a_saved_index_is_not_taken_for_small_ids(columns):
    pd.DataFrame(dict(zip(columns, [[4, 7, 9], "no"], strict=False))).to_csv("list.csv")
    assert listed_items("list.csv", set("0123456789"), "utf-8", "item") == ["4", "7", "9"]


@pytest.mark.parametrize("content", ['["jam", 1]', '[\n  "jam",\n  1\n]\n'])
def test_a_list_may_be_json(content):
    assert listed(write("list.json", content)) == ["jam", "1"]


def test_a_malformed_row_of_a_list_is_a_warning(caplog):
    assert listed(write("list.csv", "sku,why\njam,old\nrye,wet,torn\noat,old\n")) == ["jam", "oat"]
    assert "left out 1 malformed row." in caplog.text


@pytest.mark.parametrize("column", ["Remark", "3"])
def test_the_user_may_choose_the_column_of_titles(column):
    table = pd.DataFrame({"item": ["jam"], "title": ["Jam"], "remark": ["Sweet"]})
    assert read_titles(table, "utf-8", "item", KNOWN, title_col=column) == {"jam": "Sweet"}
    with pytest.raises(GraphrecError, match=r"no column 'absent'.*`title_col`"):
        read_titles(table, "utf-8", "item", KNOWN, title_col="absent")


DISHES = {"jam": "Plum jam", "rye": "Rye loaf", "oat": "Oat cake"}


@pytest.mark.parametrize(
    "other",
    ["NA", "active", ["2024-03-01T10:00Z", "2024-03-02T11:00Z", "2024-03-03T12:00Z"], [3, 4, 5]],
)
def test_a_status_a_time_or_a_blank_is_no_title(other):
    table = pd.DataFrame({"id": list(DISHES), "other": other, "caption": list(DISHES.values())})
    assert read_titles(table, "utf-8", "item", KNOWN) == DISHES
    with pytest.raises(GraphrecError, match="`title_col`"):
        read_titles(table[["id", "other"]], "utf-8", "item", KNOWN)
    assert read_titles(table[["id", "other"]], "utf-8", "item", KNOWN, title_col="other")


def test_a_choice_among_columns_of_words_is_said(caplog):
    table = pd.DataFrame({"id": list(DISHES), "cook": list("xyz"), "food_name": DISHES.values()})
    assert read_titles(table, "utf-8", "item", KNOWN) == DISHES
    assert "from column 'food_name'. For another, pass `title_col`" in caplog.text


VARIANTS = """Handle,Title,Size,Variant SKU,Variant Barcode,Image,Status
bread,Bread,S,rye,400,,draft
bread,,L,oat,,,
bread,,,,,crust.jpg,
spread,Spread,S,jam,,,active
"""


def test_each_variant_gets_the_cells_of_its_products_first_row():
    table = read_features(write("products.csv", VARIANTS), "item", "utf-8", known=KNOWN)
    assert table["Status"].to_dict() == {"rye": "draft", "oat": "draft", "jam": "active"}
    assert table["Variant Barcode"].tolist() == ["400", "", ""]
    titles = read_titles("products.csv", "utf-8", "item", KNOWN)
    assert titles == {"rye": "Bread", "oat": "Bread", "jam": "Spread"}


def test_the_rows_of_a_product_become_one_if_the_log_has_products():
    known = {"bread", "spread"}
    table = read_features(write("products.csv", VARIANTS), "item", "utf-8", known=known)
    assert table.loc["bread", ["Title", "Size", "Status"]].tolist() == ["Bread", "S|L", "draft"]
    assert table.index.tolist() == ["bread", "spread"]


def test_other_blanks_stay_blank():
    rows = "shelf,sku,title,note\nA,jam,Jam,new\nA,rye,,\nA,oat,Oats,\n"
    table = read_features(write("items.csv", rows), "item", "utf-8", known=KNOWN)
    assert table.loc["rye", ["title", "note"]].tolist() == ["", ""]


def test_ids_that_are_wrapped_as_formulas_are_unwrapped():
    rows = 'Title,SKU\nJam,"=""jam"""\nOne,"=""1"""\nNone,"="""""\nNor,"="""""\n'
    table = read_features(write("items.csv", rows), "item", "utf-8", known=KNOWN, text=True)
    assert table["Title"].to_dict() == {"jam": "Jam", "1": "One"}
    assert listed("items.csv") == listed(write("list.txt", '="jam"\n="1"\n')) == ["jam", "1"]


@pytest.mark.parametrize("content", ["sku\n4.01E+12\n", "sku,why\n4.01E+12,old\njam,old\n"])
def test_a_list_with_rounded_ids_is_refused(content):
    with pytest.raises(GraphrecError, match=r"rounded, such as '4.01E\+12'"):
        listed(write("list.csv", content))


def test_an_underlined_header_is_not_on_the_list():
    assert listed(write("list.txt", " ref \n-----\n jam\n rye\n")) == ["jam", "rye"]


@pytest.mark.parametrize(
    "content",
    ["Blocked in May\n# by Ann\nsku\njam\nrye\n", "sku\n---\njam\nrye\n", "sku,\njam,\nrye,\n"],
)
def test_titles_and_the_header_are_not_on_the_list(content):
    assert listed(write("list.csv", content)) == ["jam", "rye"]


def test_separators_at_the_end_of_each_row_make_no_features():
    table = read_features(write("items.csv", "1,red,,\n2,blue,,\n"), "item", "utf-8")
    assert table.to_dict() == {"column 2": {"1": "red", "2": "blue"}}
