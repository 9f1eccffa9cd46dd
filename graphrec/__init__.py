"""Recommendation on graphs, built on PyTorch Geometric.

Names are imported on first use, so that importing the package does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from graphrec.errors import GraphrecError, UsageError

if TYPE_CHECKING:
    from graphrec.bench.runner import benchmark
    from graphrec.bench.tuning import tune
    from graphrec.models.table import list_models
    from graphrec.runs.run import Run, load
    from graphrec.runs.train import train

__version__ = "0.1.0"
__all__ = [
    "GraphrecError",
    "Run",
    "UsageError",
    "benchmark",
    "list_models",
    "load",
    "train",
    "tune",
]

_HOMES = {
    "Run": "runs.run",
    "benchmark": "bench.runner",
    "list_models": "models.table",
    "load": "runs.run",
    "train": "runs.train",
    "tune": "bench.tuning",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'graphrec' has no attribute {name!r}")
    return getattr(import_module(f"graphrec.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
