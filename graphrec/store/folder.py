"""The run folder: safetensors and JSON that stand alone. docs/runs.md describes the format."""

import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from safetensors.torch import load, save
from torch import Tensor

from graphrec.core.features.schema import Schema
from graphrec.core.graph import Interactions
from graphrec.data.examples import Examples, Rows
from graphrec.errors import GraphrecError
from graphrec.files import replacing_files

FORMAT_VERSION = 1
FILES = (
    *("run.json", "curve.json", "ids.json", "fields.json", "rows.json"),
    *("interactions.safetensors", "weights.safetensors"),
)


@dataclass(frozen=True)
class Contents:
    """All that a run stores besides its weights."""

    report: dict[str, Any]
    curve: list[dict[str, Any]]
    seen: Interactions  # every pair that the model's users are known to have
    trained: Tensor  # which of those pairs are edges of the model's graph
    fallback: Tensor  # each item's score for an unknown user
    held_out: Rows | None  # what the figures were measured on, unless it was then learned
    negatives: Interactions | None  # those of sampled ranking
    schema: Schema | None  # the fields of a click model
    row_hashes: Tensor | None  # those of the labelled rows that it has seen


def is_run(folder: Path) -> bool:
    return (folder / "run.json").is_file() and (folder / "weights.safetensors").is_file()


def require_free(folder: Path, overwrite: bool) -> None:
    """Only an empty folder, or a run when that is asked for, may be replaced."""
    if is_run(folder):
        if not overwrite:
            raise GraphrecError(
                f"{folder} already holds a run. Choose another --out, or pass --overwrite."
            )
    elif folder.is_file() or (folder.is_dir() and any(folder.iterdir())):
        raise GraphrecError(f"{folder} exists and is not a run. Choose another --out.")


def write_run(
    folder: Path, contents: Contents, weights: dict[str, Tensor], overwrite: bool
) -> None:
    require_free(folder, overwrite)
    tensors = {"trained": contents.trained, "fallback": contents.fallback}
    if contents.row_hashes is not None:
        tensors["row_hashes"] = contents.row_hashes
    ids = {}
    for name in ("seen", "held_out", "negatives"):
        if isinstance(part := getattr(contents, name), Interactions):
            tensors[name] = part.pairs.int()
            ids[name] = {"users": part.users.tolist(), "items": part.items.tolist()}
    files = {
        "curve.json": json.dumps(contents.curve).encode(),
        "ids.json": json.dumps(ids).encode(),
        "interactions.safetensors": save({k: v.contiguous() for k, v in tensors.items()}),
        "weights.safetensors": save(weights),
    }
    if contents.schema:
        files["fields.json"] = json.dumps(contents.schema.to_json()).encode()
    if isinstance(held := contents.held_out, Examples):
        columns = {name: held.frame[name].tolist() for name in held.frame}
        files["rows.json"] = json.dumps(
            {"columns": columns, "labels": held.labels.tolist()}
        ).encode()
    checksums = {name: _checksum(content) for name, content in files.items()}
    record = {"format": FORMAT_VERSION, **contents.report, "checksums": checksums}
    files["run.json"] = json.dumps(record, indent=2).encode()
    with replacing_files(folder, stale=FILES) as draft:
        for name, content in files.items():
            (draft / name).write_bytes(content)


def read_run(folder: Path) -> tuple[Contents, dict[str, Tensor]]:
    if not (folder / "run.json").is_file():
        raise GraphrecError(f"There is no run in {folder}. Give the folder that train wrote.")
    try:
        report = json.loads((folder / "run.json").read_bytes())
        version, checksums = report.pop("format"), report.pop("checksums", {})
        newer = version > FORMAT_VERSION
    except (ValueError, KeyError, TypeError, AttributeError):
        raise _damaged(folder / "run.json") from None
    if newer:
        raise GraphrecError(
            f"{folder} has format {version}, and this graphrec reads up to {FORMAT_VERSION}. "
            "Upgrade graphrec to open the newer format."
        )

    def read(name: str) -> Any:
        path = folder / name
        if not path.is_file() or _checksum(content := path.read_bytes()) != checksums.get(name):
            raise _damaged(path)
        return json.loads(content) if path.suffix == ".json" else load(content)

    tensors = read("interactions.safetensors")
    parts = {
        name: Interactions(
            pd.Index(ids["users"], dtype=str),
            pd.Index(ids["items"], dtype=str),
            tensors[name].long(),
        )
        for name, ids in read("ids.json").items()
    }
    held: Rows | None = parts.get("held_out")
    if "rows.json" in checksums:
        rows = read("rows.json")
        held = Examples.of(pd.DataFrame(rows["columns"], dtype=str), torch.tensor(rows["labels"]))
    contents = Contents(
        report,
        read("curve.json"),
        parts["seen"],
        tensors["trained"],
        tensors["fallback"],
        held,
        parts.get("negatives"),
        Schema.from_json(read("fields.json")) if "fields.json" in checksums else None,
        tensors.get("row_hashes"),
    )
    return contents, read("weights.safetensors")


def _checksum(content: bytes) -> str:
    return f"{zlib.crc32(content):08x}"


def _damaged(path: Path) -> GraphrecError:
    return GraphrecError(f"{path} is missing or damaged. Copy the run again, or train it again.")
