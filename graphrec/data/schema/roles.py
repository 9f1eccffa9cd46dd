"""Choosing the columns of a log. Names suggest, and content decides.

Where two readings stay plausible, the user is asked. A column that they name is never doubted.
"""

import logging
import re

import pandas as pd

from graphrec.core.features.values import NO_VALUE, plain, texts
from graphrec.data.read.columns import BASKET_NAMES, ColumnSpec
from graphrec.data.read.table import Table
from graphrec.data.schema import content
from graphrec.data.schema.content import are_counts, determines, holds_dates, repeats, sample
from graphrec.errors import GraphrecError, option
from graphrec.settings.data import DataOptions

logger = logging.getLogger(__name__)

_PLURALS = ("users", "customers", "items", "products")  # names for counts as well as for ids
_LINE_NUMBERS = ("item", "itemno", "itemnumber")  # names for an order's lines as well as for ids
_SAYS_ID = re.compile(r"(id|code|no|number|key)$")
_SAYS_ATTRIBUTE = re.compile(r"birth|born|dob|releas|publi|launch|signup|regist|join|since|expir")


def find_columns(
    table: Table, wanted: ColumnSpec, options: DataOptions, needs_times: bool
) -> dict[str, int]:
    """Find the position of each role's column, or raise an error with the option that settles it.

    Unless the caller `needs_times`, doubt about the time is only a warning.
    """
    found: dict[str, int] = {}
    for role in sorted(wanted.roles, key=lambda role: role not in wanted.named):
        try:
            places = _places_for(role, table, wanted, options, found)
            if len(places) == 1:
                found[role] = places[0]
            elif places or role in wanted.named or role in wanted.required:
                raise wanted.question(role, places, table.names, table.source)
        except GraphrecError as doubt:
            if role != "time" or role in wanted.named or needs_times:
                raise
            logger.warning("%s Going on without times.", doubt)
    if "user" in found and found["user"] == found.get("item"):
        raise GraphrecError(f"{option('user_col')} and {option('item_col')} name the same column.")
    if options.time_format and "time" not in found and not options.ignores_times:
        message = "%s is not used, as %s shows no times. Name them with %s."
        logger.warning(message, option("time_format"), table.source, option("time_col"))
    return found


def columns_to_read(head: Table, wanted: ColumnSpec, options: DataOptions) -> list[int]:
    """List the columns that could play a part in a log, judging by a table's first rows."""
    suggested = _suggested(head, wanted)
    names = [plain(head.names[place]) for place in suggested]
    ids_in_doubt = any(name in _PLURALS or name.endswith("name") for name in names)
    ids_in_doubt |= not wanted.matches("item", head.names)
    if ids_in_doubt or options.format == "wide" or not wanted.is_log:
        return list(head.frame)
    suggested |= {wanted.position(role) or 0 for role in wanted.named}

    suggested |= {n for n in head.frame if BASKET_NAMES.fullmatch(plain(head.names[n]))}

    def matters(place: int) -> bool:
        cells = sample(head.frame[place])
        may_be_label = len(set(cells)) <= 3 and all(len(cell) <= len("false") for cell in cells)
        return may_be_label or _are_recent(cells) or holds_dates(head, place, options.time_format)

    return [place for place in head.frame if place in suggested or matters(place)]


def _places_for(
    role: str, table: Table, wanted: ColumnSpec, options: DataOptions, found: dict[str, int]
) -> list[int]:
    """List the columns that fit a role best, given those that were `found` for other roles."""
    if role in wanted.named:
        return wanted.places(role, table.names)
    # A quantity tells returns from purchases even if it is the rating or the weight too.
    shared = ("rating", "weight") if role == "quantity" else ()
    taken = {place for other, place in found.items() if other not in shared}
    tiers = wanted.candidates(role, table.names)
    tiers = [free for tier in tiers if (free := [n for n in tier if n not in taken])]
    best, spare = tiers[0] if tiers else [], [n for n in table.frame if n not in taken]

    if role in ("user", "item") and best and not table.guess:
        best = _holding_ids(role, table, tiers)
        if role == "item" and role in wanted.required and len(best) == 1:
            best += _rivals_of_items(table, best[0], sorted({*spare} - _suggested(table, wanted)))
    elif role == "time" and not options.ignores_times:
        features = (*(wanted.context or ()), *options.ignore_cols, *options.categorical_cols)
        spare = [n for n in spare if plain(table.names[n]) not in map(plain, features)]
        ids = [table.frame[found[side]] for side in ("user", "item") if side in found]
        dated = [n for n in best if holds_dates(table, n, options.time_format)]
        best = dated or _holding_times(table, spare, ids, options.time_format, ask=not best) or best
    elif role == "event" and not (options.event_weight or options.reject or options.target):
        best = best[:1]  # nobody asked for kinds, so two such columns are no error
    return best


