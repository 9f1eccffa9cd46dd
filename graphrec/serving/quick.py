"""A known user's plain list, from a run's stored vectors.

It imports neither torch nor PyG, which take several times as long as the answer. Whatever is out of
the ordinary it leaves to `Run.recommend`.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from safetensors.numpy import load

from graphrec.errors import GraphrecError
from graphrec.serving.frames import list_frame
from graphrec.store.record import FILES, VECTORS, read_checked, read_record

_NEEDED = (VECTORS, "ids.json", "events.parquet")
_ROUNDING = 2e-6  # of the best score; the model itself might order closer ones the other way


def quick_list(folder: Path, user: str, k: int) -> pd.DataFrame | None:
    """Return the rows of `Run.recommend(user, k)`, or None if they need the model."""
    if (files := _read(folder)) is None:
        return None
    ids = json.loads(files["ids.json"])["seen"]
    events = pq.ParquetFile(pa.BufferReader(files["events.parquet"]))
    if user not in ids["users"] or "label" in events.schema_arrow.names:
        return None
    number, vectors = ids["users"].index(user), load(files[VECTORS])
    owners, items = (column.to_numpy() for column in events.read(["user", "item"]).columns)
    seen, scores = items[owners == number], vectors["items"] @ vectors["users"][number]
    if not len(seen) or not np.isfinite(scores).all():
        return None
    unseen = np.delete(np.arange(len(scores)), seen)
    best = unseen[np.argsort(-scores[unseen])[: k + 1]]
    if (-np.diff(scores[best]) <= _ROUNDING * np.abs(scores[best]).max(initial=0)).any():
        return None
    best, count = best[:k], min(k, len(best))
    names, ranks = [ids["items"][item] for item in best], np.arange(1, count + 1)
    return list_frame([user] * count, ranks, names, scores[best], np.zeros(count, bool))


def _read(folder: Path) -> dict[str, bytes] | None:
    """Every file is checked, so that a damaged run never answers."""
    try:
        report, _, checksums = read_record(folder)
        unusual = report["training"]["interrupted"] or report["protocol"].get("repeats")
        if unusual or not checksums.keys() >= set(_NEEDED):
            return None
        files = (
            (name, read_checked(folder, name, checksums)) for name in FILES if name in checksums
        )
        return {name: content for name, content in files if name in _NEEDED}
    except (GraphrecError, OSError):
        return None
