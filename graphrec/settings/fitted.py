"""Defaults that follow from the data's size and density, for data without a preset.

They were chosen on the validation parts of several data sets; see benchmarks/search.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from graphrec.settings import models as s

_STEPS = 600  # a step propagates the whole graph, so their number does not grow with it
_LARGE = 500_000  # rows
_CHECKS = 12


class Shape(NamedTuple):
    """All that the defaults may know about the data."""

    users: int
    items: int
    rows: int
    labelled: bool = False


def fitted_defaults(chosen: s.Settings, given: Mapping[str, Any], shape: Shape) -> dict[str, Any]:
    if isinstance(chosen, s.EASESettings):
        return {"l2": float(_power_of_two(4 * shape.rows / shape.items, 16, 4096))}
    if isinstance(chosen, s.LeastSquaresSettings):
        return _for_least_squares(chosen, shape)
    solved = _for_filter(shape) if isinstance(chosen, s.GFCFSettings) else {}
    if not isinstance(chosen, s.TrainedSettings):
        return solved
    recipe = _for_labels(chosen, shape) if shape.labelled else _for_ranking(chosen, shape)
    return solved | recipe | _schedule(chosen, given, shape)


def _power_of_two(value: float, least: int, most: int) -> int:
    return 2 ** round(math.log2(min(max(value, least), most)))


def _for_filter(shape: Shape) -> dict[str, Any]:
    """Singular vectors beyond what the data can carry only give a user's own items back."""
    return {"rank": _power_of_two(min(shape.users, shape.items) / 100, 8, 512)}


def _for_least_squares(chosen: s.LeastSquaresSettings, shape: Shape) -> dict[str, Any]:
    """The penalty is set to silence factors no stronger than those of a random graph."""
    noise = math.sqrt(shape.rows / shape.users) + math.sqrt(shape.rows / shape.items)
    pairs = shape.users * shape.items
    weight = min(0.5, 1.2 * math.sqrt(shape.rows / pairs))
    l2 = 1.3 * noise * (1 / math.sqrt(pairs) if isinstance(chosen, s.ALSSettings) else weight)
    return {"missing_weight": float(f"{weight:.2g}"), "l2": float(f"{l2:.2g}")}


def _schedule(chosen: s.TrainedSettings, given: Mapping[str, Any], shape: Shape) -> dict[str, Any]:
    largest = 4096 if shape.labelled else max(32_768, shape.rows // 64)
    batch_size = given.get("batch_size", _power_of_two(shape.rows / 16, 256, largest))
    steps = math.ceil(shape.rows / batch_size)
    # Labelled rows are soon memorised. On a large graph, hops have most of their gain by then.
    brief = shape.labelled or (chosen.hops and shape.rows > _LARGE)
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


def _for_labels(chosen: s.TrainedSettings, shape: Shape) -> dict[str, Any]:
    """A decay of 1 / rows is a fixed prior on each embedding, which more data outweighs."""
    rate, prior = (0.05, 1) if isinstance(chosen, s.LRSettings) else (0.01, 15)
    decay = float(f"{min(prior / shape.rows, 1e-3):.1g}")
    return {"lr": rate, "layer_lr": 0.3, "init_std": 0.01, "l2": 0.0, "weight_decay": decay}


def _for_ranking(chosen: s.TrainedSettings, shape: Shape) -> dict[str, Any]:
    recipe: dict[str, Any] = {"draw": "edges", "shared_by": 256, "layer_lr": 0.1}
    if isinstance(chosen, s.MLPSettings):
        dim = chosen.mlp_dim if isinstance(chosen, s.NeuMFSettings) else chosen.dim
        recipe |= {"tower_init": "distance", "hidden": (2 * dim, dim, math.ceil(dim / 2))}
    if type(chosen) in (s.MLPSettings, s.DeepFieldSettings, s.OwnHeadSettings):
        # An MLP runs on every pair, so it gets few negatives.
        recipe |= {"negatives": 4, "shared_by": 16, "lr": 0.02, "l2": 8e-3}
    elif chosen.loss == "softmax":
        # With no hops, nothing but drawn negatives would ever place the rare items.
        recipe |= {"in_batch": chosen.hops > 0, "shared_by": 1024, "negatives": 512}
        recipe |= {"lr": 0.03, "l2": 1e-3}
    elif isinstance(chosen, s.ContrastiveSettings):
        recipe |= {"negatives": 16, "lr": 0.03, "l2": 1e-4}
    elif chosen.loss in ("log", "squared"):
        recipe |= {"negatives": 32, "negative_weight": 0.125, "lr": 0.02, "l2": 7e-3}
        recipe["layer_lr"] = 0.02  # or GMF's h would grow while its embeddings shrink
    else:
        # The larger the catalogue, the fewer of its items are worth telling from a positive.
        hardest_of = _power_of_two(shape.items / 350, 1, 64)
        negatives = _power_of_two(128 / hardest_of, 4, 32)
        recipe |= {"negatives": negatives, "hardest_of": hardest_of, "lr": 0.05, "l2": 5e-3}
        if not chosen.hops:  # nothing smooths the embeddings but the penalty
            recipe |= {"draw": "users", "lr": 0.03, "l2": 2e-2}
    if isinstance(chosen, s.TwoTowerSettings):  # its towers can undo any penalty
        recipe |= {"l2": 1e-4, "layer_lr": 0.1}
    if isinstance(chosen, s.ContrastiveSettings):
        # The contrast pushes all nodes apart, and among few nodes many of them belong together.
        recipe["contrast_weight"] = float(f"{min(0.2, (shape.users + shape.items) / 2e5):.1g}")
    if chosen.uses_ngcf:
        recipe |= {"lr": 0.01, "layer_lr": 0.15, "degree_power": 0.5, "l2": 2e-2}
        recipe |= {"init_std": 0.01, "layer_init": "identity", "message_dropout": 0.05}
    return recipe
