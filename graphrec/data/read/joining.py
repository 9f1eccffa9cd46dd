"""Putting several tables below one another, as if they were a single file."""

from collections import Counter
from dataclasses import replace
from functools import partial

import pandas as pd

from graphrec.core.features import values
from graphrec.data.read.columns import ColumnSpec
from graphrec.data.read.table import Table, require_rows
from graphrec.errors import GraphrecError, option

_Key = tuple[str, int]  # a column's plain name, and the number of earlier columns so named


def joined(named_tables: list[tuple[Table, str]], wanted: ColumnSpec) -> Table:
    """Join tables, each given with its name, matching their columns by name.

    Raises:
        GraphrecError: If only some of them have a column that is needed. Others are left blank.
    """
    tables = [table for table, _ in named_tables]
    if len(tables) == 1:
        return tables[0]
    require_rows(sum(len(table.frame) for table in tables), "The data")
    layouts = [_places(table.names) for table in tables]
    titles: dict[_Key, str] = {}
    for table, layout in zip(tables, layouts, strict=True):
        for key, place in layout.items():
            titles.setdefault(key, table.names[place])
    for (_, name), layout in zip(named_tables, layouts, strict=True):
        if len(layout) < len(titles):
            _require_needed_columns(layout, titles, wanted, name)

    names = list(titles.values())
    ids = {*wanted.matches("user", names), *wanted.matches("item", names)}
    columns = {}
    for place, key in enumerate(titles):
        places = (layout.get(key, -1) for layout in layouts)
        pieces = [table.frame.get(own) for table, own in zip(tables, places, strict=True)]
        if any(piece is not None for piece in pieces):  # of Parquet, only some columns are loaded
            columns[place] = _stacked(pieces, tables, names[place] if place in ids else None)
    return replace(
        tables[0],
        frame=pd.DataFrame(columns, copy=False),
        names=names,
        format=" and ".join(dict.fromkeys(table.format for table in tables)),
        guess=next((table.guess for table in tables if table.guess), None),
        dropped=sum((table.dropped for table in tables), Counter[str]()),
    )


def _places(names: list[str]) -> dict[_Key, int]:
    seen: Counter[str] = Counter()
    places = {}
    for place, name in enumerate(map(values.plain, names)):
        places[name, seen[name]] = place
        seen[name] += 1
    return places


def _require_needed_columns(
    layout: dict[_Key, int], titles: dict[_Key, str], wanted: ColumnSpec, source: str
) -> None:
    """Refuse a table whose `layout` lacks a column that is needed, among the `titles` of all."""
    names = list(titles.values())
    roles = {*wanted.required, *wanted.named, *({"time"} & set(wanted.optional))}
    needed = {n for role in roles for n in (*wanted.matches(role, names), wanted.position(role))}
    for place, key in enumerate(titles):
        if key not in layout and key[0] and (place in needed or wanted.needs_every_column):
            cure = "Give all the same columns"
            if place in wanted.matches("time", names) and not wanted.needs_every_column:
                cure += f", or pass {option('time_col', 'none')}"
            raise GraphrecError(
                f"{source} has no column {names[place]!r}, unlike other parts. {cure}."
            )


def _stacked(pieces: list[pd.Series], tables: list[Table], id_name: str | None) -> pd.Series:
    """Join the pieces of a column, where None is a blank one. A column of ids has an `id_name`."""
    if len({None if piece is None else str(piece.dtype) for piece in pieces}) > 1:
        # They become text, since pandas would round whole numbers to floats.
        spell = values.feature_texts if id_name is None else partial(values.ids, name=id_name)
        pieces = [
            pd.Series("", table.frame.index, str) if piece is None else spell(piece).astype(str)
            for piece, table in zip(pieces, tables, strict=True)
        ]
    kinds = [piece.dtype for piece in pieces]
    categorical = all(isinstance(kind, pd.CategoricalDtype) and not kind.ordered for kind in kinds)
    if categorical and len({str(kind.categories.dtype) for kind in kinds}) == 1:
        return pd.Series(pd.api.types.union_categoricals(pieces))  # `concat` would spell them out
    return pd.concat(pieces, ignore_index=True)
