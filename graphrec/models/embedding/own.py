"""A user's own `MessagePassing` layer or head, as a model like any other."""

import inspect
from collections.abc import Collection
from dataclasses import dataclass, make_dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch_geometric.nn import MessagePassing

from graphrec.errors import GraphrecError, UsageError
from graphrec.models.embedding.encoder import Encoder
from graphrec.models.embedding.model import EmbeddingModel
from graphrec.models.embedding.normalized_graph import NormalizedGraph
from graphrec.models.embedding.own_arguments import Arguments
from graphrec.ops.seeds import seeded
from graphrec.settings.base import RankingSettings
from graphrec.settings.fields import redefault


class _OwnEncoder(Encoder):
    """The mean of layers 0 to L, over an edge list with each interaction in both directions."""

    def layers(self, x: Tensor, graph: NormalizedGraph) -> list[Tensor]:
        layers, edges, weighted = [x], graph.edge_index(), graph.weight is not None
        for conv in self.convs:
            takes_weights = "edge_weight" in inspect.signature(conv.forward).parameters
            weights = {"edge_weight": graph.weight} if takes_weights and weighted else {}
            layers.append(conv(layers[-1], edges, **weights))
            if layers[-1].shape != x.shape:
                raise UsageError(
                    f"{type(conv).__name__} must keep its input's shape, {tuple(x.shape)}, and it "
                    f"gave {tuple(layers[-1].shape)}."
                )
        return layers

    def readout(self, layers: list[Tensor]) -> Tensor:
        return sum(layers[1:], layers[0]) / len(layers)

    def attach(
        self, x: Tensor, neighbors: list[Tensor], weights: Tensor, strength: float
    ) -> Tensor:
        raise GraphrecError("A score cannot be traced through your own layer.")


class _LayerModel(EmbeddingModel):
    """Your own layer, in place of LightGCN's."""

    @dataclass(frozen=True, kw_only=True)
    class Settings(RankingSettings):
        own: ClassVar[Arguments]

        precision: str = redefault(RankingSettings, "precision", "float32")  # it may expect that

        def check(self, given: Collection[str]) -> None:
            self.own.require(vars(self))
            super().check(given)

    settings: Settings

    def make_encoder(self) -> Encoder:
        settings = self.settings
        encoder = _OwnEncoder(
            [settings.own.construct(vars(settings)) for _ in range(settings.hops)]
        )
        for layer in encoder.modules():
            if isinstance(layer, MessagePassing) and _fusing_skips_own_code(type(layer)):
                layer.fuse = False
        return encoder


class _HeadModel(EmbeddingModel):
    """Your own head, trained as mf is."""

    @dataclass(frozen=True, kw_only=True)
    class Settings(_LayerModel.Settings):
        hops: int = redefault(RankingSettings, "hops", 0)

        def check(self, given: Collection[str]) -> None:
            self.refuse_cosines()
            super().check(given)

    settings: Settings

    def make_head(self) -> torch.nn.Module:
        return self.settings.own.construct(vars(self.settings))

    @classmethod
    def preset_name(cls, name: str, settings: Any) -> str:
        return "lightgcn" if settings.hops else "mf"


def as_model(kind: type[torch.nn.Module]) -> type[EmbeddingModel]:
    """The model that has this layer or this head, with its constructor's arguments as settings."""
    own = Arguments(kind)
    base: Any = _LayerModel if _is_layer(own) else _HeadModel
    settings = make_dataclass(
        "Settings",
        own.fields(),
        bases=(base.Settings,),
        namespace={"own": own},
        frozen=True,
        kw_only=True,
    )
    return type(kind.__name__, (base,), {"Settings": settings, "__doc__": base.__doc__})


def _is_layer(own: Arguments) -> bool:
    """Whether it is a `MessagePassing`, takes edges, or holds a `MessagePassing`."""
    inputs = list(inspect.signature(own.kind.forward).parameters)[2:3]
    if issubclass(own.kind, MessagePassing) or any(n.startswith(("edge", "adj")) for n in inputs):
        return True
    if own.missing({}):
        return False
    with seeded(0, torch.device("cpu")):
        parts = own.construct({"dim": RankingSettings.dim}).modules()
    return any(isinstance(part, MessagePassing) for part in parts)


def _fusing_skips_own_code(kind: type) -> bool:
    """PyG calls an inherited `message_and_aggregate` even if a subclass has another `message`."""
    author = next(each for each in kind.__mro__ if "message_and_aggregate" in vars(each))
    return any(
        getattr(kind, step) is not getattr(author, step) for step in ("message", "aggregate")
    )
