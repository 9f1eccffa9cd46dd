"""A model's final vectors, ready for an inner-product index."""

import json
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import torch

from graphrec.core.query import Past
from graphrec.core.scorer import Scorer
from graphrec.errors import GraphrecError, option
from graphrec.evaluation.ranking import rank
from graphrec.files import staged

_INDEX = "items.faiss"
_FILES = (
    *("user_vectors.npy", "user_ids.json", "item_vectors.npy", "item_ids.json"),
    *(_INDEX, "export.json"),
)
_K = 20
_SAMPLED_USERS = 1000
_WANTED_RECALL = 0.99


def export_vectors(scorer: Scorer, past: Past, folder: Path, overwrite: bool) -> dict[str, Any]:
    user_vectors, item_vectors = (table.detach().cpu().numpy() for table in scorer.vectors())
    if not overwrite and any((folder / name).exists() for name in _FILES):
        raise GraphrecError(
            f"{folder} holds an export. Choose another folder, or pass {option('overwrite', True)}."
        )
    summary: dict[str, Any] = {
        "users": len(user_vectors),
        "items": len(item_vectors),
        "dim": item_vectors.shape[1],
        "metric": "inner product",
        "index": None,
    }
    contents = {}
    for kind, ids, vectors in (
        ("user", past.events.users, user_vectors),
        ("item", past.events.items, item_vectors),
    ):
        np.save(buffer := BytesIO(), vectors)
        contents[f"{kind}_vectors.npy"] = buffer.getvalue()
        contents[f"{kind}_ids.json"] = json.dumps(ids.tolist()).encode()
    if find_spec("faiss"):
        contents[_INDEX], summary["index"] = _build_index(scorer, past)
    else:
        (folder / _INDEX).unlink(missing_ok=True)  # it would index the old vectors
    contents["export.json"] = json.dumps(summary, indent=2).encode()
    for name, content in contents.items():
        with staged(folder / name) as draft:
            draft.write_bytes(content)
    return summary


def _build_index(scorer: Scorer, past: Past) -> tuple[bytes, dict[str, Any]]:
    """An HNSW index, searched just widely enough to find 99% of exact search's top 20."""
    import faiss

    user_vectors, item_vectors = (table.detach() for table in scorer.vectors())
    index = faiss.IndexHNSWFlat(item_vectors.size(1), 32, faiss.METRIC_INNER_PRODUCT)
    index.add(item_vectors.cpu().numpy())

    # One sample of users chooses the width, and another measures the recall.
    order = torch.randperm(len(user_vectors), generator=torch.Generator().manual_seed(0))
    choosing, measuring = order[:_SAMPLED_USERS], order[-_SAMPLED_USERS:]
    k, by_user = min(_K, len(item_vectors)), past.pairs

    def recall(users: torch.Tensor) -> float:
        exact = torch.cat(
            [r.items for r in rank(scorer, past, users, k, by_user, include_seen=True)]
        )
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
