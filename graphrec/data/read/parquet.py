"""Parquet files, and folders of them."""

import logging
import re
import zlib
from collections import Counter
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from graphrec.core.features.values import texts
from graphrec.data.read.arrow import HEAD_ROWS, Chooser, from_arrow, to_pandas
from graphrec.data.read.columns import ColumnSpec
from graphrec.data.read.table import Table, joined, require_columns, require_rows
from graphrec.data.read.unpack import require_size
from graphrec.errors import GraphrecError
from graphrec.ops.team import Team, team_in_step

logger = logging.getLogger(__name__)

Columns = dict[str, pd.Series]

_PLAIN_TYPE = re.compile(r"u?int\d+|(large_)?string")
_HIVE_BLANK = "__HIVE_DEFAULT_PARTITION__"
# Such tables keep the files of rows that were deleted or rewritten.
_VERSIONED = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


def read_parquet(path: Path, choose: Chooser, wanted: ColumnSpec) -> Table:
    """Read the columns that `choose` picks from a file, or from each file of a folder."""
    files = _files_in(path) if path.is_dir() else {path: {}}
    ids = _read_ids_together(list(files), wanted)
    tables = [_read_file(file, choose, files[file], ids[n]) for n, file in enumerate(files)]
    return joined(tables, wanted)


def _read_file(path: Path, choose: Chooser, constants: dict[str, str], ready: Columns) -> Table:
    """Read the chosen columns that are not `ready` yet, and add columns of `constants`."""
    try:
        with path.open("rb") as handle:
            # In nanoseconds, Spark's far dates would wrap round to near ones.
            file = pq.ParquetFile(handle, coerce_int96_timestamp_unit="us")
            require_rows(file.metadata.num_rows, path)
            names = file.schema_arrow.names
            require_columns(len(names), str(path))
            places = list(range(len(names)))
            if file.metadata.num_rows > HEAD_ROWS and len(set(names)) == len(names):
                head = from_arrow(str(path), pa.table(next(file.iter_batches(HEAD_ROWS))), "")
                places = [n for n in choose(_with_constants(head, constants)) if n < len(names)]
            sizes = _sizes_of(file.metadata)
            require_size(path, sum(sizes[names[place]] for place in places))
            unread = [names[place] for place in places if names[place] not in ready]
            rows = file.read(None if unread == names else unread)
            others = map(to_pandas, rows.columns)
            columns = {n: ready[names[n]] if names[n] in ready else next(others) for n in places}
    except (pa.ArrowException, OSError) as error:
        raise GraphrecError(f"Cannot read {path} as Parquet: {error}") from None
    frame = pd.DataFrame(columns, range(len(rows)), copy=False)
    return _with_constants(Table(str(path), frame, names, "Parquet"), constants)


def _sizes_of(footer: pq.FileMetaData) -> Counter[str]:
    """Count the bytes of each column, unpacked."""
    sizes, names = Counter[str](), set(footer.schema.to_arrow_schema().names)
    for group in map(footer.row_group, range(footer.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            name = chunk.path_in_schema
            sizes[name if name in names else name.split(".")[0]] += chunk.total_uncompressed_size
    return sizes


def _with_constants(table: Table, constants: dict[str, str]) -> Table:
    for name in [name for name in constants if name not in table.names]:
        cells = pd.Series(constants[name], table.frame.index, "string[pyarrow]")
        table.frame[len(table.names)], table.names = cells, [*table.names, name]
    return table


def _files_in(folder: Path) -> dict[Path, dict[str, str]]:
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
        message = "Left out %d files that are not Parquet, such as %s."
        logger.warning(message, len(others), others[0])
    return files


def _is_parquet(path: Path) -> bool:
    """Go by the name, or else by the first bytes, since Hive and Athena write no suffix."""
    if path.suffix or not path.is_file():
        return path.suffix.lower() in (".parquet", ".pq", ".parq")
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def _read_ids_together(files: list[Path], wanted: ColumnSpec) -> list[Columns]:
    """Give each file's columns of ids as categorical text. A process that is alone gets none.

    Each process decodes and hashes the ids of its own row groups. They exchange a number for each
    row and the distinct ids, so that none ever holds an id for every row.
    """
    team, nothing = team_in_step(), [Columns() for _ in files]
    if team.size == 1:
        return nothing
    try:
        footers = [pq.read_metadata(file) for file in files]
    except (pa.ArrowException, OSError):
        footers = []
    team.require_same_data([zlib.crc32(repr(each.to_dict()).encode()) for each in footers])
    require_rows(sum(each.num_rows for each in footers), "The data")
    groups = [(n, group) for n, each in enumerate(footers) for group in range(each.num_row_groups)]
    own = groups[team.part(len(groups))]
    try:
        shares = [
            _read_share(file, footer, [group for owner, group in own if owner == n], wanted)
            for n, (file, footer) in enumerate(zip(files, footers, strict=False))
        ]
    except (pa.ArrowException, OSError):
        shares = []
    if team.max_(torch.tensor(int(not shares))):
        return nothing  # each then meets the damage alone, and names it
    return [{name: _pooled(cells, team) for name, cells in share.items()} for share in shares]


def _read_share(
    file: Path, footer: pq.FileMetaData, groups: list[int], wanted: ColumnSpec
) -> Columns:
    schema = footer.schema.to_arrow_schema()
    places = {n for side in ("user", "item") for n in wanted.matches(side, schema.names)}
    names = [schema.names[n] for n in sorted(places) if _PLAIN_TYPE.fullmatch(str(schema.types[n]))]
    if not names or len(set(schema.names)) < len(schema.names):
        return {}
    require_size(file, sum(_sizes_of(footer)[name] for name in names))
    with pq.ParquetFile(file) as opened:
        return {n: texts(to_pandas(opened.read_row_groups(groups, [n])[0])) for n in names}


def _pooled(own: pd.Series, team: Team) -> pd.Series:
    codes, ids = own.array.codes, pa.array(own.array.categories.tolist(), pa.large_string())
    table = pa.table({"ids": pa.DictionaryArray.from_arrays(codes.astype("int32"), ids)})
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    parts = (pa.ipc.open_stream(part).read_all() for part in team.everyones(sink.getvalue()))
    return pa.concat_tables(parts)["ids"].to_pandas()