def _suggested(table: Table, wanted: ColumnSpec) -> set[int]:
    tiers = (tier for role in wanted.roles for tier in wanted.candidates(role, table.names))
    return {place for tier in tiers for place in tier}


def _holding_ids(role: str, table: Table, tiers: list[list[int]]) -> list[int]:
    """Take the best-named columns. Blanks, counts and row numbers give way to any others."""
    frame, places = table.frame, [n for tier in tiers for n in tier]
    if len(places) == 1:
        return places
    names = {n: plain(table.names[n]) for n in places}
    places = [n for n in places if not content.is_blank(frame[n])] or places
    counts = [n for n in places if names[n] in _PLURALS and are_counts(frame[n], most=999)]
    first, *others = [n for n in places if n not in counts] or places
    if content.are_row_numbers(frame[first]) and any(repeats(frame[n]) for n in others):
        logger.warning(
            "Column %r of %s counts up from row to row, so it is taken for row numbers. If it "
            "holds ids, pass %s.",
            *(table.names[first], table.source, table.option_for(role, first)),
        )
        first, *others = others
    # Small numbers under `item` may number an order's lines. Ids would each have one SKU.
    may_be_lines = names[first] in _LINE_NUMBERS and are_counts(frame[first])
    if may_be_lines and others and not determines(frame[first], frame[others[0]]):
        return [first, others[0]]
    best_tier = next(tier for tier in tiers if first in tier)
    return [first, *(n for n in others if n in best_tier)]


def _rivals_of_items(table: Table, place: int, spare: list[int]) -> list[int]:
    """Find `spare` columns that may be the items, if those at `place` are names or counts."""
    frame, items, name = table.frame, table.frame[place], plain(table.names[place])
    if name.endswith("name"):  # names get edited, and ids do not
        ids = [n for n in spare if _SAYS_ID.search(plain(table.names[n])) and repeats(frame[n])]
        ids = [n for n in ids if determines(frame[n], items, share=0.5)]
        return [n for n in ids if determines(items, frame[n], share=0.5)]
    if name in _PLURALS and are_counts(items, most=20) and "users" not in map(plain, table.names):
        return [n for n in spare if not (are_counts(frame[n]) or holds_dates(table, n))]
    return []


def _holding_times(
    table: Table, spare: list[int], ids: list[pd.Series], spelling: str, ask: bool
) -> list[int]:
    """Find the `spare` columns that date the events. If none does, `ask` about any that might."""

    def is_fixed(place: int) -> bool:  # each user or item has one date, as with a birthday
        return any(repeats(side) and determines(side, table.frame[place]) for side in ids)

    def objection(place: int) -> str:
        if _SAYS_ATTRIBUTE.search(plain(table.names[place])) and is_fixed(place):
            return "it describes the user or item"
        dates = content.thinned(table.frame[place])
        for side in ids:
            dates = dates[texts(side[dates.index]) != ""]
        blanks = texts(dates).str.lower().isin(NO_VALUE).sum()
        return "many rows have none" if blanks > max(len(dates) / 10, len(dates) > 2) else ""

    dated = {n: objection(n) for n in spare if holds_dates(table, n, spelling)}
    usable = [n for n in dated if not dated[n]]
    if len(usable) > 1:
        usable = [n for n in usable if not is_fixed(n)] or usable
    if usable or not ask:
        return usable
    for place in spare:
        may_be_time = place not in dated and not _SAYS_ID.search(plain(table.names[place]))
        if may_be_time and _are_recent(sample(table.frame[place])) and not objection(place):
            raise GraphrecError(
                f"Column {table.names[place]!r} of {table.source} may hold times since 1970, or "
                f"other numbers. Pass {table.option_for('time', place)}, or "
                f"{option('time_col', 'none')}."
            )
    for place in list(dated)[:1]:
        logger.warning(
            "Column %r of %s holds dates, but is not taken as the time: %s. If it is, pass %s.",
            *(table.names[place], table.source, dated[place], table.option_for("time", place)),
        )
    return []


def _are_recent(cells: list[str]) -> bool:
    """Tell whether all cells could be seconds, or finer units, since 1970 for days since 2001."""
    if not cells or not all(re.fullmatch(r"1\d{9}(\d{3}){0,3}(\.\d*)?", cell) for cell in cells):
        return False
    seconds = [int(cell[:10]) for cell in cells]
    return max(seconds) - min(seconds) >= 60
