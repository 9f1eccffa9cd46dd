"""The database that holds what was posted to a server. docs/deploy.md has its tables."""

import json
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sql

from graphrec.data.logs.database import address_of, public_url, without_secrets
from graphrec.errors import GraphrecError, UsageError, option
from graphrec.store.posted import PostedEvent, PostedItem

FORMAT_VERSION = 1
_PATIENCE = 5  # seconds, for a connection or a lock

_TABLES = sql.MetaData()
_STATE = sql.Table(
    "graphrec_state",
    _TABLES,
    sql.Column("one", sql.Integer, primary_key=True, autoincrement=False),
    sql.Column("format", sql.Integer, nullable=False),
    sql.Column("identity", sql.Text, nullable=False),
    sql.Column("last", sql.BigInteger, nullable=False),
    sql.Column("erasures", sql.BigInteger, nullable=False),
)
_EVENTS = sql.Table(
    "graphrec_events",
    _TABLES,
    sql.Column("number", sql.BigInteger, primary_key=True, autoincrement=False),
    sql.Column("user_id", sql.Text, nullable=False),
    sql.Column("item_id", sql.Text, nullable=False),
    sql.Column("time", sql.BigInteger, nullable=False),
    sql.Column("event", sql.Text),
    sql.Column("weight", sql.Double),
    sql.Column("id", sql.Text, unique=True),
)
_ITEMS = sql.Table(
    "graphrec_items",
    _TABLES,
    sql.Column("number", sql.BigInteger, primary_key=True, autoincrement=False),
    sql.Column("item_id", sql.Text, nullable=False, unique=True),
    sql.Column("features", sql.Text, nullable=False),
)


class StoreDown(GraphrecError):
    """The event store cannot be used just now."""


class State(NamedTuple):
    """Which store this is, the number of its last row, and how often users were erased."""

    identity: str
    last: int
    erasures: int


