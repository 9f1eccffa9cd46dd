"""Which of a run's files holds which of its contents. docs/runs.md describes each file."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from graphrec.core.events import COLUMNS, Events
from graphrec.core.ids import Ids
from graphrec.core.ledger import Ledger
from graphrec.core.relations import Relations
from graphrec.data.erasures import Erasures
from graphrec.data.side_data import SideData
from graphrec.store.contents import Contents
from graphrec.store.inputs import Provenance
from graphrec.store.posted import Absorbed, Cell
from graphrec.store.record import FEATURES, GIVEN, INTAKE, MEASURED, PARTS, RELATIONS
from graphrec.store.run_record import RunRecord

Read = Callable[[str], Any]  # from a file's name to its table, its JSON value or its tensors

_OF_MODEL = ("arguments", "trending_half_life", "has_segments", "fitted")
_CONTEXT = "context:"


def stored(contents: Contents) -> dict[str, Any]:
    """Give each file's table, JSON value or tensors, by the file's name."""
    parts = {name: part for name in PARTS if (part := getattr(contents, name, None)) is not None}
    parts |= zip(MEASURED, contents.measured_on or (), strict=False)
    marks = {"seen": {"trained": contents.trained}}
    if contents.ledger is not None:
        parts["ledger"], marks["ledger"] = contents.ledger.rows, contents.ledger.marks
    files = {PARTS[name]: _events_table(part, marks.get(name, {})) for name, part in parts.items()}
    files |= _side_files(SideData.of(contents.seen, contents.policy.options, False), "")
    if contents.given:
        files |= _side_files(contents.given, GIVEN)
    if contents.per_user is not None:
        files["per_user.parquet"] = pa.Table.from_pandas(contents.per_user.reset_index())

    absorbed, provenance = contents.absorbed, contents.provenance
    if absorbed.items:
        files["posted_items.json"] = absorbed.items
    tensors = {"fallback": contents.fallback}
    if contents.unkept_hashes is not None:
        tensors["unkept_hashes"] = contents.unkept_hashes
    if absorbed.keys is not None:
        tensors["absorbed"] = torch.from_numpy(absorbed.keys)
    model = {key: getattr(contents, key) for key in _OF_MODEL}
    return files | {
        "curve.json": contents.curve,
        "ids.json": {name: _ids_record(part) for name, part in parts.items()},
        "model.json": model | {"inputs": provenance.inputs},
        INTAKE: {
            "kinds": None if contents.kinds is None else sorted(contents.kinds),
            "erasures": sorted(contents.erasures.entries),
            "absorbed": absorbed.marks,
            "log_time": provenance.log_time,
            "item_table_time": provenance.item_table_time,
        },
        "serving.safetensors": tensors,
    }


def restored(record: RunRecord, read: Read, files: Collection[str]) -> Contents:
    """Read the contents of a run in the present format."""
    intake, model, tensors = read(INTAKE), read("model.json"), read("serving.safetensors")
    keys = tensors.pop("absorbed").numpy() if "absorbed" in tensors else None
    posted = read("posted_items.json") if "posted_items.json" in files else {}
    items = {item: {name: Cell(*of) for name, of in row.items()} for item, row in posted.items()}
    given = _restored_side(record, read, files, GIVEN)
    return Contents(
        record,
        read("curve.json"),
        given=None if given.is_empty else given,
        provenance=Provenance(model["inputs"], intake["log_time"], intake["item_table_time"]),
        kinds=None if intake["kinds"] is None else frozenset(intake["kinds"]),
        erasures=Erasures.of(intake["erasures"]),
        absorbed=Absorbed(intake["absorbed"], keys, items),
        **restored_parts(record, read, files),
        **tensors,
        **{key: value for key, value in model.items() if key in _OF_MODEL},
    )


def restored_parts(record: RunRecord, read: Read, files: Collection[str]) -> dict[str, Any]:
    """Read the contents that are tables of rows, by their names in `Contents`."""
    ids = read("ids.json")
    tables = {name: read(PARTS[name]) for name in ids}
    parts: dict[str, Any] = {name: _restored_events(tables[name], ids[name]) for name in ids}
    seen, side = parts["seen"], _restored_side(record, read, files, "")
    users = replace(seen.users, features=side.users)
    items = replace(seen.items, features=side.items)
    parts["seen"] = replace(seen, users=users, items=items, relations=side.relations)
    parts |= _tensors(tables["seen"], ["trained"])
    if "ledger" in parts:
        marks = _tensors(tables["ledger"], ["units", "rejects", "origin"])
        parts["ledger"] = Ledger.of(parts["ledger"], **marks)
    if MEASURED[0] in parts:
        parts["measured_on"] = tuple(map(parts.pop, MEASURED))
    if "per_user.parquet" in files:
        parts["per_user"] = read("per_user.parquet").to_pandas().set_index("user")
    return parts


def _events_table(events: Events, marks: dict[str, Tensor]) -> pa.Table:
    columns: dict[str, Any] = {name: rows.numpy() for name, rows in events.columns.items()}
    if "time" in columns:  # a time that is `UNDATED` becomes a null
        columns["time"] = columns["time"].view("datetime64[ns]")
    if events.kind is not None:
        columns["kind"] = events.kind.numpy()
    if events.context is not None:
        columns |= {_CONTEXT + name: events.context[name] for name in events.context_names}
    return pa.table(columns | {name: rows.contiguous().numpy() for name, rows in marks.items()})


def _ids_record(events: Events) -> dict[str, Any]:
    ids: dict[str, Any] = {"users": events.users.tolist(), "items": events.items.tolist()}
    if events.target:
        ids |= {"target": list(events.target), "weighs_evidence": events.weighs_evidence}
    return ids | {"categorical": list(events.categorical), "kinds": list(events.kinds)}


def _restored_events(table: pa.Table, ids: dict[str, Any]) -> Events:
    names = [name for name in table.column_names if name.startswith(_CONTEXT)]
    context = {name.removeprefix(_CONTEXT): table[name] for name in names}
    return Events(
        *restored_ids(ids),
        **_tensors(table, [*COLUMNS, "kind"]),
        context=pa.table(context) if context else None,
        categorical=tuple(ids["categorical"]),
        kinds=tuple(ids.get("kinds", ())),
        target=tuple(ids.get("target", ())),
        weighs_evidence=ids.get("weighs_evidence", False),
    )


def restored_ids(ids: dict[str, list[str]]) -> tuple[Ids, Ids]:
    return Ids(pd.Index(ids["users"], dtype=str)), Ids(pd.Index(ids["items"], dtype=str))


def _tensors(table: pa.Table, names: list[str]) -> dict[str, Any]:
    """Copy those of some columns that a table has."""
    arrays = {name: table[name].to_numpy() for name in names if name in table.column_names}
    if "time" in arrays:
        arrays["time"] = arrays["time"].view("int64")
    return {name: torch.tensor(rows) for name, rows in arrays.items()}


def _side_files(side: SideData, prefix: str) -> dict[str, Any]:
    files = {}
    for file, table in zip(FEATURES.values(), (side.users, side.items), strict=True):
        if table is not None:  # the column of ids has no name, as a feature may have any other
            columns = {"": table.index, **dict(table.items())}
            texts = [pa.array(cells.astype(str), pa.string()) for cells in columns.values()]
            files[prefix + file] = pa.table(texts, names=list(columns))
    if side.relations:
        files |= zip((prefix + name for name in RELATIONS), side.relations.stored(), strict=True)
    return files


def _restored_side(record: RunRecord, read: Read, files: Collection[str], prefix: str) -> SideData:
    users, items = (
        read(file).to_pandas().set_index("").rename_axis(None) if file in files else None
        for file in (prefix + name for name in FEATURES.values())
    )
    relations = None
    if prefix + RELATIONS[0] in files:
        relations = Relations.restored(*(read(prefix + name) for name in RELATIONS))
    return SideData(record.options, users, items, relations)
