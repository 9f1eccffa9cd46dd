"""Tables about users or items: finding their column of ids, and reading their features."""

import logging
import re
from collections.abc import Collection, Container
from dataclasses import replace
from typing import Any

import pandas as pd

from graphrec.core.features.values import feature_texts, plain, texts
from graphrec.data.read.columns import INDEX_NAMES, USUAL_NAMES, ColumnSpec
from graphrec.data.read.sources import open_source
from graphrec.data.read.table import Table
from graphrec.data.schema.content import are_counts, are_row_numbers, count_known, read_ids
from graphrec.errors import GraphrecError
from graphrec.settings.data import DataOptions

logger = logging.getLogger(__name__)

SEARCHED_COLUMNS = 100  # those further right are found only by their names

_ENOUGH_TO_TELL = 20
_MARKS = ",. '\xa0\u202f"
_THOUSANDS = rf"-?[1-9]\d{{0,2}}([{_MARKS}]\d{{3}})+([.,]\d+)?"


def open_keyed(
    source: Any, wanted: ColumnSpec, encoding: str, known: Container[str]
) -> tuple[Table, int]:
    """Open a table about the `known` ids. Return it with the position of its column of ids."""
    table = open_source(source, wanted, DataOptions(encoding=encoding))
    key = _find_key(table, wanted, known)
    return _with_whole_variants(table, key), key


def _find_key(table: Table, wanted: ColumnSpec, known: Container[str]) -> int:
    """Take the best-named column of ids, unless another holds far more of the `known` ones."""
    names, frame = [plain(name) for name in table.names], table.frame
    tiers = [*map(plain, wanted.context or ()), "|".join(USUAL_NAMES[wanted.required[0]][:-1])]
    named = [n for t in tiers for n, name in enumerate(names) if name and re.fullmatch(t, name)]
    searched = [n for n in frame if n < SEARCHED_COLUMNS or n in named]
    first = named[0] if named else 0
    hits = {first: count_known(frame[first], known)}
    if not named and table.names[0] in INDEX_NAMES and are_row_numbers(frame[0]):
        # Row numbers match small ids by chance, so any column that matches as many wins.
        hits = {n: count_known(frame[n], known) for n in searched if n} | hits
        return max(hits, key=hits.__getitem__) if any(hits.values()) else first
    if 2 * hits[first] > texts(frame[first]).nunique():
        return first
    # A count or a flag matches small ids by chance.
    rivals = [n for n in searched if n in named or not are_counts(frame[n], most=10)]
    hits |= {n: count_known(frame[n], known) for n in rivals}
    best = max(hits, key=hits.__getitem__)
    return best if hits[best] > 2 * hits[first] else first


def _with_whole_variants(table: Table, key: int) -> Table:
    """Complete a table in which only the first row of each product is filled, as Shopify's is.

    Each variant gets its product's cells. If the ids are the products', their rows become one,
    with differing values written as `S|M|L`.
    """
    product = _find_products(table)
    if product is None:
        return table
    cells = table.frame.apply(lambda column: feature_texts(column).astype(str))
    products = cells.groupby(cells[product].to_numpy(), sort=False)
    if key == product:
        merged = products.agg(lambda column: "|".join(filter(None, column.unique())))
        return replace(table, frame=merged.reset_index(drop=True))
    later_rows = cells[cells[product].duplicated()]
    own = [n for n in cells if n == key or plain(table.names[n]).startswith("variant")]
    shared = [n for n in cells if n not in own and (later_rows[n] == "").all()]
    cells[shared] = products[shared].transform("first")
    return replace(table, frame=cells)


def _find_products(table: Table) -> int | None:
    """Find a column for which exactly the first row of each value has a title."""
    for title in ColumnSpec().matches("title", table.names)[:1]:
        untitled = (texts(table.frame[title]) == "").to_numpy()
        for place in list(table.frame)[:SEARCHED_COLUMNS] if untitled.any() else ():
            cells = texts(table.frame[place])
            if (cells != "").all() and (cells.duplicated() == untitled).all():
                return place
    return None


def read_features(
    source: Any,
    side: str,
    encoding: str,
    in_log: str = "",
    names: list[str] | None = None,
    known: Container[str] = (),
    text: bool = False,
    missing: Collection[str] = (),
) -> pd.DataFrame:
    """Read a table of features for the `side` user or item, as text indexed by id.

    `in_log` and `known` are the log's name for these ids and the ids, which tell their column from
    others. `names` replace the columns' own, and an empty one leaves its column out. Free text,
    such as a title, is kept only with `text`. Rows whose id is blank or `missing` are left out.
    """
    table, key = open_keyed(source, ColumnSpec.for_ids(side, in_log), encoding, known)
    name, titles = table.source, names or table.names
    ids = pd.Index(read_ids(table.frame[key], titles[key], missing).astype(str))
    has_id = ids != ""
    if (repeated := ids.duplicated() & has_id).any():
        raise GraphrecError(
            f"{name} has repeated ids in column {titles[key]!r}, such as "
            f"{ids[repeated][0]!r}. Keep one row for each {side}, and call the column of ids 'id'."
        )

    columns = {}
    for place, title in enumerate(titles):
        if place == key or not title.strip():
            continue
        cells = feature_texts(table.frame[place]).astype(str)[has_id]
        if not text and len(cells) >= _ENOUGH_TO_TELL and _are_names(cells):
            logger.info("%s: column %r names each %s, so it is not a feature.", name, title, side)
        else:
            columns[title] = cells.to_numpy()
            if example := _with_thousands(cells):
                logger.warning(
                    "%s: column %r seems to mark thousands, as in %r, so its numbers will be "
                    "misread. Write them like 1234.5.",
                    *(name, title, example),
                )
    if not columns:
        raise GraphrecError(f"{name} has no features beside its ids.")
    return pd.DataFrame(columns, ids[has_id], dtype=str)


def _are_names(cells: pd.Series) -> bool:
    """Tell whether a column is text that nearly no two rows share, and so says no more than ids."""
    plain_text = cells.str.contains(r"[^\W\d]{2}") & ~cells.str.contains("|", regex=False)
    return cells.nunique() > 0.95 * len(cells) and plain_text.mean() > 0.9


def _with_thousands(cells: pd.Series) -> str | None:
    """Find a number such as 1,250.5, which would pass for a category or a fraction."""
    grouped = cells.str.fullmatch(_THOUSANDS).to_numpy()
    if not grouped.any() or cells.str.fullmatch(f"-?[\\d{_MARKS}]*").mean() <= 0.8:
        return None
    return next((cell for cell in cells[grouped] if not re.fullmatch(r"-?\d+\.\d+", cell)), None)


def require_matching_ids(features: pd.DataFrame, side: str, ids: pd.Index) -> int:
    """Count the log's ids that have no features, and warn of them. Refuse if none has any."""
    missing = int((~ids.isin(features.index)).sum())
    if missing == len(ids):
        raise GraphrecError(
            f"The {side} features have none of the data's {side}s. Their ids look like "
            f"{features.index[:3].tolist()}, and the data's like {ids[:3].tolist()}."
        )
    if missing:
        message = "%d of %d %ss are missing from the %s features."
        logger.warning(message, missing, len(ids), side, side)
    return missing
