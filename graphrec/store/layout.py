"""Which of a run's files holds which of its contents. docs/runs.md describes each file."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import pyarrow as pa
import torch

from graphrec.core.relations import Relations
from graphrec.data.erasures import Erasures
from graphrec.data.side_data import SideData
from graphrec.settings.data import DataOptions
from graphrec.store import tables
from graphrec.store.contents import Contents
from graphrec.store.inputs import Provenance
from graphrec.store.posted import Absorbed, Cell
from graphrec.store.record import (
    FEATURES,
    GIVEN,
    INTAKE,
    MEASURED,
    PARTS,
    PER_USER,
    POSTED_ITEMS,
    RELATIONS,
)
from graphrec.store.run_record import RunRecord

Read = Callable[[str], Any]  # from a file's name to its table, its JSON value or its tensors

_OF_MODEL = ("arguments", "trending_half_life", "has_segments", "fitted")


def stored(contents: Contents) -> dict[str, Any]:
    """Give each file's table, JSON value or tensors, by the file's name."""
    parts = {name: part for name in PARTS if (part := getattr(contents, name, None)) is not None}
    parts |= zip(MEASURED, contents.measured_on or (), strict=False)
    ledger = parts.pop("ledger", None)
    files: dict[str, Any] = {PARTS[name]: tables.events_table(part) for name, part in parts.items()}
    trained = pa.array(contents.trained.contiguous().numpy())
    files[PARTS["seen"]] = files[PARTS["seen"]].append_column("trained", trained)
    if ledger is not None:
        files[PARTS["ledger"]], parts["ledger"] = tables.ledger_table(ledger), ledger.rows
    files |= _side_files(SideData.of(contents.seen, contents.policy.options, False), "")
    if contents.given:
        files |= _side_files(contents.given, GIVEN)
    if contents.per_user is not None:
        files[PER_USER] = pa.Table.from_pandas(contents.per_user.reset_index())

    absorbed = contents.absorbed
    keys = None if absorbed.keys is None else torch.from_numpy(absorbed.keys)
    tensors = {
        "fallback": contents.fallback,
        "unkept_hashes": contents.unkept_hashes,
        "absorbed": keys,
    }
    model = {key: getattr(contents, key) for key in _OF_MODEL}
    provenance = contents.provenance
    return files | {
        "curve.json": contents.curve,
        "ids.json": {name: tables.ids_record(part) for name, part in parts.items()},
        "model.json": model | {"inputs": provenance.inputs},
        INTAKE: {
            "kinds": None if contents.kinds is None else sorted(contents.kinds),
            "erasures": sorted(contents.erasures.entries),
            "absorbed": absorbed.marks,
            "log_time": provenance.log_time,
            "item_table_time": provenance.item_table_time,
        },
        **({POSTED_ITEMS: absorbed.items} if absorbed.items else {}),
        "serving.safetensors": {name: of for name, of in tensors.items() if of is not None},
    }


def restored(record: RunRecord, read: Read, files: Collection[str]) -> Contents:
    """Read the contents of a run in the present format."""
    intake, model, tensors = read(INTAKE), read("model.json"), read("serving.safetensors")
    keys = tensors.pop("absorbed").numpy() if "absorbed" in tensors else None
    posted = read(POSTED_ITEMS) if POSTED_ITEMS in files else {}
    items = {item: {name: Cell(*of) for name, of in row.items()} for item, row in posted.items()}
    given = _restored_side(record.options, read, files, GIVEN)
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
    read_tables = {name: read(PARTS[name]) for name in ids}
    parts: dict[str, Any] = {}
    for name, table in read_tables.items():
        restore = tables.restored_ledger if name == "ledger" else tables.restored_events
        parts[name] = restore(table, ids[name])
    seen, side = parts["seen"], _restored_side(record.options, read, files, "")
    users = replace(seen.users, features=side.users)
    items = replace(seen.items, features=side.items)
    parts["seen"] = replace(seen, users=users, items=items, relations=side.relations)
    parts["trained"] = torch.tensor(read_tables["seen"]["trained"].to_numpy())
    if MEASURED[0] in parts:
        parts["measured_on"] = tuple(map(parts.pop, MEASURED))
    if PER_USER in files:
        parts["per_user"] = read(PER_USER).to_pandas().set_index("user")
    return parts


def _side_files(side: SideData, prefix: str) -> dict[str, Any]:
    files = {
        prefix + name: tables.features_table(table)
        for name, table in zip(FEATURES.values(), (side.users, side.items), strict=True)
        if table is not None
    }
    if side.relations:
        files |= zip((prefix + name for name in RELATIONS), side.relations.stored(), strict=True)
    return files


def _restored_side(
    options: DataOptions, read: Read, files: Collection[str], prefix: str
) -> SideData:
    users, items = (
        tables.restored_features(read(prefix + name)) if prefix + name in files else None
        for name in FEATURES.values()
    )
    relations = None
    if prefix + RELATIONS[0] in files:
        relations = Relations.restored(*(read(prefix + name) for name in RELATIONS))
    return SideData(options, users, items, relations)
