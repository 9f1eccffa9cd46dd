"""The trainings to store. A call is JSON, and its paths start from the folder of inputs."""

import pandas as pd
import scipy.sparse
import torch

import graphrec
from promise.own import CLASSES

TIMED = {"dataset": "log.csv", "split": "time"}
RANDOM = {"dataset": "pairs.csv"}
GIVEN_TEST = RANDOM | {"test": "later-pairs.csv"}
MATRIX = {"dataset": "pairs.csv", "as_matrix": True}
CLICKS = {"dataset": "clicks.csv", "label_col": "clicked"}
FEATURES = {"user_features": "users.csv", "item_features": "items.csv"}
HELD_OUT = {"refit": False}
EARLY_STOP = {"patience": 2, "check_every": 1}
SAMPLED = {"split": "leave-one-out", "sampled_negatives": 5}
TARGET = {"dataset": "log-of-kinds.csv", "split": "time", "target": "buy"}

# A model that is not here trains on TIMED.
SHAPES = {
    "ngcf": RANDOM | EARLY_STOP,
    "lightgcn": GIVEN_TEST | HELD_OUT | EARLY_STOP,
    "lrgccf": RANDOM | {"validate": True},
    "sgl": TIMED | HELD_OUT,
    "simgcl": MATRIX | HELD_OUT,
    "xsimgcl": TIMED | {"validate": True},
    "directau": RANDOM | HELD_OUT | {"hops": 1, "group_size": 16},
    "ultragcn": RANDOM | {"fractions": "6:2:2", "monitor": "ndcg@3"},
    "ncl": GIVEN_TEST | {"clusters": 3},
    "lightgcl": RANDOM | HELD_OUT,
    "gfcf": RANDOM | HELD_OUT,
    "chebycf": GIVEN_TEST,
    "hybrid": GIVEN_TEST | HELD_OUT | {"encoder_share": [0.3, 0.6]},
    "mf": RANDOM | HELD_OUT | {"loss": "softmax"},
    "gmf": RANDOM | SAMPLED | {"hops": 1, "encoder": "ngcf"},
    "mlp": RANDOM | SAMPLED | {"validate": True},
    "neumf": TIMED | SAMPLED | HELD_OUT,
    "two-tower": TIMED | EARLY_STOP | {"loss": "softmax"},
    "lr": CLICKS | HELD_OUT | {"dataset": "fields.csv"},
    "fm": RANDOM | FEATURES | HELD_OUT,
    "wide-deep": CLICKS | {"hops": 1},
    "deepfm": CLICKS | FEATURES | HELD_OUT,
    "itemknn": RANDOM | HELD_OUT,
    "als": MATRIX,
    "eals": TIMED | HELD_OUT,
    "ease": RANDOM,
    "trending": TIMED | HELD_OUT | {"half_life": 30},
    "again": TIMED | {"repeats": True, "half_life": 30},
    "auto": TIMED | FEATURES | {"repeats": True, "steps": 20},
    "mbcgcn": TARGET,
    "srgnn": TIMED | {"next": True, "repeats": True},
    "sasrec": RANDOM | HELD_OUT | {"split": "last"},
}
OF_AUTO = {
    "auto-without-times": RANDOM | HELD_OUT,
    "auto-next": TIMED | {"next": True},
    "auto-last": TIMED | {"split": "last"},
    "auto-target": TARGET,
}
TINY = {
    "dim": 8,
    "mlp_dim": 4,
    "hidden": [8, 4],
    "rank": 4,
    "epochs": 4,
    "batch_size": 64,
    "precision": "float32",
}
OWN = {
    "own-layer": {"model": "GatedConv", **RANDOM, **HELD_OUT, "dim": 8, "hops": 2},
    "own-head": {"model": "Distance", **TIMED, "dim": 8},
    "own-relations": {"model": "Tagged", **RANDOM, "with_tags": True, "dim": 4},
    "ccl": {"model": "mf", **RANDOM, **HELD_OUT, "loss": "ccl", "dim": 8},
    "slk": {
        "model": "lightgcn",
        **RANDOM,
        "fractions": "6:2:2",
        **HELD_OUT,
        "loss": "slk",
        "dim": 8,
    },
    "appnp": {"model": "APPNP", **RANDOM, **HELD_OUT, "dim": 4, "hops": 1, "K": 2, "alpha": 0.1},
}
UPDATED = {
    "updated": {
        **{"model": "lightgcn", **TIMED, **FEATURES, "dim": 8, "half_life": 30, "trend": 1},
        "update": {"dataset": "later.csv", "forget_user": "u2"},
    },
    "updated-with-kinds": {
        **{"model": "mf", **TARGET, "dim": 8, "event_weight": ["view=1", "cart=2", "buy=4"]},
        "update": {"dataset": "later-of-kinds.csv", "reject": "hide"},
    },
}
_STEPPED = {"epochs": 4, "batch_size": 64, "precision": "float32"}
_VALIDATED = {"model": "ngcf", **TIMED, **EARLY_STOP, "dim": 4, **_STEPPED}

# Each has its call, and the stage in whose course Ctrl-C comes.
INTERRUPTED = {
    "interrupted": ({"model": "lightgcn", **RANDOM, **HELD_OUT, "dim": 4, **_STEPPED}, "Training"),
    "interrupted-by-time": (_VALIDATED, "Training"),
    "interrupted-in-refit": (_VALIDATED | {"model": "mf", "patience": 0}, "Refitting"),
}


def calls():
    """Give the call of every case, by its name."""
    found = {}
    for model in graphrec.list_models():
        name = model["name"]
        tiny = {key: value for key, value in TINY.items() if key in model["settings"]}
        if name == "lr":
            del tiny["dim"]
        found[name] = {"model": name, **tiny, **SHAPES.get(name, TIMED)}
    found |= {name: call | _STEPPED for name, call in (OWN | UPDATED).items()}
    found |= {name: {"model": "auto", "steps": 20} | call for name, call in OF_AUTO.items()}
    found["sparse-ease"] = found["ease"] | {"neighbors": 12}
    found["with-vectors"] = found["lightgcn"] | {"validation_split": "order"}
    found |= {name: call for name, (call, _) in INTERRUPTED.items()}
    return {name: call | {"k": [3, 10], "device": "cpu"} for name, call in found.items()}


def train(call, **more):
    keywords = call | more
    model, dataset = keywords.pop("model"), keywords.pop("dataset")
    if keywords.pop("as_matrix", False):
        dataset = as_matrix(dataset)
    if keywords.pop("with_tags", False):
        dataset = with_tags(dataset)
    later = keywords.pop("update", None)
    run = graphrec.train(CLASSES.get(model, model), dataset, **keywords)
    return graphrec.update(run, **later) if later else run


def load(folder, call):
    return graphrec.load(folder, model=CLASSES.get(call["model"]))


def as_matrix(path):
    """Number the users and items from 1, so that row 0 and column 0 are empty."""
    pairs = pd.read_csv(path, dtype=str).drop_duplicates()
    rows, columns = (pd.factorize(pairs[side], sort=True)[0] + 1 for side in ("user", "item"))
    return scipy.sparse.csr_matrix(([1.0] * len(pairs), (rows, columns)))


def with_tags(path):
    graph = graphrec.train("pop", path).graph
    items = torch.arange(graph["item"].num_nodes)
    graph["item", "has", "tag"].edge_index = torch.stack([items, items % 4])
    graph["tag"].x = torch.eye(4) / 4
    return graph
