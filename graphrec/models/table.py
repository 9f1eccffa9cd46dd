"""Every model by name. A new model is a short file and a line here."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch_geometric.data import HeteroData

from graphrec.errors import unknown_name
from graphrec.models.base import Model
from graphrec.models.lightgcn import lightgcn
from graphrec.models.ngcf import ngcf
from graphrec.models.popularity import Popularity
from graphrec.settings.fields import describe
from graphrec.settings.models import MFSettings, NGCFSettings, Settings, TrainedSettings


class ModelSpec(NamedTuple):
    build: Callable[[Any, HeteroData], Model]
    settings: type[Settings]
    about: str


MODELS = {
    "ngcf": ModelSpec(ngcf, NGCFSettings, "Neural graph collaborative filtering"),
    "lightgcn": ModelSpec(lightgcn, TrainedSettings, "Linear propagation, the mean of all hops"),
    "mf": ModelSpec(lightgcn, MFSettings, "Matrix factorisation: a dot product with no hops"),
    "pop": ModelSpec(Popularity, Settings, "The most popular items, for everyone"),
}


def find_model(name: str) -> ModelSpec:
    if name not in MODELS:
        raise unknown_name("model", name, MODELS)
    return MODELS[name]


def list_models() -> list[dict[str, Any]]:
    """Each model's `name`, what it is `about`, and its `settings` with their meanings."""
    return [
        {"name": name, "about": spec.about, "settings": describe(spec.settings)}
        for name, spec in MODELS.items()
    ]
