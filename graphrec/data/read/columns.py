"""What the names of a table's columns, and the user's options, say about each column's role.

Names only suggest. `data.logs.roles` checks them against what the columns hold.
"""

import logging
import math
import re
from collections.abc import Callable, Sequence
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
_OTHER_QUANTITIES = (
    "orderquantity orderqty qtyordered quantitypurchased quantitysold qtysold unitssold units"
)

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
    "quantity": (
        "quantity qty",
        "lineitemquantity itemquantity productquantity quantityordered",
        *_OTHER_QUANTITIES.split(),  # a tier each, as an export may have several
    ),
    "title": (
        "title movietitle itemtitle producttitle",
        "itemname productname lineitemname",
        "name",
        "description",
    ),
    "event": ("event eventtype eventname action actiontype behavior behaviortype", "type"),
    "basket": (),
    "weight": (),
    "label": (),
}
# Endings that shops' exports use, as in `Lineitem sku`. They come after the usual names, and
# count only where the table must have that role.
_LAST_RESORTS = {"user": ("email", "emailaddress"), "item": ("sku", "itemname")}
INDEX_NAMES = ("", "index", "Unnamed: 0")  # what pandas calls its row numbers
_OF_CLICKS = ("user", "item", "time", "rating", "weight")
_NAMED_ROLES = (*_OF_CLICKS, "label", "event", "basket")


def _named(options: DataOptions) -> dict[str, str]:
    names = {role: getattr(options, f"{role}_col") for role in _NAMED_ROLES}
    if options.ignores_times:
        del names["time"]
    if options.ignores_weights:
        del names["weight"]
    if options.ignores_kinds:
        del names["event"]
    return {role: name for role, name in names.items() if name}


def are_placeholders(cells: Sequence[str]) -> bool:
    """Tell whether a row is the header that pandas, R or Spark make up, such as `,0,1,2`.

    Bare numbers count only after the blank, or the like, that stands above the row numbers.
    """
    indexed = len(cells) > 0 and cells[0] in INDEX_NAMES
    names = list(cells[1:] if indexed else cells)
    first = len(names) > 1 and re.fullmatch(r"(V|_c|[Cc]olumn[ _]?|)([01])", names[0])
    if not first or not (indexed or first[1]):
        return False
    return names == [f"{first[1]}{int(first[2]) + step}" for step in range(len(names))]


# Given a role, its candidates in tiers and the roles found so far, it returns the best positions.
Judge = Callable[[str, list[list[int]], dict[str, int]], list[int]]


