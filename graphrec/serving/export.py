"""A model's final vectors, ready for an inner-product index."""

import json
import logging
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

from graphrec.core.query import HistoryIndex
from graphrec.core.scorer import Scorer
from graphrec.errors import GraphrecError, option
from graphrec.evaluation.ranking import no_pairs, rank, require_finite
from graphrec.files import replacing_files, sole_writer

logger = logging.getLogger(__name__)

_INDEX, _SUMMARY = "items.faiss", "export.json"
_OF_SIDES = ("user_vectors.npy", "user_ids.json", "item_vectors.npy", "item_ids.json")
EXPORTED = (*_OF_SIDES, _INDEX, _SUMMARY)
_K = 20
_SAMPLED_USERS = 1000
_WANTED_RECALL = 0.99


def export_vectors(
    scorer: Scorer, past: HistoryIndex, folder: Path, overwrite: bool, index: bool
) -> dict[str, Any]:
    """Write the vectors as a whole export, and then any index, since Faiss can abort."""
    with sole_writer(folder):
        if folder.is_file():
            raise GraphrecError(f"{folder} is a file. Choose a folder.")
        if not overwrite and any((folder / name).exists() for name in EXPORTED):
            raise GraphrecError(
                f"{folder} holds an export. Choose another folder, or pass "
                f"{option('overwrite', True)}."
            )
        summary = _write_vectors(scorer, past, folder)
        if index and find_spec("faiss") and _faiss_loads():
            content, summary["index"] = _build_index(scorer, past)
            with replacing_files(folder) as draft:
                (draft / _INDEX).write_bytes(content)
                (draft / _SUMMARY).write_text(json.dumps(summary, indent=2))
    return summary


def _write_vectors(scorer: Scorer, past: HistoryIndex, folder: Path) -> dict[str, Any]:
    user_vectors, item_vectors = (table.detach().cpu().numpy() for table in scorer.vectors())
    users, named = past.events.users.text, ~past.events.users.unlisted.numpy()
    if past.events.target:  # a user of other kinds alone may have taught the model nothing
        named &= past.pairs.degree[:-1].cpu().numpy() > 0
    users, user_vectors = users[named], user_vectors[named]
    summary = {
        "users": len(user_vectors),
        "items": len(item_vectors),
        "dim": item_vectors.shape[1],
        "metric": "inner product",
        "index": None,
    }
    sides = {"user": (users, user_vectors), "item": (past.events.items.text, item_vectors)}
    with replacing_files(folder, stale=[_INDEX]) as draft:  # that would index the old vectors
        for side, (ids, vectors) in sides.items():
            np.save(draft / f"{side}_vectors.npy", require_finite(vectors))
            (draft / f"{side}_ids.json").write_text(json.dumps(ids.tolist()))
        (draft / _SUMMARY).write_text(json.dumps(summary, indent=2))
    return summary


def _faiss_loads() -> bool:
    if sys.platform == "darwin":  # where Faiss and torch each bring an OpenMP of their own
        logger.info(
            "The vectors are written. If Faiss aborts, %s leaves out its index.",
            option("index", False),
        )
    try:
        import_module("faiss")
    except (ImportError, OSError) as error:
        logger.warning("The export has no index, because Faiss does not load: %s", error)
        return False
    return True


def _build_index(scorer: Scorer, past: HistoryIndex) -> tuple[bytes, dict[str, Any]]:
    """Build an HNSW index that searches just widely enough to find 99% of the exact top 20."""
    import faiss

    user_vectors, item_vectors = (table.detach() for table in scorer.vectors())
    index = faiss.IndexHNSWFlat(item_vectors.size(1), 32, faiss.METRIC_INNER_PRODUCT)
    index.add(item_vectors.cpu().numpy())

    # One sample of users chooses the width, and another measures the recall.
    order = torch.randperm(len(user_vectors), generator=torch.Generator().manual_seed(0))
    choosing, measuring = order[:_SAMPLED_USERS], order[-_SAMPLED_USERS:]
    k, none_barred = min(_K, len(item_vectors)), no_pairs(past.pairs)

    def recall(users: torch.Tensor) -> float:
        exact = torch.cat([each.items for each in rank(scorer, past, users, k, none_barred)])
        found = torch.from_numpy(index.search(user_vectors[users].cpu().numpy(), k)[1])
        return (exact.unsqueeze(2) == found.unsqueeze(1)).any(2).double().mean().item()

    for width in (32, 64, 128, 256, 512, 1024):
        index.hnsw.efSearch = width
        if recall(choosing) >= _WANTED_RECALL:
            break
    return faiss.serialize_index(index).tobytes(), {
        "file": _INDEX,
        "kind": f"HNSW, efSearch {width}",
        "k": k,
        "recall": recall(measuring),
        "users_measured": len(measuring),
    }
