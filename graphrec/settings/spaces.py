"""What `tune` may change, and how far. Ranges surround a model's defaults for the data."""

from collections.abc import Collection
from dataclasses import asdict
from typing import Any, NamedTuple

from graphrec.settings.models import FieldSettings, NGCFSettings, Settings


class Range(NamedTuple):
    low: Any
    high: Any
    log: bool = False


# A setting may move by this factor, up or down. One that is 0 stays so.
_FACTORS = {
    "lr": 4,
    "l2": 10,
    "weight_decay": 30,
    "layer_lr": 5,
    "dim": 2,
    "hardest_of": 4,
    "negative_weight": 4,
    "temperature": 2,
    "contrast_weight": 10,
    "contrast_temperature": 2,
    "noise": 3,
    "mlp_lr": 4,
    "mlp_l2": 10,
    "missing_weight": 5,
    "neighbors": 8,
    "rank": 4,
    "flatness": 3,
}
_RANGES = {
    "hops": Range(1, 4),
    "popularity_weight": Range(0.3, 1.2),
    "message_dropout": Range(0.0, 0.3),
    "edge_dropout": Range(0.05, 0.5),
    "dropout": Range(0.0, 0.5),
    "alpha": Range(0.0, 1.0),
    "beta": Range(0.0, 0.6),
    "shrink": Range(0.0, 100.0),
    "popularity_power": Range(0.0, 0.75),
}


def search_space(defaults: Settings, fixed: Collection[str], labelled: bool) -> dict[str, Range]:
    """A range for each setting that has an effect and that the user has not fixed."""
    left_out = {*fixed, *defaults.unused()}
    if labelled:
        left_out |= {"hardest_of", "negative_weight"}
    if not getattr(defaults, "hops", 0):
        left_out.add("hops")  # adding them would make it another model
    weights = isinstance(defaults, NGCFSettings) and (defaults.uses_ngcf or defaults.loss == "log")
    if not (weights or isinstance(defaults, FieldSettings) or hasattr(defaults, "hidden")):
        left_out.add("layer_lr")
    space = {}
    for name, value in asdict(defaults).items():
        if name in _RANGES and name not in left_out:
            space[name] = Range(min(_RANGES[name].low, value), max(_RANGES[name].high, value))
        elif name in _FACTORS and name not in left_out and value:
            low = (
                max(1, value // _FACTORS[name])
                if isinstance(value, int)
                else value / _FACTORS[name]
            )
            space[name] = Range(low, value * _FACTORS[name], log=True)
    return space
