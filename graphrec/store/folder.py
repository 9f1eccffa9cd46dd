"""The run folder: JSON, Parquet and safetensors that stand alone. docs/runs.md has the format."""

import json
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from safetensors.torch import load
from torch import Tensor

from graphrec.core.ledger import Ledger
from graphrec.core.relations import Relations
from graphrec.core.state import not_finite, restored_state, stored_state, write_state
from graphrec.errors import GraphrecError, option
from graphrec.files import has_current, read_current, replacing_files
from graphrec.store import tables
from graphrec.store.contents import Contents
from graphrec.store.inputs import Fingerprint
from graphrec.store.migrations import from_format_1
from graphrec.store.record import (
    FEATURES,
    FILES,
    FORMAT_VERSION,
    MEASURED,
    PARTS,
    PER_USER,
    RELATIONS,
    VECTORS,
    checksum,
    checksum_of_file,
    read_checked,
    read_record,
)

_OF_MODEL = ("arguments", "merged", "trending_half_life", "inputs", "absorbed")


def is_run(folder: Path) -> bool:
    return has_current(folder, "run.json") and has_current(folder, "weights.safetensors")


def is_finished(folder: Path) -> bool:
    """Tell whether the folder holds a run, and one that does not say that it was interrupted."""
    with suppress(GraphrecError):
        return not read_record(folder)[0]["training"]["interrupted"]
    return is_run(folder)


def stamp(folder: Path) -> str:
    """Return a text that changes whenever the folder gets another run. It is empty for none."""
    return checksum(read_current(folder, "run.json")) if is_run(folder) else ""


def require_free(folder: Path, overwrite: bool) -> None:
    """Only an empty folder, or a run when that is asked for, may be written to."""
    if is_run(folder):
        if not overwrite:
            raise GraphrecError(
                f"{folder} already holds a run. Choose another folder, or pass "
                f"{option('overwrite', True)}."
            )
    # Hidden files are our own or harmless, and a new volume comes with a lost+found.
    elif folder.exists() and (
        not folder.is_dir() or any(path.name != "lost+found" for path in folder.glob("[!.]*"))
    ):
        raise GraphrecError(f"{folder} exists and is not a run. Choose another folder.")


def would_worsen(folder: Path, report: Mapping[str, Any]) -> bool:
    """Tell whether saving the run of this report would put an interrupted over a finished one."""
    return report["training"]["interrupted"] and is_finished(folder)


def require_finite_weights(weights: dict[str, Tensor]) -> None:
    if broken := not_finite(weights):
        raise GraphrecError(
            f"The model's weights {broken[0]!r} are not finite, so nothing was saved. "
            f"If the model has them, lower {option('lr')} or raise {option('l2')}."
        )


