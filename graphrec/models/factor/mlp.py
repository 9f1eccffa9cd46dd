"""The MLP of neural collaborative filtering (He et al., 2017)."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import torch

from graphrec.models.embedding import recipes
from graphrec.models.embedding.footprint import Footprint
from graphrec.models.factor.head_model import HeadModel
from graphrec.models.factor.mf import GMF
from graphrec.nn import MLPHead
from graphrec.settings.base import Shape
from graphrec.settings.fields import setting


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
            before="random",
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
    """From random weights, a tower spends most of its training on learning to compare p with q.

    `distance` starts it near -‖p - q‖₁ instead: each two of the first units hold ±(p - q) for one
    entry, and the later layers add them up. Every weight is then trained as usual.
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
