"""Putting the parts of one log below one another, as if they were a single file."""

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from graphrec.core.features import values
from graphrec.data.read.arrow import require_rows
from graphrec.data.read.columns import ColumnSpec
from graphrec.data.read.table import Table
from graphrec.errors import GraphrecError, option


def joined(pieces: list[tuple[Table, str]], wanted: ColumnSpec) -> Table:
    """Join tables, each given with its name, matching their columns by name.

    Raises:
        GraphrecError: If only some of them have a column that is needed. Others are left blank.
    """
    if len(pieces) == 1:
        return pieces[0][0]
    tables = [table for table, _ in pieces]
    require_rows(sum(len(table.frame) for table in tables), "The data")
    keys = [_column_keys(table.names) for table in tables]
    titles: dict[tuple[str, int], str] = {}
    for table, own in zip(tables, keys, strict=True):
        titles |= {key: table.names[place] for key, place in own.items() if key not in titles}
    names = list(titles.values())

    essential = {*wanted.required, *wanted.named, *({"time"} & set(wanted.optional))}
    places = {n for role in essential for n in wanted.matches(role, names)}
    places |= {n for role in essential if (n := wanted.position(role)) is not None}
    ids = {n for side in ("user", "item") for n in wanted.matches(side, names)}
    columns = {}
    for place, key in enumerate(titles):
        lacking = [name for (_, name), own in zip(pieces, keys, strict=True) if key not in own]
        if lacking and key[0] and (place in places or wanted.needs_every_column):
            cure = "Give all the same columns"
            if place in wanted.matches("time", names) and not wanted.needs_every_column:
                cure += f", or pass {option('time_col', 'none')}"
            raise GraphrecError(
                f"{lacking[0]} has no column {names[place]!r}, unlike other parts. {cure}."
            )
        parts = [table.frame.get(own.get(key, -1)) for table, own in zip(tables, keys, strict=True)]
        if any(part is not None for part in parts):
            columns[place] = _stacked(parts, tables, names[place] if place in ids else None)
    formats = " and ".join(dict.fromkeys(table.format for table in tables))
    guess = next((table.guess for table in tables if table.guess), None)
    dropped = sum((table.dropped for table in tables), Counter[str]())
    frame = pd.DataFrame(columns, copy=False)
    return replace(
        tables[0], frame=frame, names=names, format=formats, guess=guess, dropped=dropped
    )


def _column_keys(names: list[str]) -> dict[tuple[str, int], int]:
    """Map each plain name, with the number of earlier columns so named, to its position."""
    seen: Counter[str] = Counter()
    keys = {}
    for place, name in enumerate(map(values.plain, names)):
        keys[name, seen[name]] = place
        seen[name] += 1
    return keys


def _stacked(parts: list[pd.Series | None], tables: list[Table], ids: str | None) -> pd.Series:
    """Join the parts of a column, which is called `ids` if it holds any. None is a blank part.

    Parts of different types become text, since pandas would round whole numbers to floats.
    """
    if len({None if part is None else str(part.dtype) for part in parts}) > 1:
        spell = values.feature_texts if ids is None else partial(values.ids, name=ids)
        parts = [
            pd.Series("", table.frame.index, str) if part is None else spell(part).astype(str)
            for part, table in zip(parts, tables, strict=True)
        ]
    if _are_categories_of_one_type(parts):  # which `concat` would spell out
        return pd.Series(pd.api.types.union_categoricals(parts))
    return pd.concat(parts, ignore_index=True)


def _are_categories_of_one_type(parts: list[Any]) -> bool:
    kinds = [part.dtype for part in parts]
    plain = all(isinstance(kind, pd.CategoricalDtype) and not kind.ordered for kind in kinds)
    return plain and len({str(kind.categories.dtype) for kind in kinds}) == 1
