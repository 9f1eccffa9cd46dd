"""Recommendation on graphs, built on PyTorch Geometric.

Names are imported on first use, so that importing the package does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from graphrec import passwords as _passwords
from graphrec.errors import GraphrecError, UsageError
from graphrec.progress import Progress
from graphrec.settings.base import (
    EmbeddingSettings,
    RankingSettings,
    Settings,
    Shape,
    SolvedSettings,
    TimeSettings,
)
from graphrec.settings.fields import Around, Range, redefault, setting

if TYPE_CHECKING:
    from graphrec.bench.runner import benchmark
    from graphrec.bench.tuning import tune
    from graphrec.core.clock import Clock
    from graphrec.core.context import FitContext, History
    from graphrec.core.events import Events
    from graphrec.core.graph import Graph
    from graphrec.core.ids import Ids
    from graphrec.core.model import Model
    from graphrec.core.query import Histories, Query
    from graphrec.core.scorer import Reasons, Scorer, SharedScorer
    from graphrec.core.split import Split, Splitter
    from graphrec.models.embedding.encoder import Encoder
    from graphrec.models.embedding.losses.base import Loss
    from graphrec.models.embedding.model import EmbeddingModel
    from graphrec.models.ranking_model import RankingModel
    from graphrec.models.registry import list_models
    from graphrec.runs.load_split import load_split
    from graphrec.runs.outcomes import outcomes
    from graphrec.runs.run import Run, load
    from graphrec.runs.scoring_lists import score
    from graphrec.runs.train import train
    from graphrec.runs.update import rollback, update
    from graphrec.web.server import serve

__version__ = "0.1.0"
# fmt: off
__all__ = [
    "Around", "Clock", "EmbeddingModel", "EmbeddingSettings", "Encoder", "Events", "FitContext",
    "Graph", "GraphrecError", "Histories", "History", "Ids", "Loss", "Model", "Progress", "Query",
    "Range", "RankingModel", "RankingSettings", "Reasons", "Run", "Scorer", "Settings", "Shape",
    "SharedScorer", "SolvedSettings", "Split", "Splitter", "TimeSettings", "UsageError",
    "benchmark", "list_models", "load", "load_split", "outcomes", "redefault", "rollback", "score",
    "serve", "setting", "train", "tune", "update",
]
# fmt: on

_HOMES = {
    "bench.runner": ["benchmark"],
    "bench.tuning": ["tune"],
    "core.clock": ["Clock"],
    "core.context": ["FitContext", "History"],
    "core.events": ["Events"],
    "core.graph": ["Graph"],
    "core.ids": ["Ids"],
    "core.model": ["Model"],
    "core.query": ["Histories", "Query"],
    "core.scorer": ["Reasons", "Scorer", "SharedScorer"],
    "core.split": ["Split", "Splitter"],
    "models.embedding.encoder": ["Encoder"],
    "models.embedding.losses.base": ["Loss"],
    "models.embedding.model": ["EmbeddingModel"],
    "models.ranking_model": ["RankingModel"],
    "models.registry": ["list_models"],
    "runs.load_split": ["load_split"],
    "runs.outcomes": ["outcomes"],
    "runs.run": ["Run", "load"],
    "runs.scoring_lists": ["score"],
    "runs.train": ["train"],
    "runs.update": ["rollback", "update"],
    "web.server": ["serve"],
}

_passwords.mask_log_records()


def __getattr__(name: str) -> Any:
    if name in ("models", "nn", "training"):
        return import_module(f"graphrec.{name}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"graphrec.{home}"), name)
    raise AttributeError(f"module 'graphrec' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
