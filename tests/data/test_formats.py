"""However a log was saved, it reads the same; or else the message names the cause."""

import bz2
import gzip
import json
import lzma
import tarfile
import zipfile
from datetime import datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl import Workbook

from graphrec import GraphrecError
from graphrec.data.read import unpack
from small_logs import pairs_of, read

CLEAN = "user,item,rating\nu1,café,4.5\nu1,b 2,3\nu2,café,5\nu3,007,1\n"
PAIRS = {("u1", "café"), ("u1", "b 2"), ("u2", "café"), ("u3", "007")}
RECORDS = [
    dict(zip(("user", "item", "rating"), line.split(","), strict=True))
    for line in CLEAN.splitlines()[1:]
]
ALL_QUOTED = "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines())

SAVED = {
    "clean.csv": CLEAN,
    "european.csv": "\ufeff" + CLEAN.replace(",", ";").replace(".", ",").replace("\n", "\r\n"),
    "tabs.txt": CLEAN.replace(",", "\t"),
    "pipes.dat": CLEAN.replace(",", "|"),
    "colons.dat": CLEAN.replace(",", "::"),
    "old-mac.csv": CLEAN.replace("\n", "\r"),
    "titled.csv": "Orders by user, item and week\n\n" + CLEAN,
    "padded-title.csv": "Orders,,\n,,\n" + CLEAN,
    "user-in-title.csv": "User:,admin\n" + CLEAN,
    "empty-rows.csv": CLEAN.replace("\nu2", "\n\n  \nu2") + ",,\n" * 5000,
    "excel-hint.csv": "sep=;\n" + CLEAN.replace(",", ";"),
    "spaces.csv": CLEAN.replace(",", " , "),
    "quoted.csv": ALL_QUOTED,
    "quoted-and-spaced.csv": ALL_QUOTED.replace(",", ", "),
    "quoted.tsv": ALL_QUOTED.replace(",", "\t"),
    "worded.csv": CLEAN.replace("user,item,rating", "Customer Id,PRODUCT_ID,Rating"),
    "indexed.csv": "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
    "trailing.csv": CLEAN.replace("\n", ",\n"),
    "twice.csv": CLEAN + CLEAN,
    "no-last-break.csv": CLEAN.strip(),
    "lines.json": "".join(json.dumps(record) + "\n\n" for record in RECORDS),
    "list.json": json.dumps(RECORDS, indent=2),
    "log.csv.gz": gzip.compress(CLEAN.encode()),
    "log.csv.bz2": bz2.compress(CLEAN.encode()),
    "log.csv.xz": lzma.compress(CLEAN.encode()),
    "log.csv.zst": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "ein Ordner ü.CSV": CLEAN,
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_rows(name):
    log = read(name, SAVED[name])
    assert pairs_of(log.rows) == PAIRS
    assert log.first_rows[0] == {"user": "u1", "item": "café", "rating": 4.5}
    reading = log.reading
    assert reading["rows"] == reading["kept"] + reading["merged"] + sum(reading["dropped"].values())


def test_a_zip_must_hold_one_file():
    with zipfile.ZipFile("log.zip", "w") as archive:
        archive.writestr("export/log.csv", CLEAN)
    assert pairs_of(read("log.zip").rows) == PAIRS
    with zipfile.ZipFile("log.zip", "a") as archive:
        archive.writestr("other.csv", CLEAN)
    with pytest.raises(GraphrecError, match="holds 2 files"):
        read("log.zip")


def test_parquet_keeps_large_integer_ids_beside_a_blank():
    pq.write_table(
        pa.table({"note": list("xyz"), "user": [2**53 + 1, None, 2**53], "item": list("abc")}),
        "x.parquet",
    )
    log = read("x.parquet")
    assert pairs_of(log.rows) == {("9007199254740993", "a"), ("9007199254740992", "c")}
    assert log.reading["dropped"] == {"no user": 1}


def test_a_workbook_with_a_title_numbers_dates_and_other_sheets():
    book = Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("Orders")
    for row in (
        ["Orders of 2011"],
        [],
        ["CustomerID", "StockCode", "InvoiceDate"],
        [17850.0, "007", datetime(2011, 4, 3, 9, 5)],
        [17850, "NA", datetime(2011, 4, 4)],
        [17850, "#N/A", datetime(2011, 4, 5)],
        [None, 22697, datetime(2011, 4, 5)],
    ):
        sheet.append(row)
    book.save("shop.xlsx")
    log = read("shop.xlsx")
    assert pairs_of(log.rows) == {("17850", "007"), ("17850", "NA")}
    assert log.first_rows[0]["time"] == "2011-04-03 09:05:00"

    book.copy_worksheet(sheet)
    book.save("shop.xlsx")
    with pytest.raises(GraphrecError, match="`sheet`"):
        read("shop.xlsx")
    assert len(read("shop.xlsx", sheet="Orders").rows) == 2


AMAZON = {"reviewerID": "A1", "asin": "01", "overall": 5.0, "reviewTime": "01 2, 2014"}
LAYOUTS = {
    "u.data": ("7\t20\t3\t881000000\n8\t21\t4\t881000500\n", "7 20, 8 21"),
    "ratings.dat": ("7::20::3::0\n8::21::4::0\n", "7 20, 8 21"),
    "ratings.csv": ("userId,movieId,rating,timestamp\n7,20,3.5,964000000\n", "7 20"),
    "x.inter": ("user_id:token\titem_id:token\trating:float\n7\t20\t3\n", "7 20"),
    "adjacency.txt": ("0 1 2\n1 \n\n2 0\n", "0 1, 0 2, 2 0"),
    "even-adjacency.txt": ("0 1 2 3 4\n1 1 2 3 5\n", "0 1, 0 2, 0 3, 0 4, 1 1, 1 2, 1 3, 1 5"),
    "selfrec.txt": ("0 5 1\n0 6 1\n1 5 1\n", "0 5, 0 6, 1 5"),
    "aligned.txt": ("user   item\n  u1      a\n u22      b\n", "u1 a, u22 b"),
    "ncf.rating": ("0\t32\t4\t978000330\n", "0 32"),
    "reviews.json": (json.dumps(AMAZON | {"unixReviewTime": 1388620800}), "A1 01"),
    "2023.jsonl": ('{"asin": "X", "parent_asin": "B1", "user_id": 1e3, "timestamp": 1}', "1e3 B1"),
    "2018.csv": (
        "B00ABCDE12,A2XYZ9,5.0,1388620800\n012345678X,A3XYZ9,1.0,1388620801\n",
        "A2XYZ9 B00ABCDE12, A3XYZ9 012345678X",
    ),
    "events.csv": (
        "timestamp,visitorid,event,itemid,transactionid\n1433000000000,9,view,4,\n",
        "9 4",
    ),
    "user_artists.dat": ("userID\tartistID\tweight\n2\t51\t13000\n", "2 51"),
    "shop.csv": (
        "InvoiceNo,StockCode,Description,Quantity,InvoiceDate,UnitPrice,CustomerID,Country\n"
        '1,10A,"MUG, 7"" RED",6,2010-12-01 08:26,2.5,100,UK\n'
        "C2,11,JUG,-1,2010-12-02 08:26,2.5,100,UK\n",
        "100 10A",
    ),
    "tabbed-list.txt": ("0\t1\t2\t3\n1\t4\n2\t5\t6\n", "0 1, 0 2, 0 3, 1 4, 2 5, 2 6"),
    "named.csv": ("user,item,item_id\n7,Mug,12\n", "7 12"),
    "stock.csv": ("user_id,sku,stock\n7,A,12\n", "7 A"),
    "cut-emoji.jsonl": ('{"user": "u1", "item": "a", "text": "x\\ud83d"}', "u1 a"),
    "names.csv": ("ann,tea\nbob,tea\n", "ann tea, bob tea"),
    "stray.tsv": ('u1\t"Big\t3\nu2\tx\t1\nu3\tEnd"\t2\n', 'u1 "Big, u2 x, u3 End"'),
    "review.csv": ('user,item,text\nu1,a,"Good.\nI like it"\nu2,b,ok\n', "u1 a, u2 b"),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_layouts_that_users_bring(name):
    content, pairs = LAYOUTS[name]
    assert pairs_of(read(name, content).rows) == {tuple(p.split()) for p in pairs.split(",")}


@pytest.mark.parametrize(
    ("content", "count", "timed"),
    [
        ("user,item\nann,tea\nbob,tea\n", 2, False),
        ("guest,A1\nu1,A2\nu2,A1\n", 3, False),
        ("7,20,3,881000000\n8,21,4,881000500\n", 2, True),
    ],
)
def test_positions_change_neither_the_header_nor_the_times(content, count, timed):
    rows = read("log.csv", content, user_col="1", item_col="2").rows
    assert (len(rows), rows.time is not None) == (count, timed)


def test_a_label_in_parquet_gets_its_warning_too(caplog):
    pd.DataFrame({"user": "u", "item": ["a", "b"], "clicked": ["yes", "no"]}).to_parquet("x.pq")
    read("x.pq")
    assert "looks like a label" in caplog.text


def test_a_guessed_layout_is_shown_with_its_first_rows(caplog):
    read("u.data", LAYOUTS["u.data"][0])
    assert "no header" in caplog.text
    assert "'user': '7', 'item': '20'" in caplog.text


DOUBTFUL = {
    "cp1252": (CLEAN.encode("cp1252"), "Line 2 .*`encoding`", {"encoding": "cp1252"}, 4),
    "utf-16": (CLEAN.encode("utf-16"), "`encoding`", {"encoding": "utf-16"}, 4),
    "odd names": (
        "who,what\nu1,i1\n",
        "'who', 'what'.*`user_col`",
        {"user_col": "WHO", "item_col": "what"},
        1,
    ),
    "one odd name": ("user,what\nann,tea\n", "`item_col`", {"item_col": "2"}, 1),
    "two users": (
        "user_id,customer_id,item\n1,2,3\n",
        "'user_id'.*'customer_id'.*`user_col`",
        {"user_col": "user_id"},
        1,
    ),
    "header or not": ("ann,tea\nbob,jam\n", "positions", {"user_col": "1", "item_col": "2"}, 2),
    "time first": (
        "1433000000,7,20\n1433000001,7,21\n",
        "positions",
        {"user_col": "2", "item_col": "3"},
        2,
    ),
    "wide": ("a,1,2,3,4\nb,1,2,3,4\n", "`user_col`", {"user_col": "1", "item_col": "5"}, 2),
    "list or table": ("0 1 2\n1 3 4\n", 'format="adjacency"', {"format": "adjacency"}, 4),
    "table or list": ("0 1 2\n1 3 4\n", 'format="csv"', {"format": "csv"}, 2),
    "separator": ("user~item\nu1~a\n", "`separator`", {"separator": "~"}, 1),
    "quote in an id": (
        'user,item,n\nu1,"Big,3\nu2,x,1\nu3,End",2\n',
        "line 2.*quotes=",
        {"quotes": "literal"},
        3,
    ),
    "quote in a note": (
        'user,item,n\nu1,a,"Big\nu2,x,y\nu3,c,End"\n',
        "line 2.*quotes=",
        {"quotes": "literal"},
        3,
    ),
    "quote open to the end": (
        'user,item,n\nu1,a,"big, red\n\nu2,x,y\nu3,x,y\n',
        "line 2.*quotes=",
        {"quotes": "literal"},
        2,
    ),
    "two items": ("user,item,artist_id\n1,2,3\n", "'item'.*'artist_id'", {"item_col": "item"}, 1),
    "spaced dates": (
        "1 10 5 2011-04-03 09:05\n1 11 5 2011-04-04 09:05\n",
        "positions",
        {"user_col": "1", "item_col": "2"},
        2,
    ),
    "quote left open": (
        'user,item,n\nu0,a,b\nu1,a,"Big\nu2,x,y\n',
        "line 3.*quotes=",
        {"quotes": "literal"},
        3,
    ),
}


@pytest.mark.parametrize("case", DOUBTFUL)
def test_doubt_names_the_flag_that_settles_it(case):
    content, message, flags, interactions = DOUBTFUL[case]
    with pytest.raises(GraphrecError, match=message):
        read("log.txt", content)
    assert len(read("log.txt", **flags).rows) == interactions


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("absent.csv", None, "no file"),
        (".", None, "is a folder"),
        ("empty.csv", "\n\n", "is empty"),
        ("header.csv", "user,item", "no usable rows"),
        ("column.csv", "a\nb\n", "two or more columns"),
        ("ragged.csv", "user,item\n1,2,3\n4,5,6\n7,8\n", "line 2, '1,2,3'"),
        ("cut.csv.gz", SAVED["log.csv.gz"][:-12], "Cannot read"),
        ("text.parquet", CLEAN, "as Parquet"),
        ("text.xlsx", CLEAN, "as a workbook"),
        ("mac.numbers", CLEAN, "Save mac.numbers as .xlsx"),
        ("broken.json", '{"user": 1,', "one JSON object on each line"),
        ("baskets.json", '{"user": 1, "item": [1, 2]}', "holds lists"),
    ],
)
def test_unreadable_files(name, content, message):
    with pytest.raises(GraphrecError, match=message):
        read(name, content)


