"""The event store's tables, and how those of an earlier format become them."""

import json
import time
import uuid

import sqlalchemy as sql

FORMAT_VERSION = 2

_TABLES = sql.MetaData()
STATE = sql.Table(
    "graphrec_state",
    _TABLES,
    sql.Column("one", sql.Integer, primary_key=True, autoincrement=False),
    sql.Column("format", sql.Integer, nullable=False),
    sql.Column("identity", sql.Text, nullable=False),
    sql.Column("last", sql.BigInteger, nullable=False),
    sql.Column("erasures", sql.BigInteger, nullable=False),
    sql.Column("added", sql.BigInteger, nullable=False, server_default="0"),
)
EVENTS = sql.Table(
    "graphrec_events",
    _TABLES,
    sql.Column("number", sql.BigInteger, primary_key=True, autoincrement=False),
    sql.Column("user_id", sql.Text, nullable=False),
    sql.Column("item_id", sql.Text, nullable=False),
    sql.Column("time", sql.BigInteger, nullable=False),
    sql.Column("event", sql.Text),
    sql.Column("weight", sql.Double),
    sql.Column("id", sql.Text, unique=True),
    sql.Column("rejects", sql.Boolean),
    sql.Column("key", sql.BigInteger),
    sql.Column("value", sql.Double),
)
_BY_USER = sql.Index("graphrec_events_user", EVENTS.c.user_id)
_BY_KEY = sql.Index("graphrec_events_key", EVENTS.c.key, unique=True)
ITEMS = sql.Table(
    "graphrec_items",
    _TABLES,
    sql.Column("number", sql.BigInteger, primary_key=True, autoincrement=False),
    sql.Column("item_id", sql.Text, nullable=False, unique=True),
    sql.Column("features", sql.Text, nullable=False),
    sql.Column("times", sql.Text),
)
ERASURES = sql.Table(
    "graphrec_erasures",
    _TABLES,
    sql.Column("salt", sql.Text, primary_key=True),
    sql.Column("digest", sql.Text, primary_key=True),
    sql.Column("instant", sql.BigInteger, primary_key=True, autoincrement=False),
)
MERGES = sql.Table(
    "graphrec_merges",
    _TABLES,
    sql.Column("number", sql.BigInteger, primary_key=True, autoincrement=False),
    sql.Column("guest_id", sql.Text, nullable=False, index=True),
    sql.Column("user_id", sql.Text, nullable=False),
    sql.Column("instant", sql.BigInteger, nullable=False),
)
LISTS = sql.Table(
    "graphrec_lists",
    _TABLES,
    sql.Column("time", sql.BigInteger, primary_key=True, autoincrement=False),
    sql.Column("worker", sql.Integer, primary_key=True, autoincrement=False),
    sql.Column("user_id", sql.Text),
    sql.Column("item_ids", sql.Text, nullable=False),
    sql.Column("surface", sql.Text),
    sql.Column("arm", sql.Text),
    sql.Column("against", sql.Text),
    sql.Column("share", sql.Double),
    sql.Index("graphrec_lists_user", "user_id", "time"),
)


def stored_format(db: sql.Connection) -> int:
    """Return the format of a database's tables, or 0 if it has none of them."""
    inspector = sql.inspect(db)
    if not (inspector.has_table(STATE.name) or inspector.has_table(EVENTS.name)):
        return 0
    return db.scalar(sql.select(STATE.c.format)) or 0


def bring_up_to_date(db: sql.Connection, identity: str | None) -> None:
    """Make the tables, or migrate them, in a transaction that shuts out whoever does the same."""
    if db.dialect.name == "sqlite":
        db.exec_driver_sql("BEGIN IMMEDIATE")
    else:
        db.execute(sql.select(sql.func.pg_advisory_xact_lock(sql.func.hashtext(STATE.name))))
    version = stored_format(db)
    if version == 0:
        _TABLES.create_all(db)
        first = {"identity": identity or uuid.uuid4().hex, "last": 0, "erasures": 0}
        db.execute(STATE.insert().values(one=1, format=FORMAT_VERSION, **first))
    elif version == 1:
        _from_format_1(db)


def _from_format_1(db: sql.Connection) -> None:
    """Add the newer columns and tables. Old events keep a null key, which a reader derives."""
    for column in (STATE.c.added, EVENTS.c.rejects, EVENTS.c.key, EVENTS.c.value, ITEMS.c.times):
        definition = sql.schema.CreateColumn(column).compile(db)
        db.exec_driver_sql(f"ALTER TABLE {column.table.name} ADD COLUMN {definition}")
    for part in (_BY_KEY, _BY_USER, ERASURES, MERGES, LISTS):
        part.create(db)
    # A posted value stood over any file's, so it counts as newer than the files of today.
    now = time.time_ns()
    rows = [
        {"item": item, "posted": json.dumps(dict.fromkeys(json.loads(features), now))}
        for item, features in db.execute(sql.select(ITEMS.c.item_id, ITEMS.c.features))
    ]
    if rows:
        each = ITEMS.update().where(ITEMS.c.item_id == sql.bindparam("item"))
        db.execute(each.values(times=sql.bindparam("posted")), rows)
    db.execute(STATE.update().values(format=2))
