"""Finding the columns of a table by their usual names, or by the user's flags."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from graphrec.errors import GraphrecError
from graphrec.settings.data import DataOptions


def _with_ids(nouns: str) -> tuple[str, str]:
    """Names that say that they are ids, then the bare nouns."""
    endings = ("id", "idx", "code", "no", "number", "key")
    ids = " ".join(noun + ending for noun in nouns.split() for ending in endings)
    return ids, " ".join(f"{noun} {noun}s" for noun in nouns.split())


# For each role, names in tiers, without case or punctuation. The first tier that matches wins.
USUAL_NAMES = {
    "user": (
        *_with_ids("user customer client member reviewer visitor buyer shopper account reader"),
        "uid username customername",
    ),
    "item": (
        "parentasin",
        *_with_ids("item product movie stock article artist track song book business game video"),
        "iid asin sku isbn itemname productname",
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
    "label": (),
}
_FLAGS = {role: f"--{role}-col" for role in ("user", "item", "time", "rating", "label")}


def plain(name: str) -> str:
    """`Customer Id`, `customer_id` and RecBole's `customer_id:token` are one name."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name.strip().casefold())


@dataclass(frozen=True)
class Wanted:
    """The roles that a table must fill and those that it may, with any columns that were named."""

    required: tuple[str, ...]
    optional: tuple[str, ...]
    named: dict[str, str]

    @classmethod
    def for_log(cls, options: DataOptions, timed: bool) -> Self:
        named = {role: name for role in _FLAGS if (name := getattr(options, f"{role}_col"))}
        optional = ["rating", "quantity", "label"]
        if timed and options.time_col.lower() != "none":
            optional.append("time")
        return cls(("user", "item"), tuple(optional), named)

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
        for tier in USUAL_NAMES[role]:
            if found := [n for n, name in enumerate(plains) if name in tier.split()]:
                return found
        return []

    def header_score(self, cells: Sequence[str]) -> int:
        """How much a row looks like this table's header: required roles count most."""
        roles = [r for r in (*self.required, *self.optional) if self.position(r) is None]
        return sum(10 if r in self.required else 1 for r in roles if self.matches(r, cells))

    def locate(self, names: Sequence[str], source: str) -> dict[str, int]:
        """The position of each role's column. Doubt is an error that names the flag."""
        found: dict[str, int] = {}
        listed = ", ".join(map(repr, names[:30]))
        for role in sorted((*self.required, *self.optional), key=lambda r: r not in self.named):
            given, flag = self.named.get(role), _FLAGS.get(role)
            places = self.matches(role, names)
            if not places and self.position(role) in range(len(names)):
                places = [int(self.named[role]) - 1]
            if not given:
                places = [place for place in places if place not in found.values()]
            cure = f"Choose with {flag}." if flag else f"Call it {role!r}."
            if len(places) > 1:
                rivals = " and ".join(f"{names[place]!r} (column {place + 1})" for place in places)
                raise GraphrecError(f"In {source}, the {role} could be {rivals}. {cure}")
            if places:
                found[role] = places[0]
            elif given or role in self.required:
                missing = f"column {given!r}" if given else f"{role} column under a usual name"
                raise GraphrecError(f"{source} has no {missing}, only {listed}. {cure}")
        if "user" in found and found["user"] == found["item"]:
            raise GraphrecError("--user-col and --item-col name the same column.")
        return found
