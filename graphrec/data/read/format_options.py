"""Which options each kind of file can use, so that none is given and then ignored."""

import logging
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from graphrec.data.read.columns import ColumnSpec
from graphrec.data.read.unpack import inner_suffix
from graphrec.errors import UsageError, option
from graphrec.settings.data import FORMATS, DataOptions

logger = logging.getLogger(__name__)

BINARY_SUFFIXES = {".parquet": "parquet", ".pq": "parquet", ".xlsx": "xlsx", ".xlsm": "xlsx"}
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")

_LAYOUTS = ("adjacency", "baskets", "wide")  # these say how the cells lie, and not what holds them
_OPTIONS = ("format", "separator", "quotes", "sheet")


class _Kind(NamedTuple):
    description: str
    options: tuple[str, ...] = ()
    formats: tuple[str, ...] = FORMATS


_KINDS = {
    "text": _Kind("delimited text", ("separator", "quotes")),
    "xlsx": _Kind("a workbook", ("sheet",)),
    "parquet": _Kind("Parquet", formats=("parquet", "wide")),
    "jsonl": _Kind("JSON"),
    "libfm": _Kind("in libFM's layout"),
    "mtx": _Kind("in Matrix Market format"),
    "DataFrame": _Kind("a table in memory", formats=("wide",)),
}


def container_of(path: Path, options: DataOptions) -> str:
    """Name the kind of file from `format` or the suffix. It is "" if only the content can tell."""
    by_suffix = BINARY_SUFFIXES.get(inner_suffix(path), "")
    if not options.format:
        return by_suffix
    if options.format == "wide" and inner_suffix(path) in JSON_SUFFIXES:
        return "jsonl"
    if options.format in _LAYOUTS:
        return by_suffix or "text"
    return options.format if options.format in _KINDS else "text"


def require_usable(options: DataOptions, wanted: ColumnSpec, kind: str, source: str) -> None:
    """Refuse an option that this kind of data cannot use, such as a `sheet` for a CSV file."""
    what = f"{source} is {_KINDS[kind].description}"
    if unusable := _unusable(options, kind):
        given = option(unusable[0], getattr(options, unusable[0]))
        raise UsageError(f"{what}, so {given} does not apply. Leave it out.")
    # A command has one encoding for all its files, so this may be meant for another of them.
    is_text = kind not in ("xlsx", "parquet", "DataFrame")
    if options.encoding != DataOptions.encoding and not (is_text or wanted.keyed):
        logger.warning("%s, so %s does not apply to it.", what, option("encoding"))


def options_for(source: Any, others: Iterable[Any], options: DataOptions) -> DataOptions:
    """Return the options for one of several sources that share them, such as a log and its test.

    An option that `source` cannot use is left out if one of the `others` can use it.
    """
    unusable = [set(_unusable(options, _likely_kind(other, options))) for other in others]
    own = _unusable(options, _likely_kind(source, options))
    for_others: dict[str, Any] = {name: "" for name in own if any(name not in u for u in unusable)}
    return replace(options, **for_others)


def _likely_kind(source: Any, options: DataOptions) -> str:
    if not isinstance(source, str | os.PathLike):
        return "DataFrame"
    path = Path(source)
    by_suffix = "jsonl" if inner_suffix(path) in JSON_SUFFIXES else "text"
    return container_of(path, options) or by_suffix


def _unusable(options: DataOptions, kind: str) -> list[str]:
    usable = [*_KINDS[kind].options, *["format"] * (options.format in _KINDS[kind].formats)]
    return [name for name in _OPTIONS if getattr(options, name) and name not in usable]
