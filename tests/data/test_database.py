"""Logs in a database. `scripts/with-postgres` supplies the PostgreSQL server."""

import logging
import socket
import sys
import traceback
import uuid
from pathlib import Path

import pytest
import sqlalchemy

from graphrec import GraphrecError
from graphrec.data.read import database
from small_logs import ORDERS, as_from_csv, frame, load, outcome, pairs_of, read

SECRET = "Zx9secret"


@pytest.fixture(params=["sqlite", "postgres"])
def shop_database(request):
    """A database's URL, and the name of a table in it that holds `ORDERS`."""
    url = "sqlite:///shop.db" if request.param == "sqlite" else request.getfixturevalue("postgres")
    engine = sqlalchemy.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    table = f"orders_{uuid.uuid4().hex}"
    ORDERS.to_sql(table, engine, index=False)
    yield url, table
    with engine.begin() as connection:
        connection.exec_driver_sql(f"DROP TABLE {table}")
    engine.dispose()


@pytest.fixture
def closed_port():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield closed.getsockname()[1]


def refusal_of(source, **options):
    """All that a traceback of the refusal would show, and any error that travels with it."""
    with pytest.raises(GraphrecError) as refusal:
        load(source, **options)
    return "".join(traceback.format_exception(refusal.value)) + repr(refusal.value.__context__)


@pytest.mark.parametrize("batch", [1, 1000])
def test_a_query_reads_as_a_csv_file_does(shop_database, monkeypatch, batch):
    url, table = shop_database
    monkeypatch.setattr(database, "_ROWS_IN_A_BATCH", batch)
    query = f"SELECT * FROM {table} WHERE sku NOT LIKE '%:none%';"
    assert outcome(read(url, query=query)) == as_from_csv()


def test_a_query_cannot_change_the_database(shop_database):
    url, table = shop_database
    for query in (f"DROP TABLE {table}", f"DELETE FROM {table} RETURNING *"):
        with pytest.raises(GraphrecError, match="Cannot read from"):
            read(url, query=query)
    assert outcome(read(url, query=f"SELECT * FROM {table}")) == as_from_csv()


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("", "Say which rows"),
        ("SELECT * FROM absent", "absent"),
        ("SELECT 1 WHERE 1 = 0", "no rows"),
    ],
)
def test_faulty_queries(shop_database, query, message):
    with pytest.raises(GraphrecError, match=message):
        read(shop_database[0], query=query)


def test_sqlite_may_mix_types_in_a_column():
    Path("empty.db").touch()
    query = "SELECT 9007199254740993 AS user, 'a' AS item UNION ALL VALUES (2.0, 7), ('x', NULL)"
    assert pairs_of(read("sqlite:///empty.db", query=query).rows) == {
        ("9007199254740993", "a"),
        ("2", "7"),
    }


def test_a_missing_sqlite_file_is_not_made():
    assert "no database file" in refusal_of("sqlite:///absent.db", query="SELECT 1")
    assert not Path("absent.db").exists()


def test_without_sqlalchemy_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "sqlalchemy", None)
    assert 'pip install ".[sql]"' in refusal_of("sqlite:///shop.db", query="SELECT 1")


def test_the_types_of_postgresql(postgres):
    user = str(uuid.UUID(int=7))
    query = f"""SELECT '{user}'::uuid AS customer_id, (70 + n)::numeric(9, 2) AS sku,
        '{{"a": 1}}'::jsonb AS extra, '2021-05-06 02:00+02'::timestamptz + n * interval '1h' AS paid
        FROM generate_series(0, 1) AS n"""
    first = read(postgres, query=query).first_rows[0]
    assert first == {"user": user, "item": "70", "time": "2021-05-06 00:00:00"}


def test_the_password_of_a_real_server_is_never_shown(postgres, caplog):
    caplog.set_level(logging.DEBUG, "graphrec")
    address = sqlalchemy.make_url(postgres)
    data = load(postgres, query="SELECT n % 3 AS user, n AS item FROM generate_series(1, 9) AS n")
    shown = repr((data.name, data.facts, data.identity())) + caplog.text
    shown += refusal_of(postgres, query=f"SELECT '{address.password}'::int")
    assert address.password not in shown
    wrong = address.set(password=SECRET).render_as_string(hide_password=False)
    message = refusal_of(wrong, query="SELECT 1")
    assert "authentication failed" in message
    assert SECRET not in message


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://ann:{secret}@127.0.0.1:{port}/shop",
        "postgres://ann:a%40{secret}@127.0.0.1:{port}/shop",
        "postgresql://ann@127.0.0.1:{port}/shop?password={secret}",
        "postgresql://ann@127.0.0.1:{port}/shop?password=a@{secret}",
        "postgresql://ann:a@{secret}@127.0.0.1:{port}/shop",
        "postgresql://ann:{secret}/a?b@127.0.0.1:{port}/shop",
        "postgresql://127.0.0.1:{secret}/shop",
        "postgresql:///ann:{secret}@127.0.0.1:{port}/shop",
        "postgresql:/ann:{secret}@127.0.0.1:{port}/shop",
        "jdbc:postgresql://127.0.0.1:{port}/shop?password={secret}",
        "nosuch://ann:{secret}@127.0.0.1:{port}/shop",
        "https://ann:{secret}@127.0.0.1:{port}/log.csv",
        "ann:{secret}@127.0.0.1:{port}/shop",
        "host=127.0.0.1 port={port} password={secret}",
    ],
)
def test_no_refusal_shows_a_password(url, closed_port):
    url = url.format(secret=SECRET, port=closed_port)
    shown = refusal_of(url, query="SELECT 1") + refusal_of([url])
    shown += refusal_of(frame("u:a"), test=Path(url), query="SELECT 1")
    shown += refusal_of(frame("u:a,b"), features={"item": url})
    assert SECRET not in shown


def test_binary_ids_and_infinite_times_read_as_from_a_csv_file(postgres):
    user = uuid.UUID(int=2**127 + 5)
    query = f"""SELECT '\\x{user.hex}'::bytea AS customer, n AS sku, paid::timestamp
        FROM (VALUES (1, 'infinity'), (2, '2021-05-06'), (3, '2021-05-07')) AS orders (n, paid)"""
    first_rows = read(postgres, query=query).first_rows
    assert first_rows[0] == {"user": str(user), "item": "1", "time": None}
    assert first_rows[1]["time"] == "2021-05-06 00:00:00"
