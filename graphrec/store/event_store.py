"""The database that holds what was posted to a server. docs/event-store.md has its tables."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sql

from graphrec.data.erasures import Erasures
from graphrec.data.read.database import public_url, without_secrets
from graphrec.errors import GraphrecError, StoreDown
from graphrec.store import engines
from graphrec.store.event_tables import (
    ERASURES,
    EVENTS,
    FORMAT_VERSION,
    ITEMS,
    STATE,
    bring_up_to_date,
    stored_format,
)
from graphrec.store.posted import Cell, PostedEvent, PostedItems, key_of, newer_items

_VALUES_IN_A_QUERY = 500  # SQLite before 3.32 takes at most 999
_ROWS_IN_A_READ = 20_000  # a reader holds up SQLite's writers, so it reads in parts


class StoreState(NamedTuple):
    identity: str
    last: int  # the last number that it gave
    erasures: int  # how often it has taken some
    added: int  # the events that it has ever stored


class EventStore:
    """Events and items, numbered in the order in which they became durable.

    Each writer first locks the one row of state, and takes its numbers from there. So a reader
    that has seen a number has seen all before it, which a database's own sequences do not promise.
    Numbers keep up with the clock, so a store that is restored from a backup gives none twice.
    """

    def __init__(self, place: str | Path, read_only: bool = False) -> None:
        """Take a URL, or the path of a SQLite file. If `read_only`, nothing is ever committed."""
        place = engines.place_of(place) if isinstance(place, str) else place.resolve()
        self._url, self._read_only, self._ready = str(place), read_only, False
        self._engine = engines.engine_for(place, read_only)
        self.place = place if isinstance(place, Path) else engines.without_password(place)
        self.name = str(place) if isinstance(place, Path) else public_url(place)  # for messages
        self._identity: str | None = None
        self._erasures = (-1, Erasures())  # with the state's count when they were read

    @property
    def is_missing(self) -> bool:
        """Whether it is a SQLite file that does not exist."""
        return isinstance(self.place, Path) and not self.place.exists()

    def create(self) -> None:
        """Make a SQLite file that is missing. One that this object has read keeps its identity."""
        if isinstance(self.place, Path) and self.is_missing:
            try:
                self.place.touch()
            except OSError as error:
                raise self._down(error.strerror or str(error)) from None
            self._ready = False

    def close(self) -> None:
        self._engine.dispose()

    def state(self) -> StoreState:
        with self._transaction() as db:
            state = StoreState(*db.execute(sql.select(*STATE.c[StoreState._fields])).one())
        self._identity = state.identity
        return state

    def probe(self, write: bool) -> None:
        """Fail as a post would on a store that is locked, or if `write` on a disk that is full."""
        with self._transaction() as db:
            if isinstance(self.place, Path):  # a commit waits for SQLite's readers too
                db.exec_driver_sql("BEGIN EXCLUSIVE")
            _reserve(db, 0)
            if not write:
                db.rollback()

    def events(self, after: int, through: int) -> Iterator[tuple[int, PostedEvent]]:
        """Yield the events in a range of numbers, each with its number."""
        identity = self._identity or self.state().identity
        for number, *cells, rejects, key in self._rows(EVENTS, after, through):
            event = PostedEvent(*cells)._replace(rejects=bool(rejects))
            key = key or event.key_from_id() or key_of(identity, number)
            yield number, event._replace(key=key)

    def items(self, after: int, through: int) -> PostedItems:
        return _as_items(list(self._rows(ITEMS, after, through)))

    def erasures(self) -> Erasures:
        with self._transaction() as db:
            return Erasures.of(db.execute(ERASURES.select()))

    def add_events(self, events: Sequence[PostedEvent]) -> int:
        """Store all of the events or none, and count those stored.

        Any whose `id` or key is known is skipped, and so is one that an erasure covers.
        """
        keyed = [event.keyed() for event in events]
        with self._transaction() as db:
            first, rows = _reserve(db, len(events)), list[dict[str, Any]]()
            erasures = self._current_erasures(db)
            ids = {row.id for row in _having(db, EVENTS.c.id, [e.id for e in keyed if e.id])}
            keys = {row.key for row in _having(db, EVENTS.c.key, [e.key for e in keyed])}
            for number, event in enumerate(keyed, first):
                known = event.key in keys or (event.id is not None and event.id in ids)
                if not known and event.time > erasures.instant(event.user):
                    ids.add(event.id)
                    keys.add(event.key)
                    rows.append(dict(zip(EVENTS.c.keys(), (number, *event), strict=True)))
            if rows:
                db.execute(EVENTS.insert(), rows)
                db.execute(STATE.update().values(added=STATE.c.added + len(rows)))
        return len(rows)

    def add_items(self, items: PostedItems) -> None:
        """Store the items' values. Their other columns stay as they were posted before."""
        with self._transaction() as db:
            first = _reserve(db, len(items))
            earlier = _as_items(_having(db, ITEMS.c.item_id, list(items)))
            for part in _in_parts(list(earlier)):
                db.execute(ITEMS.delete().where(ITEMS.c.item_id.in_(part)))
            rows = [
                {
                    "number": number,
                    "item_id": item,
                    "features": json.dumps({name: cell.text for name, cell in cells.items()}),
                    "times": json.dumps({name: cell.time for name, cell in cells.items()}),
                }
                for number, (item, cells) in enumerate(newer_items(earlier, items).items(), first)
            ]
            if rows:
                db.execute(ITEMS.insert(), rows)

    def erase(self, erasures: Erasures) -> None:
        """Keep those of the erasures that are new here, and delete the events that they cover."""
        if not erasures - self.erasures():
            return
        with self._transaction() as db:
            db.execute(STATE.update().values(erasures=STATE.c.erasures + 1))
            new = erasures - Erasures.of(db.execute(ERASURES.select()))
            if new:
                db.execute(ERASURES.insert(), [entry._asdict() for entry in new.entries])
            users = db.scalars(sql.select(EVENTS.c.user_id).distinct()).all()
            for part in _in_parts([user for user in users if user in new], size=100):
                theirs = (
                    (EVENTS.c.user_id == user) & (EVENTS.c.time <= new.instant(user))
                    for user in part
                )
                db.execute(EVENTS.delete().where(sql.or_(*theirs)))

    def _current_erasures(self, db: sql.Connection) -> Erasures:
        count = db.execute(sql.select(STATE.c.erasures)).scalar_one()
        if count != self._erasures[0]:
            self._erasures = count, Erasures.of(db.execute(ERASURES.select()))
        return self._erasures[1]

    def _rows(self, table: sql.Table, after: int, through: int) -> Iterator[Any]:
        while after < through:
            chosen = table.select().where(table.c.number.between(after + 1, through))
            with self._transaction() as db:
                rows = db.execute(chosen.order_by(table.c.number).limit(_ROWS_IN_A_READ)).all()
            yield from rows
            after = rows[-1].number if len(rows) == _ROWS_IN_A_READ else through

    @contextmanager
    def _transaction(self) -> Iterator[sql.Connection]:
        if self.is_missing:
            raise StoreDown(f"There is no event store at {self.name}.")
        try:
            with self._engine.connect() as db:
                if not self._ready:
                    self._prepare(db)
                yield db
                if not self._read_only:
                    db.commit()
            return
        except sql.exc.SQLAlchemyError as error:
            cause = str(getattr(error, "orig", None) or error).strip().splitlines()[0]
        self._ready = False  # what is there now may be a backup, in an earlier format
        # Raised out here, so that the driver's own error does not travel along with ours.
        raise self._down(cause)

    def _prepare(self, db: sql.Connection) -> None:
        """Make or migrate the tables, and refuse a newer format."""
        version = stored_format(db)
        if version > FORMAT_VERSION:
            raise GraphrecError(
                f"The event store {self.name} has format {version}, and this graphrec reads "
                f"up to {FORMAT_VERSION}. Upgrade graphrec to open the newer format."
            )
        if version < FORMAT_VERSION:
            bring_up_to_date(db, self._identity)
            if self._read_only:  # the new tables last for this one transaction
                return
            db.commit()
        self._ready = True

    def _down(self, cause: str) -> StoreDown:
        cause = without_secrets(cause, self._url)
        return StoreDown(f"The event store {self.name} cannot be used: {cause}.")


def _reserve(db: sql.Connection, count: int) -> int:
    """Lock out other writers, and return the first of `count` new numbers."""
    now = time.time_ns() // 1000
    start = sql.case((STATE.c.last > now, STATE.c.last), else_=sql.literal(now, sql.BigInteger))
    db.execute(STATE.update().values(last=start + count))
    return db.execute(sql.select(STATE.c.last)).scalar_one() - count + 1


def _in_parts(values: list[Any], size: int = _VALUES_IN_A_QUERY) -> Iterator[list[Any]]:
    return (values[start : start + size] for start in range(0, len(values), size))


def _having(db: sql.Connection, column: sql.Column, values: list[Any]) -> list[Any]:
    """Select the rows that have one of the values in a column."""
    queries = (column.table.select().where(column.in_(part)) for part in _in_parts(values))
    return [row for query in queries for row in db.execute(query)]


def _as_items(rows: list[Any]) -> PostedItems:
    items: PostedItems = {}
    for row in rows:
        times = json.loads(row.times or "{}")
        texts = json.loads(row.features)
        items[row.item_id] = {name: Cell(text, times.get(name, 0)) for name, text in texts.items()}
    return items
