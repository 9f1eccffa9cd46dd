"""The lists that a server has recorded. They are in the event store, and no model learns them."""

import json
import time
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import sqlalchemy as sql

from graphrec.core.clock import DAY
from graphrec.core.ids import spellings
from graphrec.store.event_store import EventStore
from graphrec.store.event_tables import LISTS

DAYS_KEPT = 90
_ROWS_AT_ONCE = 5000  # so that no post waits long for SQLite
_ROWS_IN_A_STATEMENT = 999 // len(LISTS.c)  # SQLite before 3.32 takes no more values


class ServedList(NamedTuple):
    """A list as it was served. The last three fields are None outside a split test."""

    time: int  # nanoseconds since 1970
    worker: int  # which tells it from another process's list of the same time
    user: str | None
    items: list[str]
    surface: str | None = None
    arm: str | None = None
    against: str | None = None
    share: float | None = None


class ServedLists:
    def __init__(self, store: EventStore) -> None:
        self._store = store

    def add(self, lists: Sequence[ServedList]) -> None:
        """Store lists under their present owners, less those that are here or are erased."""
        with self._store.admitting({each.user for each in lists if each.user}) as (db, owner_of):
            rows = []
            for each in lists:
                owner = each.user and owner_of(each.user, each.time)
                if owner or each.user is None:
                    rows.append((*each[:2], owner, json.dumps(each.items), *each[4:]))
            _insert(db, rows)

    def shown(self, user: str, since: int) -> set[str]:
        """Gather the items of a user's lists from an instant on."""
        theirs = LISTS.c.user_id.in_(spellings(user)) & (LISTS.c.time >= since)
        with self._store.transaction() as db:
            lists = db.scalars(sql.select(LISTS.c.item_ids).where(theirs).distinct()).all()
        return {item for items in lists for item in json.loads(items)}

    def users_among(self, users: Collection[str]) -> set[str]:
        """Find those of some users who have a list."""
        found = set[str]()
        with self._store.transaction() as db:
            for user in users:
                theirs = sql.exists().where(LISTS.c.user_id.in_(spellings(user)))
                found |= {user} if db.scalar(sql.select(theirs)) else set()
        return found

    def blocks(self, since: int) -> Iterator[Sequence[Any]]:
        """Yield the rows up to now in the order of time, with their items as JSON."""
        key, after = sql.tuple_(LISTS.c.time, LISTS.c.worker), (since, -1)
        with self._store.transaction() as db:
            last = db.scalar(sql.select(sql.func.max(LISTS.c.time)))
        while last is not None:
            later = LISTS.select().where(key > after, LISTS.c.time <= last)
            with self._store.transaction() as db:
                rows = db.execute(later.order_by(*key.clauses).limit(_ROWS_AT_ONCE)).all()
            if not rows:
                return
            yield rows
            after = rows[-1].time, rows[-1].worker

    def drop_expired(self) -> bool:
        """Delete some of the lists that are past their keeping. Return whether there were any."""
        expired = LISTS.c.time < time.time_ns() - DAYS_KEPT * DAY
        oldest = sql.select(LISTS.c.time).where(expired).order_by(LISTS.c.time)
        with self._store.transaction() as db:
            if times := db.scalars(oldest.limit(_ROWS_AT_ONCE)).all():
                db.execute(LISTS.delete().where(LISTS.c.time <= times[-1]))
        return bool(times)


def _insert(db: sql.Connection, rows: list[tuple[Any, ...]]) -> None:
    """Insert the new rows, many to a statement. One each would cost a server far more."""
    if db.dialect.name == "postgresql":
        names = LISTS.c.keys()
        records = json.dumps([dict(zip(names, row, strict=True)) for row in rows])
        given = f"SELECT * FROM json_populate_recordset(NULL::{LISTS.name}, %s)"
        db.exec_driver_sql(f"INSERT INTO {LISTS.name} {given} ON CONFLICT DO NOTHING", (records,))
        return
    for start in range(0, len(rows), _ROWS_IN_A_STATEMENT):
        part = rows[start : start + _ROWS_IN_A_STATEMENT]
        places = ", ".join([f"({', '.join('?' * len(LISTS.c))})"] * len(part))
        statement = f"INSERT OR IGNORE INTO {LISTS.name} VALUES {places}"
        db.exec_driver_sql(statement, tuple(chain.from_iterable(part)))
