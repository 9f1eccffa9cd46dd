"""Tables whose columns have types: DataFrames, and whatever offers Arrow's interface."""

import re
import uuid
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from graphrec.data.read.table import Table, require_columns, require_rows
from graphrec.errors import GraphrecError

Chooser = Callable[[Table], list[int]]  # from a table's first rows to the columns worth reading

HEAD_ROWS = 200
_UNITS_IN_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_FARTHEST_SECOND = 2**63 // 10**9  # times are held as nanoseconds, which reach from 1678 to 2262
_CONTROL_CHARACTER = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f\x7f]")


def read_arrow(source: Any, choose: Chooser) -> Table:
    """Read an object that offers the Arrow interface."""
    kind = type(source).__name__
    try:
        rows = pa.RecordBatchReader.from_stream(source).read_all()
        require_rows(len(rows), kind)
        head = from_arrow(kind, rows.slice(0, HEAD_ROWS), "Arrow")
        return from_arrow(kind, rows, "Arrow", choose(head))
    except (pa.ArrowException, OSError) as error:
        raise GraphrecError(f"Cannot read this {kind} as a table: {error}") from None


def from_arrow(source: str, rows: pa.Table, kind: str, places: list[int] | None = None) -> Table:
    """Convert the columns at `places`, by default all, to a `Table` of the format `kind`."""
    require_columns(rows.num_columns, source)
    places = list(range(rows.num_columns)) if places is None else places
    columns = {place: to_pandas(rows.column(place)) for place in places}
    frame = pd.DataFrame(columns, range(len(rows)), copy=False)
    return Table(source, frame, rows.column_names, kind)


def to_pandas(column: pa.ChunkedArray) -> pd.Series:
    kind = column.type
    column.validate(full=True)  # a damaged file may hold text that is not UTF-8
    if pa.types.is_dictionary(kind):
        # Arrow cannot take rows from Polars' kind of text, so the values are converted first.
        chunks = [
            pa.array(to_pandas(pa.chunked_array([chunk.dictionary]))).take(chunk.indices)
            for chunk in column.chunks
        ]
        return to_pandas(pa.chunked_array(chunks, None if chunks else pa.null()))
    if pa.types.is_integer(kind):  # nullable, so that a blank does not turn ids into floats
        return column.to_pandas(types_mapper=pd.ArrowDtype)
    if pa.types.is_date(kind):
        column = column.cast(pa.timestamp("ms"))
    if pa.types.is_timestamp(column.type):  # the year 2999 and the like stand for "never"
        counts = column.cast(pa.int64())
        farthest = _FARTHEST_SECOND * _UNITS_IN_A_SECOND[column.type.unit]
        near = pc.and_(pc.greater(counts, -farthest), pc.less(counts, farthest))
        column = column if pc.all(near).as_py() else pc.if_else(near, column, None)
    if re.match(r"decimal|(fixed_size_|large_)?binary|extension<.*uuid", str(kind)):
        return pd.Series(map(as_in_csv, column.to_pylist()), dtype=object)
    return column.to_pandas()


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
    return Table("DataFrame", frame, names, "DataFrame")
