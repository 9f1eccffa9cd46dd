"""Defaults that follow from the data's size and density, for data without a preset."""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

from graphrec.settings.models import NGCFSettings, Settings, TrainedSettings


class Shape(NamedTuple):
    """All that the defaults may know about the data."""

    users: int
    items: int
    interactions: int


def fitted_defaults(chosen: Settings, given: Collection[str], shape: Shape) -> dict[str, Any]:
    if not isinstance(chosen, TrainedSettings):
        return {}
    batch_size = min(32768, 2 ** round(math.log2(max(shape.interactions / 16, 256))))
    epochs = math.ceil(500 / math.ceil(shape.interactions / batch_size))
    fitted = dict(
        batch_size=batch_size,
        epochs=epochs,
        negatives=8,
        hardest_of=8,
        shared_by=256,
        lr=0.03,
        l2=1e-3,
        warmup=10,
        decay=0.5,
        patience=4,
        check_every=max(1, epochs // 12),
    )
    if isinstance(chosen, NGCFSettings):
        fitted |= dict(
            lr=0.006, layer_lr=0.15, degree_power=0.5, init_std=0.01, layer_init="identity"
        )
    return fitted
