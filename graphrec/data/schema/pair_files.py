"""A table of users and items that are not to be paired again, such as last week's lists."""

import logging
from collections.abc import Container, Mapping
from typing import Any

import pandas as pd

from graphrec.core.features.values import plain, texts
from graphrec.data.read.columns import ColumnSpec
from graphrec.data.read.source_kinds import source_name
from graphrec.data.read.sources import open_source
from graphrec.data.read.table import Table
from graphrec.data.schema.content import are_counts, count_known, read_ids
from graphrec.data.schema.feature_files import SEARCHED_COLUMNS
from graphrec.errors import GraphrecError, option
from graphrec.settings.data import DataOptions
from graphrec.wording import counted

logger = logging.getLogger(__name__)

_SIDES = ("user", "item")


def read_pairs(
    source: Any, encoding: str, in_log: Mapping[str, str], known: Mapping[str, Container[str]]
) -> pd.DataFrame:
    """Read the columns `user` and `item`, as categorical text. Every row with an item counts.

    `in_log` has the log's names for those two columns, and `known` its ids of each side.
    """
    table = _open(source, encoding, tuple(in_log.get(side, side) for side in _SIDES))
    user, item = (_find_column(table, side, in_log.get(side, side)) for side in _SIDES)

    def count_of_known(user: int, item: int) -> int:
        users, items = table.frame[user], table.frame[item]
        return count_known(users, known["user"]) + count_known(items, known["item"])

    if table.guess and count_of_known(item, user) > 2 * count_of_known(user, item):
        user, item = item, user
    places = {"user": user, "item": item}
    pairs = pd.DataFrame({s: read_ids(table.frame[n], table.names[n]) for s, n in places.items()})
    _require_one_item_a_row(table, places, known["item"])
    has_user, has_item = pairs["user"] != "", pairs["item"] != ""
    if ownerless := int((has_item & ~has_user).sum()):
        raise GraphrecError(
            f"{table.source} has an item and no user in {counted(ownerless, 'row')}. Write the "
            "user on every row, or delete those rows."
        )
    pairs = pairs[has_user & has_item]
    if pairs.empty:
        logger.warning("%s lists no pairs.", table.source)  # as after an export that failed
    for side in _SIDES if len(pairs) else ():
        if not count_known(pairs[side], known[side]):
            message = "%s has none of this run's %ss. Its column %r has ids such as %r."
            logger.warning(
                message, table.source, side, table.names[places[side]], pairs[side].iloc[0]
            )
    return pairs


def _open(source: Any, encoding: str, names: tuple[str, ...]) -> Table:
    try:
        return open_source(
            source, ColumnSpec(_SIDES, context=names), DataOptions(encoding=encoding)
        )
    except GraphrecError as error:
        if not any(option(name) in str(error) for name in ("user_col", "sheet", "format")):
            raise
    # That advice is for a log, and names options that a list does not take.
    raise GraphrecError(
        f"Cannot tell the users and items of {source_name(source)}. Save it as one table with a "
        "row for each pair, under a header that has 'user' and 'item'."
    )


def _require_one_item_a_row(table: Table, places: dict[str, int], items: Container[str]) -> None:
    """Refuse a further column of items, since those would not be blocked."""
    for place in list(table.frame)[:SEARCHED_COLUMNS]:
        name, cells = table.names[place], table.frame[place]
        is_like_items = table.guess or plain(name).startswith(plain(table.names[places["item"]]))
        if place in places.values() or not is_like_items or are_counts(cells):
            continue
        if count_known(cells, items) > 0.9 * len(set(texts(cells)) - {""}):
            raise GraphrecError(
                f"{table.source} has items in column {place + 1} too. Give each pair a row of its "
                "own, or delete that column."
            )


def _find_column(table: Table, side: str, in_log: str) -> int:
    """Take the column that is named like the log's, or else the one with a usual name."""
    places = [n for n, name in enumerate(table.names) if name and plain(name) == plain(in_log)]
    places = places or ColumnSpec(_SIDES).matches(side, table.names)
    if len(places) != 1:
        raise GraphrecError(
            f"{table.source} needs one column of {side}s, and has "
            f"{', '.join(map(repr, table.names[:30]))}. Call that column {side!r}."
        )
    return places[0]
