"""The kinds of source, and the options that each can use, so that none is given and ignored."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import scipy.sparse
from torch_geometric.data import HeteroData

from graphrec.data.read.database import is_url, public_url
from graphrec.data.read.unpack import inner_suffix
from graphrec.errors import GraphrecError, UsageError, option
from graphrec.settings.data import FORMATS, DataOptions
from graphrec.settings.fields import parse

BINARY_SUFFIXES = {
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), "xlsx"),
}
PARTS = ("train", "valid", "test")
_RECBOLE_TABLES = (".user", ".item", ".kg", ".link", ".net")

_FILE_OPTIONS = ("format", "separator", "quotes", "sheet")
_ROLES = ("user", "item", "rating", "time", "weight", "event", "basket")
_COLUMN_OPTIONS = (*(f"{role}_col" for role in _ROLES), "time_format", "missing")

# For each format of file and each other kind of source: its name, its options and its formats.
_ABILITIES = {
    "text": ("delimited text", (*_COLUMN_OPTIONS, "separator", "quotes"), FORMATS),
    "xlsx": ("a workbook", (*_COLUMN_OPTIONS, "sheet"), FORMATS),
    "jsonl": ("JSON", _COLUMN_OPTIONS, FORMATS),
    "libfm": ("in libFM's layout", _COLUMN_OPTIONS, FORMATS),
    "mtx": ("in Matrix Market format", _COLUMN_OPTIONS, FORMATS),
    "parquet": ("Parquet", _COLUMN_OPTIONS, ("parquet", "wide")),
    "folder": ("a folder", _COLUMN_OPTIONS, ("parquet", "wide")),
    "table in memory": ("a table in memory", _COLUMN_OPTIONS, ("wide",)),
    "database": ("a database", (*_COLUMN_OPTIONS, "query"), ("wide",)),
    "graph": ("a graph", ("time_col", "weight_col"), ()),
    "matrix": ("a matrix", ("weight_col",), ()),
}


def kind_of(source: Any) -> str:
    """Say what one source is: a file, folder, database, table in memory, graph or matrix."""
    if is_url(source):
        return "database"
    if isinstance(source, str | os.PathLike):
        # Unlike Path's methods, these take any text.
        return "folder" if os.path.isdir(os.path.expanduser(source)) else "file"  # noqa: PTH111, PTH112
    if isinstance(source, pd.DataFrame) or hasattr(type(source), "__arrow_c_stream__"):
        return "table in memory"
    if isinstance(source, HeteroData):
        return "graph"
    if scipy.sparse.issparse(source):
        return "matrix"
    raise UsageError(
        "The data must be a name, a path, a list of paths, a database URL, a DataFrame, a table "
        "that offers the Arrow interface, a SciPy sparse matrix or a HeteroData, not "
        f"{type(source).__name__}."
    )


def format_of(source: Any, options: DataOptions) -> str:
    """Give a file's format, going by `options` and its name. Of another source, give the kind."""
    if kind_of(source) != "file":
        return kind_of(source)
    if options.format not in ("", "adjacency", "baskets", "wide"):  # which any file may hold
        return options.format if options.format in _ABILITIES else "text"
    suffix = inner_suffix(Path(source))
    is_json = suffix in (".json", ".jsonl", ".ndjson") and options.format in ("", "wide")
    return "jsonl" if is_json else BINARY_SUFFIXES.get(suffix, "text")


def parts_of(source: Any) -> list[Any]:
    """List the members of a list of sources, or else the one source."""
    members = list(source) if isinstance(source, list | tuple) else [source]
    if not members:
        raise UsageError("The list of files is empty.")
    return members


def source_name(source: Any) -> str:
    """Name a source, or a list of them, for reports and messages. No name holds a password."""
    first, *others = parts_of(source)
    if is_url(first):
        name = public_url(str(first))
    elif isinstance(first, str | os.PathLike):
        name = Path(first).name or Path(first).resolve().name
    else:
        name = type(first).__name__
    return f"{name} and {len(others):,} more" if others else name


def require_usable(source: Any, kind: str, options: DataOptions) -> None:
    """Refuse an option that one source cannot use, such as a `sheet` for a CSV file."""
    for name in _unusable_in(kind, options):
        value = getattr(options, name) if name in _FILE_OPTIONS else None  # a query may be long
        raise UsageError(
            f"{source_name(source)} is {_ABILITIES[kind][0]}, so {option(name, value)} does not "
            "apply. Leave it out."
        )


def options_for_source(source: Any, other: Any, options: DataOptions) -> DataOptions:
    """Clear the options that are meant for the `other` source, such as a test file's separator."""
    if source is None or other is None:
        return options
    meant_for_other = _unusable(source, options) - _unusable(other, options)
    return replace(options, **{name: getattr(DataOptions, name) for name in meant_for_other})


def options_like(trained: dict[str, Any], source: Any, given: dict[str, Any]) -> DataOptions:
    """Return the options for a further file of a run: those it was `trained` with, and the `given`.

    The file has the same columns and filters, but may have been saved in another way.
    """
    unusable = _unusable(source, DataOptions(**parse(DataOptions, trained, "data")))
    left_out = {*_FILE_OPTIONS, "encoding", *unusable}
    inherited = {name: value for name, value in trained.items() if name not in left_out}
    return DataOptions(**parse(DataOptions, inherited | given, "data"))


def _unusable(source: Any, options: DataOptions) -> set[str]:
    """Name the given options that no member of a source can use."""
    kinds = {format_of(member, options) for member in parts_of(source)}
    return set.intersection(*(set(_unusable_in(kind, options)) for kind in kinds))


def _unusable_in(kind: str, options: DataOptions) -> list[str]:
    _, usable, formats = _ABILITIES[kind]
    harmless = {
        "format": options.format in formats,
        "time_col": options.ignores_times,
        "event_col": options.ignores_kinds,
    }
    given = (name for name in (*_COLUMN_OPTIONS, *_FILE_OPTIONS, "query") if getattr(options, name))
    return [name for name in given if name not in usable and not harmless.get(name)]


def recbole_files(source: Any) -> dict[str, Path]:
    """Find a RecBole folder's logs by their `PARTS`, and its other tables by their endings."""
    if not isinstance(source, str | os.PathLike) or kind_of(source) != "folder":
        return {}
    files = sorted(Path(source).expanduser().glob("[!.]*"))
    logs = [file for file in files if file.suffix.lower() == ".inter"]
    if not logs:
        return {}
    parts = {Path(log.stem).suffix[1:].lower(): log for log in logs}
    if len(logs) == 1:
        parts = {"train": logs[0]}
    elif len(parts) < len(logs) or not {"train", "test"} <= parts.keys() <= {*PARTS}:
        raise GraphrecError(
            f"{source} has {', '.join(log.name for log in logs)}. A RecBole folder has one .inter "
            "file, or NAME.train.inter, NAME.test.inter and any NAME.valid.inter. Give the file."
        )
    return parts | {f.suffix.lower(): f for f in files if f.suffix.lower() in _RECBOLE_TABLES}
