"""Finding the columns of a table by their usual names, or by the user's options."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from graphrec.core.features.values import plain
from graphrec.errors import GraphrecError, option
from graphrec.settings.data import DataOptions

logger = logging.getLogger(__name__)


def _ids_of(nouns: str) -> str:
    endings = ("id", "idx", "code", "no", "number", "key")
    return " ".join(noun + ending for noun in nouns.split() for ending in endings)


_USERS = "customer client member reviewer visitor buyer shopper reader"
_ITEMS = "product movie article artist track song book business game video"

# For each role, names in tiers, without case or punctuation. The first tier that matches wins.
USUAL_NAMES = {
    "user": (
        f"user users {_ids_of('user account ' + _USERS)}",
        f"{_USERS} customers uid username customername",
    ),
    "item": (
        "parentasin",
        f"item items {_ids_of('item ' + _ITEMS)} stockcode",
        "asin sku isbn iid",
        f"{_ITEMS} products itemname productname",
    ),
    "time": (
        "timestamp unixreviewtime unixtime ts",
        "datetime createdat eventtime invoicedate orderdate purchasedate transactiondate",
        "date eventdate reviewdate ordertime purchasetime",
        "time",
    ),
    "rating": ("rating overall stars", "score weight plays playcount"),
    "quantity": ("quantity qty",),
    "title": (
        "title movietitle itemtitle producttitle",
        "name itemname productname",
        "description",
    ),
    "weight": (),
    "label": (),
}
_NAMED_ROLES = ("user", "item", "time", "rating", "weight", "label")


def _named(options: DataOptions) -> dict[str, str]:
    names = {role: getattr(options, f"{role}_col") for role in _NAMED_ROLES}
    return {role: name for role, name in names.items() if name and (role, name) != ("time", "none")}


@dataclass(frozen=True)
class Wanted:
    """The roles that a table must fill and those that it may, with any columns that were named."""

    required: tuple[str, ...]
    optional: tuple[str, ...]
    named: dict[str, str]
    keyed: bool = False  # with no header, the first column is the id
    context: tuple[str, ...] | None = None  # other columns that a trained model needs
    needs_times: bool = True  # if not, times that are in doubt are left out with a warning

    @classmethod
    def for_log(cls, options: DataOptions) -> Self:
        optional = ["rating", "quantity", "weight", "label"]
        if options.time_col.lower() != "none":
            optional.append("time")
        return cls(("user", "item"), tuple(optional), _named(options))

    @classmethod
    def for_clicks(cls, options: DataOptions, label: bool, context: tuple[str, ...] | None) -> Self:
        """The rating and the time are found even if they go unused, so as not to be features."""
        named = _named(options)
        source = "label" if "label" in named or options.positive_from == -math.inf else "rating"
        if label and source == "label":
            named.setdefault("label", "label")
        required = (source,) if label else ()
        optional = tuple(r for r in _NAMED_ROLES[:-1] if r not in required)
        return cls(required, optional, named, context=context)

    @property
    def needs_every_column(self) -> bool:
        return self.required != ("user", "item") or self.context is not None

    def position(self, role: str) -> int | None:
        """The column's position from 0, if it was given as a number."""
        name = self.named.get(role, "")
        return int(name) - 1 if name.isdecimal() else None

    def matches(self, role: str, names: Sequence[str]) -> list[int]:
        """The positions of the names that fit a role best."""
        plains = [plain(name) for name in names]
        if given := self.named.get(role):
            exact = [n for n, name in enumerate(names) if name == given]
            return exact or [n for n, name in enumerate(plains) if name and name == plain(given)]
        # Beside a label, `weight` or `score` is a feature like any other.
        beside_label = role == "rating" and self.required == ("label",)
        for tier in USUAL_NAMES[role][: 1 if beside_label else None]:
            if found := [n for n, name in enumerate(plains) if name in tier.split()]:
                return [
                    n for n in found if f"{plains[n]}id" not in plains
                ] or found  # item_id, not item
        return []

    def header_score(self, cells: Sequence[str]) -> int:
        """How much a row looks like this table's header: required roles count most."""
        by_name = replace(self, named={r: n for r, n in self.named.items() if not n.isdecimal()})
        telling = self.required or ("user", "item")
        roles = [role for role in (*self.required, *self.optional) if by_name.matches(role, cells)]
        score = sum(10 if role in telling else 1 for role in roles)
        return score + 10 * len(set(map(plain, self.context or ())) & set(map(plain, cells)))

    def locate(self, names: Sequence[str], source: str) -> dict[str, int]:
        """The position of each role's column. Doubt is an error that names the option."""
        found: dict[str, int] = {}
        listed = ", ".join(map(repr, names[:30]))
        for role in sorted((*self.required, *self.optional), key=lambda r: r not in self.named):
            given = self.named.get(role)
            places = self.matches(role, names)
            if not places and self.position(role) in range(len(names)):
                places = [int(self.named[role]) - 1]
            if not given:
                places = [place for place in places if place not in found.values()]
            cure = f"Choose with {option(f'{role}_col')}."
            cure = cure if role in _NAMED_ROLES else f"Call it {role!r}."
            if len(places) > 1:
                rivals = " and ".join(f"{names[place]!r} (column {place + 1})" for place in places)
                doubt = f"In {source}, the {role} could be {rivals}. {cure}"
                if role != "time" or self.needs_times:
                    raise GraphrecError(doubt)
                logger.warning("%s Going on without times.", doubt)
            elif places:
                found[role] = places[0]
            elif given or role in self.required:
                missing = f"column {given!r}" if given else f"{role} column under a usual name"
                raise GraphrecError(f"{source} has no {missing}, only {listed}. {cure}")
        if "user" in found and found["user"] == found.get("item"):
            raise GraphrecError(
                f"{option('user_col')} and {option('item_col')} name the same column."
            )
        return found


def key_column(names: Sequence[str], side: str, in_log: str) -> int:
    """Where a table about users or items has its ids.

    That is the column named as in the log, or `id`, or one whose name says that it holds this
    side's ids, or else the first.
    """
    plains = [plain(name) for name in names]
    surely_ids = [name for tier in USUAL_NAMES[side][:-1] for name in tier.split()]
    for candidates in ([plain(in_log)], ["id"], surely_ids):
        if found := [place for place, name in enumerate(plains) if name and name in candidates]:
            return found[0]
    return 0
