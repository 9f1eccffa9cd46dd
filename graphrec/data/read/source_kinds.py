"""The kinds of source, and the options that each can use, so that none is given and ignored."""

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import scipy.sparse
from torch_geometric.data import HeteroData

from graphrec.data.read.arrow import offers_arrow
from graphrec.data.read.database import is_url, public_url
from graphrec.data.read.unpack import inner_suffix
from graphrec.errors import GraphrecError, UsageError, option
from graphrec.settings.data import FORMATS, DataOptions
from graphrec.settings.fields import parse

logger = logging.getLogger(__name__)

BINARY_SUFFIXES = {
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), "xlsx"),
}
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
LAYOUT_FORMATS = ("adjacency", "baskets", "wide")  # how the cells lie, and not what holds them

_FILE_OPTIONS = ("format", "separator", "quotes", "sheet")
_ROLES = ("user", "item", "rating", "time", "weight", "event", "basket")
_COLUMN_OPTIONS = (*(f"{role}_col" for role in _ROLES), "time_format", "missing")

PARTS = ("train", "valid", "test")
_OTHERS = (".user", ".item", ".kg", ".link", ".net")


class _Abilities(NamedTuple):
    description: str
    options: tuple[str, ...] = _COLUMN_OPTIONS
    formats: tuple[str, ...] = FORMATS


# Files are listed by their format, and other sources by their kind.
_ABILITIES = {
    "text": _Abilities("delimited text", (*_COLUMN_OPTIONS, "separator", "quotes")),
    "xlsx": _Abilities("a workbook", (*_COLUMN_OPTIONS, "sheet")),
    "jsonl": _Abilities("JSON"),
    "libfm": _Abilities("in libFM's layout"),
    "mtx": _Abilities("in Matrix Market format"),
    "parquet": _Abilities("Parquet", formats=("parquet", "wide")),
    "folder": _Abilities("a folder", formats=("parquet", "wide")),
    "table in memory": _Abilities("a table in memory", formats=("wide",)),
    "database": _Abilities("a database", (*_COLUMN_OPTIONS, "query"), ("wide",)),
    "graph": _Abilities("a graph", ("time_col", "weight_col"), ()),
    "matrix": _Abilities("a matrix", ("weight_col",), ()),
}


def kind_of(source: Any) -> str:
    """Say what one source is: a file, folder, database, table in memory, graph or matrix."""
    if is_url(source):
        return "database"
    if isinstance(source, str | os.PathLike):
        # Unlike Path's methods, these take any text.
        return "folder" if os.path.isdir(os.path.expanduser(source)) else "file"  # noqa: PTH111, PTH112
    if isinstance(source, pd.DataFrame) or offers_arrow(source):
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
    if options.format and options.format not in LAYOUT_FORMATS:
        return options.format if options.format in _ABILITIES else "text"
    suffix = inner_suffix(Path(source))
    is_json = suffix in JSON_SUFFIXES and options.format in ("", "wide")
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


def require_usable(source: Any, options: DataOptions, found_format: str = "") -> None:
    """Refuse an option that one source cannot use, such as a `sheet` for a CSV file.

    Give the `found_format` of a file whose content has shown it.
    """
    kind = found_format or format_of(source, options)
    if names := _unusable_in(kind, options):
        # A query may be long, and `missing` is a tuple.
        value = getattr(options, names[0]) if names[0] in _FILE_OPTIONS else None
        raise UsageError(
            f"{source_name(source)} is {_ABILITIES[kind].description}, so "
            f"{option(names[0], value)} does not apply. Leave it out."
        )


def warn_of_encoding(source: Any, options: DataOptions) -> None:
    """Point out an encoding for a source that is not text. It may be meant for another file."""
    kind = format_of(source, options)
    if options.encoding != DataOptions.encoding and kind not in ("text", "jsonl", "libfm", "mtx"):
        what = f"{source_name(source)} is {_ABILITIES[kind].description}"
        logger.warning("%s, so %s does not apply to it.", what, option("encoding"))


def options_of(source: Any, other: Any, options: DataOptions) -> DataOptions:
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
    abilities = _ABILITIES[kind]
    harmless = {
        "format": options.format in abilities.formats,
        "time_col": options.ignores_times,
        "event_col": options.ignores_kinds,
    }
    given = (name for name in (*_COLUMN_OPTIONS, *_FILE_OPTIONS, "query") if getattr(options, name))
    return [name for name in given if name not in abilities.options and not harmless.get(name)]


def recbole_files(source: Any) -> dict[str, Path]:
    """Find a folder's files: each of `PARTS`, and others by their ending. Other sources have none.

    A log that is not in parts is `train`.
    """
    if not isinstance(source, str | os.PathLike) or not os.path.isdir(os.path.expanduser(source)):  # noqa: PTH111, PTH112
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
    return parts | {file.suffix.lower(): file for file in files if file.suffix.lower() in _OTHERS}


def with_recbole_logs(parts: list[Any]) -> list[Any]:
    """Put the `.inter` files of any RecBole folder in its place."""
    found = ((part, recbole_files(part)) for part in parts)
    return [
        each for part, files in found for each in [files[p] for p in PARTS if p in files] or [part]
    ]