class EventStore:
    """Events and items, numbered in the order in which they became durable.

    Each writer first locks the one row of state, and takes its numbers from there. So a reader
    that has seen a number has seen all before it, which a database's own sequences do not promise.
    """

    def __init__(self, place: str | Path) -> None:
        """Take a URL, or the path of a SQLite file."""
        self._url, self._ready = str(place), False
        self.name = public_url(place) if isinstance(place, str) else str(place)
        self._engine = _engine_for(place)
        self.is_file = self._engine.dialect.name == "sqlite"

    def require_existing(self) -> None:
        """Refuse a mistyped path, at which SQLite would make an empty store."""
        if self.is_file and not Path(self._engine.url.database or "").is_file():
            raise GraphrecError(f"There is no event store at {self.name}.")

    def close(self) -> None:
        self._engine.dispose()

    def state(self) -> State:
        with self._transaction() as db:
            return State(*db.execute(sql.select(*_STATE.c[State._fields])).one())

    def events(self, after: int, through: int) -> list[tuple[int, PostedEvent]]:
        """Return the events in a range of numbers, each with its number."""
        return [(n, PostedEvent(*rest)) for n, *rest in self._rows(_EVENTS, after, through)]

    def items(self, after: int, through: int) -> list[PostedItem]:
        rows = self._rows(_ITEMS, after, through)
        return [PostedItem(item, json.loads(features)) for _, item, features in rows]

    def add_events(self, events: Sequence[PostedEvent]) -> int:
        """Store all of the events or none, less any whose `id` is known. Count those stored."""
        with self._transaction() as db:
            first, rows = _reserve(db, len(events)), list[dict[str, Any]]()
            ids = [event.id for event in events if event.id is not None]
            known = set(db.scalars(sql.select(_EVENTS.c.id).where(_EVENTS.c.id.in_(ids))))
            for number, event in enumerate(events, first):
                if event.id is None or event.id not in known:
                    known.add(event.id)
                    rows.append(dict(zip(_EVENTS.c.keys(), (number, *event), strict=True)))
            if rows:
                db.execute(_EVENTS.insert(), rows)
        return len(rows)

    def add_items(self, items: Sequence[PostedItem]) -> None:
        """Store the items' values. Their other columns stay as they were posted before."""
        with self._transaction() as db:
            first = _reserve(db, len(items))
            theirs = _ITEMS.c.item_id.in_([each.item for each in items])
            earlier = db.execute(_ITEMS.delete().where(theirs).returning(*_ITEMS.c))
            merged = {item: json.loads(features) for _, item, features in earlier}
            for item, features in items:
                merged[item] = merged.get(item, {}) | features
            rows = [
                {"number": number, "item_id": item, "features": json.dumps(features)}
                for number, (item, features) in enumerate(merged.items(), first)
            ]
            if rows:
                db.execute(_ITEMS.insert(), rows)

    def forget(self, users: Collection[str]) -> set[str]:
        """Erase the users' events, and return those of them who had any."""
        with self._transaction() as db:
            db.execute(_STATE.update().values(erasures=_STATE.c.erasures + 1))
            theirs = _EVENTS.delete().where(_EVENTS.c.user_id.in_(users))
            found = set(db.scalars(theirs.returning(_EVENTS.c.user_id)))
        if self.is_file:  # the journal still holds the pages as they were
            with self._transaction() as db:
                db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
        return found

    def continue_after(self, absorbed: Mapping[str, int]) -> None:
        """Skip the numbers that a run has learned, which a store from a backup would give again."""
        state = self.state()
        if state.last < (mark := absorbed.get(state.identity, 0)):
            with self._transaction() as db:
                db.execute(_STATE.update().where(_STATE.c.last < mark).values(last=mark))

    def _rows(self, table: sql.Table, after: int, through: int) -> Sequence[Any]:
        if after >= through:
            return []
        chosen = table.select().where(table.c.number.between(after + 1, through))
        with self._transaction() as db:
            return db.execute(chosen.order_by(table.c.number)).all()

    @contextmanager
    def _transaction(self) -> Iterator[sql.Connection]:
        try:
            if not self._ready:
                with suppress(sql.exc.DBAPIError):  # another server may be making the tables too
                    self._prepare()
            if not self._ready:
                self._prepare()
            with self._engine.begin() as db:
                yield db
            return
        except sql.exc.SQLAlchemyError as error:
            cause = str(getattr(error, "orig", None) or error).strip().splitlines()[0]
        # Raised out here, so that the driver's own error does not travel along with ours.
        raise StoreDown(
            f"The event store {self.name} cannot be used: {without_secrets(cause, self._url)}."
        )

    def _prepare(self) -> None:
        with self._engine.begin() as db:
            if not self.is_file:
                db.execute(
                    sql.select(sql.func.pg_advisory_xact_lock(sql.func.hashtext(_STATE.name)))
                )
            elif not sql.inspect(db).has_table(_STATE.name):
                db.exec_driver_sql("BEGIN IMMEDIATE")
            _TABLES.create_all(db)
            if (version := db.scalar(sql.select(_STATE.c.format))) is None:
                state = State(uuid.uuid4().hex, 0, 0)._asdict()
                db.execute(_STATE.insert().values(one=1, format=FORMAT_VERSION, **state))
            elif version > FORMAT_VERSION:
                raise GraphrecError(
                    f"The event store {self.name} has format {version}, and this graphrec reads "
                    f"up to {FORMAT_VERSION}. Upgrade graphrec to open the newer format."
                )
        self._ready = True


def _reserve(db: sql.Connection, count: int) -> int:
    """Lock out other writers, and return the first of `count` new numbers."""
    raised = _STATE.update().values(last=_STATE.c.last + count).returning(_STATE.c.last)
    return db.execute(raised).scalar_one() - count + 1


def _engine_for(place: str | Path) -> sql.Engine:
    try:
        is_url = isinstance(place, str)
        address = (
            address_of(str(place)) if is_url else sql.URL.create("sqlite", database=str(place))
        )
    except UsageError:
        raise
    except (sql.exc.ArgumentError, ValueError):
        address = sql.URL.create("none")
    backend = address.get_backend_name()
    if backend == "sqlite" and address.database not in (None, "", ":memory:"):
        engine = sql.create_engine(address, connect_args={"timeout": _PATIENCE})
        sql.event.listen(engine, "connect", _make_durable)
        return engine
    if backend != "postgresql":
        raise UsageError(
            f"{option('events')} takes a URL such as sqlite:///events.db or "
            "postgresql://USER:PASSWORD@HOST/DATABASE."
        )
    waits = {"connect_timeout": _PATIENCE, "tcp_user_timeout": 1000 * _PATIENCE}
    waits = {name: wait for name, wait in waits.items() if name not in address.query}
    engine = sql.create_engine(address, connect_args=waits, pool_pre_ping=True)
    sql.event.listen(engine, "connect", _limit_waits)
    return engine


def _make_durable(connection: Any, _: Any) -> None:
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "secure_delete = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _limit_waits(connection: Any, _: Any) -> None:
    with connection.cursor() as cursor:
        cursor.execute(f"SET lock_timeout = {1000 * _PATIENCE}")
    connection.commit()
