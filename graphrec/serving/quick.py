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
from graphrec.store.record import (
    FEATURES,
    FILES,
    FORMAT_VERSION,
    GIVEN,
    PARTS,
    VECTORS,
    read_checked,
    read_record,
)

_NEEDED = (VECTORS, "ids.json", "events.parquet")
_ROUNDING = 2e-6  # of the best score; the model itself might order closer ones the other way


def quick_list(folder: Path, user: str, k: int) -> pd.DataFrame | None:
    """Return the rows of `Run.recommend(user, k)`, or None if they need the model."""
    if (files := _read(folder)) is None:
        return None
    parts = json.loads(files["ids.json"])
    if any(user in parts.get(name, {}).get("users", ()) for name in ("rejected", "robots")):
        return None
    ids = parts["seen"]
    events = pq.ParquetFile(pa.BufferReader(files["events.parquet"]))
    if user not in ids["users"] or "label" in events.schema_arrow.names:
        return None
    number, vectors = ids["users"].index(user), load(files[VECTORS])
    columns = events.read(["user", "item", "trained"]).columns
    owners, items, trained = (column.to_numpy() for column in columns)
    seen, scores = items[owners == number], vectors["items"] @ vectors["users"][number]
    if not (_has_evidence(owners[trained], items[trained], number) and np.isfinite(scores).all()):
        return None
    unseen = np.delete(np.arange(len(scores)), seen)
    best = unseen[np.argsort(-scores[unseen])[: k + 1]]
    if (-np.diff(scores[best]) <= _ROUNDING * np.abs(scores[best]).max(initial=0)).any():
        return None
    best, count = best[:k], min(k, len(best))
    names, ranks = [ids["items"][item] for item in best], np.arange(1, count + 1)
    return list_frame([user] * count, ranks, names, scores[best], np.zeros(count, bool))


def _has_evidence(owners: np.ndarray, items: np.ndarray, user: int) -> bool:
    """Whether anyone who shares an item with the user has also had one that the user lacks."""
    shared = np.isin(items, items[owners == user])
    return bool(np.isin(owners[~shared], owners[shared]).any())


def _read(folder: Path) -> dict[str, bytes] | None:
    """Every file is checked, so that a damaged run never answers."""
    try:
        report, version, checksums = read_record(folder)
        unusual = report["training"]["interrupted"] or report["protocol"].get("repeats")
        # An earlier format has its returns only in the ledger, and a cut table leaves items out.
        unusual = unusual or (version < FORMAT_VERSION and PARTS["ledger"] in checksums)
        unusual = unusual or GIVEN + FEATURES["items"] in checksums
        if unusual or not checksums.keys() >= set(_NEEDED):
            return None
        files = (
            (name, read_checked(folder, name, checksums)) for name in FILES if name in checksums
        )
        return {name: content for name, content in files if name in _NEEDED}
    except (GraphrecError, OSError):
        return None
