"""A text file, a workbook or a DataFrame, as a `Table`."""

from pathlib import Path

import pandas as pd

from graphrec.data.read.columns import ColumnSpec
from graphrec.data.read.delimited import read_delimited
from graphrec.data.read.format_options import JSON_SUFFIXES, container_of, require_usable
from graphrec.data.read.json_rows import looks_like_json, read_json
from graphrec.data.read.libfm import looks_like_libfm, read_libfm
from graphrec.data.read.matrix_market import looks_like_matrix_market, read_matrix_market
from graphrec.data.read.table import Table, require_columns
from graphrec.data.read.unpack import inner_suffix, read_text
from graphrec.data.read.workbook import read_workbook
from graphrec.errors import GraphrecError
from graphrec.settings.data import DataOptions


def require_file(path: Path) -> None:
    """Refuse a folder, a missing file and the kinds of spreadsheet that cannot be read."""
    if path.is_dir():
        raise GraphrecError(f"{path} is a folder. Name the file inside it.")
    if not path.exists():
        raise GraphrecError(f"There is no file {path}. Check the path.")
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise GraphrecError(f"Cannot read {path.suffix} files. Save {path} as .xlsx or .csv.")


def read_table(path: Path, wanted: ColumnSpec, options: DataOptions) -> Table:
    """Read a file in any format but Parquet. `wanted` says which names mark its header.

    Raises:
        GraphrecError: If the file is unreadable or past a limit, if it can be read in two ways,
            or if `options` has one that its format cannot use.
    """
    require_file(path)
    kind, text = container_of(path, options), ""
    if kind != "xlsx":
        text = read_text(path, options.encoding)
        if not text or text.isspace():
            raise GraphrecError(f"{path} is empty.")
        kind = kind or _kind_of_text(text, inner_suffix(path))
    require_usable(options, wanted, kind, str(path))
    if kind == "xlsx":
        return read_workbook(path, wanted, options)
    if kind == "jsonl":
        return read_json(text, wanted, str(path))
    if kind == "libfm":
        return read_libfm(text, wanted.context, str(path))
    if kind == "mtx":
        return read_matrix_market(text, str(path))
    return read_delimited(text, wanted, options, str(path))


def _kind_of_text(text: str, suffix: str) -> str:
    if looks_like_json(text) or (suffix in JSON_SUFFIXES and '\n{"' in text):  # below a comment
        return "jsonl"
    if looks_like_matrix_market(text):
        return "mtx"
    return "libfm" if looks_like_libfm(text) else "text"


def from_frame(frame: pd.DataFrame) -> Table:
    """Wrap a DataFrame. A named index counts as a column."""
    require_columns(frame.shape[1], "The DataFrame")
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=False, drop=frame.index.name in frame.columns)
    names = [str(name) for name in frame.columns]
    return Table(
        frame.reset_index(drop=True).set_axis(range(len(names)), axis=1), names, "DataFrame"
    )
