"""The users and items of Parquet files, of which each process of a team reads a share."""

import zlib
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from graphrec.core.features.values import texts
from graphrec.data.read.arrow import Columns, from_arrow, sizes_of
from graphrec.data.read.columns import ColumnSpec
from graphrec.data.read.table import require_rows
from graphrec.data.read.unpack import require_size
from graphrec.ops.team import Team, team_in_step


def read_ids_together(files: list[Path], wanted: ColumnSpec) -> list[Columns]:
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
    names = [schema.names[n] for n in sorted(places) if _is_plain(schema.types[n])]
    if not names or len(set(schema.names)) < len(schema.names):
        return {}
    require_size(file, sum(sizes_of(footer)[name] for name in names))
    with pq.ParquetFile(file) as opened:
        rows = (opened.read_row_groups(groups, [name]) for name in names)
        return {each.column_names[0]: texts(from_arrow(each, "Parquet").frame[0]) for each in rows}


def _is_plain(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_string(kind) or pa.types.is_large_string(kind)


def _pooled(own: pd.Series, team: Team) -> pd.Series:
    codes, ids = own.array.codes, pa.array(own.array.categories.tolist(), pa.large_string())
    table = pa.table({"ids": pa.DictionaryArray.from_arrays(codes.astype("int32"), ids)})
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    parts = (pa.ipc.open_stream(part).read_all() for part in team.everyones(sink.getvalue()))
    return pa.concat_tables(parts)["ids"].to_pandas()
