"""Choosing the columns of a log. Names suggest, and content decides.

A column of small counts is no item id, a row number is no user, and a column of dates is the time
whatever it is called. Where two readings stay plausible, the user is asked. A column that the user
names is never doubted.
"""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from graphrec.core.features.values import NO_VALUE, plain, texts
from graphrec.data.read.columns import INDEX_NAMES, ColumnSpec, are_placeholders
from graphrec.data.read.header import BY_POSITION
from graphrec.data.read.table import Table
from graphrec.data.schema.content import (
    are_counts,
    are_row_numbers,
    as_text,
    determines,
    holds_dates,
    is_blank,
    repeats,
    sample,
    thinned,
)
from graphrec.errors import GraphrecError, option
from graphrec.settings.data import DataOptions

logger = logging.getLogger(__name__)

_PLURALS = ("users", "customers", "items", "products")  # names for counts as well as for ids
_LINE_NUMBERS = ("item", "itemno", "itemnumber")  # names for an order's lines as well as for ids
_SAYS_ID = re.compile(r"(id|code|no|number|key)$")
_SAYS_ATTRIBUTE = re.compile(r"birth|born|dob|releas|publi|launch|signup|regist|join|since|expir")


def find_columns(
    table: Table, wanted: ColumnSpec, options: DataOptions, name: str, needs_times: bool = True
) -> dict[str, int]:
    """Find the position of each role's column, from the names and what the columns hold.

    Unless the caller `needs_times`, doubt about the time is only a warning.

    Raises:
        GraphrecError: If a column is missing, or two could fill a role. It names the option that
            settles the matter.
    """
    finder = _ColumnFinder(table, wanted, options, name)
    for role in sorted(wanted.roles, key=lambda role: role not in wanted.named):
        try:
            finder.find(role)
        except GraphrecError as doubt:
            if role != "time" or role in wanted.named or needs_times:
                raise
            logger.warning("%s Going on without times.", doubt)
    places = finder.found
    if "user" in places and places["user"] == places.get("item"):
        raise GraphrecError(f"{option('user_col')} and {option('item_col')} name the same column.")
    if options.time_format and "time" not in places and not options.ignores_times:
        logger.warning(
            "%s is not used, as %s shows no times. Name them with %s.",
            *(option("time_format"), name, option("time_col")),
        )
    return places


def columns_to_read(head: Table, wanted: ColumnSpec, options: DataOptions) -> list[int]:
    """List the columns that could play a part in a log, judging by a table's first rows."""
    suggested = _suggested(head.names, wanted)
    names = [plain(head.names[place]) for place in suggested]
    ids_in_doubt = any(name in _PLURALS or name.endswith("name") for name in names)
    ids_in_doubt |= not wanted.matches("item", head.names)
    if wanted.needs_every_column or ids_in_doubt or options.format == "wide":
        return list(head.frame)
    suggested |= {wanted.position(role) or 0 for role in wanted.named}

    def matters(place: int) -> bool:
        cells = sample(head.frame[place])
        may_be_label = len(set(cells)) <= 3 and all(len(cell) <= len("false") for cell in cells)
        return may_be_label or _are_recent(cells) or holds_dates(head, place, options.time_format)

    return [place for place in head.frame if place in suggested or matters(place)]


def _suggested(names: Sequence[str], wanted: ColumnSpec) -> set[int]:
    return {n for role in wanted.roles for tier in wanted.candidates(role, names) for n in tier}


def _are_recent(cells: list[str]) -> bool:
    """Tell whether all cells could be seconds, or finer units, since 1970 for days since 2001."""
    if not cells or not all(re.fullmatch(r"1\d{9}(\d{3}){0,3}(\.\d*)?", cell) for cell in cells):
        return False
    seconds = [int(cell[:10]) for cell in cells]
    return max(seconds) - min(seconds) >= 60


