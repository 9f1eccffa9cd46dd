"""Several files, folders of Parquet parts and Arrow tables read as one CSV file does."""

import uuid
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from graphrec import GraphrecError, UsageError
from small_logs import ORDERS, as_from_csv, frame, load, outcome, pairs_of, read, write


def test_several_files_in_any_format_and_order_of_columns():
    ORDERS[:2].to_csv("a.csv", index=False)
    ORDERS[2:4].iloc[:, ::-1].rename(columns=str.upper).to_csv("b.tsv", sep="\t", index=False)
    ORDERS[4:6].assign(note="new").to_parquet("c.parquet", index=False)
    log = read(["a.csv", Path("b.tsv"), "c.parquet", ORDERS[6:]])
    assert (outcome(log), log.name) == (as_from_csv(), "a.csv and 3 more")


def test_the_order_of_day_and_month_is_taken_from_all_the_files():
    (
        write("a.csv", "user,item,date\nu,a,02/03/2021\n"),
        write("b.csv", "user,item,date\nu,b,25/03/2021\n"),
    )
    assert read(["a.csv", "b.csv"]).first_rows[0]["time"] == "2021-03-02 00:00:00"


def test_a_needed_column_must_be_in_every_file():
    files = [write("a.csv", "user,item,date\nu,a,2021-03-02\n"), write("b.csv", "user,item\nv,b\n")]
    with pytest.raises(GraphrecError, match=r'b.csv has no column .date.*time_col="none"'):
        read(files)
    assert len(read(files, time_col="none").rows) == 2
    with pytest.raises(GraphrecError, match=r"b\.csv has no column 'buyer'|no column 'user'"):
        read([write("c.csv", "buyer,item\nw,c\n"), "b.csv"])


def test_baskets_in_different_files_are_different_users():
    files = [write("a.csv", "jam,rye\noat\n"), write("b.csv", "fig,jam\n")]
    write("all.csv", "jam,rye\noat\nfig,jam\n")
    assert outcome(read(files, format="baskets")) == outcome(read("all.csv", format="baskets"))


@pytest.mark.parametrize(("files", "message"), [([], "empty"), (["a.csv", "./a.csv"], "twice")])
def test_faulty_lists(files, message):
    with pytest.raises(UsageError, match=message):
        read(files)


def test_an_option_must_apply_to_some_part_of_the_data():
    test = write("test.txt", "user~item\nu~c\n")
    assert pairs_of(load(frame("u:a,b"), test, separator="~").test) == {("u", "c")}
    assert len(read([frame("u:a,b"), test], separator="~").rows) == 3
    for options in ({"separator": "~"}, {"sheet": "Orders"}, {"query": "SELECT 1"}):
        with pytest.raises(UsageError, match="does not apply"):
            load(frame("u:a,b"), frame("u:c"), **options)


@pytest.mark.parametrize("partitions", [[], ["customer"], ["sku", "bought"]])
def test_a_folder_of_parquet_parts(partitions):
    rows = pa.Table.from_pandas(ORDERS, preserve_index=False)
    pq.write_to_dataset(rows, "orders", partitions, max_rows_per_file=3, row_group_size=3)
    write("orders/_SUCCESS", ""), write("orders/.part-0.crc", "x")
    assert outcome(load("orders").whole, ordered=False) == as_from_csv(ordered=False)


def test_parts_may_differ_in_their_types_and_lack_a_suffix(caplog):
    Path("log").mkdir()
    pq.write_table(pa.table({"user": [2**53 + 1], "item": ["007"]}), "log/0.parquet")
    pq.write_table(pa.table({"item": [7.0, 8.0], "user": [5.0, None]}), "log/000001_0")
    write("log/README.md", "Orders")
    assert pairs_of(read("log").rows) == {(str(2**53 + 1), "007"), ("5", "7")}
    assert "README.md" in caplog.text


@pytest.mark.parametrize(
    ("inside", "message"),
    [("_delta_log", "deleted rows"), ("a.csv", "Name the files"), ("a.parquet", "as Parquet")],
)
def test_folders_that_are_refused(inside, message):
    Path("log").mkdir()
    write(f"log/{inside}", "user,item\n")
    with pytest.raises(GraphrecError, match=message):
        read("log")


@pytest.mark.parametrize("library", ["pyarrow", "stream", "polars", "duckdb"])
def test_a_table_that_offers_the_arrow_interface(library):
    rows = pa.Table.from_pandas(ORDERS, preserve_index=False)
    if library == "stream":
        rows = rows.to_reader(max_chunksize=3)
    elif library == "polars":
        polars = pytest.importorskip("polars")
        rows = polars.from_arrow(rows).with_columns(polars.col("sku").cast(polars.Categorical))
    elif library == "duckdb":
        rows = pytest.importorskip("duckdb").from_arrow(rows)
    assert outcome(read(rows)) == as_from_csv()


def test_decimals_and_uuids_are_spelled_as_in_text():
    user = uuid.UUID(int=2**127 + 5)
    rows = pa.table({"user": pa.array([user.bytes], pa.binary(16)), "item": [Decimal("70.00")]})
    assert pairs_of(read(rows).rows) == {(str(user), "70")}


def test_a_column_is_not_a_table():
    with pytest.raises(GraphrecError, match="as a table"):
        read(pa.chunked_array([[1, 2]]))


def test_labelled_rows_keep_their_features_in_any_source():
    rows = pd.DataFrame({"label": [1, 0, 0, 1], "age": [20, 20, 31, 31], "city": list("xyxy")})
    rows.to_csv("rows.csv", index=False)
    sources = "rows.csv", pa.Table.from_pandas(rows), [rows[:1], rows[1:]]
    assert len({read(s, clicks=True, label_col="label").rows.fingerprint() for s in sources}) == 1


def test_a_far_year_in_parquet_is_no_time():
    days = [datetime(2999, 12, 31), datetime(2021, 5, 6), datetime(2021, 5, 7)]
    pq.write_table(pa.table({"user": list("uuu"), "item": list("abc"), "day": days}), "log.parquet")
    assert [row["time"] for row in read("log.parquet").first_rows[:2]] == [None, str(days[1])]
