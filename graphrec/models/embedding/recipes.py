"""Defaults that follow from the data's size, for data without a preset.

They were chosen on the validation parts of several data sets; see benchmarks/search.
"""

import math
from collections.abc import Mapping
from typing import Any

from graphrec.settings.base import Shape

_STEPS = 600  # a step propagates the whole graph, so their number does not grow with it
_LARGE = 500_000  # rows
_CHECKS = 12

SHARED = {"draw": "edges", "shared_by": 256, "layer_lr": 0.1}
# A network that runs on every pair can afford few negatives.
FEW_NEGATIVES = SHARED | {"negatives": 4, "shared_by": 16, "lr": 0.02, "l2": 8e-3}
OWN_LOSS = SHARED | {"lr": 0.03, "l2": 1e-4}  # for a model that has no setting `loss`

# The preset `plain`. Uniform negatives teach less in a step, so it has more steps.
PLAIN = {"draw": "users", "negatives": 16, "shared_by": 16, "negative_weight": 0.25}
PLAIN |= {"lr": 0.02, "layer_lr": 0.1, "l2": 1e-3, "init_std": 0.1, "message_dropout": 0.1}
PLAIN |= {"dim": 64} | {f"mlp_{name}": PLAIN[name] for name in ("negatives", "lr", "l2")}
_PLAIN_STEPS = 1800


def power_of_two(value: float, least: int, most: int) -> int:
    """Round `value` to a power of two from `least` to `most`."""
    return 2 ** round(math.log2(min(max(value, least), most)))


def schedule(hops: int, shape: Shape, given: Mapping[str, Any]) -> dict[str, Any]:
    """Choose the batch size, the epochs and the checks, for a few hundred steps in all."""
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


def plain_schedule(shape: Shape, given: Mapping[str, Any]) -> dict[str, Any]:
    """Choose the schedule of the preset `plain`, which is the same with any number of hops."""
    steps = math.ceil(shape.rows / schedule(0, shape, given)["batch_size"])
    return schedule(
        0, shape, {"epochs": min(300, max(8, math.ceil(_PLAIN_STEPS / steps))), **given}
    )
