"""Every kind of file, as a `Table`."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from graphrec.data.files.columns import Wanted
from graphrec.data.files.delimited import read_delimited
from graphrec.data.files.format_options import BINARY_SUFFIXES, container_of, require_usable
from graphrec.data.files.json_rows import looks_like_json, read_json
from graphrec.data.files.libfm import looks_like_libfm, read_libfm
from graphrec.data.files.matrix_market import looks_like_matrix_market, read_matrix_market
from graphrec.data.files.table import Table, require_columns
from graphrec.data.files.unpack import read_text, require_size
from graphrec.data.files.wide import from_wide, require_not_wide
from graphrec.data.files.workbook import read_workbook
from graphrec.errors import GraphrecError, UsageError
from graphrec.settings.data import DataOptions

__all__ = ["BINARY_SUFFIXES", "is_tabular", "open_table", "read_table", "require_file"]

MAX_ROWS = 500_000_000


def require_file(path: Path) -> None:
    """Refuse a folder, a missing file and the kinds of spreadsheet that cannot be read."""
    if path.is_dir():
        raise GraphrecError(f"{path} is a folder. Name the file inside it.")
    if not path.exists():
        raise GraphrecError(f"There is no file {path}. Check the path.")
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise GraphrecError(f"Cannot read {path.suffix} files. Save {path} as .xlsx or .csv.")


def is_tabular(source: Any) -> bool:
    """Tell whether `open_table` takes this source."""
    return isinstance(source, str | os.PathLike | pd.DataFrame)


def open_table(source: Any, wanted: Wanted, options: DataOptions) -> tuple[Table, str]:
    """Read a path or a DataFrame, and return the table with a name for it to use in messages."""
    if isinstance(source, pd.DataFrame):
        require_usable(options, wanted, "DataFrame", "The data")
        return _in_rows(from_frame(source), wanted, options, "DataFrame"), "DataFrame"
    if not is_tabular(source):
        raise UsageError(f"Give a path or a DataFrame here, not {type(source).__name__}.")
    path = Path(source).expanduser()
    return read_table(path, wanted, options), path.name


def read_table(path: Path, wanted: Wanted, options: DataOptions) -> Table:
    """Read a file in any format. `wanted` says which names mark its header.

    Raises:
        GraphrecError: If the file is unreadable or past a limit, if it can be read in two ways,
            or if `options` has one that its format cannot use.
    """
    require_file(path)
    kind, text = container_of(path, options), ""
    if kind not in BINARY_SUFFIXES.values():
        text = read_text(path, options.encoding)
        if not text or text.isspace():
            raise GraphrecError(f"{path} is empty.")
        kind = kind or _kind_of_text(text)
    require_usable(options, wanted, kind, str(path))
    if kind == "parquet":
        table = _read_parquet(path, wanted, options.format == "wide")
    elif kind == "xlsx":
        table = read_workbook(path, wanted, options)
    elif kind == "jsonl":
        table = read_json(text, wanted, str(path))
    elif kind == "libfm":
        table = read_libfm(text, wanted.context, str(path))
    elif kind == "mtx":
        table = read_matrix_market(text, str(path))
    else:
        table = read_delimited(text, wanted, options, str(path))
    return _in_rows(table, wanted, options, str(path))


def _kind_of_text(text: str) -> str:
    if looks_like_json(text):
        return "jsonl"
    if looks_like_matrix_market(text):
        return "mtx"
    return "libfm" if looks_like_libfm(text) else "text"


def _in_rows(table: Table, wanted: Wanted, options: DataOptions, source: str) -> Table:
    """Return a table with a row for each interaction, given one that may have a column each."""
    if options.format == "wide":
        return from_wide(table, wanted, source)
    require_not_wide(table, wanted, source)
    return table


def from_frame(frame: pd.DataFrame, kind: str = "DataFrame") -> Table:
    """Wrap a DataFrame. A named index counts as a column."""
    require_columns(frame.shape[1], f"The {kind}")
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=False, drop=frame.index.name in frame.columns)
    names = [str(name) for name in frame.columns]
    return Table(frame.reset_index(drop=True).set_axis(range(len(names)), axis=1), names, kind)


def _read_parquet(path: Path, wanted: Wanted, whole: bool = False) -> Table:
    """Read the columns that `wanted` can use, or with `whole` all of them."""
    try:
        with path.open("rb") as handle:
            file = pq.ParquetFile(handle)
            if file.metadata.num_rows > MAX_ROWS:
                raise GraphrecError(f"{path} has over {MAX_ROWS:,} rows, which is the limit.")
            schema = file.schema_arrow
            used = set(range(len(schema)))
            require_columns(len(schema), str(path))
            if not (whole or wanted.needs_every_column):
                used = set(wanted.locate(schema.names, str(path)).values())
            sizes: Counter[str] = Counter()
            for group in map(file.metadata.row_group, range(file.metadata.num_row_groups)):
                for chunk in map(group.column, range(group.num_columns)):
                    sizes[chunk.path_in_schema.split(".")[0]] += chunk.total_uncompressed_size
            # Other columns matter only if they could be a label, which packs into a few bits.
            small = 2 * file.metadata.num_rows + 1000
            used |= {n for n, name in enumerate(schema.names) if 0 < sizes[name] < small}
            names = [schema.names[number] for number in sorted(used)]
            require_size(path, sum(sizes[name] for name in names))
            table = file.read(names).replace_schema_metadata()
    except (pa.ArrowException, OSError) as error:
        raise GraphrecError(f"Cannot read {path} as Parquet: {error}") from None
    # Nullable integers, so that a blank does not turn a column of ids into floats.
    frame = table.to_pandas(
        types_mapper=lambda t: pd.ArrowDtype(t) if pa.types.is_integer(t) else None
    )
    return Table(frame.set_axis(sorted(used), axis=1), schema.names, "Parquet")
