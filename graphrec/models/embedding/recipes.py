"""Defaults that follow from the data's size, for data without a preset.

They were chosen on the validation parts of several data sets; see benchmarks/search.
"""

import math
from collections.abc import Mapping
from typing import Any

from graphrec.settings.base import RankingSettings, Shape

_STEPS = 600  # a step propagates the whole graph, so their number does not grow with it
_LARGE = 500_000  # rows
_CHECKS = 12

SHARED = {"draw": "edges", "shared_by": 256, "layer_lr": 0.1}
# A network that runs on every pair can afford few negatives.
FEW_NEGATIVES = SHARED | {"negatives": 4, "shared_by": 16, "lr": 0.02, "l2": 8e-3}
OWN_LOSS = SHARED | {"lr": 0.03, "l2": 1e-4}


def power_of_two(value: float, least: int, most: int) -> int:
    return 2 ** round(math.log2(min(max(value, least), most)))


def schedule(hops: int, shape: Shape, given: Mapping[str, Any]) -> dict[str, Any]:
    largest = 4096 if shape.labelled else max(32_768, shape.rows // 64)
    batch_size = given.get("batch_size", power_of_two(shape.rows / 16, 256, largest))
    steps = math.ceil(shape.rows / batch_size)
    # Labelled rows are soon memorised. On a large graph, hops have most of their gain by then.
    brief = shape.labelled or (hops and shape.rows > _LARGE)
    planned = _STEPS / 2 if brief else _STEPS
    epochs = given.get("epochs", min(100, max(8, math.ceil(planned / steps))))
    return {
        "batch_size": batch_size,
        "epochs": epochs,
        "warmup": min(10, epochs * steps // 10),
        "decay": 0.8,
        "check_every": math.ceil(epochs / _CHECKS),
        "patience": 5,
    }


def for_loss(settings: RankingSettings, shape: Shape) -> dict[str, Any]:
    if settings.loss == "softmax":
        # With no hops, nothing but drawn negatives would ever place the rare items.
        drawn = {"in_batch": settings.hops > 0, "shared_by": 1024, "negatives": 512}
        return SHARED | drawn | {"lr": 0.03, "l2": 1e-3}
    if settings.loss == "slk":
        return SHARED | {"negatives": 512, "lr": 0.03, "l2": 1e-3}
    if settings.loss == "ccl":
        return SHARED | {"negatives": 256, "lr": 0.05, "l2": 0.0} | _ccl(shape)
    if settings.loss in ("log", "squared"):
        # Faster layers would let GMF's h grow while its embeddings shrink.
        rates = {"lr": 0.02, "l2": 7e-3, "layer_lr": 0.02}
        return SHARED | rates | {"negatives": 32, "negative_weight": 0.125}
    # The larger the catalogue, the fewer of its items are worth telling from a positive.
    hardest_of = power_of_two(shape.items / 350, 1, 64)
    drawn = {"negatives": power_of_two(128 / hardest_of, 4, 32), "hardest_of": hardest_of}
    if settings.hops:
        return SHARED | drawn | {"lr": 0.05, "l2": 5e-3}
    # Nothing smooths the embeddings but the penalty.
    return SHARED | drawn | {"draw": "users", "lr": 0.03, "l2": 2e-2}


def _ccl(shape: Shape) -> dict[str, Any]:
    """Negatives must outweigh a positive more, the further unseen items outnumber seen ones."""
    unseen_for_each = shape.users * shape.items / shape.rows
    weight = float(f"{min(3.5 * math.sqrt(unseen_for_each), 150):.2g}")
    return {"negative_weight": weight, "ccl_margin": 0.85, "ccl_dropout": 0.15, "mask_seen": False}
