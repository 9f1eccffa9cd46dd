"""Tables whose columns have types: Parquet, DataFrames, and whatever offers Arrow's interface."""

import logging
import re
import uuid
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from graphrec.data.read.table import Table, require_columns, require_rows
from graphrec.data.read.unpack import require_size
from graphrec.errors import GraphrecError

logger = logging.getLogger(__name__)

Chooser = Callable[[Table], list[int]]  # from a table's first rows to the columns worth reading
Columns = dict[str, pd.Series]

_HEAD_ROWS = 200
_UNITS_IN_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_FARTHEST_SECOND = 2**63 // 10**9  # times are held as nanoseconds, which reach from 1678 to 2262
_CONTROL_CHARACTER = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f\x7f]")
_HIVE_BLANK = "__HIVE_DEFAULT_PARTITION__"
# Such tables keep the files of rows that were deleted or rewritten.
_VERSIONED = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


def offers_arrow(source: Any) -> bool:
    """Tell whether an object hands over its rows through the Arrow PyCapsule interface."""
    return hasattr(type(source), "__arrow_c_stream__")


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
        # Arrow cannot take rows from Polars' kind of text, so the values are converted first.
        chunks = [
            pa.array(_to_pandas(pa.chunked_array([chunk.dictionary]))).take(chunk.indices)
            for chunk in column.chunks
        ]
        return _to_pandas(pa.chunked_array(chunks, None if chunks else pa.null()))
    if pa.types.is_integer(kind):  # nullable, so that a blank does not turn ids into floats
        return column.to_pandas(types_mapper=pd.ArrowDtype)
    if pa.types.is_date(kind):
        column = column.cast(pa.timestamp("ms"))
    if pa.types.is_timestamp(column.type):
        return _without_far_times(column).to_pandas()
    if re.match(r"decimal|(fixed_size_|large_)?binary|extension<.*uuid", str(kind)):
        return pd.Series(map(as_in_csv, column.to_pylist()), dtype=object)
    return column.to_pandas()


def _without_far_times(times: pa.ChunkedArray) -> pa.ChunkedArray:
    """Blank the times that stand for "never" or "always", such as those of the year 2999."""
    counts = times.cast(pa.int64())
    farthest = _FARTHEST_SECOND * _UNITS_IN_A_SECOND[times.type.unit]
    near = pc.and_(pc.greater(counts, -farthest), pc.less(counts, farthest))
    return times if pc.all(near).as_py() else pc.if_else(near, times, None)


def as_in_csv(value: Any) -> Any:
    """Spell a decimal, a UUID or bytes as a text file would. Other values pass as they are."""
    if isinstance(value, Decimal) and value.is_finite():
        return str(int(value)) if value == int(value) else f"{value:f}"
    if isinstance(value, bytes):
        with suppress(UnicodeError):  # some programs store their text as bytes
            if not _CONTROL_CHARACTER.search(text := value.decode()):
                return text
        return str(uuid.UUID(bytes=value)) if len(value) == 16 else value.hex()
    return str(value) if isinstance(value, uuid.UUID) else value


def from_frame(frame: pd.DataFrame) -> Table:
    """Wrap a DataFrame. A named index counts as a column."""
    require_columns(frame.shape[1], "The DataFrame")
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=False, drop=frame.index.name in frame.columns)
    names = [str(name) for name in frame.columns]
    frame = frame.reset_index(drop=True).set_axis(range(len(names)), axis=1)
    for place in frame:
        if pd.api.types.infer_dtype(frame[place]) == "bytes":
            frame[place] = frame[place].map(as_in_csv)
    return Table(frame, names, "DataFrame")


def read_parquet(path: Path, choose: Chooser, constants: dict[str, str], ready: Columns) -> Table:
    """Read the columns of a Parquet file that `choose` picks, and add columns of `constants`.

    The columns in `ready` have been read already, and are not read again.
    """
    try:
        with path.open("rb") as handle:
            # In nanoseconds, Spark's far dates would wrap round to near ones.
            file = pq.ParquetFile(handle, coerce_int96_timestamp_unit="us")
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


def parquet_files(folder: Path) -> dict[Path, dict[str, str]]:
    """Find a folder's Parquet files, each with the values of its Hive folders, as in `day=3`."""
    for pattern, kind in _VERSIONED.items():
        if any(folder.glob(pattern)):
            raise GraphrecError(
                f"{folder} is a {kind} table, whose files also hold deleted rows. Export its "
                "current rows as Parquet."
            )
    files, others = {}, []
    for path in sorted(folder.rglob("*")):
        steps = path.relative_to(folder).parts
        if path.is_dir() or any(step[0] in "._" and "=" not in step for step in steps):
            continue  # such as Spark's _SUCCESS and .crc files
        if not _is_parquet(path):
            others.append(str(path))
            continue
        pairs = (map(unquote, step.split("=", 1)) for step in steps[:-1] if "=" in step)
        files[path] = {name: "" if text == _HIVE_BLANK else text for name, text in pairs}
    if not files:
        raise GraphrecError(
            f"{folder} is a folder with no Parquet files. Name the files inside it."
        )
    if others:
        logger.warning(
            "Left out %d files that are not Parquet, such as %s.", len(others), others[0]
        )
    return files


def _is_parquet(path: Path) -> bool:
    """Go by the name, or else by the first bytes, since Hive and Athena write no suffix."""
    if path.suffix or not path.is_file():
        return path.suffix.lower() in (".parquet", ".pq", ".parq")
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"
