"""Connecting to an event store's database, so that a commit is durable and no wait is endless."""

import sqlite3
from pathlib import Path
from typing import Any

import sqlalchemy as sql

from graphrec.data.read.database import address_of
from graphrec.errors import UsageError, option

PATIENCE = 5  # seconds, for a connection or a lock
_SECRETS = ("password", "passwd", "pwd", "secret", "token")


def place_of(url: str) -> Path | str:
    """Turn a URL into the path of its SQLite file. That of PostgreSQL stays as it is."""
    try:
        address = address_of(url)
        address.get_dialect()
    except UsageError:
        raise
    except (sql.exc.ArgumentError, ValueError):
        address = sql.URL.create("none")
    if address.get_backend_name() == "sqlite" and address.database not in (None, "", ":memory:"):
        return Path(address.database).resolve()
    if address.get_backend_name() != "postgresql":
        raise UsageError(
            f"{option('events')} takes a URL such as sqlite:///events.db or "
            "postgresql://USER:PASSWORD@HOST/DATABASE."
        )
    return url


def without_password(url: str) -> str:
    """Keep all that it takes to connect again, but for the secrets."""
    address = address_of(url)
    query = {k: v for k, v in address.query.items() if not any(s in k.lower() for s in _SECRETS)}
    parts = address.username, None, address.host, address.port, address.database, query
    return sql.URL.create(url.partition(":")[0], *parts).render_as_string()


def engine_for(place: Path | str, read_only: bool) -> sql.Engine:
    if isinstance(place, Path):
        # A connection for each transaction, since one that stayed open would go on writing into
        # a file that has been deleted or replaced.
        return sql.create_engine(
            "sqlite://", creator=lambda: _connect(place, read_only), poolclass=sql.NullPool
        )
    address = address_of(place)
    waits = {"connect_timeout": PATIENCE, "tcp_user_timeout": 1000 * PATIENCE}
    waits = {name: wait for name, wait in waits.items() if name not in address.query}
    engine = sql.create_engine(address, connect_args=waits, pool_pre_ping=True)
    sql.event.listen(engine, "connect", _limit_waits)
    return engine


def _connect(file: Path, read_only: bool) -> sqlite3.Connection:
    """Open a file that exists.

    It keeps a rollback journal and no write-ahead log. So it works on a network disk, the one file
    is whole between two transactions, and no second file keeps what was erased.
    """
    connection = sqlite3.connect(f"{file.as_uri()}?mode=rw", PATIENCE, uri=True)
    pragmas = ["synchronous = EXTRA", "fullfsync = ON", "secure_delete = ON"]
    try:
        for pragma in pragmas if read_only else [*pragmas, "journal_mode = DELETE"]:
            connection.execute(f"PRAGMA {pragma}")
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def _limit_waits(connection: Any, _: Any) -> None:
    with connection.cursor() as cursor:
        cursor.execute(f"SET lock_timeout = {1000 * PATIENCE}")
    connection.commit()
