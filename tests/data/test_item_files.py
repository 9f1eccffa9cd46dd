"""Lists of items to allow or block, titles, and tables of features."""

from pathlib import Path

import pandas as pd
import pytest

from graphrec import GraphrecError
from graphrec.data.logs.feature_files import read_features
from graphrec.data.logs.item_files import listed_items, read_titles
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
