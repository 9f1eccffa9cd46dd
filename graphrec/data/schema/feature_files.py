"""Tables with a row of features for each user, or for each item."""

import logging
from collections.abc import Container
from dataclasses import replace
from typing import Any

import pandas as pd

from graphrec.core.features import values
from graphrec.data.read.columns import ColumnSpec
from graphrec.data.read.sources import open_source
from graphrec.data.schema.roles import find_key
from graphrec.data.schema.suspects import warn_of_malformed
from graphrec.errors import GraphrecError
from graphrec.settings.data import DataOptions

logger = logging.getLogger(__name__)

_ENOUGH_TO_TELL = 20
_MARKS = ",. '\xa0\u202f"
_THOUSANDS = rf"-?[1-9]\d{{0,2}}([{_MARKS}]\d{{3}})+([.,]\d+)?"


def read_features(
    source: Any,
    side: str,
    encoding: str,
    in_log: str = "",
    names: list[str] | None = None,
    known: Container[str] = (),
    text: bool = False,
) -> pd.DataFrame:
    """Read a table of features, as text indexed by id.

    Args:
        source: A path, or a table in memory.
        side: `user` or `item`.
        encoding: The encoding of a text file.
        in_log: The name of the log's column of these ids.
        names: Names for the columns, instead of their own. An empty one leaves its column out.
        known: The log's ids, which tell the column of ids from others.
        text: Whether to keep free text, such as titles.
    """
    wanted = ColumnSpec((side,), (), {}, keyed=True, context=("id", in_log or side))
    table, name = open_source(source, wanted, DataOptions(encoding=encoding))
    warn_of_malformed(table, name)
    titles = names or table.names
    key = find_key(replace(table, names=titles), side, in_log, known)
    ids = pd.Index(values.ids(table.frame[key], titles[key]).astype(str))
    named = ids != ""
    if (repeated := ids.duplicated() & named).any():
        raise GraphrecError(
            f"{name} has repeated ids in column {titles[key]!r}, such as {ids[repeated][0]!r}. "
            f"Keep one row for each {side}, and call the column of ids 'id'."
        )

    columns = {}
    for place, title in enumerate(titles):
        if place == key or not title.strip():
            continue
        cells = values.feature_texts(table.frame[place]).astype(str)[named]
        if not text and len(cells) >= _ENOUGH_TO_TELL and _are_names(cells):
            logger.info("%s: column %r names each %s, so it is not a feature.", name, title, side)
        else:
            columns[title] = cells.to_numpy()
            _warn_of_thousands(cells, title, name)
    if not columns:
        raise GraphrecError(f"{name} has no features beside its ids.")
    return pd.DataFrame(columns, ids[named], dtype=str)


def _are_names(cells: pd.Series) -> bool:
    """Tell whether a column is text that nearly no two rows share, and so says no more than ids."""
    plain_text = cells.str.contains(r"[^\W\d]{2}") & ~cells.str.contains("|", regex=False)
    return cells.nunique() > 0.95 * len(cells) and plain_text.mean() > 0.9


def _warn_of_thousands(cells: pd.Series, title: str, name: str) -> None:
    """Point out numbers such as 1,250.5, which would pass for categories or fractions."""
    if not cells.str.fullmatch(_THOUSANDS).any():  # the usual case, and a table may be very wide
        return
    distinct = pd.Series(cells.unique(), dtype=str)
    plain = distinct.str.fullmatch(r"-?[\d.]*") & (distinct.str.count(r"\.") < 2)
    grouped = distinct[~plain & distinct.str.fullmatch(_THOUSANDS)]
    if len(grouped) and distinct.str.fullmatch(f"-?[\\d{_MARKS}]*").mean() > 0.8:
        logger.warning(
            "%s: column %r seems to mark thousands, as in %r, so its numbers will be misread. "
            "Write them like 1234.5.",
            *(name, title, grouped.iloc[0]),
        )


def require_matching_ids(features: pd.DataFrame, side: str, ids: pd.Index) -> int:
    """Count the log's ids that have no features, and warn of them. Refuse if none has any."""
    missing = int((~ids.isin(features.index)).sum())
    if missing == len(ids):
        raise GraphrecError(
            f"The {side} features have none of the data's {side}s. Their ids look like "
            f"{features.index[:3].tolist()}, and the data's like {ids[:3].tolist()}."
        )
    if missing:
        logger.warning(
            "%d of %d %ss are missing from the %s features.", missing, len(ids), side, side
        )
    return missing
