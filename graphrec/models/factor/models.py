"""MF (Rendle et al., 2009), GMF and the MLP (He et al., 2017), and two towers."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from graphrec import EmbeddingModel, Encoder, RankingSettings, Shape, redefault, setting
from graphrec.models import Footprint, LightGCNEncoder
from graphrec.models.embedding import recipes
from graphrec.models.graph.ngcf import NGCF, RECIPE, NGCFEncoder
from graphrec.nn import DotHead, GMFHead, LightGCNConv, MLPHead, NGCFConv, TwoTowerHead


class HeadModel(EmbeddingModel):
    """A model with a head of its own. Any hops take LightGCN's layer or NGCF's."""

    @dataclass(frozen=True, kw_only=True)
    class Settings(NGCF.Settings):
        hops: int = redefault(RankingSettings, "hops", 0)
        encoder: str = setting("lightgcn", "The layer of any hops.", choices=("lightgcn", "ngcf"))

        @property
        def uses_ngcf(self) -> bool:
            return self.hops > 0 and self.encoder == "ngcf"

        def unused(self) -> dict[str, str]:
            unused = super().unused() | ({} if self.hops else {"encoder": "without hops"})
            if self.encoder != "ngcf":
                only_ngcf = ("message_dropout", "node_dropout", "layer_init")
                unused |= dict.fromkeys(only_ngcf, "without encoder=ngcf")
            return unused

    settings: Settings

    def make_conv(self, dim: int) -> torch.nn.Module:
        return NGCFConv(dim, dim) if self.settings.uses_ngcf else LightGCNConv()

    def make_encoder(self) -> Encoder:
        return self._encoder_of_width(self.settings.dim)

    def _encoder_of_width(self, dim: int) -> Encoder:
        if self.settings.uses_ngcf:
            return NGCFEncoder(self.make_convs(dim), self.settings)
        return LightGCNEncoder(self.make_convs(dim))

    @classmethod
    def defaults(cls, shape: Shape, given: Mapping[str, Any]) -> dict[str, Any]:
        return super().defaults(shape, given) | (RECIPE if cls.Settings(**given).uses_ngcf else {})

    @classmethod
    def footprint(cls, settings: Any) -> Footprint:
        return NGCF.footprint(settings)


class MF(HeadModel):
    """Matrix factorisation: a dot product with no hops."""

    @dataclass(frozen=True, kw_only=True)
    class Settings(HeadModel.Settings):
        biases: bool = setting(False, "Add global, user and item biases, in place of one factor.")

    settings: Settings

    def make_head(self) -> DotHead:
        return DotHead(self.settings.biases)

    @classmethod
    def preset_name(cls, name: str, settings: Any) -> str:
        return "lightgcn" if name == "mf" and settings.hops else name


class GMF(HeadModel):
    """A dot product with a weight for each factor."""

    @dataclass(frozen=True, kw_only=True)
    class Settings(HeadModel.Settings):
        learns_layers = True

        loss: str = redefault(RankingSettings, "loss", "log")

    def make_head(self) -> GMFHead:
        return GMFHead(self.encoder.width(self.settings.dim))


class TwoTower(HeadModel):
    """A dot product of two MLPs."""

    @dataclass(frozen=True, kw_only=True)
    class Settings(GMF.Settings):
        hidden: tuple[int, ...] = setting((128, 64), "Widths of each tower's layers.", least=1)

        def unused(self) -> dict[str, str]:
            return super().unused() | {"fold_in": "with a network in the head"}

    settings: Settings

    def make_head(self) -> TwoTowerHead:
        return TwoTowerHead(self.encoder.width(self.settings.dim), self.settings.hidden)

    @classmethod
    def recipe(cls, settings: Any, shape: Shape) -> dict[str, Any]:
        # Its towers can undo any penalty.
        return super().recipe(settings, shape) | {"l2": 1e-4, "layer_lr": 0.1}

    @classmethod
    def footprint(cls, settings: Any) -> Footprint:
        return super().footprint(settings).with_tower(settings.hidden, on_pairs=False)


class MLP(HeadModel):
    """An MLP over the user and the item."""

    @dataclass(frozen=True, kw_only=True)
    class Settings(GMF.Settings):
        hidden: tuple[int, ...] = setting(
            (128, 64, 32), "Widths of the MLP's layers, such as 64,32,16.", least=1
        )
        tower_init: str = setting(
            "random",
            "The tower's first weights: random, or distance (near minus the L1 distance).",
            choices=("random", "distance"),
        )

        def unused(self) -> dict[str, str]:
            return super().unused() | {"fold_in": "with a network in the head"}

        def check(self, given: Collection[str]) -> None:
            self.refuse_cosines()
            super().check(given)

    settings: Settings

    def make_head(self) -> MLPHead:
        head = MLPHead(self.encoder.width(self.settings.dim), self.settings.hidden)
        start_tower(head, self.settings)
        return head

    @classmethod
    def recipe(cls, settings: Any, shape: Shape) -> dict[str, Any]:
        return recipes.FEW_NEGATIVES | tower_for(settings.dim)

    @classmethod
    def footprint(cls, settings: Any) -> Footprint:
        return super().footprint(settings).with_tower(settings.hidden)


def tower_for(dim: int) -> dict[str, Any]:
    return {"tower_init": "distance", "hidden": (2 * dim, dim, math.ceil(dim / 2))}


@torch.no_grad()
def start_tower(head: MLPHead, settings: MLP.Settings) -> None:
    """With `tower_init=distance`, set the tower's first weights so that it gives about -‖p - q‖₁.

    From random weights, it would spend most of its training on learning to compare p with q. Each
    two of the first units hold ±(p - q) for one entry, and the later layers add them up.
    """
    if settings.tower_init == "random":
        return
    first, *middle, last = (m for m in head.modules() if isinstance(m, torch.nn.Linear))
    for weight in head.parameters():
        weight.mul_(0.1)
    units, channels = torch.arange(first.out_features), first.in_features // 2
    entry, sign = units // 2 % channels, 1.0 - 2 * (units % 2)
    first.weight[units, entry] += sign
    first.weight[units, channels + entry] -= sign
    for layer in middle:
        inputs = torch.arange(layer.in_features)
        layer.weight[inputs // 2 % layer.out_features, inputs] += 1
    last.weight.sub_(1)
    last.bias.add_(0.5 * first.out_features * settings.init_std)  # about the mean distance
