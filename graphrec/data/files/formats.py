"""Every kind of file, as a `Table`."""

import json
import os
import zipfile
from collections import Counter
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from graphrec.core.features.values import cell_text
from graphrec.data.files.columns import Wanted
from graphrec.data.files.delimited import read_delimited
from graphrec.data.files.layouts import HEADER_WITHIN, find_header, find_layout
from graphrec.data.files.libfm import looks_like_libfm, read_libfm
from graphrec.data.files.table import NOT_JSON, Table
from graphrec.data.files.unpack import inner_suffix, read_text, require_size
from graphrec.errors import GraphrecError, UsageError, option, unknown_name
from graphrec.settings.data import DataOptions

MAX_ROWS = 500_000_000
BINARY_SUFFIXES = {".parquet": "parquet", ".pq": "parquet", ".xlsx": "xlsx", ".xlsm": "xlsx"}


def require_file(path: Path) -> None:
    if path.is_dir():
        raise GraphrecError(f"{path} is a folder. Name the file inside it.")
    if not path.exists():
        raise GraphrecError(f"There is no file {path}. Check the path.")
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise GraphrecError(f"Cannot read {path.suffix} files. Save {path} as .xlsx or .csv.")


def is_tabular(source: Any) -> bool:
    return isinstance(source, str | os.PathLike | pd.DataFrame)


def open_table(source: Any, wanted: Wanted, options: DataOptions) -> tuple[Table, str]:
    """A path or a DataFrame as a table, and its name for messages."""
    if isinstance(source, pd.DataFrame):
        return from_frame(source), "DataFrame"
    if not is_tabular(source):
        raise UsageError(f"Give a path or a DataFrame here, not {type(source).__name__}.")
    path = Path(source).expanduser()
    return read_table(path, wanted, options), path.name


def read_table(path: Path, wanted: Wanted, options: DataOptions) -> Table:
    require_file(path)
    kind = options.format or BINARY_SUFFIXES.get(inner_suffix(path))
    if kind == "parquet":
        return _read_parquet(path, wanted)
    if kind == "xlsx":
        return _read_workbook(path, wanted, options.sheet)
    text = read_text(path, options.encoding)
    if not (start := text.lstrip()[:100]):
        raise GraphrecError(f"{path} is empty.")
    if kind == "jsonl" or (not kind and "".join(start.split()).startswith(('{"', '[{"'))):
        return _read_json(text, wanted, path)
    if kind == "libfm" or (not kind and looks_like_libfm(text)):
        return read_libfm(text, wanted.context, str(path))
    return read_delimited(text, wanted, options, str(path))


def from_frame(frame: pd.DataFrame, kind: str = "DataFrame") -> Table:
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=False, drop=frame.index.name in frame.columns)
    names = [str(name) for name in frame.columns]
    return Table(frame.reset_index(drop=True).set_axis(range(len(names)), axis=1), names, kind)


def _read_parquet(path: Path, wanted: Wanted) -> Table:
    try:
        with path.open("rb") as handle:
            file = pq.ParquetFile(handle)
            if file.metadata.num_rows > MAX_ROWS:
                raise GraphrecError(f"{path} has over {MAX_ROWS:,} rows, which is the limit.")
            schema = file.schema_arrow
            used = set(range(len(schema)))
            if not wanted.needs_every_column:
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


def _read_workbook(path: Path, wanted: Wanted, sheet: str) -> Table:
    try:
        with zipfile.ZipFile(path) as archive:
            require_size(path, sum(member.file_size for member in archive.infolist()))
        grids = pd.read_excel(
            path, sheet_name=None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError, OSError) as error:
        raise GraphrecError(f"Cannot read {path} as a workbook: {error}") from None
    if sheet and sheet not in grids:
        raise unknown_name("sheet", sheet, grids)
    grids = {name: grid.map(cell_text) for name, grid in grids.items() if len(grid)}
    heads = {
        name: grid.head(10 * HEADER_WITHIN).to_numpy().tolist() for name, grid in grids.items()
    }
    headed = [
        name
        for name in grids
        if find_header(heads[name], wanted)[0] >= 10 * max(1, len(wanted.required))
    ]
    chosen = [name for name in grids if name == sheet] if sheet else headed or list(grids)
    if not chosen:
        raise GraphrecError(f"{path} is empty.")
    if len(chosen) > 1:
        raise GraphrecError(
            f"{path} has tables in the sheets {chosen}. Choose one with {option('sheet')}."
        )
    head = heads[chosen[0]]
    layout = find_layout(head, wanted, str(path))
    above = Counter(
        {"above the table": sum(map(any, head[: layout.first_row - (not layout.guess)]))}
    )
    frame = grids[chosen[0]].iloc[layout.first_row :].astype(str).reset_index(drop=True)
    return Table(frame, layout.names, f"workbook, sheet {chosen[0]!r}", layout.guess, above)


def _read_json(text: str, wanted: Wanted, path: Path) -> Table:
    """JSON lines, or one list of objects. Numbers stay as written, for they may be ids."""
    decode = json.JSONDecoder(parse_int=str, parse_float=str).decode

    def parse(part: str) -> Any:
        try:
            return decode(part)
        except (ValueError, RecursionError):
            return None

    listed = text.lstrip().startswith("[")
    records = parse(text) or [] if listed else map(parse, filter(str.strip, text.split("\n")))
    columns: dict[str, list[Any]] = {}
    rows = broken = 0
    for record in records:
        if not isinstance(record, dict):
            broken += 1
            continue
        for key, value in record.items():
            if key in columns or rows < 1000 or wanted.header_score([key]):
                column = columns.setdefault(key, [])
                column.extend([None] * (rows - len(column)))
                column.append(_mended(value) if isinstance(value, str) else value)
        rows += 1
    if broken >= rows:
        raise GraphrecError(f"{path} should hold one JSON object on each line, or a list of them.")
    frame = pd.DataFrame({key: pd.Series(values, dtype=object) for key, values in columns.items()})
    table = from_frame(frame.reindex(range(rows)), "JSON" if listed else "JSON lines")
    table.dropped[NOT_JSON] = broken
    return table


def _mended(text: str) -> str:
    """Text cut in the middle of an emoji holds half of a pair, which no table can store."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
