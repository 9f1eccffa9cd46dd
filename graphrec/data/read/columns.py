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

_USERS = "customer|client|member|reviewer|visitor|buyer|shopper|reader"
_ITEMS = "product|movie|article|artist|track|song|book|business|game|video"
_ID = "(id|idx|code|no|number|key)"

# For each role, patterns of names without case or punctuation. The first that matches wins.
USUAL_NAMES = {
    "user": (
        f"users?|(user|account|{_USERS}){_ID}",
        f"{_USERS}|customers|uid|username|customername",
    ),
    "item": (
        "parentasin",
        f"items?|(item|{_ITEMS}){_ID}|stockcode",
        "asin|sku|isbn|iid",
        f"{_ITEMS}|products|itemname|productname",
    ),
    "time": (
        "timestamp|unixreviewtime|unixtime|ts",
        "datetime|createdat|eventtime|(invoice|order|purchase|transaction)date",
        "(event|review)?date|(order|purchase)time",
        "time",
    ),
    "rating": ("rating|overall|stars", "score|weight|plays|playcount"),
    "quantity": (
        "quantity|qty",
        "(lineitem|item|product)quantity|quantityordered",
        *("orderquantity", "orderqty", "qtyordered", "quantitypurchased"),
        *("quantitysold", "qtysold", "unitssold", "units"),
    ),
    "title": ("(movie|item|product)?title", "(item|product|lineitem)name", "name", "description"),
    "event": ("event(type|name)?|(action|behavior)(type)?", "type"),
}
# Exports' names, such as `Lineitem sku`. They count only where the table must have that role.
_USUAL_ENDINGS = {"user": (".*email", ".*emailaddress"), "item": (".*sku", ".*itemname")}
BASKET_NAMES = re.compile(
    f"(invoice|order|basket|cart|session|transaction|receipt|checkout|visit)({_ID}|ref|name)?"
)
INDEX_NAMES = ("", "index", "Unnamed: 0")  # what pandas calls its row numbers
ONE_ID, BOTH_IDS = 10, 20  # the `header_score` of a row that names one required column, and two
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
    """The roles, such as `user` and `time`, for which a reader is to find columns."""

    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    named: dict[str, str] = field(default_factory=dict)  # by the user: a name, or a position from 1
    keyed: bool = False  # it is a table about ids, which come first if there is no header
    context: tuple[str, ...] | None = None  # other columns that it must have, such as features

    @classmethod
    def for_log(cls, options: DataOptions) -> Self:
        optional = ["rating", "quantity", "weight", "label", "basket"]
        if not options.ignores_times:
            optional.append("time")
        if not options.ignores_kinds:
            optional.append("event")
        return cls(("user", "item"), tuple(optional), _named_columns(options))

    @classmethod
    def for_clicks(cls, options: DataOptions, context: tuple[str, ...] | None) -> Self:
        """Describe labelled rows. An unused rating or time is found too, and is then no feature."""
        named, label = _named_columns(options), "rating"
        if "label" in named or options.positive_from == -math.inf:
            named, label = {"label": "label"} | named, "label"
        optional = tuple(role for role in _CLICK_ROLES if role != label)
        return cls((label,), optional, named, context=context)

    @classmethod
    def for_ids(cls, side: str, in_log: str) -> Self:
        """Describe a table about users or items, whose ids the log has in its column `in_log`."""
        return cls((side,), keyed=True, context=(in_log or side, "id"))

    @property
    def roles(self) -> tuple[str, ...]:
        return (*self.required, *self.optional)

    @property
    def is_log(self) -> bool:
        """Whether the table holds interactions, so that a column without a role is not used."""
        return self.required == ("user", "item") and self.context is None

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
        searches = [(pattern, plains) for pattern in usual]
        if role in self.required or role == "time":  # nested, as in `properties.product_id`
            last_parts = [plain(name.rpartition(".")[2]) for name in names]
            searches += [(pattern, last_parts) for pattern in usual]
        if role in self.required:
            searches += [(pattern, plains) for pattern in _USUAL_ENDINGS.get(role, ())]

        tiers, seen = [], set[int]()
        for pattern, spellings in searches:
            fits = re.compile(pattern).fullmatch
            found = [n for n, name in enumerate(spellings) if fits(name) and n not in seen]
            nouns = [n for n in found if f"{spellings[n]}id" in spellings]  # rank below their ids
            tiers += [[n for n in found if n not in nouns], nouns]
            seen.update(found)
        return list(filter(None, tiers))

    def matches(self, role: str, names: Sequence[str]) -> list[int]:
        """List the positions of the names that fit a role best."""
        return next(iter(self.candidates(role, names)), [])

    def places(self, role: str, names: Sequence[str]) -> list[int]:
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
        if self.is_log and role in self.required and not given and len(names) > 2:
            cure += f". If it has a column for each item, give {option('format', 'wide')}"
        return GraphrecError(f"{source} has no {absent}, only {present}. {cure}.")

    def header_score(self, cells: Sequence[str]) -> int:
        """Rate how much a row looks like the header: `ONE_ID` a required role, and 1 another."""
        by_name = replace(self, named={r: n for r, n in self.named.items() if not n.isdecimal()})
        telling = self.required or ("user", "item")
        roles = [role for role in self.roles if by_name.matches(role, cells)]
        if not {"user", "item"} <= set(roles):  # alone, a cell such as `email` may well be data
            roles = [role for role in roles if replace(by_name, required=()).matches(role, cells)]
        score = sum(ONE_ID if role in telling else 1 for role in roles)
        score += ONE_ID * len(set(map(plain, self.context or ())) & set(map(plain, cells)))
        return score or ONE_ID * are_placeholders(cells)


def _named_columns(options: DataOptions) -> dict[str, str]:
    """By role, the column that the user chose. `none` chooses no time, weight or event."""
    names = {r: getattr(options, f"{r}_col") for r in (*_CLICK_ROLES, "label", "event", "basket")}
    declined = [role for role in ("time", "weight", "event") if names[role].lower() == "none"]
    return {role: name for role, name in names.items() if name and role not in declined}
