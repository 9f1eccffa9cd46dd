"""Opening whatever holds a user's rows as one table: files, folders, databases or objects."""

from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from graphrec.core.features.values import texts
from graphrec.data.read import arrow, format_options
from graphrec.data.read.columns import ColumnSpec
from graphrec.data.read.database import read_query
from graphrec.data.read.formats import from_frame, read_table, require_file
from graphrec.data.read.joining import joined
from graphrec.data.read.recbole import with_recbole_logs
from graphrec.data.read.source_kinds import (
    kind_of,
    options_of,
    parts_of,
    require_usable,
    source_name,
)
from graphrec.data.read.table import Table
from graphrec.data.read.wide import from_wide, require_not_wide
from graphrec.data.schema.divided import read_ids_together
from graphrec.data.schema.roles import columns_to_read
from graphrec.data.schema.unnamed import with_plain_layout
from graphrec.errors import UsageError, option
from graphrec.settings.data import DataOptions


def open_source(
    source: Any, wanted: ColumnSpec, options: DataOptions, held_out: bool = False
) -> tuple[Table, str]:
    """Read a source, or a list of them, as one table. Return it with its name for messages.

    `held_out` says that it is a test part, where one row for each user is no sign of row numbers.
    """
    parts = with_recbole_logs(parts_of(source))
    require_usable(parts, options)
    paths = [Path(p).expanduser().resolve() for p in parts if kind_of(p) in ("file", "folder")]
    if twice := [path for path, count in Counter(paths).items() if count > 1]:
        raise UsageError(f"{twice[0]} is given twice, so its rows would count twice.")
    if len(parts) > 1 and options.format == "wide":  # its rows may be numbered from 1 in each
        raise UsageError(f"{option('format', 'wide')} reads one table. Join the files first.")
    pieces, baskets = [], 0
    for part in parts:
        own = options_of(part, parts, options) if len(parts) > 1 else options
        table, name = _open(part, wanted, own), source_name(part)
        if len(parts) > 1 and own.format == "baskets":
            table, baskets = _numbered_on(table, baskets)
        pieces.append((with_plain_layout(table, wanted, name, held_out), name))
    lengths = tuple(len(table.frame) for table, _ in pieces)
    return replace(joined(pieces, wanted), lengths=lengths), source_name(source)


def as_frame(source: Any, query: str = "") -> pd.DataFrame:
    """Read all the columns of a database query or an Arrow table, under their own names."""
    table = _open(source, ColumnSpec((), (), {}), DataOptions(query=query))
    return table.frame.set_axis(table.names, axis=1)


def _open(source: Any, wanted: ColumnSpec, options: DataOptions) -> Table:
    kind, name = kind_of(source), source_name(source)
    if kind in ("graph", "matrix"):
        raise UsageError(f"A {kind} cannot be given here. Give a file or a table.")
    if kind == "database" and wanted.keyed:
        raise UsageError(f"Only a log can come from {name}. Give this table as a file.")
    table = joined(_pieces(source, wanted, options), wanted)
    if options.format == "wide":
        return from_wide(table, wanted, name)
    require_not_wide(table, wanted, name)
    return table


def _pieces(source: Any, wanted: ColumnSpec, options: DataOptions) -> list[tuple[Table, str]]:
    """Read one source as the tables that it comes in, each with a name for messages."""
    kind, name = kind_of(source), source_name(source)
    path = Path(source).expanduser() if kind in ("file", "folder") else None
    if path and kind == "file":
        require_file(path)
        if format_options.container_of(path, options) != "parquet":
            return [(read_table(path, wanted, options), name)]
    format_options.require_usable(options, wanted, "parquet" if path else "DataFrame", name)
    if kind == "database":
        return [(batch, name) for batch in read_query(str(source), options.query)]
    if isinstance(source, pd.DataFrame):
        return [(from_frame(source), name)]
    choose = partial(columns_to_read, wanted=wanted, options=options)  # Arrow can skip the others
    if not path:
        return [(arrow.read_arrow(source, choose), name)]
    files = arrow.parquet_parts(path) if kind == "folder" else {path: {}}
    ids = dict(zip(files, read_ids_together(list(files), wanted), strict=True))
    return [(arrow.read_parquet(file, choose, files[file], ids[file]), str(file)) for file in files]


def _numbered_on(table: Table, earlier: int) -> tuple[Table, int]:
    """Number a file's baskets after the `earlier` ones. Also return the last number."""
    numbers = pd.to_numeric(texts(table.frame[0]).astype(str)) + earlier
    frame = table.frame.copy(deep=False)
    frame[0] = numbers.astype(str)
    return replace(table, frame=frame), int(numbers.to_numpy().max(initial=earlier))
