"""Files about items: lists to allow or block, and titles."""

import logging
import os
import re
from collections.abc import Container
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from graphrec.core.features.values import NO_VALUE, plain, texts
from graphrec.data.read.columns import ColumnSpec
from graphrec.data.read.database import is_url
from graphrec.data.read.dialect import SEPARATORS
from graphrec.data.read.header import HEADER_WITHIN
from graphrec.data.read.json_rows import flat_list
from graphrec.data.read.source_kinds import BINARY_SUFFIXES
from graphrec.data.read.table import Table
from graphrec.data.read.unpack import inner_suffix, read_text
from graphrec.data.schema import content
from graphrec.data.schema.content import count_known, read_ids
from graphrec.data.schema.feature_files import SEARCHED_COLUMNS, open_keyed
from graphrec.errors import GraphrecError, option

logger = logging.getLogger(__name__)

_FILE_NAME = re.compile(
    r"(?i).+\.(csv|tsv|txt|dat|jsonl?|xml|parquet|pq|xls[xm]?|ods|gz|bz2|xz|zst|zip)"
)


def read_titles(
    source: Any,
    encoding: str,
    in_log: str,
    known: Container[str] = (),
    users_in_log: str = "",
    title_col: str = "",
) -> dict[str, str]:
    """Read each item's title from a table of items, or from a log.

    `in_log` and `users_in_log` name the training log's columns of ids.
    """
    wanted = ColumnSpec.for_ids("item", in_log)
    wanted = replace(wanted, required=("item", "title"), named={"title": title_col})
    table, key = open_keyed(source, wanted, encoding, known)
    name, frame = table.source, table.frame
    users = ColumnSpec(named={"user": users_in_log}).matches("user", table.names)
    users = (users or ColumnSpec().matches("user", table.names))[:1]
    # The rows that a log would drop, such as returns, count only for an item with no other title.
    rows = pd.DataFrame({"item": read_ids(frame[key], table.names[key]), "kept": True})
    for place in users:
        rows["kept"] &= texts(frame[place]) != ""
    for place in ColumnSpec().matches("quantity", table.names)[:1]:
        rows["kept"] &= ~np.logical_or(*content.unsold(frame[place]))
    if title_col:
        if len(places := wanted.places("title", table.names)) != 1:
            raise wanted.question("title", places, table.names, name)
        return _commonest(rows, frame[places[0]])[0]

    named = [n for tier in wanted.candidates("title", table.names) for n in tier if n != key]
    for place in named or _columns_of_words(table, excluded=(key, *users)):
        titles, agreement = _commonest(rows, frame[place])
        # In a log, a column such as `name` may be the order's or the buyer's.
        follows_items = agreement > 0.5 or not users
        distinct = len(set(titles.values()))
        tells_items_apart = 2 * distinct > len(titles) or (len(table.names) == 2 and distinct > 1)
        if titles and follows_items and (named or tells_items_apart):
            if not (named or table.guess) and len(table.names) > 2:
                message = "%s: the titles are taken from column %r. For another, pass %s."
                logger.warning(message, name, table.names[place], option("title_col"))
            return titles
    raise GraphrecError(
        f"{name} needs a column of titles beside the items, and none of "
        f"{', '.join(map(repr, table.names[:30]))} looks like one. Choose with "
        f"{option('title_col')}."
    )


def _columns_of_words(table: Table, excluded: tuple[int, ...]) -> list[int]:
    """List the columns of text, other than dates. Those named like `dish_name` come first."""

    def holds_words(place: int) -> bool:
        cells = content.sample(table.frame[place])
        words = [c for c in cells if re.search(r"[^\W\d]", c) and c.lower() not in NO_VALUE]
        return 2 * len(words) > len(cells) and not content.holds_dates(table, place)

    places = [n for n in table.frame if n not in excluded][:SEARCHED_COLUMNS]
    places.sort(key=lambda n: not plain(table.names[n]).endswith(("name", "title")))
    return list(filter(holds_words, places))


