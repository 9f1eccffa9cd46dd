"""Events as a Parquet table of numbers, beside their ids, and the way back."""

from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from graphrec.core.events import COLUMNS, Events
from graphrec.core.ids import Ids

_CONTEXT = "context:"


def as_parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table.replace_schema_metadata(), sink, compression="zstd")
    return sink.getvalue().to_pybytes()


def events_table(events: Events) -> pa.Table:
    columns: dict[str, Any] = {name: rows.numpy() for name, rows in events.columns.items()}
    if "time" in columns:
        columns["time"] = columns["time"].view("datetime64[ns]")
    if events.context is not None:
        columns |= {_CONTEXT + name: events.context[name] for name in events.context_names}
    return pa.table(columns)


def ids_record(events: Events) -> dict[str, list[str]]:
    ids = {"users": events.users.tolist(), "items": events.items.tolist()}
    return ids | {"categorical": list(events.categorical)}


def restored_events(table: pa.Table, ids: dict[str, list[str]]) -> Events:
    arrays = {name: table[name].to_numpy() for name in COLUMNS if name in table.column_names}
    columns: dict[str, Any] = {
        name: torch.tensor(rows.view("int64") if name == "time" else rows)
        for name, rows in arrays.items()
    }
    context = {n[len(_CONTEXT) :]: table[n] for n in table.column_names if n.startswith(_CONTEXT)}
    columns |= {"context": pa.table(context) if context else None}
    return Events(*restored_ids(ids), categorical=tuple(ids["categorical"]), **columns)


def restored_ids(ids: dict[str, list[str]]) -> tuple[Ids, Ids]:
    return Ids(pd.Index(ids["users"], dtype=str)), Ids(pd.Index(ids["items"], dtype=str))


def features_table(features: pd.DataFrame) -> pa.Table:
    """The first column holds the ids. It has no name, as a feature may have any other."""
    columns = {"": features.index, **{name: features[name] for name in features}}
    return pa.table(
        {name: pa.array(rows.astype(str), pa.string()) for name, rows in columns.items()}
    )


def restored_features(table: pa.Table) -> pd.DataFrame:
    return table.to_pandas().set_index("").rename_axis(None)
