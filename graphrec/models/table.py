"""Every model by name. A new model is a short file and a line here."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from torch_geometric.data import HeteroData
from torch_geometric.nn import MessagePassing

from graphrec.errors import UsageError, unknown_name
from graphrec.models import own, zero_hop
from graphrec.models.base import Model
from graphrec.models.field_model import with_fm, without_fm
from graphrec.models.graph_filter import chebycf, gfcf
from graphrec.models.hybrid import Hybrid
from graphrec.models.item_weights import EASE, ItemKNN
from graphrec.models.least_squares import LeastSquares
from graphrec.models.lightgcn import lightgcn
from graphrec.models.lrgccf import lrgccf
from graphrec.models.ngcf import ngcf
from graphrec.models.popularity import Popularity
from graphrec.models.sgl import sgl
from graphrec.models.simgcl import simgcl, xsimgcl
from graphrec.settings import models as s
from graphrec.settings.fields import describe

ModelName = str | type


class ModelSpec(NamedTuple):
    build: Callable[[Any, HeteroData], Model]
    settings: type[s.Settings]
    about: str


MODELS = {
    "ngcf": ModelSpec(ngcf, s.NGCFSettings, "Neural graph collaborative filtering"),
    "lightgcn": ModelSpec(lightgcn, s.TrainedSettings, "Linear propagation, the mean of all hops"),
    "lrgccf": ModelSpec(lrgccf, s.TrainedSettings, "Linear propagation, with all hops joined"),
    "sgl": ModelSpec(sgl, s.SGLSettings, "LightGCN, contrasted on two thinned graphs"),
    "simgcl": ModelSpec(simgcl, s.SimGCLSettings, "LightGCN, contrasted on two noisy passes"),
    "xsimgcl": ModelSpec(xsimgcl, s.XSimGCLSettings, "SimGCL in one pass, contrasted with a layer"),
    "gfcf": ModelSpec(gfcf, s.GFCFSettings, "Solved: a linear graph filter and a low-rank one"),
    "chebycf": ModelSpec(chebycf, s.ChebyCFSettings, "Solved: a Chebyshev graph filter"),
    "hybrid": ModelSpec(Hybrid, s.HybridSettings, "A blend of chebycf and lightgcn"),
    "mf": ModelSpec(zero_hop.mf, s.MFSettings, "Matrix factorisation: a dot product with no hops"),
    "gmf": ModelSpec(zero_hop.gmf, s.GMFSettings, "A dot product with a weight for each factor"),
    "mlp": ModelSpec(zero_hop.mlp, s.MLPSettings, "An MLP over the user and the item"),
    "neumf": ModelSpec(zero_hop.neumf, s.NeuMFSettings, "GMF and MLP, pre-trained and joined"),
    "two-tower": ModelSpec(zero_hop.two_tower, s.TwoTowerSettings, "A dot product of two MLPs"),
    "lr": ModelSpec(without_fm, s.LRSettings, "Clicks: logistic regression over fields"),
    "fm": ModelSpec(with_fm, s.FieldSettings, "Clicks: a factorisation machine"),
    "wide-deep": ModelSpec(without_fm, s.DeepFieldSettings, "Clicks: a linear term and an MLP"),
    "deepfm": ModelSpec(with_fm, s.DeepFieldSettings, "Clicks: FM and an MLP on shared embeddings"),
    "itemknn": ModelSpec(ItemKNN, s.ItemKNNSettings, "Solved: nearest items by cosine"),
    "als": ModelSpec(LeastSquares, s.ALSSettings, "Solved: implicit alternating least squares"),
    "eals": ModelSpec(LeastSquares, s.EALSSettings, "Solved: ALS weighted by popularity"),
    "ease": ModelSpec(EASE, s.EASESettings, "Solved: a linear item-to-item model"),
    "pop": ModelSpec(Popularity, s.Settings, "The most popular items, for everyone"),
}


def find_model(model: ModelName) -> tuple[str, ModelSpec]:
    """The name and the recipe of a model in the table, or of the user's own class."""
    if isinstance(model, str) and not own.is_reference(model):
        if model not in MODELS:
            raise unknown_name("model", model, MODELS)
        return model, MODELS[model]
    kind = own.find_class(model)
    if kind.__name__ in MODELS:
        raise UsageError(f"{kind.__name__} is a model of graphrec's. Give your class another name.")
    if issubclass(kind, MessagePassing):
        spec = ModelSpec(partial(own.with_layer, kind), s.OwnLayerSettings, "Your own layer")
    else:
        spec = ModelSpec(partial(own.with_head, kind), s.OwnHeadSettings, "Your own head")
    return kind.__name__, spec


def list_models() -> list[dict[str, Any]]:
    """Each model's `name`, what it is `about`, and its `settings` with their meanings."""
    return [
        {"name": name, "about": spec.about, "settings": describe(spec.settings)}
        for name, spec in MODELS.items()
    ]
