"""Choosing the columns of a log. Names suggest, and content decides.

A column of small counts is no item id, a row number is no user, and a column of dates is the time
whatever it is called. Where two readings stay plausible, the user is asked. A column that the user
names is never doubted.
"""

import logging
import re
from collections.abc import Collection, Container, Sequence
from dataclasses import dataclass

import pandas as pd

from graphrec.core.features.values import plain, texts
from graphrec.data.read.columns import INDEX_NAMES, ColumnSpec, key_columns
from graphrec.data.read.table import Table
from graphrec.data.schema.content import (
    are_counts,
    are_fractions,
    are_row_numbers,
    count_known,
    determines,
    holds_dates,
    is_blank,
    is_mostly_filled,
    repeats,
    sample,
    thinned,
)
from graphrec.data.schema.times import DAY, parse_times
from graphrec.errors import GraphrecError, option
from graphrec.settings.data import DataOptions

logger = logging.getLogger(__name__)

SEARCHED_COLUMNS = 100  # of a table about ids; those further right are found only by their names

# Names for a count, or for the number of an order's line, as well as for ids.
_MAY_COUNT = re.compile(r"users|customers|products|item(s|no|number)?")
_SAYS_ATTRIBUTE = re.compile(r"birth|born|dob|releas|publi|launch|signup|regist|join|since|expir")


def find_columns(
    table: Table, wanted: ColumnSpec, options: DataOptions, name: str
) -> dict[str, int]:
    """Find the position of each role's column, from the names and what the columns hold.

    Raises:
        GraphrecError: If a column is missing, or two could fill a role. It names the option that
            settles the matter.
    """
    places = wanted.locate(table.names, name, _Judge(table, wanted, options, name))
    if options.time_format and "time" not in places and not options.ignores_times:
        logger.warning(
            "%s is not used, as %s shows no times. Name them with %s.",
            *(option("time_format"), name, option("time_col")),
        )
    return places


def find_key(table: Table, side: str, in_log: str, known: Container[str]) -> int:
    """Find the column of ids in a table about users or items, such as a list to block.

    It is the best-named column, unless another holds far more of the `known` ids. `in_log` is the
    name that these ids have in the log.
    """
    named = key_columns(table.names, side, in_log)
    columns = {n: table.frame[n] for n in table.frame if n < SEARCHED_COLUMNS or n in named}
    first = named[0] if named else 0
    hits = {first: count_known(table.frame[first], known)}
    if not named and table.names[0] in INDEX_NAMES and are_row_numbers(table.frame[0]):
        # Row numbers match small ids by chance, so any column that matches as many wins.
        hits = {n: count_known(column, known) for n, column in columns.items() if n} | hits
        return max(hits, key=hits.__getitem__) if any(hits.values()) else first
    if 2 * hits[first] > texts(table.frame[first]).nunique():
        return first
    # A count or a flag matches small ids by chance.
    rivals = [n for n, column in columns.items() if n in named or not are_counts(column, 10)]
    hits |= {n: count_known(table.frame[n], known) for n in rivals}
    best = max(hits, key=hits.__getitem__)
    return best if hits[best] > 2 * hits[first] else first


def columns_to_read(head: Table, wanted: ColumnSpec, options: DataOptions) -> list[int]:
    """List the columns that could play a part in a log, judging by a table's first rows."""
    roles = (*wanted.required, *wanted.optional)
    suggested = _suggested(head.names, wanted, roles)
    doubtful = any(_is_plural(head.names[n]) for n in suggested) or not wanted.matches(
        "item", head.names
    )
    if wanted.needs_every_column or doubtful or options.format == "wide":
        return list(head.frame)
    suggested |= {wanted.position(role) or 0 for role in roles if role in wanted.named}

    def matters(place: int) -> bool:
        cells = sample(head.frame[place])
        could_be_label = len(set(cells)) <= 3 and all(len(cell) <= len("false") for cell in cells)
        return could_be_label or holds_dates(head, place, options.time_format)

    return [place for place in head.frame if place in suggested or matters(place)]