class _ColumnFinder:
    """Finds one role's column after another. Several columns that fit make a question."""

    def __init__(self, table: Table, wanted: ColumnSpec, options: DataOptions, source: str) -> None:
        self.table, self.wanted, self.options, self.source = table, wanted, options, source
        self.frame, self.names = table.frame, [plain(name) for name in table.names]
        self.found: dict[str, int] = {}

    def find(self, role: str) -> None:
        wanted, titles = self.wanted, self.table.names
        places = wanted.best_places(role, titles) if role in wanted.named else self._guessed(role)
        if len(places) == 1:
            self.found[role] = places[0]
        elif places or role in wanted.named or role in wanted.required:
            raise wanted.question(role, places, titles, self.source)

    def _guessed(self, role: str) -> list[int]:
        # A quantity tells returns from purchases even if it is the rating or the weight too.
        shared = ("rating", "weight") if role == "quantity" else ()
        taken = {place for other, place in self.found.items() if other not in shared}
        tiers = self.wanted.candidates(role, self.table.names)
        tiers = [free for tier in tiers if (free := [n for n in tier if n not in taken])]
        best = tiers[0] if tiers else []
        if role in ("user", "item") and best and not self.table.guess:
            places = self._holding_ids(role, tiers)
            doubted = role == "item" and role in self.wanted.required and len(places) == 1
            return places + self._unusual_item_columns(places[0]) if doubted else places
        if role == "time" and not self.options.ignores_times:
            return self._holding_times(best)
        if role == "event" and not (self.options.event_weight or self.options.reject):
            return best[:1]  # nobody asked for kinds, so two such columns are no error
        return best

    def _holding_ids(self, role: str, tiers: list[list[int]]) -> list[int]:
        """Take the best-named columns. Blanks, counts and row numbers give way to any others."""
        candidates = [n for tier in tiers for n in tier]
        if len(candidates) == 1:
            return candidates
        candidates = [n for n in candidates if not is_blank(self.frame[n])] or candidates
        candidates = [n for n in candidates if not self._is_count(n)] or candidates
        first, *others = candidates
        if are_row_numbers(self.frame[first]) and any(repeats(self.frame[n]) for n in others):
            title = self.table.names[first]
            logger.warning(
                "Column %r of %s counts up from row to row, so it is taken for row numbers. If it "
                "holds ids, pass %s.",
                *(title, self.source, option(f"{role}_col", title)),
            )
            first, *others = others
        # Small numbers under `item` may number an order's lines. Ids would each have one SKU.
        may_be_lines = self.names[first] in _LINE_NUMBERS and are_counts(self.frame[first])
        if may_be_lines and others and not determines(self.frame[first], self.frame[others[0]]):
            return [first, others[0]]
        best_tier = next(tier for tier in tiers if first in tier)
        return [first, *(n for n in others if n in best_tier)]

    def _is_count(self, place: int, most: int = 999) -> bool:
        return self.names[place] in _PLURALS and are_counts(self.frame[place], most)

    def _unusual_item_columns(self, place: int) -> list[int]:
        """Find columns with no usual name that may be the items, if these are names or counts."""
        items, taken = self.frame[place], _suggested(self.table.names, self.wanted)
        spare = {n: self.frame[n] for n in self.frame if n not in {*taken, *self.found.values()}}
        if self.names[place].endswith("name"):  # names get edited, and ids do not
            ids = [n for n in spare if _SAYS_ID.search(self.names[n]) and repeats(spare[n])]
            ids = [n for n in ids if determines(spare[n], items, share=0.5)]
            return [n for n in ids if determines(items, spare[n], share=0.5)]
        if self._is_count(place, most=20) and "users" not in self.names:
            codes = [n for n in spare if not (are_counts(spare[n]) or holds_dates(self.table, n))]
            return [n for n in codes if not (repeats(items) and determines(items, spare[n]))]
        return []

    def _holding_times(self, named: list[int]) -> list[int]:
        """Take the `named` columns if they hold dates, or else any that date the events."""
        table, options = self.table, self.options
        if dated := [n for n in named if holds_dates(table, n, options.time_format)]:
            return dated
        features = (*(self.wanted.context or ()), *options.ignore_cols, *options.categorical_cols)
        spare = [n for n in self.frame if n not in self.found.values()]
        spare = [n for n in spare if self.names[n] not in map(plain, features)]
        dated = [n for n in spare if holds_dates(table, n, options.time_format)]
        objections = {place: self._objection_to_time(place) for place in dated}
        usable = [place for place in dated if not objections[place]]
        if len(usable) > 1:
            usable = [n for n in usable if not self._is_fixed_by_ids(n)] or usable
        if usable or named:
            return usable or named
        for place in spare:
            if not _SAYS_ID.search(self.names[place]) and place not in dated:
                self._ask_about_seconds(place)
        for place in dated[:1]:
            logger.warning(
                "Column %r of %s holds dates, but is not taken as the time: %s. If it is the "
                "time, pass %s.",
                *(table.names[place], self.source, objections[place], self._as_time(place)),
            )
        return []

    def _ask_about_seconds(self, place: int) -> None:
        if _are_recent(sample(self.frame[place])) and not self._objection_to_time(place):
            raise GraphrecError(
                f"Column {self.table.names[place]!r} of {self.source} may hold times since 1970, "
                f"or other numbers. Pass {self._as_time(place)}, or {option('time_col', 'none')}."
            )

    def _as_time(self, place: int) -> str:
        return option("time_col", str(place + 1) if self.table.guess else self.table.names[place])

    def _ids(self) -> list[pd.Series]:
        return [self.frame[self.found[side]] for side in ("user", "item") if side in self.found]

    def _objection_to_time(self, place: int) -> str:
        """Say why a column of dates cannot be the time of the events, if it cannot."""
        if _SAYS_ATTRIBUTE.search(self.names[place]) and self._is_fixed_by_ids(place):
            return "it describes the user or item"
        dates = thinned(self.frame[place])
        for ids in self._ids():
            dates = dates[texts(ids[dates.index]) != ""]
        blanks = texts(dates).str.lower().isin(NO_VALUE).sum()
        allowed = max(len(dates) / 10, 1 if len(dates) > 2 else 0)
        return "many rows have none" if blanks > allowed else ""

    def _is_fixed_by_ids(self, place: int) -> bool:
        """Tell whether each user or each item has one date, as with a birthday or a release."""
        return any(repeats(ids) and determines(ids, self.frame[place]) for ids in self._ids())


