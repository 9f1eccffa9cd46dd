"""Reading the earlier formats of a run. They are never rewritten."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow as pa
import torch

from graphrec.core.events import Events
from graphrec.store.contents import Contents
from graphrec.store.tables import restored_ids


def from_format_1(
    report: dict[str, Any], read: Callable[[str], Any], files: Collection[str]
) -> Contents:
    """It kept distinct pairs, so each becomes one event with no time."""
    tensors, arguments = read("interactions.safetensors"), {}
    parts = {
        name: Events(*restored_ids(ids), *tensors[name]) for name, ids in read("ids.json").items()
    }
    seen = parts["seen"]
    if "rows.json" in files:
        rows = read("rows.json")
        frame = pd.DataFrame(rows["columns"], dtype=str)
        parts["held_out"] = Events.from_frame(frame, label=torch.tensor(rows["labels"]))
    if "fields.json" in files:
        arguments["fields"], features = (read("fields.json")[key] for key in ("fields", "features"))
        tables = {side: pd.DataFrame(**table, dtype=str) for side, table in features.items()}
        # The context's names are known, but its values were not kept.
        names = [field["name"] for field in arguments["fields"] if field["side"] == "context"]
        seen = replace(
            seen,
            users=replace(seen.users, features=tables.get("user")),
            items=replace(seen.items, features=tables.get("item")),
            context=pa.table(dict.fromkeys(names, pa.nulls(len(seen)))) if names else None,
        )
    return Contents(
        report,
        read("curve.json"),
        seen,
        tensors["trained"],
        tensors["fallback"],
        parts.get("held_out"),
        parts.get("negatives"),
        arguments,
        merged=True,
        row_hashes=tensors.get("row_hashes"),
    )
