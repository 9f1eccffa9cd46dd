"""The database that holds what was posted to a server. docs/event-store.md has its tables."""

import json
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import sqlalchemy as sql

from graphrec.core.ids import spellings
from graphrec.data.erasures import Erasures
from graphrec.data.merges import Merge, Merges
from graphrec.data.read.database import public_url, without_secrets
from graphrec.errors import GraphrecError, StoreDown, UsageError
from graphrec.store import engines
from graphrec.store.event_tables import (
    ERASURES,
    EVENTS,
    FORMAT_VERSION,
    ITEMS,
    LISTS,
    MERGES,
    STATE,
    bring_up_to_date,
    stored_format,
)
from graphrec.store.posted import Cell, PostedEvent, PostedItems, key_of, newer_items

_VALUES_IN_A_QUERY = 500  # SQLite before 3.32 takes at most 999
_ROWS_IN_A_READ = 20_000  # a reader holds up SQLite's writers, so it reads in parts
# Each column that names users, with the time that an erasure is compared with.
_PERSONAL = [(table.c.user_id, table.c.time) for table in (EVENTS, LISTS)]
_PERSONAL += [(ids, MERGES.c.instant) for ids in (MERGES.c.guest_id, MERGES.c.user_id)]

OwnerOf = Callable[[str, int], str | None]  # from a row's user and time; None if it is erased


class StoreState(NamedTuple):
    identity: str
    last: int  # the last number that it gave
    erasures: int  # how often it has taken some
    added: int  # the events that it has ever stored


class EventStore:
    """Events, items and merges, numbered in the order in which they became durable.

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
        with self.transaction() as db:
            state = StoreState(*db.execute(sql.select(*STATE.c[StoreState._fields])).one())
        self._identity = state.identity
        return state

    def probe(self, write: bool) -> None:
        """Fail as a post would on a store that is locked, or if `write` on a disk that is full."""
        with self.transaction() as db:
            if isinstance(self.place, Path):  # a commit waits for SQLite's readers too
                db.exec_driver_sql("BEGIN EXCLUSIVE")
            _reserve(db, 0)
            if not write:
                db.rollback()

    def events(self, after: int, through: int) -> Iterator[tuple[int, PostedEvent]]:
        """Yield the events in a range of numbers, each with its number."""
        identity = self._identity or self.state().identity
        for row in self._rows(EVENTS, after, through):
            yield row.number, _as_event(row, identity)

    def merges(self, after: int, through: int) -> list[Merge]:
        return [Merge(*row[1:]) for row in self._rows(MERGES, after, through)]

    def items(self, after: int, through: int) -> PostedItems:
        return _as_items(list(self._rows(ITEMS, after, through)))

    def erasures(self) -> Erasures:
        with self.transaction() as db:
            return Erasures.of(db.execute(ERASURES.select()))

    def add_events(self, events: Sequence[PostedEvent]) -> int:
        """Store all of the events or none, and count those stored.

        Any whose `id` or key is known is skipped, and so is one that an erasure covers.
        """
        keyed = [event.keyed() for event in events]
        with self.admitting({event.user for event in events}) as (db, owner_of):
            first, rows = _reserve(db, len(events)), list[dict[str, Any]]()
            ids = {row.id for row in _having(db, EVENTS.c.id, [e.id for e in keyed if e.id])}
            keys = {row.key for row in _having(db, EVENTS.c.key, [e.key for e in keyed])}
            for number, event in enumerate(keyed, first):
                known = event.key in keys or (event.id is not None and event.id in ids)
                if not known and (owner := owner_of(event.user, event.time)):
                    ids.add(event.id)
                    keys.add(event.key)
                    cells = number, *event._replace(user=owner)
                    rows.append(dict(zip(EVENTS.c.keys(), cells, strict=True)))
            if rows:
                db.execute(EVENTS.insert(), rows)
                db.execute(STATE.update().values(added=STATE.c.added + len(rows)))
        return len(rows)

    def add_items(self, items: PostedItems) -> None:
        """Store the items' values. Their other columns stay as they were posted before."""
        with self.transaction() as db:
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

    def merge(self, merge: Merge) -> int:
        """Give a customer a guest's events and lists, and count the events.

        The merge is kept, for the guest's rows that are in a run or are still on their way here.
        """
        identity = self._identity or self.state().identity
        with self.transaction() as db:
            number = _reserve(db, 1)
            if earlier := _having(db, MERGES.c.guest_id, spellings(merge.customer)):
                owner = earlier[0].user_id
                raise UsageError(
                    f"{merge.customer!r} has been merged into {owner!r}. Merge into that."
                )
            events = _having(db, EVENTS.c.user_id, spellings(merge.guest))
            # An event may be dated ahead of the clock, and it must move too.
            instant = max([merge.instant, *(row.time for row in events)])
            for row in (row for row in events if row.key is None):  # its user's id is in its key
                key = _as_event(row, identity).key
                db.execute(EVENTS.update().where(EVENTS.c.number == row.number).values(key=key))
            erased_until = self._current_erasures(db).instant(merge.customer)
            _hand_over(db, number, merge._replace(instant=instant), erased_until)
        return sum(row.time > erased_until for row in events)

    def restore_merges(self, merges: Sequence[Merge]) -> None:
        """Put back merges that this store has lost, as they were."""
        with self.transaction() as db:
            for number, merge in enumerate(merges, _reserve(db, len(merges))):
                _hand_over(db, number, merge, self._current_erasures(db).instant(merge.customer))

    def erase(self, erasures: Erasures) -> None:
        """Keep those of the erasures that are new here, and delete all that they cover."""
        if not erasures - self.erasures():
            return
        with self.transaction() as db:
            db.execute(STATE.update().values(erasures=STATE.c.erasures + 1))
            new = erasures - Erasures.of(db.execute(ERASURES.select()))
            if new:
                db.execute(ERASURES.insert(), [entry._asdict() for entry in new.entries])
            for ids, times in _PERSONAL:
                users = db.scalars(sql.select(ids).where(ids.is_not(None)).distinct()).all()
                for part in _in_parts([user for user in users if user in new], size=100):
                    theirs = ((ids == user) & (times <= new.instant(user)) for user in part)
                    db.execute(ids.table.delete().where(sql.or_(*theirs)))

    @contextmanager
    def admitting(self, users: Collection[str]) -> Iterator[tuple[sql.Connection, OwnerOf]]:
        """Lock the store to add rows of some users, and tell under which id to store each row."""
        with self.transaction() as db:
            db.execute(STATE.update().values(one=STATE.c.one))  # which takes no number
            erasures, merges = self._current_erasures(db), _merges_of(db, users)

            def owner_of(user: str, time: int) -> str | None:
                owner = merges.owner(user, time)
                is_erased = erasures and time <= max(map(erasures.instant, {user, owner}))
                return None if is_erased else owner

            yield db, owner_of

    def _current_erasures(self, db: sql.Connection) -> Erasures:
        count = db.execute(sql.select(STATE.c.erasures)).scalar_one()
        if count != self._erasures[0]:
            self._erasures = count, Erasures.of(db.execute(ERASURES.select()))
        return self._erasures[1]

    def _rows(self, table: sql.Table, after: int, through: int) -> Iterator[Any]:
        while after < through:
            chosen = table.select().where(table.c.number.between(after + 1, through))
            with self.transaction() as db:
                rows = db.execute(chosen.order_by(table.c.number).limit(_ROWS_IN_A_READ)).all()
            yield from rows
            after = rows[-1].number if len(rows) == _ROWS_IN_A_READ else through

    @contextmanager
    def transaction(self) -> Iterator[sql.Connection]:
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


