"""Two towers: one MLP over the user, another over the item."""

from dataclasses import dataclass
from typing import Any

from graphrec.models.embedding.footprint import Footprint
from graphrec.models.factor.head_model import HeadModel
from graphrec.models.factor.mf import GMF
from graphrec.nn import TwoTowerHead
from graphrec.settings.base import Shape
from graphrec.settings.fields import setting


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
