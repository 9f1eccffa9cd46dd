"""The run folder: JSON, Parquet and safetensors that stand alone. docs/runs.md has the format."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from safetensors.torch import load
from torch import Tensor

from graphrec.core.state import not_finite, restored_state, stored_state, write_state
from graphrec.data.erasures import Erasures
from graphrec.errors import GraphrecError, option
from graphrec.files import has_current, read_current, replacing_files
from graphrec.store import layout, migrations, record
from graphrec.store.contents import Contents
from graphrec.store.record import (
    FORMAT_VERSION,
    INTAKE,
    PREVIOUS,
    VECTORS,
    read_checked,
    read_manifest,
)
from graphrec.store.run_record import RunRecord


class StoredRun(NamedTuple):
    """A run as its folder holds it: its contents, its `state_dict`, and any final vectors."""

    contents: Contents
    weights: dict[str, Tensor]
    vectors: dict[str, Tensor] | None = None


def is_run(folder: Path) -> bool:
    return has_current(folder, "run.json") and has_current(folder, "weights.safetensors")


def is_finished(folder: Path) -> bool:
    """Tell whether the folder holds a run, and one that does not say that it was interrupted."""
    with suppress(GraphrecError):
        return not read_manifest(folder).record.training.interrupted
    return is_run(folder)


def stamp(folder: Path) -> str:
    """Return a text that changes whenever the folder gets another run. It is empty for none."""
    return record.checksum(read_current(folder, "run.json")) if is_run(folder) else ""


def require_free(folder: Path, overwrite: bool) -> None:
    """Only an empty folder, or a run when that is asked for, may be written to."""
    if is_run(folder):
        if not overwrite:
            cure = f"Choose another folder, or pass {option('overwrite', True)}."
            raise GraphrecError(f"{folder} already holds a run. {cure}")
    elif folder.exists() and (not folder.is_dir() or visible_names(folder)):
        raise GraphrecError(f"{folder} exists and is not a run. Choose another folder.")


def visible_names(folder: Path) -> set[str]:
    """List what is in a folder, less hidden files and the lost+found of a new volume."""
    return {path.name for path in folder.glob("[!.]*")} - {"lost+found"}


def would_worsen(folder: Path, new: RunRecord) -> bool:
    """Tell whether saving a new run would put an interrupted one over a finished one."""
    return new.training.interrupted and is_finished(folder)


def require_finite_weights(weights: dict[str, Tensor]) -> None:
    if broken := not_finite(weights):
        raise GraphrecError(
            f"The model's weights {broken[0]!r} are not finite, so nothing was saved. "
            f"If the model has them, lower {option('lr')} or raise {option('l2')}."
        )


def write_run(
    folder: Path,
    run: StoredRun,
    overwrite: bool,
    previous: StoredRun | None = None,
    keep_previous: bool = False,
) -> None:
    """Save a run, as the folder's `sole_writer`. Finished work never gives way to worse.

    The folder's previous run, which a rollback returns to, is replaced or removed in the same
    step, unless you `keep_previous`.
    """
    require_free(folder, overwrite)
    require_finite_weights(run.weights)
    if would_worsen(folder, run.contents.record):
        raise GraphrecError(
            f"{folder} holds a finished run, and this one was interrupted. Choose another folder."
        )
    with replacing_files(
        folder, stale=record.RUN_FILES if keep_previous else record.FILES
    ) as draft:
        _write_files(run, draft, "")
        if previous:
            _write_files(previous, draft, PREVIOUS)


def _write_files(run: StoredRun, draft: Path, prefix: str) -> None:
    files, checksums = layout.stored(run.contents), {}
    files["weights.safetensors"] = stored_state(run.weights)
    files |= {VECTORS: stored_state(run.vectors)} if run.vectors else {}
    for name, content in files.items():
        path = draft / (prefix + name)
        if name.endswith(".safetensors"):
            write_state(content, path)
        elif name.endswith(".parquet"):
            with path.open("wb") as file:
                pq.write_table(content.replace_schema_metadata(), file, compression="zstd")
        else:
            path.write_bytes(json.dumps(content).encode())
        checksums[name] = record.checksum_of_file(path)
    manifest = {"format": FORMAT_VERSION, **run.contents.record.to_json(), "checksums": checksums}
    (draft / f"{prefix}run.json").write_bytes(json.dumps(manifest, indent=2).encode())


def has_previous(folder: Path) -> bool:
    return has_current(folder, f"{PREVIOUS}run.json")


def read_erasures(folder: Path) -> Erasures:
    """Read a run's erasures alone, so that they outlast damage to its other files."""
    if not has_current(folder, INTAKE):
        return Erasures()
    try:
        return Erasures.of(json.loads(read_current(folder, INTAKE))["erasures"])
    except (ValueError, KeyError, TypeError):
        raise GraphrecError(
            f"{folder / INTAKE} is damaged, and it lists the users who must stay forgotten. "
            "Copy it from a backup, or delete it and forget them again."
        ) from None


def read_run(folder: Path, prefix: str = "") -> StoredRun:
    """Read a run whole, or with `PREVIOUS` the one before it. Start again if it is replaced."""
    while True:
        before = stamp(folder)
        try:
            return _read_run(folder, prefix)
        except GraphrecError:
            if stamp(folder) == before:
                raise


def _read_run(folder: Path, prefix: str) -> StoredRun:
    run_record, version, checksums = read_manifest(folder, prefix)

    def read(name: str) -> Any:
        content = read_checked(folder, name, checksums, prefix)
        if name.endswith(".parquet"):
            return pq.read_table(pa.BufferReader(content))
        return json.loads(content) if name.endswith(".json") else load(content)

    if VECTORS in checksums:  # the model gives them again, but a run opens only if it is whole
        read_checked(folder, VECTORS, checksums, prefix)
    restore = migrations.READERS.get(version, layout.restored)
    contents = restore(run_record, read, checksums)
    return StoredRun(contents, restored_state(read("weights.safetensors")))