def _hand_over(db: sql.Connection, number: int, merge: Merge, erased_until: int) -> None:
    """Store a merge, and move the guest's rows, less those that the customer's erasure covers."""
    db.execute(MERGES.insert().values((number, *merge)))
    for table in (EVENTS, LISTS):
        guests = table.c.user_id.in_(spellings(merge.guest)) & (table.c.time <= merge.instant)
        db.execute(table.delete().where(guests, table.c.time <= erased_until))
        db.execute(table.update().where(guests).values(user_id=merge.customer))


def _merges_of(db: sql.Connection, users: Collection[str]) -> Merges:
    """Read the merges of some users, and of those whom they were merged into."""
    merges, asked = list[Merge](), set[str]()
    while unasked := {each for user in users for each in spellings(user)} - asked:
        found = [Merge(*row[1:]) for row in _having(db, MERGES.c.guest_id, list(unasked))]
        merges, asked, users = merges + found, asked | unasked, [each.customer for each in found]
    return Merges(merges)


def _as_event(row: Any, identity: str) -> PostedEvent:
    number, *cells, rejects, key, value = row
    event = PostedEvent._make((*cells, bool(rejects), key, value))
    return event if key else event._replace(key=event.key_from_id() or key_of(identity, number))


def _in_parts(values: list[Any], size: int = _VALUES_IN_A_QUERY) -> Iterator[list[Any]]:
    return (values[start : start + size] for start in range(0, len(values), size))


def _having(db: sql.Connection, column: sql.Column, values: list[Any]) -> list[Any]:
    """Select the rows that have one of the values in a column."""
    if db.dialect.name == "postgresql":  # one array is far quicker to send than many values
        given = sql.literal(values, sql.ARRAY(column.type))
        return list(db.execute(column.table.select().where(column == sql.any_(given))))
    queries = (column.table.select().where(column.in_(part)) for part in _in_parts(values))
    return [row for query in queries for row in db.execute(query)]


def _as_items(rows: list[Any]) -> PostedItems:
    items: PostedItems = {}
    for row in rows:
        times = json.loads(row.times or "{}")
        texts = json.loads(row.features)
        items[row.item_id] = {name: Cell(text, times.get(name, 0)) for name, text in texts.items()}
    return items
