"""All that graphrec knows of a run's earlier formats: their files, settings and checkpoints.

Opening a run never rewrites it.
"""

import logging
from collections.abc import Collection, Mapping
from dataclasses import MISSING, replace
from typing import Any

import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor

from graphrec.core.events import Events
from graphrec.core.ledger import Ledger
from graphrec.errors import GraphrecError
from graphrec.ops.sparse import pointers
from graphrec.settings.data import DataOptions
from graphrec.settings.fields import parse, specs
from graphrec.store import layout
from graphrec.store.contents import Contents, undescribed
from graphrec.store.inputs import Provenance
from graphrec.store.layout import Read, restored_ids
from graphrec.store.posted import Absorbed
from graphrec.store.run_record import RunRecord

logger = logging.getLogger(__name__)

# Formats 1 and 2 list these among the settings of every model, even of one that has none of them.
_PLACEHOLDER_SETTINGS = ("hops", "dim", "loss")

# The built-in settings that some stored runs lack, by the class that declares them. Each has the
# value that reproduces those runs. A user's own setting gives that value as `before=`.
_VALUES_BEFORE: dict[str, dict[str, Any]] = {
    "TimeSettings": {"half_life": 0.0, "trend": 0.0},
    "EmbeddingSettings": {"init_hops": 0, "fold_in": "similar_users"},
    "RankingSettings": {
        "temperature": 0.15,
        "second_temperature": 1.0,
        "in_batch": True,
        "rank_by": "cosine",
        "popularity_weight": 1.0,
        "ccl_margin": 0.9,
        "ccl_dropout": 0.0,
        "slk_k": 20,
        "slk_temperature": 1.0,
        "slk_every": 1,
    },
    "HeadModel.Settings": {"encoder": "lightgcn"},
    "MF.Settings": {"biases": False},
    "MLP.Settings": {"tower_init": "random"},
    "EASE.Settings": {"neighbors": 0},
    "Auto.Settings": {"similar_shrink": 0.0, "neighbors": 0},
}


def from_format_1(record: RunRecord, read: Read, files: Collection[str]) -> Contents:
    """Read format 1. It kept distinct pairs, so each becomes one event with no time."""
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
        record,
        read("curve.json"),
        seen,
        tensors["trained"],
        tensors["fallback"],
        has_segments=False,
        arguments=arguments,
        held_out=parts.get("held_out"),
        negatives=parts.get("negatives"),
        unkept_hashes=tensors.get("row_hashes"),
    )
    return _with_whole_log(contents)


def from_format_2(record: RunRecord, read: Read, files: Collection[str]) -> Contents:
    """Read format 2. It kept no kinds or rejections, and of a store only the last number read."""
    model, tensors = read("model.json"), read("serving.safetensors")
    contents = Contents(
        record,
        read("curve.json"),
        fallback=tensors["fallback"],
        trending_half_life=model.get("trending_half_life"),
        has_segments=not model.get("merged"),  # which marks a run of format 1 that was saved again
        arguments=model["arguments"],
        unkept_hashes=tensors.get("row_hashes"),
        absorbed=Absorbed(marks=model.get("absorbed", {})),
        provenance=Provenance(model.get("inputs", ())),
        **layout.restored_parts(record, read, files),
    )
    if contents.ledger is None:
        return _with_whole_log(contents)
    return contents.with_log(contents.ledger, contents.side_data)  # its returns are rejections


READERS = {1: from_format_1, 2: from_format_2}


def _with_whole_log(contents: Contents) -> Contents:
    """Put the test part back into the log. A run that was not refitted had kept it apart."""
    record, held = contents.record, contents.held_out
    is_own_log = record.dataset.reading and record.protocol.split != "given test file"
    if held is None or not is_own_log or record.protocol.part != "test":
        return contents
    if contents.unkept_hashes is not None:  # too little is left of labelled rows to go on
        return contents
    return replace(contents, ledger=Ledger.of(undescribed(contents.seen).append(held)))


