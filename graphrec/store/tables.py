"""Events as a Parquet table of numbers, beside their ids, and the way back."""

from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from graphrec.core.events import COLUMNS, Events
from graphrec.core.ids import Ids
from graphrec.core.ledger import Ledger

_CONTEXT = "context:"


def as_parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table.replace_schema_metadata(), sink, compression="zstd")
    return sink.getvalue().to_pybytes()


def events_table(events: Events) -> pa.Table:
    columns: dict[str, Any] = {name: rows.numpy() for name, rows in events.columns.items()}
    if "time" in columns:  # a time that is `UNDATED` becomes a null
        columns["time"] = columns["time"].view("datetime64[ns]")
    if events.kind is not None:
        columns["kind"] = events.kind.numpy()
    if events.context is not None:
        columns |= {_CONTEXT + name: events.context[name] for name in events.context_names}
    return pa.table(columns)


def ledger_table(ledger: Ledger) -> pa.Table:
    table = events_table(ledger.rows)
    for name, cells in ledger.marks.items():
        table = table.append_column(name, pa.array(cells.contiguous().numpy()))
    return table


def restored_ledger(table: pa.Table, ids: dict[str, list[str]]) -> Ledger:
    names = (name for name in ("units", "rejects", "origin") if name in table.column_names)
    marks = {name: torch.tensor(table[name].to_numpy()) for name in names}
    return Ledger.of(restored_events(table, ids), **marks)


def ids_record(events: Events) -> dict[str, list[str]]:
    ids = {"users": events.users.tolist(), "items": events.items.tolist()}
    return ids | {"categorical": list(events.categorical), "kinds": list(events.kinds)}


def restored_events(table: pa.Table, ids: dict[str, list[str]]) -> Events:
    names = (name for name in (*COLUMNS, "kind") if name in table.column_names)
    arrays = {name: table[name].to_numpy() for name in names}
    columns: dict[str, Any] = {
        name: torch.tensor(rows.view("int64") if name == "time" else rows)
        for name, rows in arrays.items()
    }
    context = {n[len(_CONTEXT) :]: table[n] for n in table.column_names if n.startswith(_CONTEXT)}
    columns |= {"context": pa.table(context) if context else None}
    columns["kinds"] = tuple(ids.get("kinds", ()))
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
