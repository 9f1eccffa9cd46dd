"""The built-in models as classes, and the parts that they are made of.

Each is imported on first use. A class goes wherever its name does, and you may subclass it.

Example:
    >>> class Squashed(graphrec.nn.LightGCNConv):
    ...     def message(self, x_j, edge_weight):
    ...         return (edge_weight.view(-1, 1) * x_j).tanh()
    >>> class SquashedSGL(graphrec.models.SGL):
    ...     def make_conv(self, dim):
    ...         return Squashed()
    >>> graphrec.train(SquashedSGL, "demo", epochs=1, hops=1, dim=8).report["model"]
    'SquashedSGL'
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphrec.models.embedding.encoder import AdjacencyEncoder as AdjacencyEncoder
    from graphrec.models.embedding.encoder import LightGCNEncoder as LightGCNEncoder
    from graphrec.models.embedding.footprint import Footprint as Footprint
    from graphrec.models.embedding.normalized_graph import NormalizedGraph as NormalizedGraph
    from graphrec.models.graph.contrastive import ContrastiveModel as ContrastiveModel
    from graphrec.models.sequence.model import SequenceModel as SequenceModel
    from graphrec.models.sequence.model import SequenceSettings as SequenceSettings
    from graphrec.ops.focus import Focus as Focus
    from graphrec.ops.sparse import Adjacency as Adjacency

# A new model is one file, and one line here.
MODELS = {
    "ngcf": "graph.ngcf:NGCF",
    "lightgcn": "graph.lightgcn:LightGCN",
    "lrgccf": "graph.lrgccf:LRGCCF",
    "sgl": "graph.sgl:SGL",
    "simgcl": "graph.simgcl:SimGCL",
    "xsimgcl": "graph.simgcl:XSimGCL",
    "directau": "graph.directau:DirectAU",
    "ultragcn": "graph.ultragcn:UltraGCN",
    "ncl": "graph.ncl:NCL",
    "lightgcl": "graph.lightgcl:LightGCL",
    "mbcgcn": "graph.mbcgcn:MBCGCN",
    "srgnn": "sequence.srgnn:SRGNN",
    "sasrec": "sequence.sasrec:SASRec",
    "gfcf": "solved.graph_filter:GFCF",
    "chebycf": "solved.graph_filter:ChebyCF",
    "hybrid": "hybrid:Hybrid",
    "auto": "auto.model:Auto",
    "mf": "factor.models:MF",
    "gmf": "factor.models:GMF",
    "mlp": "factor.models:MLP",
    "neumf": "factor.neumf:NeuMF",
    "two-tower": "factor.models:TwoTower",
    "lr": "clicks:LR",
    "fm": "clicks:FM",
    "wide-deep": "clicks:WideDeep",
    "deepfm": "clicks:DeepFM",
    "itemknn": "solved.itemknn:ItemKNN",
    "als": "solved.als:ALS",
    "eals": "solved.als:EALS",
    "ease": "solved.ease:EASE",
    "trending": "solved.trending:Trending",
    "again": "solved.again:Again",
    "pop": "solved.pop:Popularity",
}
_PARTS = {
    "Adjacency": "graphrec.ops.sparse",
    "AdjacencyEncoder": "graphrec.models.embedding.encoder",
    "ContrastiveModel": "graphrec.models.graph.contrastive",
    "Focus": "graphrec.ops.focus",
    "Footprint": "graphrec.models.embedding.footprint",
    "LightGCNEncoder": "graphrec.models.embedding.encoder",
    "NormalizedGraph": "graphrec.models.embedding.normalized_graph",
    "SequenceModel": "graphrec.models.sequence.model",
    "SequenceSettings": "graphrec.models.sequence.model",
}
_PLACES = (place.split(":") for place in MODELS.values())
_HOMES = _PARTS | {name: f"{__name__}.{module}" for module, name in _PLACES}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
