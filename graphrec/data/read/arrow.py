"""Tables that come through Arrow: from Polars, DuckDB or pyarrow, or as Parquet."""

import logging
import uuid
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from graphrec.data.read.table import Table, require_columns
from graphrec.data.read.unpack import require_size
from graphrec.errors import GraphrecError, TooLarge

logger = logging.getLogger(__name__)

Chooser = Callable[[Table], list[int]]  # from a table's first rows to the columns worth reading
Columns = dict[str, pd.Series]

MAX_ROWS = 500_000_000

_HEAD_ROWS = 200
_HIVE_BLANK = "__HIVE_DEFAULT_PARTITION__"
# Such tables keep the files of rows that were deleted or rewritten.
_VERSIONED = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


def offers_arrow(source: Any) -> bool:
    """Tell whether an object hands over its rows through the Arrow PyCapsule interface."""
    return hasattr(type(source), "__arrow_c_stream__")


def require_rows(count: int, name: object) -> None:
    """Refuse a table with more rows than the limit."""
    if count > MAX_ROWS:
        raise TooLarge(f"{name} has over {MAX_ROWS:,} rows, which is the limit. Select fewer.")


def read_arrow(source: Any, choose: Chooser) -> Table:
    """Read an object that offers the Arrow interface."""
    kind = type(source).__name__
    try:
        rows = pa.RecordBatchReader.from_stream(source).read_all()
        require_rows(len(rows), kind)
        return from_arrow(rows, "Arrow", choose(from_arrow(rows.slice(0, _HEAD_ROWS), "Arrow")))
    except (pa.ArrowException, OSError) as error:
        raise GraphrecError(f"Cannot read this {kind} as a table: {error}") from None


def from_arrow(rows: pa.Table, kind: str, places: list[int] | None = None) -> Table:
    """Convert the columns at `places`, by default all, to a `Table` of the format `kind`."""
    require_columns(rows.num_columns, f"The {kind} table")
    places = list(range(rows.num_columns)) if places is None else places
    columns = {place: _to_pandas(rows.column(place)) for place in places}
    return Table(pd.DataFrame(columns, range(len(rows)), copy=False), rows.column_names, kind)


def _to_pandas(column: pa.ChunkedArray) -> pd.Series:
    kind = column.type
    column.validate(full=True)  # a damaged file may hold text that is not UTF-8
    if pa.types.is_dictionary(kind):
        parts = (pa.chunked_array([chunk.dictionary]) for chunk in column.chunks)
        values = [pa.array(_to_pandas(part)) for part in parts]
        chunks = [v.take(c.indices) for v, c in zip(values, column.chunks, strict=True)]
        return _to_pandas(pa.chunked_array(chunks, None if chunks else pa.null()))
    if pa.types.is_integer(kind):  # nullable, so that a blank does not turn ids into floats
        return column.to_pandas(types_mapper=pd.ArrowDtype)
    if pa.types.is_decimal(kind) or "uuid" in str(kind) or kind == pa.binary(16):
        return pd.Series(map(exact_text, column.to_pylist()), dtype=object)
    return column.to_pandas(date_as_object=False)


def exact_text(value: Any) -> Any:
    """Spell a decimal or a UUID as a text file would. Other values pass as they are."""
    if isinstance(value, Decimal) and value.is_finite():
        return str(int(value)) if value == int(value) else f"{value:f}"
    if isinstance(value, bytes) and len(value) == 16 and not value.isascii():
        value = uuid.UUID(bytes=value)
    return str(value) if isinstance(value, uuid.UUID) else value


def read_parquet(
    path: Path, choose: Chooser, constants: dict[str, str], ready: Columns | None = None
) -> Table:
    """Read the columns of a Parquet file that `choose` picks, and add columns of `constants`.

    Those that are `ready` have been read before.
    """
    ready = ready or {}
    try:
        with path.open("rb") as handle:
            file = pq.ParquetFile(handle)
            require_rows(file.metadata.num_rows, path)
            names = file.schema_arrow.names
            require_columns(len(names), str(path))
            added = {name: text for name, text in constants.items() if name not in names}
            places = list(range(len(names)))
            if file.metadata.num_rows > _HEAD_ROWS and len(set(names)) == len(names):
                head = from_arrow(pa.table(next(file.iter_batches(_HEAD_ROWS))), "Parquet")
                places = [n for n in choose(_with_constants(head, added)) if n < len(names)]
            sizes = sizes_of(file.metadata)
            require_size(path, sum(sizes[names[place]] for place in places))
            unread = [names[place] for place in places if names[place] not in ready]
            read = from_arrow(file.read(None if unread == names else unread), "Parquet").frame
    except (pa.ArrowException, OSError) as error:
        raise GraphrecError(f"Cannot read {path} as Parquet: {error}") from None
    others = (column for _, column in read.items())
    columns = {n: ready[names[n]] if names[n] in ready else next(others) for n in places}
    frame = pd.DataFrame(columns, read.index, copy=False)
    return _with_constants(Table(frame, names, "Parquet"), added)


def sizes_of(footer: pq.FileMetaData) -> Counter[str]:
    """Count the bytes of each column, unpacked."""
    sizes, names = Counter[str](), set(footer.schema.to_arrow_schema().names)
    for group in map(footer.row_group, range(footer.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            name = chunk.path_in_schema
            sizes[name if name in names else name.split(".")[0]] += chunk.total_uncompressed_size
    return sizes


def _with_constants(table: Table, constants: dict[str, str]) -> Table:
    frame = table.frame.copy(deep=False)
    for place, text in enumerate(constants.values(), len(table.names)):
        frame[place] = pd.Series(text, frame.index, "string[pyarrow]")
    return replace(table, frame=frame, names=[*table.names, *constants])


def parquet_parts(folder: Path) -> dict[Path, dict[str, str]]:
    """Find a folder's Parquet files, each with the values of its Hive folders, as in `day=3`."""
    for pattern, kind in _VERSIONED.items():
        if any(folder.glob(pattern)):
            raise GraphrecError(
                f"{folder} is a {kind} table, whose files also hold deleted rows. Export its "
                "current rows as Parquet."
            )
    parts, others = {}, []
    for path in sorted(folder.rglob("*")):
        steps = path.relative_to(folder).parts
        if path.is_dir() or any(step[0] in "._" and "=" not in step for step in steps):
            continue  # such as Spark's _SUCCESS and .crc files
        if not _is_parquet(path):
            others.append(str(path))
            continue
        pairs = (map(unquote, step.split("=", 1)) for step in steps[:-1] if "=" in step)
        parts[path] = {name: "" if text == _HIVE_BLANK else text for name, text in pairs}
    if not parts:
        raise GraphrecError(
            f"{folder} is a folder with no Parquet files. Name the files inside it."
        )
    if others:
        logger.warning(
            "Left out %d files that are not Parquet, such as %s.", len(others), others[0]
        )
    return parts


def _is_parquet(path: Path) -> bool:
    """Go by the name, or else by the first bytes, since Hive and Athena write no suffix."""
    if path.suffix or not path.is_file():
        return path.suffix.lower() in (".parquet", ".pq", ".parq")
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"