def test_a_line_past_the_limit_is_refused():
    with pytest.raises(GraphrecError, match="line over the limit of 8 MiB"):
        read("long.csv", "user,item\nu1," + "x" * unpack.MAX_LINE + "\n")


@pytest.mark.parametrize(
    ("limit", "message"), [("MAX_BYTES", "over the limit"), ("_ALWAYS_ALLOWED", "times its size")]
)
def test_a_file_that_unpacks_past_the_limits_is_refused(monkeypatch, limit, message):
    monkeypatch.setattr(unpack, limit, 100_000)
    with pytest.raises(GraphrecError, match=message):
        read("log.csv.gz", gzip.compress(b"u1,a\n" * 1_000_000))


def test_a_data_frame_may_keep_ids_in_its_index():
    rows = pd.DataFrame({"user": [7.0, None], "item": ["a", "b"]}).set_index("item")
    assert pairs_of(read(rows).rows) == {("7", "a")}


def test_a_tar_archive_is_refused_as_one():
    read("log.csv", "user,item\nann,tea\n")
    with tarfile.open("log.tar.gz", "w:gz") as archive:
        archive.add("log.csv")
    with pytest.raises(GraphrecError, match=r"tar archive\. Unpack it"):
        read("log.tar.gz")


def test_parquet_with_damaged_text_is_refused():
    text = pa.array([b"tea", b"mu\xff"]).view(pa.string())
    pq.write_table(pa.table({"user": ["ann", "bob"], "item": text}), "log.parquet")
    with pytest.raises(GraphrecError, match="as Parquet"):
        read("log.parquet")
