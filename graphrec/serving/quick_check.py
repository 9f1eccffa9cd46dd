"""Whether stored vectors may answer for a user. Like `quick`, it imports neither torch nor PyG."""

import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq


def has_evidence(folder: Path, user: str) -> bool:
    """Whether anyone who shares an item with the user has also had one that the user lacks."""
    try:
        number = json.loads((folder / "ids.json").read_bytes())["seen"]["users"].index(user)
        events = pq.ParquetFile(folder / "events.parquet").read(["user", "item", "trained"])
    except (OSError, ValueError):  # the run is being replaced
        return False
    owners, items, trained = (column.to_numpy() for column in events.columns)
    owners, items = owners[trained], items[trained]
    shared = np.isin(items, items[owners == number])
    return bool(np.isin(owners[~shared], owners[shared]).any())