def _commonest(rows: pd.DataFrame, titles: pd.Series) -> tuple[dict[str, str], float]:
    """Return each item's commonest title, and the share of the kept rows that have those."""
    rows = rows.assign(title=texts(titles))
    rows = rows[(rows["item"] != "") & (rows["title"] != "")]
    votes = rows.groupby(["item", "title"], observed=True, sort=False)["kept"].agg(["sum", "size"])
    ranked = votes.reset_index().sort_values(["sum", "size"], ascending=False, kind="stable")
    best = ranked.drop_duplicates("item")
    agreement = best["sum"].sum() / rows["kept"].sum() if rows["kept"].any() else 1.0
    return dict(zip(best["item"], best["title"], strict=True)), agreement


def listed_items(given: Any, known: Container[str], encoding: str, in_log: str) -> Any:
    """Resolve the value of `allow` or `block`: a file becomes its ids, and ids pass as they are.

    Text is an id unless it names a file and is none of the `known` items. Text that ends like a
    file's name, such as `stock.csv`, must name one: a mistyped path must not pass for an id.
    """
    if isinstance(given, str) and given not in known:
        is_file = os.path.isfile(os.path.expanduser(given))  # noqa: PTH111, PTH113, for any text
        given = Path(given) if is_file or _FILE_NAME.fullmatch(given) else given
    if not isinstance(given, os.PathLike):
        return given
    if not (items := read_item_list(Path(given).expanduser(), known, encoding, in_log)):
        logger.warning("%s lists no items.", given)  # as after an export that failed
    return items


def read_item_list(path: Path, known: Container[str], encoding: str, in_log: str) -> list[str]:
    """Read the ids in a file with one on each line, in a JSON list, or in a table's column.

    Every row is on the list. A table's other columns select nothing, and a warning says so.
    """
    wanted = ColumnSpec.for_ids("item", in_log)
    if (bare := _read_bare_ids(path, wanted, known, encoding)) is not None:
        items = read_ids(pd.Series(bare, dtype=str), path.name)
        return items[items != ""].tolist()
    table, key = open_keyed(path, wanted, encoding, known)
    name = table.source
    if table.guess and len(table.names) > 1:
        searched = table.frame.iloc[:, :SEARCHED_COLUMNS]
        if sum(count_known(column, known) > 0 for _, column in searched.items()) != 1:
            raise GraphrecError(
                f"{name} should have one item on each line, or a header with a column 'item'."
            )
    others = [n for n in table.frame if n != key and table.names[n]][:SEARCHED_COLUMNS]
    if unused := [table.names[n] for n in others if not content.is_blank(table.frame[n])][:10]:
        logger.warning(
            "%s: every item in column %r is on the list. Not used: %s. To list only some of the "
            "items, delete the other rows.",
            *(name, table.names[key], ", ".join(map(repr, unused))),
        )
    items = read_ids(table.frame[key], table.names[key])
    return items[items != ""].tolist()


def _read_bare_ids(
    path: Path, wanted: ColumnSpec, known: Container[str], encoding: str
) -> list[str] | None:
    """Read a JSON list, or a file with an id on each line. Return None if the file is a table."""
    if inner_suffix(path) in BINARY_SUFFIXES or is_url(path):
        return None
    text = read_text(path, encoding)
    if (ids := flat_list(text)) is not None:
        return ids
    lines = [_unquoted(line) for line in text.split("\n") if line.strip()]
    rows = [line for line in lines if line not in known and any(s in line for s in SEPARATORS[:-1])]
    if 2 * len(rows) > len(lines) or (lines and lines[0].startswith("{")):
        return None
    # The ids start below a header, and below the ruler that an SQL client prints under it.
    unknown = takewhile(lambda line: line not in known, lines[:HEADER_WITHIN])
    header = next((n for n, line in enumerate(unknown) if wanted.header_score([line])), None)
    ruler = 1 if header is None else header + 1
    if any(re.fullmatch("-{2,}", line) for line in lines[ruler : ruler + 1]):
        return lines[ruler + 1 :]
    return lines if header is None else lines[header + 1 :]


def _unquoted(line: str) -> str:
    line = line.strip()
    enclosed = len(line) > 1 and line[0] == line[-1] == '"' and '","' not in line
    return line[1:-1].replace('""', '"') if enclosed else line
