"""Opening whatever holds a user's rows as one table: files, folders, databases or objects."""

import logging
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from graphrec.data.read import arrow, source_kinds, sparse_text, unpack
from graphrec.data.read.columns import ColumnSpec
from graphrec.data.read.database import read_query
from graphrec.data.read.delimited import read_delimited
from graphrec.data.read.json_rows import looks_like_json, read_json
from graphrec.data.read.parquet import read_parquet
from graphrec.data.read.source_kinds import format_of, kind_of, require_usable, source_name
from graphrec.data.read.table import Table, joined
from graphrec.data.read.wide import from_wide, require_not_wide
from graphrec.data.read.workbook import read_workbook
from graphrec.data.schema.roles import columns_to_read
from graphrec.data.schema.unnamed import with_names
from graphrec.errors import GraphrecError, UsageError, option
from graphrec.settings.data import DataOptions
from graphrec.wording import counted

logger = logging.getLogger(__name__)


def open_source(
    source: Any, wanted: ColumnSpec, options: DataOptions, held_out: bool = False
) -> Table:
    """Read a source, or a list of them, as one table. `held_out` says that it is a test part."""
    members = []
    for part in source_kinds.parts_of(source):
        files = source_kinds.recbole_files(part)
        members += [files[name] for name in source_kinds.PARTS if name in files] or [part]
    paths = [Path(m).expanduser().resolve() for m in members if kind_of(m) in ("file", "folder")]
    if twice := [path for path, count in Counter(paths).items() if count > 1]:
        raise UsageError(f"{twice[0]} is given twice, so its rows would count twice.")
    if len(members) > 1 and options.format == "wide":  # its rows may be numbered from 1 in each
        raise UsageError(f"{option('format', 'wide')} reads one table. Join the files first.")

    tables, baskets = [], 0
    for member in members:
        own_options = source_kinds.options_for_source(member, members, options)
        table = replace(read_table(member, wanted, own_options), source=source_name(member))
        if own_options.format == "wide":
            table = from_wide(table, wanted)
        elif own_options.format == "baskets" and len(members) > 1:  # each file counts from 1
            numbers = table.frame[0].astype(int) + baskets
            table.frame[0], baskets = numbers.astype(str), numbers.max()
        elif wanted.is_log and "item" not in wanted.named:
            require_not_wide(table, wanted)
        if lost := table.malformed():
            logger.warning("%s: left out %s.", table.source, counted(lost, "malformed row"))
        tables.append(with_names(table, wanted, held_out))
    lengths = tuple(len(table.frame) for table in tables)
    return replace(joined(tables, wanted), source=source_name(source), lengths=lengths)


def as_frame(source: Any, query: str = "") -> pd.DataFrame:
    """Read all the columns of one source, under their own names."""
    query = query if kind_of(source) == "database" else ""
    table = read_table(source, ColumnSpec(), DataOptions(query=query))
    table = with_names(table, ColumnSpec(), held_out=True) if table.guess else table
    return table.frame.set_axis(table.names, axis=1)


def read_table(source: Any, wanted: ColumnSpec, options: DataOptions) -> Table:
    """Read one source. `wanted` says which names mark its header."""
    kind, name = format_of(source, options), source_name(source)
    if kind in ("graph", "matrix"):
        raise UsageError(f"A {kind} cannot be given here. Give a file or a table.")
    if kind == "database" and wanted.keyed:
        raise UsageError(f"Only a log can come from {name}. Give this table as a file.")
    if kind_of(source) == "file":
        unpack.require_file(Path(source).expanduser())
    if kind in ("text", "jsonl", "libfm", "mtx"):
        return _read_text_file(Path(source).expanduser(), kind, wanted, options)

    require_usable(source, kind, options)
    if options.encoding != DataOptions.encoding and not wanted.keyed:  # it may be for another file
        logger.warning("%s is not text, so %s does not apply to it.", name, option("encoding"))
    choose = partial(columns_to_read, wanted=wanted, options=options)  # Arrow can skip the others
    if kind == "database":
        return joined(read_query(str(source), options.query), wanted)
    if isinstance(source, pd.DataFrame):
        return arrow.from_frame(source)
    if kind == "table in memory":
        return arrow.read_arrow(source, choose)
    if kind == "xlsx":
        return read_workbook(Path(source).expanduser(), wanted, options)
    return read_parquet(Path(source).expanduser(), choose, wanted)


def _read_text_file(path: Path, kind: str, wanted: ColumnSpec, options: DataOptions) -> Table:
    text = unpack.read_text(path, options.encoding)
    if not text or text.isspace():
        raise GraphrecError(f"{path} is empty.")
    if not options.format:
        is_json = looks_like_json(text) or (kind == "jsonl" and '\n{"' in text)  # below a comment
        kind = "jsonl" if is_json else sparse_text.sparse_format(text) or "text"
    require_usable(path, kind, options)

    if kind == "jsonl":
        return read_json(text, wanted, str(path), unnest=options.format != "wide")
    unpack.require_short_lines(text, path)
    if kind == "libfm":
        return sparse_text.read_libfm(text, wanted.context, str(path))
    if kind == "mtx":
        return sparse_text.read_matrix_market(text, str(path))
    return read_delimited(text, wanted, options, str(path))
