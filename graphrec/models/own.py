"""A user's own `MessagePassing` layer or head, as a model like any other."""

import inspect
import sys
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.data import HeteroData

from graphrec.errors import GraphrecError, UsageError
from graphrec.models.embedding import EmbeddingModel
from graphrec.models.encoder import Encoder, NormalizedGraph
from graphrec.models.lightgcn import LightGCNEncoder
from graphrec.nn.heads import DotHead, Head
from graphrec.settings.models import TrainedSettings

_VALUES_IN_A_CHUNK = 2_000_000


def is_reference(text: str) -> bool:
    return ":" in text


def find_class(model: Any) -> type[torch.nn.Module]:
    """The class itself, or the one that `file.py:Class` or `package.module:Class` names."""
    if isinstance(model, str):
        file, _, name = model.rpartition(":")
        model = getattr(_import(file), name, None)
        if model is None:
            raise UsageError(f"{file} defines no class {name!r} at its top level.")
    if not (isinstance(model, type) and issubclass(model, torch.nn.Module)):
        raise UsageError(
            f"A model is a name, or the class of a layer or a head, not {type(model).__name__}."
        )
    return model


def _import(source: str) -> Any:
    if not source.endswith(".py"):
        try:
            return import_module(source)
        except (ImportError, ValueError, TypeError) as error:
            raise UsageError(f"Cannot import {source!r}: {error}.") from None
    if not (path := Path(source)).is_file():
        raise UsageError(f"There is no file {path}.")
    spec = spec_from_file_location(f"graphrec_own_{path.stem}", path)
    assert spec
    assert spec.loader
    module = sys.modules[spec.name] = module_from_spec(spec)  # PyG reads a layer's module
    spec.loader.exec_module(module)
    return module


def _construct(kind: type[torch.nn.Module], width: int) -> torch.nn.Module:
    """Each argument that has no default is taken for a width, as in `SAGEConv(64, 64)`."""
    required = [
        each
        for each in inspect.signature(kind).parameters.values()
        if each.default is each.empty and each.kind is each.POSITIONAL_OR_KEYWORD
    ]
    return kind(*[width] * len(required))


class _OwnEncoder(Encoder):
    """The mean of layers 0 to L, over an edge list with each interaction in both directions."""

    def layers(self, x: Tensor, graph: NormalizedGraph) -> list[Tensor]:
        targets = torch.repeat_interleave(graph.rowptr.diff().long())
        ends = torch.stack([graph.col.long(), targets])
        edges = EdgeIndex(ends, sparse_size=(len(x), len(x)), sort_order="col")
        layers = [x]
        for conv in self.convs:
            layers.append(conv(layers[-1], edges))
            if layers[-1].shape != x.shape:
                raise UsageError(
                    f"{type(conv).__name__} must keep its input's shape, {tuple(x.shape)}, and it "
                    f"gave {tuple(layers[-1].shape)}."
                )
        return layers

    def readout(self, layers: list[Tensor]) -> Tensor:
        return sum(layers[1:], layers[0]) / len(layers)

    def attach(self, x: Tensor, neighbors: list[Tensor], weights: Tensor) -> Tensor:
        raise GraphrecError("A score cannot be traced through your own layer.")


class _OwnHead(Head):
    """It gives the module two tables of matching rows, so that the module need not broadcast."""

    costly = True

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        users, items = torch.broadcast_tensors(users, items)
        scores = self.module(*(side.reshape(-1, side.size(-1)) for side in (users, items)))
        if scores.numel() != users.shape[:-1].numel():
            raise UsageError(
                f"{type(self.module).__name__} must give one score for each pair of rows, and it "
                f"gave the shape {tuple(scores.shape)}."
            )
        return scores.reshape(users.shape[:-1])

    def all_pairs(self, users: Tensor, items: Tensor) -> Tensor:
        if users.dim() > 2:
            return self(users.unsqueeze(-2), items.unsqueeze(-3))
        scores = users.new_empty(len(users), len(items))
        step = max(1, _VALUES_IN_A_CHUNK // items.numel())
        for rows, chunk in zip(scores.split(step), users.split(step), strict=True):
            rows.copy_(self(chunk.unsqueeze(1), items))
        return scores


def with_layer(kind: type, settings: TrainedSettings, graph: HeteroData) -> EmbeddingModel:
    encoder = _OwnEncoder([_construct(kind, settings.dim) for _ in range(settings.hops)])
    return EmbeddingModel(settings, graph, encoder, DotHead())


def with_head(kind: type, settings: TrainedSettings, graph: HeteroData) -> EmbeddingModel:
    module = _construct(kind, settings.dim)
    head = module if isinstance(module, Head) else _OwnHead(module)
    return EmbeddingModel(settings, graph, LightGCNEncoder(settings.hops), head)
