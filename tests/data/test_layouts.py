"""Tables that lie oddly in their files. Each refusal's advice is followed to the right rows."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

from graphrec import GraphrecError, UsageError
from graphrec.data.read import table, unpack
from graphrec.data.read.source_kinds import options_for_source
from graphrec.data.schema.feature_files import read_features
from graphrec.data.schema.item_files import read_titles
from graphrec.settings.data import DataOptions
from small_logs import frame, pairs_of, read, rows_of, write

BODY = "u1,a,5\nu2,b,4\nu1,b,3\n"
LOG = "user,item,rating\n" + BODY
ROWS = [("u1", "a"), ("u2", "b"), ("u1", "b")]


def with_notes(note, separator=","):
    lines = [("user", "item", "note"), *((*row, f'"{note}"') for row in ROWS)]
    return "".join(separator.join(line) + "\n" for line in lines)


SAME_ROWS = {
    "address": with_notes("5 Mill Lane\nFlat 2\nLeeds LS1"),
    "address, tabs": with_notes("5 Mill Lane\nFlat 2", "\t"),
    "address, as many commas": with_notes("Flat 1,Block 2,High St\nUnit 3,Floor 4,Leeds"),
    "a table in a note": with_notes("user;item\nx;y\nz;w\nv;t"),
    "paragraphs": with_notes("Good.\n\nQuick, quiet, cheap."),
    "backslashes": with_notes('7\\" wide, red'),
    "rows end in a comma": "user,item,rating\n" + BODY.replace("\n", ",\n"),
    "header ends in a comma": "user,item,rating,\n" + BODY,
    "one row ends in a comma": LOG.replace("4\n", "4,,\n"),
    "one row does not": "user,item,rating\nu1,a,5,\nu2,b,4\nu1,b,3,\n",
    "no header, and a comma": "u1,a,5,881000000,\nu2,b,4,881000001,\nu1,b,3,881000002,\n",
    "joined": "\ufeffuser,item\nu1,a\n\ufeffuser,item\nu2,b\n\ufeffUSER,ITEM\nu1,b\n",
    "joined, quoted": '\ufeff"user","item"\nu1,a\n\ufeff"user","item"\nu2,b\nu1,b\n',
    "joined without a break": "\ufeffuser,item\nu1,a\ufeffuser,item\nu2,b\nu1,b",
    "filter": "Customer:,All,Product:,All\n" + LOG,
    "filter without colons": "Customer,All,Product,All\n\nuser,item\nu1,a\nu2,b\nu1,b\n",
    "two columns of one name": "user,name,item,name\nu1,x,a,y\nu2,x,b,y\nu1,x,b,y\n",
    "filters": "Customer,Acme,Product,Mug\nRegion,North\n\n" + LOG,
    "double spacing": LOG.replace("\n", "\n\n"),
    "usual names as values": "user,item,a,b\nu1,a,customer,book\nu2,b,x,y\nu1,b,x,z\n",
    "spaces, then a tab": "u1 a 5\t881000000\nu2 b 4\t881000001\nu1 b 3\t881000002\n",
    "comments": "% bip\n% 3 2\nu1 a 1\nu2 b 1\nu1 b 1\n",
    "header in a comment": "# Orders\n# user item\nu1 a\nu2 b\nu1 b\n",
    "R": '"user" "item" "note"\n"u1" "a" "x y"\n"u2" "b" ""\n"u1" "b" "z"\n',
    "ruler": "user,item\n----,----\nu1,a\nu2,b\nu1,b\n",
    "psql": " user | item\n------+------\n u1   | a\n u2   | b\n u1   | b\n",
    "joined, with a sparse column": "user,item,n\nu1,a,\nuser,item,n\nu2,b,\nu1,b,7\n",
    "JSON, nested": "\n".join(json.dumps({"userId": u, "data": {"sku": i}}) for u, i in ROWS),
    "JSON, a list in each": "\n".join(json.dumps({"user": u, "on": [{"sku": i}]}) for u, i in ROWS),
    "JSON, joined": "\n".join(json.dumps([{"user": u, "item": i}]) for u, i in ROWS),
    "JSON, wrapped": json.dumps({"n": 3, "rows": [{"user": u, "item": i} for u, i in ROWS]}),
}


@pytest.mark.parametrize("case", SAME_ROWS)
def test_the_same_rows_come_out(case):
    assert rows_of(read("log.txt", SAME_ROWS[case]).rows) == ROWS


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("1 7 5\t881000000\n1 8 4\t881000001\n", [("1", "7"), ("1", "8")]),
        ("1\t7 8 9\n2\t7\n3\t8 9\n", [*zip("111233", "789789", strict=True)]),
        ("1 7 4,5\n1 8 3,5\n", [("1", "7"), ("1", "8")]),
        ("Ann Lee\tMug 2\nAnn Lee\tMug 3\n", [("Ann Lee", "Mug 2"), ("Ann Lee", "Mug 3")]),
        ("Lee, Ann;7\nLee, Ann;8\n", [("Lee, Ann", "7"), ("Lee, Ann", "8")]),
        ('"a;b",7\n"a;b",8\n', [("a;b", "7"), ("a;b", "8")]),
        (",7\nu1,7\nu1,8\n", [("u1", "7"), ("u1", "8")]),
        ("u1,tea\nu2,book\nu3,tea\n", [("u1", "tea"), ("u2", "book"), ("u3", "tea")]),
    ],
)
def test_without_a_header_the_ids_tell_the_separator(content, rows):
    assert rows_of(read("log.txt", content).rows) == rows


def test_a_comma_too_many_is_not_taken_for_a_trailing_one():
    log = read("log.csv", "user,item,note\nu1,a,\nu2,Mug, red,\nu3,b,x\n")
    assert rows_of(log.rows) == [("u1", "a"), ("u3", "b")]
    assert log.reading["dropped"] == {table.MALFORMED: 1}


def test_joined_exports_must_have_their_columns_in_one_order():
    with pytest.raises(GraphrecError, match="another order"):
        read("log.csv", LOG + "item,user,rating\nc,u3,1\n")


WIDE = "user,tea,jam,mug\nu1,1,0,2\nu2,,x,0\n"
BASKETS = 'green tea,"jam, red",mug\nmug\n\ngreen tea,mug\nrye,oats,mug,figs\n'
IN_BASKETS = [
    *(("1", "green tea"), ("1", "jam, red"), ("1", "mug"), ("2", "mug")),
    *(("3", "green tea"), ("3", "mug"), *(("4", item) for item in ("rye", "oats", "mug", "figs"))),
]
ADVISED = {
    "filter": (
        "Customer:,All,Product:,All\n\nwho,what,n\nu1,a,1\n",
        "u1:a",
        {"user_col": "who", "item_col": "what"},
    ),
    "filter, no colons": (
        "Customer,All,Product,All\nwho,what,n,m\nu1,a,1,2\n",
        "u1:a",
        {"user_col": "who", "item_col": "what"},
    ),
    "baskets": (BASKETS, IN_BASKETS, {"format": "baskets"}),
    "padded baskets": ("a;b;c\nb;;\nc;a;\n", "1:a,b,c 2:b 3:c,a", {"format": "baskets"}),
    "spaced baskets": (
        "1 2 3\n1 4\n1\n2 3 4 5\n",
        "1:1,2,3 2:1,4 3:1 4:2,3,4,5",
        {"format": "baskets"},
    ),
    "mostly pairs": (
        "a,b\nb,c\na\na,c\na,b,c\n",
        "1:a,b 2:b,c 3:a 4:a,c 5:a,b,c",
        {"format": "baskets"},
    ),
    "a basket with a book": (
        "book,pen,ink\npen\nink,pen\n",
        "1:book,pen,ink 2:pen 3:ink,pen",
        {"format": "baskets"},
    ),
    "adjacency": ("u1,a,b,c\nu2,b\nu3,a,c\n", "u1:a,b,c u2:b u3:a,c", {"format": "adjacency"}),
    "adjacency, header": (
        "user,items\nu1,a,b\nu2,a,b,c\n",
        "u1:a,b u2:a,b,c",
        {"format": "adjacency"},
    ),
    "titles above a few rows": ("Orders\nMay\nu1,a\nu1,b\n", "u1:a,b", {"format": "csv"}),
    "ragged table": ("u1,a\nu2,b,c\nu3\nu1,b\nu4,b\n", "u1:a,b u4:b", {"format": "csv"}),
    "wide": (WIDE, "u1:tea,mug u2:jam", {"format": "wide"}),
    "wide, numbered items": ("user,10,11\n7,5,\n8,,3\n", "7:10 8:11", {"format": "wide"}),
    "wide, no corner": (",tea,jam\nu1,1,0\nu2,0,1\n", "u1:tea u2:jam", {"format": "wide"}),
    "pivot": (",10,11,12\n7,5,,\n8,,3,1\n", "7:10 8:11,12", {"format": "wide"}),
    "one-hot": ("a,b,c\nTrue,False,True\nFalse,True,False\n", "1:a,c 2:b", {"format": "wide"}),
    "wide with a book": (
        "user,book,b,c,d\nu1,1,0,0,0\nu2,0,1,0,0\nu3,0,0,1,1\n",
        "u1:book u2:b u3:c,d",
        {"format": "wide"},
    ),
}


@pytest.mark.parametrize("case", ADVISED)
def test_advice_works(case):
    content, rows, options = ADVISED[case]
    with pytest.raises(GraphrecError) as refusal:
        read("log.csv", content)
    name, value = next(iter(options.items()))
    assert (f'format="{value}"' if name == "format" else name) in str(refusal.value)
    rows = [*frame(rows).itertuples(False, None)] if isinstance(rows, str) else rows
    assert rows_of(read("log.csv", **options).rows) == rows


@pytest.mark.parametrize("separator", [",", ";", "\t", "::", "~"])
def test_lists_follow_their_separator(separator):
    write("log.txt", "u1,a b,c\nu2,c,,\nu3\n".replace(",", separator))
    for given in {separator, "~" if separator == "~" else ""}:
        rows = rows_of(read("log.txt", format="adjacency", separator=given).rows)
        assert rows == [("u1", "a b"), ("u1", "c"), ("u2", "c")]


@pytest.mark.parametrize(
    ("content", "items"),
    [
        ("Item 1,Item 2\na,b\n", "a,b"),
        ("0,1\na,b\n", "a,b"),
        ("item1,item2\nitem3\n", "item1,item2"),
    ],
)
def test_a_header_is_no_basket(content, items):
    rows = rows_of(read("log.csv", content, format="baskets").rows)
    assert [item for user, item in rows if user == "1"] == items.split(",")


def test_a_wide_table_in_any_container_and_either_way_round():
    wide = pd.DataFrame({"tea": [5, None], "who": ["u1", "u2"], "jam": [1, 4]})
    wide.to_parquet("wide.parquet")
    wide.to_excel("wide.xlsx", index=False)
    for source in (wide, "wide.parquet", "wide.xlsx"):
        log = read(source, format="wide", user_col="who", min_rating=2)
        assert pairs_of(log.rows) == {("u1", "tea"), ("u2", "jam")}
    turned = read("log.csv", "item,u1,u2\ntea,1,0\njam,0,1\n", format="wide")
    assert pairs_of(turned.rows) == {("u1", "tea"), ("u2", "jam")}
    with pytest.raises(GraphrecError, match=r"'who' .* holds 'u1'.*user_col"):
        read(wide, format="wide")


@pytest.mark.parametrize("kind", ["general", "symmetric", "pattern", "dense"])
def test_matrix_market_holds_what_scipy_wrote(kind):
    dense = np.random.default_rng(0).integers(0, 3, (5, 5))
    dense = np.minimum(dense, dense.T) if kind == "symmetric" else dense
    matrix = dense if kind == "dense" else scipy.sparse.coo_array(dense)
    scipy.io.mmwrite("log.mtx", matrix, field="pattern" if kind == "pattern" else None)
    expected = {(str(row + 1), str(column + 1)) for row, column in np.argwhere(dense)}
    assert pairs_of(read("log.mtx").rows) == expected


@pytest.mark.parametrize("size", ["2 2 3", "2 2 99999999999", "1 1 2"])
def test_a_matrix_must_agree_with_its_size_line(size):
    with pytest.raises(GraphrecError, match="as Matrix Market"):
        read("log.mtx", f"%%MatrixMarket matrix coordinate pattern general\n{size}\n1 1\n2 2\n")


def test_json_on_one_line_may_pass_the_limit_of_a_line(monkeypatch):
    monkeypatch.setattr(unpack, "MAX_LINE", 1000)
    records = [{"user": n, "item": "a"} for n in range(100)]
    assert len(read("log.json", json.dumps(records)).rows) == 100
    with pytest.raises(GraphrecError, match="line over the limit"):
        read("log.csv", "u1," + "x" * 2000)


@pytest.mark.parametrize("comment", ["// orders\n", "[INFO] orders\n"])
def test_json_lines_may_follow_a_comment(comment):
    log = read("log.jsonl", comment + frame("u1:a,b").to_json(orient="records", lines=True))
    assert (len(log.rows), log.reading["dropped"]) == (2, {table.NOT_JSON: 1})


def test_too_many_columns_are_refused():
    names = ["user", "item", *(f"c{n}" for n in range(table.MAX_COLUMNS))]
    for content in (",".join(names) + "\nu1,a\n", json.dumps(dict.fromkeys(names, 1))):
        with pytest.raises(GraphrecError, match="over 20,000 columns"):
            read("log.txt", content)
    assert len(read("log.txt", " ".join(["u1", *names]), format="adjacency").rows) == len(names)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("log.csv", {"sheet": "Orders"}),
        ("log.xlsx", {"separator": ";"}),
        ("log.parquet", {"quotes": "literal"}),
        ("log.parquet", {"format": "baskets"}),
        ("log.json", {"separator": ","}),
        (None, {"format": "csv"}),
    ],
)
def test_an_option_that_the_format_cannot_use_is_an_error(name, options):
    rows = frame("u1:a")
    write("log.csv", rows.to_csv(index=False))
    write("log.json", rows.to_json(orient="records"))
    rows.to_excel("log.xlsx", index=False)
    rows.to_parquet("log.parquet")
    with pytest.raises(UsageError, match=f"{next(iter(options))}=.* does not apply"):
        read(name or rows, **options)
    assert rows_of(read(name or rows).rows) == [("u1", "a")]


def test_an_encoding_for_a_file_that_is_not_text_is_a_warning(caplog):
    frame("u1:a").to_parquet("log.parquet")
    read("log.parquet", encoding="cp1252")
    assert "`encoding` does not apply" in caplog.text


def test_files_that_share_options_each_get_their_own():
    options = DataOptions(sheet="Orders", separator="~")
    assert options_for_source("a.xlsx", ["b.csv"], options) == DataOptions(sheet="Orders")
    assert options_for_source("b.csv", ["a.xlsx"], options) == DataOptions(separator="~")
    assert options_for_source("b.csv", ["c.csv"], options) == options


@pytest.mark.parametrize("separator", ["::", "|", "\t", ";"])
def test_a_title_that_is_a_usual_name_is_no_header(separator):
    titles = {"01": "Name", "02": "Dawn: A Song of Rivers", "03": "Song", "04": "Book, The"}
    write(
        "titles.dat", "".join(f"{separator.join(row)}{separator}Drama\n" for row in titles.items())
    )
    assert read_titles("titles.dat", "utf-8", "item") == titles


@pytest.mark.parametrize(
    ("broken", "advice", "mended"),
    [
        ('id,size\n1,"7 wide\n2,big\n', "write it twice", 'id,size\n1,"""7 wide"\n2,big\n'),
        ("id,size\n1,a,b\n2,c,d\n", "quotes around", 'id,size\n1,"a,b"\n2,"c,d"\n'),
        ("\n,,\n", "with commas", "id,size\n1,a\n2,b\n"),
    ],
)
def test_advice_on_a_side_file_names_no_option_of_the_log(broken, advice, mended):
    with pytest.raises(GraphrecError, match=advice) as refusal:
        read_features(Path(write("items.csv", broken)), "item", "utf-8")
    assert not re.search(r"`|=\"", str(refusal.value))
    assert read_features(write("items.csv", mended), "item", "utf-8").index.tolist() == ["1", "2"]