@dataclass(frozen=True)
class _Judge:
    """Picks among the columns that names suggest. Returning several makes it a question."""

    table: Table
    wanted: ColumnSpec
    options: DataOptions
    source: str

    def __call__(self, role: str, tiers: list[list[int]], found: dict[str, int]) -> list[int]:
        if role in ("user", "item") and tiers and not self.table.guess:
            return self._ids(role, tiers, found)
        if role == "time" and not self.options.ignores_times:
            return self._time(tiers[0] if tiers else [], found)
        if role == "event" and tiers and not (self.options.event_weight or self.options.reject):
            return tiers[0][:1]  # nobody asked for kinds, so two such columns are no error
        return tiers[0] if tiers else []

    def _ids(self, role: str, tiers: list[list[int]], found: dict[str, int]) -> list[int]:
        frame = self.table.frame
        if sum(map(len, tiers)) == 1:
            doubted = role == "item" and role in self.wanted.required
            return tiers[0] + (self._unnamed_rivals(tiers[0][0], found) if doubted else [])
        filled = [n for tier in tiers for n in tier if not is_blank(frame[n])]
        for tier in tiers:
            chosen: list[int] = []
            for place in (n for n in tier if n in filled):
                rivals = [n for n in filled if n != place]
                chosen += self._contest(role, place, rivals)
                filled = filled if place in chosen else rivals
            if chosen:
                return list(dict.fromkeys(chosen))
        return tiers[0]

    def _contest(self, role: str, place: int, rivals: list[int]) -> list[int]:
        """Return the column if it holds ids, nothing if a rival does, and both if in doubt."""
        frame, name = self.table.frame, self.table.names[place]
        if are_row_numbers(frame[place]) and any(repeats(frame[n]) for n in rivals):
            logger.warning(
                "Column %r of %s counts up from row to row, so it is taken for row numbers. If it "
                "holds ids, pass %s.",
                *(name, self.source, option(f"{role}_col", name)),
            )
            return []
        rivals = [n for n in rivals if not are_counts(frame[n]) or not _is_plural(self._name(n))]
        counts = are_counts(frame[place], most=999 if _is_plural(name) else 100)
        if not rivals or not _MAY_COUNT.fullmatch(plain(name)) or not counts:
            return [place]
        # Small numbers may be ids too. Then each goes with one value of the rival, as a count
        # seldom does.
        like_ids = determines(frame[place], frame[rivals[0]])
        if like_ids == _is_plural(name):
            return [place, rivals[0]]
        return [place] if like_ids else []

    def _unnamed_rivals(self, place: int, found: dict[str, int]) -> list[int]:
        """Find what else could be the items, if a column such as `items` seems to count them."""
        table, wanted = self.table, self.wanted
        counts, sides = table.frame[place], _suggested(table.names, wanted, ("user", "item"))
        habit = sum(_is_plural(table.names[n]) for n in sides) > 1  # `users,items`
        if habit or not _is_plural(table.names[place]) or not are_counts(counts, most=20):
            return []
        fewest = min(3, len(set(sample(counts))))  # a column of two values is more like a flag
        taken = _suggested(table.names, wanted, (*wanted.required, *wanted.optional))
        return [
            n
            for n, column in table.frame.items()
            if n not in {*taken, *found.values()} and table.names[n]
            if len(set(sample(column))) >= fewest and not holds_dates(table, n, "")
            if not (are_counts(column) or are_fractions(column) or are_row_numbers(column))
            if not (repeats(counts) and determines(counts, column))  # such as each item's title
        ]

    def _time(self, named: list[int], found: dict[str, int]) -> list[int]:
        table, options = self.table, self.options
        if dated := [n for n in named if holds_dates(table, n, options.time_format)]:
            return dated
        features = (*(self.wanted.context or ()), *options.ignore_cols, *options.categorical_cols)
        spoken_for = set(map(plain, features))
        dated = [
            n
            for n in table.frame
            if n not in found.values() and plain(table.names[n]) not in spoken_for
            if holds_dates(table, n, options.time_format)
        ]
        ids = [table.frame[found[side]] for side in ("user", "item") if side in found]
        fixed = [n for n in dated if self._may_describe_ids(n, dated) and self._is_fixed(n, ids)]
        attributes = [n for n in fixed if _SAYS_ATTRIBUTE.search(plain(table.names[n]))]
        full = [n for n in dated if n not in attributes and is_mostly_filled(table.frame[n], ids)]
        if chosen := [n for n in full if n not in fixed] or full:
            return [n for n in chosen if not any(self._is_day_of(n, m) for m in chosen if m != n)]
        for place in () if named else dated[:1]:
            logger.warning(
                "Column %r of %s holds dates, but is not taken as the time: %s. If it is the "
                "time, pass %s.",
                table.names[place],
                self.source,
                "it describes the user or item" if place in attributes else "many rows have none",
                option("time_col", str(place + 1) if table.guess else table.names[place]),
            )
        return named

    def _name(self, place: int) -> str:
        return self.table.names[place]

    def _may_describe_ids(self, place: int, dated: list[int]) -> bool:
        return len(dated) > 1 or bool(_SAYS_ATTRIBUTE.search(plain(self._name(place))))

    def _is_fixed(self, place: int, ids: list[pd.Series]) -> bool:
        """Tell whether each user or each item has one date, as with a birthday or a release."""
        return any(repeats(side) and determines(side, self.table.frame[place]) for side in ids)

    def _is_day_of(self, place: int, other: int) -> bool:
        """Tell whether a column only repeats another's times, or their days, as partitions do."""
        rows = thinned(self.table.frame)
        try:
            days, times = (parse_times(rows[n], "") for n in (place, other))
        except GraphrecError:
            return False
        return place > other if (days == times).all() else bool((days == times // DAY * DAY).all())


def _suggested(names: Sequence[str], wanted: ColumnSpec, roles: Collection[str]) -> set[int]:
    return {n for role in roles for tier in wanted.candidates(role, names) for n in tier}


def _is_plural(name: str) -> bool:
    return plain(name) in ("users", "customers", "items", "products")