def write_run(
    folder: Path,
    contents: Contents,
    weights: dict[str, Tensor],
    overwrite: bool,
    vectors: dict[str, Tensor] | None = None,
) -> None:
    """Save a run, as the folder's `sole_writer`. Finished work never gives way to worse."""
    require_free(folder, overwrite)
    require_finite_weights(weights)
    if would_worsen(folder, contents.report):
        raise GraphrecError(
            f"{folder} holds a finished run, and this one was interrupted. Choose another folder."
        )
    parts = {name: part for name in PARTS if (part := getattr(contents, name, None)) is not None}
    parts |= zip(MEASURED, contents.measured_on or (), strict=False)
    parts |= {"ledger": contents.ledger.rows} if contents.ledger else {}
    stored = {PARTS[name]: tables.events_table(part) for name, part in parts.items()}
    if contents.ledger:
        units = pa.array(contents.ledger.units.numpy())
        stored[PARTS["ledger"]] = stored[PARTS["ledger"]].append_column("units", units)
    trained = pa.array(contents.trained.numpy())
    stored[PARTS["seen"]] = stored[PARTS["seen"]].append_column("trained", trained)
    for side, name in FEATURES.items():
        if (features := getattr(contents.seen, side).features) is not None:
            stored[name] = tables.features_table(features)
    if contents.per_user is not None:
        stored[PER_USER] = pa.Table.from_pandas(contents.per_user.reset_index())
    records: dict[str, Any] = {
        "curve.json": contents.curve,
        "ids.json": {name: tables.ids_record(part) for name, part in parts.items()},
        "model.json": {key: getattr(contents, key) for key in _OF_MODEL},
    }
    tensors = {"fallback": contents.fallback, "row_hashes": contents.row_hashes}
    states = {
        "serving.safetensors": {k: v for k, v in tensors.items() if v is not None},
        "weights.safetensors": stored_state(weights),
        **({VECTORS: stored_state(vectors)} if vectors else {}),
    }
    if contents.seen.relations:
        records[RELATIONS[0]], states[RELATIONS[1]] = contents.seen.relations.stored()
    with replacing_files(folder, stale=FILES) as draft:
        for name, table in stored.items():
            (draft / name).write_bytes(tables.as_parquet(table))
        for name, record in records.items():
            (draft / name).write_bytes(json.dumps(record).encode())
        for name, state in states.items():
            write_state(state, draft / name)
        checksums = {name: checksum_of_file(draft / name) for name in (*stored, *records, *states)}
        record = {"format": FORMAT_VERSION, **contents.report, "checksums": checksums}
        (draft / "run.json").write_bytes(json.dumps(record, indent=2).encode())


def read_inputs(folder: Path) -> list[Fingerprint]:
    """The fingerprints of the files that trained a run, without reading the rest. Or none."""
    with suppress(OSError, ValueError, KeyError, TypeError):  # opening the run tells of damage
        content = read_current(folder, "model.json")
        if checksum(content) == read_record(folder)[2]["model.json"]:
            return json.loads(content)["inputs"]
    return []


def read_run(folder: Path) -> tuple[Contents, dict[str, Tensor]]:
    """Read a run whole. If a writer replaces it meanwhile, read the new one."""
    while True:
        before = stamp(folder)
        try:
            return _read_run(folder)
        except GraphrecError:
            if stamp(folder) == before:
                raise


def _read_run(folder: Path) -> tuple[Contents, dict[str, Tensor]]:
    report, version, checksums = read_record(folder)

    def read(name: str) -> Any:
        content = read_checked(folder, name, checksums)
        if name.endswith(".parquet"):
            return pq.read_table(pa.BufferReader(content))
        return json.loads(content) if name.endswith(".json") else load(content)

    if VECTORS in checksums:  # the model gives them again, but a run opens only if it is whole
        read_checked(folder, VECTORS, checksums)
    contents = (from_format_1 if version == 1 else _from_format_2)(report, read, checksums)
    return contents, restored_state(read("weights.safetensors"))


def _from_format_2(
    report: dict[str, Any], read: Callable[[str], Any], files: Collection[str]
) -> Contents:
    ids, tensors, model = map(read, ("ids.json", "serving.safetensors", "model.json"))
    stored = {name: read(PARTS[name]) for name in ids}
    parts: dict[str, Any] = {name: tables.restored_events(stored[name], ids[name]) for name in ids}
    for side, name in FEATURES.items():
        if name in files:
            described = replace(
                getattr(parts["seen"], side), features=tables.restored_features(read(name))
            )
            parts["seen"] = replace(parts["seen"], **{side: described})
    if RELATIONS[0] in files:
        relations = Relations.restored(*map(read, RELATIONS))
        parts["seen"] = replace(parts["seen"], relations=relations)
    if MEASURED[0] in parts:
        parts["measured_on"] = tuple(map(parts.pop, MEASURED))
    if PER_USER in files:
        parts["per_user"] = read(PER_USER).to_pandas().set_index("user")
    if "ledger" in parts:
        parts["ledger"] = Ledger(
            parts["ledger"], torch.tensor(stored["ledger"]["units"].to_numpy())
        )
    trained = torch.tensor(stored["seen"]["trained"].to_numpy())
    return Contents(report, read("curve.json"), trained=trained, **parts, **tensors, **model)