def test_a_header_of_numbered_items_is_skipped_under_any_name_for_the_users():
    log = read("log.csv", "ticket,item 1,item 2\n71,tea,mug\n72,jam,\n", format="adjacency")
    assert pairs_of(log.rows) == {("71", "tea"), ("71", "mug"), ("72", "jam")}


@pytest.mark.parametrize("first", ["Item(s)", "ticket"])
def test_a_column_that_counts_or_names_the_baskets_holds_no_items(first, caplog):
    log = read("log.csv", f"{first},Item 1,Item 2\n2,tea,mug\n1,jam,\n", format="baskets")
    assert pairs_of(log.rows) == {("1", "tea"), ("1", "mug"), ("2", "jam")}
    assert f"{first!r} holds no items" in caplog.text


def test_lists_with_an_unusual_separator_ask_for_it():
    with pytest.raises(GraphrecError, match="give `separator`"):
        read("log.txt", "ann^tea^mug\nbob^jam\n", format="adjacency")
    assert len(read("log.txt", format="adjacency", separator="^").rows) == 3


def test_matrix_markets_banner_may_be_in_lower_case():
    log = read("log.mtx", "%%matrixmarket matrix coordinate pattern general\n5 7 2\n1 2\n3 4\n")
    assert pairs_of(log.rows) == {("1", "2"), ("3", "4")}


def test_nested_keys_are_named_with_dots():
    visit = {
        "session": 7,
        "seen": [{"aid": "a", "ts": 5}, {"aid": "b", "ts": 9}],
        "ads": [{"n": 1}],
    }
    write("log.jsonl", f"{json.dumps(visit)}\n" * 2)
    with pytest.raises(GraphrecError, match=r'item_col="seen\.KEY"'):
        read("log.jsonl", user_col="session")
    log = read("log.jsonl", user_col="session", item_col="seen.aid").rows
    assert (rows_of(log), log.time[1]) == ([("7", "a"), ("7", "b")] * 2, 9 * 10**9)


@pytest.mark.parametrize("start", ['<?xml version="1.0"?>\n', ""])
def test_xml_is_refused_as_such(start):
    feed = write("feed.txt", f"{start}<rss>\n<item>\n<id>a</id>\n</item>\n</rss>\n")
    for reading in (read, lambda file: read_features(file, "item", "utf-8")):
        with pytest.raises(GraphrecError, match="XML is not read"):
            reading(feed)
