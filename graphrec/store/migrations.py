"""Reading the earlier formats of a run. They are never rewritten."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow as pa
import torch

from graphrec.core.events import Events
from graphrec.core.ledger import Ledger
from graphrec.store import layout
from graphrec.store.contents import Contents, undescribed
from graphrec.store.posted import Absorbed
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
    contents = Contents(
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
    return _with_whole_log(contents)


def from_format_2(
    report: dict[str, Any], read: Callable[[str], Any], files: Collection[str]
) -> Contents:
    """It kept no kinds or rejections, and of an event store only the last number that it read."""
    model = read("model.json")
    absorbed = Absorbed(marks=model.pop("absorbed", {}))
    parts, tensors = layout.restored_parts(report, read, files), read("serving.safetensors")
    contents = Contents(report, read("curve.json"), absorbed=absorbed, **parts, **tensors, **model)
    if contents.ledger is None:
        return _with_whole_log(contents)
    return contents.with_log(contents.ledger, contents.side_data)  # its returns are rejections


def _with_whole_log(contents: Contents) -> Contents:
    """A run that was not refitted held the test part of the user's own log apart."""
    held, report = contents.held_out, contents.report
    own = "reading" in report["dataset"] and report["protocol"]["split"] != "given test file"
    if held is None or not own or report["protocol"]["part"] != "test":
        return contents
    if contents.row_hashes is not None:  # format 1 kept too little of labelled rows to go on
        return contents
    return replace(contents, ledger=Ledger.of(undescribed(contents.seen).append(held)))
