"""What the names of a table's columns, and the user's options, say about each column's role.

Names only suggest. `data.schema.roles` checks them against what the columns hold.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from graphrec.core.features.values import plain
from graphrec.errors import GraphrecError, option
from graphrec.settings.data import DataOptions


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
}
# Endings that exports use, as in `Lineitem sku`. They come after the usual names, and count only
# where the table must have that role.
_USUAL_ENDINGS = {"user": ("email", "emailaddress"), "item": ("sku", "itemname")}
INDEX_NAMES = ("", "index", "Unnamed: 0")  # what pandas calls its row numbers
_CLICK_ROLES = ("user", "item", "time", "rating", "weight")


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


@dataclass(frozen=True)
class ColumnSpec:
    """The roles, such as `user` and `time`, for which a reader is to find columns.

    Attributes:
        required: The roles that the table must have.
        optional: Those that it may have.
        named: By role, the column that the user chose: a name, or a position from 1.
        keyed: Whether it is a table about ids, which come first if there is no header.
        context: Other columns that it must have, such as those that a model was trained on.
    """

    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    named: dict[str, str] = field(default_factory=dict)
    keyed: bool = False
    context: tuple[str, ...] | None = None

    @classmethod
    def for_log(cls, options: DataOptions) -> Self:
        """Describe a log with a user and an item in each row."""
        optional = ["rating", "quantity", "weight", "label", "basket"]
        if not options.ignores_times:
            optional.append("time")
        if not options.ignores_kinds:
            optional.append("event")
        return cls(("user", "item"), tuple(optional), _named_columns(options))

    @classmethod
    def for_clicks(cls, options: DataOptions, label: bool, context: tuple[str, ...] | None) -> Self:
        """Describe rows for a click model, with or without their `label`.

        The rating and the time are looked for even if they go unused, to keep them from becoming
        features.
        """
        named = _named_columns(options)
        source = "label" if "label" in named or options.positive_from == -math.inf else "rating"
        if label and source == "label":
            named.setdefault("label", "label")
        required = (source,) if label else ()
        optional = tuple(role for role in _CLICK_ROLES if role not in required)
        return cls(required, optional, named, context=context)

    @classmethod
    def for_ids(cls, side: str, in_log: str) -> Self:
        """Describe a table about users or items, whose ids the log has in its column `in_log`."""
        return cls((side,), keyed=True, context=(in_log or side, "id"))

    @property
    def roles(self) -> tuple[str, ...]:
        return (*self.required, *self.optional)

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
        usual = USUAL_NAMES.get(role, ())
        if role == "rating" and self.required == ("label",):
            usual = usual[:1]  # beside a label, `weight` or `score` is a feature like any other
        tiers = _tiers(usual, plains)
        if role in self.required or role == "time":  # nested, as in `properties.product_id`
            tiers += _tiers(usual, [plain(name.rpartition(".")[2]) for name in names])
        for ending in _USUAL_ENDINGS.get(role, ()) if role in self.required else ():
            tiers.append([n for n, name in enumerate(plains) if name.endswith(ending)])
        return _without_repeats(tiers)

    def matches(self, role: str, names: Sequence[str]) -> list[int]:
        """List the positions of the names that fit a role best."""
        return next(iter(self.candidates(role, names)), [])

    def best_places(self, role: str, names: Sequence[str]) -> list[int]:
        """As `matches`, but a number that names no column counts as a position."""
        by_position = [n for n in range(len(names)) if n == self.position(role)]
        return self.matches(role, names) or by_position

    def question(
        self, role: str, places: list[int], names: Sequence[str], source: str
    ) -> GraphrecError:
        """Make the error for a role that no column fits, or that several `places` do."""
        cure = f"Choose with {option(f'{role}_col')}"
        if role == "time":
            cure += f", or pass {option('time_col', 'none')}"
        elif role == "quantity":
            cure = "Rename all but one"
        if places:
            rivals = " or ".join(f"{names[n]!r} (column {n + 1})" for n in places[:10])
            return GraphrecError(f"In {source}, the {role} could be {rivals}. {cure}.")
        given = self.named.get(role)
        absent = f"column {given!r}" if given else f"{role} column under a usual name"
        present = ", ".join(map(repr, names[:30]))
        return GraphrecError(f"{source} has no {absent}, only {present}. {cure}.")

    def header_score(self, cells: Sequence[str]) -> int:
        """Rate how much a row looks like the table's header: 10 a required role, 1 another."""
        by_name = replace(self, named={r: n for r, n in self.named.items() if not n.isdecimal()})
        telling = self.required or ("user", "item")
        roles = [role for role in self.roles if by_name.matches(role, cells)]
        if not {"user", "item"} <= set(roles):  # alone, a cell such as `email` may well be data
            roles = [role for role in roles if replace(by_name, required=()).matches(role, cells)]
        score = sum(10 if role in telling else 1 for role in roles)
        score += 10 * len(set(map(plain, self.context or ())) & set(map(plain, cells)))
        return score or 10 * are_placeholders(cells)


def _named_columns(options: DataOptions) -> dict[str, str]:
    """By role, the column that the user chose. `none` chooses no time, weight or event."""
    names = {r: getattr(options, f"{r}_col") for r in (*_CLICK_ROLES, "label", "event", "basket")}
    declined = [role for role in ("time", "weight", "event") if names[role].lower() == "none"]
    return {role: name for role, name in names.items() if name and role not in declined}


def _tiers(usual: Sequence[str], names: list[str]) -> list[list[int]]:
    """Find each tier's names. A noun such as `item` ranks below an `item_id` beside it."""
    tiers = []
    for tier in map(str.split, usual):
        found = [n for n, name in enumerate(names) if name in tier]
        tiers += [[n for n in found if f"{names[n]}id" not in names], found]
    return tiers


def _without_repeats(tiers: list[list[int]]) -> list[list[int]]:
    """Keep each position only in its best tier, and drop the tiers that are then empty."""
    kept, seen = [], set[int]()
    for tier in tiers:
        if new := [n for n in tier if n not in seen]:
            kept.append(new)
            seen.update(new)
    return kept
