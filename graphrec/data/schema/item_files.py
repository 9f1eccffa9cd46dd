"""Files about items: lists to allow or block, and titles."""

import logging
import os
import re
from collections.abc import Container
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from graphrec.core.features.values import texts
from graphrec.data.read.columns import ColumnSpec
from graphrec.data.read.database import is_url
from graphrec.data.read.dialect import SEPARATORS
from graphrec.data.read.json_rows import flat_list
from graphrec.data.read.source_kinds import BINARY_SUFFIXES
from graphrec.data.read.sources import open_source
from graphrec.data.read.table import Table
from graphrec.data.read.unpack import inner_suffix, read_text, require_file
from graphrec.data.schema.cleaning import unsold
from graphrec.data.schema.content import count_known, sample
from graphrec.data.schema.roles import SEARCHED_COLUMNS, find_key
from graphrec.data.schema.suspects import warn_of_malformed
from graphrec.errors import GraphrecError
from graphrec.settings.data import DataOptions

logger = logging.getLogger(__name__)

_LETTER = re.compile(r"[^\W\d]")
_FILE_NAME = re.compile(r"(?i).+\.(csv|tsv|txt|dat|jsonl?|parquet|pq|xls[xm]?|gz|bz2|xz|zst|zip)")


def read_titles(
    source: Any,
    encoding: str,
    in_log: str,
    known: Container[str] = (),
    users_in_log: str = "",
    title_col: str = "",
) -> dict[str, str]:
    """Read each item's title from a table of items, or from a log.

    The titles are in the column that is named like one, or else in the first with words. Of an
    item's several titles, the commonest wins. Rows that a log would drop, such as returns, count
    only for an item that has no other title.

    Args:
        source: A path, or a table in memory.
        encoding: The encoding of a text file.
        in_log: The name of the items' column in the training log.
        known: The run's items, which tell the column of ids from others.
        users_in_log: The name of the users' column in the training log.
        title_col: The column of titles: a name, or a position from 1.
    """
    chosen = {"title": title_col} if title_col else {}
    wanted = ColumnSpec(("item", "title"), (), chosen, keyed=True, context=("id", in_log or "item"))
    table, name = open_source(source, wanted, DataOptions(encoding=encoding))
    warn_of_malformed(table, name)
    key = find_key(table, "item", in_log, known)
    users = ColumnSpec(("user",), (), {"user": users_in_log}).matches("user", table.names)
    users = (users or ColumnSpec((), (), {}).matches("user", table.names))[:1]
    items, kept = texts(table.frame[key]), _kept_in_a_log(table, users)
    if title_col:
        place = ColumnSpec(("title",), (), chosen).locate(table.names, name)["title"]
        return _commonest(items, texts(table.frame[place]), kept)[0]
    named = [n for tier in wanted.candidates("title", table.names) for n in tier if n != key]
    others = [n for n in table.frame if n not in (key, *users, *named)][:SEARCHED_COLUMNS]
    others.sort(key=lambda n: not any(map(_LETTER.search, sample(table.frame[n]))))
    for place in named or others:
        titles, agreement = _commonest(items, texts(table.frame[place]), kept)
        # In a log, a column such as `name` may be the order's or the buyer's.
        if titles and (agreement > 0.5 or not users):
            return titles
    if not named:
        raise GraphrecError(f"{name} needs a column of titles beside the items. Call it 'title'.")
    return _commonest(items, texts(table.frame[named[0]]), kept)[0]


def _commonest(
    items: pd.Series, titles: pd.Series, kept: np.ndarray
) -> tuple[dict[str, str], float]:
    """Return each item's commonest title, and the share of the rows that have those."""
    rows = pd.DataFrame({"item": items, "title": titles, "kept": kept})[titles != ""]
    votes = rows.groupby(["item", "title"], observed=True, sort=False)["kept"].agg(["sum", "size"])
    ranked = votes.reset_index().sort_values(["sum", "size"], ascending=False, kind="stable")
    best = ranked.drop_duplicates("item")
    agreement = best["size"].sum() / max(len(rows), 1)
    return dict(zip(best["item"], best["title"], strict=True)), agreement


def _kept_in_a_log(table: Table, users: list[int]) -> np.ndarray:
    kept = np.ones(len(table.frame), bool)
    for place in users:
        kept &= np.asarray(texts(table.frame[place]) != "")
    for place in ColumnSpec((), (), {}).matches("quantity", table.names)[:1]:
        kept &= ~np.logical_or(*unsold(table.frame[place]))
    return kept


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
    wanted = ColumnSpec(("item",), (), {}, keyed=True, context=("id", in_log or "item"))
    if inner_suffix(path) not in BINARY_SUFFIXES and not is_url(path):
        require_file(path)
        text = read_text(path, encoding)
        if (ids := flat_list(text)) is not None:
            return ids
        lines = [_unquoted(line) for line in text.split("\n") if line.strip()]
        bare = [line in known or not any(s in line for s in SEPARATORS[:-1]) for line in lines]
        if 2 * sum(bare) >= len(lines) and not (lines and lines[0].startswith("{")):
            headed = lines and lines[0] not in known and wanted.header_score(lines[:1])
            return lines[1:] if headed else lines
    table, name = open_source(path, wanted, DataOptions(encoding=encoding))
    warn_of_malformed(table, name)
    if table.guess and len(table.names) > 1:
        searched = table.frame.iloc[:, :SEARCHED_COLUMNS]
        holders = [n for n, column in searched.items() if count_known(column, known)]
        if len(holders) != 1:
            raise GraphrecError(
                f"{name} should have one item on each line, or a header with a column 'item'."
            )
    key = find_key(table, "item", in_log, known)
    filled = (n for n, column in table.frame.items() if n != key and (texts(column) != "").any())
    if unused := list(islice((table.names[n] for n in filled if table.names[n]), 10)):
        logger.warning(
            "%s: every item in column %r is on the list. Not used: %s. To list only some of the "
            "items, delete the other rows.",
            *(name, table.names[key], ", ".join(map(repr, unused))),
        )
    items = texts(table.frame[key])
    return items[items != ""].tolist()


def _unquoted(line: str) -> str:
    line = line.strip()
    enclosed = len(line) > 1 and line[0] == line[-1] == '"' and '","' not in line
    return line[1:-1].replace('""', '"') if enclosed else line
