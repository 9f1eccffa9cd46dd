"""A known user's plain list, from a run's stored vectors.

It imports neither torch nor PyG, which take several times as long as the answer. It is a shortcut
for a request with no option but `k`, and leaves every other list to `ListBuilder`.
"""

import json
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from safetensors.numpy import load

from graphrec.errors import GraphrecError
from graphrec.serving.output import list_frame
from graphrec.store import record
from graphrec.store.run_record import RunRecord

_NEEDED = {record.VECTORS, "ids.json", "events.parquet"}
_ROUNDING = 2e-6  # of the best score; the model itself might order closer scores the other way


def quick_list(folder: Path, user: str, k: int) -> pd.DataFrame | None:
    """Return the rows of `Run.recommend(user, k)`, or None if they need the model."""
    try:
        run, files = _read(folder)
    except (GraphrecError, OSError):  # opening the run will say what is wrong
        return None
    if not files:
        return None
    ids = json.loads(files["ids.json"])
    users, item_ids = ids["seen"]["users"], ids["seen"]["items"]
    has_outside_rows = any(user in ids[n]["users"] for n in ("rejected", "robots") if n in ids)
    events = pq.ParquetFile(pa.BufferReader(files["events.parquet"]))
    if user not in users or has_outside_rows or "label" in events.schema_arrow.names:
        return None

    number, vectors = users.index(user), load(files[record.VECTORS])
    owners, items, trained = map(np.asarray, events.read(["user", "item", "trained"]).columns)
    scores = vectors["items"] @ vectors["users"][number]
    if run.protocol.next and not trained.all():  # the others count as fresh events
        return None
    if not (_has_evidence(owners[trained], items[trained], number) and np.isfinite(scores).all()):
        return None

    unseen = np.delete(np.arange(len(scores)), items[owners == number])
    best = unseen[np.argsort(-scores[unseen])[: k + 1]]
    gaps = -np.diff(scores[best])
    if (gaps <= _ROUNDING * np.abs(scores[best]).max(initial=0)).any():
        return None
    best = best[:k]
    listed = np.array([item_ids[item] for item in best], object)
    if any(_may_exclude(pattern, item) for pattern in run.options.exclude for item in listed):
        return None
    columns = {"user": np.full(len(best), user, object), "rank": np.arange(1, len(best) + 1)}
    columns |= {"item": listed, "score": scores[best], "fallback": np.zeros(len(best), bool)}
    return list_frame(columns)


def _may_exclude(pattern: str, item: str) -> bool:
    """An update by an earlier release let excluded items into the model."""
    spellings = item, item.removesuffix(".0")
    return pattern in spellings or any(fnmatchcase(each, pattern) for each in spellings)


def _has_evidence(owners: np.ndarray, items: np.ndarray, user: int) -> bool:
    """Whether anyone who shares an item with the user has also had one that the user lacks."""
    shared = np.isin(items, items[owners == user])
    return bool(np.isin(owners[~shared], owners[shared]).any())


def _read(folder: Path) -> tuple[RunRecord, dict[str, bytes]]:
    """Check all of a run's files, and return the needed ones, or none if its lists are unusual."""
    run, version, checksums = record.read_manifest(folder)
    # An earlier format has its returns only in the ledger, and a cut table leaves items out.
    has_returns = version < record.FORMAT_VERSION and record.PARTS["ledger"] in checksums
    is_cut = record.GIVEN + record.FEATURES["items"] in checksums
    unusual = has_returns or is_cut or run.training.interrupted or run.protocol.repeats
    if unusual or run.protocol.target or not checksums.keys() >= _NEEDED:
        return run, {}
    for name in checksums.keys() & set(record.FILES) - _NEEDED:
        record.read_checked(folder, name, checksums)
    return run, {name: record.read_checked(folder, name, checksums) for name in _NEEDED}
