"""The users and the items that a run answers for, found by the caller's own ids."""

import copy
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from graphrec.core.features.values import id_text
from graphrec.core.ids import own_spelling, with_aliases
from graphrec.data.schema.item_files import listed_items, read_titles
from graphrec.errors import GraphrecError, UsageError
from graphrec.serving.notes import warn_of_unknown
from graphrec.store.contents import Contents

Id = str | int
Ids = Id | Path | Iterable[Id]


class UnknownId(GraphrecError):
    """The run has no such user or item."""


class Catalogue:
    """Turns ids into the model's numbers.

    Attributes:
        items: The id of each item's number, as an array of objects.
        exact_items: The number of each item, by its id as the run spells it.
        item_numbers: The same, in which `7` also finds `7.0`.
        tie_order: The items in the order that breaks ties, or None if that is their own.
    """

    def __init__(self, contents: Contents) -> None:
        self.contents, self.users = contents, contents.seen.users.text
        self.items = contents.seen.items.text.to_numpy(object)
        self.exact_items = {item: n for n, item in enumerate(self.items)}
        self.item_numbers = with_aliases(self.exact_items)
        self.tie_order = None if contents.tie_order is None else contents.tie_order.numpy()

    def with_items(self, ids: list[str]) -> Self:
        """Add items after the run's own. They lose all ties."""
        longer, numbers = copy.copy(self), len(self.items) + np.arange(len(ids))
        longer.items = np.append(self.items, np.array(ids, object))
        added = dict(zip(ids, numbers.tolist(), strict=True))
        longer.exact_items, longer.item_numbers = (
            self.exact_items | added,
            self.item_numbers | added,
        )
        if self.tie_order is not None:
            longer.tie_order = np.append(self.tie_order, numbers)
        return longer

    @cached_property
    def user_numbers(self) -> dict[str, int]:
        """Users with no interactions, such as a matrix's empty rows, count as unknown."""
        degrees = self.contents.seen.graph().user_degrees().tolist()
        exact = {user: n for n, user in enumerate(self.users.tolist()) if degrees[n]}
        numbers, erasures = with_aliases(exact), self.contents.erasures
        for alias in list(filter(erasures.tell_from_its_twin, numbers.keys() - exact.keys())):
            del numbers[alias]
        return numbers

    def own_user(self, user: str) -> str:
        """Spell a user's id as the run's log does."""
        own = own_spelling(user, self.exact_users)
        return user if own != user and self.contents.erasures.tell_from_its_twin(user) else own

    @cached_property
    def exact_users(self) -> frozenset[str]:
        """Every user of the run's log, as it spells them. The model may not know them all."""
        return frozenset(self.contents.seen.users.append(self.contents.log.rows.users).tolist())

    @cached_property
    def excluded(self) -> np.ndarray:
        """The items that the run excludes. Only an update in format 2 could bring one back."""
        return self.contents.policy.excludes(self.contents.seen.items.text).nonzero()[0]

    def everyone(self) -> list[str]:
        users, robots = self.contents.seen.users, self.contents.robots
        users = users if robots is None else users.append(robots.users)
        return users.text[~users.unlisted.numpy()].tolist()

    def find(self, kind: str, given: Id) -> int:
        """Return the number of a user or an item that must be known."""
        numbers = self.user_numbers if kind == "user" else self.item_numbers
        if (text := id_text(given)) not in numbers:
            raise UnknownId(
                f"This run has no {kind} {text!r}: that {kind} has no interactions in it. Its ids "
                f"look like {next(iter(numbers))!r}."
            )
        return numbers[text]

    def known_items(self, given: Ids, role: str) -> list[int]:
        """Return the numbers of the items that are known, and warn of the others."""
        numbers, ids = self.item_numbers, id_texts(given)
        warn_of_unknown(
            f"items {role}", [item for item in ids if item not in numbers], "are ignored"
        )
        return [numbers[item] for item in ids if item in numbers]

    def listed(self, items: Ids, role: str, encoding: str) -> list[int]:
        """As `known_items`, for ids that may also be in a file."""
        ids = listed_items(items, self.item_numbers, encoding, self.column("item"))
        return self.known_items(ids, role)

    def column(self, side: str) -> str:
        """Name the training log's column of users or of items."""
        return self.contents.report["dataset"].get("reading", {}).get("columns", {}).get(side, "")

    def titles(self, given: Any, encoding: str) -> dict[str, str]:
        """Read a mapping, a table or a file of titles, and key them by the run's own ids."""
        numbers = self.item_numbers
        if not isinstance(given, Mapping | pd.Series):
            given = read_titles(given, encoding, self.column("item"), numbers, self.column("user"))
        known = ((numbers.get(id_text(item)), title) for item, title in given.items())
        titles = {self.items[number]: title for number, title in known if number is not None}
        if not titles:
            raise GraphrecError(
                f"The titles are of none of this run's items, whose ids look like "
                f"{self.items[0]!r}. Call their column of ids 'id'."
            )
        return titles


def id_texts(ids: Any) -> list[str]:
    """Spell one id, or several, as a list of texts."""
    if isinstance(ids, pd.DataFrame):
        raise UsageError("Give one column of the DataFrame as the ids, such as frame['item'].")
    several = isinstance(ids, Iterable) and not isinstance(ids, str)
    return [id_text(each) for each in (ids if several else [ids])]
