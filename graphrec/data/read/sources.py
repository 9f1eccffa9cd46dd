"""Opening whatever holds a user's rows as one table: files, folders, databases or objects."""

from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from graphrec.data.read import arrow, source_kinds
from graphrec.data.read.columns import ColumnSpec
from graphrec.data.read.database import read_query
from graphrec.data.read.delimited import read_delimited
from graphrec.data.read.joining import joined
from graphrec.data.read.json_rows import looks_like_json, read_json
from graphrec.data.read.parquet import read_parquet
from graphrec.data.read.source_kinds import (
    format_of,
    kind_of,
    require_usable,
    source_name,
    with_recbole_logs,
)
from graphrec.data.read.sparse_text import read_libfm, read_matrix_market, sparse_format
from graphrec.data.read.table import Table
from graphrec.data.read.unpack import read_text, require_file, require_short_lines
from graphrec.data.read.wide import from_wide, require_not_wide
from graphrec.data.read.workbook import read_workbook
from graphrec.data.schema.roles import columns_to_read, with_plain_layout
from graphrec.errors import GraphrecError, UsageError, option
from graphrec.settings.data import DataOptions


def open_source(
    source: Any, wanted: ColumnSpec, options: DataOptions, held_out: bool = False
) -> tuple[Table, str]:
    """Read a source, or a list of them, as one table. Return it with its name for messages.

    `held_out` says that it is a test part, where one row for each user is no sign of row numbers.

    Raises:
        GraphrecError: If a source is unreadable or past a limit, if it can be read in two ways,
            or if `options` has one that no source can use.
    """
    members = with_recbole_logs(source_kinds.parts_of(source))
    paths = [Path(m).expanduser().resolve() for m in members if kind_of(m) in ("file", "folder")]
    if twice := [path for path, count in Counter(paths).items() if count > 1]:
        raise UsageError(f"{twice[0]} is given twice, so its rows would count twice.")
    if len(members) > 1 and options.format == "wide":  # its rows may be numbered from 1 in each
        raise UsageError(f"{option('format', 'wide')} reads one table. Join the files first.")

    tables, baskets = [], 0
    for member in members:
        own_options = source_kinds.options_of(member, members, options)
        table, name = read_table(member, wanted, own_options), source_name(member)
        if own_options.format == "baskets" and len(members) > 1:  # each file counts from 1
            numbers = table.frame[0].astype(int) + baskets
            table.frame[0], baskets = numbers.astype(str), numbers.max()
        tables.append((with_plain_layout(table, wanted, name, held_out), name))
    lengths = tuple(len(table.frame) for table, _ in tables)
    return replace(joined(tables, wanted), lengths=lengths), source_name(source)


def as_frame(source: Any, query: str = "") -> pd.DataFrame:
    """Read all the columns of a database query or an Arrow table, under their own names."""
    query = query if kind_of(source) == "database" else ""
    table = read_table(source, ColumnSpec((), (), {}), DataOptions(query=query))
    return table.frame.set_axis(table.names, axis=1)


def read_table(source: Any, wanted: ColumnSpec, options: DataOptions) -> Table:
    """Read one source. `wanted` says which names mark its header."""
    kind, name = format_of(source, options), source_name(source)
    if kind in ("graph", "matrix"):
        raise UsageError(f"A {kind} cannot be given here. Give a file or a table.")
    if kind == "database" and wanted.keyed:
        raise UsageError(f"Only a log can come from {name}. Give this table as a file.")
    if kind_of(source) == "file":
        require_file(Path(source).expanduser())
    if kind != "jsonl":  # the name .json proves nothing, so such a file is checked by its content
        require_usable(source, options)
    if not wanted.keyed:
        source_kinds.warn_of_encoding(source, options)

    choose = partial(columns_to_read, wanted=wanted, options=options)  # Arrow can skip the others
    if kind == "database":
        table = joined([(batch, name) for batch in read_query(str(source), options.query)], wanted)
    elif isinstance(source, pd.DataFrame):
        table = arrow.from_frame(source)
    elif kind == "table in memory":
        table = arrow.read_arrow(source, choose)
    elif kind in ("parquet", "folder"):
        table = read_parquet(Path(source).expanduser(), choose, wanted)
    elif kind == "xlsx":
        table = read_workbook(Path(source).expanduser(), wanted, options)
    else:
        table = _read_text_file(Path(source).expanduser(), wanted, options)

    if options.format == "wide":
        return from_wide(table, wanted, name)
    require_not_wide(table, wanted, name)
    return table


def _read_text_file(path: Path, wanted: ColumnSpec, options: DataOptions) -> Table:
    if path.suffix.lower() == ".numbers":
        raise GraphrecError(f"Cannot read .numbers files. Save {path} as .xlsx or .csv.")
    text = read_text(path, options.encoding)
    if not text or text.isspace():
        raise GraphrecError(f"{path} is empty.")
    kind = format_of(path, options)
    if not options.format:
        below_comment = kind == "jsonl" and '\n{"' in text
        kind = "jsonl" if looks_like_json(text) or below_comment else sparse_format(text) or "text"
    require_usable(path, options, kind)

    if kind == "jsonl":
        return read_json(text, wanted, str(path), unnest=options.format != "wide")
    require_short_lines(text, path)
    if kind == "libfm":
        return read_libfm(text, wanted.context, str(path))
    if kind == "mtx":
        return read_matrix_market(text, str(path))
    return read_delimited(text, wanted, options, str(path))
