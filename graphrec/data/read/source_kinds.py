"""The kinds of source that a log can come from, and the options that each can use."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import scipy.sparse
from torch_geometric.data import HeteroData

from graphrec.data.read.arrow import offers_arrow
from graphrec.data.read.database import is_url, public_url
from graphrec.data.read.format_options import options_for
from graphrec.errors import UsageError, option
from graphrec.settings.data import DataOptions
from graphrec.settings.fields import parse

# What a file's format can use of these is decided in `files.format_options`.
_OF_FILES = ("format", "separator", "quotes", "sheet")
_OF_TABLES: tuple[str, ...] = (
    "user_col",
    "item_col",
    "rating_col",
    "time_col",
    "weight_col",
    "time_format",
)
_OF_TABLES += ("event_col", "basket_col")
_USABLE = {
    "file": (*_OF_TABLES, *_OF_FILES),
    "folder": (*_OF_TABLES, "format"),
    "table in memory": (*_OF_TABLES, "format"),
    "database": (*_OF_TABLES, "format", "query"),
    "graph": ("time_col", "weight_col"),
    "matrix": ("weight_col",),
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
    if isinstance(source, HeteroData) or scipy.sparse.issparse(source):
        return "graph" if isinstance(source, HeteroData) else "matrix"
    raise UsageError(
        "The data must be a name, a path, a list of paths, a database URL, a DataFrame, a table "
        "that offers the Arrow interface, a SciPy sparse matrix or a HeteroData, not "
        f"{type(source).__name__}."
    )


def parts_of(source: Any) -> list[Any]:
    """List the members of a list of sources, or else the one source."""
    parts = list(source) if isinstance(source, list | tuple) else [source]
    if not parts:
        raise UsageError("The list of files is empty.")
    return parts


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


def unusable(source: Any, options: DataOptions) -> list[str]:
    """List the given options that no part of a source can use, whatever its format."""
    usable = {name for part in parts_of(source) for name in _USABLE[kind_of(part)]}
    usable |= {"time_col"} if options.ignores_times else set()
    usable |= {"event_col"} if options.ignores_kinds else set()
    names = (*_OF_TABLES, *_OF_FILES, "query")
    return [name for name in names if getattr(options, name) and name not in usable]


def options_like(trained: dict[str, Any], source: Any, given: dict[str, Any]) -> DataOptions:
    """Another file has the `trained` file's columns and filters, but may be saved otherwise."""
    saved = [*_OF_FILES, "encoding"]
    saved += unusable(source, DataOptions(**parse(DataOptions, trained, "data")))
    inherited = {key: value for key, value in trained.items() if key not in saved}
    return DataOptions(**parse(DataOptions, inherited | given, "data"))


def require_usable(source: Any, options: DataOptions) -> None:
    """Refuse an option that a source cannot use, such as a query for a file."""
    if names := unusable(source, options):
        kind = kind_of(parts_of(source)[0])
        raise UsageError(
            f"The data is a {kind}, so {option(names[0])} does not apply. Leave it out."
        )


def options_of(source: Any, other: Any, options: DataOptions) -> DataOptions:
    """Clear the options that are meant for the `other` source, such as a test file's separator."""
    if source is None or other is None:
        return options
    cleared = set(unusable(source, options)) - set(unusable(other, options))
    if any(getattr(options, name) for name in _OF_FILES):
        kept = [options_for(part, _as_files(other), options) for part in _as_files(source)]
        cleared |= {name for name in _OF_FILES if not any(getattr(each, name) for each in kept)}
    blanks: dict[str, Any] = {name: getattr(DataOptions, name) for name in cleared}
    return replace(options, **blanks)


def _as_files(source: Any) -> set[str | None]:
    """Give a file name for each format among a source's parts, and None for any other part."""
    return {
        "part" + "".join(Path(part).suffixes[-2:]) if kind_of(part) == "file" else None
        for part in parts_of(source)
    }