def with_plain_layout(table: Table, wanted: ColumnSpec, name: str, held_out: bool) -> Table:
    """Give roles to the columns of a table whose header is absent, or made up by a program.

    pandas and R save row numbers as a first column, and that column is not the user. In a part that
    is `held_out`, though, users often do have one row each, in order.
    """
    made_up, indexed = are_placeholders(table.names), any(n in INDEX_NAMES for n in table.names[:1])
    if table.guess and _starts_with_made_up_header(table.frame):
        made_up, indexed = True, as_text(table.frame.iat[0, 0]) in INDEX_NAMES
        dropped = table.dropped + Counter({"above the table": 1})
        table = replace(table, frame=table.frame.iloc[1:].reset_index(drop=True), dropped=dropped)
    elif made_up and table.names[1].isdecimal():
        # As names, these numbers would be mixed up with positions, which count from 1.
        table = replace(table, names=["", *_numbered(len(table.names))[1:]], guess=BY_POSITION)
    if wanted.required != ("user", "item") or {"user", "item"} & wanted.named.keys():
        return table
    if made_up:
        return _as_pairs(table, start=int(indexed), name=name)
    frame = table.frame
    guessed_pairs = table.guess and table.names[:2] == ["user", "item"] and frame.shape[1] > 2
    if held_out or not (guessed_pairs and are_row_numbers(frame[0]) and repeats(frame[1])):
        return table
    if table.names[2] == "time" and holds_dates(table, 2):  # so these are no items
        return table
    if not are_counts(frame[2], most=10):
        return _as_pairs(table, start=1, name=name)
    # This is also the layout of a test file that holds one rating for each user.
    logger.warning(
        "The users of %s count up from row to row. If they are row numbers, pass %s and %s.",
        *(name, option("user_col", 2), option("item_col", 3)),
    )
    return table


def _as_pairs(table: Table, start: int, name: str) -> Table:
    """Take the columns from `start` as user, item, and perhaps a rating and a time."""
    names, rest = _numbered(len(table.names)), range(start + 2, len(table.names))
    table = replace(table, names=names)
    amounts = [n for n in rest if not holds_dates(table, n)]
    ticks = all(set(sample(table.frame[n])) <= {"0", "1"} for n in (start, start + 1))
    words = any(re.search(r"[^\W\d]", cell) for n in amounts for cell in sample(table.frame[n])[:1])
    if len(amounts) > 1 or len(rest) > 2 or ticks or words:
        raise GraphrecError(
            f"Cannot tell the columns of {name}, as they have no names. Give "
            f"{option('user_col')} and {option('item_col')} as positions from 1."
        )
    roles = {start: "user", start + 1: "item"} | dict.fromkeys(amounts, "rating")
    names = [roles.get(place, title) for place, title in enumerate(names)]
    return replace(table, names=names, guess="row numbers, then pairs" if start else "pairs")


def _numbered(width: int) -> list[str]:
    return [f"column {number + 1}" for number in range(width)]


def _starts_with_made_up_header(frame: pd.DataFrame) -> bool:
    """Tell whether the first row is such a header. `0,1,2` is one only above unlike rows."""
    first = [as_text(cell) for cell in frame.iloc[0]] if len(frame) else []
    if are_placeholders(first):
        return True
    if len(frame) < 3 or first != [str(number) for number in range(frame.shape[1])]:
        return False
    below = [sample(frame[place].iloc[1:]) for place in frame]
    unlike = any(not any(re.fullmatch(r"\d\d?", cell) for cell in cells) for cells in below[:2])
    return unlike and "0" not in texts(frame[0].iloc[1:]).cat.categories