@dataclass(frozen=True)
class ColumnSpec:
    """The roles, such as `user` and `time`, for which a reader is to find columns.

    Attributes:
        required: The roles that the table must have.
        optional: Those that it may have.
        named: By role, the column that the user chose: a name, or a position from 1.
        keyed: Whether it is a table about ids, which come first if there is no header.
        context: Other columns that it must have, such as those that a model was trained on.
        needs_times: If false, times that are in doubt give a warning and not an error.
        may_lack: The named roles that the table need not have.
        later: Whether it continues a log, and so may be of one instant or one class.
        counts_units: Whether that log has quantities, so that a 0 means nothing was bought.
    """

    required: tuple[str, ...]
    optional: tuple[str, ...]
    named: dict[str, str]
    keyed: bool = False
    context: tuple[str, ...] | None = None
    needs_times: bool = True
    may_lack: tuple[str, ...] = ()
    later: bool = False
    counts_units: bool = False

    @classmethod
    def for_log(cls, options: DataOptions) -> Self:
        """Describe a log with a user and an item in each row."""
        optional = ["rating", "quantity", "weight", "label"]
        if not options.ignores_times:
            optional.append("time")
        optional += ["event"] * (not options.ignores_kinds)
        optional += ["basket"] * bool(options.basket_col)
        return cls(("user", "item"), tuple(optional), _named(options))

    @classmethod
    def for_clicks(cls, options: DataOptions, label: bool, context: tuple[str, ...] | None) -> Self:
        """Describe rows for a click model, with or without their `label`.

        The rating and the time are looked for even if they go unused, to keep them from becoming
        features.
        """
        named = _named(options)
        source = "label" if "label" in named or options.positive_from == -math.inf else "rating"
        if label and source == "label":
            named.setdefault("label", "label")
        required = (source,) if label else ()
        optional = tuple(r for r in _OF_CLICKS if r not in required)
        return cls(required, optional, named, context=context)

    @property
    def needs_every_column(self) -> bool:
        """Whether the columns without a role are used too, as features or titles."""
        return self.required != ("user", "item") or self.context is not None

    def position(self, role: str) -> int | None:
        """Return the position from 0 of a role's column, if the user gave it as a number."""
        name = self.named.get(role, "")
        return int(name) - 1 if name.isdecimal() else None

    def candidates(self, role: str, names: Sequence[str]) -> list[list[int]]:
        """List the positions of the names that fit a role, in tiers from the best fit down."""
        plains = [plain(name) for name in names]
        if given := self.named.get(role):
            exact = [n for n, name in enumerate(names) if name == given]
            found = exact or [n for n, name in enumerate(plains) if name and name == plain(given)]
            return [found] if found else []
        # Beside a label, `weight` or `score` is a feature like any other.
        beside_label = role == "rating" and self.required == ("label",)
        tiers = []
        for usual in map(str.split, USUAL_NAMES[role][: 1 if beside_label else None]):
            found = [n for n, name in enumerate(plains) if name in usual]
            nouns = [n for n in found if f"{plains[n]}id" in plains]  # `item` beside `item_id`
            tiers += [[n for n in found if n not in nouns], nouns]
        for ending in _LAST_RESORTS.get(role, ()) if role in self.required else ():
            earlier = {n for tier in tiers for n in tier}
            tiers.append(
                [n for n, p in enumerate(plains) if p.endswith(ending) and n not in earlier]
            )
        return [tier for tier in tiers if tier]

    def matches(self, role: str, names: Sequence[str]) -> list[int]:
        """List the positions of the names that fit a role best."""
        return next(iter(self.candidates(role, names)), [])

    def header_score(self, cells: Sequence[str]) -> int:
        """Rate how much a row looks like the table's header: 10 a required role, 1 another."""
        by_name = replace(self, named={r: n for r, n in self.named.items() if not n.isdecimal()})
        telling = self.required or ("user", "item")
        roles = [role for role in (*self.required, *self.optional) if by_name.matches(role, cells)]
        if not {"user", "item"} <= set(roles):  # alone, a cell such as `email` may well be data
            roles = [role for role in roles if replace(by_name, required=()).matches(role, cells)]
        score = sum(10 if role in telling else 1 for role in roles)
        score += 10 * len(set(map(plain, self.context or ())) & set(map(plain, cells)))
        return score or 10 * are_placeholders(cells)

    def locate(
        self, names: Sequence[str], source: str, judge: Judge | None = None
    ) -> dict[str, int]:
        """Find the position of each role's column.

        Args:
            names: The names of the table's columns.
            source: What messages call the table.
            judge: Chooses among the candidates for a role that the user did not name. Without
                one, the best-fitting names win.

        Raises:
            GraphrecError: If a required or named column is absent, or two fit a role equally.
        """
        found: dict[str, int] = {}
        for role in sorted((*self.required, *self.optional), key=lambda r: r not in self.named):
            given, tiers = self.named.get(role), self.candidates(role, names)
            if not given:
                # A quantity tells returns from purchases even if it is the rating or weight too.
                shared = ("rating", "weight") if role == "quantity" else ()
                taken = {place for other, place in found.items() if other not in shared}
                tiers = [free for tier in tiers if (free := [n for n in tier if n not in taken])]
            places = judge(role, tiers, found) if judge and not given else next(iter(tiers), [])
            if not places and self.position(role) in range(len(names)):
                places = [int(self.named[role]) - 1]
            if len(places) == 1:
                found[role] = places[0]
            elif places or (given and role not in self.may_lack) or role in self.required:
                doubt = self._doubt(role, places, names, source)
                if role != "time" or given or self.needs_times:
                    raise GraphrecError(doubt)
                logger.warning("%s Going on without times.", doubt)
        if "user" in found and found["user"] == found.get("item"):
            raise GraphrecError(
                f"{option('user_col')} and {option('item_col')} name the same column."
            )
        return found

    def _doubt(self, role: str, places: list[int], names: Sequence[str], source: str) -> str:
        cure = f"Choose with {option(f'{role}_col')}"
        if role == "time":
            cure += f", or pass {option('time_col', 'none')}"
        elif role not in (*_NAMED_ROLES, "title"):
            cure = "Rename all but one" if places else f"Call it {role!r}"
        if places:
            rivals = " or ".join(f"{names[place]!r} (column {place + 1})" for place in places[:10])
            return f"In {source}, the {role} could be {rivals}. {cure}."
        given = self.named.get(role)
        missing = f"column {given!r}" if given else f"{role} column under a usual name"
        return f"{source} has no {missing}, only {', '.join(map(repr, names[:30]))}. {cure}."


def key_columns(names: Sequence[str], side: str, in_log: str) -> list[int]:
    """List the columns of a table about users or items whose names say that they hold its ids.

    First comes the column named `in_log`, as the log's is, then `id`, then others such as `sku`.
    """
    plains = [plain(name) for name in names]
    surely_ids = [name for tier in USUAL_NAMES[side][:-1] for name in tier.split()]
    tiers = ([plain(in_log)], ["id"], surely_ids)
    found = (n for tier in tiers for n, name in enumerate(plains) if name and name in tier)
    return list(dict.fromkeys(found))
