"""Matrix factorisation (Rendle et al., 2009), and its weighted form, GMF (He et al., 2017)."""

from dataclasses import dataclass
from typing import Any

from graphrec.models.factor.head_model import HeadModel
from graphrec.nn import DotHead, GMFHead
from graphrec.settings.base import RankingSettings
from graphrec.settings.fields import redefault, setting


class MF(HeadModel):
    """Matrix factorisation: a dot product with no hops."""

    @dataclass(frozen=True, kw_only=True)
    class Settings(HeadModel.Settings):
        biases: bool = setting(
            False, "Add global, user and item biases, in place of one factor.", before=False
        )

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