def added_since(settings_class: type, stored: Mapping[str, Any]) -> dict[str, Any]:
    """Give the settings that a stored run lacks the values that reproduce that run."""
    built_in: dict[str, Any] = {}
    for parent in settings_class.__mro__:
        if parent.__module__.startswith("graphrec."):
            built_in |= _VALUES_BEFORE.get(parent.__qualname__, {})
    added = {}
    for name, spec in specs(settings_class).items():
        if name in stored:
            continue
        before = built_in.get(name, MISSING) if spec.before is MISSING else spec.before
        if before is MISSING:
            raise GraphrecError(
                f"This run is older than the setting {name!r}. In the model's class, declare "
                "it as setting(..., before=X), where X is the value that reproduces the run."
            )
        added[name] = before(stored) if callable(before) else before
    return added


def current_settings(settings_class: type, stored: Mapping[str, Any]) -> dict[str, Any]:
    """Bring stored settings up to date. One that was added since gets its earlier value."""
    known = specs(settings_class)
    real = {
        name: value
        for name, value in stored.items()
        if name in known or name not in _PLACEHOLDER_SETTINGS
    }
    return real | added_since(settings_class, stored)


def require_updatable(contents: Contents) -> None:
    """Refuse a run of which format 1 kept too little to update, and say if it lost its times."""
    if contents.unkept_hashes is not None:
        raise GraphrecError(
            "This run is in an earlier format, which kept neither the rows labelled 0 nor the "
            "values of their other columns. An update needs both, so train it again."
        )
    if "time" in contents.record.dataset.columns and contents.log.rows.time is None:
        logger.info("This run kept no times, so the update uses none.")


def defaults_when_begun(
    begun: Mapping[str, Any], settings_class: type, options: DataOptions
) -> dict[str, Any]:
    """Give the fields of a `TrainingJob` that keep what was usual when its training began.

    `begun` is the identity of that training, whose keys tell its format.
    """
    is_format_1 = "events" not in begun
    is_format_1_or_2 = "rewinds" not in begun
    split = begun.get("split", [""])[0]

    settings = added_since(settings_class, begun)
    if is_format_1:  # most defaults have changed since
        settings |= {name: begun[name] for name in specs(settings_class) if name in begun}
    if is_format_1 and split == "time":  # validation was always cut at random
        options = replace(options, validation_split=options.validation_split or "random")
    if is_format_1_or_2 and split == "random":  # a log with times and few users was split so too
        options = replace(options, split=options.split or "random")
    if is_format_1_or_2 and split == "leave-one-out" and not options.sampled_negatives:
        options = replace(options, validation_split=options.validation_split or "random")
    fields = {
        "resumed_settings": parse(settings_class, settings, "stored"),
        "options": options,
        "rewinds": begun.get("rewinds", False),
    }
    return fields | {"trending": False} if is_format_1 else fields


def comparable_identity(
    identity: Mapping[str, Any],
    begun: Mapping[str, Any],
    resumed_settings: Collection[str],
    given_settings: Collection[str],
) -> dict[str, Any]:
    """Drop the keys of an identity that did not exist yet when the training was `begun`.

    A newer setting that the caller gives stays, so that such a call is refused.
    """
    if not begun:
        return dict(identity)
    newer = {"events", "validation_split", "question", "rewinds", *resumed_settings}
    if "events" not in begun:
        newer.add("validation part or relations")
    dropped = newer - set(begun) - set(given_settings)
    return {key: value for key, value in identity.items() if key not in dropped}


def current_weights(contents: Contents, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Bring stored weights up to date.

    In format 2, a table of `auto` had a row of `neighbors` for each item of its `reach`, numbered
    by their places there. It is now a CSR matrix over all items.
    """
    tables = [key.removesuffix("reach") for key in weights if key.endswith(".reach")]
    weights = dict(weights)
    for table in tables if contents.record.model == "auto" else ():
        reach, places, values = (
            weights.pop(table + of) for of in ("reach", "neighbors", "weights")
        )
        items, order = reach.sort()
        weights[f"{table}rowptr"] = pointers(items, len(contents.seen.items)) * places.size(1)
        weights[f"{table}col"] = reach[places[order].long()].flatten().int()
        weights[f"{table}value"] = values[order].flatten()
    return weights
