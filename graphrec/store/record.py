"""The names of a run's files, and `run.json`, which vouches for the others. It needs no torch."""

import json
import zlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, PositiveInt

from graphrec.errors import DamagedRun, GraphrecError
from graphrec.files import has_current, read_current
from graphrec.store.run_record import RunRecord

FORMAT_VERSION = 3
MEASURED = ("measured_train", "measured_valid", "measured_test")
_OTHER_PARTS = ("held_out", "negatives", "ledger", "rejected", "robots", *MEASURED)
PARTS = {"seen": "events.parquet"} | {name: f"{name}.parquet" for name in _OTHER_PARTS}
FEATURES = {"users": "user_features.parquet", "items": "item_features.parquet"}
RELATIONS = ("relations.json", "relations.safetensors")
VECTORS, INTAKE = "vectors.safetensors", "intake.json"
GIVEN = "given_"  # starts the names of whole tables and relations, beside the model's part of them
PREVIOUS = "previous."  # starts the names of the files of the run before the last update
_RETIRED = ("fields.json", "rows.json", "interactions.safetensors")  # only migrations read these
_SIDE_DATA = (*FEATURES.values(), *RELATIONS)
RUN_FILES = (
    *("run.json", "curve.json", "ids.json", "model.json", INTAKE, "posted_items.json"),
    *("serving.safetensors", "weights.safetensors", VECTORS, *PARTS.values(), "per_user.parquet"),
    *(*_SIDE_DATA, *(GIVEN + name for name in _SIDE_DATA), *_RETIRED),
)
FILES = (*RUN_FILES, *(PREVIOUS + name for name in RUN_FILES))


class Manifest(NamedTuple):
    record: RunRecord
    version: int
    checksums: dict[str, str]  # of the run's other files


class _Envelope(BaseModel):
    format: PositiveInt
    checksums: dict[str, str] = {}


def read_manifest(folder: Path, prefix: str = "") -> Manifest:
    """Read and check `run.json`, which no checksum covers."""
    name = f"{prefix}run.json"
    if not has_current(folder, name):
        raise GraphrecError(f"There is no run in {folder}. Give the folder that train wrote.")
    try:
        stored = json.loads(read_current(folder, name))
        envelope = _Envelope.model_validate(stored, strict=True)
        if envelope.format > FORMAT_VERSION:
            raise GraphrecError(
                f"{folder} has format {envelope.format}, and this graphrec reads up to "
                f"{FORMAT_VERSION}. Upgrade graphrec to open the newer format."
            )
        fields = {key: value for key, value in stored.items() if key not in _Envelope.model_fields}
        return Manifest(RunRecord.model_validate(fields), envelope.format, envelope.checksums)
    except ValueError:  # as pydantic's errors are too
        raise _damaged(folder / name) from None


def read_checked(folder: Path, name: str, checksums: dict[str, str], prefix: str = "") -> bytes:
    """Read one of a run's files, and refuse it unless it has its checksum."""
    with suppress(FileNotFoundError, IsADirectoryError):
        content = read_current(folder, prefix + name)
        if checksum(content) == checksums.get(name):
            return content
    raise _damaged(folder / (prefix + name))


def checksum(content: bytes) -> str:
    return f"{zlib.crc32(content):08x}"


def checksum_of_file(path: Path) -> str:
    value = 0
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            value = zlib.crc32(chunk, value)
    return f"{value:08x}"


def _damaged(path: Path) -> DamagedRun:
    return DamagedRun(f"{path} is missing or damaged. Copy the run again, or train it again.")
