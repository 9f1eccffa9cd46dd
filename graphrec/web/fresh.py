"""The posted events that a run has not learned, arranged for its users' next answers."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from graphrec.core.ids import own_spelling
from graphrec.data import overlap
from graphrec.serving.recommender import Event
from graphrec.store.posted import PostedEvent, as_ledger
from graphrec.web.shelf import Shelf


class Admitted(NamedTuple):
    """A post that the run's intake has let in, with its ids as the run spells them."""

    user: str
    item: str
    time: int
    weight: float
    rejects: bool


def admitted(posts: Sequence[PostedEvent], shelf: Shelf) -> list[Admitted]:
    """Pass posts through the run's intake, as an update will, less those that an export had."""
    if not posts:
        return []
    contents, catalogue = shelf.contents, shelf.run._recommender.catalogue
    ledger = contents.policy.admit(as_ledger(posts))[0]
    end = contents.end_of_exports
    if (ledger.rows.columns["time"] < end).any():
        log = contents.log
        numbered = replace(ledger, rows=ledger.rows.spelled_like(log.rows).numbered_like(log.rows))
        ledger = ledger.select(
            ~overlap.posted_after_their_export(numbered, log, end, contents.policy)[0]
        )
    if contents.seen.weight is None:
        ledger = replace(ledger, rows=replace(ledger.rows, weight=None))
    rows = contents.policy.weighed(ledger.rows)
    users = [catalogue.own_user(user) for user in rows.users]
    items = [own_spelling(item, catalogue.exact_items) for item in rows.items]
    weights = [1.0] * len(rows) if rows.weight is None else rows.weight.tolist()
    times, rejects = rows.columns["time"].tolist(), ledger.rejects.tolist()
    cells = zip(rows.user.tolist(), rows.item.tolist(), times, weights, rejects, strict=True)
    return [Admitted._make((users[user], items[item], *rest)) for user, item, *rest in cells]


class FreshEvents:
    """Each user's admitted posts, in the order of their arrival."""

    def __init__(self, events: Iterable[Admitted] = ()) -> None:
        self.by_user: dict[str, list[Admitted]] = {}
        self.add(events)

    def add(self, events: Iterable[Admitted]) -> None:
        for event in events:
            self.by_user.setdefault(event.user, []).append(event)

    def of(self, user: str, shelf: Shelf) -> list[Event]:
        """List a user's events on the items that the run can offer."""
        catalogue = shelf.recommender.catalogue
        own = self.by_user.get(catalogue.own_user(user), ())
        numbers = catalogue.item_numbers
        return [Event(numbers[event.item], *event[2:]) for event in own if event.item in numbers]
