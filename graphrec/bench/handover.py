"""Turning the caller's classes and in-memory data into text and files for a worker process."""

import inspect
import json
import os
import re
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import scipy.sparse
import torch
from safetensors.torch import load_file, save_file
from torch_geometric.data import HeteroData

from graphrec.core.graph import INTERACTS
from graphrec.core.relations import Relations
from graphrec.data.read.source_kinds import kind_of, parts_of, source_name
from graphrec.data.read.sources import as_frame
from graphrec.data.schema.objects import read_object
from graphrec.data.schema.relations import without_relations
from graphrec.errors import UsageError
from graphrec.models.own_code import find_class
from graphrec.models.registry import ModelName
from graphrec.settings.data import DataOptions

_APPLIED_HERE = ("query", "time_col", "weight_col")
_MATRIX, _GRAPH = ".graphrec-matrix.npz", ".graphrec-graph"


def reference_to(own_class: type) -> str | None:
    """Name a class as `module:Class` or `file.py:Class`, if another process can import it."""
    try:
        file = inspect.getsourcefile(own_class)
    except (TypeError, OSError):
        return None
    name, module = own_class.__name__, own_class.__module__
    at_top = getattr(inspect.getmodule(own_class), name, None) is own_class
    if not (at_top and file and file.endswith(".py") and Path(file).is_file()):
        return None
    is_script = module == "__main__" or module.startswith("graphrec_own_")
    return f"{file if is_script else module}:{name}"


def as_texts(models: ModelName | Iterable[ModelName], local: dict[str, type]) -> list[str]:
    """Write models as a suite's rows. A class that has no reference is entered in `local`."""
    texts = []
    for model in [models] if isinstance(models, str | type) else models:
        if isinstance(model, str):
            texts.append(model)
        elif reference := reference_to(find_class(model)):
            texts.append(shlex.quote(reference))
        else:
            texts.append(f"{len(local)}:{model.__name__}")
            local[texts[-1]] = model
    return texts


def as_paths(sources: dict[str, Any], settings: dict[str, Any], scratch: Path) -> dict[str, Any]:
    """Make each source a name, a path or a tuple of paths. Write in-memory data to `scratch`.

    A query runs once, so all models get the same rows, and no worker gets the URL. An option that
    has been applied here is removed from `settings`.
    """
    given: dict[str, Any] = {key: settings[key] for key in _APPLIED_HERE if key in settings}
    options = DataOptions.parsed(given)
    paths: dict[str, Any] = {}
    dataset, relations = without_relations(sources["dataset"])
    if relations:
        paths["relations"] = _write_relations(relations, scratch)
    for role, source in (sources | {"dataset": dataset}).items():
        if source is None:
            continue
        files = []
        for number, piece in enumerate(parts_of(source)):
            kind = kind_of(piece)
            if kind in ("file", "folder") or (kind == "database" and role.endswith("features")):
                files.append(os.fspath(piece))
                continue
            stem = re.sub(r"[^\w-]+", "-", Path(source_name(piece)).stem)
            file = scratch / f"{role}-{number}" / stem
            file.parent.mkdir()
            if kind == "matrix":
                scipy.sparse.save_npz(f"{file}{_MATRIX}", piece.tocoo(), compressed=False)
                files.append(f"{file}{_MATRIX}")
            elif kind == "graph":
                files.append(_write_graph(piece, options, file, held_out=role != "dataset"))
            else:
                files.append(_write_frame(_as_frame(piece, options), file.with_suffix(".parquet")))
            if kind == "database" or (kind == "graph" and role == "dataset"):
                for name in ["query"] if kind == "database" else ["time_col", "weight_col"]:
                    settings.pop(name, None)
        paths[role] = tuple(files) if len(files) > 1 else files[0]
    return paths


def _write_relations(relations: Relations, scratch: Path) -> str:
    ids, tensors = relations.stored()
    file = scratch / "relations.safetensors"
    file.with_suffix(".json").write_text(json.dumps(ids))
    save_file(tensors, file)
    return str(file)


def read_relations(file: str) -> Relations:
    ids = json.loads(Path(file).with_suffix(".json").read_bytes())
    return Relations.restored(ids, load_file(file))


def _write_graph(graph: Any, options: DataOptions, file: Path, held_out: bool) -> str:
    rows = read_object(graph, DataOptions() if held_out else options, held_out)[0]
    file.with_suffix(".json").write_text(json.dumps([rows.users.tolist(), rows.items.tolist()]))
    save_file({name: cells.contiguous() for name, cells in rows.columns.items()}, f"{file}{_GRAPH}")
    return f"{file}{_GRAPH}"


def restored(source: Any) -> Any:
    """Give back the matrix or the graph that `as_paths` wrote. Any other source stays as it is."""
    if isinstance(source, list | tuple):
        return type(source)(map(restored, source))
    if source.endswith(_MATRIX):
        return scipy.sparse.load_npz(source)
    if not source.endswith(_GRAPH):
        return source
    graph, columns = HeteroData(), load_file(source)
    ids = json.loads(Path(source.removesuffix(_GRAPH) + ".json").read_bytes())
    for side, its_ids in zip(("user", "item"), ids, strict=True):
        graph[side].ids, graph[side].num_nodes = its_ids, len(its_ids)
    edges = graph[INTERACTS]
    edges.edge_index = torch.stack([columns["user"], columns["item"]]).long()
    edges.edge_weight = columns.get("weight")
    edges.time = columns["time"].numpy().astype("datetime64[ns]") if "time" in columns else None
    return graph


def _as_frame(source: Any, options: DataOptions) -> pd.DataFrame:
    if not isinstance(source, pd.DataFrame):
        return as_frame(source, options.query)
    named = any(source.index.names)
    return source.reset_index(drop=source.index.name in source.columns) if named else source


def _write_frame(frame: pd.DataFrame, file: Path) -> str:
    try:
        with file.open("wb") as handle:
            frame.rename(columns=str).to_parquet(handle, index=False)
    except (pa.ArrowException, ValueError) as error:
        raise UsageError(f"Cannot hand this table to another process: {error}") from None
    return str(file)
